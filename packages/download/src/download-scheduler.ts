/**
 * Each peer has a window of pending requests, which follows the queueing delay of its responses, so that it is given
 * work in proportion to its speed. Peers with the best weight choose first. A chunk is requested from one peer, and from
 * another only once it is late.
 */
import { DownloadQueue } from './download-queue.js'
import { DownloadSource } from './download-source.js'
import { TimeoutEstimator } from './timeout-estimator.js'
import type { Download } from './download.js'
import type { ChunkRequest } from './download-source.js'
import type { Random } from '@chainmesh/core'

// The size for ranking peers, at which both latency and bandwidth count.
const RANKING_BYTES = 64 * 1024

// Weights change slowly, and requests are made after every event.
const RANKING_INTERVAL_MS = 500

export interface DownloadSchedulerInit {
  /** The limit on requested bytes, excluding late ones. */
  maxActiveBytes: number
  /** The peer's weight. */
  getExpectedMs(peer: string, bytes: number): number
  /** Caps the latency that is expected of a slow peer, so that a faster one takes over its chunks. */
  getMaxLatencyMs?(): number
  random: Random
}

export class DownloadScheduler<Item extends Download> {
  readonly #init: DownloadSchedulerInit
  readonly #sources = new Map<string, DownloadSource<Item>>()
  readonly #queue = new DownloadQueue<Item>()
  readonly #timeouts = new TimeoutEstimator()
  #rankedSources: Array<DownloadSource<Item>> = []
  #rankedAt: number = -Infinity

  constructor(init: DownloadSchedulerInit) {
    this.#init = init
  }

  /** The time at which `takeRequests` is next due if no event occurs. */
  get dueAt(): number {
    let dueAt = Infinity
    for (const source of this.#sources.values()) dueAt = Math.min(dueAt, this.#getLateAt(source))
    return dueAt
  }

  addDownload(download: Item): void {
    this.#queue.add(download)
  }

  /** Its pending requests still get responses. */
  removeDownload(download: Item): void {
    this.#queue.delete(download)
  }

  addPeer(peer: string): void {
    this.removePeer(peer)
    this.#sources.set(peer, new DownloadSource(peer))
  }

  /** Releases the peer's pending requests. The caller removes it from the downloads. */
  removePeer(peer: string): void {
    const source = this.#sources.get(peer)
    while (source?.oldestActiveRequest !== undefined) source.releaseOldestActive()
    this.#sources.delete(peer)
    this.#rankedSources = []
    this.#rankedAt = -Infinity
  }

  /** The start of the current period in which the peer has pending requests and sends no response, or `Infinity`. */
  getUnresponsiveSince(peer: string): number {
    const source = this.#sources.get(peer)
    return Math.max(source?.oldestRequest?.requestedAt ?? Infinity, source?.respondedAt ?? Infinity)
  }

  /** Part of a response has arrived. */
  recordBytes(byteCount: number, now: number): void {
    this.#timeouts.recordBytes(byteCount, now)
  }

  /**
   * Returns the request that the peer's next response belongs to, or `undefined` if none is pending. The caller then
   * passes it to `completeRequest` or `failRequest`.
   */
  takeResponse(peer: string, now: number): ChunkRequest<Item> | undefined {
    return this.#sources.get(peer)?.takeOldestRequest(now)
  }

  /** The chunk has been verified. Returns false if it is a duplicate. */
  completeRequest(peer: string, { download, index, requestedAt }: ChunkRequest<Item>, now: number): boolean {
    const latencyMs = now - requestedAt
    this.#sources.get(peer)?.adjustWindow(latencyMs, download.chunkBytes)
    this.#timeouts.recordLatency(latencyMs, () => this.#init.getExpectedMs(peer, download.chunkBytes))
    return download.completeChunk(index)
  }

  /** The peer did not supply the chunk. */
  failRequest({ download, index, isLate }: ChunkRequest<Item>): void {
    if (!isLate) download.releaseChunk(index)
  }

  /**
   * Returns the new requests for each peer, which must respond to them in order. `reservedBytes` count towards
   * `maxActiveBytes`, as for chunks that wait for the disk.
   */
  takeRequests(now: number, reservedBytes: number = 0): Map<string, Array<ChunkRequest<Item>>> {
    let activeBytes = reservedBytes
    for (const source of this.#sources.values()) {
      while (this.#getLateAt(source) <= now) source.releaseOldestActive()
      activeBytes += source.activeBytes
    }
    const requestsByPeer = new Map<string, Array<ChunkRequest<Item>>>()
    for (const source of this.#queue.isEmpty ? [] : this.#rankSources(now)) {
      if (!source.shouldRefill) continue
      while (!source.isFull && activeBytes < this.#init.maxActiveBytes) {
        const request = this.#queue.serveNext(download => {
          const index = download.takeChunk(source.peer, this.#init.random)
          return index === undefined ? undefined : source.addRequest(download, index, now)
        })
        if (request === undefined) break
        activeBytes += request.download.chunkBytes
        requestsByPeer.getOrInsertComputed(source.peer, () => []).push(request)
      }
    }
    return requestsByPeer
  }

  #rankSources(now: number): Array<DownloadSource<Item>> {
    if (now - this.#rankedAt < RANKING_INTERVAL_MS) return this.#rankedSources
    this.#rankedAt = now
    return (this.#rankedSources = [...this.#sources.values()]
      .map(source => ({ source, expectedMs: this.#init.getExpectedMs(source.peer, RANKING_BYTES) }))
      .sort((a, b) => a.expectedMs - b.expectedMs)
      .map(({ source }) => source))
  }

  /** The time at which the oldest active request of `source` becomes late. */
  #getLateAt(source: DownloadSource<Item>): number {
    const request = source.oldestActiveRequest
    if (request === undefined) return Infinity
    const { requestedAt, download } = request
    const peerLatencyMs = Number.isFinite(source.minLatencyMs)
      ? source.minLatencyMs
      : this.#init.getExpectedMs(source.peer, download.chunkBytes)
    const idleLatencyMs = Math.min(peerLatencyMs, this.#init.getMaxLatencyMs?.() ?? Infinity)
    const isOldest = request === source.oldestRequest
    return this.#timeouts.getLateAt({ requestedAt, respondedAt: source.respondedAt, idleLatencyMs, isOldest })
  }
}
