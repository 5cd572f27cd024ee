/**
 * The state machine that polls peers for their offers, and selects a verified snapshot. Each peer has one check at a
 * time, of its own best offer, so false offers delay no other peer's, and retain at most one candidate for each peer.
 */
import { Backoff } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import type { Offer } from './wire.js'
import type { SnapshotManifest } from '@chainmesh/core'

// Another peer is asked for the same manifest after this time, multiplied by the number of checks in progress.
const HEDGE_DELAY_MS = 1000

// A verified snapshot waits this long for a higher one, which takes about four round trips to list and check.
const SELECTION_DELAY_MS = 2000

// A verdict other than `invalid` may be temporary.
const RECHECK_DELAY_MS = 30_000

// Each entry costs a whole download, and gets its sender banned.
const MAX_REJECTED_IDS = 256

// After a failed request. The maximum is the longest wait for a peer that has recovered.
const PEER_BACKOFF = { initialMs: 500, maxMs: 30_000 }

/** A snapshot that the port has verified. */
export interface VerifiedSnapshot {
  id: string
  manifest: SnapshotManifest
  encoding: Uint8Array
  anchor: Uint8Array
  sender: string
}

export interface SearchGoal {
  localHeight: number
  pinnedId: string | undefined
  acceptsUnpinned: boolean
  pollIntervalMs: number
}

export type SearchAction = { type: 'poll'; peer: string } | { type: 'check'; peer: string; offer: Offer }

interface PeerState {
  /** Undefined until the first poll has ended. Highest first. */
  offers: Offer[] | undefined
  isPolling: boolean
  polledAt: number
  check: { offer: Offer; startedAt: number } | undefined
  /** The time until which each of `offers` is ignored. */
  ignoredUntil: Map<string, number>
  backoff: Backoff
  /** When the peer joined, or a download of its snapshot last failed. */
  waitingSince: number
}

export class OfferTracker {
  readonly #peers = new Map<string, PeerState>()
  readonly #candidates = new Map<string, { candidate: VerifiedSnapshot; verifiedAt: number }>()
  readonly #rejectedIds = new LRUCache<string, true>({ max: MAX_REJECTED_IDS })
  #hasDownloadFailed: boolean = false

