import { Alarm, ChainmeshError, protocolViolation } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { STATUS_RATE_LIMIT } from './status-channel.js'
import { StatusSession } from './status-session.js'
import type { NodeManagerComponents, PeerConnection } from '../components.js'
import type { DialIntent } from './hello.js'
import type { StatusMessage } from './messages.js'
import type { StatusSessionContext } from './status-session.js'
import type { Chain, ChainEvents, Emits } from '@chainmesh/core'
import type { Stream } from '@libp2p/interface'

// The first head after an idle period is sent immediately. Later ones, as during sync, are throttled to this interval.
const MIN_HEAD_INTERVAL_MS = 50

// A repeated handshake on an open connection costs its initiator nothing. The burst covers the dial back-off's start.
const HANDSHAKE_RETRY_LIMIT = { perSecond: 0.5, burst: 8 }

/** With `hashAt`, a sampled node on another branch is recognised even if it is lighter. */
export type HeadSource = Pick<Chain, 'network' | 'status'> & Partial<Pick<Chain, 'hashAt'>> & Emits<ChainEvents>

export interface StatusProtocolContext extends StatusSessionContext {
  /** The intent of the dial of `peer` that is in progress, if any. */
  getDialIntent(peer: string): DialIntent
}

/**
 * The `status` protocol: starts a session on each connection that supports it, and broadcasts the local head and
 * record.
 */
export class StatusProtocol {
  readonly #components: NodeManagerComponents
  readonly #context: StatusProtocolContext
  readonly #chain: HeadSource | undefined
  /** Each peer's sessions, with the index of the token bucket that each one uses. */
  readonly #sessions = new Map<string, Map<StatusSession, number>>()
  readonly #rateLimiter: PeerRateLimiter
  readonly #retryLimiter: PeerRateLimiter
  readonly #connectionsWithSession = new WeakSet<PeerConnection>()
  readonly #inboundSessions = new WeakMap<PeerConnection, StatusSession>()
  readonly #headTimer: Alarm
  #headPushedAt: number = -Infinity
  #pushedRecord: Uint8Array | undefined
  #topologyId: string | undefined
  #isRunning: boolean = false

