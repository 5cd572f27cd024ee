/**
 * The `block-chunks` protocol. A large block's envelope is cut into chunks, which a manifest lists by hash. Nodes announce
 * the chunks that they can serve (`upload-plan.ts`), and request those that they lack from all announcers at once
 * (`chunk-downloader.ts`). This class connects those state machines to the channels and the clock.
 */
import { Alarm, PeerChannels } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { CHUNKS_CAPABILITY } from '../block-capabilities.js'
import { ENVELOPE_OVERHEAD_BYTES } from '../block-envelope.js'
import { getWastedBytesLimit } from '../inbound-limiter.js'
import { PersistentChannel } from '../persistent-channel.js'
import { BlockAssembler } from './block-assembler.js'
import { ChunkStore } from './chunk-store.js'
import { CHUNKS_PROTOCOL, decodeChunkQuery, getMaxUploadBytes, MAX_QUERY_BYTES } from './chunk-wire.js'
import { UploadReader } from './upload-reader.js'
import type { RelaySettings } from '../settings.js'
import type { ChainRelayComponents } from '../types.js'
import type { RebuildBlock } from './block-assembler.js'
import type { BlockDownload } from './block-download.js'
import type { ChunkedBlock } from './chunked-block.js'
import type { Channel, Peer } from '@chainmesh/core'

// A link of 50 kB/s transfers it within libp2p's 5 s ping timeout.
const INITIAL_WINDOW_BYTES = 192 * 1024

// In multiples of `maxBlockBytes`: two blocks being executed and two arriving.
const MAX_PENDING_BLOCKS = 4

const MAINTENANCE_INTERVAL_MS = 1000

export interface ChunkRelayInit extends RelaySettings {
  rebuildBlock: RebuildBlock
  /** A peer requests a manifest of the block with this id. */
  onManifestQuery(blockId: Uint8Array, peer: string): void
}

interface UploadChannel {
  readonly persistentChannel: PersistentChannel
  isWriting: boolean
}

export class ChunkRelay {
  /** The number of blocks received in chunks. */
  receivedCount: number = 0
  readonly #components: ChainRelayComponents
  readonly #init: ChunkRelayInit
  readonly #channels: PeerChannels
  readonly #store: ChunkStore
  readonly #reader: UploadReader
  readonly #wastedBytes: PeerRateLimiter
  readonly #writeTimer: Alarm
  /** It only schedules a write, so that responses which are already buffered are not taken for late. */
  readonly #deadlineTimer: Alarm
  readonly #maintenanceTimer: Alarm
  readonly #uploadChannels = new Map<string, UploadChannel>()
  #maintenanceDueAt: number = Infinity
  #onUploadsFinished: (() => void) | undefined
  #isStopped: boolean = false

