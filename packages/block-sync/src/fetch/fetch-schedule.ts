import { Backoff } from '@chainmesh/core/internal'

// One slow peer cannot delay a fetch, and a large block is downloaded at most this many times at once.
const MAX_PARALLEL_REQUESTS = 3

// About a round trip, so that a small block is usually requested from one peer only.
const REQUEST_INTERVAL_MS = 250

// After this time, the slowest of the parallel requests is cancelled if another peer is available.
const MIN_REQUEST_MS = 2000

// A peer that lacks the block may receive it at any moment.
const RETRY_POLICY = { initialMs: 250, maxMs: 4000 }

export interface FetchStep {
  cancel?: string | undefined
  request?: string | undefined
}

/** Decides which peers are asked for one block, and when. */
export class FetchSchedule {
  readonly #pendingRequests = new Map<string, { sentAt: number; bytes: number }>()
  readonly #backoffs = new Map<string, Backoff>()
  readonly #rejectedPeers = new Set<string>()
  #nextRequestAt: number = -Infinity

  /** `peers` are in order of preference. Those with the fewest failures go first, so that each gets a request. */
  getNextStep(peers: readonly string[], now: number): FetchStep {
    if (now < this.#nextRequestAt) return {}
    const getFailureCount = (peer: string): number => this.#backoffs.get(peer)?.failureCount ?? 0
    const [request] = peers
      .filter(peer => !this.#pendingRequests.has(peer) && !this.#rejectedPeers.has(peer))
      .filter(peer => this.#backoffs.get(peer)?.isActive(now) !== true)
      .sort((a, b) => getFailureCount(a) - getFailureCount(b))
    if (request === undefined) return {}
    const isFull = this.#pendingRequests.size >= MAX_PARALLEL_REQUESTS
    const cancel = isFull ? this.#findSlowestPeer(now) : undefined
    if (isFull && cancel === undefined) return {}
    if (cancel !== undefined) this.recordFailure(cancel, now)
    this.#pendingRequests.set(request, { sentAt: now, bytes: 0 })
    this.#nextRequestAt = now + REQUEST_INTERVAL_MS
    return { cancel, request }
  }

  getNextStepAt(now: number): number {
    return this.#nextRequestAt > now ? this.#nextRequestAt : now + REQUEST_INTERVAL_MS
  }

  recordBytes(peer: string, bytes: number): void {
    const request = this.#pendingRequests.get(peer)
    if (request !== undefined) request.bytes += bytes
  }

  /** The peer did not supply the block, and is asked again after a back-off. */
  recordFailure(peer: string, now: number): void {
    this.#pendingRequests.delete(peer)
    this.#backoffs.getOrInsertComputed(peer, () => new Backoff(RETRY_POLICY)).recordFailure(now)
    this.#nextRequestAt = now
  }

  /** The peer's copy was rejected, so it is not asked again. */
  recordRejection(peer: string, now: number): void {
    this.#rejectedPeers.add(peer)
    this.recordFailure(peer, now)
  }

  #findSlowestPeer(now: number): string | undefined {
    const [slowest] = [...this.#pendingRequests]
      .map(([peer, { sentAt, bytes }]) => ({ peer, sentAt, rate: bytes / Math.max(now - sentAt, 1) }))
      .sort((a, b) => a.rate - b.rate)
    return now - slowest!.sentAt >= MIN_REQUEST_MS ? slowest!.peer : undefined
  }
}
