import { EventEmitter } from 'node:events'
import { Alarm, asError, ChainmeshError } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { requireSighting } from './entry-lookup.js'
import { EntryProcessor } from './entry-processor.js'
import { closeQueue } from './close-queue.js'
import { wakeDependants } from './dependencies.js'
import { EntryTable } from './entry-table.js'
import { createEntry, toEntryView, toResult, normalizeTxid } from './entry.js'
import { LmdbStore } from './lmdb-store.js'
import { SendOrder } from './send-order.js'
import { blocksSuccessors, isFinished, isInactive } from './status-machine.js'
import { RetrySchedule } from './retry-schedule.js'
import type { EntryOperation } from './step-context.js'
import type { OrderIndex } from './dependencies.js'
import type { EntrySlot } from './entry-table.js'
import type { EntryView, QueueEntry } from './entry.js'
import type { SendTicket } from './send-order.js'
import type { EntryTableInit } from './settings.js'
import type { QueueStore } from './store.js'
import type {
  BroadcastPayload,
  BroadcastQueue,
  BroadcastResult,
  QueueCounts,
  QueueEvents,
  QueueInit,
  QueueStatus,
  Sighting
} from './types.js'

export { LmdbStore }

/**
 * The default `concurrency` fills the relay's batches, and prevents a few stalled broadcasts from blocking other
 * entries.
 */
const DEFAULT_CONCURRENCY = 256

export interface DurableQueueInit<Context = unknown> extends QueueInit<Context>, EntryTableInit {
  /** A directory, created if it is missing. One process uses it at a time. */
  path?: string | undefined
  /** An alternative to `path`. It must be durable, and is closed with the queue. */
  store?: QueueStore | undefined
  /** The maximum number of entries that are processed concurrently. @default 256 */
  concurrency?: number | undefined
}

/**
 * An embedded queue. It resumes the unfinished entries of an earlier run, and keeps the process alive until it is
 * closed.
 */
