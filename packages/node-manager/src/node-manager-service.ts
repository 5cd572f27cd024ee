import { emitGuarded, EventEmitter } from '@chainmesh/core'
import {
  createNotConnectedError,
  getWallTime,
  NODE_MANAGER_CAPABILITY,
  requirePositive
} from '@chainmesh/core/internal'
import { serviceCapabilities, serviceDependencies } from '@libp2p/interface'
import { NodeManagerParts } from './node-manager-parts.js'
import { addPeer, banPeer, dropPeer, unbanPeer } from './peer-commands.js'
import { describePeer, MAX_DESCRIBED_ENTRIES, TYPICAL_REQUEST_BYTES } from './peer-descriptions.js'
import { PeerLifecycle } from './peer-lifecycle.js'
import { normalizePeerId, parseAddress } from './settings.js'
import type { NodeManagerComponents } from './components.js'
import type { ConnectedPeer } from './connected-peers.js'
import type { PeerRow, PeersDescription } from './peer-descriptions.js'
import type { NodeManagerSettings } from './settings.js'
import type { DiscoveryStatus, NodeManager, NodeManagerEvents } from './types.js'
import type { BanEvidence, Clock, ClockOffset, Peer, PeerLimits, PickOptions, Random, Report } from '@chainmesh/core'
import type { AbortOptions, PeerId, Startable, Stream } from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'

/** Starts and stops the node manager's parts, and implements its public methods. */
export class NodeManagerService extends EventEmitter<NodeManagerEvents> implements NodeManager, Startable {
  readonly [Symbol.toStringTag]: string = '@chainmesh/node-manager'
  readonly [serviceCapabilities]: string[] = [NODE_MANAGER_CAPABILITY]
  readonly [serviceDependencies]: string[] = ['@libp2p/identify']
  readonly clock: Clock
  readonly random: Random
  readonly network: Uint8Array | undefined
  readonly #parts: NodeManagerParts
  #pendingStart: Promise<void> | undefined

