import Denque from 'denque'
import { PrefixMap } from './prefix-map.js'
import { readInt32LE } from './relay-item.js'
import { DELAY_OFFSET, DELAY_STEP_MS, LABEL_OFFSET, MAX_DELAY_STEPS } from './wire.js'
import type { PeerSuspicion } from './peer-suspicion.js'
import type { RedundancyController } from './redundancy-controller.js'
import type { Random } from '@chainmesh/core'

// The limit on bytes in flight. It grows with fast responses and halves on each round of timeouts, so that a slow link
// is not overloaded and a withholding peer soon delays only one item at a time.
const INITIAL_WINDOW_BYTES = 256 * 1024
const MAX_WINDOW_BYTES = 4 * 1024 * 1024
const ASSUMED_ITEM_BYTES = 512

const CHECKS_PER_TIMEOUT = 8

/**
 * One peer's announcement of an item. Once it is queued, only its `queue` modifies it. It is a class because V8
 * allocates all objects of a literal in the old generation once many of them have survived a collection.
 */
export class ItemAnnouncement {
  readonly queue: PullQueue
  readonly prefix: number
  readonly checksum: number
  /** The channel's salt, which `checksum` depends on. */
  readonly salt: number
  readonly label: number
  /** The size that the peer claims, or 0 for an item small enough to push. */
  readonly size: number
  /** How long the peer had the item before it announced it. */
  readonly delayMs: number
  /** The time at which the body would have arrived if it had been pushed. */
  readonly pushArrivalAt: number
  /** The start of the wait for a pushed body, or the time of the pull. */
  updatedAt: number
  /** `blocked` while an item with the same prefix is being pulled, most likely the same item from another peer. */
  state: 'queued' | 'blocked' | 'pulled' | 'settled' = 'queued'

  /** Decodes the record at `offset`. */
  constructor(queue: PullQueue, salt: number, records: Uint8Array, offset: number, size: number, now: number) {
    this.queue = queue
    this.prefix = readInt32LE(records, offset)
    this.checksum = readInt32LE(records, offset + 4)
    this.salt = salt
    this.label = records[offset + LABEL_OFFSET]!
    this.size = size
    this.delayMs = records[offset + DELAY_OFFSET]! * DELAY_STEP_MS
    this.pushArrivalAt = now - this.delayMs
    this.updatedAt = now
  }

  /** Whether the record states the maximum delay, so that `pushArrivalAt` is only an upper bound. */
  get isDelayCapped(): boolean {
    return this.delayMs === MAX_DELAY_STEPS * DELAY_STEP_MS
  }
}

export interface PullQueueInit {
  redundancy: Pick<RedundancyController, 'pullDelayMs'>
  pullTimeoutMs: number
  random: Random
}

/** The unsettled announcements of one channel, and its pull window. `PullTracker` coordinates the queues. */
export class PullQueue {
  readonly peer: string
  readonly #suspicion: PeerSuspicion
  readonly #init: PullQueueInit
  readonly #queuedAnnouncements = new Denque<ItemAnnouncement>()
  readonly #blockedAnnouncements = new Set<ItemAnnouncement>()
  readonly #activePulls = new Set<ItemAnnouncement>()
  /** Announcements above the tracker's limit per prefix. One is requeued whenever one with that prefix is settled. */
  readonly #overflowByPrefix: PrefixMap<ItemAnnouncement[]>
  #unsettledCount: number = 0
  #settledCount: number = 0
  #activeBytes: number = 0
  #windowBytes: number = INITIAL_WINDOW_BYTES
  #timeoutCheckAt: number = Infinity
  #isDraining: boolean = false

  constructor(peer: string, suspicion: PeerSuspicion, init: PullQueueInit) {
    this.peer = peer
    this.#suspicion = suspicion
    this.#init = init
    this.#overflowByPrefix = new PrefixMap(init.random)
  }

  get unsettledCount(): number {
    return this.#unsettledCount
  }

  /** The settled announcements whose credit has not been returned to the peer. */
  get settledCount(): number {
    return this.#settledCount
  }

  get queuedCount(): number {
    return this.#queuedAnnouncements.length
  }

  get hasActivePulls(): boolean {
    return this.#activePulls.size > 0
  }

  /** The time of the next check for timed-out pulls. */
  get timeoutCheckAt(): number {
    return this.#timeoutCheckAt
  }

  /** Whether the peer is stopping and all its announcements are settled. */
  get isDrained(): boolean {
    return this.#isDraining && this.#unsettledCount === 0
  }

  /** Disables the pull delay, as a stopping peer sends no further pushes. */
  startDraining(): void {
    this.#isDraining = true
  }