export class DurableQueue<Context = unknown>
  extends EventEmitter<QueueEvents<Context>>
  implements BroadcastQueue<Context>
{
  readonly isAsync: boolean = true
  readonly #processor: EntryProcessor<Context>
  readonly #table: EntryTable<Context>
  readonly #retrySchedule = new RetrySchedule<Context>()
  readonly #index: OrderIndex<Context>
  readonly #sendOrder = new SendOrder()
  readonly #timer: Alarm
  /** The slots that were being stored or processed when `recheck` was called for them. */
  readonly #staleSlots = new Set<EntrySlot<Context>>()
  #freeConcurrency: number

  constructor(init: DurableQueueInit<Context>) {
    super()
    const { concurrency = DEFAULT_CONCURRENCY, maxRemembered } = init
    requirePositive({ concurrency, maxRemembered })
    this.#freeConcurrency = concurrency
    this.#processor = new EntryProcessor(init, {
      isAsync: true,
      emitter: this,
      getEntry: key => this.#table.get(key)?.entry,
      recheck: keys => this.recheck(keys)
    })
    this.#processor.requireBroadcaster()
    const { settings } = this.#processor
    this.#timer = new Alarm(settings.clock, () => {
      this.#startDueSteps()
    })
    this.#table = new EntryTable({
      store: resolveDurableStore(init),
      settings,
      maxRemembered,
      isInactive,
      onStored: slot => {
        this.#scheduleSlot(slot, slot.entry.progress.dueAt)
      },
      onDelete: slot => {
        this.#staleSlots.delete(slot)
        this.#processor.watcher?.deleteWatch(slot.entry.key)
        this.#retrySchedule.clear(slot)
        this.#unblockSuccessor(slot)
      }
    })
    this.#index = this.#table.createIndex(key => {
      if (!this.#table.isClosed) this.recheck([key])
    })
    const now = settings.clock.now()
    for (const slot of this.#table.getSlots()) {
      this.#retrySchedule.enqueueSlot(slot)
      this.#scheduleSlot(slot, isFinished(slot.entry.progress) ? slot.entry.progress.dueAt : now)
      if (!slot.entry.progress.isTerminal) this.#processor.watcher?.watchEntry(slot.entry)
    }
    this.#processor.watcher?.start()
  }

  /** The number of entries, finished or not. */
  get size(): number {
    return this.#table.size
  }

  /** The number of additional entries that `enqueue` would accept now. */
  get room(): number {
    return this.#table.remainingCapacity
  }

  /** The result of `counts()`, synchronously. */
  get tally(): QueueCounts {
    return this.#table.counts
  }

  /** `sighting` is applied as by `sighted`, and stored in the same write. */
  async enqueue(payload: BroadcastPayload<Context>, sighting?: Sighting): Promise<BroadcastResult> {
    if (sighting !== undefined) requireSighting(sighting)
    const slot = this.#getOrAddSlot(createEntry(payload, this.#getTime()))
    if (sighting !== undefined) this.#applyLookupResult([slot], sighting)
    await slot.pendingInsert
    return toResult(slot.entry)
  }

  /** A batched `enqueue`. If any payload is malformed, or the batch exceeds `room`, none is added. */
  async enqueueAll(
    payloads: ReadonlyArray<BroadcastPayload<Context>>,
    sighting?: Sighting
  ): Promise<BroadcastResult[]> {
    if (sighting !== undefined) requireSighting(sighting)
    const slots = this.#getOrAddSlots(payloads)
    if (sighting !== undefined) this.#applyLookupResult(slots, sighting)
    await Promise.all(new Set(slots.map(({ pendingInsert }) => pendingInsert)))
    return slots.map(({ entry }) => toResult(entry))
  }

  async status(txid: string): Promise<BroadcastResult | undefined> {
    return this.peek(txid)?.result
  }

  /** The status and the payload, synchronously. Do not modify the payload. */
  peek(txid: string): EntryView<Context> | undefined {
    const entry = this.#table.get(normalizeTxid(txid))?.entry
    return entry && toEntryView(entry)
  }

  /** The result of `peek` for every entry, oldest first. */
  *entries(): Generator<EntryView<Context>> {
    for (const { entry } of this.#table.getSlots()) yield toEntryView(entry)
  }

  /** The txids that have a status, oldest first. */
  *list(status: QueueStatus): Generator<string> {
    for (const { entry } of this.#table.getSlots()) if (entry.progress.status === status) yield entry.payload.txid
  }

  async retry(txid: string): Promise<BroadcastResult> {
    const slot = this.#table.requireSlot(txid)
    return this.#runOperation(slot, async (entry, context) => {
      return this.#retrySchedule.isWaitingForPredecessor(slot)
        ? entry
        : this.#processor.processEntry(this.#processor.resetAttempts(entry), context)
    })
  }

  async abandon(txid: string): Promise<BroadcastResult> {
    return this.#runOperation(this.#table.requireSlot(txid), async (...args) => this.#processor.abandonEntry(...args))
  }

  /** Looks up `txids` without waiting for `followIntervalMs`, as after a new block. Unknown txids are ignored. */
  recheck(txids: Iterable<string>): void {
    const now = this.#getTime()
    for (const txid of txids) {
      const slot = this.#table.get(normalizeTxid(txid))
      if (slot === undefined || isFinished(slot.entry.progress)) continue
      if (slot.pendingOperation === undefined && slot.pendingInsert === undefined) this.#scheduleSlot(slot, now)
      else this.#staleSlots.add(slot)
    }
  }

  /** A cheaper `recheck`, for a caller that knows the current result of `lookup`. */
  sighted(txids: string | readonly string[], sighting: Sighting): void {
    requireSighting(sighting)
    const slots = (typeof txids === 'string' ? [txids] : txids).map(txid => this.#table.get(normalizeTxid(txid)))
    this.#applyLookupResult(
      slots.filter(slot => slot !== undefined),
      sighting
    )
  }

  /** Deletes an entry, whatever its status, and calls no hook. */
  forget(txid: string): void {
    this.#table.deleteSlot(this.#table.requireSlot(txid))
  }

  /** Resolves once every change so far is on disk, those of `forget` included. Fails with `STORE_FAILED`. */
  async flush(): Promise<void> {
    await this.#table.flush()
  }

  async counts(): Promise<QueueCounts> {
    return this.#table.counts
  }

  async close(): Promise<void> {
    this.#timer.clear()
    await closeQueue(this.#processor, this.#table)
  }

  #getOrAddSlots(payloads: ReadonlyArray<BroadcastPayload<Context>>): Array<EntrySlot<Context>> {
    const now = this.#getTime()
    const entries = payloads.map(payload => createEntry(payload, now))
    this.#table.requireCapacity(entries)
    return entries.map(entry => this.#getOrAddSlot(entry))
  }

  #getOrAddSlot(entry: QueueEntry<Context>): EntrySlot<Context> {
    let slot = this.#table.get(entry.key)
    if (slot === undefined) this.#retrySchedule.enqueueSlot((slot = this.#table.add(entry)))
    return slot
  }

  #applyLookupResult(slots: Array<EntrySlot<Context>>, lookupResult: Sighting): void {
    const applyToEntry = this.#processor.createLookupApplier(lookupResult)
    const recheckKeys: string[] = []
    for (const slot of slots) {
      const entry = applyToEntry(slot.entry)
      // A send, a withdrawal, a hook call or an `orderKey` update needs a full step.
      if (
        lookupResult.state === 'absent' ||
        entry.progress.pendingHook !== undefined ||
        entry.payload.orderKey !== undefined ||
        slot.pendingOperation !== undefined ||
        this.#processor.needsNodeCall(slot.entry, lookupResult)
      ) {
        recheckKeys.push(entry.key)
      } else {
        this.#table.updateEntry(slot, entry)
        this.#scheduleSlot(slot, entry.progress.dueAt)
        // A step emits the events, and updates the watcher's indexes.
        if (entry.progress.pendingEvents !== undefined || this.#processor.watcher !== undefined)
          recheckKeys.push(entry.key)
      }
    }
    this.recheck(recheckKeys)
  }

  #startDueSteps(): void {
    const now = this.#getTime()
    for (let remainingSteps = this.#freeConcurrency; remainingSteps > 0; remainingSteps--) {
      const dueEntry = this.#retrySchedule.takeDueSlot(now)
      if (dueEntry === undefined) break
      const { slot, dueAt } = dueEntry
      if (this.#table.pruneIfExpired(slot)) continue
      void this.#runStep(slot, slot.entry.progress.mayHaveBeenSent ? this.#sendOrder.createTicket(dueAt) : undefined)
    }
    this.#scheduleTimer()
  }

  async #runStep(slot: EntrySlot<Context>, ticket: SendTicket | undefined): Promise<void> {
    this.#freeConcurrency--
    try {
      await this.#runOperation(slot, async (...args) => this.#processor.processEntry(...args), ticket)
    } catch (error) {
      if (!this.#table.isClosed) this.#processor.settings.onError(asError(error))
    } finally {
      ticket?.release()
      this.#freeConcurrency++
      this.#scheduleTimer()
    }
  }

  async #runOperation(
    slot: EntrySlot<Context>,
    operation: EntryOperation<Context>,
    ticket?: SendTicket
  ): Promise<BroadcastResult> {
    let dueAt: number | undefined
    this.#retrySchedule.clear(slot)
    try {
      const entry = await this.#table.runOperation(slot, operation, { index: this.#index, ticket })
      dueAt = entry.progress.dueAt
      this.#processor.watcher?.updateWatch(entry)
      if (entry.payload.orderKey !== undefined) await wakeDependants(entry, this.#index)
      return toResult(entry)
    } finally {
      if (!blocksSuccessors(slot.entry.progress)) this.#unblockSuccessor(slot)
      // `recheck` may have set `wakeAt` since the operation ended.
      this.#scheduleSlot(
        slot,
        Math.min(slot.wakeAt ?? Infinity, dueAt ?? this.#getTime() + this.#processor.settings.retryDelayMs)
      )
    }
  }

  #unblockSuccessor(slot: EntrySlot<Context>): void {
    const successor = this.#retrySchedule.dequeueSlot(slot)
    if (successor !== undefined) this.#scheduleSlot(successor, this.#getTime())
  }

  /** A slot that is being stored or processed is scheduled when that operation completes. */
  #scheduleSlot(slot: EntrySlot<Context>, wakeTime: number): void {
    if (slot.pendingInsert !== undefined || slot.pendingOperation !== undefined || slot.isDeleted) return
    if (this.#staleSlots.delete(slot)) wakeTime = this.#getTime()
    this.#retrySchedule.set(slot, wakeTime)
    if (this.#freeConcurrency > 0 && !this.#table.isClosed) this.#timer.scheduleBy(wakeTime)
  }

  #scheduleTimer(): void {
    if (this.#freeConcurrency > 0 && !this.#table.isClosed) this.#timer.scheduleBy(this.#retrySchedule.nextDueAt)
  }

  #getTime(): number {
    return this.#processor.settings.clock.now()
  }
}

function resolveDurableStore<Context>({ path, store }: DurableQueueInit<Context>): QueueStore {
  if (store !== undefined && !store.durable)
    throw new ChainmeshError(
      'BAD_OPTION',
      'an asynchronous queue requires a durable "store": an in-memory store would lose acknowledged entries'
    )
  if ((path === undefined) === (store === undefined))
    throw new ChainmeshError('BAD_OPTION', 'a DurableQueue requires exactly one of the options "path" and "store"')
  return store ?? new LmdbStore(path!)
}
