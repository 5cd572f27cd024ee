import { printable } from '@chainmesh/core'
import type { AddressOrigin } from './address-origin.js'
import type { Report } from '@chainmesh/core'

// Initial estimates for an unmeasured peer. They are optimistic, so that it receives requests.
const ASSUMED_ROUND_TRIP_MS = 50
const ASSUMED_BYTES_PER_MS = 1000

// The assumed speed has the weight of one delivery of this duration, so real measurements soon dominate.
const ASSUMED_SAMPLE_MS = 4

// The weight of the previous samples in the moving averages of speed and round-trip time.
const SMOOTHING_FACTOR = 0.75

// Measurements decay to the initial estimate, so a peer that was slow is eventually tried again.
const SPEED_HALF_LIFE_MS = 60_000

// The duration of a smaller response is mostly latency, which is subtracted before estimating speed.
const SMALL_RESPONSE_BYTES = 16 * 1024

// A timeout is often caused by the network, so its penalty is smaller than an error's and decays faster.
const TIMEOUT_PENALTY = { costMs: 1000, halfLifeMs: 60_000 }
const ERROR_PENALTY = { costMs: 4000, halfLifeMs: 300_000 }

// A failed request may not be the peer's fault, and never gets it replaced. The cap lets it recover within minutes.
const FAILURE_PENALTY = { costMs: 1000, halfLifeMs: 60_000, maxCount: 16 }

// An overload or a rate limit usually ends within seconds.
const BUSY_PENALTY = { costMs: 500, halfLifeMs: 5000, maxCount: 32 }

// A response below `SMALL_RESPONSE_BYTES` shows the link's speed only if it took much longer than a usual round trip.
const MIN_SPEED_SAMPLE = { bytes: 1024, elapsedMs: 500 }

// A peer may still be serving a recent request, so equally fast peers are briefly preferred.
const REQUEST_PENALTY = { factor: 0.5, halfLifeMs: 1000 }

// Services size their requests to take much less time, so a longer delivery indicates a slow connection at one end.
const SLOW_DELIVERY_MS = 3000

// The number of penalties that `describe()` lists for a peer.
const MAX_RECORDED_PENALTIES = 8

export interface Change {
  /** Unix time in milliseconds. */
  at: number
  type: 'timeout' | 'error' | 'invalid'
  reason: string
}

/** A sum with exponential decay. */
class DecayingSum {
  readonly #halfLifeMs: number
  readonly #maxValue: number
  #value: number = 0
  #updatedAt: number = 0

  constructor(halfLifeMs: number, maxValue: number = Infinity) {
    this.#maxValue = maxValue
    this.#halfLifeMs = halfLifeMs
  }

  getValue(now: number): number {
    return this.#value === 0 ? 0 : this.#value * 0.5 ** (Math.max(now - this.#updatedAt, 0) / this.#halfLifeMs)
  }

  /** Multiplies the current value by `retainedFraction`, then adds `amount`. */
  add(amount: number, now: number, retainedFraction: number = 1): void {
    this.#value = Math.min(this.getValue(now) * retainedFraction + amount, this.#maxValue)
    this.#updatedAt = now
  }
}

/** A peer's measured performance and penalties, from which its weight is computed. */
export class PeerStats {
  timeouts: number = 0
  errors: number = 0
  roundTripMs: number | undefined
  askedAt: number | undefined
  /** When the peer last delivered blocks that the local chain accepted. */
  progressAt: number | undefined
  /** The time of the last response or progress report. */
  servedAt: number = -Infinity
  /** The time of the last timeout, or delivery slower than `SLOW_DELIVERY_MS`. */
  slowAt: number = -Infinity
  /** The origin of the last connection, for a ban after the peer has disconnected. */
  origin: AddressOrigin | undefined
  lastFailure: string | undefined
  /** Oldest first. */
  readonly changes: Change[] = []
  readonly #bytes = new DecayingSum(SPEED_HALF_LIFE_MS)
  readonly #transferMs = new DecayingSum(SPEED_HALF_LIFE_MS)
  readonly #recentTimeouts = new DecayingSum(TIMEOUT_PENALTY.halfLifeMs)
  readonly #recentErrors = new DecayingSum(ERROR_PENALTY.halfLifeMs)
  readonly #requestPenalty = new DecayingSum(REQUEST_PENALTY.halfLifeMs)
  readonly #recentFailures = new DecayingSum(FAILURE_PENALTY.halfLifeMs, FAILURE_PENALTY.maxCount)
  readonly #recentBusyResponses = new DecayingSum(BUSY_PENALTY.halfLifeMs, BUSY_PENALTY.maxCount)
  /** Moving sums without the assumed speed, for display. */
  readonly #measured = { bytes: 0, elapsedMs: 0 }

