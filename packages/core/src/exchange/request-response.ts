import { serviceDependencies } from '@libp2p/interface'
import { asError, ChainmeshError, hasCode, requirePositive } from '../errors.js'
import { toPlainOptions } from '../options.js'
import { PeerRateLimiter } from '../peer-rate-limiter.js'
import { NODE_MANAGER_CAPABILITY } from '../peers.js'
import { PortGate } from '../port-gate.js'
import { Timeout } from '../timeout.js'
import { Exchange } from './exchange.js'
import type { ProtocolComponents } from '../channel/peer-channels.js'
import type { Peer } from '../peers.js'
import type { RequestHandler } from './request-server.js'
import type { Body } from './envelope.js'
import type { AbortOptions, Startable } from '@libp2p/interface'

// A timer that fires later than this shows that the local process was paused or blocked, and could not read a response.
const MAX_TIMER_DELAY_MS = 1000

// A request that is cancelled after this long counts even against a peer whose penalties exceed it.
const MAX_UNCOUNTED_WAIT_MS = 400

// The first two are the caller's errors, and the channel has reported the third.
const UNCOUNTED_CODES = ['TOO_LARGE', 'BAD_PARAMS', 'PROTOCOL_VIOLATION']

export interface RequestResponseInit {
  /** The `<name>` in the protocol's id, `/<prefix>/<name>/1.0.0`. */
  name: string
  handler: RequestHandler
  /** @default 64 KiB */
  maxRequestBytes?: number
  /** @default 4 MiB */
  maxResponseBytes?: number
  /**
   * The timeout of a request, until its response is complete.
   *
   * @default 10000
   */
  timeoutMs?: number
  /**
   * The number of one peer's requests that are handled concurrently.
   *
   * @default 8
   */
  concurrency?: number
  /**
   * Above this rate a peer's requests get `BUSY`. Reconnecting does not reset it.
   *
   * @default 5000
   */
  maxRequestsPerSecond?: number
}

export interface RequestOptions extends AbortOptions {
  timeoutMs?: number
}

export interface RequestResponse {
  /**
   * Sends a request to `peer`; `nodeManager.pick({ protocol: name })` selects the best one. Every outcome updates its
   * weight. Rejects with the code `TIMEOUT`, or as `Exchange.request` does.
   */
  request(peer: string, body: Body, options?: RequestOptions): Promise<Uint8Array>
}

/** A libp2p service for a chain's own requests, with the framing, rate limits and scoring of the built-in protocols. */
export function requestResponse(options: RequestResponseInit): (components: ProtocolComponents) => RequestResponse {
  const init = toPlainOptions(options)
  const { maxRequestBytes, maxResponseBytes, timeoutMs, concurrency, maxRequestsPerSecond } = init
  requirePositive({ maxRequestBytes, maxResponseBytes, timeoutMs, concurrency, maxRequestsPerSecond })
  return components => new RequestResponseService(components, init)
}

class RequestResponseService implements RequestResponse, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/request-response'
  readonly [serviceDependencies]: string[] = [NODE_MANAGER_CAPABILITY]
  readonly #components: ProtocolComponents
  readonly #init: RequestResponseInit
  readonly #exchange: Exchange
  readonly #lastResponseTimes = new WeakMap<Peer, number>()
  #gate = new PortGate()

  constructor(components: ProtocolComponents, init: RequestResponseInit) {
    this.#components = components
    this.#init = init
    const perSecond = init.maxRequestsPerSecond ?? 5000
    let rateLimiter: PeerRateLimiter | undefined
    this.#exchange = new Exchange(components, {
      name: init.name,
      maxRequestBytes: init.maxRequestBytes ?? 64 * 1024,
      maxResponseBytes: init.maxResponseBytes ?? 4 * 1024 * 1024,
      concurrency: init.concurrency ?? 8,
      handler: async (request, context) => {
        // libp2p may construct this service before the node manager.
        rateLimiter ??= new PeerRateLimiter(components.nodeManager.clock, { perSecond, burst: Math.max(perSecond, 1) })
        if (!rateLimiter.tryConsume(context.peer))
          throw new ChainmeshError('BUSY', `peer exceeded maxRequestsPerSecond (${perSecond})`)
        return this.#gate.call(() => init.handler(request, context))
      }
    })
  }

  async start(): Promise<void> {
    this.#gate = new PortGate()
    await this.#exchange.start()
  }

  async stop(): Promise<void> {
    await Promise.all([this.#exchange.stop(), this.#gate.close(this.#components.nodeManager.clock)])
  }

  async request(peer: string, body: Body, options: RequestOptions = {}): Promise<Uint8Array> {
    options.signal?.throwIfAborted()
    requirePositive({ timeoutMs: options.timeoutMs })
    const { nodeManager } = this.#components
    const { name } = this.#init
    const timeoutMs = options.timeoutMs ?? this.#init.timeoutMs ?? 10_000
    const requestedAt = nodeManager.clock.now()
    using timeout = new Timeout(nodeManager.clock, timeoutMs, {
      signal: options.signal,
      createError: () => new ChainmeshError('TIMEOUT', `${name}: no response within ${timeoutMs} ms`)
    })
    const wasConnected = nodeManager.get(peer) !== undefined
    nodeManager.report(peer, { type: 'asked' })
    try {
      const response = await this.#exchange.request(peer, body, { signal: timeout.signal })
      this.#reportDelivery(peer, response.byteLength, requestedAt)
      return response
    } catch (error) {
      const elapsedMs = nodeManager.clock.now() - requestedAt
      const reason = asError(error).message
      if (timeout.hasExpired) {
        if (elapsedMs <= timeoutMs + MAX_TIMER_DELAY_MS) nodeManager.report(peer, { type: 'timeout', reason })
        nodeManager.report(peer, { type: 'failure', reason })
      } else if (options.signal?.aborted === true) {
        // The caller's own deadline, or a faster peer, ended the request. That counts only if this peer was late.
        if (elapsedMs > Math.min(nodeManager.expectedMs(peer, 0), MAX_UNCOUNTED_WAIT_MS))
          nodeManager.report(peer, { type: 'failure', reason: `${name}: cancelled after ${Math.round(elapsedMs)} ms` })
      } else if (wasConnected && !UNCOUNTED_CODES.some(code => hasCode(error, code)))
        nodeManager.report(
          peer,
          hasCode(error, 'BUSY') ? { type: 'busy' } : { type: 'failure', reason: `${name}: ${reason}` }
        )
      throw error
    }
  }

  /** Excludes the time spent behind earlier requests to the same peer, which does not reflect its speed. */
  #reportDelivery(peerId: string, bytes: number, requestedAt: number): void {
    const { nodeManager } = this.#components
    const peer = nodeManager.get(peerId)
    if (peer === undefined) return
    const now = nodeManager.clock.now()
    const startedAt = Math.max(requestedAt, this.#lastResponseTimes.get(peer) ?? requestedAt)
    this.#lastResponseTimes.set(peer, now)
    nodeManager.report(peerId, { type: 'delivered', bytes, elapsedMs: now - startedAt })
  }
}
