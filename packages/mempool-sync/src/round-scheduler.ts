/**
 * Stores each peer's latest digest, and selects the peer of the next round. On a busy network digests always differ,
 * because nodes settle transactions at different times. So a difference only queues the peer. The queue is
 * rate-limited, and a peer whose rounds make no progress is backed off exponentially.
 */
import { equalBytes, fromKey, keyOf, TokenBucket } from '@chainmesh/core'
import { getBackoffMs } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { getDigestCount } from './wire.js'

// One round with a pool of 200,000 transactions every five seconds, which is about 1% of a core.
const IDS_PER_SECOND = 40_000
const BURST_IDS = 200_000

// The minimum cost of a round, for its messages.
const MIN_ROUND_IDS = 4000

// The minimum interval between the starts of concurrent rounds, in which one usually fetches the transactions that the
// next would.
const ROUND_STAGGER_MS = 1000
const MAX_CONCURRENT_ROUNDS = 8

// The higher cap applies while the peer's digest is unchanged since the last round.
const MAX_BACKOFF_MS = 30_000
const MAX_UNCHANGED_BACKOFF_MS = 10 * 60_000

// Far above the connection limit of a node.
const MAX_CACHED_DIGESTS = 1024

export type RoundOutcome = 'progress' | 'no-progress' | 'failed' | 'faulty'

interface RoundPeerState {
  digest: Uint8Array | undefined
  hasChanged: boolean
  differsSince: number
  /** There is evidence of missing transactions besides the digest: the peer just joined, or set `missed`. */
  isUrgent: boolean
  startedAt: number | undefined
  endedAt: number
  /** The rounds since the digests were last equal, counted from the last round that made progress. */
  backoffCount: number
  hasFailed: boolean
  /** The peer violated the protocol, so its digest is not cached after it leaves. */
  isFaulty?: boolean
}

export class RoundScheduler {
  readonly #intervalMs: number
  readonly #peerStates = new Map<string, RoundPeerState>()
  /**
   * The digests of disconnected peers. A peer that did not notice the disconnect does not send its digest again. They
   * are stored as strings, because the bytes would retain their receive buffer.
   */
  readonly #lastDigests = new LRUCache<string, string>({ max: MAX_CACHED_DIGESTS })
  // Separate buckets, so that peers that falsely set `missed` cannot starve routine rounds.
  readonly #routineTokens: TokenBucket
  readonly #urgentTokens: TokenBucket

  constructor(intervalMs: number, now: number) {
    this.#intervalMs = intervalMs
    this.#routineTokens = new TokenBucket(IDS_PER_SECOND, BURST_IDS, now)
    this.#urgentTokens = new TokenBucket(IDS_PER_SECOND, BURST_IDS, now)
  }

  addPeer(peer: string): void {
    const lastDigest = this.#lastDigests.get(peer)
    const digest = lastDigest === undefined ? undefined : fromKey(lastDigest)
    this.#peerStates.set(peer, {
      digest,
      hasChanged: false,
      differsSince: Infinity,
      isUrgent: true,
      startedAt: undefined,
      endedAt: -Infinity,
      backoffCount: 0,
      hasFailed: false
    })
  }

  removePeer(peer: string): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState?.digest === undefined || peerState.isFaulty === true) this.#lastDigests.delete(peer)
    else this.#lastDigests.set(peer, keyOf(peerState.digest))
    this.#peerStates.delete(peer)
  }

  recordDigest(peer: string, digest: Uint8Array, hasMissed: boolean): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState === undefined) return
    peerState.hasChanged ||= peerState.digest === undefined || !equalBytes(peerState.digest, digest)
    peerState.digest = digest
    peerState.isUrgent ||= hasMissed
  }

  markAllUrgent(): void {
    for (const peerState of this.#peerStates.values()) peerState.isUrgent = true
  }

  /**
   * A local change may have altered the outcome of a round, so the lower cap on the back-off applies. Returns whether
   * any peer's digest differs.
   */
  markAllChanged(): boolean {
    for (const peerState of this.#peerStates.values()) peerState.hasChanged = true
    return this.#peerStates.values().some(({ differsSince }) => differsSince !== Infinity)
  }

  /** Returns the peer whose round starts now, or else the time to call again. Call `onRoundEnded` after each round. */
  startNextRound(localDigest: Uint8Array, now: number): string | number {
    const peerStates = [...this.#peerStates]
    const startTimes = peerStates.flatMap(([, { startedAt }]) => startedAt ?? [])
    const freeAt = startTimes.length >= MAX_CONCURRENT_ROUNDS ? Infinity : Math.max(...startTimes) + ROUND_STAGGER_MS
    const getRefilledAt = (bucket: TokenBucket): number => now + Math.ceil(bucket.getDelayMs(0, now))
    let nextAt = Infinity
    // Least recently served first.
    peerStates.sort(([, a], [, b]) => Math.max(a.endedAt, 0) - Math.max(b.endedAt, 0))
    for (const [, peerState] of peerStates) this.#compareDigests(peerState, localDigest, now)
    for (const bucket of [this.#urgentTokens, this.#routineTokens]) {
      for (const [peer, peerState] of peerStates) {
        if (peerState.differsSince === Infinity || peerState.startedAt !== undefined) continue
        const dueAt = Math.max(
          freeAt,
          getRefilledAt(bucket),
          bucket === this.#urgentTokens ? this.#getUrgentDueAt(peerState) : this.#getRoutineDueAt(peerState)
        )
        nextAt = Math.min(nextAt, dueAt)
        if (dueAt > now) continue
        bucket.charge(Math.max(MIN_ROUND_IDS, getDigestCount(localDigest)), now)
        Object.assign(peerState, { startedAt: now, isUrgent: false, hasChanged: false })
        return peer
      }
    }
    return nextAt
  }

  onRoundEnded(peer: string, outcome: RoundOutcome, now: number): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState === undefined) return
    peerState.isFaulty ||= outcome === 'faulty'
    Object.assign(peerState, {
      startedAt: undefined,
      endedAt: now,
      backoffCount: outcome === 'progress' ? 1 : peerState.backoffCount + 1,
      hasFailed: outcome === 'failed' || outcome === 'faulty'
    })
  }

  #compareDigests(peerState: RoundPeerState, localDigest: Uint8Array, now: number): void {
    if (peerState.digest === undefined) return
    if (getDigestCount(peerState.digest) > 0 && !equalBytes(peerState.digest, localDigest))
      peerState.differsSince = Math.min(peerState.differsSince, now)
    else Object.assign(peerState, { differsSince: Infinity, isUrgent: false, backoffCount: 0 })
  }

  #getUrgentDueAt({ isUrgent, hasFailed, endedAt }: RoundPeerState): number {
    return isUrgent && !hasFailed ? endedAt + this.#intervalMs : Infinity
  }

  /**
   * Waits for the peer's next digest, because most differences are a block or transaction that is still propagating.
   */
  #getRoutineDueAt({ differsSince, endedAt, backoffCount, hasChanged, hasFailed }: RoundPeerState): number {
    const initialMs = this.#intervalMs
    const maxMs = hasChanged || hasFailed ? MAX_BACKOFF_MS : Math.max(initialMs, MAX_UNCHANGED_BACKOFF_MS)
    const backoffMs = backoffCount === 0 ? 0 : getBackoffMs({ initialMs, maxMs }, backoffCount)
    return Math.max(differsSince + 1.5 * initialMs, endedAt + backoffMs)
  }
}
