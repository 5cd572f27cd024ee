/** The libp2p host of every kind of node: TCP and WebSockets, Noise and yamux, tuned for Chainmesh's traffic. */
import { asError, ChainmeshError } from '@chainmesh/core'
import { guardErrorReporter } from '@chainmesh/core/internal'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { tryGetNetConfig } from '@libp2p/utils'
import { yamux } from '@libp2p/yamux'
import { WebSocketsSecure } from '@multiformats/multiaddr-matcher'
import { createLibp2p } from 'libp2p'
import { isLoopback, createListenError, parseAddresses } from './addresses.js'
import { limitPeerStore } from './peer-store-eviction.js'
import { generateIdentity } from './identity.js'
import { noiseCrypto } from './noise-crypto-patch.js'
import { mergeLibp2pOptions } from './libp2p-options.js'
import { TlsFiles } from './tls-files.js'
import { patchedWebSockets } from './websockets-patch.js'
import type { ExtraLibp2pOptions } from './libp2p-options.js'
import type { PeersFileInit } from './peers-file.js'
import type { TlsInit } from './tls-files.js'
import type { Listener, PrivateKey, ServiceMap } from '@libp2p/interface'
import type { AddressManager } from '@libp2p/interface-internal'
import type { Multiaddr } from '@multiformats/multiaddr'
import type { Libp2p, Libp2pOptions, ServiceFactoryMap } from 'libp2p'

// One address that opens idle sockets can exhaust libp2p's default of 10 pending handshakes. With these limits it
// occupies at most 100 of 256, because a handshake times out after 10 s.
const PUBLIC_LIMITS = {
  inboundConnectionThreshold: 10,
  maxIncomingPendingConnections: 256,
  inboundUpgradeTimeout: 10_000
}

// A loopback host is reachable only from this machine, and all nodes of a devnet share one address.
const LOOPBACK_LIMITS = { inboundConnectionThreshold: 500, maxIncomingPendingConnections: 500 }

// libp2p's default connection limit. It is added to `maxPeers`, for connections that are not peers.
const MAX_NON_PEER_CONNECTIONS = 300

// A peer opens a stream for every service at once. By default, yamux resets the connection at the 11th stream that
// arrives before the local upgrade has finished.
const MAX_EARLY_STREAMS = 64

// libp2p's ping only keeps an idle socket from its timeout of 120 s. Each one negotiates a stream, which is most of an
// idle node's CPU time at the default of 10 s.
const CONNECTION_PING_INTERVAL_MS = 30_000

// The interval is arbitrary: the timer only keeps the event loop alive.
const KEEP_ALIVE_MS = 60_000

export interface HostInit {
  /**
   * The multiaddrs to listen on. To be reachable from other machines, use one like `/ip4/0.0.0.0/tcp/4001`.
   * Browsers need one that ends in `/ws`, or with `tls` in `/tls/ws`.
   *
   * @default ['/ip4/127.0.0.1/tcp/0']
   */
  listen?: readonly string[]
  /** The multiaddrs to advertise instead of `listen`, such as a forwarded port. */
  announce?: readonly string[]
  /** The node's identity, which `loadIdentity` stores in a file. The default is a new key. */
  privateKey?: PrivateKey
  /** The certificate of the `listen` addresses that end in `/tls/ws`. The files are read again when they change. */
  tls?: TlsInit | undefined
  /** Further options for `createLibp2p`. Its transports, encrypters and muxers are added to the node's. */
  libp2p?: ExtraLibp2pOptions | undefined
}

export interface RunningHost<Services extends ServiceMap> {
  readonly host: Libp2p<Services>
  readonly services: Services
  readonly peerId: string
  /** Multiaddrs that end in the peer id, for another node's `bootstrap`. */
  readonly addresses: string[]
  /** The bound multiaddrs, without the peer id. They are not in `addresses` if `announce` is set. */
  readonly listening: string[]
  /** Flushes the queues and releases all resources. Every call resolves when that has finished. */
  stop(): Promise<void>
}

