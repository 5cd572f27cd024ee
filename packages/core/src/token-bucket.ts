/** A rate limit that refills at `perSecond` tokens per second, up to `burst`. */
export class TokenBucket {
  readonly #tokensPerMs: number
  readonly #burst: number
  #tokenCount: number
  #refilledAt: number

  constructor(perSecond: number, burst: number, now: number) {
    this.#tokensPerMs = perSecond / 1000
    this.#burst = burst
    this.#tokenCount = burst
    this.#refilledAt = now
  }

  /** Consumes `amount` tokens if that many are available. */
  tryConsume(amount: number, now: number): boolean {
    if (this.getTokenCount(now) < amount) return false
    this.#tokenCount -= amount
    return true
  }

  /** Consumes `amount` tokens even if the count becomes negative, for a cost that is known only afterwards. */
  charge(amount: number, now: number): void {
    this.#tokenCount = this.getTokenCount(now) - amount
  }

  /** The time until `amount` tokens are available. */
  getDelayMs(amount: number, now: number): number {
    return Math.max(0, (amount - this.getTokenCount(now)) / this.#tokensPerMs)
  }

  getTokenCount(now: number): number {
    if (now > this.#refilledAt) {
      this.#tokenCount = Math.min(this.#burst, this.#tokenCount + (now - this.#refilledAt) * this.#tokensPerMs)
      this.#refilledAt = now
    }
    return this.#tokenCount
  }
}