  recordReport(report: Report, now: number): void {
    switch (report.type) {
      case 'asked':
        this.askedAt = now
        return this.#requestPenalty.add(REQUEST_PENALTY.factor, now, 0)
      case 'delivered':
        return this.#recordDelivery(report.bytes, report.elapsedMs, now)
      case 'progress':
        this.progressAt = this.servedAt = now
        return
      case 'timeout':
        this.timeouts++
        this.slowAt = now
        this.#recentTimeouts.add(1, now)
        break
      case 'busy':
        this.#recordEmptyResult(BUSY_PENALTY.costMs, now)
        return this.#recentBusyResponses.add(1, now)
      case 'failure':
        this.lastFailure = printable(report.reason)
        this.#recordEmptyResult(FAILURE_PENALTY.costMs, now)
        return this.#recentFailures.add(1, now)
      case 'error':
        this.errors++
        this.#recentErrors.add(1, now)
        break
      case 'invalid':
        // Results in a ban, and does not affect the weight.
        break
    }
    this.changes.push({ at: Math.round(now), type: report.type, reason: printable(report.reason) })
    if (this.changes.length > MAX_RECORDED_PENALTIES) this.changes.shift()
  }

  /** A pong may be queued behind bulk data, so a lower sample replaces the estimate and a higher one is smoothed. */
  recordRoundTrip(roundTripMs: number): void {
    const previousMs = this.roundTripMs ?? roundTripMs
    this.roundTripMs = Math.min(roundTripMs, previousMs * SMOOTHING_FACTOR + roundTripMs * (1 - SMOOTHING_FACTOR))
  }

  getRecentErrorCount(now: number): number {
    return this.#recentErrors.getValue(now)
  }

  /** The measured speed. Undefined until a delivery has shown it. */
  getBytesPerSecond(): number | undefined {
    const { bytes, elapsedMs } = this.#measured
    return elapsedMs > 0 ? (bytes * 1000) / elapsedMs : undefined
  }

  getExpectedMs(bytes: number, now: number): number {
    const deliveryMs = (this.roundTripMs ?? ASSUMED_ROUND_TRIP_MS) + bytes / this.#getBytesPerMs(now)
    const timeouts = this.#recentTimeouts.getValue(now)
    const errors = this.#recentErrors.getValue(now)
    const failures = this.#recentFailures.getValue(now)
    const busyResponses = this.#recentBusyResponses.getValue(now)
    // A failure costs a retry and a wait, so the penalty has a multiplicative and an additive term.
    return (
      deliveryMs * (1 + this.#requestPenalty.getValue(now) + timeouts + errors + failures + busyResponses) +
      timeouts * TIMEOUT_PENALTY.costMs +
      errors * ERROR_PENALTY.costMs +
      failures * FAILURE_PENALTY.costMs +
      busyResponses * BUSY_PENALTY.costMs
    )
  }

  #recordDelivery(bytes: number, elapsedMs: number, now: number): void {
    if (!(bytes >= 0 && elapsedMs >= 0 && Number.isFinite(bytes + elapsedMs))) return
    const latencyMs = bytes < SMALL_RESPONSE_BYTES ? Math.min(this.roundTripMs ?? 0, elapsedMs) : 0
    if (bytes >= SMALL_RESPONSE_BYTES || (bytes >= MIN_SPEED_SAMPLE.bytes && elapsedMs >= MIN_SPEED_SAMPLE.elapsedMs)) {
      this.#measured.bytes = this.#measured.bytes * SMOOTHING_FACTOR + bytes
      this.#measured.elapsedMs = this.#measured.elapsedMs * SMOOTHING_FACTOR + elapsedMs
    }
    this.servedAt = now
    if (elapsedMs > SLOW_DELIVERY_MS) this.slowAt = now
    this.#bytes.add(bytes, now, SMOOTHING_FACTOR)
    this.#transferMs.add(elapsedMs - latencyMs, now, SMOOTHING_FACTOR)
  }

  /** A peer that never delivers would otherwise keep the assumed speed, and outrank one that is merely slow. */
  #recordEmptyResult(costMs: number, now: number): void {
    const previousMs = this.#transferMs.getValue(now)
    this.#transferMs.add(Math.max(costMs - previousMs * (1 - SMOOTHING_FACTOR), 0), now)
  }

  #getBytesPerMs(now: number): number {
    return (
      (this.#bytes.getValue(now) + ASSUMED_SAMPLE_MS * ASSUMED_BYTES_PER_MS) /
      (this.#transferMs.getValue(now) + ASSUMED_SAMPLE_MS)
    )
  }
}
