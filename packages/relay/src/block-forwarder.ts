import { keyOf } from '@chainmesh/core'
import { compactBytes } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { CHUNKS_CAPABILITY, takesStage } from './block-capabilities.js'
import { appendManifestSignature, encodeFullEnvelope } from './block-envelope.js'
import { ChunkedBlock } from './chunks/chunked-block.js'
import { BlockManifest } from './chunks/manifest.js'
import type { BlockStage } from './block-capabilities.js'
import type { ChunkRelay } from './chunks/chunk-relay.js'
import type { CompactBlockTransfer, EncodedBlock } from './compact/compact-block-transfer.js'
import type { ChainRelayComponents } from './types.js'
import type { EncodedItem } from './wire-codec.js'
import type { Arrival } from '@chainmesh/intake'
import type { Logger } from '@libp2p/interface'

// A large compact envelope above this fraction of the block saves too little to be worth rebuilding.
const MAX_COMPACT_FRACTION = 7 / 8

// A peer requests a block within a few round trips, so older ones are not needed.
const MAX_BLOCKS = 64

// The log entry of a block that all peers get in chunks. It only identifies the block's later announcements.
const NO_BODY = new Uint8Array(0)

export interface BlockForwarderInit {
  maxPushBytes: number
  compactTransfer: CompactBlockTransfer
  chunkRelay: ChunkRelay
}

interface BlockForms {
  /** The body for `block-relay`. It is computed on demand for a block that was received in chunks. */
  envelope?: Uint8Array | undefined
  /** Set if peers with the capability get the block in chunks. */
  chunkedBlock?: ChunkedBlock | undefined
  isStriped?: boolean
}

interface ForwardedBlock {
  readonly block: Uint8Array
  stage: BlockStage
  forms: Promise<BlockForms>
  /** For the manifest of the whole block, which is built only if a peer cannot rebuild the compact form. */
  signature: Uint8Array | undefined
  isSignatureLocal: boolean
  wholeForm?: Promise<ChunkedBlock | undefined>
}

/** Selects the form in which each peer gets a block, and when: after its precheck or after its execution. */
export class BlockForwarder {
  readonly #components: ChainRelayComponents
  readonly #init: BlockForwarderInit
  readonly #log: Logger
  /** Small blocks are included, as a peer with a lower `maxPushBytes` may request one in chunks. */
  readonly #forwardedBlocks: LRUCache<string, ForwardedBlock>