  /** Counts an announcement that needs no pull. */
  recordSettled(): void {
    this.#settledCount++
  }

  takeSettledCount(): number {
    const settledCount = this.#settledCount
    this.#settledCount = 0
    return settledCount
  }

  add(announcement: ItemAnnouncement): void {
    this.#unsettledCount++
    // A large item is never pushed, so its announcement is inserted at the head of the queue.
    if (announcement.size > 0) this.#queuedAnnouncements.unshift(announcement)
    else this.#queuedAnnouncements.push(announcement)
  }

  getNextPullAt(now: number): number {
    const announcement = this.#queuedAnnouncements.peekFront()
    if (announcement === undefined || this.#activeBytes >= this.#windowBytes) return Infinity
    const delayMs = announcement.size === 0 && !this.#isDraining ? this.#init.redundancy.pullDelayMs : 0
    return this.#suspicion.adjustPullTime(announcement.updatedAt + delayMs, now)
  }

  /**
   * Dequeues the next announcement if it is due. The caller must settle it, or mark it pulled, blocked or overflowed.
   */
  takeDueAnnouncement(now: number): ItemAnnouncement | undefined {
    return this.getNextPullAt(now) <= now ? this.#queuedAnnouncements.shift() : undefined
  }

  markPulled(announcement: ItemAnnouncement, now: number): void {
    announcement.state = 'pulled'
    announcement.updatedAt = now
    this.#activePulls.add(announcement)
    this.#activeBytes += estimateBytes(announcement)
    this.#timeoutCheckAt = Math.min(this.#timeoutCheckAt, now + this.#init.pullTimeoutMs)
  }

  markBlocked(announcement: ItemAnnouncement): void {
    announcement.state = 'blocked'
    this.#blockedAnnouncements.add(announcement)
  }

  markOverflowed(announcement: ItemAnnouncement): void {
    const overflow = this.#overflowByPrefix.get(announcement.prefix) ?? []
    overflow.push(announcement)
    this.#overflowByPrefix.set(announcement.prefix, overflow)
  }

  /** Makes `announcement` due, after the pull that blocked it has ended without this item. */
  unblockAnnouncement(announcement: ItemAnnouncement, now: number): void {
    this.#blockedAnnouncements.delete(announcement)
    announcement.state = 'queued'
    announcement.updatedAt = now - this.#init.redundancy.pullDelayMs
    this.#queuedAnnouncements.unshift(announcement)
  }

  /** Ends a dequeued announcement, whether or not its body has arrived. */
  settleAnnouncement(announcement: ItemAnnouncement): void {
    if (announcement.state === 'blocked') this.#blockedAnnouncements.delete(announcement)
    if (announcement.state === 'pulled') {
      this.#activePulls.delete(announcement)
      this.#activeBytes -= estimateBytes(announcement)
      if (this.#activePulls.size === 0) this.#timeoutCheckAt = Infinity
    }
    announcement.state = 'settled'
    this.#unsettledCount--
    this.#settledCount++
    if (this.#overflowByPrefix.size > 0) this.#requeueOverflow(announcement.prefix)
  }

  /** Grows the window if the response took at most half of `pullTimeoutMs`. */
  recordResponse(announcement: ItemAnnouncement, now: number): void {
    if (now - announcement.updatedAt > this.#init.pullTimeoutMs / 2) return
    this.#windowBytes = Math.min(MAX_WINDOW_BYTES, this.#windowBytes + estimateBytes(announcement))
  }

  recordTimeout(now: number): void {
    this.#windowBytes = Math.max(1, this.#windowBytes / 2)
    this.#suspicion.recordFailure(now)
  }

  /** Returns the active pulls, and schedules the next check. */
  beginTimeoutCheck(now: number): ItemAnnouncement[] {
    this.#timeoutCheckAt = now + this.#init.pullTimeoutMs / CHECKS_PER_TIMEOUT
    return [...this.#activePulls]
  }

  /** Returns the blocked and pulled announcements, which are those that `PullTracker` has indexed. */
  listTrackedAnnouncements(): ItemAnnouncement[] {
    return [...this.#blockedAnnouncements, ...this.#activePulls]
  }

  clearQueuedAnnouncements(): void {
    this.#queuedAnnouncements.clear()
  }

  #requeueOverflow(prefix: number): void {
    const overflow = this.#overflowByPrefix.get(prefix)
    if (overflow === undefined) return
    this.#queuedAnnouncements.unshift(overflow.shift()!)
    if (overflow.length === 0) this.#overflowByPrefix.set(prefix, undefined)
  }
}

function estimateBytes({ size }: ItemAnnouncement): number {
  return Math.max(size, ASSUMED_ITEM_BYTES)
}
