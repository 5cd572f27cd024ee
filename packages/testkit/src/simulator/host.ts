import { isIPv6 } from 'node:net'
import { isStartable, TypedEventEmitter } from '@libp2p/interface'
import { defaultLogger } from '@libp2p/logger'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { SimulatedConnection } from './connection.js'
import { PausableEventLoop } from './pausable-event-loop.js'
import { HostLink } from './pipe.js'
import type { SimulatedStreamHandler } from './connection.js'
import type { Pipe } from './pipe.js'
import type { Clock, Random } from '@chainmesh/core'
import type {
  ComponentLogger,
  Logger,
  MessageStreamDirection,
  PeerId,
  PrivateKey,
  ServiceMap,
  Startable
} from '@libp2p/interface'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { ServiceFactoryMap } from 'libp2p'

const LOGGER: ComponentLogger = defaultLogger()
const STREAM_LOG: Logger = LOGGER.forComponent('chainmesh:simulator')

/** The node manager options that bind a host's services to the simulation. */
export interface HostEnvironment {
  clock: Clock
  random: Random
}

export interface SimulatedHostInit<Services extends ServiceMap> {
  /** Called at each start. Its closure, such as a chain, survives a crash, as a disk would. */
  services: (environment: HostEnvironment) => ServiceFactoryMap<Services>
  /** By default, a public address in a subnet of its own. */
  ip?: string
  /** False for a host that can dial but not be dialled. */
  listens?: boolean
  /** The host advertises its address, but dials to it time out, as behind a firewall or NAT. */
  isFirewalled?: boolean
  /** Added to the host's wall time. Its monotonic time is not affected. */
  clockOffsetMs?: number
  /** One way, from the host to the middle of the network. By default, from 5 to 75. */
  latencyMs?: number
  /** In each direction. By default, 12.5 million. */
  bytesPerSecond?: number
  /** Further libp2p components for the services, such as a `datastore`. */
  components?: Record<string, unknown>
}

export interface SimulatorContext extends HostEnvironment {
  dial(from: SimulatedHost, addresses: Multiaddr[], signal: AbortSignal | undefined): Promise<SimulatedConnection>
  privateKey: PrivateKey
  port: number
}

/** The state that a crash or stop discards. */
interface ProcessState {
  isAlive: boolean
  clock: Clock
  eventLoop: PausableEventLoop
  handlers: Map<string, SimulatedStreamHandler>
  connections: Set<SimulatedConnection>
}

/** Runs real services on the subset of a libp2p host that Chainmesh uses. */
export class SimulatedHost<Services extends ServiceMap = ServiceMap> {
  readonly peerId: PeerId
  readonly id: string
  readonly ip: string
  readonly port: number
  readonly listens: boolean
  /** A multiaddr for another host's `bootstrap`. */
  readonly address: string
  readonly up: HostLink
  readonly down: HostLink
  latencyMs: number
  isFirewalled: boolean
  /** Changing it makes the host's wall clock jump. */
  clockOffsetMs: number
  /** The services of the latest start. */
  services: Services = {} as Services
  readonly #init: { services: (environment: HostEnvironment) => object; components?: object }
  readonly #simulatorContext: SimulatorContext
  #processState: ProcessState

  constructor(init: SimulatedHostInit<Services> & { ip: string }, simulatorContext: SimulatorContext) {
    const { ip, listens = true, latencyMs = 5 + 70 * simulatorContext.random(), bytesPerSecond = 12.5e6 } = init
    this.peerId = peerIdFromPrivateKey(simulatorContext.privateKey)
    this.id = this.peerId.toString()
    this.ip = ip
    this.port = simulatorContext.port
    this.listens = listens
    this.address = `/${isIPv6(ip) ? 'ip6' : 'ip4'}/${ip}/tcp/${this.port}/p2p/${this.id}`
    this.up = new HostLink(bytesPerSecond)
    this.down = new HostLink(bytesPerSecond)
    this.latencyMs = latencyMs
    this.isFirewalled = init.isFirewalled ?? false
    this.clockOffsetMs = init.clockOffsetMs ?? 0
    this.#init = init
    this.#simulatorContext = simulatorContext
    this.#processState = { ...this.#createProcessState(), isAlive: false }
  }

  get running(): boolean {
    return this.#processState.isAlive
  }

  get isPaused(): boolean {
    return this.#processState.eventLoop.isPaused
  }

  /** Its timers are discarded when the host stops. */
  get clock(): Clock {
    return this.#processState.clock
  }

