import { asError, ChainmeshError, hasCode } from '../errors.js'
import { Timeout } from '../timeout.js'
import { Channel } from './channel.js'
import type { Peer, Peers } from '../peers.js'
import type { ChannelOptions } from './channel.js'
import type { ComponentLogger, Logger, Stream } from '@libp2p/interface'
import type { Registrar } from '@libp2p/interface-internal'

// Long enough for protocol negotiation on a link that is saturated with blocks.
const OPEN_TIMEOUT_MS = 60_000

/** The libp2p components that a service needs to run a protocol with the node manager's peers. */
export interface ProtocolComponents {
  registrar: Pick<Registrar, 'handle' | 'unhandle'>
  logger: ComponentLogger
  nodeManager: Peers
}

export interface PeerChannelsInit {
  /** The `<name>` in the protocol's id. */
  name: string
  /** Options of inbound channels. */
  inbound: ChannelOptions
  /** Serves an inbound channel until it ends. Throwing `PROTOCOL_VIOLATION` penalises the peer. */
  serve: (channel: Channel, peer: string) => Promise<void>
}

/** The long-lived channels of one protocol: for each admitted peer, at most one in each direction. */
export class PeerChannels {
  readonly #components: ProtocolComponents
  readonly #init: PeerChannelsInit
  readonly #log: Logger
  readonly #inboundChannels = new Map<string, Channel>()
  readonly #outboundChannels = new Map<string, Channel>()
  /** How long the latest outbound channel took to open, which is one round trip. */
  readonly #roundTripMsByPeer = new Map<string, number>()
  #isRunning: boolean = false

  constructor(components: ProtocolComponents, init: PeerChannelsInit) {
    this.#components = components
    this.#init = init
    this.#log = components.logger.forComponent(`chainmesh:${init.name}`)
  }

  get protocol(): string {
    return this.#components.nodeManager.protocol(this.#init.name)
  }

  async start(): Promise<void> {
    this.#isRunning = true
    this.#components.nodeManager.on('leave', this.#onLeave)
    await this.#components.registrar.handle(
      this.protocol,
      async (stream, connection) => {
        await this.#acceptStream(stream, connection.remotePeer.toString())
      },
      { maxInboundStreams: 4, maxOutboundStreams: 4 }
    )
  }

  async stop(): Promise<void> {
    this.#isRunning = false
    this.#components.nodeManager.off('leave', this.#onLeave)
    for (const peer of [...this.#inboundChannels.keys(), ...this.#outboundChannels.keys()])
      this.#abortPeerChannels(peer)
    await this.#components.registrar.unhandle(this.protocol)
  }

  /**
   * Opens a channel to `peer`, replacing the previous outbound one. Throws `UNSUPPORTED_PROTOCOL` if the peer does not
   * run this service.
   */
  async open(peer: string, options: ChannelOptions): Promise<Channel> {
    const { nodeManager } = this.#components
    using timeout = new Timeout(nodeManager.clock, OPEN_TIMEOUT_MS)
    try {
      const startedAt = nodeManager.clock.now()
      const stream = await nodeManager.openStream(peer, this.protocol, { signal: timeout.signal })
      const roundTripMs = nodeManager.clock.now() - startedAt
      const channel = this.#registerChannel(this.#outboundChannels, peer, stream, options)
      this.#roundTripMsByPeer.set(peer, roundTripMs)
      channel.recordRoundTrip(roundTripMs)
      this.#inboundChannels.get(peer)?.recordRoundTrip(roundTripMs)
      return channel
    } catch (cause) {
      if (asError(cause).name !== 'UnsupportedProtocolError') throw cause
      throw new ChainmeshError('UNSUPPORTED_PROTOCOL', `peer ${peer} does not support protocol ${this.protocol}`, {
        cause
      })
    }
  }

  /** Aborts a failed channel, and penalises `peer` if `error` is a `PROTOCOL_VIOLATION`. */
  fail(channel: Channel, peer: string, error: unknown): void {
    this.#log('channel with %s failed - %e', peer, error)
    channel.abort(asError(error))
    if (hasCode(error, 'PROTOCOL_VIOLATION')) {
      this.#components.nodeManager.report(peer, { type: 'error', reason: `${this.#init.name}: ${error.message}` })
    }
  }

  async #acceptStream(stream: Stream, peer: string): Promise<void> {
    await this.#components.nodeManager.admitted(peer)
    // libp2p aborts the stream if this throws.
    const channel = this.#registerChannel(this.#inboundChannels, peer, stream, this.#init.inbound)
    this.#init
      .serve(channel, peer)
      .then(async () => channel.close())
      .catch((error: unknown) => {
        this.fail(channel, peer, error)
      })
  }

  #registerChannel(channels: Map<string, Channel>, peer: string, stream: Stream, options: ChannelOptions): Channel {
    const { nodeManager } = this.#components
    if (!this.#isRunning || nodeManager.get(peer) === undefined) {
      const error = createNotConnectedError(peer)
      stream.abort(error)
      throw error
    }
    const channel = new Channel(stream, { clock: nodeManager.clock, ...options })
    channel.recordRoundTrip(this.#roundTripMsByPeer.get(peer) ?? Infinity)
    channels
      .get(peer)
      ?.abort(new ChainmeshError('CHANNEL_CLOSED', `channel with peer ${peer} was replaced by a newer one`))
    channels.set(peer, channel)
    return channel
  }

  readonly #onLeave = (peer: Peer): void => {
    this.#abortPeerChannels(peer.id)
  }

  #abortPeerChannels(peer: string): void {
    this.#roundTripMsByPeer.delete(peer)
    for (const channels of [this.#inboundChannels, this.#outboundChannels]) {
      channels.get(peer)?.abort(createNotConnectedError(peer))
      channels.delete(peer)
    }
  }
}

export function createNotConnectedError(peer: string): ChainmeshError<'NOT_CONNECTED'> {
  return new ChainmeshError('NOT_CONNECTED', `${peer} is not a connected peer`)
}
