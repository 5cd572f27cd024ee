import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { SocketForwarder } from './socket-forwarder.js'
import { LinkShaper } from './link-shaper.js'
import type { DirectionShape } from './link-shaper.js'
import type { SharedLink } from './shared-link.js'
import type { AddressInfo, Server, Socket } from 'node:net'

const LOOPBACK = '127.0.0.1'
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true }

/** A delay and a rate for both directions, or for each. */
export interface LinkShape extends DirectionShape {
  /** From the dialler to the target. */
  up?: DirectionShape
  /** From the target to the dialler. */
  down?: DirectionShape
}

/** A port of 127.0.0.1, or a multiaddr such as `/ip4/127.0.0.1/tcp/4001/p2p/...`. */
export type ProxyTarget = number | string | { toString(): string }

export interface ProxyInit extends LinkShape {
  /** Without one, connections are closed until `retarget`. */
  target?: ProxyTarget
  /** The dialling host's link, which its other proxies share. */
  diallerLink?: SharedLink
  /** The target host's link, which its other proxies share. */
  targetLink?: SharedLink
}

/** Starts a proxy on a free port of 127.0.0.1. */
export async function startProxy({ target, diallerLink, targetLink, ...shape }: ProxyInit = {}): Promise<TcpProxy> {
  const server = createServer(SOCKET_OPTIONS)
  const proxy = new TcpProxy(server, diallerLink, targetLink)
  proxy.reshape(shape)
  proxy.retarget(target)
  await once(server.listen(0, LOOPBACK), 'listening')
  return proxy
}

/** A link on loopback with a delay and a rate in each direction. */
class TcpProxy {
  readonly #server: Server
  readonly #upstreamShaper: LinkShaper
  readonly #downstreamShaper: LinkShaper
  /** Each open socket, and the forwarder that writes to it. */
  readonly #forwarders = new Map<Socket, SocketForwarder>()
  #target: ParsedTarget | undefined
  #state: 'open' | 'cut' | 'frozen' = 'open'

  constructor(server: Server, diallerLink?: SharedLink, targetLink?: SharedLink) {
    this.#upstreamShaper = new LinkShaper([diallerLink?.outbound, targetLink?.inbound])
    this.#downstreamShaper = new LinkShaper([targetLink?.outbound, diallerLink?.inbound])
    this.#server = server.on('connection', socket => {
      this.#acceptConnection(socket)
    })
  }

  get port(): number {
    return (this.#server.address() as AddressInfo).port
  }

  /** The multiaddr to dial. It ends in the target's peer id, if the target's did. */
  get address(): string {
    return `/ip4/${LOOPBACK}/tcp/${this.port}${this.#target?.suffix ?? ''}`
  }

  get targetPort(): number | undefined {
    return this.#target?.port
  }

  /** Delivered so far, over all connections. */
  get bytes(): { up: number; down: number } {
    return { up: this.#upstreamShaper.bytes, down: this.#downstreamShaper.bytes }
  }

  /** Replaces the whole shape, for open connections too. */
  reshape({ up, down, ...sharedShape }: LinkShape): void {
    this.#upstreamShaper.reshape({ ...sharedShape, ...up })
    this.#downstreamShaper.reshape({ ...sharedShape, ...down })
  }

  /** Where new connections go. */
  retarget(target: ProxyTarget | undefined): void {
    this.#target = target === undefined ? undefined : parseTarget(target)
  }

  /** Closes every connection, and each new one until `restore`. */
  cut(): void {
    this.#state = 'cut'
    for (const socket of this.#forwarders.keys()) socket.destroy()
  }

  /** Keeps connections open and loses nothing, but forwards no bytes until `restore`. */
  freeze(): void {
    this.#state = 'frozen'
    for (const forwarder of this.#forwarders.values()) forwarder.setFrozen(true)
  }

  restore(): void {
    this.#state = 'open'
    for (const forwarder of this.#forwarders.values()) forwarder.setFrozen(false)
  }

  async close(): Promise<void> {
    this.cut()
    await new Promise(resolve => this.#server.close(resolve))
  }

  #acceptConnection(dialler: Socket): void {
    if (this.#state === 'cut' || this.#target === undefined) return void dialler.destroy()
    const target = connect({ ...SOCKET_OPTIONS, host: LOOPBACK, port: this.#target.port })
    this.#forwardSocket(dialler, target, this.#upstreamShaper)
    this.#forwardSocket(target, dialler, this.#downstreamShaper)
  }

  #forwardSocket(sourceSocket: Socket, destinationSocket: Socket, shaper: LinkShaper): void {
    const forwarder = new SocketForwarder(sourceSocket, destinationSocket, shaper)
    forwarder.setFrozen(this.#state === 'frozen')
    this.#forwarders.set(destinationSocket, forwarder)
    // An error closes the socket, and the opposite forwarder propagates the close.
    destinationSocket.on('error', () => {}).on('close', () => this.#forwarders.delete(destinationSocket))
  }
}

export type { TcpProxy }

interface ParsedTarget {
  port: number
  /** What follows the port in a multiaddr. */
  suffix: string
}

function parseTarget(target: ProxyTarget): ParsedTarget {
  const [, digits, suffix = ''] = /^(?:\/ip4\/127\.0\.0\.1\/tcp\/)?(\d+)(\/.*)?$/.exec(target.toString().trim()) ?? []
  const port = Number(digits)
  if (port >= 1 && port <= 65_535) return { port, suffix }
  throw new ChainmeshError(
    'BAD_OPTION',
    `a proxy's target must be a port, or a multiaddr like /ip4/${LOOPBACK}/tcp/4001, not "${target.toString()}"`
  )
}
