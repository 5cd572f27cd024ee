/**
 * The relay's state machine.
 *
 * An accepted item goes to every peer that is not known to have it: as a body if that peer has requested the item's
 * label, and as a short id otherwise. A label is one byte, derived at each hop from the incoming link and label, so
 * items from the same entry point share one. The first item of a label is pushed to all peers. Each receiver scores
 * which (peer, label) delivers first, by body or by id, and requests bodies there. The routes converge on the fastest
 * paths from every entry point, at about one body per node. If a route fails, the late body is pulled from a peer that
 * announced it. While none fails, only a backup peer announces promptly, as at a light load each announcement would
 * otherwise cost a frame on every link.
 *
 * Calls go one way: `Router` → `RelayLink` → `OfferReceiver` → `PullTracker` → `PullQueue`, and from the link and the
 * receiver to `OfferSender`. None of these knows how a body is encoded or validated.
 */
import { getMaxDeferralMs } from './announcement-schedule.js'
import { FloodBudget } from './flood-budget.js'
import { ABSENT, ItemLog } from './item-log.js'
import { LabelAllocator, LabelMap } from './label-allocator.js'
import { PullTracker } from './pull-tracker.js'
import { RedundancyController } from './redundancy-controller.js'
import { RelayItem } from './relay-item.js'
import { RelayLink } from './relay-link.js'
import { RouteHealth } from './route-health.js'
import { UnacceptedItems } from './unaccepted-items.js'
import type { FrameWriter } from './frame-writer.js'
import type { BodyBatch, OfferReceiver } from './offer-receiver.js'
import type { OfferSender } from './offer-sender.js'
import type { RelayLinkInit } from './relay-link.js'
import type { RelaySettings } from './settings.js'
import type { RelayCounts } from './types.js'
import type { Verdict } from '@chainmesh/core'

// How long announcements of an item are ignored after a temporary verdict.
const RETRY_DELAY_MS: Partial<Record<Verdict['outcome'], number>> = { refused: 2000, early: 30_000 }

const MAINTENANCE_INTERVAL_MS = 1000

// Applied to every peer's `winCount` in each maintenance interval in which items were forwarded.
const WIN_COUNT_DECAY = 0.8

export interface RouterInit
  extends
    RelaySettings,
    Pick<RelayLinkInit, 'id' | 'maxItemBytes' | 'overheadBytes' | 'random' | 'onMissed' | 'onSilent'> {
  /** The priority of an accepted item, for peers whose pools are full. */
  getPriority?: ((id: Uint8Array) => number) | undefined
}

export class Router {
  readonly counts: RelayCounts = { forwarded: 0, bodies: 0, duplicates: 0, pulls: 0 }
  readonly #context: RelayLinkInit
  /** Locally published items get a label like any other path, so peers cannot distinguish them. */
  readonly #localLabelMap = new LabelMap()
  readonly #links = new Map<string, RelayLink>()
  readonly #getPriority: RouterInit['getPriority']
  /** The senders whose peers had a `minPriority` at the last `writeDueFrames`, which follows every demand. */
  readonly #filteringSenders: OfferSender[] = []
  readonly #floodBudget: FloodBudget
  readonly #maxFloodBytes: number
  /** Whether the receivers allow deferred announcements. */
  #isDeferring: boolean = false
  #minPriority: number = -Infinity
  #isReceiving: boolean = true
  #maintainedAt: number = -Infinity
  #lastForwardedCount: number = 0

