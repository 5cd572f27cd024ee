import { ChainmeshError } from '@chainmesh/core'
import type { Chain } from '@chainmesh/core'

// Half of the server's connections, as one whose call is waiting cannot be evicted.
const MAX_WAITING_CALLS = 256

/** Lets RPC calls wait for the next head, with one listener on the chain while any is waiting. */
export class HeadWaiter {
  readonly #chain: Chain
  readonly #resolvers = new Set<() => void>()

  constructor(chain: Chain) {
    this.#chain = chain
  }

  /** Also resolves after `timeoutMs`, or when `signal` aborts. Throws `BUSY`. */
  async waitForHead(timeoutMs: number, signal: AbortSignal): Promise<void> {
    if (this.#resolvers.size >= MAX_WAITING_CALLS)
      throw new ChainmeshError('BUSY', `${MAX_WAITING_CALLS} calls are already waiting for a block; retry later`)
    const { promise, resolve } = Promise.withResolvers<void>()
    const endWait = (): void => resolve()
    if (this.#resolvers.add(endWait).size === 1) this.#chain.on('head', this.#onHead)
    const timer = setTimeout(endWait, timeoutMs)
    signal.addEventListener('abort', endWait)
    await promise
    signal.removeEventListener('abort', endWait)
    clearTimeout(timer)
    this.#resolvers.delete(endWait)
    if (this.#resolvers.size === 0) this.#chain.off('head', this.#onHead)
  }

  readonly #onHead = (): void => {
    for (const resolve of this.#resolvers) resolve()
  }
}
