import { sleep } from './clock.js'
import { ChainmeshError } from './errors.js'
import { isThenable } from './thenable.js'
import type { Clock } from './clock.js'
import type { MaybePromise } from './ports.js'

/** How long `stop()` waits for pending port calls: several times the duration of an import batch on a slow disk. */
export const PORT_STOP_TIMEOUT_MS = 4000

/** Tracks one service's calls to a port, so that none is made or awaited after the service has stopped. */
export class PortGate {
  /** The `reject` of each call in flight. */
  readonly #pendingCalls = new Set<(error: Error) => void>()
  #idleResolvers: PromiseWithResolvers<void> | undefined

  get isClosed(): boolean {
    return this.#idleResolvers !== undefined
  }

  /** Throws `STOPPED` once the gate is closed. */
  requireOpen(): void {
    if (this.isClosed) throw createStoppedError()
  }

  /** Rejects with `STOPPED` if the gate is closed, or if `close` times out on this call. */
  call<Result>(callPort: () => MaybePromise<Result>): MaybePromise<Result> {
    this.requireOpen()
    const result = callPort()
    if (!isThenable(result)) return result
    const { promise, resolve, reject } = Promise.withResolvers<Result>()
    const removeCall = (): void => {
      this.#pendingCalls.delete(reject)
      if (this.#pendingCalls.size === 0) this.#idleResolvers?.resolve()
    }
    this.#pendingCalls.add(reject)
    result.then(resolve, reject).then(removeCall, removeCall)
    return promise
  }

  /** Returns an object with the methods `methodNames` of `port`, each wrapped in `call`. */
  wrap<Port, Name extends keyof Port>(port: Port, methodNames: readonly Name[]): Pick<Port, Name> {
    return Object.fromEntries(
      methodNames.map(name => [
        name,
        (...args: unknown[]) => this.call(() => (port[name] as (...args: unknown[]) => unknown)(...args))
      ])
    ) as Pick<Port, Name>
  }

  /** Rejects new calls, and waits up to `PORT_STOP_TIMEOUT_MS` for pending ones. */
  async close(clock: Clock): Promise<void> {
    this.#idleResolvers ??= Promise.withResolvers()
    if (this.#pendingCalls.size === 0) return
    await sleep(clock, PORT_STOP_TIMEOUT_MS, this.#idleResolvers.promise)
    for (const reject of this.#pendingCalls) reject(createStoppedError())
    this.#pendingCalls.clear()
  }
}

function createStoppedError(): ChainmeshError {
  return new ChainmeshError('STOPPED', 'the service has stopped')
}
