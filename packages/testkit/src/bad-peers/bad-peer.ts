import { Buffer } from 'node:buffer'
import { EventEmitter } from 'node:events'
import {
  BLOCK_HEADERS,
  decodeQuery,
  decodeReply,
  encodeItems,
  getExchangeLimits,
  Reply,
  serveHeaders,
  serveQuery
} from '@chainmesh/block-sync/internal'
import { Alarm, Exchange } from '@chainmesh/core'
import { DEFAULT_MAX_BLOCK_BYTES, NODE_MANAGER_CAPABILITY, toPlainOptions } from '@chainmesh/core/internal'
import { nodeManager } from '@chainmesh/node-manager'
import { serviceDependencies } from '@libp2p/interface'
import { BadChunkRelay } from './bad-chunk-relay.js'
import { BadRelay } from './bad-relay.js'
import { Throttle } from './throttle.js'
import type { ChunkScript } from './bad-chunk-relay.js'
import type { RelayScript } from './bad-relay.js'
import type { ThrottleInit } from './throttle.js'
import type { Body, Chain, ChainEvents, Head, ProtocolComponents, Random } from '@chainmesh/core'
import type { NodeManager, NodeManagerInit } from '@chainmesh/node-manager'
import type { Startable } from '@libp2p/interface'
import type { ServiceFactoryMap } from 'libp2p'

export type { ChunkScript } from './bad-chunk-relay.js'
export type { RelayScript } from './bad-relay.js'

/** How a peer deviates from an honest one. `misbehave` has common scripts, which can be combined by spreading. */
export interface PeerScript {
  /** Returns the head to claim, given the real one. */
  claim?: (head: Head, random: Random) => Head
  /** Renews the claim at this interval, as well as when the real head changes. */
  claimEveryMs?: number
  /** Returns the hash to send for `height`. The real `hash` is empty if the chain has none. */
  hash?: (hash: Uint8Array, height: number) => Uint8Array
  /** Returns the blocks to send instead of the real `blocks`, which start at height `from`. */
  blocks?: (blocks: Uint8Array[], from: number) => Uint8Array[]
  /** Throttles all block sync output, starting with the first response that has blocks. */
  throttle?: ThrottleInit
  /** If unset, the peer does not support the relay protocols. */
  relay?: RelayScript
  /** If unset, the peer does not offer chunked blocks. */
  chunks?: ChunkScript
}

export interface BadPeerInit extends Omit<NodeManagerInit, 'chain' | 'network'> {
  /** The peer's real chain. It is only read, so it can be shared with an honest node. Its `headers` are served unchanged. */
  chain: Chain
  script?: PeerScript
}

export interface BadPeer {
  /** The number of block queries received. */
  readonly blockQueryCount: number
}

// A type alias, as libp2p's `ServiceMap` needs an implicit index signature, which an interface lacks.
export type BadPeerServices = { nodeManager: NodeManager; badPeer: BadPeer }

/**
 * The services of a peer that serves block sync and relays by a script, and imports nothing.
 *
 * @example
 *
 * ```ts
 * await loopbackHost(badPeer({ chain, script: misbehave.drip() }))
 * const script = misbehave.falseClaim()
 * await simulation.addHost({ services: environment => badPeer({ ...environment, chain, script }) })
 * ```
 */
export function badPeer(options: BadPeerInit): ServiceFactoryMap<BadPeerServices> {
  const { chain, script = {}, ...init } = toPlainOptions(options)
  const claimedChain = Object.assign(new EventEmitter<ChainEvents>(), {
    network: chain.network,
    head: chain.status(),
    status: () => claimedChain.head
  })
  const setClaim = (head: Head): void => {
    claimedChain.head = head
    claimedChain.emit('head', { head, connected: [], disconnected: [] })
  }
  return {
    nodeManager: nodeManager({ ...init, chain: claimedChain }),
    badPeer: (components: ProtocolComponents) => new BadPeerService(components, chain, script, setClaim)
  }
}

class BadPeerService implements BadPeer, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/bad-peer'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY]
  blockQueryCount: number = 0
  readonly #chain: Chain
  readonly #script: PeerScript
  readonly #throttle: Throttle
  readonly #exchange: Exchange
  readonly #otherServices: Array<BadRelay | BadChunkRelay | Exchange>
  readonly #alarm: Alarm
  readonly #renewClaim: () => void

  constructor(components: ProtocolComponents, chain: Chain, script: PeerScript, setClaim: (head: Head) => void) {
    const {
      registrar,
      nodeManager: { clock, random }
    } = components
    this.#chain = chain
    this.#script = script
    this.#throttle = new Throttle(clock)
    const { relay } = script
    this.#otherServices =
      relay === undefined ? [] : [new BadRelay(components, 'tx', relay), new BadRelay(components, 'block', relay)]
    if (script.chunks !== undefined) this.#otherServices.push(new BadChunkRelay(components, script.chunks))
    const { headers } = chain
    if (headers !== undefined) {
      components.nodeManager.addCapability(BLOCK_HEADERS)
      const handler = async (request: Uint8Array): Promise<Body> => serveHeaders(chain, headers, request)
      this.#otherServices.push(
        new Exchange(components, { ...getExchangeLimits(DEFAULT_MAX_BLOCK_BYTES), name: BLOCK_HEADERS, handler })
      )
    }
    this.#renewClaim = () => {
      setClaim(script.claim?.(chain.status(), random) ?? chain.status())
      this.#alarm.scheduleBy(clock.now() + (script.claimEveryMs ?? Infinity))
    }
    this.#alarm = new Alarm(clock, this.#renewClaim)
    this.#exchange = new Exchange(
      {
        nodeManager: components.nodeManager,
        logger: components.logger,
        registrar: {
          handle: async (protocol, handler, options) =>
            registrar.handle(
              protocol,
              async (stream, connection) => {
                this.#throttle.attachStream(stream)
                await handler(stream, connection)
              },
              options
            ),
          unhandle: async protocol => registrar.unhandle(protocol)
        }
      },
      { ...getExchangeLimits(DEFAULT_MAX_BLOCK_BYTES), handler: async request => this.#handleQuery(request) }
    )
  }

  async start(): Promise<void> {
    this.#renewClaim()
    this.#chain.on('head', this.#renewClaim)
    await Promise.all([this.#exchange, ...this.#otherServices].map(async service => service.start()))
  }

  async stop(): Promise<void> {
    this.#chain.off('head', this.#renewClaim)
    this.#alarm.clear()
    await Promise.all([this.#exchange, ...this.#otherServices].map(async service => service.stop()))
  }

  async #handleQuery(request: Uint8Array): Promise<Body> {
    const script = this.#script
    const { hashes, blocks } = decodeQuery(request)
    const honestResponse = await serveQuery(this.#chain, request)
    const { status, items } = decodeReply(Buffer.concat([honestResponse].flat()))
    if (blocks !== undefined) this.blockQueryCount++
    if (hashes !== undefined)
      return encodeItems(items.map((hash, index) => script.hash?.(hash, hashes.heights[index]!) ?? hash))
    if (blocks === undefined || status !== Reply.Status.OK) return honestResponse
    this.#throttle.limit ??= script.throttle
    return script.blocks === undefined ? honestResponse : encodeItems(script.blocks(items, blocks.from))
  }
}
