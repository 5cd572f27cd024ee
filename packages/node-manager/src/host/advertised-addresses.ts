import type { NodeManagerComponents } from '../components.js'
import type { Multiaddr } from '@multiformats/multiaddr'

type FilteringAddressManager = NodeManagerComponents['addressManager'] & {
  /** The host's option of this name, which libp2p's interface omits. */
  announceFilter?(addresses: Multiaddr[]): Multiaddr[]
}

/**
 * The host's addresses, and the public listen addresses that libp2p withholds until AutoNAT has confirmed them. Those
 * are not confirmed here, as that would change what the application's identify and DHT announce. One that AutoNAT found
 * unreachable has an expiry time, and stays withheld.
 */
export function getAdvertisedAddresses(addressManager: FilteringAddressManager): Multiaddr[] {
  const untestedAddresses = (addressManager.getAddressesWithMetadata?.() ?? [])
    .filter(({ type, verified, expires }) => type === 'transport' && !verified && expires === 0)
    .map(({ multiaddr }) => multiaddr)
  if (untestedAddresses.length === 0) return addressManager.getAddresses()
  return [
    ...addressManager.getAddresses(),
    ...(addressManager.announceFilter?.(untestedAddresses) ?? untestedAddresses)
  ]
}
