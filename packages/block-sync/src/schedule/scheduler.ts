/**
 * Block sync's state machine, without I/O or timers. It receives events, and `runTick` returns the actions to execute.
 *
 * It works in rounds, while any peer claims a head heavier than the local one. A round selects the best claim, finds
 * the common ancestor (`ancestor-search.ts`), and downloads the branch from every peer that has it
 * (`branch-download.ts`). It ends when the local head is as heavy as the claim, or with a `SyncFailure`, which usually
 * starts a back-off for the responsible peer. After a failure, the claim that has waited longest is next, so that
 * malicious peers cannot occupy every round.
 *
 * If the chain has `headers`, a round starts only for a claim that they have proven (`proof-planner.ts`).
 */
import { equalBytes } from '@chainmesh/core'
import { AncestorSearch } from './ancestor-search.js'
import { TYPICAL_HASH_BYTES } from './branch-download.js'
import { ExclusionTracker } from './exclusion-tracker.js'
import { ProofPlanner } from './proof-planner.js'
import { ProvenDownload } from './proven-download.js'
import { excusePrunedPeer, recordSyncFailure } from './sync-failure.js'
import { SyncPeerRegistry } from './sync-peer-registry.js'
import { createDownload, isOutweighed } from './sync-round.js'
import { SyncStatus } from './sync-status.js'
import { SyncPeer } from './sync-peer.js'
import type { BlocksReply } from '../validate-reply.js'
import type {
  SchedulerAction,
  ImportBatch,
  BlocksRequest,
  HashesRequest,
  ProofJob,
  ProofResult,
  ResolveRequest,
  SyncRequest,
  SyncFailure
} from './actions.js'
import type { BranchDownload } from './branch-download.js'
import type { SyncRound } from './sync-round.js'
import type { Checkpoint } from '../wire.js'
import type { GetExpectedMs } from './sync-peer-registry.js'
import type { IsRelayDelivering, SyncPeerInit } from './sync-peer.js'
import type { ChainBlock, Head, Verdict } from '@chainmesh/core'

// The interval of deadline checks during a round, a fraction of the shortest deadline.
const TICK_MS = 50

// The tick interval between rounds, when a tick only detects back-off expiry. No back-off is shorter.
const IDLE_TICK_MS = 250

export interface SyncSchedulerInit extends SyncPeerInit {
  maxBufferBytes: number
  getExpectedMs: GetExpectedMs
  isRelayDelivering?: IsRelayDelivering
  /** Whether the chain has `headers`. */
  hasHeaders?: boolean
}

export class SyncScheduler {
  readonly status: SyncStatus
  readonly exclusions: ExclusionTracker
  readonly #proofs: ProofPlanner | undefined
  readonly #init: SyncSchedulerInit
  readonly #registry: SyncPeerRegistry
  #round: SyncRound | undefined
  /** Retained after its round ends, until its pending imports have completed. */
  #lastDownload: BranchDownload | undefined
  #hasLastRoundFailed: boolean = false

