/**
 * Closes the connections that carry no peer. They belong to the host, so ending a session does not close one. It is
 * closed only:
 *
 * - for a ban;
 * - if it is dead, or the host serves only Chainmesh, and the application is not using it;
 * - if the dialler has left too many open;
 * - if it is idle and the host is about to refuse new connections.
 */
import { Alarm, asError, ChainmeshError } from '@chainmesh/core'
import { getOrigin } from '../address-origin.js'
import type { NodeManagerComponents, PeerConnection } from '../components.js'
import type { SessionOutcome } from '../status/status-session.js'
import type { HostProtocols } from './host-protocols.js'
import type { Clock } from '@chainmesh/core'
import type { PeerUpdate } from '@libp2p/interface'

// The time for an application to open a stream after a rejection, or for a banned node to be told of its ban.
const LINGER_MS = 5000

// Probes would otherwise fill a shared host's connection limit, 300 by default, within hours.
const MAX_RETAINED_DIALS = 32

// The connections that stay available for handshakes: a sixteenth of the host's limit, up to this number.
const MAX_RESERVED_CONNECTIONS = 16

export interface ConnectionReaperInit {
  clock: Clock
  protocols: HostProtocols
  /** `pending` covers a handshake and a goodbye. */
  getSessionState(connection: PeerConnection): 'admitted' | 'pending' | undefined
  isBanned(peer: string): boolean
  isTrusted(peer: string): boolean
}

export class ConnectionReaper {
  readonly #components: NodeManagerComponents
  readonly #init: ConnectionReaperInit
  readonly #timer: Alarm
  /** The time at which each connection is checked again. */
  readonly #lingeringConnections = new Map<PeerConnection, number>()
  /** Every open inbound connection with its opening time, oldest first. */
  readonly #inboundConnections = new Map<PeerConnection, number>()
  readonly #dialledConnections = new WeakSet<PeerConnection>()
  /** The dialler's connections that have no session, oldest first. */
  readonly #retainedDials = new Set<PeerConnection>()
  readonly #lastOutcomes = new WeakMap<PeerConnection, SessionOutcome>()
  /** The connections of peers that the application has tagged in the peer store, which marks them as valuable. */
  readonly #taggedConnections = new WeakSet<PeerConnection>()
  #isRunning: boolean = false

