import type { Rejection } from '@chainmesh/core'
import type { PoolEntry, RankTerms } from '../entry.js'
import type { RemovalSet } from '../removal-set.js'
import type { SelectLimits } from '../types.js'

/** What an admission would remove. */
export interface Displacement {
  /** The entries that share a conflict key or a nonce with the new one. */
  conflicts: readonly PoolEntry[]
  /** Those, with everything else that would leave the pool. */
  removals: RemovalSet
}

/** The order of the pool's entries, and the policy that follows from it. */
export interface Ranking {
  /** The size of `Displacement.removals` above which `checkTx` refuses a replacement. */
  readonly maxReplacedTxs: number
  /** Called once `entry` is linked to its neighbours. */
  add(entry: PoolEntry): void
  /** Called once the neighbours of `entry` no longer link to it. */
  remove(entry: PoolEntry): void
  /** `mutate` changes the terms of `entry`, or drops some of its parents. */
  update(entry: PoolEntry, mutate: () => void): void
  canRank(terms: RankTerms): boolean
  /** Applies the policy to `entry`, which is not pooled yet. */
  checkTx(entry: PoolEntry, displacement?: Displacement): Rejection | undefined
  /** The entries that rank below `entry`, lowest first. The caller adds each to `removals` before it takes the next. */
  iterateEvictable(entry: PoolEntry, removals: RemovalSet): Iterable<PoolEntry>
  /** Requires a non-empty pool. */
  getMinPriority(): number | undefined
  getPriority(entry: PoolEntry): number
  select(limits: SelectLimits): Uint8Array[]
}
