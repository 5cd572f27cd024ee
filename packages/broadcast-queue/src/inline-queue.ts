import { asError, EventEmitter } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { EntryProcessor } from './entry-processor.js'
import { closeQueue } from './close-queue.js'
import { wakeDependants } from './dependencies.js'
import { EntryTable } from './entry-table.js'
import { createEntry, toResult, normalizeTxid } from './entry.js'
import { hasListeners } from './events.js'
import { isAccepted, isBlocked, isFinished, isLost } from './status-machine.js'
import { MemoryStore } from './store.js'
import type { EntryOperation } from './step-context.js'
import type { OrderIndex } from './dependencies.js'
import type { EntrySlot } from './entry-table.js'
import type { EntryTableInit } from './settings.js'
import type { QueueStore } from './store.js'
import type { BroadcastPayload, BroadcastQueue, BroadcastResult, QueueCounts, QueueEvents, QueueInit } from './types.js'

/** More than one lookup per added entry, so that the excess shrinks as entries become final. */
const EXCESS_LOOKUPS_PER_ENQUEUE = 2

export interface InlineQueueInit<Context = unknown> extends QueueInit<Context>, EntryTableInit {
  /** Closed with the queue. @default a MemoryStore */
  store?: QueueStore | undefined
}

/**
 * Broadcasts immediately and returns the result. It never sends between calls: after `unknown`, call `retry` or
 * `abandon`.
 */
