import { keyOf, printable, protocolViolation } from '@chainmesh/core'
import { getWallTime } from '@chainmesh/core/internal'
import { isFullPeer, isOtherNetwork } from './admission/network-checks.js'
import { toDialFailure } from './discovery/dial-planner.js'
import { toDialAddresses, verifyRecord } from './discovery/peer-records.js'
import { validateForkId } from './status/fork-id.js'
import { isSameHead, MAX_REASON_LENGTH } from './status/messages.js'
import { PROBED } from './status/status-session.js'
import type { ConnectedPeer } from './connected-peers.js'
import type { NodeManagerParts } from './node-manager-parts.js'
import type { Hello } from './status/hello.js'
import type { Goodbye } from './status/messages.js'
import type { SessionOutcome, StatusSession, StatusSessionHandler } from './status/status-session.js'

// Two for simultaneous dials, and two for their replacements while the first pair times out.
const MAX_SESSIONS_PER_PEER = 4

/** Maps status sessions to peers: a peer joins with its first admitted session, and leaves when its last one ends. */
export class PeerLifecycle implements StatusSessionHandler {
  readonly #parts: NodeManagerParts
  readonly #claimedSessions = new WeakSet<StatusSession>()

  constructor(parts: NodeManagerParts) {
    this.#parts = parts
  }

