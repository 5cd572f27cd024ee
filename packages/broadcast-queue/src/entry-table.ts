import { Alarm, asError } from '@chainmesh/core'
import { fromStoredProgress } from './stored-progress.js'
import { createEmptyCounts, normalizeTxid } from './entry.js'
import { createNotFoundError, createQueueClosedError, createQueueFullError } from './errors.js'
import { InsertionOrderList } from './insertion-order-list.js'
import { OrderKeyLists } from './order-key-lists.js'
import { DEFAULT_MAX_REMEMBERED } from './settings.js'
import { isFinished, recoverProgress } from './status-machine.js'
import type { OrderIndex } from './dependencies.js'
import type { StoredProgress } from './stored-progress.js'
import type { EntryOperation, StepContext } from './step-context.js'
import type { QueueEntry } from './entry.js'
import type { InsertionOrderNode } from './insertion-order-list.js'
import type { OrderKeyNode } from './order-key-lists.js'
import type { EntryTableInit, QueueSettings } from './settings.js'
import type { EntryProgress } from './status-machine.js'
import type { QueueStore } from './store.js'
import type { QueueCounts } from './types.js'

/**
 * The write delay for progress that can safely be lost in a crash, so that several steps of an entry share one write.
 */
const WRITE_BEHIND_MS = 1000

export interface EntrySlot<Context> extends InsertionOrderNode<EntrySlot<Context>>, OrderKeyNode<EntrySlot<Context>> {
  readonly sequence: number
  entry: QueueEntry<Context>
  isDeleted: boolean
  /** Whether the slot's latest change is written only by `flush` or `close`. */
  isWriteDeferred: boolean
  /** Defined until the slot's first write is flushed. */
  pendingInsert: Promise<void> | undefined
  /** Settles when the running operation and all queued operations on this slot have ended. */
  pendingOperation: Promise<unknown> | undefined
  /** The time of the next step, set by `RetrySchedule`. */
  wakeAt: number | undefined
  /** The slot's key in the `RetrySchedule` index. It is never later than `wakeAt`. */
  indexedAt: number | undefined
}

interface EntryTableComponents<Context> extends EntryTableInit {
  store: QueueStore
  settings: QueueSettings
  /** Whether an entry is retained only for status queries, and so does not count against `maxEntries`. */
  isInactive: (progress: EntryProgress) => boolean
  onStored?: (slot: EntrySlot<Context>) => void
  onDelete?: (slot: EntrySlot<Context>) => void
}

/** The entries whose first write is in one commit. */
interface InsertBatch<Context> {
  commit: Promise<void>
  slots: Array<EntrySlot<Context>>
  whenStored: Promise<void>
}

/** The entries of a single-process queue: in memory, bounded, and written through to a store. */
export class EntryTable<Context> {
  readonly #components: EntryTableComponents<Context>
  readonly #slots = new Map<string, EntrySlot<Context>>()
  readonly #counts = createEmptyCounts()
  readonly #finishedSlots = new InsertionOrderList<EntrySlot<Context>>()
  /** The entries that are inactive and not finished. */
  readonly #inactiveSlots = new InsertionOrderList<EntrySlot<Context>>()
  readonly #orderKeyLists = new OrderKeyLists<EntrySlot<Context>>()
  readonly #maxRemembered: number
  #dirtySlots = new Set<EntrySlot<Context>>()
  readonly #writeBehindTimer: Alarm
  #pendingCommit: Promise<void> | undefined
  readonly #writesInFlight = new Set<Promise<void>>()
  /** Whether any slot may have `isWriteDeferred` set. */
  #hasDeferredWrites = false
  #insertBatch: InsertBatch<Context> | undefined
  #nextSequence = 0
  #closePromise: Promise<void> | undefined

