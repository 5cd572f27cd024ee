import { Alarm, ChainmeshError, Exchange } from '@chainmesh/core'
import { NODE_MANAGER_CAPABILITY } from '@chainmesh/core/internal'
import { serviceDependencies } from '@libp2p/interface'
import { Query } from './pb/block-sync.js'
import { serveWithoutChain } from './serve.js'
import { decodeReply, getExchangeLimits } from './wire.js'
import type { GenesisCheck, GenesisFetcher } from './types.js'
import type { ProtocolComponents } from '@chainmesh/core'
import type { AbortOptions, Startable } from '@libp2p/interface'

// The interval at which another peer is tried. Earlier requests stay open, so a slow link does not time out.
const REQUEST_INTERVAL_MS = 1000

const GENESIS_QUERY = Query.encode({ genesis: true })

export class GenesisFetcherService implements GenesisFetcher, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/genesis-fetcher'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY]
  readonly #components: ProtocolComponents
  readonly #exchange: Exchange
  readonly #maxBlockBytes: number
  #stopController = new AbortController()

  constructor(components: ProtocolComponents, maxBlockBytes: number) {
    this.#components = components
    this.#maxBlockBytes = maxBlockBytes
    this.#exchange = new Exchange(components, { ...getExchangeLimits(maxBlockBytes), handler: serveWithoutChain })
  }

  async start(): Promise<void> {
    this.#stopController = new AbortController()
    await this.#exchange.start()
  }

  async stop(): Promise<void> {
    this.#stopController.abort(
      new ChainmeshError('STOPPED', 'genesis fetch aborted: the host stopped before any peer sent the genesis')
    )
    await this.#exchange.stop()
  }

  async fetch(accept: GenesisCheck, options: AbortOptions = {}): Promise<Uint8Array> {
    const { nodeManager } = this.#components
    const { clock } = nodeManager
    const doneController = new AbortController()
    const signal = AbortSignal.any([doneController.signal, this.#stopController.signal, options.signal ?? []].flat())
    signal.throwIfAborted()
    const genesis = Promise.withResolvers<Uint8Array>()
    /** When each peer may be tried again: `Infinity` while its request is pending, and after a wrong genesis. */
    const retryAtByPeer = new Map<string, number>()

    const requestFromNextPeer = (): void => {
      if (signal.aborted) return
      timer.scheduleBy(clock.now() + REQUEST_INTERVAL_MS)
      const peer = nodeManager.pick({
        filter: ({ id, head }) => head !== undefined && clock.now() >= (retryAtByPeer.get(id) ?? 0)
      })
      if (peer !== undefined) requestGenesis(peer.id).catch(genesis.reject)
    }
    const requestGenesis = async (peer: string): Promise<void> => {
      retryAtByPeer.set(peer, Infinity)
      nodeManager.report(peer, { type: 'asked' })
      const block = await this.#exchange
        .request(peer, GENESIS_QUERY, { signal })
        .then(body => decodeReply(body).items[0])
        .catch(() => undefined)
      if (block === undefined) retryAtByPeer.set(peer, clock.now() + REQUEST_INTERVAL_MS)
      else if (await accept(block)) return genesis.resolve(this.#requireWithinLimit(block))
      else nodeManager.report(peer, { type: 'error', reason: 'block-sync: the genesis belongs to another network' })
      requestFromNextPeer()
    }
    const onJoin = (): void => {
      if (retryAtByPeer.size === 0) requestFromNextPeer()
    }
    const timer = new Alarm(clock, requestFromNextPeer)

    signal.addEventListener('abort', () => {
      genesis.reject(signal.reason)
    })
    nodeManager.on('join', onJoin)
    try {
      requestFromNextPeer()
      return await genesis.promise
    } finally {
      nodeManager.off('join', onJoin)
      timer.clear()
      doneController.abort()
    }
  }

  #requireWithinLimit(genesis: Uint8Array): Uint8Array {
    if (genesis.byteLength <= this.#maxBlockBytes) return genesis
    const message = `the genesis of ${genesis.byteLength} bytes exceeds maxBlockBytes (${this.#maxBlockBytes})`
    throw new ChainmeshError('TOO_LARGE', message)
  }
}
