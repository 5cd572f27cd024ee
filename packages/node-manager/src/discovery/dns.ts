import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { multiaddr } from '@multiformats/multiaddr'
import { resolveTxtRecords } from '#platform'
import { getOrigin, isPublicAddress } from '../address-origin.js'
import { getPeerId } from './peer-records.js'
import { findWebSocketHostname, getTransportName, isWebSocketAddress } from './transports.js'
import type { TxtResolver } from '../components.js'
import type { Multiaddr } from '@multiformats/multiaddr'

// The dial timeout allows only a few addresses to be tried.
const MAX_IPS_PER_NAME = 8

// Every host of a bootstrap name is dialled at once, so this stays below the default `maxPeers`.
const MAX_HOSTS_PER_NAME = 32

// `/dnsaddr` records may name further `/dnsaddr` records, one per host. This also ends a cycle.
const MAX_TXT_QUERIES = 2 * MAX_HOSTS_PER_NAME

// The DNS record type.
const TXT = 16

/** Resolves a host name to its IP addresses. */
export type Lookup = (name: string) => Promise<string[]>

/** Matches plain TCP to a host name. */
function isDnsTcpAddress(address: Multiaddr): boolean {
  return /^dns[46]? tcp( p2p)?$/.test(
    address
      .getComponents()
      .map(({ name }) => name)
      .join(' ')
  )
}

/** Whether `address` is public, or can be resolved and filtered to public IP addresses before a dial. */
export function isVerifiablyPublic(address: Multiaddr): boolean {
  // The transport builds a URL, whose host is the expected one only for a well-formed address with a plain name.
  const hasWebSocket = address.getComponents().some(({ name }) => name === 'ws' || name === 'wss')
  if (hasWebSocket && !isWebSocketAddress(address)) return false
  const hostname = findWebSocketHostname(address)
  if (hostname !== undefined) return /^[\w.-]+$/.test(hostname) && !getOrigin(address).isLocal
  return isPublicAddress(address) || isDnsTcpAddress(address)
}

/**
 * Replaces host names with IP addresses, so that the limits apply to the address that is dialled. Throws if none
 * remains. A WebSocket's name is resolved only if it must not be private. Without `lookUpHost`, as in a browser, which
 * guards the local network itself, none is.
 */
export async function resolveHostnames(
  addresses: Multiaddr[],
  lookUpHost: Lookup | undefined,
  allowsPrivate: boolean
): Promise<Multiaddr[]> {
  let lookupError: Error | undefined
  const resolvedAddresses = await Promise.all(
    addresses.map(async address => {
      const [host, ...otherComponents] = address.getComponents()
      let hostname = allowsPrivate ? undefined : findWebSocketHostname(address)
      if (isDnsTcpAddress(address)) hostname = host!.value
      if (hostname === undefined || lookUpHost === undefined) return [address]
      const ips = await lookUpHost(hostname).catch((error: unknown) => {
        lookupError = asError(error)
        return []
      })
      const ipAddresses = ips.map(ip => multiaddr(`/ip${ip.includes(':') ? 6 : 4}/${ip}`))
      // TLS needs the name. If that later resolves to a private address, the certificate check ends the connection.
      if (getTransportName(address) === 'wss')
        return ips.length > 0 && ipAddresses.every(isPublicAddress) ? [address] : []
      return ipAddresses
        .filter(ip => host!.name === 'dns' || ip.toString().startsWith(`/ip${host!.name.at(-1)}`))
        .filter(ip => allowsPrivate || isPublicAddress(ip))
        .slice(0, MAX_IPS_PER_NAME)
        .map(ip => ip.encapsulate(multiaddr(otherComponents)))
    })
  )
  if (resolvedAddresses.flat().length > 0) return resolvedAddresses.flat()
  throw (
    lookupError ?? new ChainmeshError('BAD_MULTIADDR', `no diallable IP address for ${printable(addresses.join(', '))}`)
  )
}

/** Whether `address` is a name without a peer id, which may stand for several hosts. */
export function isSeedName(address: Multiaddr): boolean {
  return getPeerId(address) === undefined && (isDnsaddr(address) || isDnsTcpAddress(address))
}

function isDnsaddr(address: Multiaddr): boolean {
  return address.getComponents()[0]?.name === 'dnsaddr'
}

/** Resolves a seed name to the addresses of each of its hosts. Throws if there is none. */
export async function resolveSeedName(
  address: Multiaddr,
  lookUpHost: Lookup | undefined,
  dns: TxtResolver | undefined,
  signal: AbortSignal
): Promise<Multiaddr[][]> {
  if (isDnsaddr(address)) {
    const addresses = await resolveDnsaddr(address, dns, signal)
    return [...Map.groupBy(addresses, host => getPeerId(host) ?? host).values()].slice(0, MAX_HOSTS_PER_NAME)
  }
  // A dual-stack host has a record of each type, so the two lists are paired.
  const addresses = await resolveHostnames([address], lookUpHost, true)
  const families = [...Map.groupBy(addresses, ip => ip.getComponents()[0]!.name).values()]
  const hostCount = Math.max(...families.map(({ length }) => length))
  return Array.from({ length: hostCount }, (_, index) => families.flatMap(family => family[index] ?? []))
}

/** A record that does not parse, or a nested name that does not resolve, leaves the others usable. */
async function resolveDnsaddr(
  root: Multiaddr,
  dns: TxtResolver | undefined,
  signal: AbortSignal
): Promise<Multiaddr[]> {
  const queryTxt = async (name: string): Promise<string[]> =>
    dns === undefined
      ? resolveTxtRecords(name)
      : (await dns.query(name, { types: [TXT], signal })).Answer.map(({ data }) => data)
  const addresses: Multiaddr[] = []
  const visitedNames = new Set<string>()
  let lastError: Error | undefined
  const visitAddress = async (text: string): Promise<void> => {
    try {
      const address = multiaddr(text)
      if (!isDnsaddr(address)) return void addresses.push(address)
      const name = address.getComponents()[0]!.value!
      if (visitedNames.has(name) || visitedNames.size >= MAX_TXT_QUERIES || signal.aborted) return
      visitedNames.add(name)
      const records = await queryTxt(`_dnsaddr.${name}`)
      await Promise.all(records.flatMap(record => /dnsaddr=(\/[^"'\s]+)/.exec(record)?.[1] ?? []).map(visitAddress))
    } catch (error) {
      lastError = asError(error)
    }
  }
  await visitAddress(root.toString())
  if (addresses.length > 0) return addresses
  throw lastError ?? new ChainmeshError('BAD_MULTIADDR', `no dnsaddr record for ${printable(root.toString())}`)
}
