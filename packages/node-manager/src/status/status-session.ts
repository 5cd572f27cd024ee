import { asError, ChainmeshError, hasCode, protocolViolation } from '@chainmesh/core'
import { getWallTime } from '@chainmesh/core/internal'
import { RemoteClock } from './clock-offset.js'
import { StatusChannel } from './status-channel.js'
import { LivenessMonitor, PING_INTERVAL_MS } from './liveness-monitor.js'
import { INTERNAL_ERROR_GOODBYE } from './fork-id.js'
import { isSameHead } from './messages.js'
import type { PeerConnection } from '../components.js'
import type { AddressOrigin } from '../address-origin.js'
import type { DialIntent, Hello } from './hello.js'
import type { Goodbye, StatusMessage } from './messages.js'
import type { Cancel, Clock, Head } from '@chainmesh/core'
import type { Stream } from '@libp2p/interface'

// Three round trips of a few hundred bytes, with a margin for an overloaded host.
const HANDSHAKE_TIMEOUT_MS = 30_000

// The time for the remote node to read a goodbye and close the channel.
const GOODBYE_TIMEOUT_MS = 2000

// An initiator may write its hello before the responder has accepted the stream. The first pong refines the sample.
const MAX_HELLO_DELAY_MS = 1000

/** The goodbye code that answers a probe. */
export const PROBED = 'PROBED'

/** How a session ended: by a goodbye from either side, or by a failure. */
export interface SessionOutcome extends Goodbye {
  by?: 'us' | 'them'
}

/** The local node's state, as a session reads it. */
export interface StatusSessionContext {
  clock: Clock
  protocol: string
  /** Whether a stream belongs to one of this network's protocols. */
  isChainmeshStream(stream: Stream): boolean
  getOrigin(connection: PeerConnection): AddressOrigin
  getHead(): Head | undefined
  /** Returns undefined after a local failure, which it has reported. */
  createHello(): Hello | undefined
  getRecord(): Promise<Uint8Array | undefined>
  getPeerCount(): number
  wasDialled(): boolean
  /** The protocols that the host serves. The same array is returned until they change. */
  getProtocols(): readonly string[]
  handler: StatusSessionHandler
}

/** Receives the events of every session. */
export interface StatusSessionHandler {
  /** Handles the peer's own signed record. Throws `PROTOCOL_VIOLATION`. */
  onRecord(session: StatusSession, hello: Hello, record: Uint8Array): Promise<void>
  /** Returns a goodbye to reject the peer, or to end a probe. */
  validateHello(session: StatusSession, hello: Hello): Goodbye | undefined
  onAdmitted(session: StatusSession, hello: Hello): void
  onHead(session: StatusSession): void
  onRoundTrip(session: StatusSession, roundTripMs: number): void
  onEnded(session: StatusSession, outcome: SessionOutcome): void
  /** Called when an ended session's channel has closed, after which the peer may be dialled again. */
  onReleased(session: StatusSession, isConnectionUnused: boolean): void
}

/** The status protocol on one connection: the handshake, head updates, pings and the goodbye. */
export class StatusSession {
  readonly peer: string
  readonly connection: PeerConnection
  readonly origin: AddressOrigin
  readonly remoteClock: RemoteClock = new RemoteClock()
  /** The initiator's intent. The responder learns it from the hello. */
  intent: DialIntent
  /** The response to a probe or an offer had a goodbye. */
  isDeclined: boolean = false
  /** From the remote node's hello. */
  excludedTransports: Hello['excludedTransports']
  readonly isInitiator: boolean
  readonly #context: StatusSessionContext
  readonly #liveness = new LivenessMonitor()
  readonly #abortController = new AbortController()
  readonly #handshake = Promise.withResolvers<void>()
  #channel: StatusChannel | undefined
  #cancelTimer: Cancel | undefined
  #isAdmitted: boolean = false
  #outcome: SessionOutcome | undefined
  #sentHead: Head | undefined
  #sentProtocols: readonly string[] | undefined

  /** `intent` is undefined for the responder. */
  constructor(context: StatusSessionContext, connection: PeerConnection, intent: DialIntent | undefined) {
    this.intent = intent ?? 'join'
    this.isInitiator = intent !== undefined
    this.peer = connection.remotePeer.toString()
    this.connection = connection
    this.origin = context.getOrigin(connection)
    this.#context = context
  }

  /** Resolves when the handshake has succeeded or failed. */
  get handshakeSettled(): Promise<void> {
    return this.#handshake.promise
  }