export async function startHost<Services extends ServiceMap>(
  init: HostInit & Pick<PeersFileInit, 'onWarning'>,
  services: ServiceFactoryMap<Services>,
  maxPeers: number = 0,
  metrics?: Libp2pOptions['metrics']
): Promise<RunningHost<Services>> {
  const listen = parseAddresses('listen', init.listen ?? ['/ip4/127.0.0.1/tcp/0'], init.libp2p)
  const announce = parseAddresses('announce', init.announce ?? [], init.libp2p)
  const options: Libp2pOptions<Services> = {
    start: false,
    privateKey: init.privateKey ?? generateIdentity(),
    addresses: { listen: listen.map(String), announce: announce.map(String) },
    // The transport disables Nagle's algorithm on inbound and outbound sockets.
    transports: [tcp(), patchedWebSockets(openTlsFiles(init, listen))],
    connectionEncrypters: [noise({ crypto: noiseCrypto })],
    // Keep the default window sizes, which grow to 16 MiB automatically. yamux assumes that the peer's initial window
    // equals its own, so a larger one would overrun a default host.
    streamMuxers: [yamux({ maxEarlyStreams: MAX_EARLY_STREAMS })],
    connectionManager: {
      ...(listen.every(address => isLoopback(tryGetNetConfig(address)?.host ?? '')) ? LOOPBACK_LIMITS : PUBLIC_LIMITS),
      maxConnections: maxPeers + MAX_NON_PEER_CONNECTIONS
    },
    // On a slow connection, libp2p's ping is queued behind bulk data. The node manager monitors liveness instead.
    connectionMonitor: { abortConnectionOnPingFailure: false, pingInterval: CONNECTION_PING_INTERVAL_MS },
    metrics,
    services
  }
  const host = await createLibp2p(mergeLibp2pOptions(options, init.libp2p))
  limitPeerStore(host)
  const listeners = new Set<Listener>()
  host.addEventListener('transport:listening', ({ detail }) => listeners.add(detail))
  await keepProcessAlive(host.start()).catch(error => {
    throw translateStartError(asError(error))
  })

  confirmListenAddresses(host)

  let stopPromise: Promise<void> | undefined
  return {
    host,
    services: host.services,
    peerId: host.peerId.toString(),
    addresses: host.getMultiaddrs().map(String),
    listening: [...listeners].flatMap(listener => listener.getAddrs().map(String)),
    stop: async () => (stopPromise ??= keepProcessAlive(host.stop()))
  }
}

/** Throws `BAD_OPTION` or `BAD_CERTIFICATE`. */
export function openTlsFiles(
  init: HostInit & Pick<PeersFileInit, 'onWarning'>,
  listen: Multiaddr[]
): TlsFiles | undefined {
  const secureAddress = listen.find(address => WebSocketsSecure.exactMatch(address))
  if (init.tls === undefined) {
    // A caller's own transport may have a certificate.
    if (secureAddress === undefined || init.libp2p?.transports !== undefined) return undefined
    const advice = 'give tls (--tls-cert and --tls-key), or behind a proxy listen on /ws and announce the proxy'
    throw new ChainmeshError('BAD_OPTION', `the listen address ${secureAddress} needs a certificate: ${advice}`)
  }
  if (secureAddress === undefined)
    throw new ChainmeshError('BAD_OPTION', 'a certificate needs a listen address like /ip4/0.0.0.0/tcp/443/tls/ws')
  return new TlsFiles(init.tls, guardErrorReporter(init.onWarning ?? (warning => process.emitWarning(warning))))
}

/** libp2p withholds a public listen address until AutoNAT has confirmed it, and this host runs no AutoNAT. */
function confirmListenAddresses(host: Libp2p): void {
  const { addressManager } = (host as Libp2p & { components: { addressManager: AddressManager } }).components
  for (const { multiaddr, type, verified } of addressManager.getAddressesWithMetadata())
    if (type === 'transport' && !verified) addressManager.confirmObservedAddr(multiaddr, { type })
}

/**
 * A stop, including after a failed start, waits for connections that failed while closing. libp2p's timer for that is
 * unreferenced, so Node could exit before `operation` settles.
 */
async function keepProcessAlive<Result>(operation: Result | Promise<Result>): Promise<Result> {
  const timer = setInterval(() => {}, KEEP_ALIVE_MS)
  try {
    return await operation
  } finally {
    clearInterval(timer)
  }
}

/** libp2p reports a listen failure only as text: one line per address, each followed by a stack trace. */
function translateStartError(error: Error): Error {
  const match =
    error.name === 'UnsupportedListenAddressesError' ? /^ +(\/\S+): (?:Error: )?(.*)/m.exec(error.message) : null
  return match === null ? error : createListenError(match[1]!, match[2]!, error)
}
