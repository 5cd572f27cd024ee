import { BlockList, isIPv6 } from 'node:net'
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { multiaddr } from '@multiformats/multiaddr'
import { DNSADDR, TCP, WebSockets, WebSocketsSecure } from '@multiformats/multiaddr-matcher'
import type { ExtraLibp2pOptions } from './libp2p-options.js'
import type { Multiaddr } from '@multiformats/multiaddr'

const LOOPBACK = new BlockList()
LOOPBACK.addSubnet('127.0.0.0', 8)
LOOPBACK.addAddress('::1', 'ipv6')

export function isLoopback(host: string): boolean {
  return host.toLowerCase() === 'localhost' || LOOPBACK.check(host, isIPv6(host) ? 'ipv6' : 'ipv4')
}

/** Throws `BAD_MULTIADDR` for an address that is neither TCP nor a WebSocket, unless `libp2p` adds a transport. */
export function parseAddresses(
  optionName: 'listen' | 'announce' | 'bootstrap',
  addresses: ReadonlyArray<string | Multiaddr>,
  libp2p?: ExtraLibp2pOptions
): Multiaddr[] {
  if (!Array.isArray(addresses))
    throw new ChainmeshError(
      'BAD_OPTION',
      `${optionName} must be an array of multiaddrs, not "${printable(String(addresses))}"`
    )
  return addresses.map(entry => {
    const text = String(entry).trim()
    try {
      const address = multiaddr(text)
      if ([TCP, WebSockets, WebSocketsSecure].some(matcher => matcher.exactMatch(address))) return address
      if (optionName !== 'listen' && DNSADDR.matches(address)) return address
      if (text !== '' && (libp2p?.transports?.length ?? 0) > 0) return address
      throw new Error('expected a host and a TCP port, and then nothing, /ws or /tls/ws')
    } catch (cause) {
      const example = /^wss?:/i.test(text) ? '/dns4/node.example.org/tcp/443/tls/ws' : '/ip4/127.0.0.1/tcp/4001'
      const message = `the ${optionName} address "${printable(text)}" is not a multiaddr like ${example}`
      throw new ChainmeshError('BAD_MULTIADDR', `${message}: ${printable(asError(cause).message)}`, { cause })
    }
  })
}

/** `detail` is the system's message, such as "listen EADDRINUSE: address already in use". */
export function createListenError(address: string, detail: string, cause: unknown): ChainmeshError {
  const prefix = `cannot listen on ${printable(address)}`
  return detail.includes('EADDRINUSE')
    ? new ChainmeshError('ADDRESS_IN_USE', `${prefix}: the port is already in use`, { cause })
    : new ChainmeshError('CANNOT_LISTEN', `${prefix}: ${printable(detail)}`, { cause })
}