  constructor(init: RouterInit) {
    this.#getPriority = init.getPriority
    this.#floodBudget = new FloodBudget(init.spareCopies)
    this.#maxFloodBytes = init.maxFloodBytes
    this.#context = {
      ...init,
      log: new ItemLog(
        Math.max(init.maxRetainedBytes, 2 * (init.maxItemBytes + (init.overheadBytes ?? 0))),
        init.random
      ),
      unacceptedItems: new UnacceptedItems(init.random),
      labelAllocator: new LabelAllocator(init.random),
      pullTracker: new PullTracker(init.random),
      redundancy: new RedundancyController(init.spareCopies),
      health: new RouteHealth(),
      counts: this.counts
    }
  }

  /** Items are queued for `peer` from now on, and sent once the link's sender is open. */
  addPeer(peer: string): RelayLink {
    const link = new RelayLink(peer, this.#context)
    this.#links.set(peer, link)
    return link
  }

  removePeer(link: RelayLink, now: number): void {
    this.#links.delete(link.peer)
    this.closeReceiver(link, now)
  }

  openReceiver(link: RelayLink, demandWriter: FrameWriter, now: number): OfferReceiver {
    const receiver = link.openReceiver(demandWriter, this.#isReceiving, now)
    receiver.setMinPriority(this.#minPriority, now)
    // The first demand carries `maxFloodBytes`, also for a peer without routes.
    if (this.#maxFloodBytes > 0) receiver.routes.markChanged(now)
    this.#assignPeerRoles(now)
    return receiver
  }

  closeReceiver(link: RelayLink, now: number): void {
    if (link.receiver !== undefined) this.#context.health.recordFailure(now)
    link.closeReceiver(now)
    this.#assignPeerRoles(now)
  }

  /** While `isReceiving` is false, peers are requested to push nothing, and their announcements are dropped. */
  setReceiving(isReceiving: boolean, now: number): void {
    if (isReceiving === this.#isReceiving) return
    this.#isReceiving = isReceiving
    for (const { receiver } of this.#links.values()) receiver?.setEnabled(isReceiving, now)
  }

  /** Requests all peers to offer only items with a higher priority. */
  setMinPriority(minPriority: number, now: number): void {
    this.#minPriority = minPriority
    for (const { receiver } of this.#links.values()) receiver?.setMinPriority(minPriority, now)
  }

  /**
   * Appends an accepted item from any source to the log, from which the senders offer it. `itemBytes` is its size
   * before the codec encoded it as `body`. With `recipients`, only they are offered it, even if it is in the log.
   */
  forwardItem(
    id: Uint8Array,
    body: Uint8Array,
    now: number,
    itemBytes: number = body.length,
    recipients?: ReadonlySet<string>
  ): void {
    const { log, unacceptedItems, pullTracker, labelAllocator } = this.#context
    const newItem = new RelayItem(id)
    const item = unacceptedItems.findItem(newItem) ?? newItem
    if (item !== newItem) {
      unacceptedItems.delete(item)
    } else if (log.findSerial(item) === ABSENT) {
      item.label = labelAllocator.getLocalLabel(this.#localLabelMap, 0, now)
      item.earliestArrivalAt = now
    } else if (recipients === undefined || recipients.size === 0) {
      return
    } else {
      this.counts.forwarded--
      // A pull must not find an earlier entry that had no recipients, and therefore no body.
      const previousSerial = log.findSerial(item)
      if (log.getSize(previousSerial) === 0) log.invalidate(previousSerial)
    }
    pullTracker.completePulls(item, undefined, now)
    this.#recordForwarding(item, body.length, now)
    const serial = log.append(item, body, now, itemBytes)
    for (const peer of item.holders) this.#links.get(peer)?.sender.markKnown(serial)
    if (recipients !== undefined)
      for (const { peer, sender } of this.#links.values()) if (!recipients.has(peer)) sender.markKnown(serial)
    if (this.#filteringSenders.length > 0) {
      const priority = this.#getPriority?.(id) ?? Infinity
      for (const sender of this.#filteringSenders) if (priority <= sender.minPriority) sender.markKnown(serial)
    }
    this.counts.forwarded++
  }

  /**
   * Stops offering the item and serving pulls of it, unless it was accepted after `acceptedBy`. It is relayed again if
   * it is accepted again.
   */
  withdrawItem(id: Uint8Array, acceptedBy: number = Infinity): void {
    const { log } = this.#context
    const serial = log.findSerial(new RelayItem(id))
    if (serial === ABSENT || log.getAcceptedAt(serial) > acceptedBy) return
    for (const { sender } of this.#links.values()) sender.markKnown(serial)
    log.invalidate(serial)
  }

  /** `verdicts` is undefined if validation failed. The items may then be pulled again immediately. */
  recordVerdicts({ items, bodies }: BodyBatch, verdicts: Verdict[] | undefined, now: number): void {
    items.forEach((item, index) => {
      const outcome = verdicts?.[index]!.outcome
      if (outcome === 'accepted') return
      const retryDelayMs = outcome === undefined ? 0 : (RETRY_DELAY_MS[outcome] ?? Infinity)
      const isOversized = bodies[index]!.length > this.#context.maxItemBytes
      this.#context.unacceptedItems.markRejected(item, isOversized ? Infinity : retryDelayMs, now)
    })
  }

  /** Returns the time at which the next call is due if no event occurs. */
  writeDueFrames(now: number): number {
    const { log, unacceptedItems, redundancy } = this.#context
    redundancy.adjustParameters(now)
    this.#runMaintenance(now)
    // Timeouts are processed first, as a pull that failed on one link may now be due on any other link.
    this.#filteringSenders.length = 0
    for (const link of this.#links.values()) {
      link.expirePulls(now)
      if (link.sender.minPriority > -Infinity) this.#filteringSenders.push(link.sender)
    }
    const nextExpiry = Math.min(log.nextExpiry, unacceptedItems.nextExpiry)
    let dueAt = Math.max(nextExpiry, this.#maintainedAt + MAINTENANCE_INTERVAL_MS)
    for (const link of this.#links.values()) dueAt = Math.min(dueAt, link.writeOffer(now), link.writeDemand(now))
    if (!this.#isDeferring || this.#context.health.isStable) return dueAt
    // A pull has just started, so the other peers get their demands in another call.
    this.#assignPeerRoles(now)
    return now
  }

  #recordForwarding(item: RelayItem, bodyBytes: number, now: number): void {
    const { labelAllocator, health } = this.#context
    health.recordItem(now)
    this.#floodBudget.recordItem()
    item.isFlooded =
      labelAllocator.takeIsNew(item.label) &&
      bodyBytes <= this.#maxFloodBytes &&
      this.#floodBudget.tryCharge(this.#links.size)
  }

  #runMaintenance(now: number): void {
    if (now < this.#maintainedAt + MAINTENANCE_INTERVAL_MS) return
    this.#maintainedAt = now
    this.#context.log.expire(now)
    this.#context.unacceptedItems.expire(now)
    if (this.counts.forwarded === this.#lastForwardedCount) return
    this.#lastForwardedCount = this.counts.forwarded
    this.#assignPeerRoles(now)
    for (const { receiver } of this.#links.values()) receiver?.routes.decayWinCount(WIN_COUNT_DECAY)
  }

  /** The peers with the most recent wins push the labels that have no score yet, and are the backup peers. */
  #assignPeerRoles(now: number): void {
    const { redundancy, health, announceDelayMs } = this.#context
    this.#isDeferring = health.isStable && announceDelayMs > 0
    const candidates = [...this.#links.values()].flatMap(({ receiver, suspicion }) =>
      receiver === undefined ? [] : { receiver, score: suspicion.isSuspect(now) ? -1 : receiver.routes.winCount }
    )
    candidates
      .sort((a, b) => b.score - a.score)
      .forEach(({ receiver }, rank) => {
        receiver.routes.setDefaultRoutes(rank < redundancy.defaultPusherCount, now)
        receiver.setMaxDeferral(this.#isDeferring ? getMaxDeferralMs(rank, announceDelayMs) : 0, now)
      })
  }
}
