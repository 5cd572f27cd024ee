import type { SyncRequest } from './actions.js'

// The target duration of a request: short enough to split a gap among peers, and long enough to amortise its overhead.
const REQUEST_MS = 200

// The number of requests in flight that prevents a peer from idling, even at four times its estimated rate.
const MAX_IN_FLIGHT = 4

// The initial estimates, which assume low bandwidth and high latency.
const ASSUMED_BYTES_PER_MS = 320
const ASSUMED_LATENCY_MS = 400

// Caps the extra time that a peer gains by delaying its first byte.
const MAX_LATENCY_MS = 1500

// The transfer time over which a delivery's weight in the rate estimate decays.
const RATE_TIME_CONSTANT_MS = 1000

// The first replies mostly measure the growth of transport windows, so each halves the weight of the earlier ones.
const WARM_UP_REPLIES = 12

// The largest fraction of a request's duration that counts as latency, because a reply received in one burst has no
// measurable transfer time.
const MAX_LATENCY_FRACTION = 3 / 4

// The tolerance for jitter, garbage collection or a slow disk.
const SLACK_MS = 250

// The minimum bytes received per timeout period. Below it, the peer counts as stalled.
const MIN_PROGRESS_BYTES = 1024

// The timeout doubles up to this multiple of its initial value, and decays by this factor on each reply.
const MAX_TIMEOUT_GROWTH = 32
const TIMEOUT_DECAY = 0.9

// A reply's deadline is this many timeouts, plus a multiple of its predicted duration. Hashes get fewer, as their size
// is known and the download is blocked on them.
const DEADLINE_TIMEOUTS = { blocks: 6, checkpoints: 1, probe: 1 }
const DEADLINE_MARGIN = 4

/**
 * The requests to one peer, which replies in order. It estimates the peer's rate, and detects timeouts.
 *
 * A peer is *late* when its oldest request has taken twice the predicted time. That is not penalised, but its ranges
 * are reassigned. It *times out* when it stalls for a whole timeout, or when a reply passes its deadline at any rate,
 * and that is reported. Neither cancels the request: if the local link is the slow one, that reply is still the closest
 * to completion.
 */
export class PeerRequestQueue {
  /** The pending requests, in send order. */
  readonly requests: SyncRequest[] = []
  /** Requests whose replies have arrived and are waiting for the local chain. They cannot time out. */
  readonly locallyBlockedRequests = new WeakSet<SyncRequest>()
  /** The number of consecutive timeouts without progress. */
  stallCount: number = 0
  readonly #sentAt = new WeakMap<SyncRequest, number>()
  readonly #initialTimeoutMs: number
  #timeoutMs: number
  #latencyMs: number = ASSUMED_LATENCY_MS
  #isAwaitingFirstByte: boolean = false
  /** When the oldest request last passed a deadline. */
  #deadlineMissedAt: number | undefined
  #rateSample = { bytes: 0, ms: 0 }
  #totals = { replies: 0, bytes: 0 }
  /** When the oldest request reached the head of the queue, and how many bytes of its reply have arrived. */
  #currentReply = { startedAt: 0, bytes: 0 }
  #stallWindow = { startedAt: 0, bytes: 0 }

  constructor(timeoutMs: number) {
    this.#initialTimeoutMs = this.#timeoutMs = timeoutMs
  }

  get hasTimedOut(): boolean {
    return this.stallCount > 0 || this.#deadlineMissedAt !== undefined
  }

  get bytesPerMs(): number {
    // Replies that were already buffered arrive in zero time.
    return this.#rateSample.bytes === 0
      ? ASSUMED_BYTES_PER_MS
      : this.#rateSample.bytes / Math.max(this.#rateSample.ms, 1)
  }

