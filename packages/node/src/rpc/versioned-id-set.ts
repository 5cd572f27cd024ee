/**
 * A set of ids that can be read, in pages, as it was at an earlier version. Entries stay in order of addition, and a
 * removed one stays as a tombstone for a while. A reader's whole state is its version and index, so any number of
 * readers share one copy.
 */

// A full default pool, so that a listing survives a block that confirms all of it.
const RETAINED_REMOVAL_COUNT = 300_000

// A compaction scans every entry, so it runs once for this share of the retained removals.
const COMPACTION_SHARE = 1 / 4

const NOT_REMOVED = -1

interface Entry {
  readonly key: string
  /** The number of additions before this one. */
  readonly additionIndex: number
  /** The number of removals before this one's, or `NOT_REMOVED`. */
  removalIndex: number
}

export interface SetVersion {
  additionCount: number
  removalCount: number
}

export class VersionedIdSet {
  readonly #retainedRemovalCount: number
  readonly #liveEntries = new Map<string, Entry>()
  #entries: Entry[] = []
  #additionCount = 0
  #removalCount = 0
  /** The tombstones of this many removals are gone. */
  #compactedRemovalCount = 0

  constructor(retainedRemovalCount: number = RETAINED_REMOVAL_COUNT) {
    this.#retainedRemovalCount = retainedRemovalCount
  }

  get size(): number {
    return this.#liveEntries.size
  }

  get version(): SetVersion {
    return { additionCount: this.#additionCount, removalCount: this.#removalCount }
  }

  add(key: string): void {
    if (this.#liveEntries.has(key)) return
    const entry = { key, additionIndex: this.#additionCount++, removalIndex: NOT_REMOVED }
    this.#liveEntries.set(key, entry)
    this.#entries.push(entry)
  }

  delete(key: string): void {
    const entry = this.#liveEntries.get(key)
    if (entry === undefined) return
    this.#liveEntries.delete(key)
    entry.removalIndex = this.#removalCount++
    const expiredCount = this.#removalCount - this.#retainedRemovalCount
    if (expiredCount - this.#compactedRemovalCount < this.#retainedRemovalCount * COMPACTION_SHARE) return
    this.#compactedRemovalCount = expiredCount
    this.#entries = this.#entries.filter(retainedEntry => isPresentAfter(retainedEntry, expiredCount))
  }

  /**
   * Returns up to `limit` keys of `version`, from `startIndex`, with the index at which the next page starts, if there
   * is one. Returns `undefined` if `version` is no longer retained.
   */
  readPage(version: SetVersion, startIndex: number, limit: number): { keys: string[]; nextIndex?: number } | undefined {
    if (version.removalCount < this.#compactedRemovalCount) return undefined
    const keys: string[] = []
    for (let offset = this.#findOffset(startIndex); offset < this.#entries.length; offset++) {
      const entry = this.#entries[offset]!
      if (entry.additionIndex >= version.additionCount) break
      if (!isPresentAfter(entry, version.removalCount)) continue
      if (keys.length === limit) return { keys, nextIndex: entry.additionIndex }
      keys.push(entry.key)
    }
    return { keys }
  }

  /** A binary search for the first entry at or after `additionIndex`. */
  #findOffset(additionIndex: number): number {
    let [low, high] = [0, this.#entries.length]
    while (low < high) {
      const middle = (low + high) >>> 1
      if (this.#entries[middle]!.additionIndex < additionIndex) low = middle + 1
      else high = middle
    }
    return low
  }
}

function isPresentAfter({ removalIndex }: Entry, removalCount: number): boolean {
  return removalIndex === NOT_REMOVED || removalIndex >= removalCount
}
