import { protocolViolation } from '@chainmesh/core'
import { sumByteLengths } from '@chainmesh/core/internal'
import Denque from 'denque'
import { AnnouncementSchedule } from './announcement-schedule.js'
import { flipBit, hasBit } from './bitmap.js'
import { ABSENT, MAX_LOG_ITEMS } from './item-log.js'
import { PeerSizeLimit } from './peer-size-limit.js'
import { readInt32LE } from './relay-item.js'
import {
  ANNOUNCEMENT_BYTES,
  ANNOUNCEMENT_CREDIT,
  decodeDemand,
  encodeOffer,
  LABEL_OFFSET,
  LARGE_ANNOUNCEMENT_BYTES,
  MAX_DELAY_STEPS,
  MAX_ENTRIES,
  OFFER_BODY_BYTES,
  RecordWriter,
  ROUTES_BYTES,
  SHORT_ID_BYTES,
  SIZE_OFFSET,
  DELAY_OFFSET,
  DELAY_STEP_MS
} from './wire.js'
import type { AnnouncementScheduleInit } from './announcement-schedule.js'
import type { ItemLog } from './item-log.js'
import type { PackedOffer } from './wire.js'

// The maximum lag for pushes. Above it, the peer receives most bodies sooner from another peer.
const MAX_PUSH_LAG_MS = 2000

export interface OfferSenderInit extends AnnouncementScheduleInit {
  maxPushBytes: number
}

/**
 * Builds the offers for one peer from its cursors into the log. It never blocks: a lagging peer gets announcements
 * instead of bodies, and misses the items that the log has evicted.
 */
export class OfferSender {
  readonly sizeLimit: PeerSizeLimit
  /** The peer's pool is full, and accepts only higher priorities. */
  minPriority: number = -Infinity
  #missedCount: number = 0
  readonly #init: OfferSenderInit
  readonly #log: ItemLog
  readonly #schedule: AnnouncementSchedule
  /** The next serial to push or skip. */
  #pushCursor: number
  /** The next serial to announce. It trails `#pushCursor`. */
  #announceCursor: number
  /** One bit for each serial from `#announceCursor` on, set if the peer has the item. */
  readonly #knownBitmap = new Uint8Array(MAX_LOG_ITEMS / 8)
  /** The pulled short ids, as two words each. */
  readonly #pulls = new Denque<number>()
  /** The bytes announced and not yet pulled. It bounds the responses to repeated pulls. */
  #pullableBytes: number = 0
  #routes: Uint8Array = new Uint8Array(ROUTES_BYTES)
  #maxFloodBytes: number = 0
  #salt: number = 0
  #credit: number = 0
  #phase: 'closed' | 'opening' | 'open' = 'closed'
  #isStopping: boolean = false

  constructor(init: OfferSenderInit) {
    this.#init = init
    this.#log = init.log
    this.#schedule = new AnnouncementSchedule(init)
    this.sizeLimit = new PeerSizeLimit(init.maxPushBytes)
    this.#pushCursor = this.#announceCursor = init.log.endSerial
  }

  /** Whether the channel's first offer, which carries the salt, has been taken. */
  get isOpen(): boolean {
    return this.#phase === 'open'
  }

