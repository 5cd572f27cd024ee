import { ChainmeshError, protocolViolation } from '@chainmesh/core'
import { DownloadScheduler } from '@chainmesh/download'
import { listSetBits } from '../bitmap.js'
import { BlockDownload } from './block-download.js'
import { FloodPolicy, selectVictim } from './flood-policy.js'
import { getMaxSlotWaitMs } from './upload-plan.js'
import type { ChunkAnnouncement } from '../pb/chunks.js'
import type { ChunkedBlock } from './chunked-block.js'
import type { DownloadSchedulerInit } from '@chainmesh/download'

// The blocks that one peer may have announced at once. Beyond it, that peer is removed from the least active.
const MAX_DOWNLOADS_PER_PEER = 32

// A download without a new chunk for this long is removed, unless it may still be waiting for an upload slot.
const DOWNLOAD_TIMEOUT_MS = 60_000

// After this long without bytes from any peer, block sync fetches the block. Late chunks are retried much sooner.
const STALL_MS = 3000

// The most bytes requested at once: the bandwidth-delay product of 1 Gbit/s and 130 ms.
const MAX_ACTIVE_BYTES = 16 * 1024 * 1024

// Priorities are updated at this interval, which is about one round trip.
const PRIORITY_INTERVAL_MS = 100

export interface ChunkDownloaderInit extends Pick<DownloadSchedulerInit, 'getExpectedMs' | 'random'> {
  /** The limit on the chunks of all blocks that have no verdict yet. */
  maxPendingBytes: number
  /** Called for a download that has exceeded a limit or lost its last announcer. It must call `removeDownload`. */
  onAbandoned(download: BlockDownload): void
}

/** The download side's state machine. */
export class ChunkDownloader {
  readonly floodPolicy: FloodPolicy = new FloodPolicy()
  readonly #init: ChunkDownloaderInit
  readonly #scheduler: DownloadScheduler<BlockDownload>
  readonly #downloads = new Map<string, BlockDownload>()
  readonly #downloadsByPeer = new Map<string, Set<BlockDownload>>()
  #pendingBytes: number = 0
  #submittedBytes: number = 0
  #prioritiesDueAt: number = -Infinity
  #hasSuspensions: boolean = false
  #lastBytesAt: number = -Infinity

  constructor(init: ChunkDownloaderInit) {
    this.#init = init
    this.#scheduler = new DownloadScheduler({ ...init, maxActiveBytes: MAX_ACTIVE_BYTES })
  }

