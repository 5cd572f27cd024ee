import { equalBytes, hasCode, keyOf, protocolViolation, sha256, toHex } from '@chainmesh/core'
import { getRelaySource } from '../block-capabilities.js'
import { decodeEnvelope, requireLength } from '../block-envelope.js'
import { CHUNKS_PROTOCOL } from './chunk-wire.js'
import type { PartialBlock } from '../block-envelope.js'
import type { ChainRelayComponents } from '../types.js'
import type { BlockDownload } from './block-download.js'
import type { ChunkStore } from './chunk-store.js'
import type { Verdict } from '@chainmesh/core'
import type { Source } from '@chainmesh/intake'

/**
 * Rebuilds a compact block from the pool and, if `canServeParts`, from `peer`. Returns `undefined` if transactions are
 * still missing.
 */
export type RebuildBlock = (
  partialBlock: PartialBlock,
  peer: string,
  canServeParts: boolean
) => Promise<Uint8Array | undefined>

export interface BlockAssemblerInit {
  store: ChunkStore
  rebuildBlock: RebuildBlock
  /** Called when the block is whole, and nothing more is needed from its announcers. */
  onSubmitted(download: BlockDownload): void
}

/** Turns a complete download into a block, and submits that to intake. */
export class BlockAssembler {
  readonly #components: ChainRelayComponents
  readonly #init: BlockAssemblerInit

  constructor(components: ChainRelayComponents, init: BlockAssemblerInit) {
    this.#components = components
    this.#init = init
  }

  /** Ends the download, and never rejects. After a local failure, block sync fetches the block. */
  async assembleBlock(download: BlockDownload): Promise<void> {
    const { nodeManager, logger } = this.#components
    try {
      const block = await this.#decodeBlock(download)
      if (block !== undefined && !download.isRemoved) download.outcome = await this.#submitBlock(download, block)
    } catch (error) {
      if (hasCode(error, 'PROTOCOL_VIOLATION')) this.#penalizeValidators(download, error.message)
      else logger.forComponent('chainmesh:block-relay').error('could not import a chunked block - %e', error)
    }
    // Peers may depend on the chunks already announced, and an early block is forwarded once it is accepted.
    const {
      outcome,
      block: { signature, stage }
    } = download
    const isUseful = signature !== undefined || stage !== undefined || outcome === 'early' || outcome === 'accepted'
    this.#init.store.endDownload(download, isUseful && outcome !== 'invalid' ? nodeManager.clock.now() : undefined)
  }

  /** Returns `undefined` if the download was removed first. Throws `PROTOCOL_VIOLATION` for a false manifest. */
  async #decodeBlock(download: BlockDownload): Promise<Uint8Array | undefined> {
    const { blockBytes, blockHash } = download.block.manifest
    const envelope = download.block.joinChunks()
    const content = decodeEnvelope(envelope, blockBytes)
    const block = content instanceof Uint8Array ? content : await this.#rebuildFromEnvelope(download, envelope)
    if (block === undefined || download.isRemoved) return undefined
    const hash = this.#components.intake.blocks.getHash(block)
    requireLength('the block of a manifest', block, blockBytes)
    // A block without a hash gets the chain's own verdict.
    if (hash !== undefined && !equalBytes(hash, blockHash))
      throw protocolViolation(`Manifest.block_hash is ${toHex(blockHash)}, but the block's hash is ${toHex(hash)}`)
    return block
  }

  /** Only a peer that has validated the block can serve its missing transactions, so this may wait for one. */
  async #rebuildFromEnvelope(download: BlockDownload, envelope: Uint8Array): Promise<Uint8Array | undefined> {
    const { nodeManager } = this.#components
    const triedPeers = new Set<string | undefined>()
    while (!download.isRemoved) {
      const validator = download.listValidators().find(peer => !triedPeers.has(peer))
      if (validator === undefined && triedPeers.size > 0) {
        await download.waitForChange()
        continue
      }
      triedPeers.add(validator)
      const partialBlock = decodeEnvelope(envelope, Infinity) as PartialBlock
      const block = await this.#init
        .rebuildBlock(partialBlock, validator ?? download.group, validator !== undefined)
        .catch((error: unknown) => {
          if (validator !== undefined && hasCode(error, 'PROTOCOL_VIOLATION'))
            nodeManager.report(validator, { type: 'error', reason: `${CHUNKS_PROTOCOL}: ${error.message}` })
        })
      if (block !== undefined) return block
    }
    return undefined
  }

  /** Every announcer of an unsigned block has vouched for it, so an invalid one is submitted for each. */
  async #submitBlock(download: BlockDownload, block: Uint8Array): Promise<Verdict['outcome']> {
    const { blocks } = this.#components.intake
    const id = sha256(block)
    const [source, ...otherSources] = this.#listSources(download)
    download.block.blockKey = keyOf(id)
    this.#init.store.downloader.markSubmitted(download)
    this.#init.onSubmitted(download)
    const [{ outcome }] = (await blocks.submit([block], source!, [id])) as [Verdict]
    if (outcome === 'invalid') for (const otherSource of otherSources) await blocks.submit([block], otherSource, [id])
    return outcome
  }

  /** The largest supplier is first. */
  #listSources(download: BlockDownload): Source[] {
    const { announcers, block, group } = download
    if (block.signature !== undefined) {
      const suppliers = [...announcers].sort(([, a], [, b]) => b.suppliedBytes - a.suppliedBytes)
      return [{ via: 'relay', peer: suppliers[0]?.[0] ?? group, proof: 'signature' }]
    }
    const validators = download.listValidators()
    return (validators.length > 0 ? validators : [group]).map(peer =>
      getRelaySource(this.#components.nodeManager, peer)
    )
  }

  /** Those that only forwarded the chunks of a signed manifest could not know that it is false. */
  #penalizeValidators(download: BlockDownload, message: string): void {
    for (const peer of download.listValidators())
      this.#components.nodeManager.report(peer, { type: 'invalid', reason: `${CHUNKS_PROTOCOL}: ${message}` })
  }
}
