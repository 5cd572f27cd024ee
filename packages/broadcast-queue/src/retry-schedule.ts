import Denque from 'denque'
import sortedBtree from 'sorted-btree'
import { blocksSuccessors } from './status-machine.js'
import type { EntrySlot } from './entry-table.js'

const BTree = sortedBtree.default

interface OrderKeyQueue<Context> {
  /** May contain dequeued slots, but never at the front. */
  slots: Denque<EntrySlot<Context>>
  /** The number of slots that have not been dequeued. */
  size: number
}

/**
 * Orders entries by the time of their next step, then by arrival. Among the undelivered entries that share an
 * `orderKey`, only the first is scheduled.
 */
export class RetrySchedule<Context> {
  readonly #dueSlots = new BTree<EntrySlot<Context>, undefined>(undefined, compareSlots)
  readonly #orderQueues = new Map<string, OrderKeyQueue<Context>>()
  readonly #queuedSlots = new Set<EntrySlot<Context>>()

  get nextDueAt(): number {
    return this.#dueSlots.minKey()?.indexedAt ?? Infinity
  }

  /** Adds `slot` to the queue of its `orderKey`. Call it in order of arrival. */
  enqueueSlot(slot: EntrySlot<Context>): void {
    const {
      payload: { orderKey },
      progress
    } = slot.entry
    if (orderKey === undefined || !blocksSuccessors(progress)) return
    const orderQueue = this.#orderQueues.getOrInsertComputed(orderKey, () => ({ slots: new Denque(), size: 0 }))
    orderQueue.slots.push(slot)
    orderQueue.size++
    this.#queuedSlots.add(slot)
  }

  isWaitingForPredecessor(slot: EntrySlot<Context>): boolean {
    return (
      this.#queuedSlots.has(slot) && this.#orderQueues.get(slot.entry.payload.orderKey!)!.slots.peekFront() !== slot
    )
  }

  /**
   * Removes `slot` from the queue of its `orderKey`, and returns the slot that reaches the front as a result, if any.
   */
  dequeueSlot(slot: EntrySlot<Context>): EntrySlot<Context> | undefined {
    if (!this.#queuedSlots.delete(slot)) return undefined
    const orderKey = slot.entry.payload.orderKey!
    const orderQueue = this.#orderQueues.get(orderKey)!
    if (--orderQueue.size === 0) {
      this.#orderQueues.delete(orderKey)
      return undefined
    }
    if (orderQueue.slots.peekFront() === slot) {
      while (!this.#queuedSlots.has(orderQueue.slots.peekFront()!)) orderQueue.slots.shift()
      return orderQueue.slots.peekFront()
    }
    // The first slot may be blocked indefinitely, so dequeued slots behind it are compacted here.
    if (orderQueue.slots.length > 2 * orderQueue.size)
      orderQueue.slots = new Denque(orderQueue.slots.toArray().filter(queuedSlot => this.#queuedSlots.has(queuedSlot)))
    return undefined
  }

  set(slot: EntrySlot<Context>, wakeTime: number): void {
    if (this.isWaitingForPredecessor(slot)) return this.clear(slot)
    // A postponed slot is reindexed lazily, because most are postponed again or deleted before their old time.
    if (slot.indexedAt === undefined || slot.indexedAt > wakeTime) this.#indexSlot(slot, wakeTime)
    slot.wakeAt = wakeTime
  }

  clear(slot: EntrySlot<Context>): void {
    if (slot.indexedAt !== undefined) this.#dueSlots.delete(slot)
    slot.indexedAt = slot.wakeAt = undefined
  }

  takeDueSlot(now: number): { slot: EntrySlot<Context>; dueAt: number } | undefined {
    while (this.nextDueAt <= now) {
      const slot = this.#dueSlots.minKey()!
      if (slot.wakeAt === slot.indexedAt) {
        const dueAt = slot.wakeAt!
        this.clear(slot)
        return { slot, dueAt }
      }
      this.#indexSlot(slot, slot.wakeAt!)
    }
    return undefined
  }

  #indexSlot(slot: EntrySlot<Context>, wakeTime: number): void {
    this.clear(slot)
    slot.indexedAt = slot.wakeAt = wakeTime
    this.#dueSlots.set(slot, undefined)
  }
}

/** Avoids subtracting the times, which would allocate a heap number for every comparison. */
function compareSlots<Context>(leftSlot: EntrySlot<Context>, rightSlot: EntrySlot<Context>): number {
  return leftSlot.indexedAt === rightSlot.indexedAt
    ? leftSlot.sequence - rightSlot.sequence
    : leftSlot.indexedAt! < rightSlot.indexedAt!
      ? -1
      : 1
}
