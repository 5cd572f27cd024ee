/**
 * Delay-based congestion control for a background channel, run by its receiver as in rLEDBAT.
 *
 * A sender that runs out of credit inside a message continues as soon as the next grant arrives. The time from that
 * grant to its first byte is therefore a round trip through every queue on the path, socket buffers included, and its
 * excess over the base round-trip time is the queueing delay. Each sample scales the window towards a
 * delay of `TARGET_DELAY_MS`, so all the channels that share a link keep about that much data queued on it.
 */

/** The queueing delay that background traffic may add. It is above ordinary jitter, and is LEDBAT's limit. */
export const TARGET_DELAY_MS = 100

/** Fifty peers queue 100 KiB in all, and a grant still costs little beside the bytes that it admits. */
export const MIN_CONGESTION_WINDOW_BYTES: number = 2 * 1024

// With no queue on the path, the window grows about fourfold in a step, as a foreground channel's does: a sample covers
// half a window.
const SLOW_START_GAIN = 8

// After congestion, slow start resumes once this many consecutive samples show no queue.
const SLOW_START_SAMPLES = 8

// One late sample may be a lost packet or a pause of the sender, so outside slow start it at most halves or doubles the
// window.
const MIN_GAIN = 0.5
const MAX_GAIN = 2

// A delay that the minimum window does not reduce for this long is the path's own, as after a route change.
const BASE_RESET_MS = 10_000

export interface DelaySample {
  /** From a grant to the first byte that used it. */
  roundTripMs: number
  /** The part of `roundTripMs` that a busy local event loop accounts for. */
  localLagMs: number
  /** The bytes that arrived in that time. */
  deliveredBytes: number
}

export class CongestionWindow {
  readonly #maxBytes: number
  #bytes: number
  #baseRoundTripMs: number = Infinity
  #samplesUntilSlowStart: number = 0
  /** Set while the delay is above the target at the minimum window. */
  #floorPeriod: { startedAt: number; minRoundTripMs: number } | undefined

  constructor(initialBytes: number, maxBytes: number) {
    this.#bytes = initialBytes
    this.#maxBytes = maxBytes
  }

  get bytes(): number {
    return this.#bytes
  }

  /** The lowest round-trip time, or `Infinity` before the first. */
  get baseRoundTripMs(): number {
    return this.#baseRoundTripMs
  }

  /** Whether the path has had a queue in the latest samples. */
  get isCongested(): boolean {
    return this.#samplesUntilSlowStart > 0
  }

  /** Takes any upper bound of the path's round-trip time. */
  recordRoundTrip(roundTripMs: number): void {
    this.#baseRoundTripMs = Math.min(this.#baseRoundTripMs, roundTripMs)
  }

  recordSample({ roundTripMs, localLagMs, deliveredBytes }: DelaySample, now: number): void {
    this.recordRoundTrip(roundTripMs)
    const baseMs = this.#baseRoundTripMs
    const delayMs = Math.max(0, roundTripMs - localLagMs - baseMs)
    if (delayMs > TARGET_DELAY_MS) this.#samplesUntilSlowStart = SLOW_START_SAMPLES
    else if (this.isCongested)
      this.#samplesUntilSlowStart = delayMs < TARGET_DELAY_MS / 4 ? this.#samplesUntilSlowStart - 1 : SLOW_START_SAMPLES

    const isSlowStart = !this.isCongested && delayMs < TARGET_DELAY_MS / 4
    const gain = isSlowStart
      ? Math.max(1, (SLOW_START_GAIN * deliveredBytes) / this.#bytes)
      : Math.max(MIN_GAIN, Math.min((baseMs + TARGET_DELAY_MS) / (baseMs + delayMs), MAX_GAIN))
    this.#bytes = Math.max(MIN_CONGESTION_WINDOW_BYTES, Math.min(Math.floor(this.#bytes * gain), this.#maxBytes))
    this.#trackFloorPeriod(roundTripMs, delayMs, now)
  }

  #trackFloorPeriod(roundTripMs: number, delayMs: number, now: number): void {
    if (delayMs <= TARGET_DELAY_MS || this.#bytes > MIN_CONGESTION_WINDOW_BYTES) {
      this.#floorPeriod = undefined
      return
    }
    const period = (this.#floorPeriod ??= { startedAt: now, minRoundTripMs: roundTripMs })
    period.minRoundTripMs = Math.min(period.minRoundTripMs, roundTripMs)
    if (now - period.startedAt < BASE_RESET_MS) return
    this.#baseRoundTripMs = period.minRoundTripMs
    this.#floorPeriod = undefined
  }
}
