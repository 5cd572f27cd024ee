import { LRUCache } from 'lru-cache'

// Honest peers with newer rules all send the same block: the first that the local rules reject. The other entries let
// that one outlast the blocks of malicious peers.
const MAX_TRACKED_BLOCKS = 32

// Far above the default of `maxPeers`. Any further sender is banned.
const MAX_SENDERS = 1024

/** The peers that sent one invalid block, when they became a majority. */
export interface InvalidBlockMajority {
  senders: string[]
  peerCount: number
}

/**
 * Detects that the local rules may be outdated: most peers have sent the same invalid block, and no peer has supplied a
 * valid one since.
 */
export class RulesMismatchDetector {
  /** The senders of each invalid block, by the block's key. */
  readonly #sendersByBlock = new LRUCache<string, Set<string>>({ max: MAX_TRACKED_BLOCKS })
  /** While the rules are suspect, the peers that would otherwise be banned. */
  #exemptPeers: Set<string> | undefined

  /** Returns the majority if this sender completes it, which starts the suspicion. */
  recordInvalidBlock(key: string, peer: string, connectedPeers: string[]): InvalidBlockMajority | undefined {
    if (this.#exemptPeers !== undefined) return undefined
    const senders = this.#sendersByBlock.get(key) ?? new Set<string>()
    this.#sendersByBlock.set(key, senders)
    if (senders.size < MAX_SENDERS) senders.add(peer)
    const peerCount = senders.union(new Set(connectedPeers)).size
    if (senders.size < 2 || 2 * senders.size <= peerCount) return undefined
    this.#exemptPeers = senders
    return { senders: [...senders], peerCount }
  }

  /** Returns whether the sender of an invalid item is exempt. A peer with newer rules is ahead of the local head. */
  tryExemptPeer(peer: string, isPeerAhead: boolean): boolean {
    if (isPeerAhead && (this.#exemptPeers?.size ?? Infinity) < MAX_SENDERS) this.#exemptPeers!.add(peer)
    return this.#exemptPeers?.has(peer) === true
  }

  /** A peer's block was accepted, so the chain continues under the local rules. Returns the peers to ban now. */
  recordProgress(): string[] {
    const exemptPeers = [...(this.#exemptPeers ?? [])]
    if (this.#sendersByBlock.size > 0) this.#sendersByBlock.clear()
    this.#exemptPeers = undefined
    return exemptPeers
  }
}