  /**
   * The target size of a request. Those in flight span at least two round trips, so that the rate can grow. A rate from
   * a small sample may be a burst, so the size is also bounded by the total bytes delivered.
   */
  get requestBytes(): number {
    return Math.min(this.bytesPerMs * this.#requestMs, ASSUMED_BYTES_PER_MS * REQUEST_MS + 2 * this.#totals.bytes)
  }

  get #requestMs(): number {
    return Math.max(REQUEST_MS, (2 * this.#latencyMs) / MAX_IN_FLIGHT)
  }

  hasCapacity(now: number): boolean {
    return (
      this.requests.length < MAX_IN_FLIGHT &&
      !this.isLate(now) &&
      this.getRemainingMs() < MAX_IN_FLIGHT * this.#requestMs
    )
  }

  /** Returns the predicted time until the reply to `request`, or by default all replies, has arrived. */
  getRemainingMs(request?: SyncRequest): number {
    const precedingRequests =
      request === undefined ? this.requests : this.requests.slice(0, this.requests.indexOf(request) + 1)
    return (
      Math.max(
        precedingRequests.reduce((sum, { bytes }) => sum + bytes, -this.#currentReply.bytes),
        0
      ) / this.bytesPerMs
    )
  }

  /** Returns an upper estimate of the time until the reply to an additional request for `bytes`. */
  estimateNextReplyMs(bytes: number): number {
    return this.getRemainingMs() + bytes / this.bytesPerMs + this.#latencyMs + SLACK_MS
  }

  isLate(now: number): boolean {
    const oldestRequest = this.requests[0]
    if (oldestRequest === undefined) return false
    const transferMs = Math.max(oldestRequest.bytes, this.#currentReply.bytes) / this.bytesPerMs
    return this.hasTimedOut || now - this.#currentReply.startedAt > 2 * transferMs + this.#latencyMs + SLACK_MS
  }

  /** Returns the reason if the peer has just timed out, and doubles the timeout. */
  checkTimeout(now: number): string | undefined {
    const oldestRequest = this.requests[0]
    if (oldestRequest === undefined || this.locallyBlockedRequests.has(oldestRequest)) return undefined
    const timeoutMs = this.#timeoutMs
    const isStalled = now - this.#stallWindow.startedAt >= timeoutMs
    const deadlineMs =
      DEADLINE_TIMEOUTS[oldestRequest.type] * timeoutMs + (DEADLINE_MARGIN * oldestRequest.bytes) / this.bytesPerMs
    if (!isStalled && now - (this.#deadlineMissedAt ?? this.#currentReply.startedAt) < deadlineMs) return undefined
    if (isStalled) this.stallCount++
    else this.#deadlineMissedAt = now
    this.#timeoutMs = Math.min(2 * timeoutMs, MAX_TIMEOUT_GROWTH * this.#initialTimeoutMs)
    this.#stallWindow = { startedAt: now, bytes: 0 }
    return isStalled
      ? `request stalled: under ${MIN_PROGRESS_BYTES} bytes in ${Math.round(timeoutMs)} ms`
      : `reply incomplete after ${Math.round(now - this.#currentReply.startedAt)} ms`
  }

  add(request: SyncRequest, now: number): void {
    this.#sentAt.set(request, now)
    if (this.requests.push(request) > 1) return
    this.#currentReply = { startedAt: now, bytes: 0 }
    this.#stallWindow = { startedAt: now, bytes: 0 }
    this.#isAwaitingFirstByte = true
  }

  recordBytes(bytes: number, now: number): void {
    if (this.requests.length === 0) return
    if (this.#isAwaitingFirstByte) this.#latencyMs = Math.min(now - this.#currentReply.startedAt, MAX_LATENCY_MS)
    this.#isAwaitingFirstByte = false
    this.#currentReply.bytes += bytes
    this.#stallWindow.bytes += bytes
    if (this.#stallWindow.bytes >= MIN_PROGRESS_BYTES) this.#resetStallWindow(now)
  }

  /** Deletes a request whose reply had `bytes`. Returns the transfer time, excluding the wait for the first byte. */
  completeRequest(request: SyncRequest, bytes: number, now: number): number {
    const replyMs = now - this.#currentReply.startedAt
    const idleMs = Math.max(this.#sentAt.get(request)! + this.#latencyMs - this.#currentReply.startedAt, 0)
    this.#currentReply = { startedAt: now, bytes: Math.max(this.#currentReply.bytes - bytes, 0) }
    this.#timeoutMs = Math.max(this.#timeoutMs * TIMEOUT_DECAY, this.#initialTimeoutMs)
    this.#resetStallWindow(now)
    this.delete(request)
    return replyMs - Math.min(idleMs, replyMs * MAX_LATENCY_FRACTION)
  }

  /** Only block replies are recorded, as the duration of the others is mostly latency. */
  recordDelivery(bytes: number, elapsedMs: number): void {
    const decayFactor =
      Math.exp(-elapsedMs / RATE_TIME_CONSTANT_MS) / (this.#totals.replies++ < WARM_UP_REPLIES ? 2 : 1)
    this.#totals.bytes += bytes
    this.#rateSample = {
      bytes: this.#rateSample.bytes * decayFactor + bytes,
      ms: this.#rateSample.ms * decayFactor + elapsedMs
    }
  }

  delete(request: SyncRequest): void {
    if (request === this.requests[0]) this.#deadlineMissedAt = undefined
    this.requests.splice(this.requests.indexOf(request), 1)
    if (this.requests.length === 0) this.stallCount = this.#currentReply.bytes = 0
  }

  #resetStallWindow(now: number): void {
    this.stallCount = 0
    this.#stallWindow = { startedAt: now, bytes: 0 }
  }
}