  get connections(): SimulatedConnection[] {
    return [...this.#processState.connections]
  }

  /** Starts with new services, also after `stop` or `crash`. */
  async start(): Promise<void> {
    if (this.running) throw new Error(`${this.id} is already running`)
    const processState = (this.#processState = this.#createProcessState())
    const components = this.#createComponents(processState)
    const services: ServiceMap = (this.services = {} as Services)
    const factories = this.#init.services({ clock: processState.clock, random: this.#simulatorContext.random })
    for (const [name, create] of Object.entries(factories)) {
      // Identify needs a real host, and gives Chainmesh nothing that the handshake does not.
      if (name !== 'identify') services[name] = components[name] = create(components)
    }
    await this.#runLifecyclePhases('beforeStart', 'start', 'afterStart')
  }

  /** A clean stop. It takes simulated time, so pass it to `simulation.settle`. */
  async stop(): Promise<void> {
    await this.#runLifecyclePhases('beforeStop', 'stop', 'afterStop')
    for (const connection of this.connections) await connection.close()
    this.#processState.isAlive = false
  }

  /** Peers see their connections reset; with `silently`, as after a power failure, they see nothing. */
  crash({ silently = false }: { silently?: boolean } = {}): void {
    this.#processState.isAlive = false
    for (const connection of this.connections) connection[silently ? 'closeSilently' : 'abort']()
    // Removes the crashed services' listeners from the ports that survive.
    this.#runLifecyclePhases('stop').catch(() => {})
  }

  /** Suspends the process, as SIGSTOP does. Its timers and received bytes wait, and dials to it time out. */
  pause(durationMs: number): void {
    this.#processState.eventLoop.pause(durationMs)
  }

  /** Runs a network event now, or after a pause. */
  dispatchEvent(task: () => void): void {
    this.#processState.eventLoop.runIoTask(task)
  }

  addConnection(remote: SimulatedHost, direction: MessageStreamDirection, pipe: Pipe): SimulatedConnection {
    const { handlers, connections } = this.#processState
    const connection = new SimulatedConnection({
      remotePeer: remote.peerId,
      // An inbound connection comes from an ephemeral port.
      remoteAddr: multiaddr(
        direction === 'outbound' ? remote.address : remote.address.replace(/tcp\/\d+/, 'tcp/65000')
      ),
      direction,
      pipe,
      log: STREAM_LOG,
      getHandler: protocol => handlers.get(protocol),
      onClosed: () => connections.delete(connection)
    })
    connections.add(connection)
    return connection
  }

  #createProcessState(): ProcessState {
    const { clock } = this.#simulatorContext
    const processState: ProcessState = {
      isAlive: true,
      eventLoop: new PausableEventLoop(clock),
      clock: {
        now: () => clock.now(),
        wallTime: () => clock.now() + this.clockOffsetMs,
        after: (delayMs, task) =>
          processState.eventLoop.setTimer(delayMs, () => {
            if (processState.isAlive) task()
          })
      },
      handlers: new Map(),
      connections: new Set()
    }
    return processState
  }

  #createComponents({ handlers, connections }: ProcessState): Record<string, unknown> {
    const { dial, privateKey } = this.#simulatorContext
    return {
      peerId: this.peerId,
      privateKey,
      logger: LOGGER,
      events: new TypedEventEmitter(),
      registrar: {
        handle: async (protocol: string, handler: SimulatedStreamHandler) => {
          handlers.set(protocol, handler)
        },
        unhandle: async (protocol: string) => {
          handlers.delete(protocol)
        },
        getProtocols: () => [...handlers.keys()],
        // Only the node manager dials here, and it starts the handshake without a topology callback.
        register: async (protocol: string) => protocol,
        unregister: () => {}
      },
      connectionManager: {
        openConnection: async (addresses: Multiaddr | Multiaddr[], options?: { signal?: AbortSignal }) =>
          dial(this, [addresses].flat(), options?.signal),
        getConnections: (peer?: PeerId) =>
          [...connections].filter(({ remotePeer }) => peer === undefined || remotePeer.equals(peer)),
        getMaxConnections: () => Infinity
      },
      addressManager: { getAddresses: () => (this.listens ? [multiaddr(this.address)] : []) },
      peerStore: { all: async () => [] },
      ...this.#init.components
    }
  }

  async #runLifecyclePhases(...phases: Array<keyof Startable>): Promise<void> {
    const startables = Object.values(this.services).filter(isStartable)
    for (const phase of phases) await Promise.all(startables.map(async service => service[phase]?.()))
  }
}