  constructor(components: NodeManagerComponents, settings: NodeManagerSettings) {
    super()
    // Every service adds listeners, and the application may add any number.
    this.setMaxListeners(0)
    this.clock = settings.clock
    this.random = settings.random
    this.network = settings.network
    // A listener's exception must not affect other listeners, or be attributed to the peer.
    this.#parts = new NodeManagerParts(
      components,
      settings,
      (name, ...args) => emitGuarded(this, name, args),
      parts => new PeerLifecycle(parts)
    )
  }

  async start(): Promise<void> {
    this.#pendingStart = this.#startProtocols().finally(() => {
      this.#pendingStart = undefined
    })
    await this.#pendingStart
  }

  async #startProtocols(): Promise<void> {
    const { persistence, hostProtocols, reaper, addressExchange, statusProtocol } = this.#parts
    this.#parts.startRun()
    await persistence.start()
    hostProtocols.start()
    reaper.start()
    await Promise.all([addressExchange.start(), statusProtocol.start()])
  }

  /** Dialling starts after every service has registered its protocols. */
  async afterStart(): Promise<void> {
    const { dialler, sampler, peerStoreImporter } = this.#parts
    dialler.start()
    sampler.start()
    await peerStoreImporter.start()
    dialler.scheduleDials()
  }

  /** Peers stay listed until `stop`, so that other services can flush to them. */
  beforeStop(): void {
    const { dialler, sampler, peerStoreImporter } = this.#parts
    for (const part of [dialler, sampler, peerStoreImporter]) part.stop()
  }

  async stop(): Promise<void> {
    const { evaluationTimer, hostProtocols, reaper, statusProtocol, addressExchange } = this.#parts
    // If another service fails to start, libp2p calls `stop` while `start` is still about to register protocols.
    if (this.#pendingStart !== undefined) await Promise.allSettled([this.#pendingStart])
    this.beforeStop()
    evaluationTimer.clear()
    hostProtocols.stop()
    reaper.stop()
    await Promise.all([statusProtocol.stop(), addressExchange.stop()])
  }

  async afterStop(): Promise<void> {
    await this.#parts.persistence.stop()
  }

  protocol(name: string): string {
    return this.#parts.hostProtocols.registerServiceProtocol(name)
  }

  list(): Peer[] {
    return Array.from(this.#parts.registry.peers.values(), connectedPeer => connectedPeer.peer)
  }

  get(peer: string): Peer | undefined {
    return this.#parts.registry.peers.get(peer)?.peer
  }

  addCapability(name: string): void {
    this.#parts.localHello.addCapability(name)
  }

  supports(peer: string, name: string): boolean {
    return this.get(peer)?.capabilities.has(name) === true
  }

  advertiseLimits({ maxTxBytes, maxBlockBytes }: PeerLimits): void {
    requirePositive({ maxTxBytes, maxBlockBytes })
    this.#parts.localHello.limits = { maxTxBytes, maxBlockBytes }
  }

  async admitted(peer: string): Promise<boolean> {
    await this.#parts.waitForPeer(peer)
    return this.#parts.registry.peers.has(peer)
  }

  async openStream(peer: string, protocol: string, { signal }: AbortOptions = {}): Promise<Stream> {
    const connection = this.#parts.registry.peers.get(peer)?.connection
    if (connection === undefined) throw createNotConnectedError(peer)
    try {
      return await connection.newStream(protocol, { signal })
    } catch (error) {
      // The connection may have been replaced, as when the peer restarts.
      const replacement = this.#parts.registry.peers.get(peer)?.connection ?? connection
      if (replacement === connection || signal?.aborted === true) throw error
      return replacement.newStream(protocol, { signal })
    }
  }

  expectedMs(peer: string, bytes: number): number {
    return this.#parts.registry.getStats(peer).getExpectedMs(bytes, this.clock.now())
  }

  pick({ bytes = TYPICAL_REQUEST_BYTES, protocol, filter = () => true }: PickOptions = {}): Peer | undefined {
    const { registry, hostProtocols } = this.#parts
    if (protocol === undefined) return registry.pickBest(bytes, filter, this.clock.now())
    const protocolId = protocol.startsWith('/') ? protocol : hostProtocols.getProtocolId(protocol)
    const servesProtocol = ({ id }: Peer): boolean => {
      const { session, connection } = registry.peers.get(id)!
      return (session.protocols ?? hostProtocols.getIdentifiedProtocols(connection))?.includes(protocolId) === true
    }
    return registry.pickBest(bytes, peer => servesProtocol(peer) && filter(peer), this.clock.now())
  }

  report(peer: string, report: Report): void {
    const { registry, admissionPolicy, settings } = this.#parts
    const stats = registry.getStats(peer)
    stats.recordReport(report, this.clock.now())
    if (report.type === 'progress') admissionPolicy.markProven(peer, stats.origin, getWallTime(this.clock))
    if (report.type !== 'invalid') return
    if (admissionPolicy.isTrusted(peer)) this.#parts.disconnectPeer(peer, { code: 'FAULTY', reason: report.reason })
    else banPeer(this.#parts, peer, report.reason, settings.banMs, report)
  }

  async addPeer(address: string | Multiaddr): Promise<Peer> {
    return addPeer(this.#parts, parseAddress('addPeer address', String(address).trim()))
  }

  dropPeer(peer: string | PeerId, reason: string = 'dropped by the operator'): boolean {
    return dropPeer(this.#parts, normalizePeerId(peer), reason)
  }

  ban(peer: string | PeerId, reason: string, durationMs: number = this.#parts.settings.banMs): void {
    requirePositive({ durationMs })
    banPeer(this.#parts, normalizePeerId(peer), reason, durationMs)
  }

  unban(peer: string | PeerId): boolean {
    return unbanPeer(this.#parts, normalizePeerId(peer))
  }

  isBanned(peer: string | PeerId): boolean {
    return this.#parts.admissionPolicy.bans.get(normalizePeerId(peer), getWallTime(this.clock)) !== undefined
  }

  listBanEvidence(): Array<BanEvidence & { peer: string }> {
    return this.#parts.admissionPolicy
      .listEvidence(getWallTime(this.clock))
      .flatMap(({ peers, kind, bytes }) => peers.map(peer => ({ peer, kind, bytes })))
  }

  getClockOffset(): ClockOffset | undefined {
    return this.#parts.getClockOffset()
  }

  describe(): PeersDescription {
    const [now, wallTime] = [this.clock.now(), getWallTime(this.clock)]
    const toRow = (connectedPeer: ConnectedPeer): PeerRow =>
      describePeer(connectedPeer, {
        isTrusted: this.#parts.admissionPolicy.isTrusted(connectedPeer.id),
        isProven: this.#parts.admissionPolicy.isProven(connectedPeer.id),
        now,
        wallTime
      })
    return {
      peers: Array.from(this.#parts.registry.peers.values(), toRow),
      bootstrapNodes: Array.from(this.#parts.registry.bootstrapNodes.values(), toRow),
      drops: this.#parts.drops.list(),
      bans: structuredClone(this.#parts.admissionPolicy.bans.list(wallTime).slice(0, MAX_DESCRIBED_ENTRIES))
    }
  }

  setPeerSearch(isSearching: boolean): void {
    this.#parts.sampler.isSearching = isSearching
  }

  announceHead(): void {
    this.#parts.statusProtocol.announceHead()
  }

  getDiscoveryStatus(): DiscoveryStatus {
    const isConnected = (peer: string | undefined): boolean =>
      peer !== undefined && this.#parts.registry.get(peer) !== undefined
    const configuredPeerIds = this.#parts.planner.getConfiguredPeerIds()
    return {
      isBootstrapUnreached: configuredPeerIds.length > 0 && !configuredPeerIds.some(isConnected),
      isSearching:
        this.#parts.addressExchange.hasPendingFirstRequest ||
        this.#parts.planner.hasUntriedTargets(this.#parts.getConnectivity(), this.clock.now()),
      knownNodeCount: this.#parts.addressBook
        .listDialTargets()
        .filter(({ peer }) => !isConnected(peer) && !configuredPeerIds.includes(peer)).length
    }
  }
}
