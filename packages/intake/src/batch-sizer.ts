// The time slice duration: short enough not to delay a block or another peer noticeably, and long enough to saturate
// worker threads.
export const TIME_SLICE_MS = 20

const MIN_BATCH_SIZE = 4
const MAX_BATCH_SIZE = 2048

/** Estimates how many items of one source can be validated in a time slice, from the duration of earlier batches. */
export class BatchSizer {
  #batchSize: number = 4 * MIN_BATCH_SIZE

  get batchSize(): number {
    return this.#batchSize
  }

  recordBatch(itemCount: number, elapsedMs: number): void {
    const itemsPerSlice = Math.floor((itemCount * TIME_SLICE_MS) / elapsedMs)
    // A small, fast batch is a poor estimate for a large one, so growth is limited to a factor of 4.
    const growthLimit = Math.max(this.#batchSize, itemCount * 4)
    this.#batchSize = Math.max(MIN_BATCH_SIZE, Math.min(itemsPerSlice, growthLimit, MAX_BATCH_SIZE))
  }
}
