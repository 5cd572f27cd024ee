import { Alarm, equalBytes, printable } from '@chainmesh/core'
import { getWallTime } from '@chainmesh/core/internal'
import { AdmissionPolicy } from './admission/admission-policy.js'
import { countLentSlots, findSlotByClaim } from './admission/displacement.js'
import { ConnectedPeerRegistry } from './connected-peers.js'
import { AddressBook } from './discovery/address-book.js'
import { AddressExchange } from './discovery/address-exchange.js'
import { DialPlanner } from './discovery/dial-planner.js'
import { Dialler } from './discovery/dialler.js'
import { LocalPeerRecord } from './discovery/peer-records.js'
import { PeerStoreImporter } from './discovery/peer-store-importer.js'
import { listExcludedTransports } from './discovery/transports.js'
import { getConnectionOrigin } from './host/connection-origin.js'
import { ConnectionReaper } from './host/connection-reaper.js'
import { HostProtocols } from './host/host-protocols.js'
import { DropLog } from './peer-descriptions.js'
import { EVALUATION_INTERVAL_MS, PeerEvaluator } from './peer-evaluator.js'
import { PeerSampler } from './sampling/peer-sampler.js'
import { getMajorityOffset } from './status/clock-offset.js'
import { LocalHello } from './status/local-hello.js'
import { StatusProtocol } from './status/status-protocol.js'
import { PeerPersistence } from './storage/peer-persistence.js'
import type { DisplacementContext } from './admission/displacement.js'
import type { NodeManagerComponents } from './components.js'
import type { ConnectedPeer } from './connected-peers.js'
import type { ConnectivityState } from './discovery/dial-planner.js'
import type { TransportName } from './discovery/transports.js'
import type { NodeManagerSettings } from './settings.js'
import type { Goodbye } from './status/messages.js'
import type { StatusSessionHandler } from './status/status-session.js'
import type { NodeManagerEvents } from './types.js'
import type { Clock, ClockOffset, Head } from '@chainmesh/core'
import type { Logger } from '@libp2p/interface'

// Two dial timeouts. An outbound slot that is still free after that may stay so, and is lent to a node that needs one.
const LEND_SLOTS_AFTER_MS = 30_000

// A ban expires early if the wall clock is set forward.
const BAN_RECHECK_MS = 60_000

// Far above the error of a synchronised clock, and below the drift that chains tolerate in a block's timestamp.
const MAX_CLOCK_LEAD_MS = 2000

type EmitEvent = <Name extends keyof NodeManagerEvents>(name: Name, ...args: NodeManagerEvents[Name]) => void

/** Constructs the node manager's parts, and gives each its view of the others. */
export class NodeManagerParts {
  readonly settings: NodeManagerSettings
  readonly clock: Clock
  readonly log: Logger
  readonly emitEvent: EmitEvent
  readonly registry: ConnectedPeerRegistry = new ConnectedPeerRegistry()
  readonly addressBook: AddressBook = new AddressBook(
    () => this.persistence.markDirty(),
    () => this.#excludedTransports
  )
  readonly drops: DropLog = new DropLog()
  readonly admissionPolicy: AdmissionPolicy
  readonly persistence: PeerPersistence
  readonly hostProtocols: HostProtocols
  readonly localHello: LocalHello
  readonly planner: DialPlanner
  readonly reaper: ConnectionReaper
  readonly dialler: Dialler
  readonly peerStoreImporter: PeerStoreImporter
  readonly addressExchange: AddressExchange
  readonly sampler: PeerSampler
  readonly statusProtocol: StatusProtocol
  readonly evaluationTimer: Alarm
  readonly #evaluator = new PeerEvaluator()
  readonly #excludedTransports: TransportName[]
  #run = { id: 0, startedAt: 0 }

