import { LRUCache } from 'lru-cache'
import type { TxName } from './tx-names.js'
import type { RemovedTx } from '@chainmesh/core'

// Two removals of one transaction after times this similar indicate a time to live. The minimum excludes quick churn.
const MAX_RESIDENCE_RATIO = 1.25
const MIN_RESIDENCE_MS = 10_000

// A cache miss only delays the detection by one more time to live.
const MAX_CACHED_RESIDENCES = 65_536

// A pool emits the events of one operation synchronously, so they are at most a batch's duration apart.
const SAME_OPERATION_MS = 5

export interface Removal extends Pick<RemovedTx, 'cause' | 'expired'> {
  name: TxName
  removedAt: number
  /** How long the transaction was pooled. */
  residenceMs: number
}

/**
 * Decides whether a pool without `RemovedTx.expired` dropped a transaction on purpose. An eviction for capacity
 * accompanies an `added` event, and a conflict accompanies that or a new head. A pool may also sweep old transactions
 * at those moments, which shows when one is dropped twice after the same time.
 */
export class RemovalClassifier {
  readonly #residences = new LRUCache<TxName, number>({ maxSize: MAX_CACHED_RESIDENCES, sizeCalculation: () => 1 })
  #addedAt: number = -Infinity
  #headChangedAt: number = -Infinity

  recordAdded(now: number): void {
    this.#addedAt = now
  }

  recordHeadChange(now: number): void {
    this.#headChangedAt = now
  }

  /** Call it after the pool's operation has emitted all its events. */
  isExpiry({ name, cause, expired, removedAt, residenceMs }: Removal): boolean {
    if (expired !== undefined) return expired
    const explainedAt = cause === 'obsolete' ? Math.max(this.#addedAt, this.#headChangedAt) : this.#addedAt
    if (explainedAt < removedAt - SAME_OPERATION_MS) return true
    if (residenceMs < MIN_RESIDENCE_MS) return false
    const previousMs = this.#residences.get(name) ?? 0
    this.#residences.set(name, residenceMs)
    return Math.max(previousMs, residenceMs) / Math.min(previousMs, residenceMs) <= MAX_RESIDENCE_RATIO
  }
}