  /** The time at which `takeQueries` is next due if no event occurs. */
  get dueAt(): number {
    if (this.#isPaused) return Infinity
    return Math.min(this.#scheduler.dueAt, this.#hasSuspensions ? this.#prioritiesDueAt : Infinity)
  }

  get downloadCount(): number {
    return this.#downloads.size
  }

  /** The chain is slower than the network, so further chunks would only evict each other. */
  get #isPaused(): boolean {
    return this.#submittedBytes >= this.#init.maxPendingBytes / 2
  }

  getDownload(manifestKey: string): BlockDownload | undefined {
    return this.#downloads.get(manifestKey)
  }

  listDownloads(): BlockDownload[] {
    return [...this.#downloads.values()]
  }

  getUnresponsiveSince(peer: string): number {
    return this.#scheduler.getUnresponsiveSince(peer)
  }

  /** Replaces the state of the peer's previous channel. */
  addPeer(peer: string): void {
    this.removePeer(peer)
    this.#scheduler.addPeer(peer)
    this.#downloadsByPeer.set(peer, new Set())
  }

  removePeer(peer: string): void {
    this.#scheduler.removePeer(peer)
    for (const download of this.#downloadsByPeer.get(peer) ?? []) this.#removeAnnouncer(download, peer)
    this.#downloadsByPeer.delete(peer)
  }

  addDownload(block: ChunkedBlock, firstAnnouncer: string, now: number): BlockDownload {
    const download = new BlockDownload(block, firstAnnouncer, now)
    this.#downloads.set(block.manifest.key, download)
    this.#scheduler.addDownload(download)
    if (!this.#hasSuspensions) this.#prioritiesDueAt = now
    return download
  }

  markSubmitted(download: BlockDownload): void {
    download.isSubmitted = true
    this.#submittedBytes += download.block.costBytes
  }

  removeDownload(download: BlockDownload): void {
    if (download.isRemoved) return
    download.isRemoved = true
    download.notifyChange()
    this.#pendingBytes -= download.block.storedBytes
    if (download.isSubmitted) this.#submittedBytes -= download.block.costBytes
    this.#downloads.delete(download.block.manifest.key)
    this.#scheduler.removeDownload(download)
    for (const peer of download.announcers.keys()) this.#downloadsByPeer.get(peer)?.delete(download)
  }

  /** Throws `PROTOCOL_VIOLATION`. */
  recordAnnouncement(peer: string, download: BlockDownload, announcement: ChunkAnnouncement, now: number): void {
    const { chunkCount } = download.block.manifest
    const announcer = download.announcers.getOrInsertComputed(peer, () => ({
      validatedAt: Infinity,
      hasOffered: false,
      suppliedBytes: 0,
      busyMs: 0
    }))
    const peerDownloads = this.#downloadsByPeer.get(peer)!.add(download)
    const indexes = listSetBits(announcement.chunks)
    if ((indexes.at(-1) ?? 0) >= chunkCount)
      throw protocolViolation(`chunk ${indexes.at(-1)} is announced, but the manifest has ${chunkCount} chunks`)
    if (announcement.isValidated && announcer.validatedAt === Infinity) {
      announcer.validatedAt = now
      download.hasValidator = download.isUrgent = true
      download.notifyChange()
    }
    announcer.hasOffered ||= indexes.length > 0
    download.addAvailable(peer, indexes)
    if (peerDownloads.size <= MAX_DOWNLOADS_PER_PEER) return
    const leastActiveDownload = peerDownloads.values().reduce((a, b) => (b.progressAt < a.progressAt ? b : a))
    this.#removeAnnouncer(leastActiveDownload, peer)
  }

  recordBytes(byteCount: number, now: number): void {
    this.#lastBytesAt = now
    this.#scheduler.recordBytes(byteCount, now)
  }

  /**
   * Returns the download if `chunk` was new. Throws `BAD_CHUNK` if it does not match its manifest, and
   * `PROTOCOL_VIOLATION` if none was requested.
   */
  handleChunk(peer: string, chunk: Uint8Array, now: number): BlockDownload | undefined {
    const busySince = this.#scheduler.getUnresponsiveSince(peer)
    const request = this.#scheduler.takeResponse(peer, now)
    if (request === undefined) throw protocolViolation('a chunk arrived that was not requested')
    const { download, index } = request
    if (!download.block.manifest.isValidChunk(index, chunk)) {
      this.#scheduler.failRequest(request)
      if (chunk.length === 0) return undefined
      throw new ChainmeshError('BAD_CHUNK', `chunk ${index} does not match its manifest`)
    }
    const isNew = this.#scheduler.completeRequest(peer, request, now)
    const announcer = download.announcers.get(peer)
    if (announcer !== undefined) {
      announcer.suppliedBytes += chunk.length
      announcer.busyMs += now - busySince
    }
    if (!isNew || download.isRemoved) return undefined
    download.block.addChunk(index, chunk)
    download.progressAt = now
    this.#pendingBytes += chunk.length
    if (download.isComplete) this.#scheduler.removeDownload(download)
    while (this.#pendingBytes > this.#init.maxPendingBytes && !download.isRemoved) {
      const victim = selectVictim(this.listDownloads(), now)
      this.floodPolicy.recordEvicted(victim, now)
      this.#init.onAbandoned(victim)
    }
    return download.isRemoved ? undefined : download
  }

  /** Returns the new requests of each peer, as runs of indexes that belong to one manifest. */
  takeQueries(now: number): Array<{ peer: string; manifestId: Uint8Array; indexes: number[] }> {
    if (now >= this.#prioritiesDueAt) {
      this.#hasSuspensions = this.floodPolicy.prioritizeDownloads(this.listDownloads(), now)
      this.#prioritiesDueAt = now + PRIORITY_INTERVAL_MS
    }
    const queries: Array<{ peer: string; manifestId: Uint8Array; indexes: number[] }> = []
    for (const [peer, requests] of this.#isPaused ? [] : this.#scheduler.takeRequests(now)) {
      requests.forEach(({ download, index }, position) => {
        if (download === requests[position - 1]?.download) queries.at(-1)!.indexes.push(index)
        else queries.push({ peer, manifestId: download.block.manifest.id, indexes: [index] })
      })
    }
    return queries
  }

  expireDownloads(now: number): void {
    for (const download of this.#downloads.values()) {
      const timeoutMs = Math.max(DOWNLOAD_TIMEOUT_MS, getMaxSlotWaitMs(download.block.manifest.envelopeBytes))
      if (!download.isSubmitted && now - download.progressAt >= timeoutMs) this.#init.onAbandoned(download)
    }
  }

  /**
   * Whether a block that `peer` had validated by `dueAt` is on its way. This delays only that peer's claim, so an honest
   * peer's claim is delayed only while that peer is serving the block.
   */
  isDelivering(peer: string, dueAt: number, now: number): boolean {
    return (this.#downloadsByPeer.get(peer) ?? new Set<BlockDownload>()).values().some(download => {
      const { validatedAt, hasOffered } = download.announcers.get(peer)!
      if (validatedAt > dueAt) return false
      if (download.isSubmitted) return true
      if (download.isComplete) return now - Math.max(validatedAt, download.progressAt) < STALL_MS
      const isWaiting = !hasOffered && now - validatedAt < getMaxSlotWaitMs(download.block.manifest.envelopeBytes)
      return isWaiting || this.#isPaused || now - this.#lastBytesAt < STALL_MS
    })
  }

  #removeAnnouncer(download: BlockDownload, peer: string): void {
    this.#downloadsByPeer.get(peer)!.delete(download)
    download.announcers.delete(peer)
    download.removePeer(peer)
    if (download.announcers.size === 0 && !download.isSubmitted) this.#init.onAbandoned(download)
  }
}
