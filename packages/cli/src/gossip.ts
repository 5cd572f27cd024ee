import { sha256 } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { getPeerLists, splitList } from './peer-lists.js'
import type { PeerListOptions } from './peer-lists.js'

export interface GossipOptions {
  gossip?: boolean
  gossipPeer?: string[]
  gossipTxTopic?: string
  gossipBlockTopic?: string
  gossipUnsigned?: boolean
  gossipContentIds?: boolean
}

/** Returns `undefined` unless a `--gossip*` option enables the bridge. */
export function createGossipBridge(
  options: GossipOptions & PeerListOptions
): ReturnType<typeof gossipBridge> | undefined {
  const hasGossipOption = Object.entries(options).some(([name, value]) => name.startsWith('gossip') && value !== false)
  if (!(options.gossip ?? hasGossipOption)) return undefined
  const { allowedPeers } = getPeerLists(options)
  // `--allow-peer` also restricts gossipsub peers.
  const allowedIds = (allowedPeers ?? []).map(peer => String(peer).split('/').at(-1)!)
  return gossipBridge({
    topics: { txs: options.gossipTxTopic, blocks: options.gossipBlockTopic },
    signaturePolicy: options.gossipUnsigned === true ? 'StrictNoSign' : 'StrictSign',
    messageId: options.gossipContentIds === true ? ({ data }) => sha256(data) : undefined,
    peers: [...(splitList(options.gossipPeer) ?? []), ...allowedIds],
    maxPeers: allowedPeers === undefined ? undefined : 0
  })
}