  constructor(components: NodeManagerComponents, init: ConnectionReaperInit) {
    this.#components = components
    this.#init = init
    this.#timer = new Alarm(init.clock, () => {
      this.#closeLingeringConnections()
      this.#reserveCapacity()
    })
  }

  start(): void {
    this.#isRunning = true
    this.#components.events.addEventListener('connection:open', this.#onOpen)
    this.#components.events.addEventListener('connection:close', this.#onClose)
    this.#components.events.addEventListener('peer:update', this.#onPeerUpdate)
  }

  stop(): void {
    this.#isRunning = false
    this.#components.events.removeEventListener('connection:open', this.#onOpen)
    this.#components.events.removeEventListener('connection:close', this.#onClose)
    this.#components.events.removeEventListener('peer:update', this.#onPeerUpdate)
    this.#timer.clear()
    for (const connections of [this.#lingeringConnections, this.#inboundConnections, this.#retainedDials])
      connections.clear()
  }

  /** Call for a connection that the dialler opened, and did not reuse. */
  markDialled(connection: PeerConnection): void {
    this.#dialledConnections.add(connection)
  }

  /**
   * Whether a dial may reuse `connection`. After a session, one that failed may be dead, and an inbound one would not
   * fill an outbound slot.
   */
  isReusable(connection: PeerConnection): boolean {
    const outcome = this.#lastOutcomes.get(connection)
    return outcome === undefined || (connection.direction === 'outbound' && outcome.code !== 'TIMEOUT')
  }

  /** Call when the last session on `connection` has ended. */
  releaseConnection(connection: PeerConnection, outcome: SessionOutcome): void {
    if (!this.#isRunning || connection.status !== 'open') return
    const { code, by } = outcome
    this.#lastOutcomes.set(connection, outcome)
    const isDead = (code === 'TIMEOUT' && by === undefined) || (code === 'REPLACED' && by === 'us')
    const isBanned = (code === 'BANNED' && by === 'us') || this.#init.isBanned(connection.remotePeer.toString())
    if (isBanned || (isDead && !this.#init.protocols.hasApplicationStream(connection)))
      return closeConnection(connection)
    const isDialled = this.#dialledConnections.has(connection)
    if (isDialled) this.#retainDial(connection)
    // The application opened any other outbound connection, and may have listed a host that does not run Chainmesh.
    if ((isDialled || connection.direction === 'inbound') && code !== 'UNSUPPORTED_PROTOCOL')
      this.#scheduleCheck(connection)
  }

  /** A connection with a session is closed after its goodbye. */
  closeBannedPeer(peer: string): void {
    for (const connection of this.#components.connectionManager.getConnections()) {
      if (connection.remotePeer.toString() === peer && this.#init.getSessionState(connection) === undefined)
        connection.abort(new ChainmeshError('BANNED', `peer ${peer} is banned`))
    }
  }

  #scheduleCheck(connection: PeerConnection): void {
    const checkAt = this.#init.clock.now() + LINGER_MS
    this.#lingeringConnections.set(connection, checkAt)
    this.#timer.scheduleBy(checkAt)
  }

  #closeLingeringConnections(): void {
    const { clock, protocols, getSessionState, isBanned } = this.#init
    for (const [connection, checkAt] of this.#lingeringConnections) {
      if (checkAt > clock.now()) {
        this.#timer.scheduleBy(checkAt)
        continue
      }
      this.#lingeringConnections.delete(connection)
      if (connection.status !== 'open' || getSessionState(connection) !== undefined) continue
      if (isBanned(connection.remotePeer.toString())) closeConnection(connection)
      else if (protocols.isHostShared() || this.#taggedConnections.has(connection)) continue
      else if (protocols.hasApplicationStream(connection)) this.#scheduleCheck(connection)
      else closeConnection(connection)
    }
  }

  /** Above the limit, closes the oldest connection without an application stream, or else the oldest of a probe. */
  #retainDial(connection: PeerConnection): void {
    const { protocols, getSessionState } = this.#init
    this.#retainedDials.delete(connection)
    for (const other of this.#retainedDials)
      if (other.status !== 'open' || getSessionState(other) !== undefined) this.#retainedDials.delete(other)
    const olderDials = [...this.#retainedDials]
    this.#retainedDials.add(connection)
    if (olderDials.length < MAX_RETAINED_DIALS) return
    const excessDial =
      olderDials.find(other => !protocols.hasApplicationStream(other) && !this.#taggedConnections.has(other)) ??
      olderDials.find(other => this.#lastOutcomes.get(other)?.code === 'PROBED')
    if (excessDial !== undefined) closeConnection(excessDial)
  }

  /**
   * libp2p refuses every inbound connection at its limit, even a trusted peer's. This evicts idle connections before
   * that: the oldest, from the IP address that has the most.
   */
  #reserveCapacity(): void {
    const { connectionManager } = this.#components
    const { clock, protocols, getSessionState, isTrusted } = this.#init
    const maxConnections = connectionManager.getMaxConnections()
    const reservedCount = Math.min(Math.ceil(maxConnections / 16), MAX_RESERVED_CONNECTIONS)
    const openCount = connectionManager.getConnections().filter(({ status }) => status === 'open').length
    let excessCount = openCount + reservedCount - maxConnections
    if (excessCount <= 0) return
    const idleConnections = [...this.#inboundConnections].filter(
      ([connection]) =>
        connection.status === 'open' &&
        getSessionState(connection) !== 'admitted' &&
        !isTrusted(connection.remotePeer.toString()) &&
        !this.#taggedConnections.has(connection) &&
        !protocols.hasApplicationStream(connection)
    )
    // The newest ones may be about to send their hello.
    const candidates = idleConnections
      .filter(
        ([, openedAt], index) => index < idleConnections.length - reservedCount || clock.now() - openedAt >= LINGER_MS
      )
      .map(([connection]) => connection)
    const groups = [...Map.groupBy(candidates, ({ remoteAddr }) => getOrigin(remoteAddr).address).values()]
    for (
      let remainingCount = candidates.length;
      excessCount > 0 && remainingCount > 0;
      excessCount--, remainingCount--
    ) {
      const largestGroup = groups.reduce((a, b) => (b.length > a.length ? b : a))
      largestGroup.shift()!.abort(new ChainmeshError('EVICTED', `idle at the limit of ${maxConnections} connections`))
    }
    if (excessCount > 0) this.#timer.scheduleBy(clock.now() + LINGER_MS)
  }

  readonly #onOpen = ({ detail: connection }: CustomEvent<PeerConnection>): void => {
    const { clock, isBanned } = this.#init
    if (connection.direction === 'inbound') this.#inboundConnections.set(connection, clock.now())
    if (isBanned(connection.remotePeer.toString())) this.#scheduleCheck(connection)
    // The connection manager may not have counted the connection yet.
    this.#timer.scheduleBy(clock.now())
  }

  readonly #onClose = ({ detail: connection }: CustomEvent<PeerConnection>): void => {
    this.#inboundConnections.delete(connection)
    this.#lingeringConnections.delete(connection)
    this.#retainedDials.delete(connection)
  }

  readonly #onPeerUpdate = ({ detail: { peer } }: CustomEvent<PeerUpdate>): void => {
    for (const connection of this.#components.connectionManager.getConnections(peer.id))
      this.#taggedConnections[peer.tags.size > 0 ? 'add' : 'delete'](connection)
  }
}

function closeConnection(connection: PeerConnection): void {
  connection.close().catch((error: unknown) => {
    connection.abort(asError(error))
  })
}
