/** Classifies addresses by transport, so that a host neither dials nor is offered those that it cannot use. */
import { multiaddr } from '@multiformats/multiaddr'
import { allowsPlainWebSockets } from '#platform'
import type { NodeManagerComponents } from '../components.js'
import type { Multiaddr } from '@multiformats/multiaddr'

/** No host excludes `other`, so such an address is always tried. */
export type TransportName = 'tcp' | 'ws' | 'wss' | 'other'

// These are only matched against the host's transports. The IP address is reserved for documentation.
const SAMPLE_ADDRESSES = {
  tcp: '/ip4/192.0.2.1/tcp/1',
  ws: '/ip4/192.0.2.1/tcp/1/ws',
  wss: '/ip4/192.0.2.1/tcp/1/tls/ws'
}

export const EXCLUDABLE_TRANSPORTS = Object.keys(SAMPLE_ADDRESSES) as Array<keyof typeof SAMPLE_ADDRESSES>

export function getTransportName(address: Multiaddr): TransportName {
  const protocols = address
    .getComponents()
    .map(({ name }) => name)
    .slice(1)
    .filter(name => name !== 'p2p' && name !== 'sni' && name !== 'http-path')
    .join('/')
  if (protocols === 'tcp') return 'tcp'
  if (protocols === 'tcp/ws') return 'ws'
  return protocols === 'tcp/wss' || protocols === 'tcp/tls/ws' ? 'wss' : 'other'
}

export function isWebSocketAddress(address: Multiaddr): boolean {
  return getTransportName(address).startsWith('ws')
}

/** The name to which a WebSocket connects, if any. The transport ignores an address's host if it has an `sni`. */
export function findWebSocketHostname(address: Multiaddr): string | undefined {
  if (!isWebSocketAddress(address)) return undefined
  return address.getComponents().findLast(({ name }) => name === 'sni' || name.startsWith('dns'))?.value
}

/** The transports that the host cannot dial. */
export function listExcludedTransports({ transportManager }: NodeManagerComponents): TransportName[] {
  if (transportManager === undefined) return []
  return EXCLUDABLE_TRANSPORTS.filter(
    name =>
      transportManager.dialTransportForMultiaddr(multiaddr(SAMPLE_ADDRESSES[name])) === undefined ||
      (name === 'ws' && !allowsPlainWebSockets())
  )
}

/** Takes one address of each transport in turn, so that a prefix of the result omits no transport. */
export function interleaveTransports(addresses: readonly Multiaddr[]): Multiaddr[] {
  return [...Map.groupBy(addresses, getTransportName).values()]
    .flatMap(group => group.map((address, rank) => ({ address, rank })))
    .sort((a, b) => a.rank - b.rank)
    .map(({ address }) => address)
}
