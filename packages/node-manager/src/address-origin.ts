import { tryGetNetConfig } from '@libp2p/utils'
import { CODE_P2P_CIRCUIT } from '@multiformats/multiaddr'
import ipaddr from 'ipaddr.js'
import { findWebSocketHostname } from './discovery/transports.js'
import type { Multiaddr } from '@multiformats/multiaddr'

const LOCAL_RANGES = new Set(['loopback', 'private', 'uniqueLocal', 'linkLocal', 'carrierGradeNat'])
const LOCAL_TRANSPORTS = new Set(['unix', 'memory'])

/** A node's network location, for limits and bans. Unlike peer ids, public IP addresses are costly to obtain. */
export interface AddressOrigin {
  /** On this machine or a private network, where no limit or ban applies by address. */
  isLocal: boolean
  /** The allocation of one subscriber: an IPv4 address or an IPv6 /64. */
  address?: string
  /** The allocation of one provider: an IPv4 /16 or an IPv6 /32. */
  subnet?: string
}

export const LOCAL_ORIGIN: AddressOrigin = { isLocal: true }

export function getOrigin(multiaddr: Multiaddr): AddressOrigin {
  const components = multiaddr.getComponents()
  const hostname = findWebSocketHostname(multiaddr)?.toLowerCase()
  const origin = getHostOrigin(hostname ?? tryGetNetConfig(multiaddr)?.host, components[0]?.name ?? '')
  // A WebSocket is dialled by name, so its IP address stays unknown. Subdomains are free, and a domain is not.
  if (hostname !== undefined && origin.subnet === hostname)
    origin.subnet = hostname.split('.').filter(Boolean).slice(-2).join('.')
  // A relayed connection reveals only the relay's address, which unrelated peers share.
  return components.some(({ code }) => code === CODE_P2P_CIRCUIT)
    ? { isLocal: false, subnet: origin.subnet ?? 'relayed' }
    : origin
}

export function isLocalIp(ip: string): boolean {
  return LOCAL_RANGES.has(ipaddr.process(ip).range())
}

function getHostOrigin(host: string | undefined, transport: string): AddressOrigin {
  if (host === undefined) return LOCAL_TRANSPORTS.has(transport) ? LOCAL_ORIGIN : { isLocal: false, subnet: transport }
  if (!ipaddr.isValid(host))
    return host === 'localhost' ? LOCAL_ORIGIN : { isLocal: false, address: host, subnet: host }
  if (isLocalIp(host)) return LOCAL_ORIGIN
  const ip = ipaddr.process(host)
  if (ip instanceof ipaddr.IPv4)
    return { isLocal: false, address: ip.toString(), subnet: `${ip.octets.slice(0, 2).join('.')}.0.0/16` }
  const formatPrefix = (bits: number): string =>
    `${ipaddr.IPv6.networkAddressFromCIDR(`${ip.toString()}/${bits}`).toString()}/${bits}`
  return { isLocal: false, address: formatPrefix(64), subnet: formatPrefix(32) }
}

/** Whether `multiaddr` starts with a public unicast IP address: not a private, reserved or translated one. */
export function isPublicAddress(multiaddr: Multiaddr): boolean {
  const config = tryGetNetConfig(multiaddr)
  return (
    (config?.type === 'ip4' || config?.type === 'ip6') &&
    ipaddr.isValid(config.host) &&
    ipaddr.process(config.host).range() === 'unicast'
  )
}

/** A node's bucket in a `BucketedPeerTable`: its subnet, or its peer id if it is local. */
export function getBucketKey(peer: string, origin: AddressOrigin): string {
  return origin.subnet ?? peer
}
