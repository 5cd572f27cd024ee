import { equalBytes } from '@chainmesh/core'
import { Backoff } from '@chainmesh/core/internal'
import { PeerRequestQueue } from './request-timeout-queue.js'
import { CHECKPOINT_INTERVAL } from './download-task.js'
import type { Checkpoint } from '../wire.js'
import type { BranchProof, ExcludedBlock } from './actions.js'
import type { ChainBlock, Head } from '@chainmesh/core'

// A reorganisation can cause one failed claim. After more, the peer's claims no longer set `syncing`.
const MAX_CREDIBLE_FAILURES = 1

// A peer that lacks the branch is tried again when its head moves, but at most once in this interval.
const NOT_HELD_TTL_MS = 10_000

// A claim that took longer to reach shows that the local node lags, and not that one block was late.
const MIN_PROVEN_LAG_MS = 3000

// The proof holds for this multiple of that lag, which may grow that much before the next claim is reached.
const PROVEN_LAG_FACTOR = 4

// While the relay is delivering a claimed block, that is checked again at this interval.
const RELAY_CHECK_INTERVAL_MS = 250

// With a larger lead the node is not keeping up, so the claim must count towards its state, and sync takes over.
const MAX_RELAYED_LEAD = 3

/** A claim that the local head has not reached. */
export interface PendingClaim {
  readonly head: Head
  /** The end of the grace period. */
  readonly graceEndsAt: number
  /** The time from which the claim is acted on. */
  dueAt: number
}

/** Whether the relay is making progress on the claimed block. */
export type IsRelayDelivering = (peer: string, claim: PendingClaim) => boolean

export interface SyncPeerInit {
  timeoutMs: number
  relayGraceMs: number
  /** A lighter claim is ignored. */
  minimumWeight?: bigint | undefined
}

/** Block sync's state for one peer: its claimed head, its back-offs and its pending requests. */
export class SyncPeer {
  readonly id: string
  readonly queue: PeerRequestQueue
  /** Applies after a failed request. While it is active, the peer gets no requests. */
  readonly requestBackoff = new Backoff({ initialMs: 250, maxMs: 30_000 })
  /** Applies after a failed claim. While it is active, the peer starts no round, but still serves blocks. */
  readonly claimBackoff = new Backoff({ initialMs: 500, maxMs: 60_000 })
  head: Head
  /** The time at which the peer connected, or its last round ended. */
  waitingSince: number
  /** The last imported block of its branch, when its time slice expired. */
  resumeFrom: Checkpoint | undefined
  /** The number of consecutive time slices that expired without a block. */
  emptyTimeSliceCount: number = 0
  /** Whether it has supplied a longer branch that forks below the finalized height. */
  hasProvenConflict: boolean = false
  /** When the local chain last accepted a block from the peer. */
  suppliedAt: number = -Infinity
  /** The local cause that ended the last round for its branch. The peer starts no round before `retryAt`. */
  localFailure: { reason: string; retryAt: number } | undefined
  /** Whether the peer offers the `block-headers` capability. */
  servesHeaders: boolean = false
  /** Its proven branch, until a round starts for it. */
  proof: BranchProof | undefined
  /** Set while the branch of `headHash` contains a block that a local decision excludes. Its claims are then ignored. */
  exclusion: { block: ExcludedBlock; headHash: Uint8Array } | undefined
  /** Whether its pending claim has been compared with the excluded blocks. */
  isProbed: boolean = false
  /** Whether a local decision may be why the peer is ahead. Its claim then counts only once its blocks move the head. */
  mayBeExcluded: boolean = false
  readonly #minimumWeight: bigint
  readonly #relayGraceMs: number
  /** The oldest such claim. */
  #pendingClaim: PendingClaim | undefined
  /** Whether the claim before `#pendingClaim` was reached only after its grace period. */
  #wasOverdue: boolean = false
  #provenUntil: number = -Infinity
  #earlyBlockAt: number = -Infinity
  #notHeld: { height: number; at: number } | undefined

  constructor(id: string, head: Head, localHead: Head, now: number, init: SyncPeerInit) {
    this.id = id
    this.head = head
    this.waitingSince = now
    this.queue = new PeerRequestQueue(init.timeoutMs)
    this.#relayGraceMs = init.relayGraceMs
    this.#minimumWeight = init.minimumWeight ?? 0n
    // The relay does not deliver blocks from before the connection, so there is no grace period.
    if (head.weight > localHead.weight) this.#pendingClaim = { head, graceEndsAt: now, dueAt: now }
  }

