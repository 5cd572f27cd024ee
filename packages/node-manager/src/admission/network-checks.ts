import { equalBytes } from '@chainmesh/core'

/** False for a bootstrap node, as seen by a node that has a network: services never request data from it. */
export function isFullPeer(localNetwork: Uint8Array | undefined, remoteNetwork: Uint8Array | undefined): boolean {
  return localNetwork === undefined || remoteNetwork !== undefined
}

export function isOtherNetwork(localNetwork: Uint8Array | undefined, remoteNetwork: Uint8Array | undefined): boolean {
  return localNetwork !== undefined && remoteNetwork !== undefined && !equalBytes(localNetwork, remoteNetwork)
}
