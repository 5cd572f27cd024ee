import { protocolViolation } from '../errors.js'

/** The initial credit of each side. A 50 kB/s link transfers it well within libp2p's 5 s ping timeout. */
export const INITIAL_CREDIT: number = 64 * 1024

const MIN_WINDOW_BYTES = 8 * 1024

// A buffered burst overestimates the link's rate, so one sample grows the window by at most this factor.
const MAX_GROWTH = 4

/** Computes a sender's credit: `windowMs` of data at its measured rate, minus the bytes that are still unread. */
export class ReceiveWindow {
  readonly #maxBytes: number
  readonly #windowMs: number
  #windowBytes: number
  #credit: number = INITIAL_CREDIT
  #unreadBytes: number = 0
  #lastArrivalAt: number
  #sample: { startedAt: number; bytes: number; busyMs: number }

  constructor(maxBytes: number, windowMs: number, now: number, initialBytes: number = 0) {
    this.#windowMs = windowMs
    this.#maxBytes = Math.max(maxBytes, MIN_WINDOW_BYTES)
    this.#windowBytes = Math.max(INITIAL_CREDIT, Math.min(initialBytes, maxBytes))
    this.#lastArrivalAt = now
    this.#sample = { startedAt: now, bytes: 0, busyMs: 0 }
  }

  get bytes(): number {
    return this.#windowBytes
  }

  /** The credit that the sender has been granted and has not used. */
  get credit(): number {
    return this.#credit
  }

  consumeCredit(credit: number): void {
    if (credit > this.#credit)
      throw protocolViolation(`peer sent ${credit} bytes with only ${this.#credit} bytes of credit`)
    this.#credit -= credit
  }

  /**
   * If `wasMidMessage`, the bytes continue a message, so the time since the last arrival was transfer time, not idle
   * time.
   */
  recordArrival(bytes: number, wasMidMessage: boolean, now: number): void {
    const sample = this.#sample
    sample.bytes += bytes
    if (wasMidMessage) sample.busyMs += now - this.#lastArrivalAt
    this.#lastArrivalAt = now
    // A sample covers half a window, so that the next grant already uses the new size.
    if (sample.bytes < this.#windowBytes / 2 && sample.busyMs < this.#windowMs) return

    // The link's rate is between these bounds, so an idle link keeps its window for the next burst.
    const lowerBound = (sample.bytes * this.#windowMs) / (now - sample.startedAt)
    const upperBound = (sample.bytes * this.#windowMs) / sample.busyMs
    const targetWindowBytes = Math.min(
      Math.max(this.#windowBytes, lowerBound),
      upperBound,
      this.#windowBytes * MAX_GROWTH,
      this.#maxBytes
    )
    this.#windowBytes = Math.max(Math.floor(targetWindowBytes), MIN_WINDOW_BYTES)
    this.#sample = { startedAt: now, bytes: 0, busyMs: 0 }
  }

  /** Only complete messages count as unread. Otherwise a message larger than the window could never complete. */
  recordQueued(cost: number): void {
    this.#unreadBytes += cost
  }

  recordRead(cost: number): void {
    this.#unreadBytes -= cost
  }

  /**
   * Returns the credit to send now, or 0. Unless `shouldReplenish`, grants are at least half a window, as each costs a
   * write.
   */
  grantCredit(shouldReplenish: boolean = false): number {
    const grantableBytes = this.getGrantableBytes(this.#windowBytes)
    return grantableBytes < (shouldReplenish ? 1 : this.#windowBytes / 2) ? 0 : this.addCredit(grantableBytes)
  }

  /** The credit that would fill a window of `windowBytes`. */
  getGrantableBytes(windowBytes: number): number {
    return windowBytes - this.#credit - this.#unreadBytes
  }

  /** Records a grant of `bytes`, and returns `bytes`. */
  addCredit(bytes: number): number {
    this.#credit += bytes
    return bytes
  }
}
