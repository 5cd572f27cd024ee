// The target time from the submission of a batch to its verdicts, which is how long a stop waits. It includes the wait
// for the batch before it.
const TARGET_BATCH_MS = 2000

// The size limit of one batch, and so of one commit.
const MAX_BATCH_BLOCKS = 4096
const MAX_BATCH_BYTES = 4 * 1024 * 1024

// A small, fast batch is a poor estimate for a large one.
const MAX_GROWTH_FACTOR = 8

/**
 * Sizes import batches by the duration of earlier ones. A block's cost may depend on its size or not, so both the count
 * and the bytes are limited.
 */
export class ImportBatchSizer {
  maxBlocks: number = 1
  maxBytes: number = MAX_BATCH_BYTES

  recordBatch(blockCount: number, bytes: number, elapsedMs: number): void {
    const scale = TARGET_BATCH_MS / elapsedMs
    const growthLimit = Math.max(this.maxBlocks, blockCount * MAX_GROWTH_FACTOR)
    this.maxBlocks = Math.max(Math.min(Math.floor(blockCount * scale), growthLimit, MAX_BATCH_BLOCKS), 1)
    this.maxBytes = Math.min(Math.max(bytes, 1) * scale, MAX_BATCH_BYTES)
  }
}
