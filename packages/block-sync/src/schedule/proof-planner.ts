import { equalBytes } from '@chainmesh/core'
import { CHECKPOINT_INTERVAL } from './download-task.js'
import { isCoveredByRound } from './sync-round.js'
import type { ProofJob } from './actions.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'
import type { SyncRound } from './sync-round.js'

// One proof suffices for equal claims. As it may be slow, a further one starts after a delay: `minMs` if none has verified
// a header, or else `perProofMs` for each that has.
const DUPLICATE_PROOF_DELAY = { minMs: 1000, perProofMs: 2000, maxMs: 8000 }

// How long a claim that only blocks can prove waits for the claims that headers can prove.
const CAPABLE_PEER_WAIT_MS = 10_000

// A peer that abandons its headers waits about ten times as long as they took to verify, and twice that on each repeat.
const DELAY_PER_DISCARDED_HEADER_MS = 0.2
const MAX_DISCARD_DELAY_MS = 3_600_000

// Those delays outlast a reconnection, for this many peers.
const MAX_DELAYED_PEERS = 1024

// On a slow link one block can outlast the deadline, so each failure doubles it, up to this many times.
const MAX_TIMEOUT_DOUBLINGS = 5

/**
 * Decides whose claims are being proven from headers. Proofs run beside each other and beside the download, so that a
 * false claim delays no other.
 */
export class ProofPlanner {
  readonly #registry: SyncPeerRegistry
  readonly #jobsByPeer = new Map<SyncPeer, ProofJob>()
  readonly #delaysByPeerId = new Map<string, { retryAt: number; discardCount: number }>()

  constructor(registry: SyncPeerRegistry) {
    this.#registry = registry
  }

  get jobs(): ProofJob[] {
    return [...this.#jobsByPeer.values()]
  }

  dropOutdatedProofs(): void {
    for (const peer of this.#registry.peers) if (this.#isProofOutdated(peer)) peer.proof = undefined
  }

  runTick(round: SyncRound | undefined, now: number): void {
    const registry = this.#registry
    const { localHead, minimumWeight } = registry
    const capablePeers = registry.peers.filter(
      peer => peer.servesHeaders && peer.isCredible && peer.head.weight >= minimumWeight
    )
    const isThrottled = capablePeers.some(peer => peer === round?.claimant || peer.head.weight <= localHead.weight)

    for (const [peer, job] of this.#jobsByPeer) {
      job.isThrottled = isThrottled && !job.hasCapability
      const isRedundant =
        round !== undefined &&
        (job.claim.weight <= round.target.weight || equalBytes(peer.head.hash, round.claimant.head.hash)) &&
        isCoveredByRound(peer, round)
      if (
        job.isCancelled ||
        (registry.peersById.get(peer.id) === peer && peer.isCandidate(localHead, now) && !isRedundant)
      )
        continue
      // The job is retained until it ends, as two jobs must not extend one peer's branch at once.
      job.isCancelled = true
      registry.actions.push({ type: 'cancel-check', check: job })
    }

    const hasCapableClaim = capablePeers.some(peer => peer.isCandidate(localHead, now))
    for (const peer of registry.getEligibleClaimants(now).sort((a, b) => a.waitingSince - b.waitingSince)) {
      if (peer.proof !== undefined || (round !== undefined && isCoveredByRound(peer, round))) continue
      if (now < (this.#delaysByPeerId.get(peer.id)?.retryAt ?? now) || this.#hasRecentJob(peer, now)) continue
      const isCostly = !peer.servesHeaders && peer.head.height - localHead.height > CHECKPOINT_INTERVAL
      if (isCostly && hasCapableClaim && now - peer.dueAt < CAPABLE_PEER_WAIT_MS) continue
      this.#startJob(peer, isThrottled && !peer.servesHeaders, now)
    }
  }

  /** Returns the job's peer, unless the job was cancelled or the peer has left. */
  completeJob(job: ProofJob, discardedCount: number, now: number): SyncPeer | undefined {
    const [peer] = this.#jobsByPeer.entries().find(([, otherJob]) => otherJob === job)!
    this.#jobsByPeer.delete(peer)
    if (discardedCount > 0) this.#delayPeer(peer.id, discardedCount, now)
    return job.isCancelled || this.#registry.peersById.get(peer.id) !== peer ? undefined : peer
  }

  /** A proof without commitments holds only for a branch that extends the head. */
  #isProofOutdated({ proof }: SyncPeer): boolean {
    if (proof === undefined) return false
    const { weight, hash } = this.#registry.localHead
    return proof.target.weight <= weight || (proof.commitments === undefined && !equalBytes(proof.ancestor.hash, hash))
  }

  #hasRecentJob({ id, head, servesHeaders }: SyncPeer, now: number): boolean {
    if (this.jobs.some(({ peer }) => peer === id)) return true
    // On a growing chain, the current claims are compared too.
    const equalJobs = [...this.#jobsByPeer]
      .filter(([peer, { claim }]) => equalBytes(claim.hash, head.hash) || equalBytes(peer.head.hash, head.hash))
      .map(([, job]) => job)
      .filter(({ hasCapability }) => hasCapability || !servesHeaders)
    const { minMs, perProofMs, maxMs } = DUPLICATE_PROOF_DELAY
    const activeCount = equalJobs.filter(({ verifiedHeight }) => verifiedHeight > 0).length
    const delayMs = Math.min(Math.max(perProofMs * activeCount, minMs), maxMs)
    return equalJobs.some(({ startedAt }) => now - startedAt < delayMs)
  }

  #startJob(peer: SyncPeer, isThrottled: boolean, now: number): void {
    const { localHead, minimumWeight, actions } = this.#registry
    const failureCount = peer.requestBackoff.failureCount
    const job: ProofJob = {
      type: 'proof',
      peer: peer.id,
      claim: peer.head,
      localHead,
      minimumWeight,
      hasCapability: peer.servesHeaders,
      hasProvenConflict: peer.hasProvenConflict,
      timeoutFactor: 2 ** Math.min(failureCount, MAX_TIMEOUT_DOUBLINGS),
      startedAt: now,
      isThrottled,
      isCancelled: false,
      verifiedHeight: 0,
      hasOvertaken: false
    }
    this.#jobsByPeer.set(peer, job)
    actions.push({ type: 'check', check: job })
  }

  #delayPeer(id: string, discardedCount: number, now: number): void {
    const delays = this.#delaysByPeerId
    const discardCount = delays.get(id)?.discardCount ?? 0
    const delayMs = Math.min(discardedCount * DELAY_PER_DISCARDED_HEADER_MS * 2 ** discardCount, MAX_DISCARD_DELAY_MS)
    delays.delete(id)
    delays.set(id, { retryAt: now + delayMs, discardCount: discardCount + 1 })
    if (delays.size > MAX_DELAYED_PEERS) delays.delete(delays.keys().next().value!)
  }
}