  constructor(
    components: NodeManagerComponents,
    settings: NodeManagerSettings,
    emitEvent: EmitEvent,
    createSessionHandler: (parts: NodeManagerParts) => StatusSessionHandler
  ) {
    const { clock } = settings
    const { addressBook } = this
    this.settings = settings
    // libp2p constructs the transports before the services.
    this.#excludedTransports = listExcludedTransports(components)
    this.clock = clock
    this.emitEvent = emitEvent
    this.log = components.logger.forComponent('chainmesh:node-manager')
    this.admissionPolicy = new AdmissionPolicy(settings, () => this.persistence.markDirty())
    this.persistence = new PeerPersistence({
      ...settings,
      addressBook,
      admissionPolicy: this.admissionPolicy,
      onFailure: error => emitEvent('saveFailed', error)
    })
    this.hostProtocols = new HostProtocols(components, settings.prefix)
    this.localHello = new LocalHello(settings.hello, this.reportForkIdFailure)
    this.planner = new DialPlanner({ ...settings, addressBook, localPeerId: components.peerId.toString() })
    this.reaper = new ConnectionReaper(components, {
      clock,
      protocols: this.hostProtocols,
      getSessionState: connection => this.statusProtocol.getSessionState(connection),
      isBanned: peer => {
        const ban = this.admissionPolicy.bans.get(peer, getWallTime(clock))
        return ban !== undefined && ban.handshakeOnly !== true
      },
      isTrusted: peer => this.admissionPolicy.isTrusted(peer)
    })
    this.dialler = this.#createDialler(components)
    this.peerStoreImporter = new PeerStoreImporter(components, {
      addressBook,
      protocol: this.hostProtocols.getProtocolId('status'),
      onImported: () => this.dialler.scheduleDials()
    })
    this.addressExchange = this.#createAddressExchange(components)
    this.sampler = this.#createSampler()
    this.statusProtocol = this.#createStatusProtocol(components, createSessionHandler(this))
    this.evaluationTimer = new Alarm(clock, () => this.#evaluatePeers())
  }

  startRun(): void {
    const startedAt = this.clock.now()
    // Includes the time, because a seeded `random` may repeat its sequence after a restart.
    this.#run = { id: (this.settings.random() * 2 ** 32 + startedAt) >>> 0, startedAt }
  }

  readonly reportForkIdFailure = (error: Error): void => {
    this.log.error('%e', error)
    this.emitEvent('failure', error)
  }

  disconnectPeer(peer: string, goodbye: Goodbye): void {
    for (const session of this.statusProtocol.getSessions(peer)) session.sendGoodbye(goodbye)
  }

  scheduleEvaluation(): void {
    this.evaluationTimer.scheduleBy(this.clock.now() + EVALUATION_INTERVAL_MS)
  }

  async waitForPeer(peer: string): Promise<ConnectedPeer | undefined> {
    await Promise.all(this.statusProtocol.getSessions(peer).map(async session => session.handshakeSettled))
    return this.registry.get(peer)
  }

  getClockOffset(): ClockOffset | undefined {
    const [now, wallTime] = [this.clock.now(), getWallTime(this.clock)]
    const { peers, bootstrapNodes } = this.registry
    const connectedPeers = [...(peers.size > 0 ? peers : bootstrapNodes).values()]
    return getMajorityOffset(
      connectedPeers.flatMap(({ session }) => session.remoteClock.getOffsetMs(now, wallTime) ?? [])
    )
  }

  isOtherHead(head: Head | undefined): boolean {
    const localHead = this.#getLocalHead()
    return head !== undefined && localHead !== undefined && !equalBytes(head.hash, localHead.hash)
  }

  getOccupancy(): DisplacementContext {
    const now = this.clock.now()
    return {
      now,
      slotHolders: this.#listSlotHolders(),
      localWeight: this.#getLocalHead()?.weight ?? 0n,
      canLendSlots: now - this.#run.startedAt >= LEND_SLOTS_AFTER_MS,
      isFailing: connectedPeer => this.#evaluator.isFailing(connectedPeer),
      isDiallable: peer => {
        const entry = this.addressBook.get(peer)
        return entry !== undefined && entry.origins.length > 0 && (entry.tier === 'proven' || entry.failureCount === 0)
      }
    }
  }

  getConnectivity(): ConnectivityState {
    const slotHolders = this.#listSlotHolders()
    const outboundPeers = slotHolders.filter(({ isOutbound }) => isOutbound)
    const wallTime = getWallTime(this.clock)
    // Bans expire in wall time, and the planner schedules in monotonic time.
    const clockOffsetMs = this.clock.now() - wallTime
    return {
      peerCount: slotHolders.length,
      outboundOrigins: outboundPeers.map(({ origin }) => origin),
      claimedOutboundCount: outboundPeers.filter(({ isAdmittedByClaim }) => isAdmittedByClaim).length,
      lentSlotCount: countLentSlots(slotHolders, this.settings),
      getDiallableAt: (peer, origins) => {
        if (this.statusProtocol.getSessions(peer).length > 0 || this.dialler.findUnplannedDial(peer) !== undefined)
          return Infinity
        const blockedUntil = this.admissionPolicy.getBlockedUntil(peer, origins, wallTime)
        if (blockedUntil === 0 || blockedUntil === Infinity) return blockedUntil
        return Math.min(blockedUntil, wallTime + BAN_RECHECK_MS) + clockOffsetMs
      }
    }
  }

  #createDialler(components: NodeManagerComponents): Dialler {
    return new Dialler(components, {
      ...this.settings,
      planner: this.planner,
      reaper: this.reaper,
      getConnectivity: () => this.getConnectivity(),
      runHandshake: async connection => this.statusProtocol.runHandshake(connection),
      onDialFailed: (target, error) => {
        if (target.peer !== undefined) this.sampler.onDialFailed(target.peer)
        if (this.planner.isConfigured(target))
          this.emitEvent('unreachable', { address: target.addresses[0]!, reason: printable(error.message) })
      }
    })
  }

