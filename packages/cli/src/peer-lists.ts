import type { NodeManagerInit } from '@chainmesh/node-manager'

export interface PeerListOptions {
  trustedPeer?: string[]
  privatePeer?: string[]
  allowPeer?: string[]
}

export function splitList(values: string[] | undefined): string[] | undefined {
  return values?.flatMap(value => value.split(','))
}

export function getPeerLists(
  options: PeerListOptions
): Pick<NodeManagerInit, 'trustedPeers' | 'privatePeers' | 'allowedPeers'> {
  return {
    trustedPeers: splitList(options.trustedPeer),
    privatePeers: splitList(options.privatePeer),
    allowedPeers: splitList(options.allowPeer)
  }
}
