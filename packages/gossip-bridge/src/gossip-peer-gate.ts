import { waitForRoundTrip } from '@chainmesh/core/internal'
import { GossipsubPeerControl } from './gossipsub-patch.js'
import { ThrottledStream } from './throttled-stream.js'
import type { PeerActivity } from './gossip-link-monitor.js'
import type { GossipBridgeComponents } from './types.js'
import type { GossipBridgeSettings } from './settings.js'
import type { Connection, PeerId, Stream, StreamHandler } from '@libp2p/interface'
import type { Registrar } from '@libp2p/interface-internal'

// Longer than libp2p's 10 s timeout for protocol negotiation.
const OPEN_TIMEOUT_MS = 15_000

interface GossipPeerState {
  id: PeerId
  inbound?: ThrottledStream
  /** The time at which opening the outbound stream began. */
  openingSince: number | undefined
  /** Whether the connection has closed while the peer's messages are still being validated. */
  isDisconnected: boolean
}

export interface GossipPeerGateInit {
  settings: GossipBridgeSettings
  /** Resolves when `peer` may be read again. `lastBytes` is the size of its previous chunk. */
  waitForReadPermit(peer: string, lastBytes: number): Promise<void>
  onTurnedAway(peer: string, reason: string): void
}

/**
 * Admits peers to gossipsub: no Chainmesh node, and at most `maxPeers` others besides the configured ones. A low score
 * would not suffice, as gossipsub grafts a peer as soon as it subscribes, and caches scores.
 */
export class GossipPeerGate {
  readonly #components: GossipBridgeComponents
  readonly #init: GossipPeerGateInit
  readonly #configuredPeers: Set<string>
  readonly #peerStates = new Map<string, GossipPeerState>()
  readonly #control: GossipsubPeerControl

