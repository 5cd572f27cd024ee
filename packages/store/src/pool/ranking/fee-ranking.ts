/**
 * Ranks each transaction by its fee rate together with its unconfirmed ancestors. A change to an entry discards the
 * packages of its descendants, which are rebuilt at the next read, so a block that confirms a chain rebuilds each once.
 */
import { refused } from '@chainmesh/core'
import { checkRelatives, checkReplacement, isValidFee } from './fee-policy.js'
import { selectByFeeRate } from './fee-selection.js'
import { HeapCursor, ScoreHeap } from './score-heap.js'
import { createPackage, findAncestors, getEffectiveRate, getFeeRate } from './tx-package.js'
import type { Rejection } from '@chainmesh/core'
import type { PoolEntry, RankTerms, TxPackage } from '../entry.js'
import type { RemovalSet } from '../removal-set.js'
import type { FeeLimits, SelectLimits } from '../types.js'
import type { Displacement, Ranking } from './types.js'

export class FeeRanking implements Ranking {
  readonly maxReplacedTxs: number
  readonly #limits: FeeLimits
  /** Every package that is not deferred: the best rate first, then the oldest. */
  readonly #selectionHeap = new ScoreHeap<TxPackage>((txPackage, index) => {
    txPackage.selectionIndex = index
  })
  /** The transactions that are in no other package: the lowest effective rate first, then the newest. */
  readonly #evictionHeap = new ScoreHeap<TxPackage>((txPackage, index) => {
    txPackage.evictionIndex = index
  })
  /** Every entry without a package is in this set, or descends from one that is. */
  readonly #staleEntries = new Set<PoolEntry>()

  constructor(limits: FeeLimits) {
    this.#limits = limits
    this.maxReplacedTxs = limits.maxReplacedTxs
  }

  add(entry: PoolEntry): void {
    if (entry.next !== undefined) this.#invalidateEntry(entry.next)
    this.#buildPackage(entry)
  }

  remove(entry: PoolEntry): void {
    this.#discardPackage(entry)
    this.#staleEntries.delete(entry)
    for (const dependant of entry.getDependants()) this.#invalidateEntry(dependant)
  }

  update(entry: PoolEntry, mutate: () => void): void {
    this.#invalidateEntry(entry)
    mutate()
  }

  canRank(terms: RankTerms): boolean {
    return isValidFee(terms)
  }

  checkTx(entry: PoolEntry, displacement?: Displacement): Rejection | undefined {
    if (!isValidFee(entry))
      return refused(
        'BAD_FEE',
        `the fee must be finite and not negative, and the size positive: got ${entry.fee} and ${entry.size}`
      )
    const isReplacement = displacement !== undefined && displacement.conflicts.length > 0
    if (entry.parents === undefined && !isReplacement) return undefined
    this.#rebuildPackages()
    const ancestors = findAncestors(entry)
    return (
      (isReplacement ? checkReplacement(createPackage(entry, ancestors), displacement, this.#limits) : undefined) ??
      (entry.parents && checkRelatives(ancestors, this.#limits, displacement?.removals.entries))
    )
  }

  *iterateEvictable(entry: PoolEntry, removals: RemovalSet): Iterable<PoolEntry> {
    this.#rebuildPackages()
    const effectiveRate = getEffectiveRate(createPackage(entry, findAncestors(entry)))
    const parents = entry.getDependencies()
    const cursor = new HeapCursor(this.#evictionHeap)
    const exposeDependencies = (removedEntry: PoolEntry): void => {
      for (const dependency of removedEntry.getDependencies()) {
        if (!removals.entries.has(dependency) && dependency.getDependants().every(other => removals.entries.has(other)))
          cursor.push(dependency.package!, -getEffectiveRate(dependency.package!), dependency.sequence)
      }
    }
    for (const removedEntry of removals.entries) exposeDependencies(removedEntry)
    for (let lowest = cursor.pop(); lowest !== undefined; lowest = cursor.pop()) {
      if ((getEffectiveRate(lowest) - effectiveRate || entry.sequence - lowest.entry.sequence) > 0) return
      const isOwnQueue = entry.queue !== undefined && lowest.entry.queue === entry.queue
      if (isOwnQueue || parents.includes(lowest.entry) || removals.entries.has(lowest.entry)) continue
      yield lowest.entry
      exposeDependencies(lowest.entry)
    }
  }

  getMinPriority(): number {
    this.#rebuildPackages()
    return getEffectiveRate(this.#evictionHeap.items[0]!)
  }

  /** A descendant may pay for the transaction, so a peer's full pool may take it at that descendant's rate. */
  getPriority(entry: PoolEntry): number {
    this.#rebuildPackages()
    let bestRate = getFeeRate(entry)
    const descendants = new Set(entry.children)
    for (const descendant of descendants) {
      bestRate = Math.max(bestRate, getEffectiveRate(descendant.package!))
      for (const child of descendant.children ?? []) descendants.add(child)
    }
    return bestRate
  }

  select(limits: SelectLimits): Uint8Array[] {
    this.#rebuildPackages()
    return selectByFeeRate(this.#selectionHeap, limits)
  }

  #rebuildPackages(): void {
    if (this.#staleEntries.size === 0) return
    // The iterator also visits the entries that are added during the loop.
    for (const entry of this.#staleEntries) {
      this.#staleEntries.delete(entry)
      this.#buildPackage(entry)
    }
  }

  /** If a dependency has no package, `entry` is visited again once it has one. */
  #buildPackage(entry: PoolEntry): void {
    const hasDependencies = entry.previous !== undefined || entry.parents !== undefined
    if (hasDependencies && entry.getDependencies().some(dependency => dependency.package === undefined)) return
    const ancestors = findAncestors(entry)
    const txPackage = createPackage(
      entry,
      ancestors && ancestors.length < this.#limits.maxAncestors ? ancestors : undefined
    )
    entry.package = txPackage
    this.#addEvictable(txPackage)
    if (!txPackage.isDeferred) this.#selectionHeap.push(txPackage, txPackage.fee / txPackage.size, -entry.sequence)
    for (const { package: ancestorPackage } of txPackage.ancestors)
      if (ancestorPackage!.descendantCount++ === 0) this.#evictionHeap.deleteAt(ancestorPackage!.evictionIndex)
    if (entry.children === undefined && entry.next === undefined) return
    for (const dependant of entry.getDependants())
      if (dependant.package === undefined || !txPackage.isDeferred) this.#invalidateEntry(dependant)
  }

  /** The depth of the recursion is at most `maxAncestors`. */
  #invalidateEntry(entry: PoolEntry): void {
    const hasPackagedDependants = entry.package?.isDeferred === false
    this.#discardPackage(entry)
    this.#staleEntries.add(entry)
    if (hasPackagedDependants) for (const dependant of entry.getDependants()) this.#invalidateEntry(dependant)
  }

  #discardPackage(entry: PoolEntry): void {
    const txPackage = entry.package
    if (txPackage === undefined) return
    entry.package = undefined
    if (!txPackage.isDeferred) this.#selectionHeap.deleteAt(txPackage.selectionIndex)
    if (txPackage.descendantCount === 0) this.#evictionHeap.deleteAt(txPackage.evictionIndex)
    for (const { package: ancestorPackage } of txPackage.ancestors)
      if (ancestorPackage !== undefined && --ancestorPackage.descendantCount === 0) this.#addEvictable(ancestorPackage)
  }

  #addEvictable(txPackage: TxPackage): void {
    this.#evictionHeap.push(txPackage, -getEffectiveRate(txPackage), txPackage.entry.sequence)
  }
}
