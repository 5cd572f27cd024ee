import { TokenBucket } from './token-bucket.js'
import type { Clock } from './clock.js'

/** Far above the connection limit of a node. An attacker with this many identities has no need to reuse one. */
export const MAX_RATE_LIMITED_PEERS = 1024

export interface RateLimit {
  /** Tokens added per second. */
  perSecond: number
  /** The capacity of a bucket, and its initial token count. */
  burst: number
}

/** One token bucket for each peer id. A bucket outlives the peer's connection, so reconnecting does not refill it. */
export class PeerRateLimiter {
  readonly #clock: Pick<Clock, 'now'>
  readonly #limit: RateLimit
  readonly #buckets = new Map<string, TokenBucket>()

  constructor(clock: Pick<Clock, 'now'>, limit: RateLimit) {
    this.#clock = clock
    this.#limit = limit
  }

  /** Consumes `amount` tokens if that many are available. */
  tryConsume(peer: string, amount: number = 1): boolean {
    const now = this.#clock.now()
    return this.#getBucket(peer, now).tryConsume(amount, now)
  }

  /** Consumes `amount` tokens, even if the count becomes negative. A negative `amount` is a refund. */
  charge(peer: string, amount: number): void {
    const now = this.#clock.now()
    this.#getBucket(peer, now).charge(amount, now)
  }

  getTokenCount(peer: string): number {
    return this.#buckets.get(peer)?.getTokenCount(this.#clock.now()) ?? this.#limit.burst
  }

  /** The time until the peer has `amount` tokens; by default, until its count is no longer negative. */
  getDelayMs(peer: string, amount: number = 0): number {
    const now = this.#clock.now()
    return this.#getBucket(peer, now).getDelayMs(amount, now)
  }

  #getBucket(peer: string, now: number): TokenBucket {
    return this.#buckets.getOrInsertComputed(peer, () => {
      this.#evictBuckets(now)
      return new TokenBucket(this.#limit.perSecond, this.#limit.burst, now)
    })
  }

  /** Deletes the full buckets, which equal new ones. At capacity, also deletes the one with the most tokens. */
  #evictBuckets(now: number): void {
    let fullestBucket = { peer: '', tokenCount: -Infinity }
    for (const [peer, bucket] of this.#buckets) {
      const tokenCount = bucket.getTokenCount(now)
      if (tokenCount >= this.#limit.burst) this.#buckets.delete(peer)
      else if (tokenCount > fullestBucket.tokenCount) fullestBucket = { peer, tokenCount }
    }
    if (this.#buckets.size >= MAX_RATE_LIMITED_PEERS) this.#buckets.delete(fullestBucket.peer)
  }
}