  /** Runs before admission, so the address of a node that is rejected as `FULL` is still shared. */
  async onRecord({ peer, origin }: StatusSession, { network }: Hello, bytes: Uint8Array): Promise<void> {
    const { clock, admissionPolicy, addressBook } = this.#parts
    if (network === undefined || isOtherNetwork(this.#parts.settings.network, network)) return
    const record = await verifyRecord(bytes, () => true)
    if (record?.peer !== peer) throw protocolViolation(`Status.record is signed by ${record?.peer}, expected ${peer}`)
    const wallTime = getWallTime(clock)
    if (admissionPolicy.getBlockedUntil(peer, [origin], wallTime) <= wallTime)
      addressBook.addDirectRecord(record, origin, keyOf(network), wallTime)
  }

  validateHello(session: StatusSession, hello: Hello): Goodbye | undefined {
    const { settings, registry, admissionPolicy, planner, dialler, sampler, addressExchange } = this.#parts
    const { peer, origin, isOutbound, isInitiator } = session
    const { network } = hello
    const isOfferDeclined = (): boolean => (isInitiator ? session.isDeclined : !sampler.acceptsOffer(peer))
    const isProbe = session.intent === 'probe' || (session.intent === 'offer' && isOfferDeclined())
    const unplannedDial = isInitiator ? dialler.findUnplannedDial(peer) : undefined
    const isManual = unplannedDial?.isManual === true
    // A bootstrap node serves addresses without a slot, so no node needs one there.
    const hasClaim = isManual || (session.intent !== 'join' && settings.network !== undefined)
    if (isManual) admissionPolicy.cancelDrop(peer)
    const unplannedPurpose = unplannedDial && (isManual ? 'configured' : 'slot')
    const { rejection, eviction, isAdmittedByClaim } = admissionPolicy.decideAdmission(
      {
        peer,
        origin,
        network,
        isOutbound,
        validateForkId: () => validateForkId(settings.hello, hello, this.#parts.reportForkIdFailure),
        needsSlot:
          !isProbe && !(isFullPeer(settings.network, network) ? registry.peers : registry.bootstrapNodes).has(peer),
        claim: hasClaim ? { isManual, hasOtherHead: this.#parts.isOtherHead(session.head) } : undefined,
        purpose: isOutbound ? (unplannedPurpose ?? planner.getDialPurpose(peer)) : undefined
      },
      { ...this.#parts.getOccupancy(), bootstrapNodeCount: registry.bootstrapNodes.size },
      getWallTime(settings.clock)
    )
    if (isAdmittedByClaim === true) this.#claimedSessions.add(session)
    if (eviction !== undefined) this.#parts.disconnectPeer(eviction.peer, eviction.goodbye)
    const goodbye = rejection ?? (isProbe ? this.#completeProbe(session, hello) : undefined)
    if (goodbye?.code !== 'FULL' && (goodbye?.code !== PROBED || isInitiator)) return goodbye
    return { ...goodbye, referrals: addressExchange.encodeReferrals(session, network) }
  }

  onAdmitted(session: StatusSession, hello: Hello): void {
    const { clock, settings, registry, sampler, addressExchange } = this.#parts
    const existingPeer = registry.get(session.peer)
    this.#recordDialSuccess(session, hello)
    if (existingPeer?.runId === hello.run) return this.#addSession(existingPeer, session)

    // A restarted peer has lost its per-connection state, so the other services must see it leave and join.
    for (const staleSession of existingPeer?.sessions.slice() ?? [])
      staleSession.sendGoodbye({ code: 'REPLACED', reason: 'the same peer id connected from a new process' })
    // A `leave` listener may have banned the peer.
    if (session.isEnded) return

    const isPeer = isFullPeer(settings.network, hello.network)
    const connectedPeer = registry.add(session, hello, isPeer, clock.now())
    // A restart does not clear the mark.
    connectedPeer.isAdmittedByClaim = this.#claimedSessions.has(session) || existingPeer?.isAdmittedByClaim === true
    if (isPeer) sampler.onJoin(connectedPeer)
    addressExchange.addPeer(connectedPeer)
    this.#parts.scheduleEvaluation()
    if (isPeer) this.#parts.emitEvent('join', connectedPeer.peer)
  }

  onHead(session: StatusSession): void {
    this.#updateHead(session.peer)
  }

  onRoundTrip(session: StatusSession, roundTripMs: number): void {
    this.#parts.registry.getStats(session.peer).recordRoundTrip(roundTripMs)
  }

  onEnded(session: StatusSession, outcome: SessionOutcome): void {
    const { clock, log, registry, admissionPolicy, addressBook, planner, sampler, addressExchange } = this.#parts
    const { peer, connection } = session
    const { code, by = null, referrals } = outcome
    const now = clock.now()
    const connectedPeer = registry.get(peer)
    const reason = printable(outcome.reason, MAX_REASON_LENGTH)
    const sessionIndex = connectedPeer?.sessions.indexOf(session) ?? -1
    if (by === null && code === 'PROTOCOL_VIOLATION')
      registry.getStats(peer).recordReport({ type: 'error', reason: `status: ${reason}` }, now)
    // A peer stays connected while it has another session.
    if (connectedPeer !== undefined && (sessionIndex === -1 || connectedPeer.sessions.length > 1)) {
      if (sessionIndex !== -1) connectedPeer.sessions.splice(sessionIndex, 1)
      this.#updateHead(peer)
      return
    }

    log('disconnected from %s: %s', peer, reason)
    if (by === 'them' && (code === 'FULL' || code === PROBED) && session.isInitiator) {
      addressBook.markReachable(peer)
      if (referrals !== undefined) void addressExchange.importReferrals(session, referrals)
    }
    if (code === PROBED && session.isProbe) return
    const durationMs = now - (connectedPeer?.joinedAt ?? now)
    planner.onPeerLost(peer, toDialFailure(outcome, admissionPolicy.isTrusted(peer), durationMs), now)
    if (session.isProbe) return
    sampler.onSessionEnded(session, outcome, connectedPeer)
    const droppedAt = Math.round(getWallTime(clock))
    const drop = { peer, address: connection.remoteAddr.toString(), at: droppedAt, by, code, reason }
    if (session.hasNegotiated || code === 'LIMITED_CONNECTION') this.#parts.drops.add(drop, connectedPeer !== undefined)
    if (connectedPeer !== undefined) this.#removePeer(connectedPeer)
    // Closing the stale session of a restarted peer is not a rejection.
    if (by === 'them' || code === 'LIMITED_CONNECTION' || (by === 'us' && code !== 'REPLACED'))
      this.#parts.emitEvent('turnedAway', { ...drop })
    this.#parts.dialler.scheduleDials()
  }

  onReleased({ connection, outcome }: StatusSession, isConnectionUnused: boolean): void {
    if (isConnectionUnused) this.#parts.reaper.releaseConnection(connection, outcome!)
    this.#parts.dialler.scheduleDials()
  }

  #completeProbe(session: StatusSession, hello: Hello): Goodbye {
    this.#recordDialSuccess(session, hello)
    if (session.intent === 'probe') this.#parts.sampler.onProbe(session, hello)
    return { code: PROBED, reason: 'the probe is complete' }
  }

  #recordDialSuccess({ peer, isOutbound, connection }: StatusSession, { network }: Hello): void {
    if (!isOutbound || network === undefined) return
    const [address] = toDialAddresses(peer, [connection.remoteAddr])
    if (address !== undefined) this.#parts.addressBook.recordDialSuccess(peer, address)
  }

  #addSession({ id, sessions }: ConnectedPeer, session: StatusSession): void {
    sessions.push(session)
    if (sessions.length > MAX_SESSIONS_PER_PEER)
      sessions[0]!.sendGoodbye({
        code: 'REPLACED',
        reason: `more than ${MAX_SESSIONS_PER_PEER} connections to one peer`
      })
    this.#updateHead(id)
  }

  #updateHead(peer: string): void {
    const connectedPeer = this.#parts.registry.peers.get(peer)
    if (connectedPeer === undefined || isSameHead(connectedPeer.peer.head, connectedPeer.session.head)) return
    connectedPeer.peer.head = connectedPeer.session.head
    this.#parts.emitEvent('head', connectedPeer.peer)
  }

  #removePeer(connectedPeer: ConnectedPeer): void {
    const { clock, registry, addressBook, addressExchange } = this.#parts
    addressExchange.removePeer(connectedPeer)
    addressBook.recordSeen(connectedPeer.id, getWallTime(clock))
    if (registry.remove(connectedPeer)) this.#parts.emitEvent('leave', connectedPeer.peer)
  }
}
