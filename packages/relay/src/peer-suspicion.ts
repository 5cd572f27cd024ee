// The duration of suspicion after a failed pull, in pull timeouts. A suspect peer has the lowest pull priority, and
// wins no races.
const SUSPECT_TIMEOUTS = 15

// In pull timeouts: the extra delay of a suspect peer's announcements, and the back-off after a failure. The back-off
// is longer, so that the item is pulled from another peer even if that one is suspect too.
const SUSPECT_DELAY_TIMEOUTS = 0.5
const BACKOFF_TIMEOUTS = 0.75

/**
 * Whether a peer has recently failed a pull. The state persists across the peer's channels, so that reopening one does
 * not reset it.
 */
export class PeerSuspicion {
  readonly #pullTimeoutMs: number
  #failedAt: number = -Infinity

  constructor(pullTimeoutMs: number) {
    this.#pullTimeoutMs = pullTimeoutMs
  }

  recordFailure(now: number): void {
    this.#failedAt = now
  }

  isSuspect(now: number): boolean {
    return now < this.#failedAt + SUSPECT_TIMEOUTS * this.#pullTimeoutMs
  }

  /** Returns `pullAt`, or a later time while the peer is suspect. */
  adjustPullTime(pullAt: number, now: number): number {
    if (!this.isSuspect(now)) return pullAt
    const timeoutMs = this.#pullTimeoutMs
    return Math.max(pullAt + SUSPECT_DELAY_TIMEOUTS * timeoutMs, this.#failedAt + BACKOFF_TIMEOUTS * timeoutMs)
  }
}
