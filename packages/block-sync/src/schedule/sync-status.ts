import { equalBytes } from '@chainmesh/core'
import { evaluateClaims } from './claim-evaluator.js'
import { StalenessTracker } from './staleness-tracker.js'
import type { ProofJob } from './actions.js'
import type { HeadHistory } from './claim-evaluator.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'
import type { SyncReport } from '@chainmesh/node-state'

// The weight of the previous samples in the fraction of time spent importing.
const SMOOTHING_FACTOR = 0.95

export interface RoundProgress {
  /** Undefined between rounds. */
  claimant: SyncPeer | undefined
  hasMovedHead: boolean
  isImporting: boolean
  proofJobs: ProofJob[]
}

/** Derives from the claims and the download what block sync reports to the node state. */
export class SyncStatus {
  readonly staleness: StalenessTracker = new StalenessTracker()
  report: SyncReport = { claimCount: 0, syncing: false, networkHeight: undefined, isBlocked: false, bottleneck: '' }
  readonly headHistory: HeadHistory = { advancedAt: -Infinity, suppliedAt: -Infinity }
  /** The message of the exception that ended the last import. Safe to print. */
  importFailure: string | undefined
  readonly #registry: SyncPeerRegistry
  #importingFraction: number = 0

  constructor(registry: SyncPeerRegistry) {
    this.#registry = registry
  }

  update({ claimant, hasMovedHead, isImporting, proofJobs }: RoundProgress, now: number): void {
    const { localHead, minimumWeight, peersById } = this.#registry
    if (hasMovedHead) claimant!.mayBeExcluded = false
    const peers = this.#registry.peers.filter(peer => this.#hasVote(peer))
    // Such a head is known to be stale, however long the proof of a heavier one takes.
    if (localHead.weight < minimumWeight || this.#registry.isPaused) this.staleness.resetClaimBudget(now)
    const { majorityHeight, isLocalHeadConfirmed, unanimousHeight } = evaluateClaims(peers, this.headHistory, now)
    const claimants = peers.filter(peer => peer.isAhead(now) && peer.hasNextBlock(localHead))
    // A false claimant's round can import the blocks of honest peers, so those at the local head may outvote it.
    const levelPeerCount = peers.filter(({ head }) => equalBytes(head.hash, localHead.hash)).length
    const isOutvoted = !isImporting && levelPeerCount >= claimants.length
    const isRoundProven = (hasMovedHead && !isOutvoted) || this.importFailure !== undefined
    const provenPeers = claimants.filter(peer => peer.isProvenAhead(now) || (peer === claimant && isRoundProven))
    const isCounted = (peer: SyncPeer): boolean =>
      provenPeers.includes(peer) ||
      (peer.isCredible && (majorityHeight !== undefined || (peer.localFailure === undefined && !isOutvoted)))
    const heights = claimants.filter(isCounted).map(({ head }) => head.height)
    const isMajorityAhead = 2 * claimants.length > peers.length
    this.staleness.updateClaims(
      {
        claimedHeight: heights.length === 0 ? undefined : Math.max(...heights),
        isSupported: provenPeers.length > 0 || majorityHeight !== undefined,
        localHeight: localHead.height,
        isMajorityAhead,
        isImporting: isImporting || (isMajorityAhead && proofJobs.some(({ hasOvertaken }) => hasOvertaken))
      },
      now
    )
    const { targetHeight } = this.staleness
    const supportedHeights = provenPeers.map(({ head }) => head.height)
    if (majorityHeight !== undefined && (targetHeight !== undefined || !isLocalHeadConfirmed))
      supportedHeights.push(majorityHeight)
    const networkHeight =
      supportedHeights.length > 0
        ? Math.max(...supportedHeights)
        : targetHeight === undefined
          ? unanimousHeight
          : Math.min(...heights)
    if (networkHeight === undefined) this.importFailure = undefined
    this.#importingFraction = this.#importingFraction * SMOOTHING_FACTOR + Number(isImporting) * (1 - SMOOTHING_FACTOR)
    this.report = {
      claimCount: peersById.size,
      syncing: targetHeight !== undefined,
      networkHeight,
      isBlocked: this.importFailure !== undefined || claimants.length === 0,
      bottleneck:
        networkHeight === undefined
          ? (findLocalFailure(claimants) ?? this.#describeExclusion())
          : this.#findBottleneck(claimants, claimant === undefined ? proofJobs : [])
    }
  }

  /** A claim says nothing about the network's head if it is below the minimum weight, or may be on an excluded branch. */
  #hasVote(peer: SyncPeer): boolean {
    const { minimumWeight, hasExclusions } = this.#registry
    const isUnprobed = hasExclusions && !peer.isProbed && peer.dueAt < Infinity
    return peer.head.weight >= minimumWeight && peer.exclusion === undefined && !peer.mayBeExcluded && !isUnprobed
  }

  #describeExclusion(): string {
    const height = this.#registry.peers.find(peer => peer.exclusion !== undefined)?.exclusion!.block.height
    return height === undefined ? '' : `a decision of this node excludes its block at height ${height}`
  }

  #findBottleneck(claimants: SyncPeer[], proofJobs: ProofJob[]): string {
    if (this.importFailure !== undefined) return `the local chain fails: ${this.importFailure}`
    if (claimants.length === 0)
      return `its peers have pruned the block at height ${this.#registry.localHead.height + 1}`
    const localFailure = findLocalFailure(claimants)
    if (localFailure !== undefined) return localFailure
    if (proofJobs.length > 0)
      return `headers are being verified, up to height ${Math.max(...proofJobs.map(job => job.verifiedHeight))} so far`
    return this.#importingFraction > 1 / 2
      ? 'the local chain imports blocks too slowly'
      : 'blocks arrive too slowly, or not at all: check the network connection'
  }
}

function findLocalFailure(claimants: SyncPeer[]): string | undefined {
  return claimants.find(peer => peer.localFailure !== undefined)?.localFailure?.reason
}
