import { PeerRateLimiter } from '@chainmesh/core/internal'
import type { Clock } from '@chainmesh/core'
import type { RateLimit } from '@chainmesh/core/internal'

const BURST_SECONDS = 16

export function getWastedBytesLimit(perSecond: number, maxItemBytes: number): RateLimit {
  return { perSecond, burst: BURST_SECONDS * perSecond + maxItemBytes }
}

/**
 * The state that pauses reading from a peer. It is keyed by peer id, so a new channel or connection does not reset it.
 */
export class InboundLimiter {
  /**
   * Every received body is charged, and an accepted one is refunded. A peer with a negative token count is not read.
   */
  readonly wastedBytes: PeerRateLimiter
  readonly #validations = new Map<string, Promise<void>>()

  constructor(clock: Pick<Clock, 'now'>, maxWastedBytesPerSecond: number, maxItemBytes: number) {
    this.wastedBytes = new PeerRateLimiter(clock, getWastedBytesLimit(maxWastedBytesPerSecond, maxItemBytes))
  }

  /** Returns the validation loop of the peer's bodies, if one is running. */
  getValidation(peer: string): Promise<void> | undefined {
    return this.#validations.get(peer)
  }

  setValidation(peer: string, validation: Promise<void>): void {
    this.#validations.set(peer, validation)
  }

  deleteValidation(peer: string): void {
    this.#validations.delete(peer)
  }
}
