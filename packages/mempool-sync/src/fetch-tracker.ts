import { getBackoffMs } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { ExpiredTxs } from './expired-txs.js'
import { PoolPressure } from './pool-pressure.js'
import { getTxName } from './tx-names.js'
import type { TxName } from './tx-names.js'
import type { PoolIndex } from './pool-index.js'
import type { Verdict } from '@chainmesh/core'

// Above the default pool capacity, so that it covers the whole pool of a peer with a more permissive policy.
const MAX_REJECTED_TXS = 300_000

/** The delay before a transaction with each verdict is fetched again. It doubles with each rejection. */
const INITIAL_BACKOFF_MS: Record<Exclude<Verdict['outcome'], 'accepted'>, number> = {
  refused: 5000,
  // Intake keeps it in the orphan pool meanwhile, unless that is full.
  early: 30_000,
  stored: 60_000,
  // The transaction is confirmed, or lost to a conflicting one. Only a reorganisation or an eviction can change that.
  known: 600_000,
  obsolete: 600_000,
  invalid: Infinity
}

// The back-off grows up to this delay, or up to six times the initial delay if that is more.
const MAX_BACKOFF_MS = 600_000

/** `speculative`: its back-off has not elapsed, but the cause of its verdict may have ended. */
export type FetchEligibility = 'due' | 'speculative' | undefined

interface RejectedTx {
  outcome: Verdict['outcome']
  /** It was refused or evicted because the pool was full. */
  isPoolFull?: boolean
  retryAt: number
  rejectionCount: number
  /** `FetchTracker.revision` before validation started. */
  revision: number
}

// One object for all, as a node may confirm every message that it sees.
const CONFIRMED_TX: Readonly<RejectedTx> = { outcome: 'known', retryAt: Infinity, rejectionCount: 1, revision: 0 }

/** Tracks which transactions should be fetched, and which are in flight in some round. */
export class FetchTracker {
  readonly expiredTxs: ExpiredTxs = new ExpiredTxs()
  readonly pressure: PoolPressure = new PoolPressure()
  readonly #index: PoolIndex
  readonly #isConfirmationFinal: boolean
  // Uses `maxSize`, because `max` preallocates the whole cache.
  readonly #rejectedTxs = new LRUCache<TxName, RejectedTx>({ maxSize: MAX_REJECTED_TXS, sizeCalculation: () => 1 })
  readonly #claims = new Map<TxName, Promise<void>>()
  #revision = 0
  /** The revision at which a transaction last left the pool unconfirmed, or a block left the chain. */
  #lastLossRevision = 0
  /** The revision at which the head last changed, or a full pool gained capacity. */
  #lastReleaseRevision = 0
  #lastCapacityRevision = 0

  /** Without a chain there is no reorganisation, so a confirmed transaction is never fetched again. */
  constructor(index: PoolIndex, isConfirmationFinal: boolean = false) {
    this.#isConfirmationFinal = isConfirmationFinal
    this.#index = index
  }

  /** Counts the changes to the local pool and head. */
  get revision(): number {
    return this.#revision
  }

  /** `isLoss` if a transaction left the pool unconfirmed, or a block left the chain. */
  recordChange(isLoss: boolean): void {
    this.#revision++
    if (isLoss) this.#lastLossRevision = this.#revision
  }

  /** Records an event that may have ended the cause of `refused` and `early` verdicts. */
  recordRelease(): void {
    this.#lastReleaseRevision = ++this.#revision
  }

  /** Call it after removals. Returns whether a full pool has gained capacity. */
  recordPoolSize(poolSize: number): boolean {
    if (!this.pressure.recordPoolSize(poolSize)) return false
    this.recordRelease()
    this.#lastCapacityRevision = this.#revision
    return true
  }

  shouldFetch(name: TxName, now: number): boolean {
    return this.getEligibility(name, now) !== undefined
  }

  getEligibility(name: TxName, now: number): FetchEligibility {
    const tombstone = this.expiredTxs.get(name, now)
    if (tombstone === undefined ? this.#index.isKnown(name, now) : now < tombstone.holdDownUntil) return undefined
    const rejectedTx = this.#rejectedTxs.get(name)
    if (rejectedTx === undefined || (rejectedTx.retryAt <= now && this.#mayHaveChanged(rejectedTx))) return 'due'
    const { outcome, isPoolFull, revision } = rejectedTx
    if (isPoolFull === true)
      return this.pressure.isSaturated || this.#lastCapacityRevision > revision ? 'due' : undefined
    const isTemporary = outcome === 'refused' || outcome === 'early'
    return isTemporary && this.#lastReleaseRevision > revision ? 'speculative' : undefined
  }

  /** Records that the pool refused or evicted the transaction, as it is full with `poolSize` transactions. */
  recordPoolFull(name: TxName, poolSize: number, now: number): void {
    this.pressure.recordFull(poolSize)
    this.#recordRejection(name, 'refused', now, this.#revision).isPoolFull = true
  }

  recordConfirmed(id: Uint8Array): void {
    if (this.#isConfirmationFinal) this.#rejectedTxs.set(getTxName(id), CONFIRMED_TX)
  }

  /** Only a local verdict on the transaction's bytes starts a back-off, so a peer cannot suppress a transaction. */
  recordVerdict(name: TxName, outcome: Verdict['outcome'], now: number, revision: number = this.#revision): void {
    const hasTombstone = this.expiredTxs.get(name, now) !== undefined
    if (outcome !== 'accepted' && this.#rejectedTxs.peek(name) === CONFIRMED_TX) return
    if (outcome === 'accepted' || (this.#index.isKnown(name, now) && !hasTombstone)) this.#rejectedTxs.delete(name)
    else if (outcome === 'known' && this.#isConfirmationFinal && !hasTombstone)
      this.#rejectedTxs.set(name, CONFIRMED_TX)
    else this.#recordRejection(name, outcome, now, revision)
  }

  #recordRejection(name: TxName, outcome: keyof typeof INITIAL_BACKOFF_MS, now: number, revision: number): RejectedTx {
    const initialMs = INITIAL_BACKOFF_MS[outcome]
    const maxMs = Math.max(MAX_BACKOFF_MS, 6 * initialMs)
    const rejectionCount = (this.#rejectedTxs.get(name)?.rejectionCount ?? 0) + 1
    const retryAt = now + getBackoffMs({ initialMs, maxMs }, rejectionCount)
    const rejectedTx = { outcome, retryAt, rejectionCount, revision }
    this.#rejectedTxs.set(name, rejectedTx)
    return rejectedTx
  }

  clearVerdicts(): void {
    this.#rejectedTxs.clear()
  }

  /** If a round is fetching `name`, returns a promise that resolves when it has finished. */
  getClaim(name: TxName): Promise<void> | undefined {
    return this.#claims.get(name)
  }

  async runWithClaim(names: readonly TxName[], fetchTxs: () => Promise<void>): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>()
    for (const name of names) this.#claims.set(name, promise)
    try {
      await fetchTxs()
    } finally {
      for (const name of names) this.#claims.delete(name)
      resolve()
    }
  }

  /**
   * Pools with conflicting transactions differ until a block confirms one. Until then, the conflicting transaction and
   * its children would get the same verdict again.
   */
  #mayHaveChanged({ outcome, revision }: RejectedTx): boolean {
    if (outcome === 'obsolete') return this.#lastLossRevision > revision
    return outcome !== 'early' || this.#revision > revision
  }
}
