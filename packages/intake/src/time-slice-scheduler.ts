import { sleep } from '@chainmesh/core'
import { BatchSizer, TIME_SLICE_MS } from './batch-sizer.js'
import type { Peer, Peers } from '@chainmesh/core'

// The longest that a time slice waits for a block, so that a stream of blocks slows transactions but cannot starve
// them.
const MAX_PRIORITY_WAIT_MS = 10 * TIME_SLICE_MS

/** Shares validation time fairly among peers, by splitting their submissions into time slices. */
export class TimeSliceScheduler {
  readonly #components: { nodeManager: Peers }
  readonly #priorityScheduler: TimeSliceScheduler | undefined
  readonly #batchSizers = new Map<string, BatchSizer>()
  readonly #activeRuns = new Set<Promise<void>>()

  /** While `priorityScheduler` has active runs, each time slice waits for them. */
  constructor(components: { nodeManager: Peers }, priorityScheduler?: TimeSliceScheduler) {
    this.#components = components
    this.#priorityScheduler = priorityScheduler
  }

  start(): void {
    this.#components.nodeManager.on('leave', this.#onLeave)
  }

  stop(): void {
    this.#components.nodeManager.off('leave', this.#onLeave)
    this.#batchSizers.clear()
  }

  /** Returns `undefined` for a local submitter, whose items are not time-sliced. */
  getBatchSizer(peer: string | undefined): BatchSizer | undefined {
    if (peer === undefined) return undefined
    if (this.#components.nodeManager.get(peer) === undefined) return new BatchSizer()
    return this.#batchSizers.getOrInsertComputed(peer, () => new BatchSizer())
  }

  /** Calls `runBatch`, which returns how many jobs it completed, until all `jobs` are complete. */
  async runJobs<Job>(
    jobs: Job[],
    batchSizer: BatchSizer | undefined,
    runBatch: (batch: Job[]) => Promise<number>
  ): Promise<void> {
    const runPromise = this.#runTimeSlices(jobs, batchSizer, runBatch)
    this.#activeRuns.add(runPromise)
    try {
      await runPromise
    } finally {
      this.#activeRuns.delete(runPromise)
    }
  }

  async #runTimeSlices<Job>(
    jobs: Job[],
    batchSizer: BatchSizer | undefined,
    runBatch: (batch: Job[]) => Promise<number>
  ): Promise<void> {
    const { clock } = this.#components.nodeManager
    const priorityRuns = this.#priorityScheduler === undefined ? undefined : this.#priorityScheduler.#activeRuns
    let sliceEndsAt = clock.now() + TIME_SLICE_MS
    for (let nextIndex = 0; nextIndex < jobs.length;) {
      if (batchSizer !== undefined && priorityRuns !== undefined && priorityRuns.size > 0) {
        await sleep(clock, MAX_PRIORITY_WAIT_MS, Promise.allSettled(priorityRuns))
      }
      const startedAt = clock.now()
      const completedCount = await runBatch(jobs.slice(nextIndex, nextIndex + (batchSizer?.batchSize ?? Infinity)))
      nextIndex += completedCount
      batchSizer?.recordBatch(completedCount, clock.now() - startedAt)
      if (batchSizer !== undefined && clock.now() >= sliceEndsAt) {
        // Yields to the event loop, so that other sources run before the remaining jobs.
        await sleep(clock, 0)
        sliceEndsAt = clock.now() + TIME_SLICE_MS
      }
    }
  }

  readonly #onLeave = (peer: Peer): void => {
    this.#batchSizers.delete(peer.id)
  }
}
