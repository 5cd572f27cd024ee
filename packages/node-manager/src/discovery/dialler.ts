import { Alarm, asError, ChainmeshError } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { multiaddr } from '@multiformats/multiaddr'
import { isSeedName, resolveHostnames, resolveSeedName } from './dns.js'
import { getPeerId } from './peer-records.js'
import type { NodeManagerComponents, PeerConnection } from '../components.js'
import type { ConnectionReaper } from '../host/connection-reaper.js'
import type { DialIntent } from '../status/hello.js'
import type { StatusSession } from '../status/status-session.js'
import type { DialTarget } from './address-entry.js'
import type { DialPlanner, ConnectivityState } from './dial-planner.js'
import type { Lookup } from './dns.js'
import type { Clock } from '@chainmesh/core'
import type { Multiaddr } from '@multiformats/multiaddr'

// libp2p allows 6 s per address, so a dial reaches the third address after two timeouts.
const DIAL_TIMEOUT_MS = 15_000

/** A dial that the sampler or the application asked for, and not the planner. */
export interface UnplannedDial {
  target: DialTarget
  intent: DialIntent
  isManual: boolean
}

export interface DiallerInit {
  clock: Clock
  lookup?: Lookup | undefined
  planner: DialPlanner
  reaper: ConnectionReaper
  getConnectivity(): ConnectivityState
  /** Resolves when the handshake on `connection` has succeeded or failed. */
  runHandshake(connection: PeerConnection): Promise<StatusSession | undefined>
  onDialFailed(target: DialTarget, error: Error): void
}

/** Opens connections, and starts their handshakes. */
export class Dialler {
  readonly #components: NodeManagerComponents
  readonly #init: DiallerInit
  readonly #timer: Alarm
  readonly #dialTimeouts = new Set<Timeout>()
  readonly #unplannedDials = new Set<UnplannedDial>()
  #isRunning: boolean = false

  constructor(components: NodeManagerComponents, init: DiallerInit) {
    this.#components = components
    this.#init = init
    this.#timer = new Alarm(init.clock, () => {
      this.#startDueDials()
    })
  }

  get isRunning(): boolean {
    return this.#isRunning
  }

  start(): void {
    this.#isRunning = true
  }

  stop(): void {
    this.#isRunning = false
    this.#timer.clear()
    for (const timeout of this.#dialTimeouts) timeout.abort()
  }

  /** Call after any change to the connected peers or the address book. */
  scheduleDials(): void {
    if (this.#isRunning) this.#timer.scheduleBy(this.#init.clock.now())
  }

  /** The application's dial takes precedence over a probe of the same node. */
  findUnplannedDial(peer: string): UnplannedDial | undefined {
    let match: UnplannedDial | undefined
    for (const dial of this.#unplannedDials) if (dial.target.peer === peer && match?.isManual !== true) match = dial
    return match
  }

  /** Resolves after the handshake, whatever its outcome. Rejects if no connection opens. */
  async runUnplannedDial(dial: UnplannedDial): Promise<StatusSession | undefined> {
    this.#unplannedDials.add(dial)
    try {
      return await this.#dialTarget(dial.target, false)
    } finally {
      this.#unplannedDials.delete(dial)
      this.scheduleDials()
    }
  }

  #startDueDials(): void {
    const { planner, getConnectivity, clock } = this.#init
    const { dials, nextAt } = planner.planDials(getConnectivity(), clock.now())
    this.#timer.scheduleBy(nextAt)
    for (const target of dials) void this.#runPlannedDial(target)
  }

  async #runPlannedDial(target: DialTarget): Promise<void> {
    // `#dialTarget` has reported the failure.
    await this.#dialTarget(target, this.#init.planner.isSeed(target)).catch(() => {})
    this.#init.planner.onDialFinished(target)
    this.scheduleDials()
  }

  async #dialTarget(target: DialTarget, expandsSeedName: boolean): Promise<StatusSession | undefined> {
    const { planner, clock, lookup, runHandshake, onDialFailed } = this.#init
    using timeout = new Timeout(clock, DIAL_TIMEOUT_MS, {
      createError: () => new ChainmeshError('TIMEOUT', `dial timed out after ${DIAL_TIMEOUT_MS / 1000} s`)
    })
    this.#dialTimeouts.add(timeout)
    try {
      let candidates = [...new Set([target.reachedAt ?? [], target.addresses].flat())].map(address =>
        multiaddr(address)
      )
      if (expandsSeedName && isSeedName(candidates[0]!)) {
        const hosts = await timeout.race(resolveSeedName(candidates[0]!, lookup, this.#components.dns, timeout.signal))
        if (hosts.length > 1 || planner.hasSeedHosts(target)) {
          const seedHosts = hosts.map(addresses => ({
            peer: getPeerId(addresses[0]!),
            addresses: addresses.map(String)
          }))
          planner.setSeedHosts(target, seedHosts, clock.now())
          return undefined
        }
        candidates = hosts[0]!
      }
      const addresses = await timeout.race(resolveHostnames(candidates, lookup, target.local))
      const connection = await this.#openConnection(target, addresses, timeout.signal)
      planner.onDialConnected(target, connection.remotePeer.toString())
      return await runHandshake(connection)
    } catch (error) {
      // libp2p throws this error when a host dials itself.
      if (target.peer === undefined && asError(error).name === 'InvalidPeerIdError') planner.removeSelfAddress(target)
      else {
        planner.onDialFailed(target, clock.now())
        if (this.#isRunning) onDialFailed(target, asError(error))
      }
      throw error
    } finally {
      this.#dialTimeouts.delete(timeout)
    }
  }

  async #openConnection({ peer }: DialTarget, addresses: Multiaddr[], signal: AbortSignal): Promise<PeerConnection> {
    const { connectionManager } = this.#components
    const { reaper } = this.#init
    const existingConnections = connectionManager
      .getConnections()
      .filter(({ remotePeer, status }) => status === 'open' && remotePeer.toString() === peer)
    const reusableConnections = existingConnections.filter(connection => reaper.isReusable(connection))
    const previousDial = reusableConnections.find(
      ({ direction, limits }) => direction === 'outbound' && limits === undefined
    )
    if (previousDial !== undefined) return previousDial
    // Without `force`, libp2p returns any existing connection.
    const force = reusableConnections.length < existingConnections.length
    const connection = await connectionManager.openConnection(addresses, { signal, force })
    if (!existingConnections.includes(connection) && connection.direction === 'outbound') reaper.markDialled(connection)
    return connection
  }
}
