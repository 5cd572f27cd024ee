import { keyOf } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { getRelaySource } from './block-capabilities.js'
import { decodeEnvelope, ENVELOPE_OVERHEAD_BYTES } from './block-envelope.js'
import { BlockForwarder } from './block-forwarder.js'
import { ChunkRelay } from './chunks/chunk-relay.js'
import { CompactBlockTransfer } from './compact/compact-block-transfer.js'
import { createTransferProgress } from './transfer-progress.js'
import type { BlockStage } from './block-capabilities.js'
import type { PartialBlock } from './block-envelope.js'
import type { RelaySettings } from './settings.js'
import type { TransferProgress } from './transfer-progress.js'
import type { ChainRelayComponents } from './types.js'
import type { DecodedItem, EncodedItem, WireCodec } from './wire-codec.js'
import type { Arrival, Source } from '@chainmesh/intake'

// If the pool lacks more than this fraction of a compact block, the whole block is faster: it comes from many peers.
// With a signature it is also forwarded as it arrives.
const MAX_MISSING_FRACTION = { unsigned: 1 / 2, signed: 1 / 4 }

// A signature is needed only from a block's arrival until its verdict.
const SIGNATURE_CACHE_SIZE = 64

/** The ways in which a block is transferred: in full, in compact form, or in chunks of either. */
export class BlockCodec implements WireCodec {
  readonly overheadBytes: number = ENVELOPE_OVERHEAD_BYTES
  readonly #components: ChainRelayComponents
  readonly #maxPushBytes: number
  readonly #compactTransfer: CompactBlockTransfer
  readonly #chunkRelay: ChunkRelay
  readonly #forwarder: BlockForwarder
  /** The unverified signatures that came with compact blocks, by the key of the block's id. */
  readonly #signatures = new LRUCache<string, Uint8Array>({ max: SIGNATURE_CACHE_SIZE })

  constructor(components: ChainRelayComponents, settings: RelaySettings) {
    this.#components = components
    this.#maxPushBytes = settings.maxPushBytes
    this.#compactTransfer = new CompactBlockTransfer(components, settings.maxPushBytes)
    this.#chunkRelay = new ChunkRelay(components, {
      ...settings,
      rebuildBlock: async (partialBlock, peer, canServeParts) =>
        canServeParts
          ? this.#rebuildBlock(partialBlock, peer, createTransferProgress())
          : this.#compactTransfer.fetchBlock(partialBlock, peer, createTransferProgress(), () => false),
      onManifestQuery: (blockId, peer) => this.#forwarder.offerWholeBlock(blockId, peer)
    })
    this.#forwarder = new BlockForwarder(components, {
      maxPushBytes: settings.maxPushBytes,
      compactTransfer: this.#compactTransfer,
      chunkRelay: this.#chunkRelay
    })
  }

  /** The number of blocks received in chunks. */
  get chunkedBlockCount(): number {
    return this.#chunkRelay.receivedCount
  }

  async start(): Promise<void> {
    await Promise.all([this.#compactTransfer.start(), this.#chunkRelay.start()])
  }

  async flush(): Promise<void> {
    await this.#chunkRelay.waitForUploads()
  }

  async stop(): Promise<void> {
    await Promise.all([this.#compactTransfer.stop(), this.#chunkRelay.stop()])
  }

  async encode(arrival: Arrival, stage: BlockStage = 'accepted'): Promise<EncodedItem> {
    return this.#forwarder.forwardBlock(arrival, stage, this.#signatures.get(keyOf(arrival.id)))
  }

  async decode(envelope: Uint8Array, peer: string, progress: TransferProgress): Promise<DecodedItem> {
    const content = decodeEnvelope(envelope, Infinity)
    if (content instanceof Uint8Array) return { item: content }
    const { id, size, manifestSignature } = content
    if (size > this.#components.intake.blocks.maxItemBytes) return { id, item: undefined }
    if (manifestSignature !== undefined && !this.#signatures.has(keyOf(id)))
      this.#signatures.set(keyOf(id), new Uint8Array(manifestSignature))
    return { id, item: await this.#rebuildBlock(content, peer, progress) }
  }

  getSource(peer: string): Source {
    return getRelaySource(this.#components.nodeManager, peer)
  }

  recordConnected(hashes: Uint8Array[]): void {
    this.#chunkRelay.recordConnected(hashes)
  }

  isDelivering(peer: string, dueAt: number): boolean {
    return this.#chunkRelay.isDelivering(peer, dueAt)
  }

  /** Returns `undefined` if the pool lacks so much that the whole block has been requested in chunks. */
  async #rebuildBlock(
    partialBlock: PartialBlock,
    peer: string,
    progress: TransferProgress
  ): Promise<Uint8Array | undefined> {
    const { id, size, manifestSignature } = partialBlock
    const isSigned = manifestSignature !== undefined && this.#components.intake.chain.verifyManifest !== undefined
    const maxMissingBytes = Math.max(this.#maxPushBytes, size * MAX_MISSING_FRACTION[isSigned ? 'signed' : 'unsigned'])
    const shouldFetchParts = (missingBytes: number): boolean =>
      missingBytes <= maxMissingBytes || !this.#chunkRelay.requestManifest(id, peer)
    return (
      this.#forwarder.getBlock(id) ?? this.#compactTransfer.fetchBlock(partialBlock, peer, progress, shouldFetchParts)
    )
  }
}
