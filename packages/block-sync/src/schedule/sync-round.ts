import { equalBytes } from '@chainmesh/core'
import { BranchDownload } from './branch-download.js'
import { ConflictProof } from './conflict-proof.js'
import { ExtensionDownload, ProvenDownload } from './proven-download.js'
import type { Checkpoint } from '../wire.js'
import type { BranchProof } from './actions.js'
import type { AncestorSearch } from './ancestor-search.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'
import type { Head } from '@chainmesh/core'

/** One attempt to reach a claimed head. */
export interface SyncRound {
  claimant: SyncPeer
  target: Head
  search: AncestorSearch
  startedAt: number
  /** Set if the chain has `headers`. */
  proof: BranchProof | undefined
  /** Set if the branch forks below the finalized height. Blocks up to this height prove the conflict. */
  proofHeight?: number
  download?: BranchDownload
}

export function createDownload(
  { claimant, target, proof, proofHeight }: SyncRound,
  ancestor: Checkpoint,
  registry: SyncPeerRegistry,
  maxBufferBytes: number,
  now: number
): BranchDownload {
  // A proof does not reach below its own ancestor.
  const start = proof !== undefined && ancestor.height <= proof.ancestor.height ? proof.ancestor : ancestor
  const parameters = [claimant, target, start, registry, maxBufferBytes, now] as const
  if (proof === undefined) return new (proofHeight === undefined ? BranchDownload : ConflictProof)(...parameters)
  const { commitments } = proof
  const { resumeFrom } = claimant
  // An extension starts at the head, and a proven download resumes only on the proven branch.
  const provenHash = resumeFrom && commitments?.getHash(resumeFrom.height)
  if (commitments === undefined || (provenHash !== undefined && !equalBytes(provenHash, resumeFrom!.hash)))
    claimant.resumeFrom = undefined
  return commitments === undefined
    ? new ExtensionDownload(...parameters)
    : new ProvenDownload(commitments, ...parameters)
}

/** Whether the peer may be on the round's branch, as far as the download has shown. */
export function isCoveredByRound(peer: SyncPeer, { claimant, download, target }: SyncRound): boolean {
  return peer === claimant || peer.maxHeight >= Math.min(download?.branch.nextNeededHeight ?? 0, target.height)
}

/** Whether headers have proven a heavier, conflicting branch, which has neither failed nor had a time slice. */
export function isOutweighed(round: SyncRound, registry: SyncPeerRegistry, now: number): boolean {
  const { proof, target } = round
  if (proof === undefined) return false
  const isHeavierBranch = (peer: SyncPeer): boolean =>
    peer.proof?.commitments !== undefined &&
    (peer.proof.target.weight > target.weight || proof.commitments === undefined) &&
    peer.claimBackoff.failureCount === 0 &&
    peer.resumeFrom === undefined &&
    !isCoveredByRound(peer, round)
  return registry.getEligibleClaimants(now).some(isHeavierBranch)
}
