import { equalBytes } from '@chainmesh/core'
import type { BanEvidence } from '@chainmesh/core'

// Every save of the peers file rewrites the evidence, so it is limited to a few typical blocks.
const MAX_ITEM_BYTES = 2 * 1024 * 1024
const MAX_TOTAL_BYTES = 4 * 1024 * 1024

// Above the default `maxPeers`, so that a node that has banned all of its peers can lift every ban.
const MAX_ITEMS = 256
const MAX_PEERS_PER_ITEM = 256

export interface EvidenceItem extends BanEvidence {
  /** The peers that were banned for the item. */
  peers: string[]
}

/** The items that caused bans, with one copy of equal bytes. */
export class BanEvidenceStore {
  /** Ordered by the time of the last report. */
  #items: EvidenceItem[] = []

  /** Ignores an item that is too large. At capacity, evicts the oldest of the items with the fewest senders. */
  add(peer: string, { kind, bytes }: BanEvidence): void {
    if (bytes.byteLength > MAX_ITEM_BYTES) return
    const item = this.#items.find(other => other.kind === kind && equalBytes(other.bytes, bytes)) ?? {
      kind,
      bytes: new Uint8Array(bytes),
      peers: []
    }
    this.delete(peer)
    item.peers = [...item.peers, peer].slice(-MAX_PEERS_PER_ITEM)
    this.#items = [...this.#items.filter(other => other !== item), item]
    const getTotalBytes = (): number => this.#items.reduce((sum, other) => sum + other.bytes.byteLength, 0)
    while (this.#items.length > MAX_ITEMS || getTotalBytes() > MAX_TOTAL_BYTES) {
      const evictedItem = this.#items.reduce((a, b) => (b.peers.length < a.peers.length ? b : a))
      this.#items = this.#items.filter(other => other !== evictedItem)
    }
  }

  delete(peer: string): void {
    this.retainPeers(otherPeer => otherPeer !== peer)
  }

  /** Deletes the other peers' evidence, and returns what remains. */
  retainPeers(shouldRetain: (peer: string) => boolean): readonly EvidenceItem[] {
    for (const item of this.#items) item.peers = item.peers.filter(shouldRetain)
    return (this.#items = this.#items.filter(({ peers }) => peers.length > 0))
  }
}
