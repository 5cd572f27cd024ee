import { RateMeter } from './rate-meter.js'

// A response is late after this multiple of the expected latency, plus a margin for timers and a busy event loop.
const LATE_FACTOR = 1.5
const LATE_MARGIN_MS = 100

// The longest wait while the link seems saturated. It is finite, as one slow peer also gives a constant rate.
const SATURATED_TIMEOUTS = 8

// Added to it on a slow link, which needs this long for the first window at 10 kB/s.
const SLOW_LINK_WAIT_MS = 30_000

// The time over which arrivals average out: a long path's round trip, or one chunk's transfer at 5 kB/s.
const FAST_LINK_PERIOD_MS = 200
const SLOW_LINK_PERIOD_MS = 3000

// With fewer chunks than this in the shorter period, the gaps between them would look like spare capacity.
const MIN_SMOOTH_BYTES = 128 * 1024

// The mean latency reflects about this many responses.
const LATENCY_SAMPLES = 16

export interface PendingResponse {
  requestedAt: number
  /** The peer's latency on an idle link. */
  idleLatencyMs: number
  /** The time of the peer's last response, or `-Infinity`. */
  respondedAt: number
  /** Whether it is the next response that the peer will send. */
  isOldest: boolean
}

/**
 * Decides when a response is late. While the local link is saturated a duplicate would only delay other chunks, so the
 * timeout is then much longer. The link counts as slow until a response has shown otherwise; a peer's first request is
 * repeated early, to get that evidence from another peer.
 */
export class TimeoutEstimator {
  readonly #fastMeter = new RateMeter(FAST_LINK_PERIOD_MS)
  readonly #slowMeter = new RateMeter(SLOW_LINK_PERIOD_MS)
  #isLinkFast: boolean = false
  #meanLatencyMs: number = 0

  recordBytes(byteCount: number, now: number): void {
    this.#fastMeter.recordBytes(byteCount, now)
    this.#slowMeter.recordBytes(byteCount, now)
  }

  /** `getExpectedMs` gives the peer's latency according to its weight. */
  recordLatency(latencyMs: number, getExpectedMs: () => number): void {
    this.#isLinkFast ||= latencyMs <= LATE_FACTOR * getExpectedMs() + LATE_MARGIN_MS
    // The limit keeps one very slow peer from raising every timeout.
    const sampleMs = Math.min(latencyMs, 4 * this.#meanLatencyMs + 1000)
    this.#meanLatencyMs += (sampleMs - this.#meanLatencyMs) / LATENCY_SAMPLES
  }

  getLateAt({ requestedAt, respondedAt, idleLatencyMs, isOldest }: PendingResponse): number {
    const timeoutMs = LATE_FACTOR * Math.max(idleLatencyMs, this.#meanLatencyMs) + LATE_MARGIN_MS
    if (!this.#isLinkFast && isOldest && respondedAt === -Infinity) return requestedAt + timeoutMs
    const getUnsaturatedAt = (isFast: boolean): number => (isFast ? this.#fastMeter : this.#slowMeter).unsaturatedAt
    const silentAt = Math.max(Math.max(requestedAt, respondedAt) + timeoutMs, getUnsaturatedAt(this.#isLinkFast))
    const slowAt = Math.max(requestedAt + timeoutMs, getUnsaturatedAt(this.#fastMeter.peakBytes >= MIN_SMOOTH_BYTES))
    const maxWaitMs = SATURATED_TIMEOUTS * timeoutMs + (this.#isLinkFast ? 0 : SLOW_LINK_WAIT_MS)
    return Math.min(silentAt, slowAt, requestedAt + maxWaitMs)
  }
}
