import { protocolViolation } from '@chainmesh/core'
import { ABSENT } from './item-log.js'
import { LabelMap } from './label-allocator.js'
import { Demand } from './pb/relay.js'
import { ItemAnnouncement, PullQueue } from './pull-queue.js'
import { PullTimeoutMonitor } from './pull-timeout-monitor.js'
import { MIN_PULL_DELAY_MS } from './redundancy-controller.js'
import { readInt32LE, RelayItem } from './relay-item.js'
import { RouteTable } from './route-table.js'
import {
  ANNOUNCEMENT_BYTES,
  ANNOUNCEMENT_CREDIT,
  EMPTY_OFFER,
  getMaxBodyBytes,
  LARGE_ANNOUNCEMENT_BYTES,
  ROUTES_BYTES,
  SHORT_ID_BYTES,
  SIZE_OFFSET
} from './wire.js'
import type { ItemLog } from './item-log.js'
import type { LabelAllocator } from './label-allocator.js'
import type { OfferSender } from './offer-sender.js'
import type { PeerSuspicion } from './peer-suspicion.js'
import type { PullQueueInit } from './pull-queue.js'
import type { PullTracker } from './pull-tracker.js'
import type { RedundancyController } from './redundancy-controller.js'
import type { RouteHealth } from './route-health.js'
import type { RelayCounts } from './types.js'
import type { UnacceptedItems } from './unaccepted-items.js'
import type { DecodedOffer } from './wire.js'

// The batching delay for route changes.
const ROUTES_DELAY_MS = 25

const MAX_UINT32 = 2 ** 32 - 1

const NO_ROUTES = new Uint8Array(ROUTES_BYTES)

/** The state that the receivers of one relay share. */
export interface OfferReceiverInit extends PullQueueInit {
  readonly log: ItemLog
  readonly unacceptedItems: UnacceptedItems
  readonly pullTracker: PullTracker
  readonly labelAllocator: LabelAllocator
  readonly redundancy: RedundancyController
  readonly health: RouteHealth
  readonly counts: Omit<RelayCounts, 'forwarded'>
  readonly id: (body: Uint8Array) => Uint8Array
  announceDelayMs: number
  maxFloodBytes: number
  readonly maxItemBytes: number
  /** The most bytes that the codec adds to an item. */
  readonly overheadBytes?: number | undefined
}

/** The peer state that persists across channels. */
export interface ReceiverPeerState {
  readonly peer: string
  readonly suspicion: PeerSuspicion
  readonly sender: Pick<OfferSender, 'markKnown' | 'markAnnounced'>
}

export interface ReceivedOffer extends DecodedOffer {
  /** The id of the offer's only body, if the codec has computed it. */
  id?: Uint8Array
}

/** Received bodies that need a verdict. */
export interface BodyBatch {
  bodies: Uint8Array[]
  ids: Uint8Array[]
  items: RelayItem[]
}

/** Handles the offers of one inbound channel, scores the peer's routes, and builds the demands for it. */
export class OfferReceiver {
  readonly peer: string
  readonly routes: RouteTable = new RouteTable()
  readonly monitor: PullTimeoutMonitor
  readonly #suspicion: PeerSuspicion
  readonly #sender: ReceiverPeerState['sender']
  readonly #init: OfferReceiverInit
  readonly #pullQueue: PullQueue
  readonly #labelMap = new LabelMap()
  readonly #maxEncodedBytes: number
  #salt: number | undefined
  #pendingResponseCount: number = 0
  /** The start of the current period with pending pulls and no response. */
  #unresponsiveSince: number = Infinity
  #isEnabled: boolean
  #hasSentLimit: boolean = false
  #minPriority: number = -Infinity
  #sentMinPriority: number = -Infinity
  #maxDeferralMs: number = 0
  #sentMaxDeferralMs: number = 0
  #sentMaxFloodBytes: number = 0
  #isClosed: boolean = false

  constructor({ peer, suspicion, sender }: ReceiverPeerState, init: OfferReceiverInit, isEnabled: boolean) {
    this.peer = peer
    this.monitor = new PullTimeoutMonitor(init.pullTimeoutMs)
    this.#suspicion = suspicion
    this.#sender = sender
    this.#init = init
    this.#maxEncodedBytes = init.maxItemBytes + (init.overheadBytes ?? 0)
    this.#pullQueue = new PullQueue(peer, suspicion, init)
    this.#isEnabled = isEnabled
  }

  get isClosed(): boolean {
    return this.#isClosed
  }

  /** Whether the peer is stopping and all its announcements are settled. */
  get isDrained(): boolean {
    return this.#pullQueue.isDrained
  }

  get unsettledCount(): number {
    return this.#pullQueue.unsettledCount
  }

  get timeoutCheckAt(): number {
    return this.#pullQueue.timeoutCheckAt
  }