  #createAddressExchange(components: NodeManagerComponents): AddressExchange {
    return new AddressExchange(components, {
      ...this.settings,
      addressBook: this.addressBook,
      protocol: this.hostProtocols.registerServiceProtocol('peers'),
      waitForPeer: async peer => this.waitForPeer(peer),
      isConnected: peer => this.registry.get(peer) !== undefined,
      isDiallable: peer => {
        const connectedPeer = this.registry.get(peer)
        return connectedPeer !== undefined && (connectedPeer.isOutbound || connectedPeer.session.wasDialled)
      },
      isAddressHidden: peer => this.admissionPolicy.isAddressHidden(peer, getWallTime(this.clock)),
      hasOpenSlots: () => this.planner.countOpenSlots(this.getConnectivity()) > 0,
      onAddressesImported: () => this.dialler.scheduleDials(),
      onViolation: (peer, reason) =>
        this.registry.getStats(peer).recordReport({ type: 'error', reason }, this.clock.now())
    })
  }

  #createSampler(): PeerSampler {
    const { clock, settings, planner } = this
    return new PeerSampler({
      ...settings,
      log: this.log,
      getLocalView: () => ({ head: this.#getLocalHead(), peers: [...this.registry.peers.values()], now: clock.now() }),
      listProbeTargets: () => planner.listProbeTargets(this.getConnectivity(), clock.now()),
      findDialTarget: peer => planner.findIdleTarget(peer, this.getConnectivity(), clock.now()),
      canAdmitByClaim: (origin, head) => {
        const request = { origin, isOutbound: true, isExempt: false }
        const claim = { isManual: false, hasOtherHead: this.isOtherHead(head) }
        return findSlotByClaim(request, claim, this.getOccupancy(), settings).rejection === undefined
      },
      // The dialler has reported a failure.
      dial: async (target, intent) =>
        this.dialler.runUnplannedDial({ target, intent, isManual: false }).catch(() => undefined),
      refreshAddresses: () => this.addressExchange.refreshAddresses()
    })
  }

  #createStatusProtocol(components: NodeManagerComponents, handler: StatusSessionHandler): StatusProtocol {
    const { clock, settings, hostProtocols } = this
    const localRecord = new LocalPeerRecord(components, clock)
    return new StatusProtocol(
      components,
      {
        clock,
        protocol: hostProtocols.registerServiceProtocol('status'),
        isChainmeshStream: stream => hostProtocols.isChainmeshStream(stream),
        createHello: () => {
          hostProtocols.refresh()
          const hello = this.localHello.createHello(settings.network, this.#run.id)
          return hello && { ...hello, excludedTransports: this.#excludedTransports }
        },
        getOrigin: connection => getConnectionOrigin(connection, components),
        getHead: () => this.#getLocalHead(),
        getRecord: async () => localRecord.getEnvelope(),
        getPeerCount: () => this.registry.peers.size,
        wasDialled: () => this.registry.wasDialled,
        getProtocols: () => hostProtocols.localProtocols,
        getDialIntent: peer => this.dialler.findUnplannedDial(peer)?.intent ?? 'join',
        handler
      },
      settings.chain
    )
  }

  #listSlotHolders(): ConnectedPeer[] {
    return [...this.registry.peers.values()].filter(({ id }) => !this.admissionPolicy.isTrusted(id))
  }

  #evaluatePeers(): void {
    const connectedPeers = [...this.registry.peers.values()]
    if (connectedPeers.length > 0) this.scheduleEvaluation()
    const { drops: proposedDrops, provenPeers } = this.#evaluator.evaluatePeers(
      connectedPeers,
      this.#getLocalHead(),
      peer => this.admissionPolicy.isTrusted(peer),
      this.clock.now()
    )
    for (const { id, origin } of provenPeers) this.admissionPolicy.markProven(id, origin, getWallTime(this.clock))
    // Honest peers refuse blocks that are dated in their future, so with the local clock ahead they only seem stuck.
    const isClockAhead = (): boolean => (this.getClockOffset()?.offsetMs ?? 0) > MAX_CLOCK_LEAD_MS
    const drops = proposedDrops.filter(({ goodbye }) => goodbye.code !== 'STUCK' || !isClockAhead())
    for (const { peer, goodbye } of drops) this.disconnectPeer(peer, goodbye)
    // Without new addresses, the replaced peer would be the only dial candidate.
    if (drops.length > 0) this.addressExchange.requestFromAllPeers()
    this.sampler.runDueTasks()
  }

  /** An exception from `chain.status()` is a local failure, and penalises no peer. */
  #getLocalHead(): Head | undefined {
    try {
      return this.settings.chain?.status()
    } catch (error) {
      this.log.error('chain.status() failed - %e', error)
      return undefined
    }
  }
}