  /** The time from which the claim can start a round, or `Infinity` if the peer is not ahead. */
  get dueAt(): number {
    return this.exclusion === undefined ? (this.#pendingClaim?.dueAt ?? Infinity) : Infinity
  }

  /** The highest block of the current branch that the peer may have. */
  get maxHeight(): number {
    return Math.min(this.head.height, (this.#notHeld?.height ?? Infinity) - 1)
  }

  get isCredible(): boolean {
    return this.claimBackoff.failureCount <= MAX_CREDIBLE_FAILURES
  }

  updateHead(head: Head, now: number): void {
    this.head = head
    if (this.#notHeld !== undefined && now - this.#notHeld.at >= NOT_HELD_TTL_MS) this.#notHeld = undefined
  }

  /** Call it before `compareWithLocalHead`, with the blocks that the local chain has just connected. */
  checkPendingClaim(connected: readonly ChainBlock[], now: number): void {
    const lagMs = now - this.dueAt
    if (lagMs < MIN_PROVEN_LAG_MS || connected.length === 0) return
    const { height, hash } = this.#pendingClaim!.head
    const block = connected[height - connected[0]!.height]
    if (block !== undefined && equalBytes(block.hash, hash)) this.#provenUntil = now + PROVEN_LAG_FACTOR * lagMs
  }

  /** Whether the peer is ahead, and its last claim proved true long after it was made. */
  isProvenAhead(now: number): boolean {
    return now < this.#provenUntil && this.isAhead(now)
  }

  /** A claim races the relayed block that it announces, so a small lead gets `relayGraceMs` to resolve by relay. */
  compareWithLocalHead(localHead: Head, now: number): void {
    if (
      this.#pendingClaim !== undefined &&
      equalBytes(this.#pendingClaim.head.hash, localHead.hash) &&
      this.#pendingClaim.head.weight === localHead.weight
    )
      this.claimBackoff.recordSuccess()
    if (this.head.weight <= localHead.weight || this.head.weight < this.#minimumWeight) {
      this.#pendingClaim = this.localFailure = undefined
      this.isProbed = this.mayBeExcluded = false
      this.#provenUntil = -Infinity
      return
    }
    if (this.#pendingClaim === undefined || this.#pendingClaim.head.weight <= localHead.weight) {
      const graceEndsAt = now + this.#relayGraceMs
      this.#wasOverdue = now >= this.dueAt
      this.#pendingClaim = { head: this.head, graceEndsAt, dueAt: graceEndsAt }
    }
    const shouldSkipGrace =
      this.head.height - localHead.height > CHECKPOINT_INTERVAL || now - this.#earlyBlockAt < this.#relayGraceMs
    if (shouldSkipGrace) this.#pendingClaim.dueAt = Math.min(this.#pendingClaim.dueAt, now)
  }

  /** Extends the grace period of a claim that is due, so that the block is not downloaded twice. */
  deferClaimToRelay(localHead: Head, isRelayDelivering: IsRelayDelivering, now: number): void {
    const claim = this.#pendingClaim
    if (claim === undefined || now < claim.dueAt || this.head.height - localHead.height > MAX_RELAYED_LEAD) return
    if (isRelayDelivering(this.id, claim)) claim.dueAt = now + RELAY_CHECK_INTERVAL_MS
  }

  /** The peer relayed a block with an unknown parent. The matching claim may arrive before or after this call. */
  recordEarlyBlock(localHead: Head, now: number): void {
    this.#earlyBlockAt = now
    this.compareWithLocalHead(localHead, now)
  }

  /** Whether the peer leads by more than the relay's delay. That holds until a claim is reached within its grace period. */
  isAhead(now: number): boolean {
    return now >= this.dueAt || (this.#wasOverdue && this.dueAt < Infinity)
  }

  /** Whether the peer is ahead, and has not pruned the next block. */
  isCandidate(localHead: Head, now: number): boolean {
    return now >= this.dueAt && this.hasNextBlock(localHead)
  }

  hasNextBlock(localHead: Head): boolean {
    return this.head.lowest <= localHead.height + 1
  }

  mayHaveBlock(height: number): boolean {
    return this.head.lowest <= height && height <= this.maxHeight
  }

  /** Records that the peer lacks the current branch from `height` up, which is not a fault. */
  recordNotHeld(height: number, now: number): void {
    this.#notHeld = { height: Math.min(height, this.#notHeld?.height ?? Infinity), at: now }
  }

  clearNotHeld(): void {
    this.#notHeld = undefined
  }
}
