/**
 * The best branch and the side branches, and the moves of the head between them.
 *
 * Blocks are disconnected down to the common ancestor, and the new branch is connected. If a block fails, the previous
 * head is restored from redo records, without `apply`. A block that the rules reject is deleted with its descendants. A
 * move is staged like any write, so a failed one is not visible to readers, unless it exceeds `maxReorgBytes` and has to
 * be committed in steps.
 */
import { asError, ChainmeshError, hasCode } from '@chainmesh/core'
import { BestBranch } from './best-branch.js'
import { checkCheckpoint } from './header-checks.js'
import { HeadOverrides } from './head-overrides.js'
import { getPositionKey } from './position-record.js'
import { SideBranches } from './side-branches.js'
import type { Head } from '@chainmesh/core'
import type { BranchContext, BranchDelta } from './best-branch.js'
import type { BlockPosition } from './position-record.js'
import type { ChainSettings } from './chain-settings.js'
import type { SideBlock } from './side-branches.js'
import type { ApplyFailure } from './tip-block.js'

export interface ForkChoiceContext extends BranchContext {
  settings: ChainSettings
  /** The undo records above this height must stay. */
  getPendingSnapshotHeight: (head: Pick<Head, 'height' | 'finalized'>) => number
  /** Called as each commit becomes visible. */
  onPublish: (head: Head, delta: BranchDelta) => void
  /** Receives failures that cannot be reported by rejecting a call. */
  onError: (error: Error) => void
  /** Called when a branch that is lighter than the best branch exceeds `maxSideBytes` or `maxSideBlocks`. */
  onSideLimit: () => void
}

/** Each attempt divides the commit size by 8, so by default the last attempt commits 2 KiB at a time. */
const MAX_RECOVERY_ATTEMPTS = 6

export interface ReorgFailure {
  key: string
  cause: ApplyFailure
}

/** With `redo`, a block that has a redo record is connected by that, and not by `apply`. */
type ConnectMode = 'apply' | 'redo'

/** The head before a move. */
interface Origin extends BlockPosition {
  isForced: boolean
}

export class Branches {
  best!: BestBranch
  side!: SideBranches
  overrides!: HeadOverrides
  readonly #context: ForkChoiceContext
  #commitCount = 0

  constructor(context: ForkChoiceContext) {
    this.#context = context
    this.#load()
  }

  findBlock(key: string): BlockPosition | undefined {
    return this.side.findBlock(key) ?? this.best.findBlock(key)
  }

  /** Applies checkpoints that are newer than the stored blocks. Throws if the best branch contradicts one. */
  #enforceCheckpoints(): void {
    const { checkpoints } = this.#context.settings
    for (const [height, key] of checkpoints) {
      this.side.removeConflictsAt(height, key)
      const position = this.#context.db.findPosition(height)
      const mismatch = position && checkCheckpoint(checkpoints, height, getPositionKey(position))
      if (mismatch === undefined) continue
      const advice =
        'If the checkpoint is right, open the chain without it and invalidate that block, or sync into a new directory'
      throw new ChainmeshError('CHECKPOINT_MISMATCH', `in the stored chain, ${mismatch.reason}. ${advice}`)
    }
  }

  /** Discards the staged writes, and reloads the branches from the last commit. */
  reload(): void {
    this.#context.db.discardWrites()
    this.#load()
  }

  async commitWrites(): Promise<void> {
    const { db, externalState, onPublish } = this.#context
    if (externalState !== undefined) await externalState.moveTo(this.best.tip)
    if (db.stagedBytes === 0) return
    const delta = this.best.takeDelta()
    await db.commit(() => onPublish(this.best.head, delta))
    this.#commitCount++
  }

  /**
   * After a failure, returns to the previous head, unless the head is heavier by then and the move is not forced. The
   * head is lighter only if that return fails too.
   */
  async switchBranch(
    target: BlockPosition,
    mode: ConnectMode,
    { isForced = false } = {}
  ): Promise<ReorgFailure | undefined> {
    const origin = { ...this.best.tip, isForced }
    const initialCommitCount = this.#commitCount
    try {
      const failure = await this.#moveHeadTo(target, mode)
      if (failure !== undefined) await this.#restoreHead(origin)
      // Otherwise a later failure of the same call would discard the last step, and keep the earlier ones.
      if (this.#commitCount > initialCommitCount) await this.commitWrites()
      return failure
    } catch (error) {
      if (this.#commitCount > initialCommitCount) await this.#recoverHead(origin)
      throw error
    }
  }

  /** Returns to `origin` from the last commit. On a full disk, smaller commits may still fit in the freed pages. */
  async #recoverHead(origin: Origin): Promise<void> {
    for (let stepBytes = this.#context.settings.maxReorgBytes, attempt = 1; ; stepBytes /= 8, attempt++) {
      try {
        this.reload()
        await this.#context.db.flush()
        await this.#restoreHead(origin, stepBytes)
        return await this.commitWrites()
      } catch (error) {
        if (attempt === MAX_RECOVERY_ATTEMPTS) throw error
      }
    }
  }

  async #restoreHead(origin: Origin, stepBytes?: number): Promise<void> {
    if (!origin.isForced && this.best.tip.weight > origin.weight) return
    const failure = await this.#moveHeadTo(origin, 'redo', stepBytes)
    if (failure !== undefined) throw asError(failure.cause)
  }

  async #moveHeadTo(
    target: BlockPosition,
    mode: ConnectMode,
    stepBytes: number = this.#context.settings.maxReorgBytes
  ): Promise<ReorgFailure | undefined> {
    const { db } = this.#context
    const path = this.side.getPathTo(target.key)
    while (this.best.tip.height > target.height - path.length) {
      const position = this.best.tip
      const { decoded, redoRecord } = this.best.disconnectTip()
      this.side.add(decoded, position, redoRecord)
      if (db.stagedBytes > stepBytes) await this.commitWrites()
    }
    for (const block of path) {
      const failure = await this.#connectSideBlock(block, mode)
      if (failure !== undefined) return { key: block.key, cause: failure }
      if (db.stagedBytes > stepBytes) await this.commitWrites()
    }
    // The caller may now delete the disconnected blocks.
    await this.#context.externalState?.moveTo(this.best.tip)
    return undefined
  }

  async #connectSideBlock(block: SideBlock, mode: ConnectMode): Promise<ApplyFailure | undefined> {
    const { decoder, reader } = this.#context
    let bytes: Uint8Array
    try {
      bytes = reader.readSideBlock(block.key, 'get')!
    } catch (error) {
      if (!hasCode(error, 'STORE_DAMAGED')) throw error
      // Delete the block, because sync does not download a block that is stored.
      this.side.removeWithDescendants(block)
      return error
    }
    const redoRecord = mode === 'redo' ? this.side.getRedoRecord(block) : undefined
    const failure = await this.best.connectBlock(decoder.decodeStoredBlock(bytes), block.weight, redoRecord)
    if (failure === undefined) this.side.remove(block)
    else if (!(failure instanceof Error)) this.side.removeWithDescendants(block)
    return failure
  }

  #load(): void {
    const { db, settings } = this.#context
    this.best = new BestBranch(this.#context)
    this.side = new SideBranches(db, settings)
    this.overrides = new HeadOverrides(db, this.side)
    this.#enforceCheckpoints()
  }
}