export class InlineQueue<Context = unknown>
  extends EventEmitter<QueueEvents<Context>>
  implements BroadcastQueue<Context>
{
  readonly isAsync: boolean = false
  readonly #processor: EntryProcessor<Context>
  readonly #table: EntryTable<Context>

  constructor(init: InlineQueueInit<Context> = {}) {
    super()
    const { maxRemembered } = init
    requirePositive({ maxRemembered })
    this.#processor = new EntryProcessor(init, {
      emitter: this,
      getEntry: key => this.#table.get(key)?.entry,
      recheck: keys => this.#recheckEntries(keys)
    })
    this.#table = new EntryTable({
      store: init.store ?? new MemoryStore(),
      settings: this.#processor.settings,
      maxRemembered,
      // The caller may never query a successfully broadcast entry again.
      isInactive: ({ status, isTerminal, pendingHook }) =>
        pendingHook === undefined &&
        (isTerminal || status === 'unproven' || status === 'completed' || status === 'confirmed'),
      onDelete: slot => this.#processor.watcher?.deleteWatch(slot.entry.key)
    })
    this.#resumeEntries()
  }

  async enqueue(payload: BroadcastPayload<Context>): Promise<BroadcastResult> {
    const entry = createEntry(payload, this.#processor.settings.clock.now())
    const excessLookups = this.#refreshExcessEntries()
    if (excessLookups !== undefined) await excessLookups
    const existingSlot = this.#table.get(entry.key)
    const slot = existingSlot ?? this.#table.add(entry)
    const pendingResult =
      existingSlot === undefined
        ? this.#runOperation(slot, this.#processEntry, true)
        : this.#runOperation(slot, async storedEntry => storedEntry)
    return (await Promise.all([pendingResult, slot.pendingInsert]))[0]
  }

  /** Looks up an unfinished entry first, and calls its pending hook, if any. It never sends. */
  async status(txid: string): Promise<BroadcastResult | undefined> {
    const slot = this.#table.get(normalizeTxid(txid))
    if (slot === undefined) return undefined
    // A hook may query its own entry, and must not deadlock on it.
    return slot.pendingOperation === undefined ? this.#runOperation(slot, this.#refreshEntry) : toResult(slot.entry)
  }

  async retry(txid: string): Promise<BroadcastResult> {
    const slot = this.#table.requireSlot(txid)
    return this.#runOperation(
      slot,
      async (entry, context) => this.#processEntry(this.#processor.resetAttempts(entry), context),
      true
    )
  }

  async abandon(txid: string): Promise<BroadcastResult> {
    return this.#runOperation(this.#table.requireSlot(txid), async (...args) => this.#processor.abandonEntry(...args))
  }

  async counts(): Promise<QueueCounts> {
    for (const slot of this.#table.getSlots()) this.#table.pruneIfExpired(slot)
    return this.#table.counts
  }

  async close(): Promise<void> {
    await closeQueue(this.#processor, this.#table)
  }

  readonly #processEntry: EntryOperation<Context> = async (...args) => this.#processor.processEntry(...args)

  readonly #refreshEntry: EntryOperation<Context> = async (...args) => this.#processor.refreshEntry(...args)

  /** The chain may have changed, and events may be pending, since the stored entries were written. */
  #resumeEntries(): void {
    const { watcher, settings } = this.#processor
    const keys: string[] = []
    for (const { entry } of this.#table.getSlots()) {
      if (!entry.progress.isTerminal) watcher?.watchEntry(entry)
      if (entry.progress.pendingEvents !== undefined || (watcher !== undefined && !isFinished(entry.progress)))
        keys.push(entry.key)
    }
    watcher?.start()
    if (keys.length > 0) settings.clock.after(0, () => this.#recheckEntries(keys))
  }

  /** A caller that has its own `lookup` and no listener expects hook calls only during its own calls. */
  #recheckEntries(keys: string[]): void {
    if (this.#table.isClosed || !(this.#processor.readsNode || hasListeners(this))) return
    for (const key of keys) {
      const slot = this.#table.get(key)
      if (slot === undefined) continue
      this.#runOperation(slot, this.#refreshEntry).catch((error: unknown) => {
        if (!this.#table.isClosed) this.#processor.settings.onError(asError(error))
      })
    }
  }

  /** An entry is retained until a lookup finds it final, and the caller may never trigger that lookup. */
  #refreshExcessEntries(): Promise<unknown> | undefined {
    const lookups: Array<Promise<unknown>> = []
    for (
      let lookupCount = 0;
      lookupCount < EXCESS_LOOKUPS_PER_ENQUEUE && this.#processor.settings.hasHook.lookup;
      lookupCount++
    ) {
      const slot = this.#table.getNextExcessSlot()
      if (slot !== undefined && slot.pendingOperation === undefined)
        lookups.push(this.#runOperation(slot, this.#refreshEntry))
    }
    return lookups.length === 0 ? undefined : Promise.all(lookups)
  }

  /** With `canSend`, also resends the predecessors that are absent from the network, oldest first. */
  async #runOperation(
    slot: EntrySlot<Context>,
    operation: EntryOperation<Context>,
    canSend: boolean = false
  ): Promise<BroadcastResult> {
    const wokenKeys = new Set<string>()
    const index = this.#table.createIndex(key => {
      wokenKeys.add(key)
    })
    let entry = await this.#table.runOperation(slot, operation, { index })
    this.#processor.watcher?.updateWatch(entry)
    if (entry.payload.orderKey !== undefined) {
      await wakeNeighbours(slot, index)
      await this.#processWokenEntries(wokenKeys, index, canSend)
      entry = slot.entry
    }
    return this.#processor.canBroadcast ? toResult(entry) : { ...toResult(entry), tx: entry.payload.tx.slice() }
  }

  /** This queue has no scheduler, so woken entries are processed here. Each step may add to `wokenKeys`. */
  async #processWokenEntries(wokenKeys: Set<string>, index: OrderIndex<Context>, canSend: boolean): Promise<void> {
    for (const key of wokenKeys) {
      wokenKeys.delete(key)
      const slot = this.#table.get(key)
      // A hook may call the queue, and must not deadlock on its own entry.
      if (slot === undefined || slot.pendingOperation !== undefined) continue
      const { progress } = slot.entry
      if (!canSend && isBlocked(progress)) continue
      const mayNeedSending = isLost(progress) || isBlocked(progress) || isAccepted(progress)
      await this.#table.runOperation(slot, canSend && mayNeedSending ? this.#processEntry : this.#refreshEntry, {
        index
      })
      this.#processor.watcher?.updateWatch(slot.entry)
      await wakeNeighbours(slot, index)
    }
  }
}

/** Without a scheduler, a predecessor that must be resent is woken by the entry that it blocks. */
async function wakeNeighbours<Context>(slot: EntrySlot<Context>, index: OrderIndex<Context>): Promise<void> {
  const { entry, predecessor } = slot
  await wakeDependants(entry, index)
  if (predecessor === undefined || !isBlocked(entry.progress)) return
  if (isLost(predecessor.entry.progress)) await index.wakeEntry(predecessor.entry.key)
}
