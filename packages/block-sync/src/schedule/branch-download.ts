import { equalBytes } from '@chainmesh/core'
import { MAX_ITEMS } from '../wire.js'
import { RangeAssigner } from './range-assigner.js'
import { BranchBuffer } from './branch-buffer.js'
import { ImportQueue } from './import-queue.js'
import { classifyRejection, isExclusion } from './sync-failure.js'
import { CHECKPOINT_INTERVAL } from './download-task.js'
import type { BlocksReply } from '../validate-reply.js'
import type { Checkpoint } from '../wire.js'
import type {
  ImportBatch,
  BlocksRequest,
  ExcludedBlock,
  HashesRequest,
  SchedulerAction,
  SyncFailure
} from './actions.js'
import type { SyncPeerRegistry } from './sync-peer-registry.js'
import type { SyncPeer } from './sync-peer.js'
import type { Head, Verdict } from '@chainmesh/core'

// The time slice for downloading one claimed branch, while another peer claims a conflicting branch.
const TIME_SLICE_MS = 30_000

// On a slow link, one block can take longer than a time slice. Each slice without a block doubles the next, up to this
// many times.
const MAX_TIME_SLICE_DOUBLINGS = 4

// Fewer hashes do not justify a round trip, and a hash source with a low block rate must not limit them.
const MIN_HASHES = 512

/** A 32-byte hash with its length prefix, for estimating the size of a reply. */
export const TYPICAL_HASH_BYTES = 33

// Hashes are fetched this many times `maxBufferBytes` ahead, so that replacing a stalled hash source causes no gap.
const LOOKAHEAD_BUFFERS = 8

// The overhead of a tiny block exceeds its size, so the number of blocks is bounded too.
const MAX_LOOKAHEAD_BLOCKS = 100_000

/**
 * Downloads the branch of one claimed head from the common ancestor. It sets `failure`, unless the local head reaches
 * the claim first.
 */
export class BranchDownload {
  readonly branch: BranchBuffer
  readonly imports: ImportQueue
  failure: SyncFailure | undefined
  /** Set with `failure` if a local decision excludes the branch. */
  exclusion: ExcludedBlock | undefined
  hasMovedHead: boolean = false
  protected readonly claimant: SyncPeer
  protected readonly target: Head
  protected readonly registry: SyncPeerRegistry
  readonly #maxBufferBytes: number
  /** The peer that supplies checkpoints: the claimant, unless it is unable to serve them. */
  #hashSource: SyncPeer | undefined
  /** The lowest block that a peer supplied or offered, and that a local rule or limit excludes. */
  #excludedBlock: { height: number; peer: string; reason: string } | undefined
  readonly #startHeight: number
  readonly #startedAt: number

  constructor(
    claimant: SyncPeer,
    target: Head,
    ancestor: Checkpoint,
    registry: SyncPeerRegistry,
    maxBufferBytes: number,
    now: number
  ) {
    const { resumeFrom = ancestor } = claimant
    const startCheckpoint =
      ancestor.height < resumeFrom.height && resumeFrom.height < target.height ? resumeFrom : ancestor
    // `resumeFrom` is used once, so if the claimant has left that branch, the next round starts from the ancestor.
    claimant.resumeFrom = undefined
    this.branch = new BranchBuffer(startCheckpoint, target.height)
    this.imports = new ImportQueue(this.branch, registry.batchSizer)
    this.claimant = this.#hashSource = claimant
    this.target = target
    this.registry = registry
    this.#maxBufferBytes = maxBufferBytes
    this.#startHeight = startCheckpoint.height
    this.#startedAt = now
  }

