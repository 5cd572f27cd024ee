import type { NodeManagerComponents, PeerConnection } from '../components.js'
import type { IdentifyResult, Stream } from '@libp2p/interface'

// Chainmesh itself needs identify, under any prefix.
const IDENTIFY_PROTOCOL = /\/id(\/push)?\/1\.0\.0$/

// libp2p's connection monitor opens this on every connection, so it is no sign that the application uses one.
const PING_PROTOCOL = '/ipfs/ping/1.0.0'

// Far above the services of a host.
const MAX_SERVICE_PROTOCOLS = 256

/** The protocols of the local host and of remote ones, and which of them belong to the application. */
export class HostProtocols {
  readonly #components: NodeManagerComponents
  readonly #prefix: string
  readonly #identifiedProtocols = new WeakMap<PeerConnection, readonly string[]>()
  readonly #serviceProtocols = new Set<string>()
  #localProtocols: readonly string[] = []

  constructor(components: NodeManagerComponents, prefix: string) {
    this.#components = components
    this.#prefix = `/${prefix}/`
  }

  start(): void {
    this.#components.events.addEventListener('peer:identify', this.#onIdentify)
    this.#components.events.addEventListener('self:peer:update', this.refresh)
  }

  stop(): void {
    this.#components.events.removeEventListener('peer:identify', this.#onIdentify)
    this.#components.events.removeEventListener('self:peer:update', this.refresh)
  }

  /** The same array until `refresh` finds a change. */
  get localProtocols(): readonly string[] {
    return this.#localProtocols
  }

  readonly refresh = (): void => {
    const protocols = this.#components.registrar.getProtocols()
    if (protocols.join('\n') !== this.#localProtocols.join('\n')) this.#localProtocols = protocols
  }

  /** For a peer that does not list its protocols in the status protocol, as release 0.1.0 does not. */
  getIdentifiedProtocols(connection: PeerConnection): readonly string[] | undefined {
    return this.#identifiedProtocols.get(connection)
  }

  /** Returns the id of a Chainmesh service's protocol, and records it: the application's may have the same prefix. */
  registerServiceProtocol(name: string): string {
    const protocol = this.getProtocolId(name)
    if (this.#serviceProtocols.size < MAX_SERVICE_PROTOCOLS) this.#serviceProtocols.add(protocol)
    return protocol
  }

  getProtocolId(name: string): string {
    return `${this.#prefix}${name}/1.0.0`
  }

  isChainmeshStream({ protocol }: Stream): boolean {
    return protocol.startsWith(this.#prefix)
  }

  /** Whether the host serves a protocol of the application's. */
  isHostShared(): boolean {
    return this.#components.registrar.getProtocols().some(protocol => this.#isApplicationProtocol(protocol))
  }

  /** A stream's protocol is empty until its negotiation has finished. */
  hasApplicationStream({ streams }: PeerConnection): boolean {
    return streams.some(
      ({ protocol }) => Boolean(protocol) && protocol !== PING_PROTOCOL && this.#isApplicationProtocol(protocol)
    )
  }

  #isApplicationProtocol(protocol: string): boolean {
    return !this.#serviceProtocols.has(protocol) && !IDENTIFY_PROTOCOL.test(protocol)
  }

  readonly #onIdentify = ({ detail }: CustomEvent<IdentifyResult>): void => {
    this.#identifiedProtocols.set(detail.connection, detail.protocols)
  }
}
