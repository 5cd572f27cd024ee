import type { Stream } from '@libp2p/interface'

export const PING_INTERVAL_MS = 5000

// Inactivity is counted in pings, not in time, so that a pause of this process disconnects no peer. 20 s covers several
// consecutive TCP retransmissions.
const MAX_MISSED_PINGS = 4

// A connection with a recent late pong is congested, and gets a longer timeout.
const MAX_MISSED_PINGS_WHEN_CONGESTED = 12
const CONGESTION_WINDOW_PINGS = 60

/** Detects a dead connection with pings, and measures the round-trip time. */
export class LivenessMonitor {
  readonly #watchedStreams = new WeakSet<Stream>()
  #missedPingCount: number = 0
  #nonce: number = 0
  #congestedUntilNonce: number = 0
  #pingedAt: number | undefined

  get isTimedOut(): boolean {
    return (
      this.#missedPingCount >=
      (this.#nonce < this.#congestedUntilNonce ? MAX_MISSED_PINGS_WHEN_CONGESTED : MAX_MISSED_PINGS)
    )
  }

  /** Read this before `recordPing`. */
  get isPongOverdue(): boolean {
    return this.#pingedAt !== undefined
  }

  get idleMs(): number {
    return this.#missedPingCount * PING_INTERVAL_MS
  }

  readonly recordActivity = (): void => {
    if (this.#missedPingCount > 1) this.#markCongested()
    this.#missedPingCount = 0
  }

  /** Returns the nonce to send. */
  recordPing(now: number): number {
    if (this.#pingedAt !== undefined && this.#missedPingCount === 0) this.#markCongested()
    this.#missedPingCount++
    this.#pingedAt = now
    return ++this.#nonce
  }

  /** Returns the round-trip time if `nonce` matches the latest ping. */
  recordPong(nonce: number, now: number): number | undefined {
    if (nonce !== this.#nonce || this.#pingedAt === undefined) return undefined
    const roundTripMs = now - this.#pingedAt
    this.#pingedAt = undefined
    return roundTripMs
  }

  /**
   * On a slow connection, a pong can be queued behind bulk data for minutes. While one is overdue, data on `streams`
   * counts as activity.
   */
  watchStreams(streams: readonly Stream[]): void {
    for (const stream of streams) {
      // A stream's first listener would consume the bytes that are buffered for its reader.
      if (this.#watchedStreams.has(stream) || stream.listenerCount('message') === 0) continue
      this.#watchedStreams.add(stream)
      stream.addEventListener('message', this.recordActivity)
    }
  }

  #markCongested(): void {
    this.#congestedUntilNonce = this.#nonce + CONGESTION_WINDOW_PINGS
  }
}