  /** Whether the remote node accepted the status protocol. */
  get hasNegotiated(): boolean {
    return this.#channel !== undefined
  }

  get isEnded(): boolean {
    return this.#outcome !== undefined
  }

  get outcome(): SessionOutcome | undefined {
    return this.#outcome
  }

  get isAdmitted(): boolean {
    return this.#isAdmitted
  }

  /** A probe takes no slot, and is invisible to the other services and to the drop log. */
  get isProbe(): boolean {
    return !this.#isAdmitted && (this.intent === 'probe' || this.intent === 'offer')
  }

  /** A remote node cannot gain an outbound slot by opening a session on a connection that this host dialled. */
  get isOutbound(): boolean {
    return this.isInitiator && this.connection.direction === 'outbound'
  }

  /** The number of peers that the remote node claims to have. Undefined for release 0.1.0. */
  get peerCount(): number | undefined {
    return this.#channel?.peerCount
  }

  get wasDialled(): boolean {
    return this.#channel?.wasDialled === true
  }

  get protocols(): readonly string[] | undefined {
    return this.#channel?.protocols
  }

  get head(): Head | undefined {
    return this.#channel?.head
  }

  /**
   * Responds on `stream`, or opens a stream if none is given. Resolves when the channel has closed, and never rejects.
   */
  async run(stream: Stream | undefined, tryConsumeTokens: (cost: number) => boolean): Promise<void> {
    const { clock, protocol } = this.#context
    this.#setTimer(HANDSHAKE_TIMEOUT_MS, () => {
      this.abort(new ChainmeshError('TIMEOUT', `handshake timed out after ${HANDSHAKE_TIMEOUT_MS / 1000} s`))
    })
    try {
      if (this.connection.limits !== undefined)
        throw new ChainmeshError(
          'LIMITED_CONNECTION',
          'the circuit relay limits the duration or bytes of the connection'
        )
      const negotiatedStream =
        stream ?? (await this.connection.newStream(protocol, { signal: this.#abortController.signal }))
      const channel = (this.#channel = new StatusChannel(negotiatedStream, clock, tryConsumeTokens))
      this.#abortController.signal.throwIfAborted()
      await this.#readMessages(channel)
    } catch (error) {
      this.#endSession(toSessionOutcome(asError(error)))
    }
    this.abort(new ChainmeshError('CHANNEL_CLOSED', 'status session ended'))
  }

  send(update: StatusMessage): void {
    if (!this.#isAdmitted || this.isEnded) return
    // A chain may update one `Head` object in place.
    if (update.head !== undefined) this.#sentHead = { ...update.head }
    this.#channel?.send(update)
  }

  /** Sends the host's protocols if they have changed. */
  sendProtocols(): void {
    const protocols = this.#context.getProtocols()
    if (!this.#isAdmitted || protocols === this.#sentProtocols) return
    this.#sentProtocols = protocols
    this.send({ protocols })
  }

  /** Ends the session immediately, but keeps the channel open for the remote node to read the goodbye. */
  sendGoodbye(goodbye: Goodbye, otherFields?: StatusMessage): void {
    if (this.isEnded) return
    const error = new ChainmeshError(goodbye.code, goodbye.reason)
    this.#channel?.send({ ...otherFields, goodbye })
    this.#setTimer(this.#channel === undefined ? 0 : GOODBYE_TIMEOUT_MS, () => {
      this.abort(error)
    })
    this.#endSession({ ...goodbye, by: 'us' })
  }

  abort(error: Error): void {
    this.#cancelTimer?.()
    this.#abortController.abort(error)
    this.#channel?.abort(error)
    this.#endSession(toSessionOutcome(error))
  }

  /** The responder validates first, so the initiator never lists a peer that is about to reject it. */
  async #readMessages(channel: StatusChannel): Promise<void> {
    const { clock, handler, createHello, getRecord } = this.#context
    const startedAt = clock.now()
    const record = await getRecord()
    // Creating a hello reads the chain, which must not happen after `stop`.
    this.#abortController.signal.throwIfAborted()
    const localHello = createHello()
    if (localHello === undefined) this.sendGoodbye(INTERNAL_ERROR_GOODBYE)
    const helloSentAt = clock.now()
    let hello: Hello | undefined
    if (this.isInitiator && !this.isEnded)
      channel.send(this.#createFirstMessage({ ...localHello!, intent: this.intent }, record))

    while (true) {
      const message = await channel.read()
      this.#liveness.recordActivity()
      const isProbeResponse = this.isInitiator && this.isProbe && message.hello !== undefined
      if (message.goodbye !== undefined && !isProbeResponse) return this.#endSession({ ...message.goodbye, by: 'them' })
      if (hello === undefined) {
        hello = message.hello
        if (hello === undefined) throw protocolViolation('first status message must set hello or goodbye')
        this.excludedTransports = hello.excludedTransports
        if (this.isInitiator) handler.onRoundTrip(this, clock.now() - helloSentAt)
        else this.intent = hello.intent ?? 'join'
        if (message.time !== undefined)
          this.remoteClock.recordSample(message.time, startedAt - MAX_HELLO_DELAY_MS, clock.now())
      }
      if (message.record !== undefined && !this.isEnded) await handler.onRecord(this, hello, message.record)
      if (this.isEnded) continue
      if (this.#isAdmitted) {
        this.#handleUpdate(message)
        continue
      }
      this.isDeclined = message.goodbye !== undefined
      const goodbye = handler.validateHello(this, hello)
      // Release 0.1.0 takes a probe for a join, and would log a goodbye as a rejection.
      if (goodbye?.code === PROBED && this.isInitiator)
        return this.#endSession({ ...goodbye, referrals: message.goodbye?.referrals, by: 'them' })
      if (goodbye !== undefined)
        this.sendGoodbye(goodbye, goodbye.code === PROBED ? this.#createFirstMessage(localHello!, record) : undefined)
      // An eviction in `validateHello` emits events, and a listener may have banned this peer.
      if (this.isEnded) continue
      if (!this.isInitiator) channel.send(this.#createFirstMessage(localHello!, record))
      this.#isAdmitted = true
      this.#sendPing()
      handler.onAdmitted(this, hello)
      this.#handshake.resolve()
    }
  }

  #createFirstMessage(hello: Hello, record: Uint8Array | undefined): StatusMessage {
    const { clock, getHead, getPeerCount, getProtocols } = this.#context
    const protocols = (this.#sentProtocols = getProtocols())
    return { hello, record, protocols, head: getHead(), time: getWallTime(clock), peerCount: getPeerCount() }
  }

  #handleUpdate({ head, ping, pong, time }: StatusMessage): void {
    const { clock, handler } = this.#context
    const now = clock.now()
    const roundTripMs = pong === undefined ? undefined : this.#liveness.recordPong(pong, now)
    if (roundTripMs !== undefined) {
      handler.onRoundTrip(this, roundTripMs)
      if (time !== undefined) this.remoteClock.recordSample(time, now - roundTripMs, now)
    }
    if (ping !== undefined) this.send({ pong: ping, time: getWallTime(clock) })
    if (head !== undefined) handler.onHead(this)
  }

  /** A ping carries the local head if it has changed during the handshake or without an event. */
  #sendPing(): void {
    if (this.#liveness.isTimedOut) {
      this.abort(new ChainmeshError('TIMEOUT', `no data received for ${this.#liveness.idleMs / 1000} s`))
      return
    }
    if (this.#liveness.isPongOverdue)
      this.#liveness.watchStreams(this.connection.streams.filter(this.#context.isChainmeshStream))
    const { clock, getHead, getPeerCount, wasDialled } = this.#context
    const head = getHead()
    const ping = this.#liveness.recordPing(clock.now())
    this.send({
      ping,
      peerCount: getPeerCount(),
      wasDialled: wasDialled(),
      ...(!isSameHead(head, this.#sentHead) && { head })
    })
    this.sendProtocols()
    this.#setTimer(PING_INTERVAL_MS, () => {
      this.#sendPing()
    })
  }

  #setTimer(delayMs: number, task: () => void): void {
    this.#cancelTimer?.()
    this.#cancelTimer = this.#context.clock.after(delayMs, task)
  }

  #endSession(outcome: SessionOutcome): void {
    if (this.isEnded) return
    this.#outcome = outcome
    this.#handshake.resolve()
    this.#context.handler.onEnded(this, outcome)
  }
}

function toSessionOutcome(error: Error): SessionOutcome {
  if (error.name === 'UnsupportedProtocolError')
    return { code: 'UNSUPPORTED_PROTOCOL', reason: 'peer does not support the status protocol' }
  const knownCodes = ['PROTOCOL_VIOLATION', 'TIMEOUT', 'STOPPED', 'LIMITED_CONNECTION']
  return { code: knownCodes.find(code => hasCode(error, code)) ?? 'DISCONNECTED', reason: error.message }
}
