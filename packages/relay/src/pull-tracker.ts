import { PrefixMap } from './prefix-map.js'
import { MAX_ENTRIES, RecordWriter, SHORT_ID_BYTES } from './wire.js'
import type { ItemAnnouncement, PullQueue } from './pull-queue.js'
import type { RelayItem } from './relay-item.js'
import type { Random } from '@chainmesh/core'

// The limit bounds the length of each list. An honest peer almost never has two pending announcements with the same
// prefix.
const MAX_ANNOUNCEMENTS_PER_PEER = 4

const NO_ANNOUNCEMENTS: readonly ItemAnnouncement[] = []

/**
 * Ensures that an item is pulled from one peer at a time, and from the next if that pull fails.
 *
 * It indexes the pulled and blocked announcements of all queues by prefix. Checksums have a different salt on each
 * link, so announcements with the same prefix are treated as one item until a body shows which of them it matches.
 */
export class PullTracker {
  readonly #announcementsByPrefix: PrefixMap<ItemAnnouncement[]>

  constructor(random: Random) {
    this.#announcementsByPrefix = new PrefixMap(random)
  }

  /** Starts the due pulls of `queue`, and returns their short ids. Most bodies have arrived by then: see `canSkip`. */
  startPulls(
    queue: PullQueue,
    canSkip: (announcement: ItemAnnouncement) => boolean,
    now: number
  ): Uint8Array | undefined {
    const shortIds = new RecordWriter(SHORT_ID_BYTES, Math.min(queue.queuedCount, MAX_ENTRIES))
    for (let pullCount = 0; pullCount < MAX_ENTRIES;) {
      const announcement = queue.takeDueAnnouncement(now)
      if (announcement === undefined) break
      if (canSkip(announcement)) {
        queue.settleAnnouncement(announcement)
      } else if (!this.#tryAddAnnouncement(announcement)) {
        queue.markOverflowed(announcement)
      } else if (this.#getAnnouncements(announcement.prefix).some(isPulled)) {
        queue.markBlocked(announcement)
      } else {
        queue.markPulled(announcement, now)
        shortIds.add(announcement.prefix, announcement.checksum)
        pullCount++
      }
    }
    return shortIds.bytes
  }

  /**
   * Settles the announcements of an item whose body has arrived, and adds their peers to its holders. Returns the
   * announcement that was pulled through `responseQueue`, if there is one.
   */
  completePulls(item: RelayItem, responseQueue: PullQueue | undefined, now: number): ItemAnnouncement | undefined {
    // This runs for every body, so the closure's context is allocated in a separate method.
    return this.#announcementsByPrefix.get(item.prefix) && this.#settleAnnouncements(item, responseQueue, now)
  }

  #settleAnnouncements(
    item: RelayItem,
    responseQueue: PullQueue | undefined,
    now: number
  ): ItemAnnouncement | undefined {
    const isMatch = ({ salt, checksum }: ItemAnnouncement): boolean => item.getChecksum(salt) === checksum
    let completedPull: ItemAnnouncement | undefined
    for (const announcement of this.#deleteAnnouncements(item.prefix, isMatch, now)) {
      const { queue } = announcement
      if (isPulled(announcement) && queue === responseQueue) completedPull = announcement
      item.wasPulled ||= isPulled(announcement)
      item.addHolder(queue.peer)
      queue.settleAnnouncement(announcement)
    }
    return completedPull
  }

  /** Cancels the pull of a short id that the peer has reported as missing. */
  cancelMissingPull(queue: PullQueue, prefix: number, checksum: number, now: number): void {
    const announcement = this.#getAnnouncements(prefix).find(
      candidate => candidate.queue === queue && candidate.checksum === checksum
    )
    if (announcement !== undefined) this.#cancelPull(announcement, now)
  }

  /** Cancels the pulls of `queue` that have timed out, and returns their number. */
  expirePulls(
    queue: PullQueue,
    hasTimedOut: (pulledAt: number, minAnnouncedBytes: number) => boolean,
    now: number
  ): number {
    const expiredPulls = queue
      .beginTimeoutCheck(now)
      .filter(({ prefix, updatedAt }) =>
        hasTimedOut(updatedAt, Math.min(...this.#getAnnouncements(prefix).map(({ size }) => size)))
      )
    for (const announcement of expiredPulls) this.#cancelPull(announcement, now)
    return expiredPulls.length
  }

  cancelAllPulls(queue: PullQueue, now: number): void {
    for (const announcement of queue.listTrackedAnnouncements()) {
      // Cancelling one announcement requeues the blocked ones with the same prefix.
      if (announcement.state !== 'queued') this.#cancelPull(announcement, now)
    }
    queue.clearQueuedAnnouncements()
  }

  #cancelPull(announcement: ItemAnnouncement, now: number): void {
    announcement.queue.settleAnnouncement(announcement)
    this.#deleteAnnouncements(announcement.prefix, candidate => candidate === announcement, now)
  }

  #getAnnouncements(prefix: number): readonly ItemAnnouncement[] {
    return this.#announcementsByPrefix.get(prefix) ?? NO_ANNOUNCEMENTS
  }

  /** Returns false if the queue already has `MAX_ANNOUNCEMENTS_PER_PEER` with this prefix. */
  #tryAddAnnouncement(announcement: ItemAnnouncement): boolean {
    const announcements = this.#announcementsByPrefix.get(announcement.prefix)
    if (announcements === undefined) {
      this.#announcementsByPrefix.set(announcement.prefix, [announcement])
      return true
    }
    let sameQueueCount = 0
    for (const { queue } of announcements) sameQueueCount += Number(queue === announcement.queue)
    if (sameQueueCount >= MAX_ANNOUNCEMENTS_PER_PEER) return false
    announcements.push(announcement)
    return true
  }

  /** Returns the deleted announcements. If no pull with `prefix` remains, the blocked ones are requeued. */
  #deleteAnnouncements(
    prefix: number,
    isMatch: (announcement: ItemAnnouncement) => boolean,
    now: number
  ): readonly ItemAnnouncement[] {
    const announcements = this.#getAnnouncements(prefix)
    const remainingAnnouncements = announcements.filter(announcement => !isMatch(announcement))
    const hasActivePull = remainingAnnouncements.some(isPulled)
    this.#announcementsByPrefix.set(prefix, hasActivePull ? remainingAnnouncements : undefined)
    if (!hasActivePull) {
      for (const announcement of remainingAnnouncements) announcement.queue.unblockAnnouncement(announcement, now)
    }
    return announcements.filter(isMatch)
  }
}

function isPulled({ state }: ItemAnnouncement): boolean {
  return state === 'pulled'
}
