/**
 * Decides whether an evaluated transaction is admitted, and which entries it replaces or evicts. The decision precedes
 * any mutation, so a rejected transaction leaves the pool unchanged.
 */
import { ACCEPTED, ChainmeshError, early, fromKey, keyOf, obsolete, refused } from '@chainmesh/core'
import { getNonceKey } from './account-queues.js'
import { PoolEntry } from './entry.js'
import { NEXT_HEAD } from './pool-chain.js'
import { FeeRanking } from './ranking/fee-ranking.js'
import { RemovalSet } from './removal-set.js'
import type { Accepted, Early, Rejection } from '@chainmesh/core'
import type { PoolContents } from './contents.js'
import type { AccountQueue } from './entry.js'
import type { Evaluation } from './evaluator.js'
import type { FeeLimits } from './types.js'

const REPLACES_ANCESTOR = obsolete(
  'REPLACES_ANCESTOR',
  'the transaction depends on a transaction that it would replace'
)
export const POOL_FULL: Rejection = refused(
  'POOL_FULL',
  'the pool is full, and the transaction ranks too low to evict another'
)

export class PoolAdmission {
  readonly #contents: PoolContents
  readonly #maxBytes: number
  readonly #feeLimits: FeeLimits
  #newestSequence = 0
  #oldestSequence = 0

  constructor(contents: PoolContents, maxBytes: number, feeLimits: FeeLimits) {
    this.#contents = contents
    this.#maxBytes = maxBytes
    this.#feeLimits = feeLimits
  }

  /**
   * Reserves `sequenceCount` sequence numbers that rank as older than all others, for disconnected transactions.
   * Returns the first.
   */
  reserveOldestSequences(sequenceCount: number): number {
    return (this.#oldestSequence -= sequenceCount)
  }

  /**
   * If the state or another transaction prevents admission, appends the keys that could change that to `dependencies`.
   */
  admitTx(
    tx: Uint8Array,
    key: string,
    evaluation: Evaluation,
    sequence: number = ++this.#newestSequence,
    dependencies?: string[]
  ): Accepted | Early | Rejection {
    const { terms, verdict, reads, pool } = evaluation
    if (verdict !== undefined) {
      const requiredKeys = verdict.outcome === 'early' ? verdict.needs.map(keyOf) : []
      for (const dependency of dependencies === undefined
        ? []
        : new Set([...reads, ...(pool.missingKeys ?? []), ...requiredKeys]))
        dependencies!.push(dependency)
      return verdict
    }
    const entry = new PoolEntry(key, tx, terms, sequence, reads)
    entry.parents = pool.parents
    this.#selectRanking(entry)
    const { accounts } = this.#contents
    const queue = evaluation.queue && (accounts.findQueue(evaluation.queue.key) ?? evaluation.queue)
    const sameNonceEntry = queue && this.#findQueuePosition(entry, queue)
    if (sameNonceEntry !== undefined && 'outcome' in sameNonceEntry) {
      dependencies?.push(getNonceKey(queue!.key, entry.nonce - 1n))
      // After a nonce gap the balance is irrelevant, so a long queue is not retried on every balance change.
      if (entry.nonce <= accounts.getNextNonce(queue!)) dependencies?.push(...queue!.reads)
      return sameNonceEntry
    }

    const rejection = this.#admitPackage(entry, sameNonceEntry)
    if (rejection === POOL_FULL) this.#contents.reserve.add(entry)
    else if (rejection?.outcome === 'refused') dependencies?.push(NEXT_HEAD)
    return rejection ?? ACCEPTED
  }

  /** Admits `entry` together with its ancestors in the reserve, or changes nothing. */
  #admitPackage(entry: PoolEntry, sameNonceEntry: PoolEntry | undefined): Rejection | undefined {
    const contents = this.#contents
    const addedAncestors: PoolEntry[] = []
    const rejection =
      this.#addReservedAncestors(entry, addedAncestors) ?? this.#replaceAndEvictEntries(entry, sameNonceEntry)
    if (rejection !== undefined) {
      for (const ancestor of addedAncestors.reverse()) contents.remove(ancestor, 'evicted')
      return rejection
    }
    contents.add(entry)
    contents.reserve.delete(entry.key)
    for (const { key } of addedAncestors) contents.reserve.delete(key)
    return undefined
  }

