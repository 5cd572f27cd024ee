import { fromKey, obsolete } from '@chainmesh/core'
import { BlockTemplate } from './block-template.js'
import { compareRank, PriorityIndex } from './priority-index.js'
import { canReplace } from './replacement.js'
import type { Rejection } from '@chainmesh/core'
import type { PoolEntry, RankTerms } from '../entry.js'
import type { SelectLimits } from '../types.js'
import type { Displacement, Ranking } from './types.js'

const OUTRANKED = obsolete(
  'OUTRANKED',
  'the transaction conflicts with a pooled transaction, whose priority it must exceed by 10% and by at least 1'
)

/** Ranks each transaction by its own `priority`. */
export class PriorityRanking implements Ranking {
  readonly maxReplacedTxs: number = Infinity
  readonly #allEntries = new PriorityIndex()
  /** The entries that have no pooled dependencies. */
  readonly #readyEntries = new PriorityIndex()

  add(entry: PoolEntry): void {
    this.#allEntries.add(entry)
    if (entry.next !== undefined) this.#readyEntries.delete(entry.next)
    this.#indexIfReady(entry)
  }

  remove(entry: PoolEntry): void {
    this.#unindexEntry(entry)
    for (const dependant of entry.getDependants()) this.#indexIfReady(dependant)
  }

  update(entry: PoolEntry, mutate: () => void): void {
    this.#unindexEntry(entry)
    mutate()
    this.#allEntries.add(entry)
    this.#indexIfReady(entry)
  }

  canRank({ fee }: RankTerms): boolean {
    return fee === undefined
  }

  checkTx(entry: PoolEntry, displacement?: Displacement): Rejection | undefined {
    const conflict = displacement?.conflicts.find(({ priority }) => !canReplace(entry.priority, priority))
    return conflict && { ...OUTRANKED, replacedBy: fromKey(conflict.key) }
  }

  *iterateEvictable(entry: PoolEntry): Iterable<PoolEntry> {
    for (const lowestEntry of this.#allEntries.getSortedEntries().keys()) {
      if (compareRank(lowestEntry, entry) > 0) return
      yield lowestEntry
    }
  }

  getMinPriority(): number | undefined {
    const { priority } = this.#allEntries.getSortedEntries().minKey()!
    // A bigint is rounded as a number, which could filter a slightly higher priority.
    return typeof priority === 'number' ? priority : undefined
  }

  getPriority({ priority }: PoolEntry): number {
    return Number(priority)
  }

  select(limits: SelectLimits): Uint8Array[] {
    // The clone is copy-on-write, so the cost is proportional to the block size and not to the pool size.
    const candidates = this.#readyEntries.getSortedEntries().clone()
    const unmetCounts = new Map<PoolEntry, number>()
    const template = new BlockTemplate(limits)
    while (candidates.size > 0 && !template.isFull) {
      const entry = candidates.maxKey()!
      candidates.delete(entry)
      if (!template.tryAppend([entry])) continue
      for (const dependant of entry.getDependants()) {
        const unmetCount = (unmetCounts.get(dependant) ?? dependant.getDependencies().length) - 1
        if (unmetCount === 0) candidates.set(dependant, undefined)
        else unmetCounts.set(dependant, unmetCount)
      }
    }
    return template.txs
  }

  #indexIfReady(entry: PoolEntry): void {
    if (isReady(entry)) this.#readyEntries.add(entry)
  }

  #unindexEntry(entry: PoolEntry): void {
    this.#allEntries.delete(entry)
    if (isReady(entry)) this.#readyEntries.delete(entry)
  }
}

function isReady({ previous, parents }: PoolEntry): boolean {
  return previous === undefined && (parents === undefined || parents.size === 0)
}
