import Denque from 'denque'
import type { Download } from './download.js'

// A third of a round trip of 150 ms at 50 Mbit/s, as several peers serve at once.
const INITIAL_WINDOW_BYTES = 256 * 1024

// Saturates a link of 20 MB/s with a round-trip time of 200 ms.
const MAX_WINDOW_BYTES = 4 * 1024 * 1024

// One chunk is in transit while the next is requested.
const MIN_WINDOW_CHUNKS = 2

// The window grows while responses queue for less than this, which also bounds the delay of other messages on the link.
const TARGET_QUEUE_MS = 60

// The fraction of that target which counts as no queue: a link of 50 Mbit/s sends two chunks in that time.
const NO_QUEUE_RATIO = 0.1

// A response says nothing about a window far larger than the requests that preceded it.
const MAX_WINDOW_OVER_USE = 3

// Each request is a write, so a window is refilled only once this fraction of it is free.
const REFILL_FRACTION = 0.25

export interface ChunkRequest<Item extends Download = Download> {
  readonly download: Item
  readonly index: number
  readonly requestedAt: number
  /** Whether the chunk has been released for other peers. Its response is still expected. */
  isLate: boolean
}

/** The pending requests to one peer, which responds in order, and the window that limits them. */
export class DownloadSource<Item extends Download> {
  readonly peer: string
  /** When the peer last responded. */
  respondedAt: number = -Infinity
  readonly #requests = new Denque<ChunkRequest<Item>>()
  /** The late requests are the oldest. */
  #lateCount: number = 0
  #pendingBytes: number = 0
  #lateBytes: number = 0
  #windowBytes: number = INITIAL_WINDOW_BYTES
  #minLatencyMs: number = Infinity
  /** The pending bytes at the latest request. */
  #usedBytes: number = 0

  constructor(peer: string) {
    this.peer = peer
  }

  /** The latency of a response on an idle link, or `Infinity` before the first. */
  get minLatencyMs(): number {
    return this.#minLatencyMs
  }

  /** The bytes requested and not yet late. */
  get activeBytes(): number {
    return this.#pendingBytes - this.#lateBytes
  }

  get oldestRequest(): ChunkRequest<Item> | undefined {
    return this.#requests.peekFront()
  }

  get oldestActiveRequest(): ChunkRequest<Item> | undefined {
    return this.#requests.peekAt(this.#lateCount)
  }

  get shouldRefill(): boolean {
    return this.#lateCount === 0 && this.#pendingBytes <= this.#windowBytes * (1 - REFILL_FRACTION)
  }

  get isFull(): boolean {
    return this.#pendingBytes >= this.#windowBytes
  }

  addRequest(download: Item, index: number, now: number): ChunkRequest<Item> {
    const request = { download, index, requestedAt: now, isLate: false }
    this.#requests.push(request)
    this.#pendingBytes += download.chunkBytes
    this.#usedBytes = this.#pendingBytes
    return request
  }

  /** Releases the chunk of `oldestActiveRequest`, which must exist. */
  releaseOldestActive(): void {
    const request = this.oldestActiveRequest!
    request.isLate = true
    request.download.releaseChunk(request.index)
    this.#lateCount++
    this.#lateBytes += request.download.chunkBytes
  }

  /** Removes the request that the next response belongs to. */
  takeOldestRequest(now: number): ChunkRequest<Item> | undefined {
    const request = this.#requests.shift()
    if (request === undefined) return undefined
    this.respondedAt = now
    this.#pendingBytes -= request.download.chunkBytes
    if (request.isLate) {
      this.#lateCount--
      this.#lateBytes -= request.download.chunkBytes
    }
    return request
  }

  /**
   * In each round trip, the window grows fourfold without a queue, doubles below the target, and at most halves above it.
   */
  adjustWindow(latencyMs: number, chunkBytes: number): void {
    this.#minLatencyMs = Math.min(this.#minLatencyMs, latencyMs)
    const queueRatio = (latencyMs - this.#minLatencyMs) / TARGET_QUEUE_MS
    if (queueRatio < 1 && this.#windowBytes >= MAX_WINDOW_OVER_USE * this.#usedBytes) return
    const gain = queueRatio >= 1 ? Math.max(-0.5, (1 - queueRatio) / 2) : queueRatio < NO_QUEUE_RATIO ? 3 : 1
    this.#windowBytes = Math.max(
      MIN_WINDOW_CHUNKS * chunkBytes,
      Math.min(MAX_WINDOW_BYTES, this.#windowBytes + gain * chunkBytes)
    )
  }
}
