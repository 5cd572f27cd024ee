import { ImportBatchSizer } from './import-batch-sizer.js'
import type { SchedulerAction, SyncRequest } from './actions.js'
import type { SyncPeer } from './sync-peer.js'
import type { Head, Report } from '@chainmesh/core'

// If all candidates stall, the local link is the likely cause, so each gets this many timeouts instead of one.
const MAX_STALL_COUNT = 3

// The request size for ranking peers, large enough that bandwidth outweighs latency.
const RANKING_BYTES = 256 * 1024

/** The node manager's estimate of how long `peer` takes to deliver `bytes`. */
export type GetExpectedMs = (peer: string, bytes: number) => number

/** The peers that have a chain, and the pending actions for them. */
export class SyncPeerRegistry {
  readonly peersById = new Map<string, SyncPeer>()
  readonly actions: SchedulerAction[] = []
  /** Outlasts the rounds, as it describes the local chain. */
  readonly batchSizer: ImportBatchSizer = new ImportBatchSizer()
  readonly minimumWeight: bigint
  /** Whether a round needs a `BranchProof`. */
  readonly needsProof: boolean
  /** Whether a claim must first be compared with excluded blocks. */
  hasExclusions: boolean = false
  /** While it is set, no claim is followed. */
  isPaused: boolean = false
  localHead: Head
  readonly #getExpectedMs: GetExpectedMs

  constructor(localHead: Head, getExpectedMs: GetExpectedMs, minimumWeight: bigint = 0n, needsProof: boolean = false) {
    this.minimumWeight = minimumWeight
    this.needsProof = needsProof
    this.localHead = localHead
    this.#getExpectedMs = getExpectedMs
  }

  get peers(): SyncPeer[] {
    return [...this.peersById.values()]
  }

  /** Returns the peers that are available for a request, fastest first. */
  getAvailablePeers(now: number): SyncPeer[] {
    return this.#sortByExpectedMs(
      this.peers.filter(peer => !peer.requestBackoff.isActive(now) && peer.queue.hasCapacity(now))
    )
  }

  getCandidates(now: number): SyncPeer[] {
    return this.isPaused ? [] : this.peers.filter(peer => peer.isCandidate(this.localHead, now))
  }

  /**
   * Orders by fewest failed claims, then by weight, so that no number of known malicious peers can starve an honest
   * one.
   */
  selectBestClaimant(now: number, filter: (peer: SyncPeer) => boolean = () => true): SyncPeer | undefined {
    return this.#sortByExpectedMs(this.getEligibleClaimants(now).filter(filter)).sort(
      (leftPeer, rightPeer) =>
        leftPeer.claimBackoff.failureCount - rightPeer.claimBackoff.failureCount ||
        Number(rightPeer.head.weight - leftPeer.head.weight)
    )[0]
  }

  /** A new peer id has no failed claims, but it starts last in this order. */
  selectLongestWaiting(now: number): SyncPeer | undefined {
    return this.getEligibleClaimants(now)
      .filter(this.isDownloadable)
      .sort((a, b) => a.waitingSince - b.waitingSince)[0]
  }

  /** Whether `peer` has disconnected or timed out. */
  isUnresponsive(peer: SyncPeer, now: number): boolean {
    if (this.peersById.get(peer.id) !== peer) return true
    const { stallCount, hasTimedOut } = peer.queue
    return (
      stallCount >= MAX_STALL_COUNT ||
      (hasTimedOut && this.getCandidates(now).some(otherPeer => !otherPeer.queue.hasTimedOut))
    )
  }

  sendRequest(peer: SyncPeer, request: SyncRequest, now: number): void {
    peer.queue.add(request, now)
    this.actions.push({ type: 'request', request })
    this.reportPeer(peer.id, { type: 'asked' })
  }

  cancelRequests(peer: SyncPeer, requests: SyncRequest[]): void {
    for (const request of requests.toReversed()) {
      peer.queue.delete(request)
      this.actions.push({ type: 'cancel', request })
    }
  }

  reportPeer(peer: string, report: Report): void {
    this.actions.push({ type: 'report', peer, report })
  }

  readonly isDownloadable = (peer: SyncPeer): boolean => !this.needsProof || peer.proof !== undefined

  getEligibleClaimants(now: number): SyncPeer[] {
    return this.getCandidates(now).filter(
      peer =>
        (peer.isProbed || !this.hasExclusions) &&
        !peer.claimBackoff.isActive(now) &&
        !peer.requestBackoff.isActive(now) &&
        now >= (peer.localFailure?.retryAt ?? now)
    )
  }

  #sortByExpectedMs(peers: SyncPeer[]): SyncPeer[] {
    return peers
      .map(peer => ({ peer, expectedMs: this.#getExpectedMs(peer.id, RANKING_BYTES) }))
      .sort((a, b) => a.expectedMs - b.expectedMs)
      .map(({ peer }) => peer)
  }
}