  constructor(components: NodeManagerComponents, context: StatusProtocolContext, chain: HeadSource | undefined) {
    this.#components = components
    this.#context = context
    this.#chain = chain
    this.#rateLimiter = new PeerRateLimiter(context.clock, STATUS_RATE_LIMIT)
    this.#retryLimiter = new PeerRateLimiter(context.clock, HANDSHAKE_RETRY_LIMIT)
    this.#headTimer = new Alarm(context.clock, () => {
      this.#headPushedAt = context.clock.now()
      this.#broadcastUpdate({ head: context.getHead() })
    })
  }

  async start(): Promise<void> {
    const { registrar, events, connectionManager } = this.#components
    this.#isRunning = true
    this.#chain?.on('head', this.#onHead)
    events.addEventListener('self:peer:update', this.#onSelfUpdate)
    await registrar.handle(this.#context.protocol, (stream, connection) => {
      this.#acceptStream(connection, stream)
    })
    // `onConnect` fires on both sides, and again after each identify. Only the dialling side initiates, once per
    // connection.
    this.#topologyId = await registrar.register(this.#context.protocol, {
      // The session records why such a connection is skipped.
      notifyOnLimitedConnection: true,
      onConnect: (_, connection) => {
        if (connection.direction === 'outbound' && !this.#connectionsWithSession.has(connection))
          void this.runHandshake(connection)
      }
    })
    for (const connection of connectionManager.getConnections()) void this.runHandshake(connection)
  }

  async stop(): Promise<void> {
    const { registrar, events } = this.#components
    this.#isRunning = false
    this.#chain?.off('head', this.#onHead)
    events.removeEventListener('self:peer:update', this.#onSelfUpdate)
    this.#headTimer.clear()
    for (const session of this.#listSessions()) session.abort(createStoppedError())
    if (this.#topologyId !== undefined) registrar.unregister(this.#topologyId)
    await registrar.unhandle(this.#context.protocol)
  }

  /** Starts a handshake unless `connection` has a session, and resolves when the handshake has succeeded or failed. */
  async runHandshake(connection: PeerConnection): Promise<StatusSession | undefined> {
    const session = this.#findSession(connection) ?? this.#startSession(connection)
    await session?.handshakeSettled
    return session
  }

  announceHead(): void {
    if (this.#isRunning) this.#onHead()
  }

  /** Includes sessions that are in a handshake or sending a goodbye. */
  getSessions(peer: string): StatusSession[] {
    return [...(this.#sessions.get(peer)?.keys() ?? [])]
  }

  /** `pending` covers a handshake and a goodbye. */
  getSessionState(connection: PeerConnection): 'admitted' | 'pending' | undefined {
    const sessions = this.getSessions(connection.remotePeer.toString()).filter(
      session => session.connection === connection
    )
    if (sessions.length === 0) return undefined
    return sessions.some(({ isAdmitted, isEnded }) => isAdmitted && !isEnded) ? 'admitted' : 'pending'
  }

  /** Accepts one stream at a time per connection. A connection outlives a rejection, so the peer may try again on it. */
  #acceptStream(connection: PeerConnection, stream: Stream): void {
    const previousSession = this.#inboundSessions.get(connection)
    if (previousSession?.isEnded === false)
      return stream.abort(protocolViolation('only one inbound status stream at a time is allowed per connection'))
    if (previousSession !== undefined && !this.#retryLimiter.tryConsume(previousSession.peer))
      return stream.abort(new ChainmeshError('BUSY', 'too many handshakes on open connections'))
    const session = this.#startSession(connection, stream)
    if (session !== undefined) this.#inboundSessions.set(connection, session)
  }

  #startSession(connection: PeerConnection, stream?: Stream): StatusSession | undefined {
    if (!this.#isRunning) {
      stream?.abort(createStoppedError())
      return undefined
    }
    const session = new StatusSession(
      this.#context,
      connection,
      stream === undefined ? this.#context.getDialIntent(connection.remotePeer.toString()) : undefined
    )
    this.#connectionsWithSession.add(connection)
    const sessions = this.#sessions.getOrInsertComputed(session.peer, () => new Map())
    // An honest peer sends every head on each of its connections, so concurrent sessions need separate token buckets.
    // A new session takes the lowest free index, so reconnecting does not refill a bucket.
    const usedIndexes = new Set(sessions.values())
    let bucketIndex = 0
    while (usedIndexes.has(bucketIndex)) bucketIndex++
    sessions.set(session, bucketIndex)
    const bucketKey = `${session.peer}/${bucketIndex}`
    void session
      .run(stream, cost => this.#rateLimiter.tryConsume(bucketKey, cost))
      .then(() => this.#releaseSession(session))
    return session
  }

  #releaseSession(session: StatusSession): void {
    const { peer, connection } = session
    const sessions = this.#sessions.get(peer)!
    sessions.delete(session)
    if (sessions.size === 0) this.#sessions.delete(peer)
    this.#context.handler.onReleased(session, this.#findSession(connection) === undefined)
  }

  #findSession(connection: PeerConnection): StatusSession | undefined {
    return this.getSessions(connection.remotePeer.toString()).find(
      session => session.connection === connection && !session.isEnded
    )
  }

  #listSessions(): StatusSession[] {
    return [...this.#sessions.values()].flatMap(sessions => [...sessions.keys()])
  }

  #broadcastUpdate(update: StatusMessage): void {
    for (const session of this.#listSessions()) session.send(update)
  }

  readonly #onHead = (): void => {
    this.#headTimer.scheduleBy(Math.max(this.#headPushedAt + MIN_HEAD_INTERVAL_MS, this.#context.clock.now()))
  }

  readonly #onSelfUpdate = (): void => {
    for (const session of this.#listSessions()) session.sendProtocols()
    this.#context.getRecord().then(
      record => {
        if (record !== this.#pushedRecord) this.#broadcastUpdate({ record })
        this.#pushedRecord = record
      },
      () => {
        // A signing error also fails every handshake, and is reported there.
      }
    )
  }
}

function createStoppedError(): Error {
  return new ChainmeshError('STOPPED', 'node manager is stopping')
}
