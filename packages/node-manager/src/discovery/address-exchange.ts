import { asError, ChainmeshError, Channel, hasCode, keyOf, protocolViolation } from '@chainmesh/core'
import { createNotConnectedError, getBackoffMs, getWallTime, PeerRateLimiter, Timeout } from '@chainmesh/core/internal'
import { decodeAddresses, encodeAddresses, MAX_ADDRESSES_BYTES, NO_REFERRALS, verifyRecord } from './peer-records.js'
import type { NodeManagerComponents } from '../components.js'
import type { ConnectedPeer } from '../connected-peers.js'
import type { StatusSession } from '../status/status-session.js'
import type { AddressBook, AddressSource } from './address-book.js'
import type { Cancel, Clock, Random } from '@chainmesh/core'
import type { Logger, Stream } from '@libp2p/interface'

// The intervals between requests to one node, while slots are open.
const REQUEST_BACKOFF = { initialMs: 500, maxMs: 60_000 }

// Well above the rate of `REQUEST_BACKOFF`. A request above this limit gets an empty response.
const RESPONSE_RATE_LIMIT = { perSecond: 0.1, burst: 8 }

// A full response of typical records is 6 kB, which even a very slow connection transfers in this time.
const EXCHANGE_TIMEOUT_MS = 30_000

export interface AddressExchangeInit {
  clock: Clock
  random: Random
  addressBook: AddressBook
  protocol: string
  /** Waits for a handshake in progress, and returns the node if it was admitted. */
  waitForPeer(peer: string): Promise<ConnectedPeer | undefined>
  isConnected(peer: string): boolean
  isDiallable(peer: string): boolean
  /** Whether the peer's address must not be shared. */
  isAddressHidden(peer: string): boolean
  hasOpenSlots(): boolean
  onAddressesImported(): void
  onViolation(peer: string, reason: string): void
}

interface AddressExchangePeerState {
  /** Undefined while a request is in flight. */
  cancelTimer?: Cancel
  /** Aborts when the peer disconnects. */
  abortController: AbortController
  /** The first request has ended, or was not needed. */
  isFirstRequestDone?: boolean
}

/**
 * The `peers` protocol: requests signed records from connected nodes while slots are open, and serves their requests.
 */
export class AddressExchange {
  readonly #components: NodeManagerComponents
  readonly #init: AddressExchangeInit
  readonly #log: Logger
  readonly #rateLimiter: PeerRateLimiter
  readonly #peerStates = new Map<ConnectedPeer, AddressExchangePeerState>()

  constructor(components: NodeManagerComponents, init: AddressExchangeInit) {
    this.#components = components
    this.#init = init
    this.#log = components.logger.forComponent('chainmesh:peers')
    this.#rateLimiter = new PeerRateLimiter(init.clock, RESPONSE_RATE_LIMIT)
  }

  get hasPendingFirstRequest(): boolean {
    return this.#peerStates.values().some(({ isFirstRequestDone }) => isFirstRequestDone !== true)
  }