  /** The earliest time at which `takeOffer` may return an offer. */
  get dueAt(): number {
    if (this.#phase === 'closed') return Infinity
    if (this.#phase === 'opening' || this.#pushCursor < this.#log.endSerial || this.#pulls.length > 0) return 0
    return this.#isStopping && this.#announceCursor === this.#log.endSerial ? 0 : this.#announceAt
  }

  /** Starts a new channel. Items accepted before it opened are still offered. */
  open(salt: number): void {
    this.#phase = 'opening'
    this.#salt = salt
    this.#credit = ANNOUNCEMENT_CREDIT
    this.#pulls.clear()
  }

  close(): void {
    this.#phase = 'closed'
    this.minPriority = -Infinity
    this.#maxFloodBytes = 0
    this.#schedule.setMaxDeferral(0)
    this.#routes = new Uint8Array(ROUTES_BYTES)
  }

  /** Offers the remaining items without `announceDelayMs`, and then sets `last`. */
  beginShutdown(): void {
    this.#isStopping = true
  }

  /** Returns the number of items evicted from the log before they were offered, and resets it. */
  takeMissedCount(): number {
    const missedCount = this.#missedCount
    this.#missedCount = 0
    return missedCount
  }

  /** Records that the peer has the item, so that it is neither pushed nor announced. */
  markKnown(serial: number): void {
    if (serial < this.#announceCursor) return
    if (serial - this.#announceCursor >= MAX_LOG_ITEMS) this.#skipEvictedItems()
    if (!this.#isKnown(serial)) flipBit(this.#knownBitmap, serial & (MAX_LOG_ITEMS - 1))
  }

  /** Records the peer's announcement of a stored item, whose push would have arrived at `pushArrivalAt`. */
  markAnnounced(serial: number, pushArrivalAt: number): void {
    // A peer that got the item later needs the deferred announcement, to learn that this route may be faster.
    const isInformative =
      this.#schedule.isDeferring && serial < this.#pushCursor && pushArrivalAt > this.#log.getAcceptedAt(serial)
    if (!isInformative) this.markKnown(serial)
  }

  /** Throws `PROTOCOL_VIOLATION`. */
  handleDemand(frame: Uint8Array): void {
    const { routes, pulls, settled, maxItemBytes, minPriority, maxDeferralMs, maxFloodBytes } = decodeDemand(frame)
    if (this.#credit + settled > ANNOUNCEMENT_CREDIT)
      throw protocolViolation(
        `Demand.settled is ${settled}, but only ${ANNOUNCEMENT_CREDIT - this.#credit} announcements are unsettled`
      )
    this.#credit += settled
    if (maxItemBytes !== undefined) this.sizeLimit.setAdvertised(maxItemBytes)
    this.minPriority = minPriority ?? this.minPriority
    if (maxDeferralMs !== undefined) this.#schedule.setMaxDeferral(maxDeferralMs)
    this.#maxFloodBytes = maxFloodBytes ?? this.#maxFloodBytes
    if (routes.length > 0) this.#routes = Uint8Array.from(routes)
    for (let offset = 0; offset < pulls.length; offset += 4) this.#pulls.push(readInt32LE(pulls, offset))
    if (this.#pulls.length > 2 * ANNOUNCEMENT_CREDIT)
      throw protocolViolation(`${this.#pulls.length / 2} pulls are pending, above the limit of ${ANNOUNCEMENT_CREDIT}`)
  }

  /** Returns the next offer, if one is due. */
  takeOffer(now: number): Uint8Array | undefined {
    if (this.dueAt > now) return undefined
    this.#skipEvictedItems()
    const offer: PackedOffer = {}
    if (this.#phase === 'opening') offer.salt = this.#salt >>> 0
    this.#phase = 'open'
    if (this.#pulls.length > 0) this.#addPullResponses(offer, now)
    this.#addPushes(offer, OFFER_BODY_BYTES - sumByteLengths(offer.pulled ?? []), now)
    while (this.#announceCursor < this.#pushCursor && this.#isKnown(this.#announceCursor)) this.#advanceAnnounceCursor()
    // Announcements are added to any outgoing offer, except while pulls are pending, which bounds an honest peer's
    // pulls.
    const shouldAnnounce = this.#announceAt <= (Object.keys(offer).length > 0 ? Number.MAX_VALUE : now)
    if (shouldAnnounce && this.#pulls.length === 0) this.#addAnnouncements(offer, now)
    if (this.#isStopping && this.#announceCursor === this.#log.endSerial) {
      offer.last = true
      this.#isStopping = false
    }
    if (Object.keys(offer).length === 0) return undefined
    this.#schedule.lastOfferAt = now
    return encodeOffer(offer)
  }

  get #announceAt(): number {
    if (this.#announceCursor === this.#pushCursor || this.#credit === 0) return Infinity
    return this.#isStopping ? 0 : this.#schedule.getDueAt(this.#announceCursor)
  }

  #addPullResponses(offer: PackedOffer, now: number): void {
    const serials: number[] = []
    const pullCount = Math.min(this.#pulls.length / 2, MAX_ENTRIES)
    const missingIds = new RecordWriter(SHORT_ID_BYTES, pullCount)
    for (
      let handledCount = 0, remainingBytes = OFFER_BODY_BYTES;
      handledCount < pullCount && remainingBytes > 0;
      handledCount++
    ) {
      const prefix = this.#pulls.shift()!
      const checksum = this.#pulls.shift()!
      const serial = this.#log.findByShortId(prefix, checksum, this.#salt)
      if (serial === ABSENT || this.#log.getSize(serial) > this.#pullableBytes) {
        missingIds.add(prefix, checksum)
        continue
      }
      serials.push(serial)
      remainingBytes -= this.#log.getSize(serial)
      this.#pullableBytes -= this.#log.getSize(serial)
      this.sizeLimit.recordOffer(this.#log.getItemSize(serial), now)
    }
    offer.pulled = this.#log.getPackedBodies(serials)
    offer.missing = missingIds.bytes
  }

  #addPushes(offer: PackedOffer, remainingBytes: number, now: number): void {
    const log = this.#log
    const serials: number[] = []
    const labels: number[] = []
    while (this.#pushCursor < log.endSerial && serials.length < MAX_ENTRIES && remainingBytes > 0) {
      const serial = this.#pushCursor++
      if (this.#isKnown(serial)) continue
      if (log.getItemSize(serial) > this.sizeLimit.maxBytes) {
        this.markKnown(serial)
      } else if (log.getSize(serial) > this.#init.maxPushBytes) {
        this.#schedule.lastLargeSerial = serial
      } else if (this.#isPushRequested(serial) && now - log.getAcceptedAt(serial) < MAX_PUSH_LAG_MS) {
        this.markKnown(serial)
        serials.push(serial)
        labels.push(log.getLabel(serial))
        this.sizeLimit.recordOffer(log.getItemSize(serial), now)
        remainingBytes -= log.getSize(serial)
      } else if (log.wasPulled(serial)) {
        this.#schedule.lastPulledSerial = serial
      }
    }
    if (serials.length === 0) return
    offer.pushed = log.getPackedBodies(serials)
    offer.labels = new Uint8Array(labels)
  }

  #isPushRequested(serial: number): boolean {
    const log = this.#log
    if (hasBit(this.#routes, log.getLabel(serial))) return true
    return log.isFlooded(serial) && log.getSize(serial) <= this.#maxFloodBytes && this.#maxFloodBytes > 0
  }

  #addAnnouncements(offer: PackedOffer, now: number): void {
    const log = this.#log
    const maxCount = Math.min(this.#pushCursor - this.#announceCursor, MAX_ENTRIES, this.#credit)
    const smallRecords = new RecordWriter(ANNOUNCEMENT_BYTES, maxCount)
    const largeRecords = new RecordWriter(LARGE_ANNOUNCEMENT_BYTES, maxCount)
    for (
      let announcedCount = 0;
      announcedCount < maxCount && this.#announceCursor < this.#pushCursor;
      this.#advanceAnnounceCursor()
    ) {
      const serial = this.#announceCursor
      if (this.#isKnown(serial) || log.getItemSize(serial) > this.sizeLimit.maxBytes) continue
      const itemBytes = log.getSize(serial)
      const records = itemBytes > this.#init.maxPushBytes ? largeRecords : smallRecords
      records.add(log.getPrefix(serial), log.getChecksum(serial, this.#salt))
      records.setByte(LABEL_OFFSET, log.getLabel(serial))
      records.setByte(DELAY_OFFSET, Math.min(MAX_DELAY_STEPS, (now - log.getAcceptedAt(serial)) / DELAY_STEP_MS))
      if (records === largeRecords) {
        records.setWord(SIZE_OFFSET, itemBytes)
        this.sizeLimit.recordOffer(itemBytes, now)
      }
      this.#pullableBytes += itemBytes
      this.#credit--
      announcedCount++
    }
    offer.announced = smallRecords.bytes
    offer.announcedLarge = largeRecords.bytes
  }

  #skipEvictedItems(): void {
    for (; this.#announceCursor < this.#log.startSerial; this.#advanceAnnounceCursor()) {
      if (!this.#isKnown(this.#announceCursor)) this.#missedCount++
    }
    this.#pushCursor = Math.max(this.#pushCursor, this.#announceCursor)
  }

  #isKnown(serial: number): boolean {
    return hasBit(this.#knownBitmap, serial & (MAX_LOG_ITEMS - 1))
  }

  /** Also clears the serial's bit in `#knownBitmap`, for reuse by a later serial. */
  #advanceAnnounceCursor(): void {
    const serial = this.#announceCursor++
    if (this.#isKnown(serial)) flipBit(this.#knownBitmap, serial & (MAX_LOG_ITEMS - 1))
  }
}
