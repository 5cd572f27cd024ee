import { getOrigin } from '../address-origin.js'
import { isVerifiablyPublic } from '../discovery/dns.js'
import { isWebSocketAddress } from '../discovery/transports.js'
import type { AddressOrigin } from '../address-origin.js'
import type { NodeManagerComponents, PeerConnection } from '../components.js'

/** It has no address to limit or ban, as all of a proxy's clients would share it. */
const PROXIED_ORIGIN: AddressOrigin = { isLocal: false }

/**
 * On a host that announces a public WebSocket address, a WebSocket from a local address may be a proxy's, for anyone.
 * Such a peer must neither learn private addresses nor make this host dial them.
 */
export function getConnectionOrigin(
  { remoteAddr, direction }: PeerConnection,
  { addressManager }: NodeManagerComponents
): AddressOrigin {
  const origin = getOrigin(remoteAddr)
  const mayBeProxied =
    origin.isLocal &&
    direction === 'inbound' &&
    isWebSocketAddress(remoteAddr) &&
    addressManager.getAddresses().some(address => isWebSocketAddress(address) && isVerifiablyPublic(address))
  return mayBeProxied ? PROXIED_ORIGIN : origin
}