  async start(): Promise<void> {
    await this.#components.registrar.handle(
      this.#init.protocol,
      async (stream, connection) => this.#handleRequest(stream, connection.remotePeer.toString()),
      { maxInboundStreams: 2, maxOutboundStreams: 2 }
    )
  }

  async stop(): Promise<void> {
    await this.#components.registrar.unhandle(this.#init.protocol)
  }

  addPeer(connectedPeer: ConnectedPeer): void {
    const peerState = { abortController: new AbortController() }
    this.#peerStates.set(connectedPeer, peerState)
    void this.#pollPeer(connectedPeer, peerState, 1)
  }

  removePeer(connectedPeer: ConnectedPeer): void {
    const peerState = this.#peerStates.get(connectedPeer)
    this.#peerStates.delete(connectedPeer)
    peerState?.cancelTimer?.()
    peerState?.abortController.abort()
  }

  /** Sends a request now to each node that has none in flight. The next one follows after the maximum interval. */
  requestFromAllPeers(): void {
    for (const [connectedPeer, peerState] of this.#peerStates) {
      if (peerState.cancelTimer === undefined) continue
      peerState.cancelTimer()
      void this.#pollPeer(connectedPeer, peerState, Infinity)
    }
  }

  /** Requests addresses from one peer and one bootstrap node, although no slot is open. */
  refreshAddresses(): void {
    const { random, hasOpenSlots } = this.#init
    if (hasOpenSlots()) return
    const groups = Map.groupBy(this.#peerStates, ([{ network }]) => network === undefined)
    for (const group of groups.values()) void this.#requestAddresses(...group[Math.floor(random() * group.length)]!)
  }

  /** Encodes an `Addresses` message with nodes of `network` for `requester` to dial. */
  encodeReferrals(requester: StatusSession, network: Uint8Array | undefined): Uint8Array {
    if (network === undefined) return encodeAddresses(NO_REFERRALS)
    const { addressBook, clock, random, isConnected, isDiallable, isAddressHidden } = this.#init
    return encodeAddresses(
      addressBook.selectRecords(keyOf(network), getWallTime(clock), random, {
        isLocal: requester.origin.isLocal,
        isLegacy: requester.peerCount === undefined,
        excludedTransports: requester.excludedTransports,
        isConnected,
        isDiallable,
        isHidden: peer => peer === requester.peer || isAddressHidden(peer)
      })
    )
  }

  /** Adds the records of an encoded `Addresses` message to the address book. Never rejects. */
  async importReferrals(source: AddressSource, addresses: Uint8Array): Promise<void> {
    const { addressBook, clock, onAddressesImported } = this.#init
    const wallTime = getWallTime(clock)
    const localPeerId = this.#components.peerId.toString()
    const importRecords = async (records: Uint8Array[], isLocal: boolean): Promise<void> => {
      for (const bytes of records) {
        const record = await verifyRecord(
          bytes,
          candidate => candidate.peer !== localPeerId && addressBook.isNewRecord(candidate, isLocal, wallTime)
        )
        if (record !== undefined) addressBook.addRelayedRecord(record, source, isLocal, wallTime)
      }
    }
    try {
      const { local, remote } = decodeAddresses(addresses)
      await importRecords(local, source.origin.isLocal)
      await importRecords(remote, false)
    } catch (error) {
      this.#reportFailure(source.peer, error)
    }
    onAddressesImported()
  }

  async #pollPeer(connectedPeer: ConnectedPeer, peerState: AddressExchangePeerState, attempt: number): Promise<void> {
    peerState.cancelTimer = undefined
    if (this.#init.hasOpenSlots()) await this.#requestAddresses(connectedPeer, peerState)
    peerState.isFirstRequestDone = true
    if (peerState.abortController.signal.aborted) return
    peerState.cancelTimer = this.#init.clock.after(getBackoffMs(REQUEST_BACKOFF, attempt), () => {
      void this.#pollPeer(connectedPeer, peerState, attempt + 1)
    })
  }

  async #requestAddresses(
    { id, origin, connection }: ConnectedPeer,
    peerState: AddressExchangePeerState
  ): Promise<void> {
    await this.#runWithTimeout(id, peerState, async signal => {
      const stream = await connection.newStream(this.#init.protocol, { signal })
      const channel = this.#createChannel(stream, MAX_ADDRESSES_BYTES, signal)
      const response = await channel.read()
      if (response === undefined) throw new ChainmeshError('CHANNEL_CLOSED', 'peers channel closed without a response')
      await this.importReferrals({ peer: id, origin }, response)
      await channel.close()
    })
  }

  async #handleRequest(stream: Stream, peer: string): Promise<void> {
    const connectedPeer = await this.#init.waitForPeer(peer)
    const peerState = connectedPeer && this.#peerStates.get(connectedPeer)
    if (connectedPeer === undefined || peerState === undefined) return stream.abort(createNotConnectedError(peer))
    const { session } = connectedPeer
    await this.#runWithTimeout(peer, peerState, async signal => {
      const channel = this.#createChannel(stream, 0, signal)
      await channel.write(
        this.#rateLimiter.tryConsume(peer)
          ? this.encodeReferrals(session, connectedPeer.network)
          : encodeAddresses(NO_REFERRALS)
      )
      if ((await channel.read()) !== undefined) throw protocolViolation('the requester must send no message')
      await channel.close()
    })
  }

  #createChannel(stream: Stream, maxMessageBytes: number, signal: AbortSignal): Channel {
    const channel = new Channel(stream, { clock: this.#init.clock, maxMessageBytes })
    const onAbort = (): void => channel.abort(asError(signal.reason))
    if (signal.aborted) onAbort()
    signal.addEventListener('abort', onAbort)
    return channel
  }

  /** The signal aborts if `runExchange` throws or times out, or if the peer disconnects. Never rejects. */
  async #runWithTimeout(
    peer: string,
    { abortController }: AddressExchangePeerState,
    runExchange: (signal: AbortSignal) => Promise<void>
  ): Promise<void> {
    using timeout = new Timeout(this.#init.clock, EXCHANGE_TIMEOUT_MS, { signal: abortController.signal })
    try {
      await runExchange(timeout.signal)
    } catch (error) {
      timeout.abort()
      this.#reportFailure(peer, error)
    }
  }

  #reportFailure(peer: string, error: unknown): void {
    this.#log('address exchange with %s failed - %e', peer, error)
    if (hasCode(error, 'PROTOCOL_VIOLATION')) this.#init.onViolation(peer, `peers: ${error.message}`)
  }
}
