import { raceSignal } from 'race-signal'
import { ChainmeshError } from './errors.js'
import type { Cancel, Clock } from './clock.js'

export interface TimeoutOptions {
  /** Also aborts the timeout's signal, with its own reason. */
  signal?: AbortSignal | undefined
  /** Called on expiry only. The default is a `ChainmeshError` with the code `TIMEOUT`. */
  createError?: () => Error
}

/**
 * An abort signal that expires on the injected `Clock`. Declare it with `using`, which cancels the timer:
 *
 * ```ts
 * using timeout = new Timeout(clock, 5000, { signal })
 * return await dial(address, { signal: timeout.signal })
 * ```
 */
export class Timeout implements Disposable {
  readonly #clock: Clock
  readonly #timeoutMs: number
  readonly #options: TimeoutOptions
  readonly #controller = new AbortController()
  #cancelTimer: Cancel | undefined
  #hasExpired: boolean = false

  constructor(clock: Clock, timeoutMs: number, options: TimeoutOptions = {}) {
    this.#clock = clock
    this.#timeoutMs = timeoutMs
    this.#options = options
    options.signal?.addEventListener('abort', this.#onParentAbort)
    this.restart()
    if (options.signal?.aborted === true) this.#onParentAbort()
  }

  get signal(): AbortSignal {
    return this.#controller.signal
  }

  /** Whether the timer aborted the signal, as opposed to `abort` or the parent signal. */
  get hasExpired(): boolean {
    return this.#hasExpired
  }

  /** Settles as `promise` does, or rejects with the abort reason. For an operation that may ignore the signal. */
  async race<Value>(promise: PromiseLike<Value>): Promise<Value> {
    return raceSignal(Promise.resolve(promise), this.signal)
  }

  /** Starts the timer again, as on progress of a transfer that may only time out when it stalls. */
  restart(timeoutMs: number = this.#timeoutMs): void {
    this.#cancelTimer?.()
    if (this.signal.aborted) return
    this.#cancelTimer = this.#clock.after(timeoutMs, () => {
      this.#hasExpired = true
      this.abort(this.#options.createError?.() ?? new ChainmeshError('TIMEOUT', `timed out after ${timeoutMs} ms`))
    })
  }

  abort(reason?: unknown): void {
    this[Symbol.dispose]()
    this.#controller.abort(reason)
  }

  [Symbol.dispose](): void {
    this.#cancelTimer?.()
    this.#options.signal?.removeEventListener('abort', this.#onParentAbort)
  }

  readonly #onParentAbort = (): void => this.abort(this.#options.signal?.reason)
}