  /** Whether a demand is due without the batching delay. */
  get #isDemandUrgent(): boolean {
    return this.#pullQueue.settledCount >= ANNOUNCEMENT_CREDIT / 4 || this.#maxDeferralMs < this.#sentMaxDeferralMs
  }

  /** While disabled, the receiver requests no bodies and ignores pushes. The route scores are retained. */
  setEnabled(isEnabled: boolean, now: number): void {
    this.#isEnabled = isEnabled
    this.routes.markChanged(now)
  }

  /** Requests the peer to offer only items with a higher priority. */
  setMinPriority(minPriority: number, now: number): void {
    if (minPriority === this.#minPriority) return
    this.#minPriority = minPriority
    this.routes.markChanged(now)
  }

  /** Allows the peer to defer its announcements for `maxDeferralMs`. A lower value is sent immediately. */
  setMaxDeferral(maxDeferralMs: number, now: number): void {
    if (maxDeferralMs > this.#maxDeferralMs) this.routes.markChanged(now)
    this.#maxDeferralMs = maxDeferralMs
  }

  close(now: number): void {
    this.#isClosed = true
    // Otherwise a peer could delay an item indefinitely, by opening a new channel just before each timeout.
    if (this.#pullQueue.hasActivePulls || this.monitor.hasDeferredTimeout) this.#suspicion.recordFailure(now)
    this.#init.pullTracker.cancelAllPulls(this.#pullQueue, now)
  }

  /** Returns the earliest time at which `takeDemand` or `expirePulls` has work. */
  getDueAt(now: number): number {
    const demandAt = this.#isDemandUrgent ? 0 : this.routes.changedAt + ROUTES_DELAY_MS
    return Math.min(demandAt, this.#pullQueue.timeoutCheckAt, this.#pullQueue.getNextPullAt(now))
  }

  /** Adds the bodies that need a verdict to `batch`. Throws `PROTOCOL_VIOLATION`. */
  handleOffer(offer: ReceivedOffer, batch: BodyBatch, now: number): void {
    const { salt, pushed, labels, pulled, missing, announced, announcedLarge, last, id } = offer
    const pullQueue = this.#pullQueue
    if ((salt === undefined) === (this.#salt === undefined)) {
      throw protocolViolation('Offer.salt must be set in the first offer of a channel, and in no other')
    }
    this.#salt ??= salt! | 0
    this.#countResponses(offer, now)
    this.monitor.recordBytes(0, now)
    if (last) pullQueue.startDraining()

    for (const body of pulled) this.#handleBody(body, id, undefined, batch, now)
    if (this.#isEnabled) pushed.forEach((body, index) => this.#handleBody(body, id, labels[index], batch, now))
    for (let offset = 0; offset < missing.byteLength; offset += SHORT_ID_BYTES) {
      const [prefix, checksum] = [readInt32LE(missing, offset), readInt32LE(missing, offset + 4)]
      this.#init.pullTracker.cancelMissingPull(pullQueue, prefix, checksum, now)
      this.#suspicion.recordFailure(now)
    }
    for (let offset = 0; offset < announced.byteLength; offset += ANNOUNCEMENT_BYTES) {
      this.#handleAnnouncement(announced, offset, 0, now)
    }
    for (let offset = 0; offset < announcedLarge.byteLength; offset += LARGE_ANNOUNCEMENT_BYTES) {
      const itemBytes = readInt32LE(announcedLarge, offset + SIZE_OFFSET) >>> 0
      if (itemBytes > this.#maxEncodedBytes) pullQueue.recordSettled()
      else this.#handleAnnouncement(announcedLarge, offset, itemBytes, now)
    }
    const usedCredit = pullQueue.unsettledCount + pullQueue.settledCount
    if (usedCredit > ANNOUNCEMENT_CREDIT) {
      throw protocolViolation(`${usedCredit} announcements exceed the credit of ${ANNOUNCEMENT_CREDIT}`)
    }
  }

  /** Ends the pull of an item that the peer has sent in a form that the codec has not decoded. `id` is unverified. */
  discardResponse(id: Uint8Array, now: number): void {
    this.#countResponses({ ...EMPTY_OFFER, pulled: [id] }, now)
    const item = new RelayItem(id)
    this.#init.pullTracker.cancelMissingPull(this.#pullQueue, item.prefix, item.getChecksum(this.#salt!), now)
  }

  /** A pause is local, so the time for which the peer has not responded starts again after it. */
  setReadPaused(isPaused: boolean, now: number): void {
    this.monitor.setReadPaused(isPaused, now)
    if (this.#unresponsiveSince !== Infinity) this.#unresponsiveSince = now
  }

  /** Returns the next demand, if one is due. */
  takeDemand(now: number): Uint8Array | undefined {
    if (this.getDueAt(now) > now) return undefined
    const hadActivePulls = this.#pullQueue.hasActivePulls
    const pulls = this.#init.pullTracker.startPulls(
      this.#pullQueue,
      announcement => {
        if (this.#trySkipPull(announcement, now)) return true
        if (announcement.size === 0) this.#init.health.recordFailure(now)
        return false
      },
      now
    )
    const pullCount = (pulls?.length ?? 0) / SHORT_ID_BYTES
    if (pullCount > 0) {
      if (!hadActivePulls) this.monitor.resetResponseBytes()
      this.#pendingResponseCount += pullCount
      this.#unresponsiveSince = Math.min(this.#unresponsiveSince, now)
      this.#init.counts.pulls += pullCount
    } else if (!this.#isDemandUrgent && now < this.routes.changedAt + ROUTES_DELAY_MS) {
      return undefined
    }
    const changedRoutes = this.routes.takeChangedBitmap()
    const routes = changedRoutes && (this.#isEnabled ? changedRoutes : NO_ROUTES)
    const maxItemBytes = this.#hasSentLimit ? undefined : Math.floor(Math.min(this.#init.maxItemBytes, MAX_UINT32))
    const minPriority = this.#minPriority === this.#sentMinPriority ? undefined : this.#minPriority
    const maxDeferralMs = this.#maxDeferralMs === this.#sentMaxDeferralMs ? undefined : this.#maxDeferralMs
    const floodLimit = this.#isEnabled ? Math.floor(Math.min(this.#init.maxFloodBytes, MAX_UINT32)) : 0
    const maxFloodBytes = floodLimit === this.#sentMaxFloodBytes ? undefined : floodLimit
    this.#sentMaxFloodBytes = floodLimit
    this.#hasSentLimit = true
    this.#sentMaxDeferralMs = this.#maxDeferralMs
    this.#sentMinPriority = this.#minPriority
    return Demand.encode({
      pulls,
      routes,
      settled: this.#pullQueue.takeSettledCount(),
      maxItemBytes,
      minPriority,
      maxDeferralMs,
      maxFloodBytes
    })
  }

  /** Cancels the pulls that have timed out. Returns true if the peer must be reported, as it sends nothing at all. */
  expirePulls(now: number): boolean {
    if (now < this.#pullQueue.timeoutCheckAt) return false
    // A late check means that the local event loop was blocked, so the responses may be unread.
    const isLate = now - this.#pullQueue.timeoutCheckAt > this.#init.pullTimeoutMs / 2
    if (isLate) this.setReadPaused(this.monitor.isReadPaused, now)
    const expiredCount = this.#init.pullTracker.expirePulls(
      this.#pullQueue,
      (pulledAt, announcedBytes) => this.monitor.hasTimedOut(pulledAt, announcedBytes, now),
      now
    )
    if (expiredCount === 0 || isLate || this.monitor.isReadPaused || this.monitor.tryDeferTimeout(now)) return false
    this.#pullQueue.recordTimeout(now)
    return this.monitor.detectSilence(now)
  }

  /** Ends the transfer that `monitor.startTransfer` began. */
  finishTransfer(now: number): void {
    if (this.monitor.finishTransfer(now)) this.#pullQueue.recordTimeout(now)
  }

  #countResponses({ pulled, missing, announced, announcedLarge }: DecodedOffer, now: number): void {
    const responseCount = pulled.length + missing.byteLength / SHORT_ID_BYTES
    if (responseCount > this.#pendingResponseCount) {
      throw protocolViolation(`${responseCount} pull responses exceed the ${this.#pendingResponseCount} pending pulls`)
    }
    this.#pendingResponseCount -= responseCount
    if (responseCount > 0) this.#unresponsiveSince = this.#pendingResponseCount > 0 ? now : Infinity
    // A pull that another peer's push completes never times out, so this check detects withholding on good routes.
    const hasOnlyAnnouncements = announced.byteLength + announcedLarge.byteLength > 0 && !this.monitor.hasResponseBytes
    if (hasOnlyAnnouncements && now - this.#unresponsiveSince > this.#init.pullTimeoutMs) {
      this.#suspicion.recordFailure(now)
    }
  }

  /** `pushLabel` is undefined for a pulled body. */
  #handleBody(
    body: Uint8Array,
    knownId: Uint8Array | undefined,
    pushLabel: number | undefined,
    batch: BodyBatch,
    now: number
  ): void {
    const { log, unacceptedItems, redundancy, counts, pullTracker, labelAllocator } = this.#init
    const maxBodyBytes = getMaxBodyBytes(this.#maxEncodedBytes)
    if (body.length > maxBodyBytes)
      throw protocolViolation(`item size ${body.length} exceeds the limit of ${maxBodyBytes} bytes`)
    const id = knownId ?? this.#init.id(body)
    const newItem = new RelayItem(id)
    const serial = log.findSerial(newItem)
    const item = serial === ABSENT ? (unacceptedItems.findItem(newItem) ?? newItem) : undefined
    const isNew = item === newItem
    const isPulled = pushLabel === undefined
    // The first push of a label is a flood or a default route, which a higher `winThreshold` would not prevent.
    const isFirstPush = !isPulled && !this.routes.hasScore(pushLabel)
    counts.bodies++
    // A body races only against other bodies, so a route is disabled only in favour of one that has delivered.
    if (!isPulled) this.routes.recordRace(pushLabel, isNew, redundancy.winThreshold, now)
    if (!isNew) {
      counts.duplicates++
      if (!isFirstPush) redundancy.recordDuplicate(isPulled || (item?.wasPulled ?? log.wasPulled(serial)))
      if (!isPulled) labelAllocator.recordAlias(this.#labelMap, pushLabel, item?.label ?? log.getLabel(serial))
    }
    if (item === undefined) return this.#sender.markKnown(serial)

    if (isNew) {
      redundancy.recordNewItem(isPulled)
      unacceptedItems.add(item)
      if (!isPulled) item.earliestArrivalAt = now
    }
    item.addHolder(this.peer)
    const pull = pullTracker.completePulls(item, isPulled ? this.#pullQueue : undefined, now)
    if (pull !== undefined) this.#recordPullResponse(pull, item, now)
    if (isNew) item.label = labelAllocator.getLocalLabel(this.#labelMap, pushLabel ?? pull?.label ?? 0, now)
    // Duplicates of an unaccepted item are submitted too: intake validates it once, and penalises each invalid copy.
    item.retryAt = Infinity
    batch.bodies.push(body)
    batch.ids.push(id)
    batch.items.push(item)
  }

  #recordPullResponse(pull: ItemAnnouncement, item: RelayItem, now: number): void {
    this.#init.redundancy.recordPullDuration(now - pull.updatedAt)
    this.#pullQueue.recordResponse(pull, now)
    item.earliestArrivalAt = pull.pushArrivalAt
    if (pull.size === 0) this.routes.graftRoute(pull.label, now)
  }

  #handleAnnouncement(records: Uint8Array, offset: number, itemBytes: number, now: number): void {
    const announcement = new ItemAnnouncement(this.#pullQueue, this.#salt!, records, offset, itemBytes, now)
    if (this.#trySkipPull(announcement, now)) return this.#pullQueue.recordSettled()
    // A requested deferral counts towards the wait for a push, so a backup peer's item is pulled no later for it.
    const deferredMs = this.#sentMaxDeferralMs > 0 ? announcement.delayMs - this.#init.announceDelayMs : 0
    if (deferredMs > 0) announcement.updatedAt -= Math.min(deferredMs, MIN_PULL_DELAY_MS)
    this.#pullQueue.add(announcement)
  }

  /** Returns true if no pull is needed. For a known item, it records the peer as a holder and scores the race. */
  #trySkipPull(announcement: ItemAnnouncement, now: number): boolean {
    if (!this.#isEnabled) return true
    const { log, unacceptedItems, labelAllocator } = this.#init
    const { prefix, checksum, salt, label, pushArrivalAt } = announcement
    const serial = log.findByShortId(prefix, checksum, salt)
    if (serial !== ABSENT) {
      this.#sender.markAnnounced(serial, pushArrivalAt)
      labelAllocator.recordAlias(this.#labelMap, label, log.getLabel(serial))
      const hasWon = this.#scoreRace(announcement, log.getEarliestArrivalAt(serial), now)
      if (hasWon) log.setEarliestArrivalAt(serial, pushArrivalAt)
      return true
    }
    const item = unacceptedItems.findByShortId(prefix, checksum, salt)
    if (item === undefined || item.retryAt <= now) return false
    item.addHolder(this.peer)
    labelAllocator.recordAlias(this.#labelMap, label, item.label)
    if (this.#scoreRace(announcement, item.earliestArrivalAt, now)) item.earliestArrivalAt = pushArrivalAt
    return true
  }

  /** Returns whether a push on this route would have arrived before `earliestArrivalAt`. */
  #scoreRace(
    { label, size, pushArrivalAt, isDelayCapped }: ItemAnnouncement,
    earliestArrivalAt: number,
    now: number
  ): boolean {
    if (size > 0) return false
    const { winThreshold, marginMs } = this.#init.redundancy
    const hasWon =
      pushArrivalAt + marginMs < earliestArrivalAt &&
      !this.routes.isPushExpected(label, now) &&
      !this.#suspicion.isSuspect(now)
    // With a capped delay, the push may have arrived earlier than `pushArrivalAt`, so a loss is not conclusive.
    if (hasWon || !isDelayCapped) this.routes.recordRace(label, hasWon, winThreshold, now)
    return hasWon
  }
}
