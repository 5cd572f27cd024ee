/**
 * Inserts blocks and selects the head. The heaviest branch wins, and the first seen wins a tie, among the branches that
 * `setHead` and `invalidate` allow.
 *
 * A side block is not applied until its branch becomes the heaviest. After a local failure the block is kept, and its
 * branch is *deferred*: it is retried when one of its heavier blocks or a child is imported, and on opening.
 */
import { ACCEPTED, asError, early, fromKey, KNOWN, refused, STORED } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { Branches } from './branches.js'
import { getFinalHeight } from './final-height.js'
import { createFinalityConflict, INVALIDATED } from './fork-verdicts.js'
import { checkCheckpoint, runCheckHeader } from './header-checks.js'
import type { Head, Stored, Verdict } from '@chainmesh/core'
import type { BlockPosition } from './position-record.js'
import type { DecodedBlock } from './block-decoder.js'
import type { ForkChoiceContext } from './branches.js'
import type { HeadDecision } from './head-decisions.js'
import type { SideBlock } from './side-branches.js'
import type { ApplyFailure } from './tip-block.js'

const EXCLUDED: Stored = { ...STORED, isExcluded: true }

/** Each finalized block stages a deletion, so this keeps a commit within about 10 MB. */
const MAX_FINALIZED_PER_COMMIT = 65_536

/** An `Error` is a local failure. The writes that were staged before it are valid, and may be committed. */
export type InsertResult = Verdict | Error

export class ForkChoice {
  readonly #context: ForkChoiceContext
  readonly #branches: Branches
  /** The weight of the heaviest deferred branch. It is ignored unless it exceeds the head's weight. */
  #deferredWeight = 0n
  #hasReorganized = false

  constructor(context: ForkChoiceContext) {
    this.#context = context
    this.#branches = new Branches(context)
    this.#updateDeferredWeight()
  }

  get head(): Head {
    return this.#branches.best.head
  }

  isInvalidated(key: string): boolean {
    return this.#branches.overrides.isInvalid(key)
  }

