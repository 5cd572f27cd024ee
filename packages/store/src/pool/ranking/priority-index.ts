import sortedBtree from 'sorted-btree'
import type { PoolEntry } from '../entry.js'

const BTree = sortedBtree.default

export type SortedEntries = InstanceType<typeof BTree<PoolEntry, undefined>>

/** Sorting this many entries at once blocks the event loop for about 20 ms. */
const MAX_UNSORTED_ENTRIES = 32_768

/** Above `MAX_UNSORTED_ENTRIES`, the oldest entries are sorted in batches of this size. */
const SORT_BATCH_SIZE = 256

/**
 * Ascending rank. Among equal priorities the oldest ranks highest, so that newer transactions can neither starve nor
 * evict it.
 */
export function compareRank(leftEntry: PoolEntry, rightEntry: PoolEntry): number {
  if (leftEntry.priority < rightEntry.priority) return -1
  if (leftEntry.priority > rightEntry.priority) return 1
  return rightEntry.sequence - leftEntry.sequence
}

/** Entries by rank. They are sorted lazily, because most are confirmed before the order is needed. */
export class PriorityIndex {
  readonly #sortedEntries: SortedEntries = new BTree<PoolEntry, undefined>(undefined, compareRank)
  readonly #unsortedEntries = new Set<PoolEntry>()

  /** `entry` must not already be in the sorted tree. */
  add(entry: PoolEntry): void {
    if (this.#unsortedEntries.add(entry).size > MAX_UNSORTED_ENTRIES) this.#sortEntries(SORT_BATCH_SIZE)
  }

  delete(entry: PoolEntry): void {
    if (!this.#unsortedEntries.delete(entry)) this.#sortedEntries.delete(entry)
  }

  /** In ascending rank. Clone the tree before modifying it. */
  getSortedEntries(): SortedEntries {
    this.#sortEntries(Infinity)
    return this.#sortedEntries
  }

  #sortEntries(entryCount: number): void {
    for (const entry of this.#unsortedEntries) {
      if (entryCount-- === 0) return
      this.#unsortedEntries.delete(entry)
      this.#sortedEntries.set(entry, undefined)
    }
  }
}
