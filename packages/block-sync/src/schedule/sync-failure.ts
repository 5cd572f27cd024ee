/** Attributes the failure of a round, and applies its back-off or penalty. */
import { equalBytes, printable } from '@chainmesh/core'
import type { SyncFailure } from './actions.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'
import type { Head, Verdict } from '@chainmesh/core'

// These refusals persist until the operator raises a limit.
const LIMIT_CODES = new Set(['SIDE_BRANCH_TOO_LARGE', 'TOO_LARGE'])

// Reorganisations can fail one or two claims of an honest peer. From this many consecutive failures, each is reported.
const REPORTED_CLAIM_FAILURES = 3

// The delay before a refused block is downloaded again is this multiple of the round's duration, which bounds the wasted
// bandwidth, within limits that let the node catch up soon after the refusal ends.
const REFUSAL_DELAY = { roundFactor: 4, minMs: 1000, maxMs: 5000 }

// A local limit or rule changes only with a restart, so a retry helps only if the peer has changed its branch.
const LOCAL_FAILURE_DELAY_MS = 60_000

// A peer that has pruned the fork point is useful again only after a reorganisation.
const PRUNED_DELAY_MS = 30_000

interface FailedRound {
  claimant: SyncPeer
  startedAt: number
}

/** Whether a local decision, such as `invalidate` or `setHead`, excludes the block. */
export function isExclusion(verdict: Verdict): boolean {
  return verdict.outcome === 'stored'
    ? verdict.isExcluded === true
    : verdict.outcome === 'refused' && verdict.code === 'INVALIDATED'
}

/** Attributes a verdict that ends a download. A refusal is the local chain's, unless an invalid ancestor caused it. */
export function classifyRejection(height: number, verdict: Verdict): Omit<SyncFailure, 'peer'> {
  const cause = 'reason' in verdict ? printable(String(verdict.reason)) : 'the parent is unknown'
  const reason = `the block at height ${height} was rejected: ${cause}`
  if (verdict.outcome !== 'refused' || verdict.code === 'BAD_ANCESTOR') return { fault: 'unproven', reason }
  return { fault: LIMIT_CODES.has(verdict.code) ? 'local' : 'temporary', reason }
}

/** A peer that has announced pruning `neededHeight` never claimed to serve it, so its failure is not penalised. */
export function excusePrunedPeer(failure: SyncFailure, peerHead: Head, neededHeight: number): SyncFailure {
  if (failure.fault !== 'unproven' || peerHead.lowest <= neededHeight) return failure
  const reason = `a peer's heavier branch forks below height ${peerHead.lowest}, and it has pruned the blocks there`
  return { peer: failure.peer, fault: 'pruned', reason }
}

export function recordSyncFailure(
  registry: SyncPeerRegistry,
  round: FailedRound,
  failure: SyncFailure,
  now: number
): void {
  const { peer, fault, reason } = failure
  if (fault === 'none') return
  if (fault === 'local' || fault === 'temporary') return recordLocalFailure(registry, round, failure, now)
  const syncPeer = registry.peersById.get(peer)
  if (fault === 'pruned') {
    if (syncPeer !== undefined) syncPeer.localFailure = { reason, retryAt: now + PRUNED_DELAY_MS }
    return
  }
  const claimBackoff = syncPeer?.claimBackoff
  claimBackoff?.recordFailure(now)
  if (fault === 'dishonest' || (claimBackoff?.failureCount ?? 0) >= REPORTED_CLAIM_FAILURES)
    registry.reportPeer(peer, { type: 'error', reason: `block-sync: ${reason}` })
}

/** No peer is penalised. All that claim the same head wait, as each would repeat the failure. */
function recordLocalFailure(
  registry: SyncPeerRegistry,
  { claimant, startedAt }: FailedRound,
  { peer, fault, reason }: SyncFailure,
  now: number
): void {
  const { roundFactor, minMs, maxMs } = REFUSAL_DELAY
  const delayMs =
    fault === 'local' ? LOCAL_FAILURE_DELAY_MS : Math.min(Math.max(roundFactor * (now - startedAt), minMs), maxMs)
  const supplier = registry.peersById.get(peer)
  if (supplier === undefined) return
  for (const otherPeer of registry.peers) {
    if (otherPeer !== claimant && !equalBytes(otherPeer.head.hash, supplier.head.hash)) continue
    // A malicious peer can copy an honest head, so the others wait no longer than for a refusal.
    const retryAt = now + (otherPeer === supplier ? delayMs : Math.min(delayMs, maxMs))
    otherPeer.localFailure = { reason, retryAt: Math.max(retryAt, otherPeer.localFailure?.retryAt ?? retryAt) }
  }
}
