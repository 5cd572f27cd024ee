import { Backoff } from '@chainmesh/core/internal'
import type { Verdict } from '@chainmesh/core'

// A removal ends the pause immediately. The probes detect a pool whose capacity has grown without one.
const PROBE_BACKOFF = { initialMs: 5000, maxMs: 60_000 }

// Fewer wasted bodies are cheap, and are left to the back-off of each transaction.
const MIN_WASTED_COUNT = 32

const POOL_FULL_PATTERN = /full|capacity|no.?(room|space)/i

/** Whether `verdict` says that the pool is full, as the code `POOL_FULL` does. */
export function isPoolFull(verdict: Verdict): boolean {
  return verdict.outcome === 'refused' && POOL_FULL_PATTERN.test(`${verdict.code} ${verdict.reason}`)
}

/** Pauses fetching while the local pool is full, except for a small probe after each back-off. */
export class PoolPressure {
  readonly #backoff = new Backoff(PROBE_BACKOFF)
  #pausedUntil: number = -Infinity
  /** The pool's size when it was last found full, or 0. */
  #fullSize: number = 0

  get pausedUntil(): number {
    return this.#pausedUntil
  }

  /** Whether the next fetch must be a probe. */
  get isSaturated(): boolean {
    return this.#backoff.failureCount > 0
  }

  recordFull(poolSize: number): void {
    this.#fullSize = poolSize
  }

  /** Call it with the verdicts of each fetch. Those after a refusal may be `early`, as they lack its nonce. */
  recordVerdicts(verdicts: readonly Verdict[], now: number): void {
    const wastedCount = verdicts.filter(({ outcome }) => outcome !== 'accepted').length
    const isMostlyWasted = wastedCount >= Math.max(MIN_WASTED_COUNT, verdicts.length / 2)
    if ((this.isSaturated || isMostlyWasted) && verdicts.some(isPoolFull))
      this.#pausedUntil = now + this.#backoff.recordFailure(now)
    else if (now >= this.#pausedUntil) this.#backoff.reset()
  }

  /** Returns whether a full pool has gained capacity. */
  recordPoolSize(poolSize: number): boolean {
    if (poolSize >= this.#fullSize) return false
    this.#fullSize = 0
    this.#pausedUntil = -Infinity
    this.#backoff.reset()
    return true
  }
}
