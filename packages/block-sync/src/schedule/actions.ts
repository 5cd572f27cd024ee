import type { Query } from '../pb/block-sync.js'
import type { HashCommitments } from '../headers/hash-commitments.js'
import type { Checkpoint } from '../wire.js'
import type { BlockLink, Head, HeaderBranch, Report } from '@chainmesh/core'

interface RequestBase {
  readonly peer: string
  /** The expected size of the reply. */
  readonly bytes: number
}

/** A `probe` searches for the common ancestor, and `checkpoints` continue from it. */
export interface HashesRequest extends RequestBase, Query.Hashes {
  readonly type: 'probe' | 'checkpoints'
}

export interface BlocksRequest extends RequestBase, Query.Blocks {
  readonly type: 'blocks'
  /** The height of the last entry of `ends`. */
  readonly to: number
}

export type SyncRequest = HashesRequest | BlocksRequest

/** Consecutive blocks to import. */
export interface ImportBatch {
  from: number
  blocks: Uint8Array[]
  links: BlockLink[]
  senders: string[]
  /** Set if the blocks only prove that their branch exists, and are not passed to the chain. */
  isDiscarded?: boolean
}

/** A heavier branch that is not followed, because it forks below the local finalized height. */
export interface FinalityConflict {
  peer: string
  /** The local finalized height. */
  finalized: number
}

/** The reason that a round ended before reaching its claimed head. */
export interface SyncFailure {
  peer: string
  /**
   * `local` if a local limit or rule is the cause, `temporary` if the local chain refuses a block for now, `unproven` if
   * a reorganisation or a slow link may be the cause, and `dishonest` if the peer's data is provably false. `pruned`
   * if the peer has announced that it lacks the blocks at the fork point.
   */
  fault: 'none' | 'local' | 'temporary' | 'pruned' | 'unproven' | 'dishonest'
  reason: string
}

/** The proof of one claim from headers. */
export interface ProofJob {
  readonly type: 'proof'
  readonly peer: string
  readonly claim: Head
  readonly localHead: Head
  readonly minimumWeight: bigint
  /** If false, the headers are taken from the peer's blocks. */
  readonly hasCapability: boolean
  readonly hasProvenConflict: boolean
  readonly timeoutFactor: number
  readonly startedAt: number
  /** Set by the scheduler while a peer that serves headers supports another head, so that blocks are read slowly. */
  isThrottled: boolean
  isCancelled: boolean
  /** Set by the prover. */
  verifiedHeight: number
  /** Set by the prover once the verified headers outweigh `localHead`, and reach `minimumWeight`. */
  hasOvertaken: boolean
}

/** A branch that may be downloaded. */
export interface BranchProof {
  ancestor: Checkpoint
  target: Head
  /** The local head for which `ancestor` was found. */
  localHead: Head
  /** Undefined for a branch that extends the local head, from a peer that serves no headers. */
  commitments: HashCommitments | undefined
}

export type ProofResult =
  | { type: 'proven'; proof: BranchProof }
  /** `discardedCount` is the number of verified headers that the peer has abandoned. */
  | { type: 'failed'; failure: SyncFailure; discardedCount?: number }
  | { type: 'excluded'; block: ExcludedBlock }
  | { type: 'conflict' }

/** Requests the hashes at `heights`, which must link to the commitment `end`. */
export interface ResolveRequest {
  readonly type: 'resolve'
  readonly peer: string
  readonly heights: number[]
  readonly end: Checkpoint
}

/** A block that a local decision excludes, with what is needed to offer it to the chain again. */
export interface ExcludedBlock extends Checkpoint {
  evidence: { block: Uint8Array; link: BlockLink; sender: string } | { header: Uint8Array; branch: HeaderBranch }
}

/** Requests a peer's hashes at the heights of excluded blocks. */
export interface ExclusionProbe {
  readonly type: 'exclusion-probe'
  readonly peer: string
  readonly headHash: Uint8Array
  readonly blocks: ExcludedBlock[]
  readonly heights: number[]
}

export interface ExclusionRetry {
  readonly type: 'exclusion-retry'
  readonly block: ExcludedBlock
  readonly startedAt: number
}

/** Work outside the peers' request queues. The service reports the end of each, even after a cancellation. */
export type BranchCheck = ProofJob | ResolveRequest | ExclusionProbe | ExclusionRetry

/** An effect that the scheduler requests of the service. */
export type SchedulerAction =
  | { type: 'request'; request: SyncRequest }
  | { type: 'cancel'; request: SyncRequest }
  | { type: 'check'; check: BranchCheck }
  | { type: 'cancel-check'; check: BranchCheck }
  | { type: 'import'; batch: ImportBatch }
  | { type: 'report'; peer: string; report: Report }
  | { type: 'conflict'; conflict: FinalityConflict }
