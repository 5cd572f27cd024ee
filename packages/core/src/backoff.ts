import type { Random } from './clock.js'

export interface BackoffPolicy {
  /** The delay after the first failure. */
  initialMs: number
  maxMs: number
  /** Adds jitter: each delay is scaled by a random factor between 0.5 and 1. */
  random?: Random
}

/** The delay after `failureCount` consecutive failures, from 1. For a caller that stores the count itself. */
export function getBackoffMs({ initialMs, maxMs, random }: BackoffPolicy, failureCount: number): number {
  const delayMs = Math.min(initialMs * 2 ** (failureCount - 1), maxMs)
  return random === undefined ? delayMs : delayMs * (1 - random() / 2)
}

/** Capped exponential back-off. Every `now` is a reading of the injected `Clock`. */
export class Backoff {
  readonly #policy: BackoffPolicy
  #failureCount: number = 0
  #retryAt: number = -Infinity

  constructor(policy: BackoffPolicy) {
    this.#policy = policy
  }

  get failureCount(): number {
    return this.#failureCount
  }

  isActive(now: number): boolean {
    return now < this.#retryAt
  }

  /**
   * Starts the next delay, and returns the time until the retry. A failure during a delay belongs to an operation that
   * was already in flight, and is not counted.
   */
  recordFailure(now: number): number {
    if (!this.isActive(now)) this.#retryAt = now + getBackoffMs(this.#policy, ++this.#failureCount)
    return this.#retryAt - now
  }

  /** Resets the failure count. A delay in progress continues. */
  recordSuccess(): void {
    this.#failureCount = 0
  }

  /** Resets the failure count and ends a delay in progress. */
  reset(): void {
    this.#failureCount = 0
    this.#retryAt = -Infinity
  }
}