  /** Synchronous unless the block starts a reorganisation, or a rule returns a promise. */
  insertBlock(block: DecodedBlock): InsertResult | Promise<InsertResult> {
    const { best, side, overrides } = this.#branches
    const { tip, finalized } = best
    if (this.isInvalidated(block.key) || this.isInvalidated(block.parentKey)) return INVALIDATED
    const storedBlock = side.isEmpty ? undefined : side.findBlock(block.key)
    if (storedBlock !== undefined && storedBlock.weight > tip.weight) {
      if (overrides.getExclusion(storedBlock) !== undefined) return EXCLUDED
      // Validate the sender's bytes, which may differ from the stored block with the same hash.
      const headerFailure = this.#checkHeader(block, { key: block.parentKey, height: storedBlock.height - 1 })
      if (headerFailure !== undefined) return headerFailure
      side.remove(storedBlock)
      return this.#reorganize(side.add(block, storedBlock))
    }
    if (block.parentKey === tip.key || tip.height === -1) {
      const headerFailure = this.#checkHeader(block, tip)
      if (headerFailure !== undefined) return headerFailure
      const result = best.connectBlock(block, this.#getChildPosition(tip, block).weight)
      return isThenable(result) ? result.then(failure => this.#finishExtension(failure)) : this.#finishExtension(result)
    }
    if (this.#branches.findBlock(block.key) !== undefined) return KNOWN
    const parent = this.#branches.findBlock(block.parentKey)
    if (parent === undefined) return early(fromKey(block.parentKey))
    if (parent.height < finalized) return createFinalityConflict(parent.height, finalized)
    const headerFailure = this.#checkHeader(block, parent)
    if (headerFailure !== undefined) return headerFailure

    const sideBlock = side.add(block, this.#getChildPosition(parent, block))
    const isHeavier = sideBlock.weight > tip.weight
    if (isHeavier && overrides.getExclusion(sideBlock) === undefined) return this.#reorganize(sideBlock)
    this.#pruneBranches()
    if (side.findBlock(block.key) !== undefined) return isHeavier ? EXCLUDED : STORED
    this.#context.onSideLimit()
    return refused(
      'SIDE_BRANCH_TOO_LARGE',
      'the branch is lighter than the best branch, and exceeds maxSideBytes or maxSideBlocks'
    )
  }

  /** Finalizes the block `key`. Returns false if it is not on the best branch. */
  async finalizeBlock(key: string): Promise<boolean> {
    const position = this.#branches.best.findBlock(key)
    if (position === undefined) return false
    await this.#commitFinality(position.height)
    this.#pruneBranches()
    return true
  }

  /** Applies a decision of `head-decisions.ts`, and then selects the heaviest branch that it allows. */
  async applyDecision(decide: HeadDecision, key: string): Promise<Error | undefined> {
    const error = await decide(this.#branches, key)
    // The decision is committed first, so that a failure of the next branch cannot discard it.
    await this.#branches.commitWrites()
    await this.resumeReorg()
    return error
  }

  /** Flushes `blocks` to the journal of an external state, before any of them is connected. */
  async writeJournal(blocks: readonly DecodedBlock[]): Promise<void> {
    const { db, externalState } = this.#context
    await this.#branches.commitWrites()
    externalState!.stageJournal(blocks)
    await this.#branches.commitWrites()
    await db.flush()
  }

  /**
   * Switches to the heaviest branch that can be connected. This completes a reorganisation that a crash or a failed
   * commit interrupted, or else reverts it, because the previous head is then the next heaviest.
   */
  async resumeReorg(): Promise<void> {
    await this.#restorePinnedBlock()
    for (const { key } of this.#findCandidates()) {
      const target = this.#branches.side.findBlock(key)
      if (target === undefined || target.weight <= this.#branches.best.tip.weight) continue
      try {
        const reorgFailure = await this.#branches.switchBranch(target, 'redo')
        await this.#branches.commitWrites()
        if (reorgFailure?.cause instanceof Error) this.#context.onError(reorgFailure.cause)
      } catch (error) {
        this.#branches.reload()
        // No block may be connected to a head that is lighter than a previous head.
        if (this.#branches.side.getRedoRecord(target) !== undefined) throw error
        this.#context.onError(asError(error))
      }
    }
    this.#updateDeferredWeight()
    this.#pruneBranches()
    await this.#commitFinality()
  }

  /** Commits the staged writes. After a successful reorganisation, retries the deferred branches. */
  async finishImport(): Promise<void> {
    await this.#commitFinality()
    const shouldResume = this.#hasReorganized && this.#hasDeferredBranch
    this.#hasReorganized = false
    if (shouldResume) await this.resumeReorg()
  }

  get #hasDeferredBranch(): boolean {
    return this.#deferredWeight > this.#branches.best.tip.weight
  }

  #checkHeader({ key, header }: DecodedBlock, parent: Omit<BlockPosition, 'weight'>): ApplyFailure | undefined {
    const { headerReader, rules, settings } = this.#context
    const height = parent.height + 1
    const mismatch = checkCheckpoint(settings.checkpoints, height, key)
    if (mismatch !== undefined || header === undefined || height === 0) return mismatch
    try {
      return runCheckHeader(rules, header, height, headerReader.createAncestorReader(parent, 'get'))
    } catch (error) {
      return asError(error)
    }
  }

  #finishExtension(failure: ApplyFailure | undefined): InsertResult {
    this.#advanceFinality()
    return failure ?? ACCEPTED
  }

  /** A crash may have interrupted a move away from it that took several commits. */
  async #restorePinnedBlock(): Promise<void> {
    const { side, overrides } = this.#branches
    const pinnedBlock = overrides.pinnedKey === undefined ? undefined : side.findBlock(overrides.pinnedKey)
    if (pinnedBlock === undefined) return
    const failure = await this.#branches.switchBranch(pinnedBlock, 'redo', { isForced: true })
    overrides.clearExclusions()
    if (failure !== undefined) throw asError(failure.cause)
  }

  /** The highest allowed block of each side branch, if that is heavier than the head. Heaviest first. */
  #findCandidates(): SideBlock[] {
    const { best, side, overrides } = this.#branches
    return side
      .getTipsHeavierThan(best.tip.weight)
      .flatMap(tip => {
        let block: SideBlock | undefined = tip
        while (block !== undefined && overrides.getExclusion(block) !== undefined)
          block = side.findBlock(block.parentKey)
        return block !== undefined && !block.isParked && block.weight > best.tip.weight ? [block] : []
      })
      .sort((left, right) => Number(right.weight - left.weight))
  }

  async #reorganize(target: BlockPosition): Promise<InsertResult> {
    const reorgFailure = await this.#branches.switchBranch(target, 'apply')
    this.#hasReorganized = reorgFailure === undefined
    if (reorgFailure?.cause instanceof Error) this.#updateDeferredWeight()
    this.#pruneBranches()
    if (reorgFailure === undefined) return ACCEPTED
    const { cause, key } = reorgFailure
    return cause instanceof Error || cause.outcome === 'refused' || key === target.key
      ? cause
      : { ...cause, block: fromKey(key) }
  }

  #getChildPosition(parent: BlockPosition, { key, block }: DecodedBlock): BlockPosition {
    const height = parent.height + 1
    return { key, height, weight: parent.weight + this.#context.decoder.getWeight(block, height) }
  }

  #updateDeferredWeight(): void {
    this.#deferredWeight = this.#findCandidates()[0]?.weight ?? 0n
  }

  /** Applies the side limits and finality. */
  #pruneBranches(): void {
    this.#advanceFinality()
    this.#branches.side.enforceLimits()
    if (this.#hasDeferredBranch) this.#updateDeferredWeight()
  }

  /** A long run of blocks is left to `#commitFinality`. */
  #advanceFinality(): void {
    const height = this.#getFinalHeight()
    if (height - this.#branches.best.finalized <= MAX_FINALIZED_PER_COMMIT) this.#finalizeUpTo(height)
  }

  /** Finalizes the blocks up to `height`, and commits. */
  async #commitFinality(height: number = this.#getFinalHeight()): Promise<void> {
    do {
      this.#finalizeUpTo(Math.min(height, this.#branches.best.finalized + MAX_FINALIZED_PER_COMMIT))
      await this.#branches.commitWrites()
    } while (this.#branches.best.finalized < height)
  }

  #getFinalHeight(): number {
    // A local failure must not finalize the lighter branch.
    return this.#hasDeferredBranch ? 0 : getFinalHeight(this.#branches.best.tip, this.#context.settings)
  }

  #finalizeUpTo(height: number): void {
    const { best, side } = this.#branches
    if (height <= best.finalized) return
    for (let finalHeight = best.finalized + 1; finalHeight <= height; finalHeight++) side.removeConflictsAt(finalHeight)
    best.finalizeBlocks(height, this.#context.getPendingSnapshotHeight({ height: best.tip.height, finalized: height }))
  }
}