  constructor(components: EntryTableComponents<Context>) {
    const {
      store,
      settings: { clock, onError }
    } = components
    this.#components = components
    this.#maxRemembered = components.maxRemembered ?? DEFAULT_MAX_REMEMBERED
    this.#writeBehindTimer = new Alarm(clock, () => {
      this.#writeDirtySlots().catch((error: unknown) => {
        onError(asError(error))
      })
    })
    try {
      for (const [sequence, entry] of store.load()) {
        this.#nextSequence = sequence
        // A custom store may return progress objects that release 0.1.0 wrote, whose names are those of the stored
        // format.
        const loadedProgress = entry.progress as EntryProgress | StoredProgress
        const progress = 'isTerminal' in loadedProgress ? loadedProgress : fromStoredProgress(loadedProgress)
        this.#insertSlot({ ...(entry as QueueEntry<Context>), progress: recoverProgress(progress) })
      }
    } catch (error) {
      store.close().catch(onError)
      throw error
    }
  }

  get isClosed(): boolean {
    return this.#closePromise !== undefined
  }

  get remainingCapacity(): number {
    const exemptCount = this.#finishedSlots.size + Math.min(this.#inactiveSlots.size, this.#maxRemembered)
    return this.#components.settings.maxEntries - (this.#slots.size - exemptCount)
  }

  /** Once there are `maxRemembered` inactive, unfinished entries, returns them in round-robin order. */
  getNextExcessSlot(): EntrySlot<Context> | undefined {
    const slot = this.#inactiveSlots.oldest
    if (slot === undefined || this.#inactiveSlots.size < this.#maxRemembered) return undefined
    this.#inactiveSlots.delete(slot)
    this.#inactiveSlots.add(slot)
    return slot
  }

  createIndex(wakeEntry: OrderIndex<Context>['wakeEntry']): OrderIndex<Context> {
    return {
      getPredecessor: key => this.#slots.get(key)?.predecessor?.entry,
      getSuccessor: key => this.#slots.get(key)?.successor?.entry,
      wakeEntry
    }
  }

  get size(): number {
    return this.#slots.size
  }

  get counts(): QueueCounts {
    return { ...this.#counts }
  }

  /** In order of arrival. */
  getSlots(): Iterable<EntrySlot<Context>> {
    return this.#slots.values()
  }

  get(key: string): EntrySlot<Context> | undefined {
    if (this.isClosed) throw createQueueClosedError()
    const slot = this.#slots.get(key)
    return slot === undefined || this.pruneIfExpired(slot) ? undefined : slot
  }

  requireSlot(txid: string): EntrySlot<Context> {
    const slot = this.get(normalizeTxid(txid))
    if (slot === undefined) throw createNotFoundError(txid)
    return slot
  }

  /** Throws `QUEUE_FULL` unless there is capacity for all new keys among `entries`. */
  requireCapacity(entries: ReadonlyArray<QueueEntry<Context>>): void {
    if (entries.length <= this.remainingCapacity) return
    const newKeys = new Set(entries.map(({ key }) => key).filter(key => this.get(key) === undefined))
    if (newKeys.size > Math.max(0, this.remainingCapacity))
      throw createQueueFullError(String(this.#components.settings.maxEntries))
  }

  /** The entry is durable once the slot's `pendingInsert` resolves. If that rejects, the entry has been deleted. */
  add(entry: QueueEntry<Context>): EntrySlot<Context> {
    if (this.remainingCapacity <= 0) throw createQueueFullError(String(this.#components.settings.maxEntries))
    const slot = this.#insertSlot(entry)
    const commit = this.#flushSlot(slot)
    if (this.#insertBatch?.commit !== commit) this.#insertBatch = this.#createInsertBatch(commit)
    this.#insertBatch.slots.push(slot)
    slot.pendingInsert = this.#insertBatch.whenStored
    return slot
  }

  /** Runs `operation` after all earlier operations on `slot`, and stores the entry that it returns. */
  async runOperation(
    slot: EntrySlot<Context>,
    operation: EntryOperation<Context>,
    { index, ticket }: Omit<StepContext<Context>, 'writeCheckpoint'>
  ): Promise<QueueEntry<Context>> {
    const runOperation = async (): Promise<QueueEntry<Context>> => {
      if (this.isClosed) throw createQueueClosedError()
      if (slot.isDeleted) return slot.entry
      const writeCheckpoint = (partialEntry: QueueEntry<Context>): Promise<void> | undefined => {
        this.updateEntry(slot, partialEntry)
        // Every loaded entry is treated as possibly sent, so the status `sending` need not be flushed first.
        return partialEntry.progress.status === 'sending' && partialEntry.progress.pendingHook === undefined
          ? undefined
          : this.#flushSlot(slot)
      }
      const entry = await operation(slot.entry, { writeCheckpoint, index, ticket })
      const previousEntry = slot.entry
      this.updateEntry(slot, entry)
      if (entry.progress.status === 'failed' && previousEntry.progress.status !== 'failed') {
        await this.#flushSlot(slot).catch((error: unknown) => {
          // A restart would send the transaction, so the failure must not be reported until it is stored.
          this.updateEntry(
            slot,
            previousEntry.progress.status === 'sending'
              ? { ...previousEntry, progress: recoverProgress(previousEntry.progress) }
              : previousEntry
          )
          throw error
        })
      }
      return entry
    }
    const previousOperation = slot.pendingOperation ?? slot.pendingInsert
    const result = (slot.pendingOperation = (previousOperation ?? Promise.resolve()).then(runOperation, runOperation))
    try {
      return await result
    } finally {
      if (slot.pendingOperation === result) slot.pendingOperation = undefined
    }
  }

  /**
   * Replaces the slot's entry, and schedules a write. During an operation on `slot`, only that operation may call this.
   */
  updateEntry(slot: EntrySlot<Context>, entry: QueueEntry<Context>): void {
    if (slot.isDeleted) return
    const [oldProgress, newProgress] = [slot.entry.progress, entry.progress]
    slot.entry = entry
    if (
      oldProgress.status === newProgress.status &&
      oldProgress.attempts === newProgress.attempts &&
      oldProgress.isTerminal === newProgress.isTerminal &&
      oldProgress.pendingHook === newProgress.pendingHook &&
      oldProgress.pendingEvents === newProgress.pendingEvents &&
      oldProgress.error?.replacedBy === newProgress.error?.replacedBy &&
      oldProgress.conflictHead === newProgress.conflictHead &&
      oldProgress.localState === newProgress.localState &&
      oldProgress.confirmedAt?.hash === newProgress.confirmedAt?.hash &&
      oldProgress.isPruned === newProgress.isPruned
    ) {
      // An older `minHeight` is still true.
      if (oldProgress.minHeight !== newProgress.minHeight) slot.isWriteDeferred = this.#hasDeferredWrites = true
      return
    }
    this.#counts[oldProgress.status]--
    this.#counts[newProgress.status]++
    slot.isWriteDeferred =
      oldProgress.status === 'completed' &&
      oldProgress.pendingHook === undefined &&
      this.#isRecoverableByLookup(newProgress)
    if (slot.isWriteDeferred) this.#hasDeferredWrites = true
    else this.#scheduleWrite(slot)
    const [oldList, newList] = [this.#getList(oldProgress), this.#getList(newProgress)]
    if (oldList !== newList) oldList?.delete(slot)
    newList?.add(slot)
    while (this.#finishedSlots.size > this.#maxRemembered) this.deleteSlot(this.#finishedSlots.oldest!)
  }

  /** Deletes a finished entry whose retention time has expired, and returns whether it did. */
  pruneIfExpired(slot: EntrySlot<Context>): boolean {
    const { progress } = slot.entry
    if (!isFinished(progress) || progress.dueAt > this.#components.settings.clock.now()) return false
    this.deleteSlot(slot)
    return true
  }

  deleteSlot(slot: EntrySlot<Context>): void {
    if (slot.isDeleted) return
    slot.isDeleted = true
    this.#slots.delete(slot.entry.key)
    this.#getList(slot.entry.progress)?.delete(slot)
    if (slot.entry.payload.orderKey !== undefined) this.#orderKeyLists.delete(slot.entry.payload.orderKey, slot)
    this.#counts[slot.entry.progress.status]--
    this.#scheduleWrite(slot)
    this.#components.onDelete?.(slot)
  }

  /** Resolves once the store has every earlier change, including those of writes that are already in flight. */
  async flush(): Promise<void> {
    if (this.isClosed) throw createQueueClosedError()
    this.#includeDeferredWrites()
    await Promise.all([this.#commitGroup(), ...this.#writesInFlight])
  }

  /** Stop the `EntryProcessor` first. Otherwise `close` waits for pending broadcaster calls. */
  async close(): Promise<void> {
    return (this.#closePromise ??= (async () => {
      await Promise.allSettled(
        Array.from(this.#slots.values(), slot => slot.pendingOperation ?? slot.pendingInsert).filter(
          operation => operation !== undefined
        )
      )
      await Promise.allSettled([this.#pendingCommit, ...this.#writesInFlight])
      this.#includeDeferredWrites()
      await this.#writeDirtySlots().finally(async () => this.#components.store.close())
    })())
  }

  #insertSlot(entry: QueueEntry<Context>): EntrySlot<Context> {
    const slot: EntrySlot<Context> = {
      sequence: this.#nextSequence++,
      entry,
      isDeleted: false,
      isWriteDeferred: false,
      pendingInsert: undefined,
      pendingOperation: undefined,
      wakeAt: undefined,
      indexedAt: undefined,
      older: undefined,
      newer: undefined,
      predecessor: undefined,
      successor: undefined
    }
    this.#slots.set(entry.key, slot)
    this.#counts[entry.progress.status]++
    this.#getList(entry.progress)?.add(slot)
    if (entry.payload.orderKey !== undefined) this.#orderKeyLists.append(entry.payload.orderKey, slot)
    return slot
  }

  #getList(progress: EntryProgress): InsertionOrderList<EntrySlot<Context>> | undefined {
    if (isFinished(progress)) return this.#finishedSlots
    return this.#components.isInactive(progress) ? this.#inactiveSlots : undefined
  }

  #createInsertBatch(commit: Promise<void>): InsertBatch<Context> {
    const slots: Array<EntrySlot<Context>> = []
    const whenStored = commit.then(
      () => {
        for (const slot of slots.splice(0)) {
          slot.pendingInsert = undefined
          this.#components.onStored?.(slot)
        }
      },
      (error: unknown) => {
        for (const slot of slots.splice(0)) this.deleteSlot(slot)
        throw error
      }
    )
    return { commit, slots, whenStored }
  }

  /** A non-final confirmation is looked up again in any case, so only `flush` and `close` write it. */
  #isRecoverableByLookup({ status, isTerminal, pendingHook }: EntryProgress): boolean {
    return (
      status === 'confirmed' && !isTerminal && pendingHook === undefined && this.#components.settings.hasHook.lookup
    )
  }

  #scheduleWrite(slot: EntrySlot<Context>): void {
    this.#dirtySlots.add(slot)
    if (!this.isClosed)
      this.#writeBehindTimer.scheduleBy(
        this.#components.settings.clock.now() + (this.#components.store.durable ? WRITE_BEHIND_MS : 0)
      )
  }

  #flushSlot(slot: EntrySlot<Context>): Promise<void> {
    this.#dirtySlots.add(slot)
    return this.#commitGroup()
  }

  /** Calls in the same tick are batched into one write. */
  #commitGroup(): Promise<void> {
    return (this.#pendingCommit ??= Promise.resolve().then(async () => {
      this.#pendingCommit = undefined
      await this.#writeDirtySlots()
    }))
  }

  #includeDeferredWrites(): void {
    if (!this.#hasDeferredWrites) return
    this.#hasDeferredWrites = false
    for (const slot of this.#slots.values()) {
      if (slot.isWriteDeferred) this.#dirtySlots.add(slot)
      slot.isWriteDeferred = false
    }
  }

  async #writeDirtySlots(): Promise<void> {
    this.#writeBehindTimer.clear()
    const slots = [...this.#dirtySlots]
    if (slots.length === 0) return
    // A new set, because after `clear` V8 retains every batch until a full garbage collection.
    this.#dirtySlots = new Set()
    const pendingWrite = this.#writeSlots(slots)
    this.#writesInFlight.add(pendingWrite)
    await pendingWrite.finally(() => this.#writesInFlight.delete(pendingWrite))
  }

  async #writeSlots(slots: Array<EntrySlot<Context>>): Promise<void> {
    try {
      await this.#components.store.write(slots.map(slot => [slot.sequence, slot.isDeleted ? undefined : slot.entry]))
    } catch (error) {
      for (const slot of slots) this.#scheduleWrite(slot)
      throw error
    }
  }
}
