/** Finds the state of an entry's transaction, with the `lookup` hook or else in the node's chain and pool. */
import { ChainmeshError, parseHex, printable, toHex } from '@chainmesh/core'
import { FIRST_BLOCK_HEIGHT } from './chain-history.js'
import { isRolledBack } from './status-machine.js'
import type { MaybePromise, Mempool } from '@chainmesh/core'
import type { QueueEntry } from './entry.js'
import type { NodeWatcher, Watch } from './node-watcher.js'
import type { EntryEvent } from './status-machine.js'
import type { BlockReference, BroadcastFailure, Sighting, WalletHooks } from './types.js'

export const ABSENT: Sighting = { state: 'absent' }
export const PENDING: Sighting = { state: 'pending' }

const LOOKUP_STATES = new Set(['absent', 'pending', 'confirmed', 'replaced', 'pruned'])

/** The store's pool has these members beyond the port. */
interface ConfirmingPool extends Mempool {
  isConfirmed?(id: Uint8Array): boolean
  waitForUpdates?(): Promise<void>
}

export function requireSighting(sighting: Sighting, subject: string = 'sighting'): Sighting {
  if (!LOOKUP_STATES.has(sighting?.state)) {
    throw new ChainmeshError(
      'BAD_SIGHTING',
      `${subject} must have a "state" of absent, pending, confirmed, replaced or pruned, got ${printable(String(sighting?.state))}`
    )
  }
  if (sighting.state === 'replaced' && typeof (sighting.replacedBy ?? '') !== 'string')
    throw new ChainmeshError('BAD_SIGHTING', `"replacedBy" of ${subject} must be a txid string`)
  if (sighting.state === 'pruned' && !Number.isSafeInteger(sighting.lowest))
    throw new ChainmeshError('BAD_SIGHTING', `"lowest" of ${subject} must be a height`)
  if (sighting.state === 'confirmed' && sighting.block !== undefined) return withCheckedBlock(sighting)
  return sighting
}

/** A hook of release 0.1.0 may return any other value as `block`, which is not stored. */
function withCheckedBlock(sighting: Sighting & { state: 'confirmed' }): Sighting {
  const { height, hash } = (sighting.block ?? {}) as Partial<BlockReference>
  const isPosition = Number.isSafeInteger(height) && typeof hash === 'string'
  return { ...sighting, block: isPosition ? { height: height!, hash } : undefined }
}

export interface EntryLookupInit<Context> {
  lookup: WalletHooks<Context>['lookup']
  watcher: NodeWatcher | undefined
  getEntry: (key: string) => MaybePromise<QueueEntry<Context> | undefined>
}

export class EntryLookup<Context> {
  readonly #init: EntryLookupInit<Context>

  /** Requires `lookup`, or a `watcher` whose chain has `findTx`. */
  constructor(init: EntryLookupInit<Context>) {
    this.#init = init
  }

  /** Whether the node's chain and pool decide the result. */
  get readsNode(): boolean {
    return this.#init.lookup === undefined
  }

  lookUpEntry(entry: QueueEntry<Context>): MaybePromise<Sighting> {
    const { lookup, watcher } = this.#init
    return watcher === undefined ? lookup!(entry.payload) : this.#lookUpWatchedEntry(entry, watcher)
  }

  /** Returns the `lowest` of the node's chain if an entry that a lookup did not find may be confirmed below it. */
  findHidingHeight(entry: QueueEntry<Context>): number | undefined {
    const { watcher } = this.#init
    return this.readsNode ? watcher!.history.findHidingHeight(watcher!.watchEntry(entry)) : undefined
  }

