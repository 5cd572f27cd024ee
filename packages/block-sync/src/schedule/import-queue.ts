import { Backoff, sumByteLengths } from '@chainmesh/core/internal'
import type { ImportBatch } from './actions.js'
import type { BranchBuffer } from './branch-buffer.js'
import type { ImportBatchSizer } from './import-batch-sizer.js'

/** One batch is verified while the one before it is committed. */
export const CONCURRENT_IMPORTS = 2

/** Tracks which blocks of a branch are being imported, and selects the next batch. */
export class ImportQueue {
  /** Applies after an exception from the local chain. The blocks stay buffered, and are retried. */
  readonly backoff = new Backoff({ initialMs: 250, maxMs: 5000 })
  readonly #branch: BranchBuffer
  readonly #batchSizer: ImportBatchSizer
  /** Maps each batch to the time of its submission. */
  readonly #pendingBatches = new Map<ImportBatch, number>()
  /** Whether a batch was only partly imported, so that the batches after it have no parent. */
  #hasGap: boolean = false

  constructor(branch: BranchBuffer, batchSizer: ImportBatchSizer) {
    this.#branch = branch
    this.#batchSizer = batchSizer
  }

  get isIdle(): boolean {
    return this.#pendingBatches.size === 0
  }

  /** The highest block that has been passed to the chain. */
  get submittedHeight(): number {
    return Math.max(
      this.#branch.importedHeight,
      ...this.#pendingBatches.keys().map(({ from, blocks }) => from + blocks.length - 1)
    )
  }

  takeBatch(now: number): ImportBatch | undefined {
    if (this.#hasGap || this.#pendingBatches.size === CONCURRENT_IMPORTS || this.backoff.isActive(now)) return undefined
    const { maxBlocks, maxBytes } = this.#batchSizer
    const batch = this.#branch.getBatch(this.submittedHeight + 1, maxBlocks, maxBytes)
    if (batch.blocks.length === 0) return undefined
    this.#pendingBatches.set(batch, now)
    return batch
  }

  /** Call it before `completeBatch`, for a batch whose first `blockCount` blocks were new to the chain. */
  recordDuration(batch: ImportBatch, blockCount: number, now: number): void {
    if (blockCount < batch.blocks.length) return
    this.#batchSizer.recordBatch(blockCount, sumByteLengths(batch.blocks), now - this.#pendingBatches.get(batch)!)
  }

  /**
   * Records that the first `importedCount` blocks were imported. Returns false if `batch` follows a gap, and is
   * ignored.
   */
  completeBatch(batch: ImportBatch, importedCount: number): boolean {
    const isEffective = !this.#hasGap
    this.#pendingBatches.delete(batch)
    if (isEffective) this.#branch.markImported(importedCount)
    this.#hasGap = !this.isIdle && (!isEffective || importedCount < batch.blocks.length)
    return isEffective
  }
}
