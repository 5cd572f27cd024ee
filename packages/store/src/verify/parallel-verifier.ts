import { packItems } from '@chainmesh/core'
import { runChecks } from './run-checks.js'
import type { VerifierMethod, VerifyResults, ModuleSource } from './run-checks.js'
import type { VerifierThreadPool } from './thread-pool.js'
import type { Verifier } from './types.js'

/** A batch that takes less than this is faster inline than a round trip to a worker. */
const INLINE_MS = 1

/** The number of items that are timed to estimate the cost of a batch. */
const SAMPLE_SIZE = 4

/** A single larger item might block the event loop for too long. */
const MAX_INLINE_BYTES = 64 * 1024

/** Long enough that a task's overhead is about 1%, and short enough that the threads finish a batch together. */
const TASK_MS = 10

/** Distributes checks over worker threads, which start at the first batch that is too large for the main thread. */
export class ParallelVerifier {
  readonly #verifier: Verifier
  readonly #pool: VerifierThreadPool
  readonly #threadCount: number

  static async open(verifier: Verifier, source: ModuleSource, threadCount: number): Promise<ParallelVerifier> {
    // Imported eagerly, because Node caches a failed import: a lazy import that failed for lack of file descriptors
    // could not be retried.
    const { VerifierThreadPool } = await import('./thread-pool.js')
    return new ParallelVerifier(verifier, new VerifierThreadPool(source, threadCount), threadCount)
  }

  private constructor(verifier: Verifier, pool: VerifierThreadPool, threadCount: number) {
    this.#verifier = verifier
    this.#pool = pool
    this.#threadCount = threadCount
  }

  async run(methodName: VerifierMethod, items: readonly Uint8Array[]): Promise<VerifyResults> {
    const startTime = performance.now()
    let nextIndex = items.length
    let elapsedMs = 0
    const results = await runChecks(this.#verifier, methodName, items, doneCount => {
      elapsedMs = doneCount === 0 ? 0 : performance.now() - startTime
      const estimatedMs = doneCount >= SAMPLE_SIZE ? (elapsedMs * items.length) / doneCount : elapsedMs
      const shouldStop = estimatedMs >= INLINE_MS || items[doneCount]!.byteLength > MAX_INLINE_BYTES
      if (shouldStop) nextIndex = doneCount
      return shouldStop
    })
    if (nextIndex === items.length) return results

    // The inline checks above measured the cost per item.
    const maxItemsPerTask = nextIndex === 0 ? 1 : Math.ceil((nextIndex * TASK_MS) / elapsedMs)
    const itemsPerTask = Math.min(maxItemsPerTask, Math.ceil((items.length - nextIndex) / this.#threadCount))
    const tasks: Array<Promise<VerifyResults>> = []
    for (; nextIndex < items.length; nextIndex += itemsPerTask)
      tasks.push(this.#dispatchTask(methodName, items.slice(nextIndex, nextIndex + itemsPerTask), nextIndex))
    return results.concat((await Promise.all(tasks)).flat())
  }

  async close(): Promise<void> {
    await this.#pool.close()
  }

  async #dispatchTask(methodName: VerifierMethod, items: Uint8Array[], offset: number): Promise<VerifyResults> {
    // Cloning a view would copy its whole frame.
    const results = await this.#pool.run(methodName, packItems(items))
    return results.map(([index, result]) => [offset + index, result])
  }
}