  constructor(components: GossipBridgeComponents, init: GossipPeerGateInit) {
    this.#components = components
    this.#init = init
    this.#configuredPeers = new Set(init.settings.peers.map(({ id }) => id.toString()))
    this.#control = new GossipsubPeerControl(components.registrar, {
      onStream: async (stream, connection, handler) => this.#onStream(stream, connection, handler),
      onConnect: connection => void this.#onConnect(connection),
      onDisconnect: peer => void this.#onDisconnect(peer.toString())
    })
  }

  /** The registrar to pass to gossipsub. */
  get registrar(): Registrar {
    return this.#control.registrar
  }

  /** Returns the number of bytes buffered for sending to `peer`. */
  getBacklogBytes(peer: PeerId): number {
    return this.#findOutboundStream(peer)?.writeBufferLength ?? 0
  }

  /** One entry for each connection of an admitted peer, as a restarted peer may have a dead one beside its new one. */
  listActivity(): PeerActivity[] {
    return [...this.#peerStates.values()].flatMap(({ id, inbound }) => {
      const outbound = this.#findOutboundStream(id)
      return this.#components.connectionManager
        .getConnections(id)
        .map(connection => ({
          connection,
          receivedBytes: inbound?.isCarriedBy(connection) === true ? inbound.receivedBytes : 0,
          backlogBytes: connection.streams.includes(outbound!) ? outbound!.writeBufferLength : 0
        }))
    })
  }

  /** Removes `peer` from gossipsub, without closing its connection. */
  removePeer(peer: string): void {
    const peerState = this.#peerStates.get(peer)
    if (peerState === undefined) return
    this.#peerStates.delete(peer)
    this.#control.detachPeer(peerState.id)
  }

  /** Gossipsub never reopens a failed stream, and a stream fails when its peer lags too far behind. */
  reopenStreams(): void {
    const now = this.#components.nodeManager.clock.now()
    for (const peerState of this.#peerStates.values()) {
      const [connection] = this.#components.connectionManager.getConnections(peerState.id)
      if (connection === undefined) {
        void this.#onDisconnect(peerState.id.toString())
      } else if (this.#findOutboundStream(peerState.id) !== undefined) {
        peerState.openingSince = undefined
      } else if (peerState.openingSince === undefined) {
        peerState.openingSince = now
        this.#control.attachPeer(connection)
      } else if (now - peerState.openingSince > OPEN_TIMEOUT_MS) {
        this.#disconnectPeer(peerState.id, `the peer accepted no gossipsub stream within ${OPEN_TIMEOUT_MS} ms`)
      }
    }
  }

  /**
   * Closes the outbound streams, and waits until the peers have read them. If a socket is closed earlier, the peer's
   * next write resets it, which loses the unread data. Gossipsub has no acknowledgements, so a round trip after the
   * data serves as one.
   */
  async flushStreams(signal: AbortSignal): Promise<void> {
    await Promise.allSettled(
      Array.from(this.#peerStates.values(), async ({ id }) => {
        const stream = this.#findOutboundStream(id)
        const waitForRead = this.#prepareRoundTrip(id, stream)
        await stream?.close({ signal })
        await waitForRead(signal)
      })
    )
  }

  /**
   * Resolves once `peer` has read everything that gossipsub has sent to it so far. Rejects if its stream has failed.
   */
  async waitForDelivery(peer: PeerId, signal: AbortSignal): Promise<void> {
    const stream = this.#findOutboundStream(peer)
    const waitForRead = this.#prepareRoundTrip(peer, stream)
    // A round trip can complete before bytes that are still blocked by the stream's flow-control window are sent.
    for (let isFlushed = false; !isFlushed;) {
      isFlushed = stream?.writeBufferLength === 0
      await waitForRead(signal)
      if (stream?.status !== 'open') throw new Error(`the gossipsub stream to ${peer.toString()} has closed`)
    }
  }

  /** Looks up the stream's connection immediately, as a closed stream is no longer listed. */
  #prepareRoundTrip(peer: PeerId, stream: Stream | undefined): (signal: AbortSignal) => Promise<void> {
    const connections = this.#components.connectionManager.getConnections(peer)
    const connection = connections.find(({ streams }) => streams.includes(stream!))
    return async signal => {
      if (connection === undefined) throw new Error(`there is no gossipsub stream to ${peer.toString()}`)
      await waitForRoundTrip(async (protocol, options) => connection.newStream(protocol, options), signal)
    }
  }

  #findOutboundStream(peer: PeerId): Stream | undefined {
    return this.#components.connectionManager
      .getConnections(peer)
      .flatMap(({ streams }) => streams)
      .find(
        ({ protocol, direction, writeStatus }) =>
          direction === 'outbound' && writeStatus === 'writable' && this.#control.hasProtocol(protocol)
      )
  }

  async #onConnect(connection: Connection): Promise<void> {
    const { peerStore, nodeManager } = this.#components
    // Identify has just stored the protocols, whereas the node manager's handshake may not have started.
    const protocols = await peerStore.get(connection.remotePeer).then(
      peer => peer.protocols,
      (): string[] => []
    )
    if (!protocols.includes(nodeManager.protocol('status')) && this.#admitPeer(connection) !== undefined) {
      this.#control.attachPeer(connection)
    }
  }

  async #onStream(stream: Stream, connection: Connection, handler: StreamHandler): Promise<void> {
    const peerState = this.#admitPeer(connection)
    if (peerState === undefined)
      return stream.abort(new Error(`peer ${connection.remotePeer.toString()} is not admitted to gossipsub`))
    peerState.inbound = new ThrottledStream(stream, {
      maxFrameBytes: this.#init.settings.maxMessageBytes,
      waitForReadPermit: async lastBytes => this.#init.waitForReadPermit(peerState.id.toString(), lastBytes),
      onViolation: error => {
        this.#disconnectPeer(peerState.id, error.message)
      }
    })
    // Gossipsub's handler closes the peer's previous stream, so there is at most one.
    await handler(peerState.inbound, connection)
  }

  /** The peer's slot stays occupied until its messages are validated, so that reconnecting cannot accumulate work. */
  async #onDisconnect(peer: string): Promise<void> {
    const peerState = this.#peerStates.get(peer)
    if (peerState === undefined || peerState.isDisconnected) return
    peerState.isDisconnected = true
    await peerState.inbound?.completion
    if (this.#peerStates.get(peer) === peerState) this.removePeer(peer)
  }

  #admitPeer({ remotePeer: id, status }: Connection): GossipPeerState | undefined {
    const { nodeManager } = this.#components
    const { maxPeers } = this.#init.settings
    const peer = id.toString()
    if (status !== 'open' || nodeManager.get(peer) !== undefined) return undefined
    if (this.#peerStates.get(peer)?.isDisconnected === true) this.removePeer(peer)
    if (!this.#peerStates.has(peer)) {
      if (
        !this.#configuredPeers.has(peer) &&
        [...this.#peerStates.keys()].filter(otherPeer => !this.#configuredPeers.has(otherPeer)).length >= maxPeers
      ) {
        this.#disconnectPeer(
          id,
          maxPeers === 0
            ? 'the peer is not listed in peers, and maxPeers is 0'
            : `the limit of ${maxPeers} gossip peers (maxPeers) is reached`
        )
        return undefined
      }
      this.#peerStates.set(peer, { id, openingSince: nodeManager.clock.now(), isDisconnected: false })
    }
    return this.#peerStates.get(peer)
  }

  #disconnectPeer(id: PeerId, reason: string): void {
    this.removePeer(id.toString())
    for (const connection of this.#components.connectionManager.getConnections(id)) connection.abort(new Error(reason))
    this.#init.onTurnedAway(id.toString(), reason)
  }
}
