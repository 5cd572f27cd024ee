import { ConnectionFailedError } from '@libp2p/interface'
import { getNetConfig } from '@libp2p/utils'
import { createAbortablePromise } from './connection.js'
import { Pipe } from './pipe.js'
import type { SimulatedConnection } from './connection.js'
import type { SimulatedHost } from './host.js'
import type { NetworkPath } from './pipe.js'
import type { VirtualClock } from './virtual-clock.js'
import type { Multiaddr } from '@multiformats/multiaddr'

// libp2p's dial timeout for each address.
const ADDRESS_TIMEOUT_MS = 6000

// TCP, Noise and the choice of a muxer.
const HANDSHAKE_ROUND_TRIPS = 3

export interface DialRecord {
  from: SimulatedHost
  address: Multiaddr
  at: number
}

/** The hosts, and the partition between them. */
export class SimulatedNetwork {
  readonly hosts: SimulatedHost[] = []
  /** Every address that any host has tried. Nothing real is ever dialled. */
  readonly dials: DialRecord[] = []
  readonly #clock: VirtualClock
  #groupIndexByHost = new Map<SimulatedHost, number>()
  #blockedSenders: Array<() => void> = []

  constructor(clock: VirtualClock) {
    this.#clock = clock
  }

  partition(groups: ReadonlyArray<readonly SimulatedHost[]>): void {
    this.#groupIndexByHost = new Map(
      groups.flatMap((group, groupIndex) => group.map(host => [host, groupIndex] as const))
    )
    for (const retry of this.#blockedSenders.splice(0)) retry()
  }

  async dial(
    sourceHost: SimulatedHost,
    addresses: Multiaddr[],
    signal: AbortSignal | undefined
  ): Promise<SimulatedConnection> {
    const waitMs = async (delayMs: number): Promise<void> =>
      createAbortablePromise<void>([signal], resolve => sourceHost.clock.after(delayMs, resolve))
    for (const address of addresses) {
      this.dials.push({ from: sourceHost, address, at: this.#clock.now() })
      const { host: ip, port } = getNetConfig(address)
      const destinationHost = this.hosts.find(host => host.ip === ip && host.port === port && host.listens)
      if (
        destinationHost === undefined ||
        destinationHost.isFirewalled ||
        destinationHost.isPaused ||
        !this.#canReach(sourceHost, destinationHost)
      ) {
        await waitMs(ADDRESS_TIMEOUT_MS)
        continue
      }
      await waitMs(2 * HANDSHAKE_ROUND_TRIPS * (sourceHost.latencyMs + destinationHost.latencyMs))
      const expectedPeerId = address.getComponents().findLast(({ name }) => name === 'p2p')?.value ?? destinationHost.id
      if (destinationHost.running && destinationHost !== sourceHost && expectedPeerId === destinationHost.id)
        return this.#connectHosts(sourceHost, destinationHost)
    }
    throw new ConnectionFailedError(`could not connect to ${addresses.join(', ')}`)
  }

  #connectHosts(sourceHost: SimulatedHost, destinationHost: SimulatedHost): SimulatedConnection {
    const localEnd = sourceHost.addConnection(
      destinationHost,
      'outbound',
      new Pipe(this.#createPath(sourceHost, destinationHost))
    )
    const remoteEnd = destinationHost.addConnection(
      sourceHost,
      'inbound',
      new Pipe(this.#createPath(destinationHost, sourceHost))
    )
    localEnd.other = remoteEnd
    remoteEnd.other = localEnd
    return localEnd
  }

  #createPath(sourceHost: SimulatedHost, destinationHost: SimulatedHost): NetworkPath {
    return {
      clock: this.#clock,
      hostLinks: [sourceHost.up, destinationHost.down],
      getLatencyMs: () => sourceHost.latencyMs + destinationHost.latencyMs,
      deliver: onArrival => destinationHost.dispatchEvent(onArrival),
      isOpen: retry => {
        if (!this.#canReach(sourceHost, destinationHost)) this.#blockedSenders.push(retry)
        return this.#canReach(sourceHost, destinationHost)
      }
    }
  }

  #canReach(sourceHost: SimulatedHost, destinationHost: SimulatedHost): boolean {
    return this.#groupIndexByHost.get(sourceHost) === this.#groupIndexByHost.get(destinationHost)
  }
}