  get candidates(): VerifiedSnapshot[] {
    return [...this.#candidates.values()].map(({ candidate }) => candidate)
  }

  /** Whether a peer's first poll, a check or a selection is pending. */
  get isBusy(): boolean {
    return this.#candidates.size > 0 || this.#hasPendingOffer(0)
  }

  removePeer(peer: string): void {
    this.#peers.delete(peer)
  }

  getHolders(id: string): string[] {
    return [...this.#peers].filter(([, { offers }]) => offers?.some(offer => offer.id === id)).map(([peer]) => peer)
  }

  /** `peers` are those that may have a snapshot above the local head, fastest first. */
  takeActions(peers: readonly string[], goal: SearchGoal, now: number): SearchAction[] {
    const actions: SearchAction[] = []
    const bestIds = new Set<string>()
    for (const peer of peers) {
      const state = this.#peers.getOrInsertComputed(peer, () => createPeerState(now))
      if (!state.isPolling && !state.backoff.isActive(now) && now - state.polledAt >= goal.pollIntervalMs) {
        state.isPolling = true
        actions.push({ type: 'poll', peer })
      }
      const offer = this.#findBestOffer(state, goal, now)
      if (offer === undefined) continue
      bestIds.add(offer.id)
      if (state.check !== undefined || this.#candidates.has(offer.id) || now < this.#getHedgeAt(offer.id)) continue
      state.check = { offer, startedAt: now }
      actions.push({ type: 'check', peer, offer })
    }
    for (const [id, { candidate }] of this.#candidates)
      if (!bestIds.has(id) || candidate.manifest.height <= goal.localHeight) this.#candidates.delete(id)
    return actions
  }

  /** `offers` is undefined if the request failed. */
  onPolled(peer: string, offers: Offer[] | undefined, now: number): void {
    const state = this.#peers.get(peer)
    if (state === undefined) return
    state.isPolling = false
    if (offers === undefined) return this.suspendPeer(peer, now)
    state.polledAt = now
    state.offers = offers.toSorted((a, b) => b.height - a.height)
    for (const id of state.ignoredUntil.keys())
      if (!offers.some(offer => offer.id === id)) state.ignoredUntil.delete(id)
  }

  onChecked(peer: string, result: VerifiedSnapshot | 'rejected' | 'unavailable', now: number): void {
    const state = this.#peers.get(peer)
    if (state?.check === undefined) return
    const { id } = state.check.offer
    state.check = undefined
    if (result === 'unavailable') this.suspendPeer(peer, now)
    else if (result === 'rejected') state.ignoredUntil.set(id, now + RECHECK_DELAY_MS)
    else this.#candidates.getOrInsert(result.id, { candidate: result, verifiedAt: now })
  }

  /** Discards the peer's offers, and polls it again after a back-off. */
  suspendPeer(peer: string, now: number): void {
    const state = this.#peers.get(peer)
    if (state === undefined) return
    state.offers = []
    state.polledAt = -Infinity
    state.backoff.recordFailure(now)
  }

  recordDelivery(peer: string): void {
    this.#peers.get(peer)?.backoff.recordSuccess()
  }

  /** The download was too slow, or with `isRejected` its state is invalid. */
  recordDownloadFailure(id: string, isRejected: boolean, now: number): void {
    this.#hasDownloadFailed = true
    for (const peer of this.getHolders(id)) this.#peers.get(peer)!.waitingSince = now
    if (!isRejected) return
    this.#rejectedIds.set(id, true)
    this.#candidates.delete(id)
  }

  /**
   * Returns the pinned snapshot, or else the highest. After a failed download it returns that of the peer which has
   * waited longest, so that new identities cannot occupy every attempt.
   */
  selectCandidate(pinnedId: string | undefined, now: number): VerifiedSnapshot | undefined {
    if (pinnedId !== undefined && this.#candidates.has(pinnedId)) return this.#candidates.get(pinnedId)!.candidate
    const getWaitingSince = ({ id }: VerifiedSnapshot): number =>
      this.#hasDownloadFailed ? Math.min(...this.getHolders(id).map(peer => this.#peers.get(peer)!.waitingSince)) : 0
    const [best] = this.candidates.sort(
      (a, b) => getWaitingSince(a) - getWaitingSince(b) || b.manifest.height - a.manifest.height
    )
    if (best === undefined) return undefined
    const firstVerifiedAt = Math.min(...this.#candidates.values().map(({ verifiedAt }) => verifiedAt))
    return now - firstVerifiedAt < SELECTION_DELAY_MS && this.#hasPendingOffer(best.manifest.height) ? undefined : best
  }

  /** Whether a first poll is pending, or the check of an offer above `height`. */
  #hasPendingOffer(height: number): boolean {
    return this.#peers.values().some(({ offers, check }) => offers === undefined || (check?.offer.height ?? 0) > height)
  }

  #findBestOffer({ offers = [], ignoredUntil }: PeerState, goal: SearchGoal, now: number): Offer | undefined {
    const usableOffers = offers.filter(
      ({ id, height }) =>
        height > goal.localHeight && !this.#rejectedIds.has(id) && now >= (ignoredUntil.get(id) ?? now)
    )
    return usableOffers.find(({ id }) => id === goal.pinnedId) ?? (goal.acceptsUnpinned ? usableOffers[0] : undefined)
  }

  #getHedgeAt(id: string): number {
    const startTimes = [...this.#peers.values()].flatMap(({ check }) => (check?.offer.id === id ? check.startedAt : []))
    return Math.max(...startTimes) + HEDGE_DELAY_MS * startTimes.length
  }
}

function createPeerState(now: number): PeerState {
  return {
    offers: undefined,
    isPolling: false,
    polledAt: -Infinity,
    check: undefined,
    ignoredUntil: new Map(),
    backoff: new Backoff(PEER_BACKOFF),
    waitingSince: now
  }
}
