import { LRUCache } from 'lru-cache'
import type { Libp2p, PeerId } from '@libp2p/interface'

/**
 * Equals the node manager's limit on stats of disconnected peers. Its address book does not depend on these entries.
 */
const MAX_STORED_PEERS = 1024

/**
 * libp2p's peer store expires an entry only when it is read, so it grows without bound. This deletes the least recently
 * updated entries, except for connected and tagged peers.
 */
export function limitPeerStore(host: Pick<Libp2p, 'addEventListener' | 'getConnections' | 'peerStore'>): void {
  const deleteIfUnused = async (peer: PeerId): Promise<void> => {
    const { tags } = await host.peerStore.get(peer)
    if (tags.size === 0 && host.getConnections(peer).length === 0) await host.peerStore.delete(peer)
  }
  const recentPeers = new LRUCache<string, PeerId>({
    max: MAX_STORED_PEERS,
    // `peerStore.get` rejects if the entry is already deleted.
    dispose: (peer, _key, reason) => {
      if (reason === 'evict') deleteIfUnused(peer).catch(() => {})
    }
  })
  const touchPeer = (peer: PeerId): void => {
    recentPeers.set(peer.toString(), peer)
  }
  host.addEventListener('peer:disconnect', ({ detail }) => {
    touchPeer(detail)
  })
  // A failed dial also creates an entry.
  host.addEventListener('peer:update', ({ detail }) => {
    touchPeer(detail.peer.id)
  })
}