  constructor(localHead: Head, init: SyncSchedulerInit) {
    this.#init = init
    this.#registry = new SyncPeerRegistry(localHead, init.getExpectedMs, init.minimumWeight, init.hasHeaders)
    this.exclusions = new ExclusionTracker(this.#registry)
    this.#proofs = init.hasHeaders === true ? new ProofPlanner(this.#registry) : undefined
    this.status = new SyncStatus(this.#registry)
  }

  get bufferedBytes(): number {
    return this.#lastDownload?.branch.getBytesBelow(Infinity) ?? 0
  }

  get activePeerCount(): number {
    return this.#registry.peers.filter(({ queue }) => queue.requests.length > 0).length
  }

  /** Returns the time at which the next `runTick` is due if no event occurs. */
  getNextTickAt(now: number): number {
    if (this.#round !== undefined) return now + TICK_MS
    return Math.min(
      this.exclusions.getNextTickAt(now),
      ...this.#registry.peers.map(({ dueAt }) => (dueAt > now ? dueAt : now + IDLE_TICK_MS))
    )
  }

  /** Called when a peer connects, or its claimed head changes. */
  onPeerHead(id: string, head: Head, now: number, servesHeaders: boolean = false): void {
    const { peersById, localHead } = this.#registry
    const peer = peersById.get(id) ?? new SyncPeer(id, head, localHead, now, this.#init)
    peersById.set(id, peer)
    peer.servesHeaders = servesHeaders
    peer.updateHead(head, now)
    peer.compareWithLocalHead(localHead, now)
  }

  onEarlyBlock(id: string, now: number): void {
    this.#registry.peersById.get(id)?.recordEarlyBlock(this.#registry.localHead, now)
  }

  /** The local chain accepted a block from the peer, by any route. */
  onBlockAccepted(id: string, now: number): void {
    const peer = this.#registry.peersById.get(id)
    if (peer !== undefined) peer.suppliedAt = now
    this.status.headHistory.suppliedAt = now
  }

  onPeerLeft(id: string): void {
    const peer = this.#registry.peersById.get(id)
    if (peer !== undefined) this.#registry.cancelRequests(peer, peer.queue.requests)
    this.#registry.peersById.delete(id)
  }

  onLocalHead(localHead: Head, now: number, connected: readonly ChainBlock[] = []): void {
    if (localHead.weight > this.#registry.localHead.weight) this.status.headHistory.advancedAt = now
    // Outside an import, only a local decision makes the head lighter.
    const isDecision =
      localHead.weight < this.#registry.localHead.weight && this.#lastDownload?.imports.isIdle !== false
    this.#registry.localHead = localHead
    for (const peer of this.#registry.peersById.values()) {
      if (isDecision) peer.mayBeExcluded = true
      peer.checkPendingClaim(connected, now)
      peer.compareWithLocalHead(localHead, now)
    }
  }

  /** Imports are paused for a snapshot. The head that it leaves came from peers, and is no evidence against their claims. */
  setPaused(isPaused: boolean, now: number): void {
    this.#registry.isPaused = isPaused
    this.status.headHistory.suppliedAt = now
    if (isPaused && this.#round !== undefined) this.#endRound(this.#round, now)
  }

  /** Part of a reply has arrived. */
  onBytesReceived(id: string, bytes: number, now: number): void {
    this.#registry.peersById.get(id)?.queue.recordBytes(bytes, now)
  }

  /** The reply has arrived, and the local hashes are being read for comparison. */
  onLocalReadStarted(request: HashesRequest): void {
    this.#registry.peersById.get(request.peer)?.queue.locallyBlockedRequests.add(request)
  }

  /** `localHashes` are the local chain's hashes at the same heights. */
  onProbeReply(request: HashesRequest, remoteHashes: Uint8Array[], localHashes: Uint8Array[], now: number): void {
    if (this.#completeRequest(request, request.bytes, now) !== undefined)
      this.#round?.search.narrowRange(request.heights, remoteHashes, localHashes)
  }

  /** `localNextHash` is the local chain's hash at the first height that the reply adds. */
  onCheckpointsReply(
    request: HashesRequest,
    hashes: Uint8Array[],
    localNextHash: Uint8Array | undefined,
    now: number
  ): void {
    const completion = this.#completeRequest(request, request.bytes, now)
    if (completion !== undefined)
      this.#round?.download?.onHashesReply(completion.peer, request, hashes, localNextHash, now)
  }

  onBlocksReply(request: BlocksRequest, reply: BlocksReply, bytes: number, now: number): void {
    const completion = this.#completeRequest(request, bytes, now)
    if (completion === undefined) return
    const { peer, elapsedMs } = completion
    if (reply.type === 'blocks') {
      peer.queue.recordDelivery(bytes, elapsedMs)
      peer.requestBackoff.recordSuccess()
      this.#registry.reportPeer(peer.id, { type: 'delivered', bytes, elapsedMs })
    }
    this.#round?.download?.onBlocksReply(peer, request, reply, now)
  }

  /** The request failed, or its reply was invalid. The caller applies any penalty. */
  onRequestFailed(request: SyncRequest, now: number): void {
    this.#completeRequest(request, 0, now)?.peer.requestBackoff.recordFailure(now)
  }

  /** `verdicts` is empty if the local chain threw. */
  onImported(batch: ImportBatch, verdicts: Verdict[], now: number): void {
    this.#lastDownload!.onImported(batch, verdicts, now)
    if (verdicts.length === 0) this.status.staleness.resetClaimBudget(now)
    else if (verdicts[0]!.outcome !== 'early') this.status.importFailure = undefined
    const suppliers = batch.senders.filter((_, index) => verdicts[index]?.outcome === 'accepted')
    this.status.staleness.recordImportedBlocks(suppliers.length, now)
    for (const supplier of new Set(suppliers)) this.onBlockAccepted(supplier, now)
  }

  /** `result` is undefined if a request failed or the local chain threw. */
  onProofEnded(job: ProofJob, result: ProofResult | undefined, now: number): void {
    const claimant = this.#proofs!.completeJob(job, result?.type === 'failed' ? (result.discardedCount ?? 0) : 0, now)
    if (claimant === undefined) return
    if (result?.type !== 'proven') claimant.waitingSince = now
    if (result === undefined) return void claimant.requestBackoff.recordFailure(now)
    if (result.type === 'proven') return void (claimant.proof = result.proof)
    if (result.type === 'excluded') return this.exclusions.addExclusion(result.block, claimant, job.claim.hash, now)
    const failure = result.type === 'conflict' ? this.#reportConflict(claimant) : result.failure
    recordSyncFailure(this.#registry, { claimant, startedAt: job.startedAt }, failure, now)
  }

  onHashesResolved(request: ResolveRequest, hashes: Uint8Array[] | undefined, now: number): void {
    const download = this.#round?.download
    if (download instanceof ProvenDownload) download.onHashesResolved(request, hashes, now)
  }

  runTick(now: number): SchedulerAction[] {
    for (const { id, queue } of this.#registry.peers) {
      const reason = queue.checkTimeout(now)
      if (reason !== undefined) this.#registry.reportPeer(id, { type: 'timeout', reason: `block-sync: ${reason}` })
    }
    const { isRelayDelivering } = this.#init
    if (this.#round === undefined && isRelayDelivering !== undefined)
      for (const peer of this.#registry.peers) peer.deferClaimToRelay(this.#registry.localHead, isRelayDelivering, now)
    if (this.#round !== undefined) this.#advanceRound(this.#round, now)
    this.exclusions.runTick(now)
    this.#proofs?.dropOutdatedProofs()
    if (this.#round === undefined && this.#lastDownload?.imports.isIdle !== false) this.#startRound(now)
    this.#proofs?.runTick(this.#round, now)
    const hasMovedHead = this.#round?.download?.hasMovedHead === true
    const isImporting = this.#lastDownload?.imports.isIdle === false
    this.status.update(
      { claimant: this.#round?.claimant, hasMovedHead, isImporting, proofJobs: this.#proofs?.jobs ?? [] },
      now
    )
    return this.#registry.actions.splice(0)
  }

  #startRound(now: number): void {
    this.#lastDownload = undefined
    const claimant = this.#hasLastRoundFailed
      ? this.#registry.selectLongestWaiting(now)
      : this.#registry.selectBestClaimant(now, this.#registry.isDownloadable)
    this.#hasLastRoundFailed = false
    if (claimant === undefined) return
    const { proof } = claimant
    const target = proof?.target ?? claimant.head
    claimant.proof = undefined
    const { finalized, height, hash } = this.#registry.localHead
    const search = new AncestorSearch(finalized, Math.min(height, target.height))
    // The handshake has already compared the genesis.
    if (height === 0) search.narrowRange([0], [hash], [hash])
    this.#round = { claimant, target, search, proof, startedAt: now }
    if (proof !== undefined && equalBytes(proof.localHead.hash, hash))
      this.#startDownload(this.#round, proof.ancestor, now)
    this.#advanceRound(this.#round, now)
  }

  #advanceRound(round: SyncRound, now: number): void {
    const { claimant, target, search } = round
    if (this.#registry.localHead.weight >= target.weight) {
      claimant.localFailure = undefined
      return this.#endRound(round, now)
    }
    if (round.download === undefined && search.ancestor !== undefined) this.#startDownload(round, search.ancestor, now)
    const { download } = round
    if (download !== undefined && download.failure === undefined) download.runTick(now)
    const failure =
      download === undefined ? this.#advanceSearch(round, now) : (this.#checkConflict(round) ?? download.failure)
    if (failure === undefined) return isOutweighed(round, this.#registry, now) ? this.#endRound(round, now) : undefined
    if (download?.exclusion !== undefined) this.exclusions.addExclusion(download.exclusion, claimant, target.hash, now)
    this.#hasLastRoundFailed = true
    const isAncestorMissing = search.isExhausted && !search.conflictsWithFinality
    const neededHeight =
      download?.branch.nextNeededHeight ?? (isAncestorMissing ? this.#registry.localHead.finalized : Infinity)
    const { head } = this.#registry.peersById.get(failure.peer) ?? claimant
    recordSyncFailure(this.#registry, round, excusePrunedPeer(failure, head, neededHeight), now)
    this.#endRound(round, now)
  }

  #startDownload(round: SyncRound, ancestor: Checkpoint, now: number): void {
    this.#lastDownload = round.download = createDownload(
      round,
      ancestor,
      this.#registry,
      this.#init.maxBufferBytes,
      now
    )
  }

  /** Reports a conflict once its proof is complete. */
  #checkConflict({ claimant, download, proofHeight = Infinity }: SyncRound): SyncFailure | undefined {
    return download!.branch.importedHeight < proofHeight ? undefined : this.#reportConflict(claimant)
  }

  #reportConflict(claimant: SyncPeer): SyncFailure {
    const { finalized } = this.#registry.localHead
    claimant.hasProvenConflict = true
    this.#registry.actions.push({ type: 'conflict', conflict: { peer: claimant.id, finalized } })
    return createConflictFailure(claimant, finalized)
  }

  #advanceSearch(round: SyncRound, now: number): SyncFailure | undefined {
    const { claimant, search, target } = round
    const { id: peer } = claimant
    if (search.isExhausted) {
      const { finalized, height } = this.#registry.localHead
      if (!search.conflictsWithFinality) return { peer, fault: 'unproven', reason: 'no common ancestor was found' }
      // The weight of such a branch cannot be verified, so it must be longer than the local one.
      if (claimant.hasProvenConflict || target.height <= height || round.proof !== undefined)
        return createConflictFailure(claimant, finalized)
      round.search = new AncestorSearch(0, finalized - 1)
      round.proofHeight = height + 1
      return this.#advanceSearch(round, now)
    }
    if (claimant.requestBackoff.isActive(now))
      return { peer, fault: 'none', reason: 'the peer is in back-off after a failed request' }
    if (this.#registry.isUnresponsive(claimant, now))
      return { peer, fault: 'unproven', reason: 'the common ancestor search timed out' }
    if (claimant.queue.requests.length === 0) {
      const heights = search.getProbeHeights()
      this.#registry.sendRequest(
        claimant,
        { type: 'probe', peer, heights, bytes: heights.length * TYPICAL_HASH_BYTES },
        now
      )
    }
    return undefined
  }

  /** Cancelled requests are not penalised, but a late peer gets a back-off. */
  #endRound({ claimant, download }: SyncRound, now: number): void {
    download?.close()
    claimant.waitingSince = now
    this.#round = undefined
    for (const peer of this.#registry.peers) {
      if (peer.queue.isLate(now)) peer.requestBackoff.recordFailure(now)
      this.#registry.cancelRequests(peer, peer.queue.requests)
      peer.clearNotHeld()
    }
  }

  /** Returns `undefined` if the request has been cancelled. */
  #completeRequest(
    request: SyncRequest,
    bytes: number,
    now: number
  ): { peer: SyncPeer; elapsedMs: number } | undefined {
    const peer = this.#registry.peersById.get(request.peer)
    if (peer?.queue.requests.includes(request) !== true) return undefined
    return { peer, elapsedMs: peer.queue.completeRequest(request, bytes, now) }
  }
}

function createConflictFailure({ id, hasProvenConflict }: SyncPeer, finalized: number): SyncFailure {
  const reason = `the peers' branch forks below the finalized height ${finalized}`
  return { peer: id, fault: hasProvenConflict ? 'local' : 'unproven', reason }
}