  constructor(components: ChainRelayComponents, init: BlockForwarderInit) {
    this.#components = components
    this.#init = init
    this.#log = components.logger.forComponent('chainmesh:block-relay')
    this.#forwardedBlocks = new LRUCache({
      max: MAX_BLOCKS,
      maxSize: 2 * components.intake.blocks.maxItemBytes,
      sizeCalculation: ({ block }) => Math.max(1, block.length)
    })
  }

  getBlock(id: Uint8Array): Uint8Array | undefined {
    return this.#forwardedBlocks.peek(keyOf(id))?.block
  }

  /** Starts the block's chunked upload, if it has one, and returns what `block-relay` must send. Never rejects. */
  async forwardBlock(arrival: Arrival, stage: BlockStage, signature: Uint8Array | undefined): Promise<EncodedItem> {
    const key = keyOf(arrival.id)
    const previousEntry = this.#forwardedBlocks.peek(key)
    const previousStage = previousEntry?.stage
    if (previousStage === 'accepted') return { body: NO_BODY, recipients: new Set() }
    const entry = previousEntry ?? this.#createEntry(arrival, stage, signature)
    entry.stage = stage
    this.#forwardedBlocks.set(key, entry)

    const forms = await entry.forms
    const { chunkedBlock, isStriped = false } = forms
    // The envelope may be as large as the block, and is not needed again.
    if (stage === 'accepted') entry.forms = Promise.resolve({})
    if (chunkedBlock !== undefined) {
      chunkedBlock.stage = entry.stage
      this.#init.chunkRelay.offerBlock(chunkedBlock, { isStriped })
    } else if (stage === 'accepted' && previousStage === undefined) {
      return { body: forms.envelope! }
    }
    const peers = this.#components.nodeManager.list().filter(({ id, capabilities }) => {
      if (id === arrival.source.peer || (chunkedBlock !== undefined && capabilities.has(CHUNKS_CAPABILITY)))
        return false
      return takesStage(capabilities, stage) && !takesStage(capabilities, previousStage)
    })
    const body =
      peers.length === 0 ? NO_BODY : (forms.envelope ?? (await this.#encodeEnvelope(arrival.id, entry.block)).envelope)
    return { body, recipients: new Set(peers.map(({ id }) => id)) }
  }

  /** Offers the whole block in chunks to a peer whose pool lacks most of it. */
  offerWholeBlock(id: Uint8Array, peer: string): void {
    const entry = this.#forwardedBlocks.peek(keyOf(id))
    if (entry === undefined) return
    void (entry.wholeForm ??= this.#createWholeForm(entry)).then(chunkedBlock => {
      if (chunkedBlock === undefined) return
      chunkedBlock.stage = entry.stage
      this.#init.chunkRelay.offerBlock(chunkedBlock, { isStriped: entry.isSignatureLocal, peer })
    })
  }

  #createEntry(arrival: Arrival, stage: BlockStage, signature: Uint8Array | undefined): ForwardedBlock {
    const entry = { block: compactBytes(arrival.item), stage, signature, isSignatureLocal: false } as ForwardedBlock
    entry.forms = this.#createForms(arrival, entry)
    return entry
  }

  async #createForms({ id, source }: Arrival, entry: ForwardedBlock): Promise<BlockForms> {
    const { maxPushBytes, chunkRelay, compactTransfer } = this.#init
    const { block } = entry
    const receivedBlock = chunkRelay.findBlock(keyOf(id))
    if (receivedBlock !== undefined) {
      // Peers that get a compact envelope may lack some of its transactions.
      if (receivedBlock.manifest.envelopeBytes < block.length) compactTransfer.serveParts(id, block)
      return { chunkedBlock: receivedBlock }
    }
    const { envelope, isLarge } = await this.#encodeEnvelope(id, block)
    const isLocal = source.via === 'local'
    if (!isLarge) {
      if (block.length <= maxPushBytes) return { envelope }
      if (isLocal && this.#components.intake.chain.signManifest !== undefined) {
        entry.signature = await this.#signManifest(block, this.#createManifest(encodeFullEnvelope(block), block))
        entry.isSignatureLocal = true
      }
      return { envelope: appendManifestSignature(envelope, entry.signature, block.length) }
    }
    const isWorthRebuilding = envelope.length <= block.length * MAX_COMPACT_FRACTION
    const chunkedEnvelope = isWorthRebuilding || envelope.length > block.length ? envelope : encodeFullEnvelope(block)
    const manifest = this.#createManifest(chunkedEnvelope, block)
    if (manifest === undefined) return { envelope }
    const chunkedBlock = new ChunkedBlock(manifest, chunkedEnvelope)
    if (isLocal) chunkedBlock.signature = await this.#signManifest(block, manifest)
    return { envelope, chunkedBlock: chunkRelay.addWholeBlock(chunkedBlock), isStriped: true }
  }

  async #createWholeForm(entry: ForwardedBlock): Promise<ChunkedBlock | undefined> {
    const { chain, blocks } = this.#components.intake
    await entry.forms
    const { block, signature, isSignatureLocal } = entry
    const chunkedEnvelope = encodeFullEnvelope(block)
    const manifest = this.#createManifest(chunkedEnvelope, block)
    if (manifest === undefined) return undefined
    const chunkedBlock = new ChunkedBlock(manifest, chunkedEnvelope)
    // Peers would penalise the local node for a signature that an earlier hop has forged.
    const canVerify = signature !== undefined && chain.verifyManifest !== undefined
    if (isSignatureLocal || (canVerify && (await blocks.rules.verifyManifest(manifest.id, signature))))
      chunkedBlock.signature = signature
    return this.#init.chunkRelay.addWholeBlock(chunkedBlock)
  }

  async #encodeEnvelope(id: Uint8Array, block: Uint8Array): Promise<EncodedBlock> {
    const compactBlock = await this.#init.compactTransfer.encodeBlock(id, block).catch((error: unknown) => {
      this.#log.error('compact encoding failed, sending the full block - %e', error)
    })
    return compactBlock ?? { envelope: encodeFullEnvelope(block), isLarge: block.length > this.#init.maxPushBytes }
  }

  /** Returns `undefined` if the chain cannot give the block's hash. */
  #createManifest(chunkedEnvelope: Uint8Array, block: Uint8Array): BlockManifest | undefined {
    try {
      return BlockManifest.create(chunkedEnvelope, this.#components.intake.blocks.getHash(block)!, block.length)
    } catch (error) {
      this.#log.error('could not create a manifest, sending the block without chunks - %e', error)
      return undefined
    }
  }

  async #signManifest(block: Uint8Array, manifest: BlockManifest | undefined): Promise<Uint8Array | undefined> {
    return manifest && this.#components.intake.blocks.rules.signManifest(block, manifest.id)
  }
}
