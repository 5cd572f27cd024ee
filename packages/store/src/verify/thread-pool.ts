import { asError, ChainmeshError } from '@chainmesh/core'
import { ArrayTaskQueue, Piscina, queueOptionsSymbol } from 'piscina'
import { createChainClosedError } from '../chain/staged-table.js'
import { copyBytes } from '../copy-bytes.js'
import type { VerifyResults, ModuleSource } from './run-checks.js'
import type { VerifyTask, VerifyTaskResult } from './worker.js'

const HIGH_PRIORITY = {}

type PiscinaTaskQueue = InstanceType<typeof ArrayTaskQueue>

class BlockPriorityQueue extends ArrayTaskQueue {
  override push(task: Parameters<PiscinaTaskQueue['push']>[0]): void {
    if (Reflect.get(task, queueOptionsSymbol) === HIGH_PRIORITY) this.unshift(task)
    else super.push(task)
  }
}

/**
 * The worker threads. Block tasks have priority: transaction checks wait for them, so the threads would otherwise be
 * idle between batches. When a thread fails, all threads are stopped, and the next task starts new ones.
 */
export class VerifierThreadPool {
  readonly #source: ModuleSource
  readonly #threadCount: number
  #piscina: Piscina<VerifyTask, VerifyTaskResult> | undefined
  /** The stop reason of each `Piscina`, which rejects its tasks only with "Terminating worker thread". */
  readonly #stopReasons = new WeakMap<object, Error>()
  #stopPromise: Promise<unknown> = Promise.resolve()
  #isClosed = false

  constructor(source: ModuleSource, threadCount: number) {
    this.#source = source
    this.#threadCount = threadCount
  }

  /** Rejects with `WORKER_FAILED` if a thread cannot start, cannot load the module, or exits. */
  async run(methodName: VerifyTask['check'], packedItems: Uint8Array): Promise<VerifyResults> {
    if (this.#isClosed) throw createChainClosedError()
    // A small Buffer is a view of a pool slab, which cannot be transferred and would be cloned whole.
    const task = {
      check: methodName,
      packed: packedItems.byteLength === packedItems.buffer.byteLength ? packedItems : copyBytes(packedItems)
    }
    const prioritizedTask = methodName === 'verifyBlock' ? { ...task, [queueOptionsSymbol]: HIGH_PRIORITY } : task
    let piscina: Piscina<VerifyTask, VerifyTaskResult> | undefined
    let result: VerifyTaskResult
    try {
      piscina = this.#piscina ??= this.#startThreads()
      // Piscina infers this option's type from the last overload of `postMessage`, but takes an array.
      result = await piscina.run(prioritizedTask, { transferList: [task.packed.buffer] as never })
    } catch (cause) {
      throw piscina === undefined ? this.#wrapError(cause) : this.#stopThreads(piscina, this.#wrapError(cause))
    }
    if (Array.isArray(result)) return result
    throw new ChainmeshError(result.code, result.message)
  }

  async close(): Promise<void> {
    this.#isClosed = true
    if (this.#piscina !== undefined) this.#stopThreads(this.#piscina, createChainClosedError())
    await this.#stopPromise
  }

  #startThreads(): Piscina<VerifyTask, VerifyTaskResult> {
    const piscina = new Piscina<VerifyTask, VerifyTaskResult>({
      filename: new URL('./worker.js', import.meta.url).href,
      workerData: this.#source,
      minThreads: this.#threadCount,
      maxThreads: this.#threadCount,
      // Queued tasks keep a worker busy while the main thread is applying blocks and cannot dispatch more.
      concurrentTasksPerWorker: 8,
      taskQueue: new BlockPriorityQueue(),
      recordTiming: false
    })
    // Reports the failure of an idle thread.
    piscina.on('error', (cause: unknown) => {
      this.#stopThreads(piscina, this.#wrapError(cause))
    })
    return piscina
  }

  /** Returns the first reason for which `piscina` was stopped. */
  #stopThreads(piscina: Piscina<VerifyTask, VerifyTaskResult>, reason: Error): Error {
    if (this.#piscina === piscina) {
      this.#piscina = undefined
      this.#stopReasons.set(piscina, reason)
      this.#stopPromise = Promise.allSettled([this.#stopPromise, piscina.destroy()]).then(() => {})
    }
    return this.#stopReasons.get(piscina)!
  }

  #wrapError(cause: unknown): Error {
    const message = `a worker thread of verify.module ${this.#source.url} failed: ${asError(cause).message}`
    return new ChainmeshError('WORKER_FAILED', message, { cause })
  }
}