  /** Adds them beyond `maxBytes`, parents first. The depth is at most `maxAncestors`, which each of them has passed. */
  #addReservedAncestors(entry: PoolEntry, addedAncestors: PoolEntry[]): Rejection | undefined {
    const contents = this.#contents
    for (const parent of entry.fee === undefined ? [] : (entry.parents ?? [])) {
      if (contents.hasEntry(parent)) continue
      const isAvailable = contents.reserve.hasEntry(parent) && addedAncestors.length < this.#feeLimits.maxAncestors
      const rejection = isAvailable ? this.#addReservedAncestors(parent, addedAncestors) : POOL_FULL
      if (rejection !== undefined) return rejection
      if (parent.spends.some(key => contents.spenders.has(key)) || contents.ranking.checkTx(parent)) return POOL_FULL
      contents.add(parent)
      addedAncestors.push(parent)
    }
    return undefined
  }

  /** The first valid transaction decides whether the pool ranks by fee. */
  #selectRanking(entry: PoolEntry): void {
    const contents = this.#contents
    if ((entry.fee !== undefined) === contents.ranking instanceof FeeRanking) return
    if (contents.addedCount > 0 || entry.fee === undefined)
      throw new ChainmeshError('BAD_RULES', 'describe must return a fee for every valid transaction, or for none')
    contents.ranking = new FeeRanking(this.#feeLimits)
  }

  /** Removes the entries that conflict with `entry`, and evicts others until it fits, or returns a rejection. */
  #replaceAndEvictEntries(entry: PoolEntry, sameNonceEntry: PoolEntry | undefined): Rejection | undefined {
    const { ranking, spenders, bytes } = this.#contents
    const conflicts = sameNonceEntry === undefined ? [] : [sameNonceEntry]
    for (const conflictKey of entry.spends) {
      const conflict = spenders.get(conflictKey)
      if (conflict !== undefined) conflicts.push(conflict)
    }
    if (conflicts.length === 0 && bytes + entry.bytes <= this.#maxBytes) return ranking.checkTx(entry)

    const removals = new RemovalSet()
    const maxCount = ranking.maxReplacedTxs
    for (const conflict of conflicts) removals.add(conflict, { keepLaterNonces: conflict === sameNonceEntry, maxCount })
    const replacedCount = removals.entries.size
    if (sameNonceEntry !== undefined) addUnaffordableEntries(entry, removals, maxCount)
    const conflictCount = removals.entries.size
    const parents = entry.getDependencies()
    if (removals.includesAny(parents)) return REPLACES_ANCESTOR
    const rejection = ranking.checkTx(entry, { conflicts, removals })
    if (rejection !== undefined) return rejection
    // The later nonces remain pooled, but they follow `entry`, so none of them may be its ancestor.
    if (sameNonceEntry && entry.parents && new RemovalSet().add(sameNonceEntry).includesAny(parents))
      return REPLACES_ANCESTOR

    if (!this.#selectEvictions(entry, removals) || removals.includesAny(parents)) return POOL_FULL
    // A replacement also pays for what its size evicts.
    const hasEvictions = removals.entries.size > conflictCount
    if (hasEvictions && conflicts.length > 0 && ranking.checkTx(entry, { conflicts, removals })) return POOL_FULL
    let index = 0
    for (const removedEntry of removals.entries) {
      if (index < conflictCount) {
        this.#contents.remove(removedEntry, index < replacedCount ? 'replaced' : 'obsolete', entry.key)
      } else {
        this.#contents.remove(removedEntry, 'evicted')
        this.#contents.reserve.add(removedEntry)
      }
      index++
    }
    return undefined
  }

  /** Sets `entry.queue` and `entry.previous`, and returns the pooled entry with the same nonce, if any. */
  #findQueuePosition(entry: PoolEntry, queue: AccountQueue): PoolEntry | Early | Rejection | undefined {
    const { accounts } = this.#contents
    const { nonce, cost } = entry
    if (nonce < queue.nonce)
      return obsolete(
        'NONCE_USED',
        `nonce ${nonce} is already used: the sender's last confirmed nonce is ${queue.nonce - 1n}`
      )
    const nextNonce = accounts.getNextNonce(queue)
    if (nonce > nextNonce && cost <= queue.balance) return early(fromKey(getNonceKey(queue.key, nonce - 1n)))

    // Only the lower nonces reduce the available balance, as if the higher nonces had not been received yet.
    const sameNonceEntry = nonce < nextNonce ? accounts.findByNonce(queue, nonce) : undefined
    const availableBalance =
      queue.balance - (sameNonceEntry === undefined ? queue.spent : accounts.getCostBefore(sameNonceEntry))
    if (cost > availableBalance)
      return refused('INSUFFICIENT_BALANCE', `cost ${cost} exceeds the sender's available balance ${availableBalance}`)
    entry.queue = queue
    entry.previous = sameNonceEntry === undefined ? queue.last : sameNonceEntry.previous
    return sameNonceEntry
  }

  /** Adds the lowest-ranked entries to `removals` until `entry` fits. Returns whether it fits. */
  #selectEvictions(entry: PoolEntry, removals: RemovalSet): boolean {
    const hasCapacity = (): boolean => this.#contents.bytes - removals.bytes + entry.bytes <= this.#maxBytes
    if (hasCapacity()) return true
    for (const lowestEntry of this.#contents.ranking.iterateEvictable(entry, removals)) {
      // Evicts from the end of a sender's queue, so that one low-ranked transaction removes no more entries than
      // necessary.
      for (
        let evictedEntry = lowestEntry.queue?.last ?? lowestEntry;
        !removals.entries.has(lowestEntry);
        evictedEntry = evictedEntry.previous!
      ) {
        removals.add(evictedEntry)
        if (hasCapacity()) return true
      }
    }
    return false
  }
}

/** Adds the last entries of the sender's queue, which its balance no longer covers once `entry` is in it. */
function addUnaffordableEntries(entry: PoolEntry, removals: RemovalSet, maxCount: number): void {
  const queue = entry.queue!
  let totalCost = queue.spent + entry.cost
  for (const removedEntry of removals.entries) if (removedEntry.queue === queue) totalCost -= removedEntry.cost
  for (
    let lastEntry = queue.last!;
    totalCost > queue.balance && removals.entries.size <= maxCount;
    lastEntry = lastEntry.previous!
  ) {
    if (!removals.entries.has(lastEntry)) totalCost -= lastEntry.cost
    removals.add(lastEntry, { maxCount })
  }
}
