/** Compares the rate of arrivals with its peak, which is the only estimate of the local link's capacity. */
export class RateMeter {
  readonly #timeConstantMs: number
  /** The bytes received, with exponential decay as of `#updatedAt`. */
  #recentBytes: number = 0
  #peakBytes: number = 0
  #updatedAt: number = -Infinity

  constructor(timeConstantMs: number) {
    this.#timeConstantMs = timeConstantMs
  }

  /** The most bytes that have arrived within about one time constant. */
  get peakBytes(): number {
    return this.#peakBytes
  }

  /** The time from which the rate is under half its peak, unless more bytes arrive. */
  get unsaturatedAt(): number {
    if (this.#peakBytes === 0) return -Infinity
    return this.#updatedAt + this.#timeConstantMs * Math.log((2 * this.#recentBytes) / this.#peakBytes)
  }

  recordBytes(byteCount: number, now: number): void {
    this.#recentBytes = this.#recentBytes * Math.exp((this.#updatedAt - now) / this.#timeConstantMs) + byteCount
    this.#peakBytes = Math.max(this.#peakBytes, this.#recentBytes)
    this.#updatedAt = now
  }
}