  /**
   * Returns the event for a `doubleSpend` rejection of a transaction that may be on the network. If the conflicting
   * transaction is unknown, its block is at or below the head of the first rejection. The conflict is then final once
   * that head is, and the transaction is still rejected.
   */
  async resolveConflict(entry: QueueEntry<Context>, failure: BroadcastFailure): Promise<EntryEvent> {
    const watcher = this.#init.watcher!
    const watch = watcher.watchEntry(entry)
    const replacedBy = failure.replacedBy ?? (await this.#findConfirmedSuccessor(watch))
    watcher.setReplacedBy(watch, replacedBy)
    if (replacedBy !== undefined) {
      const isFinal = await this.#findFinality(watch, replacedBy)
      watch.wasReplacementConfirmed = isFinal !== undefined
      failure = { ...failure, replacedBy }
      // A pruned replacement is never found, so it becomes final as an unknown one does.
      const mayBePruned =
        isFinal === undefined &&
        watcher.chain.status().lowest > FIRST_BLOCK_HEIGHT &&
        !(await this.#isPooled(replacedBy))
      if (!mayBePruned) return { type: 'conflict', error: failure, isFinal: isFinal === true }
    }
    const { height, hash, finalized } = watcher.chain.status()
    let { conflictHead } = entry.progress
    const currentHash = conflictHead && (await watcher.chain.hashAt(conflictHead.height))
    if (conflictHead === undefined || currentHash === undefined || toHex(currentHash) !== conflictHead.hash)
      conflictHead = { height, hash: toHex(hash) }
    const isFinal = conflictHead.height <= finalized
    if (!isFinal) watcher.setHeight(watch, conflictHead.height)
    return { type: 'conflict', error: failure, isFinal, conflictHead }
  }

  async #lookUpWatchedEntry(entry: QueueEntry<Context>, watcher: NodeWatcher): Promise<Sighting> {
    const { lookup } = this.#init
    const watch = watcher.watchEntry(entry)
    const { error } = entry.progress
    if (watch.replacedBy === undefined) watcher.setReplacedBy(watch, error?.replacedBy)
    const { replacedBy: initialReplacedBy } = watch
    const nodeResult = await this.#readNode(entry, watch)
    const result = lookup === undefined ? nodeResult : await lookup(entry.payload)
    const { replacedBy } = watch
    if (result?.state === 'replaced') return { ...result, replacedBy: result.replacedBy ?? replacedBy }
    // A `removed` event during the lookup is newer than its result.
    if (result?.state !== 'absent' && replacedBy === initialReplacedBy) watcher.setReplacedBy(watch, undefined)
    // A pool is empty after a restart, and would accept a transaction that a later entry has replaced.
    const isSuperseded = result?.state === 'absent' && (await this.#hasLiveReplacement(watch))
    return isSuperseded ? { state: 'replaced', final: false, replacedBy } : result
  }

  async #readNode(entry: QueueEntry<Context>, watch: Watch): Promise<Sighting> {
    const chainResult = await this.#readChain(entry, watch)
    if (chainResult !== undefined) return chainResult
    if (await this.#isPooled(watch.id)) return PENDING
    const { replacedBy } = watch
    if (replacedBy === undefined) return ABSENT
    const isReplacementFinal = await this.#findFinality(watch, replacedBy)
    if (isReplacementFinal !== undefined) watch.wasReplacementConfirmed = true
    else if (watch.wasReplacementConfirmed || !(await this.#isPooled(replacedBy))) return ABSENT
    return { state: 'replaced', final: isReplacementFinal === true, replacedBy }
  }

  /** Resolves with `undefined` if the transaction is unconfirmed, or if only sending it to the pool can tell. */
  async #readChain(entry: QueueEntry<Context>, watch: Watch): Promise<Sighting | undefined> {
    const watcher = this.#init.watcher!
    const { chain, history } = watcher
    const id = parseHex(watch.id, 'id')
    const [{ finalized }, { epoch }, { confirmedAt }] = [chain.status(), history, watch]
    const location = await chain.findTx?.(id)
    const block = location && { height: location.height, hash: toHex(location.block) }
    const lowest = block === undefined ? history.findHidingHeight(watch) : undefined
    if (lowest !== undefined) return this.#readPrunedRange(entry, watch, lowest)
    // A `head` event during the lookup is newer than its result.
    if (watch.confirmedAt === confirmedAt) history.recordPosition(watch, block, epoch, finalized)
    if (block === undefined) return undefined
    if (block.height > finalized) watcher.setHeight(watch, block.height)
    return { state: 'confirmed', final: block.height <= finalized, block }
  }

  /** Every block below `lowest` is final. */
  async #readPrunedRange(
    { progress }: QueueEntry<Context>,
    watch: Watch,
    lowest: number
  ): Promise<Sighting | undefined> {
    const { chain, history } = this.#init.watcher!
    const mempool: ConfirmingPool = this.#init.watcher!.mempool
    const { confirmedAt: block } = watch
    const isOnBestBranch = block && block.height < lowest && (await history.isOnBestBranch(watch, block))
    if (isOnBestBranch === true) return { state: 'confirmed', final: true, block }
    const id = parseHex(watch.id, 'id')
    await mempool.waitForUpdates?.()
    // A block may have confirmed it since `findTx` was called. Its `head` event causes another lookup.
    if (mempool.isConfirmed?.(id) === true)
      return { state: 'confirmed', final: (await chain.findTx?.(id)) === undefined }
    // Sending it again would pay twice on a chain that has neither nonces nor a record of its id.
    return progress.status === 'confirmed' && isOnBestBranch === undefined ? { state: 'pruned', lowest } : undefined
  }

  /** Resolves with `undefined` if `id` is unconfirmed. If it is confirmed and not final, `watch` waits for that. */
  async #findFinality(watch: Watch, id: string): Promise<boolean | undefined> {
    const watcher = this.#init.watcher!
    // Read first: an asynchronous `findTx` may return a block that is disconnected before its height becomes final.
    const { finalized } = watcher.chain.status()
    const location = isHex(id) ? await watcher.chain.findTx?.(parseHex(id, 'id')) : undefined
    if (location === undefined) {
      const { replacedBy, replacementBlock: block } = watch
      const isCurrent = id === replacedBy && block?.epoch === watcher.history.epoch
      return isCurrent && block.height < watcher.chain.status().lowest ? true : undefined
    }
    if (location.height > finalized) watcher.setHeight(watch, location.height)
    return location.height <= finalized
  }

  async #isPooled(id: string): Promise<boolean> {
    return isHex(id) && (await this.#init.watcher!.mempool.get([parseHex(id, 'id')]))[0] !== undefined
  }

  /** Whether an entry that has not been rolled back replaced this one. Entries that replace each other do not count. */
  async #hasLiveReplacement({ id, replacedBy }: Watch): Promise<boolean> {
    const visitedIds = new Set([id])
    for (let nextId = replacedBy; nextId !== undefined;) {
      if (visitedIds.has(nextId)) return false
      const progress = (await this.#getEntry(nextId))?.progress
      if (progress === undefined || isRolledBack(progress)) break
      visitedIds.add(nextId)
      nextId = progress.status === 'replaced' ? progress.error?.replacedBy : undefined
    }
    return visitedIds.size > 1
  }

  /** The transaction that replaced the entry's replacement, if it is confirmed. */
  async #findConfirmedSuccessor(watch: Watch): Promise<string | undefined> {
    if (watch.replacedBy === undefined) return undefined
    const successorId = watch.nextReplacedBy ?? (await this.#getEntry(watch.replacedBy))?.progress.error?.replacedBy
    const isConfirmed = successorId !== undefined && (await this.#findFinality(watch, successorId)) !== undefined
    return isConfirmed ? successorId : undefined
  }

  #getEntry(id: string): MaybePromise<QueueEntry<Context> | undefined> {
    return this.#init.getEntry(this.#init.watcher!.findKey(id) ?? id)
  }
}

/** A `lookup` hook or a broadcaster may identify a replacing transaction by any text. */
function isHex(text: string): boolean {
  return /^(?:[0-9a-f]{2})+$/.test(text)
}
