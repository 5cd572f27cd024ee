import { LRUCache } from 'lru-cache'
import { PeerStats } from './peer-stats.js'
import type { PeerConnection } from './components.js'
import type { AddressOrigin } from './address-origin.js'
import type { Hello } from './status/hello.js'
import type { StatusSession } from './status/status-session.js'
import type { Head, Peer } from '@chainmesh/core'

// Stats are retained after a disconnect, so that reconnecting clears no penalty.
const MAX_DISCONNECTED_STATS = 1024

/** A node that has passed the handshake: a peer, or a bootstrap node. */
export class ConnectedPeer {
  readonly id: string
  readonly network: Uint8Array | undefined
  readonly runId: number
  readonly origin: AddressOrigin
  readonly joinedAt: number
  readonly stats: PeerStats
  /** The view that other services receive. */
  readonly peer: Peer & { head: Head | undefined }
  /**
   * Oldest first. Simultaneous dials create two sessions. Both are kept, because closing either would reset the streams
   * that services have opened on its connection.
   */
  readonly sessions: StatusSession[]
  /** It got its slot through a claim that may be false: a better head, or a need for this node. */
  isAdmittedByClaim: boolean = false

  constructor(session: StatusSession, hello: Hello, stats: PeerStats, now: number) {
    this.id = session.peer
    this.network = hello.network
    this.runId = hello.run
    this.origin = stats.origin = session.origin
    this.joinedAt = now
    this.stats = stats
    this.peer = {
      id: session.peer,
      head: session.head,
      capabilities: new Set(hello.capabilities),
      limits: hello.limits ?? {},
      agent: hello.agent,
      forkId: hello.forkId
    }
    this.sessions = [session]
  }

  /** The newest open session, which is the least likely to have failed undetected. */
  get session(): StatusSession {
    return this.sessions.findLast(({ connection }) => connection.status === 'open') ?? this.sessions.at(-1)!
  }

  get isOutbound(): boolean {
    return this.sessions.some(({ isOutbound }) => isOutbound)
  }

  get connection(): PeerConnection {
    return this.session.connection
  }
}

/** The connected nodes, split into peers and bootstrap nodes. */
export class ConnectedPeerRegistry {
  readonly peers = new Map<string, ConnectedPeer>()
  readonly bootstrapNodes = new Map<string, ConnectedPeer>()
  /** Whether any node has joined over an inbound connection. */
  wasDialled: boolean = false
  readonly #disconnectedStats = new LRUCache<string, PeerStats>({ max: MAX_DISCONNECTED_STATS })

  add(session: StatusSession, hello: Hello, isPeer: boolean, now: number): ConnectedPeer {
    const connectedPeer = new ConnectedPeer(session, hello, this.getStats(session.peer), now)
    const connectedPeers = isPeer ? this.peers : this.bootstrapNodes
    connectedPeers.set(connectedPeer.id, connectedPeer)
    this.#disconnectedStats.delete(connectedPeer.id)
    this.wasDialled ||= session.connection.direction === 'inbound'
    return connectedPeer
  }

  /** Returns true for a peer, and false for a bootstrap node. */
  remove({ id, stats }: ConnectedPeer): boolean {
    this.#disconnectedStats.set(id, stats)
    this.bootstrapNodes.delete(id)
    return this.peers.delete(id)
  }

  /** Returns the stats of any node, connected or not, and creates them if needed. */
  getStats(id: string): PeerStats {
    const existingStats = this.get(id)?.stats ?? this.#disconnectedStats.get(id)
    if (existingStats !== undefined) return existingStats
    const stats = new PeerStats()
    this.#disconnectedStats.set(id, stats)
    return stats
  }

  get(id: string): ConnectedPeer | undefined {
    return this.peers.get(id) ?? this.bootstrapNodes.get(id)
  }

  /** The peer with the lowest weight. */
  pickBest(bytes: number, filter: (peer: Peer) => boolean, now: number): Peer | undefined {
    let bestPeer: Peer | undefined
    let bestMs = Infinity
    for (const { peer, stats } of this.peers.values()) {
      const expectedMs = stats.getExpectedMs(bytes, now)
      if ((bestPeer === undefined || expectedMs < bestMs) && filter(peer)) [bestPeer, bestMs] = [peer, expectedMs]
    }
    return bestPeer
  }
}
