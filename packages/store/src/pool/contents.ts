import { fromKey } from '@chainmesh/core'
import { MultiMap } from '../multi-map.js'
import { AccountQueues, getNonceKey } from './account-queues.js'
import { ParentReserve } from './parent-reserve.js'
import { RemovalSet } from './removal-set.js'
import type { AddedTx, RemovedTx } from '@chainmesh/core'
import type { PoolEntry, RankTerms } from './entry.js'
import type { Ranking } from './ranking/types.js'

type RemovalCause = RemovedTx['cause'] | 'expired'

export interface PoolChanges {
  added: AddedTx[]
  removed: RemovedTx[]
}

/** The pooled entries and their indexes. It performs no validation. */
export class PoolContents {
  /** In order of `addedAt`. */
  readonly entries: Map<string, PoolEntry> = new Map()
  readonly spenders: Map<string, PoolEntry> = new Map()
  readonly providers: MultiMap<string, PoolEntry> = new MultiMap()
  /** Entries by the state keys that their rules read. */
  readonly watchers: MultiMap<string, PoolEntry> = new MultiMap()
  readonly accounts: AccountQueues = new AccountQueues()
  readonly reserve: ParentReserve = new ParentReserve()
  /** It may be replaced while the pool is empty. */
  ranking: Ranking
  bytes: number = 0
  /** The number of entries ever added. */
  addedCount: number = 0
  readonly #getTime: () => number
  /** The `addedAt` of the entries of one change. */
  #now: number | undefined
  #addedTxs = new Map<string, AddedTx>()
  #removalCauses = new Map<string, RemovalCause>()
  /** The key of the transaction that replaced each removed one. */
  readonly #replacements = new Map<string, string>()

  constructor(ranking: Ranking, getTime: () => number) {
    this.ranking = ranking
    this.#getTime = getTime
  }

  get now(): number {
    return (this.#now ??= this.#getTime())
  }

  hasEntry(entry: PoolEntry): boolean {
    return this.entries.get(entry.key) === entry
  }

  add(entry: PoolEntry): void {
    entry.addedAt = this.now
    this.entries.set(entry.key, entry)
    this.bytes += entry.bytes
    this.addedCount++
    for (const key of entry.spends) this.spenders.set(key, entry)
    for (const key of entry.provides) this.providers.add(key, entry)
    this.accounts.add(entry)
    this.#indexReads(entry)
    this.#linkParents(entry)
    this.ranking.add(entry)

    if (this.#replacements.size > 0) this.#replacements.delete(entry.key)
    if (this.#removalCauses.delete(entry.key)) return
    const provides = entry.provides.map(fromKey)
    if (entry.queue !== undefined) provides.push(fromKey(getNonceKey(entry.queue.key, entry.nonce)))
    this.#addedTxs.set(entry.key, { id: fromKey(entry.key), tx: entry.tx, provides })
  }

  /** Records a new evaluation of a pooled entry. `parents` must be a subset of its present ones. */
  update(entry: PoolEntry, reads: readonly string[], parents: Set<PoolEntry> | undefined, terms: RankTerms): void {
    if (reads !== entry.reads) {
      this.#unindexReads(entry)
      entry.reads = reads
      this.#indexReads(entry)
    }
    const hasSameRank = terms.priority === entry.priority && terms.fee === entry.fee && terms.size === entry.size
    if (hasSameRank && (parents?.size ?? 0) === (entry.parents?.size ?? 0)) return
    this.ranking.update(entry, () => {
      this.#unlinkParents(entry)
      entry.parents = parents
      this.#linkParents(entry)
      entry.setRankTerms(terms)
    })
  }

  /** Keeps the dependants of `entry`. `replacedBy` is the key of a conflicting transaction. */
  remove(entry: PoolEntry, cause: RemovalCause, replacedBy?: string): void {
    this.entries.delete(entry.key)
    this.bytes -= entry.bytes
    for (const key of entry.spends) this.spenders.delete(key)
    for (const key of entry.provides) this.providers.delete(key, entry)
    this.accounts.remove(entry)
    this.#unindexReads(entry)
    this.#unlinkParents(entry)
    for (const child of entry.children ?? []) child.parents!.delete(entry)
    this.ranking.remove(entry)
    if (replacedBy !== undefined) this.#replacements.set(entry.key, replacedBy)
    if (!this.#addedTxs.delete(entry.key)) this.#removalCauses.set(entry.key, cause)
  }

  /** Names the winner in the removal of `key`, if that is part of the present change. */
  setReplacedBy(key: string, replacedBy: string): void {
    if (this.#removalCauses.has(key)) this.#replacements.set(key, replacedBy)
  }

  removeAll({ entries }: RemovalSet, cause: RemovalCause, replacedBy?: string): void {
    for (const entry of entries) this.remove(entry, cause, replacedBy)
  }

  /** Removes the entries that were added at or before `cutoff`, with their dependants. */
  removeExpired(cutoff: number): void {
    for (const entry of this.entries.values()) {
      if (entry.addedAt > cutoff) break
      this.removeAll(new RemovalSet().add(entry), 'expired')
    }
  }

  /** The net changes since the last call: an entry that was added and then removed is in neither list. */
  takeChanges(): PoolChanges {
    const changes = {
      added: [...this.#addedTxs.values()],
      removed: Array.from(this.#removalCauses, ([key, cause]) => this.#toRemovedTx(key, cause))
    }
    // V8 links a cleared map's old table to its next, so every batch would stay in memory until a full collection.
    if (changes.added.length > 0) this.#addedTxs = new Map()
    if (changes.removed.length > 0) this.#removalCauses = new Map()
    if (this.#replacements.size > 0) this.#replacements.clear()
    this.#now = undefined
    return changes
  }

  #toRemovedTx(key: string, cause: RemovalCause): RemovedTx {
    const id = fromKey(key)
    if (cause === 'confirmed') return { id, cause }
    if (cause === 'expired') return { id, cause: 'evicted', expired: true }
    const removedTx: RemovedTx = cause === 'replaced' ? { id, cause } : { id, cause, expired: false }
    const replacedBy = this.#findLastReplacement(key)
    if (replacedBy !== undefined) removedTx.replacedBy = fromKey(replacedBy)
    return removedTx
  }

  /** A replacement that was itself replaced in the same change is never emitted, so it is not named. */
  #findLastReplacement(key: string): string | undefined {
    const replacedKeys: string[] = []
    let lastKey = key
    for (; this.#replacements.has(lastKey); lastKey = this.#replacements.get(lastKey)!) replacedKeys.push(lastKey)
    // Shortens the path, so that many removals along it take linear time.
    for (const replacedKey of replacedKeys) this.#replacements.set(replacedKey, lastKey)
    return lastKey === key ? undefined : lastKey
  }

  #indexReads(entry: PoolEntry): void {
    for (const key of entry.reads) this.watchers.add(key, entry)
  }

  #unindexReads(entry: PoolEntry): void {
    for (const key of entry.reads) this.watchers.delete(key, entry)
  }

  #linkParents(entry: PoolEntry): void {
    for (const parent of entry.parents ?? []) (parent.children ??= new Set()).add(entry)
  }

  #unlinkParents(entry: PoolEntry): void {
    for (const parent of entry.parents ?? []) parent.children!.delete(entry)
  }
}
