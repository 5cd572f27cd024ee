import { sumByteLengths } from '../bytes.js'
import { createNotConnectedError, PeerChannels } from '../channel/peer-channels.js'
import { ChainmeshError } from '../errors.js'
import { toPlainOptions } from '../options.js'
import { RequestServer } from './request-server.js'
import { RequestClient } from './request-client.js'
import { ENVELOPE_BYTES, toBodyParts } from './envelope.js'
import type { Channel } from '../channel/channel.js'
import type { ProtocolComponents } from '../channel/peer-channels.js'
import type { Peer } from '../peers.js'
import type { RequestHandler, RequestServerInit, WorkerPool } from './request-server.js'
import type { Body } from './envelope.js'
import type { AbortOptions } from '@libp2p/interface'

export interface ExchangeInit {
  /** The `<name>` in the protocol's id. */
  name: string
  handler: RequestHandler
  maxRequestBytes: number
  maxResponseBytes: number
  /** The number of one peer's requests that are handled concurrently. With 1, responses are in request order. */
  concurrency: number
  /** The maximum response bytes in flight from one peer. */
  maxWindowBytes?: number
  /**
   * See `ChannelOptions.replyWindowBytes`: the response size that needs no credit before the link has been measured.
   */
  replyWindowBytes?: number
  /** See `ChannelOptions.isBackground`. It applies to requests and responses. */
  isBackground?: boolean
  /** Called as response bytes arrive. */
  onProgress?: (peer: string, bytes: number) => void
}

/**
 * Pipelined requests and responses, for a service with its own timeouts and scoring. It penalises a peer for protocol
 * violations only. `requestResponse` adds timeouts, rate limits and speed reports.
 */
export class Exchange {
  readonly #components: ProtocolComponents
  readonly #init: ExchangeInit
  readonly #channels: PeerChannels
  readonly #clients = new Map<string, RequestClient>()
  /** An entry lasts while the peer has an inbound channel or a running handler. */
  readonly #servers = new Map<string, Required<WorkerPool> & { server?: RequestServer }>()
  /** The clients whose channel has opened. */
  readonly #connectedClients = new WeakSet<RequestClient>()

  constructor(components: ProtocolComponents, options: ExchangeInit) {
    const init = toPlainOptions(options)
    const serverInit = { ...init, log: components.logger.forComponent(`chainmesh:${init.name}`) }
    this.#components = components
    this.#init = init
    this.#channels = new PeerChannels(components, {
      name: init.name,
      inbound: {
        maxMessageBytes: init.maxRequestBytes + ENVELOPE_BYTES,
        maxWindowBytes: 256 * 1024 + init.maxRequestBytes,
        isBackground: init.isBackground
      },
      serve: async (channel, peer) => this.#serveChannel(channel, peer, serverInit)
    })
  }

  async start(): Promise<void> {
    this.#components.nodeManager.on('leave', this.#onLeave)
    await this.#channels.start()
  }

  async stop(): Promise<void> {
    this.#components.nodeManager.off('leave', this.#onLeave)
    await this.#channels.stop()
  }

  /**
   * Aborting `signal` cancels the request, and a late response is dropped without a penalty. Other failures have the
   * code `BUSY`, `UNSUPPORTED`, `REMOTE_FAILURE`, `TOO_LARGE`, `NOT_CONNECTED`, `UNSUPPORTED_PROTOCOL`,
   * `CHANNEL_CLOSED` or `PROTOCOL_VIOLATION` (already reported), or are libp2p's stream errors.
   */
  async request(peer: string, body: Body, { signal }: AbortOptions = {}): Promise<Uint8Array> {
    signal?.throwIfAborted()
    const parts = toBodyParts(body)
    if (sumByteLengths(parts) > this.#init.maxRequestBytes) {
      throw new ChainmeshError(
        'TOO_LARGE',
        `a request of ${sumByteLengths(parts)} bytes is over maxRequestBytes (${this.#init.maxRequestBytes})`
      )
    }
    if (this.#components.nodeManager.get(peer) === undefined) throw createNotConnectedError(peer)
    return (this.#clients.get(peer) ?? this.#createClient(peer)).sendRequest(parts, signal)
  }

  /** Opens the channel before the first request, which then takes one round trip instead of two. */
  prepare(peer: string): void {
    if (!this.#clients.has(peer)) this.#createClient(peer)
  }

  async #serveChannel(channel: Channel, peer: string, serverInit: RequestServerInit): Promise<void> {
    const entry = this.#servers.getOrInsertComputed(peer, () => ({
      workerCount: 0,
      onWorkerExit: (): void => {
        if (entry.server !== undefined) entry.server.startWorker()
        else if (entry.workerCount === 0) this.#servers.delete(peer)
      }
    }))
    const server = (entry.server = new RequestServer(channel, peer, serverInit, entry))
    try {
      await server.serve()
    } finally {
      if (entry.server === server) {
        entry.server = undefined
        entry.onWorkerExit()
      }
    }
  }

  #createClient(peer: string): RequestClient {
    const { maxResponseBytes, maxWindowBytes, replyWindowBytes, isBackground, onProgress } = this.#init
    const channelPromise = this.#channels.open(peer, {
      maxMessageBytes: maxResponseBytes + ENVELOPE_BYTES,
      maxWindowBytes,
      replyWindowBytes,
      isBackground,
      onProgress: bytes => {
        onProgress?.(peer, bytes)
      }
    })
    const client = new RequestClient(channelPromise)
    this.#clients.set(peer, client)
    channelPromise.then(
      () => this.#connectedClients.add(client),
      () => {}
    )
    client.readResponses().catch(async (error: unknown) => {
      if (this.#clients.get(peer) === client) this.#clients.delete(peer)
      client.rejectPending(error)
      await channelPromise.then(
        channel => {
          this.#channels.fail(channel, peer, error)
        },
        () => {}
      )
    })
    return client
  }

  /**
   * A restarted peer rejoins before its `RequestClient` observes that the channel has closed. A channel that is still
   * opening uses the new connection automatically.
   */
  readonly #onLeave = ({ id }: Peer): void => {
    const client = this.#clients.get(id)
    if (client !== undefined && this.#connectedClients.has(client)) this.#clients.delete(id)
  }
}