  constructor(components: ChainRelayComponents, init: ChunkRelayInit) {
    const { nodeManager, intake } = components
    const { clock, random } = nodeManager
    const maxEnvelopeBytes = intake.blocks.maxItemBytes + ENVELOPE_OVERHEAD_BYTES
    this.#components = components
    this.#init = init
    this.#wastedBytes = new PeerRateLimiter(clock, getWastedBytesLimit(init.maxWastedBytesPerSecond, maxEnvelopeBytes))
    this.#store = new ChunkStore({
      random,
      getExpectedMs: (peer, bytes) => nodeManager.expectedMs(peer, bytes),
      maxPendingBytes: MAX_PENDING_BLOCKS * maxEnvelopeBytes,
      maxRetainedBytes: Math.max(init.maxRetainedBytes, 2 * maxEnvelopeBytes),
      onDownloadEnded: download => this.#onDownloadEnded(download)
    })
    const assembler = new BlockAssembler(components, {
      store: this.#store,
      rebuildBlock: init.rebuildBlock,
      onSubmitted: download => {
        this.receivedCount++
        this.#sendFinished(download)
      }
    })
    this.#reader = new UploadReader(components, {
      store: this.#store,
      wastedBytes: this.#wastedBytes,
      onComplete: download => void assembler.assembleBlock(download),
      scheduleWrite: this.#scheduleWrite
    })
    this.#channels = new PeerChannels(components, {
      name: CHUNKS_PROTOCOL,
      inbound: { maxMessageBytes: getMaxUploadBytes(maxEnvelopeBytes), replyWindowBytes: INITIAL_WINDOW_BYTES },
      serve: async (channel, peer) => this.#reader.readChannel(channel, peer)
    })
    this.#writeTimer = new Alarm(clock, () => this.#writeDueFrames())
    this.#deadlineTimer = new Alarm(clock, this.#scheduleWrite)
    this.#maintenanceTimer = new Alarm(clock, () => this.#runMaintenance())
  }

  get #now(): number {
    return this.#components.nodeManager.clock.now()
  }

  async start(): Promise<void> {
    this.#setListeners('on')
    await this.#channels.start()
    this.#components.nodeManager.list().forEach(this.#onJoin)
  }

  /** Resolves once no peer needs more chunks, or at `stop`. */
  async waitForUploads(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>()
    this.#onUploadsFinished = resolve
    this.#scheduleWrite()
    await promise
  }

  async stop(): Promise<void> {
    this.#isStopped = true
    this.#setListeners('off')
    for (const id of this.#uploadChannels.keys()) this.#onLeave({ id })
    for (const download of this.#store.downloader.listDownloads()) this.#store.endDownload(download)
    for (const timer of [this.#writeTimer, this.#deadlineTimer, this.#maintenanceTimer]) timer.clear()
    this.#onUploadsFinished?.()
    await this.#channels.stop()
  }

  /** Returns the block that was received in chunks, by the key of its id. */
  findBlock(blockKey: string): ChunkedBlock | undefined {
    return this.#store.findBlock(blockKey)
  }

  /** Stores a block that was not received in chunks, and returns the object to pass to `offerBlock`. */
  addWholeBlock(block: ChunkedBlock): ChunkedBlock {
    return this.#store.addWholeBlock(block, this.#now)
  }

  /** Offers a block to every peer that takes its stage, or only to `peer`. */
  offerBlock(block: ChunkedBlock, options: { isStriped: boolean; peer?: string }): void {
    this.#store.uploader.offerBlock(block, options)
    this.#scheduleWrite()
  }

  /** Requests a manifest of the whole block, which then arrives as any other. Returns false if `peer` has no channel. */
  requestManifest(blockId: Uint8Array, peer: string): boolean {
    return this.#reader.sendQuery(peer, { blockId })
  }

  /** Ends the other downloads of the blocks that the chain has connected. */
  recordConnected(hashes: Uint8Array[]): void {
    this.#store.recordConnected(hashes, this.#now)
  }

  isDelivering(peer: string, dueAt: number): boolean {
    return this.#store.downloader.isDelivering(peer, dueAt, this.#now)
  }

  #setListeners(method: 'on' | 'off'): void {
    this.#components.nodeManager[method]('join', this.#onJoin)
    this.#components.nodeManager[method]('leave', this.#onLeave)
  }

  readonly #onJoin = (peer: Peer): void => {
    const { id, capabilities } = peer
    if (this.#isStopped || this.#uploadChannels.has(id) || !capabilities.has(CHUNKS_CAPABILITY)) return
    const persistentChannel = new PersistentChannel(id, {
      channels: this.#channels,
      clock: this.#components.nodeManager.clock,
      options: { maxMessageBytes: MAX_QUERY_BYTES, maxWindowBytes: 64 * MAX_QUERY_BYTES },
      onOpen: this.#scheduleWrite,
      onFrame: frame => this.#handleQuery(id, frame),
      onClose: () => {
        if (this.#uploadChannels.get(id)?.persistentChannel === persistentChannel) this.#store.uploader.resetPeer(id)
      },
      onUnsupported: () => this.#onLeave({ id })
    })
    this.#uploadChannels.set(id, { persistentChannel, isWriting: false })
    this.#store.uploader.addPeer(peer)
    persistentChannel.open()
  }

  readonly #onLeave = ({ id }: Pick<Peer, 'id'>): void => {
    this.#uploadChannels.get(id)?.persistentChannel.stop()
    this.#uploadChannels.delete(id)
    this.#store.uploader.removePeer(id)
    this.#scheduleWrite()
  }

  #handleQuery(peer: string, frame: Uint8Array): void {
    const query = decodeChunkQuery(frame)
    if (query.blockId.length > 0) this.#init.onManifestQuery(query.blockId, peer)
    else this.#store.uploader.handleQuery(peer, query, this.#now)
    this.#scheduleWrite()
  }

  #sendFinished({ block, announcers }: BlockDownload): void {
    for (const peer of announcers.keys())
      this.#reader.sendQuery(peer, { manifestId: block.manifest.id, isFinished: true })
  }

  #onDownloadEnded(download: BlockDownload): void {
    if (this.#isStopped) return
    const isWasted = download.block.signature === undefined && download.outcome !== 'accepted'
    if (!download.isSubmitted) this.#sendFinished(download)
    for (const [peer, { suppliedBytes, busyMs }] of download.announcers) {
      if (isWasted) this.#wastedBytes.charge(peer, suppliedBytes)
      else if (suppliedBytes > 0)
        this.#components.nodeManager.report(peer, { type: 'delivered', bytes: suppliedBytes, elapsedMs: busyMs })
    }
    this.#scheduleWrite()
  }

  /** Defers the write until the buffered input has been read, so that one query covers many chunks. */
  readonly #scheduleWrite = (): void => {
    if (!this.#isStopped) this.#writeTimer.scheduleBy(0)
  }

  #writeDueFrames(): void {
    const { downloader, uploader } = this.#store
    const now = this.#now
    for (const { peer, ...query } of downloader.takeQueries(now)) this.#reader.sendQuery(peer, query)
    this.#deadlineTimer.scheduleBy(Math.min(uploader.updatePlans(now), downloader.dueAt))
    for (const [peer, uploadChannel] of this.#uploadChannels) {
      const { channel } = uploadChannel.persistentChannel
      if (channel !== undefined && !uploadChannel.isWriting && uploader.hasPendingFrames(peer))
        void this.#writeUploads(peer, uploadChannel, channel)
    }
    if (this.#onUploadsFinished !== undefined && uploader.isFinished) this.#onUploadsFinished()
    this.#scheduleMaintenance(now)
  }

  /** A write error also ends the channel's reader, which reopens it. */
  async #writeUploads(peer: string, uploadChannel: UploadChannel, channel: Channel): Promise<void> {
    uploadChannel.isWriting = true
    try {
      while (uploadChannel.persistentChannel.channel === channel) {
        const frame = this.#store.uploader.takeFrame(peer, this.#now)
        if (frame === undefined) break
        await channel.write(...frame)
      }
    } catch {
      // Handled by the reader.
    }
    uploadChannel.isWriting = false
  }

  #runMaintenance(): void {
    const now = this.#now
    this.#store.expireBlocks(now)
    this.#reader.reportUnresponsivePeers(now - this.#maintenanceDueAt > MAINTENANCE_INTERVAL_MS)
    this.#maintenanceDueAt = Infinity
    this.#scheduleMaintenance(now)
  }

  #scheduleMaintenance(now: number): void {
    if (this.#isStopped || this.#store.isEmpty || this.#maintenanceDueAt < Infinity) return
    this.#maintenanceDueAt = now + MAINTENANCE_INTERVAL_MS
    this.#maintenanceTimer.scheduleBy(this.#maintenanceDueAt)
  }
}
