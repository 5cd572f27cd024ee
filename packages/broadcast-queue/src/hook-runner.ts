import { ChainmeshError, sleep } from '@chainmesh/core'
import { isThenable } from '@chainmesh/core/internal'
import { createQueueClosedError } from './errors.js'
import type { Clock, MaybePromise } from '@chainmesh/core'

/** Calls the broadcaster and the hooks, each with a timeout, and aborts pending calls when the queue closes. */
export class HookRunner {
  readonly #clock: Clock
  readonly #timeoutMs: number
  readonly #abortCallbacks = new Set<(error: Error) => void>()
  #isStopped = false

  constructor(clock: Clock, timeoutMs: number) {
    this.#clock = clock
    this.#timeoutMs = timeoutMs
  }

  /** Throws `QUEUE_CLOSED` after `stop`. */
  requireRunning(): void {
    if (this.#isStopped) throw createQueueClosedError()
  }

  stop(): void {
    this.#isStopped = true
    for (const abortCall of this.#abortCallbacks) abortCall(createQueueClosedError())
  }

  /**
   * The timer is created only if `hook` is asynchronous, and the abort signal only if `hook` reads it or is aborted.
   * Core's `Timeout` always creates a signal, which would nearly double the CPU time per entry.
   */
  callHook<Value>(
    hookName: string,
    hook: (options: { readonly signal: AbortSignal }) => MaybePromise<Value>
  ): MaybePromise<Value> {
    this.requireRunning()
    let controller: AbortController | undefined
    const getController = (): AbortController => (controller ??= new AbortController())
    const result = hook({
      get signal() {
        return getController().signal
      }
    })
    return isThenable(result) ? this.#waitForResult(hookName, result, getController) : result
  }

  async #waitForResult<Value>(
    hookName: string,
    result: PromiseLike<Value>,
    getController: () => AbortController
  ): Promise<Value> {
    const { promise, resolve, reject } = Promise.withResolvers<{ value: Value }>()
    const abortCall = (error: Error): void => {
      reject(error)
      getController().abort(error)
    }
    this.#abortCallbacks.add(abortCall)
    try {
      result.then(value => resolve({ value }), reject)
      const fulfillment = await sleep(this.#clock, this.#timeoutMs, promise)
      if (fulfillment !== undefined) return fulfillment.value
      const error = new ChainmeshError('TIMEOUT', `${hookName} timed out after ${this.#timeoutMs} ms (timeoutMs)`)
      abortCall(error)
      throw error
    } finally {
      this.#abortCallbacks.delete(abortCall)
    }
  }
}
