import { ABSENT } from './item-log.js'
import { MIN_PULL_DELAY_MS } from './redundancy-controller.js'
import { MAX_DEFERRAL_MS } from './wire.js'
import type { ItemLog } from './item-log.js'
import type { RouteHealth } from './route-health.js'

// In units of `announceDelayMs`. A pause in the accepted items ends a deferral, as a failed route may be its cause.
const MAX_PAUSE_DELAYS = 4

// With this many announcements, a frame's fixed cost is small, so a higher load shortens the deferral.
const FULL_BATCH_COUNT = 32

// A peer that revokes a deferral is repairing its routes, for about this many items.
const REPAIR_ITEM_COUNT = 64

// In units of `announceDelayMs`: the deferral of the peer that is the backup only for the second-ranked peer's routes.
const FIRST_PEER_DELAYS = 5

/**
 * Returns the deferral that a receiver with working routes allows the peer of this `rank` by race wins. The first peer
 * has the most routes, so the second is the prompt backup: its extra delay replaces the wait for a push.
 */
export function getMaxDeferralMs(rank: number, announceDelayMs: number): number {
  const deferralsMs = [FIRST_PEER_DELAYS * announceDelayMs, announceDelayMs + MIN_PULL_DELAY_MS]
  return Math.ceil(Math.min(deferralsMs[rank] ?? Infinity, MAX_DEFERRAL_MS))
}

export interface AnnouncementScheduleInit {
  readonly log: ItemLog
  readonly health: RouteHealth
  announceDelayMs: number
}

/** Decides when the announcements for one peer need an offer of their own. */
export class AnnouncementSchedule {
  /** The serial of the latest large item, which is announced immediately. */
  lastLargeSerial: number = ABSENT
  /** The serial of the latest item that was pulled. Its route has failed, so it is probably late for the peer too. */
  lastPulledSerial: number = ABSENT
  lastOfferAt: number = -Infinity
  #maxDeferralMs: number = 0
  /** The items before this serial are announced as if they had been pulled. */
  #repairEndSerial: number = ABSENT
  readonly #init: AnnouncementScheduleInit

  constructor(init: AnnouncementScheduleInit) {
    this.#init = init
  }

  get isDeferring(): boolean {
    return this.#maxDeferralMs > 0 && this.#init.health.isStable
  }

  /** Applies the peer's `Demand.maxDeferralMs`. */
  setMaxDeferral(maxDeferralMs: number): void {
    const isRevoked = maxDeferralMs === 0 && this.#maxDeferralMs > 0
    this.#repairEndSerial = isRevoked ? this.#init.log.endSerial + REPAIR_ITEM_COUNT : ABSENT
    this.#maxDeferralMs = Math.min(maxDeferralMs, MAX_DEFERRAL_MS)
  }

  /** Returns the time at which the items from `firstSerial` on must be announced. */
  getDueAt(firstSerial: number): number {
    const { log, announceDelayMs } = this.#init
    if (this.lastLargeSerial >= firstSerial || firstSerial < log.startSerial) return 0
    const acceptedAt = log.getAcceptedAt(firstSerial)
    // An urgent announcement waits only for the minimum interval between offers.
    const isUrgent = this.lastPulledSerial >= firstSerial || firstSerial < this.#repairEndSerial
    if (isUrgent) return Math.min(acceptedAt, this.lastOfferAt) + announceDelayMs
    const promptAt = acceptedAt + announceDelayMs
    if (!this.isDeferring || log.endSerial - firstSerial >= FULL_BATCH_COUNT) return promptAt
    const pauseEndsAt = log.getAcceptedAt(log.endSerial - 1) + MAX_PAUSE_DELAYS * announceDelayMs
    return Math.max(promptAt, Math.min(pauseEndsAt, acceptedAt + this.#maxDeferralMs))
  }
}