  get #isImportFailing(): boolean {
    return this.imports.backoff.failureCount > 0
  }

  runTick(now: number): void {
    for (let batch = this.imports.takeBatch(now); batch !== undefined; batch = this.imports.takeBatch(now)) {
      this.registry.actions.push(this.createImportAction(batch))
    }
    this.requestCheckpoints(now)
    this.#cancelRedundantRequests()
    new RangeAssigner(this.branch, this.registry, this.#maxBufferBytes, now).assignRanges()
    if (this.branch.nextNeededHeight === this.branch.importedHeight + 1 && this.imports.isIdle)
      this.failure ??= this.#detectStall(now) ?? this.#checkTimeSlice(now)
    // A block of this branch may be the cause of the import failures.
    if (this.#isImportFailing) this.failure ??= this.#checkTimeSlice(now)
  }

  /** Called when the round ends. */
  close(): void {}

  protected createImportAction(batch: ImportBatch): SchedulerAction {
    return { type: 'import', batch }
  }

  /**
   * A replaced hash source's reply is still used; otherwise two sources that are always late would alternate
   * indefinitely.
   */
  onHashesReply(
    peer: SyncPeer,
    { heights }: HashesRequest,
    hashes: Uint8Array[],
    localNextHash: Uint8Array | undefined,
    now: number
  ): void {
    if (
      localNextHash !== undefined &&
      localNextHash.byteLength > 0 &&
      equalBytes(localNextHash, hashes[1]!) &&
      heights[1]! > this.imports.submittedHeight
    ) {
      // The relay has imported blocks ahead of the download, or the claimant reported too low an ancestor to cause a
      // redundant download.
      this.claimant.requestBackoff.recordFailure(now)
      this.failure ??= {
        peer: this.claimant.id,
        fault: 'none',
        reason: `the block at height ${heights[1]} is already stored`
      }
      return
    }
    const divergentHeight = this.branch.addCheckpoints(heights, hashes, peer.id)
    if (divergentHeight !== undefined) peer.recordNotHeld(divergentHeight, now)
  }

  onBlocksReply(peer: SyncPeer, { from, ends }: BlocksRequest, reply: BlocksReply, now: number): void {
    if (reply.type === 'not-held') return peer.recordNotHeld(from, now)
    if (reply.type === 'over-limit') return this.#excludeBlock(peer.id, from, "exceeds this node's maxBlockBytes", now)
    if (reply.type === 'too-large') {
      const task = this.branch.getTask(ends[0]!.height)
      if (task === undefined || task.hasAllHashes) peer.requestBackoff.recordFailure(now)
      else task.isTooLarge = true
      return
    }
    const inconsistentTask = this.branch.addBlocks(from, reply.blocks, reply.links, peer.id)
    if (inconsistentTask !== undefined) {
      this.failure ??= {
        peer: inconsistentTask.supplier,
        fault: 'dishonest',
        reason: `the checkpoints up to height ${inconsistentTask.lastHeight} are not on one branch`
      }
    }
    this.branch.shrinkToLimit(
      this.#maxBufferBytes,
      Math.max(this.imports.submittedHeight, this.branch.importedHeight + 1)
    )
  }

  /** `verdicts` is empty if the local chain threw. */
  onImported(batch: ImportBatch, verdicts: Verdict[], now: number): void {
    const rejectedIndex = verdicts.findIndex(verdict =>
      verdict.outcome === 'stored'
        ? verdict.isExcluded === true
        : verdict.outcome !== 'accepted' && verdict.outcome !== 'known'
    )
    if (rejectedIndex < 0 && verdicts.at(-1)?.outcome !== 'known')
      this.imports.recordDuration(batch, verdicts.length, now)
    if (!this.imports.completeBatch(batch, rejectedIndex < 0 ? verdicts.length : rejectedIndex)) return
    if (verdicts.length === 0) return void this.imports.backoff.recordFailure(now)
    this.imports.backoff.recordSuccess()
    this.hasMovedHead ||= verdicts.some(({ outcome }) => outcome === 'accepted')
    if (this.hasMovedHead && this.branch.importedHeight >= this.#startHeight + CHECKPOINT_INTERVAL)
      this.claimant.claimBackoff.recordSuccess()
    if (rejectedIndex >= 0) this.#handleRejection(batch, rejectedIndex, verdicts[rejectedIndex]!, now)
  }

  #handleRejection({ from, blocks, links, senders }: ImportBatch, index: number, verdict: Verdict, now: number): void {
    const height = from + index
    const { hash, parent } = links[index]!
    if (isExclusion(verdict)) {
      // Copies, so that the reply is not retained.
      const link = { hash: Uint8Array.from(hash), parent: Uint8Array.from(parent) }
      const evidence = { block: new Uint8Array(blocks[index]!), link, sender: senders[index]! }
      this.exclusion = { height, hash: link.hash, evidence }
      this.failure ??= { peer: this.claimant.id, fault: 'none', reason: `the block at height ${height} is excluded` }
      return
    }
    if (verdict.outcome === 'invalid' && equalBytes(verdict.block ?? hash, hash)) {
      // Intake has banned the sender, unless it suspects the local rules. The hash may be valid, so this block and the
      // sender's others are fetched again.
      this.branch.discardBlocksFrom(senders[index]!)
      this.#excludeBlock(senders[index]!, height, 'is invalid under the local rules', now)
      return
    }
    this.failure ??= { peer: this.#getSupplier(height), ...classifyRejection(height, verdict) }
  }

  /** Other peers may still supply an acceptable copy. */
  #excludeBlock(peerId: string, height: number, problem: string, now: number): void {
    const peer = this.registry.peersById.get(peerId)
    peer?.recordNotHeld(height, now)
    if (peer !== undefined && height <= (this.#excludedBlock?.height ?? Infinity))
      this.#excludedBlock = { height, peer: peerId, reason: `the block at height ${height} ${problem}` }
  }

  protected requestCheckpoints(now: number): void {
    const { branch } = this
    const unhashedHeight = branch.firstUnhashedHeight
    if (unhashedHeight > this.target.height) return
    const peer = (this.#hashSource = this.#selectHashSource(branch.getTaskEnd(unhashedHeight), now))
    if (
      peer === undefined ||
      peer.requestBackoff.isActive(now) ||
      peer.queue.requests.some(({ type }) => type === 'checkpoints')
    )
      return

    const maxCount = Math.min(
      Math.max(peer.queue.requestBytes / TYPICAL_HASH_BYTES, MIN_HASHES),
      MAX_ITEMS - CHECKPOINT_INTERVAL
    )
    const heights = this.getNextCheckpointHeights(peer.maxHeight, maxCount)
    if (heights.length === 0) return
    this.registry.sendRequest(
      peer,
      { type: 'checkpoints', peer: peer.id, heights, bytes: heights.length * TYPICAL_HASH_BYTES },
      now
    )
  }

  /** Returns the heights for `BranchBuffer.addCheckpoints`, or none while enough hashes are known. */
  protected getNextCheckpointHeights(maxHeight: number, maxCount: number): number[] {
    const { branch } = this
    const { isBlockSizeAssumed, importedHeight } = branch
    const lookaheadBlocks = Math.min(
      Math.max((LOOKAHEAD_BUFFERS * this.#maxBufferBytes) / branch.blockBytes, 4 * CHECKPOINT_INTERVAL),
      MAX_LOOKAHEAD_BLOCKS
    )
    // The blocks may be small, and then need only one hash per task.
    if (branch.firstUnhashedHeight - importedHeight > (isBlockSizeAssumed ? MIN_HASHES : lookaheadBlocks) / 2) return []
    return branch.getCheckpointHeights(
      Math.min(maxHeight, importedHeight + lookaheadBlocks),
      isBlockSizeAssumed ? MIN_HASHES : maxCount
    )
  }

  /**
   * A lighter claim may be on another branch, so its peer replaces a late hash source only if the download is starved.
   */
  #selectHashSource(height: number, now: number): SyncPeer | undefined {
    const registry = this.registry
    const canSupplyHashes = (peer: SyncPeer): boolean =>
      peer.mayHaveBlock(height) && !registry.isUnresponsive(peer, now)
    const hashSource = this.#hashSource
    if (hashSource === undefined || !canSupplyHashes(hashSource))
      return registry.selectBestClaimant(now, canSupplyHashes) ?? registry.getCandidates(now).find(canSupplyHashes)
    if (hashSource.requestBackoff.isActive(now)) return registry.selectBestClaimant(now, canSupplyHashes) ?? hashSource
    if (!hashSource.queue.isLate(now)) return hashSource
    const isStarved = this.branch.nextNeededHeight >= this.branch.firstUnhashedHeight
    const isEquivalentSource = (peer: SyncPeer): boolean =>
      peer.head.weight >= this.target.weight || (isStarved && peer.isCredible)
    return (
      registry.selectBestClaimant(
        now,
        peer => canSupplyHashes(peer) && !peer.queue.isLate(now) && isEquivalentSource(peer)
      ) ?? hashSource
    )
  }

  /** The oldest request is not cancelled: its reply is already in transit, and shows when the peer is idle again. */
  #cancelRedundantRequests(): void {
    const isRedundant = (request: BlocksRequest): boolean => this.branch.findFirstMissing(request.from) > request.to
    for (const peer of this.registry.peers) {
      this.registry.cancelRequests(
        peer,
        peer.queue.requests.filter((request, index) => index > 0 && request.type === 'blocks' && isRedundant(request))
      )
    }
  }

  /** Called while import is idle. Returns a failure if the download cannot continue. */
  #detectStall(now: number): SyncFailure | undefined {
    const { nextNeededHeight } = this.branch
    const registry = this.registry
    if (nextNeededHeight > this.target.height) {
      const isDishonest = equalBytes(this.branch.getHash(this.target.height) ?? new Uint8Array(), this.target.hash)
      return {
        peer: this.claimant.id,
        fault: isDishonest ? 'dishonest' : 'unproven',
        reason: `the branch up to height ${this.target.height} is lighter than the claimed weight ${this.target.weight}`
      }
    }
    const canContinue = registry.peers.some(
      peer => this.#canServeHeight(peer, nextNeededHeight) && !registry.isUnresponsive(peer, now)
    )
    if (!canContinue && this.#excludedBlock?.height === nextNeededHeight)
      return { peer: this.#excludedBlock.peer, fault: 'local', reason: this.#excludedBlock.reason }
    if (nextNeededHeight >= this.branch.firstUnhashedHeight && this.#hashSource === undefined) {
      return {
        peer: this.claimant.id,
        fault: 'unproven',
        reason: `no checkpoints were supplied above height ${nextNeededHeight - 1}`
      }
    }
    if (!canContinue) {
      // A pruned claimant never claimed to store this block, so it only gets a back-off.
      const isPruned = nextNeededHeight < this.claimant.head.lowest
      if (isPruned) this.claimant.requestBackoff.recordFailure(now)
      return {
        peer: this.#getSupplier(nextNeededHeight),
        fault: isPruned ? 'none' : 'unproven',
        reason: `no peer serves the checkpointed block at height ${nextNeededHeight}`
      }
    }
    return undefined
  }

  /**
   * A hash source can supply a branch that only it has, and serve it arbitrarily slowly. So claims on conflicting
   * branches alternate in time slices, regardless of progress, and each resumes where it stopped.
   */
  #checkTimeSlice(now: number): SyncFailure | undefined {
    const { nextNeededHeight, importedHeight } = this.branch
    const claimant = this.claimant
    const hasProgress = importedHeight > this.#startHeight
    const timeSliceMs =
      TIME_SLICE_MS * 2 ** (hasProgress ? 0 : Math.min(claimant.emptyTimeSliceCount, MAX_TIME_SLICE_DOUBLINGS))
    if (now - this.#startedAt < timeSliceMs) return undefined
    if (
      this.registry.selectBestClaimant(
        now,
        peer =>
          peer !== claimant &&
          this.registry.isDownloadable(peer) &&
          peer.head.lowest <= nextNeededHeight &&
          !this.#canServeHeight(peer, nextNeededHeight)
      ) === undefined
    )
      return undefined
    claimant.emptyTimeSliceCount = hasProgress ? 0 : claimant.emptyTimeSliceCount + 1
    claimant.resumeFrom = { height: importedHeight, hash: this.branch.getHash(importedHeight)! }
    const fault = hasProgress || this.#isImportFailing ? 'none' : 'unproven'
    return {
      peer: this.#getSupplier(nextNeededHeight),
      fault,
      reason: `the time slice of ${timeSliceMs} ms expired at height ${importedHeight}`
    }
  }

  /** A task without all its hashes is fetched whole, so a peer whose chain ends inside it cannot serve it. */
  #canServeHeight(peer: SyncPeer, height: number): boolean {
    const task = height < this.branch.firstUnhashedHeight ? this.branch.getTask(height) : undefined
    return peer.mayHaveBlock(height) && (task === undefined || task.hasAllHashes || peer.mayHaveBlock(task.lastHeight))
  }

  #getSupplier(height: number): string {
    return this.branch.getTask(height)?.supplier ?? this.claimant.id
  }
}
