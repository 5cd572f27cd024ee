import type { SyncPeer } from './sync-peer.js'

// The local chain counts as advancing, and a peer as a source of blocks, for this long after a block.
const RECENT_BLOCK_MS = 60_000

export interface HeadHistory {
  /** When the local head last became heavier. */
  advancedAt: number
  /** When the local chain last accepted a block from any peer, which is recorded after the advance that it causes. */
  suppliedAt: number
}

/** The aggregate of the peers' claims. */
export interface ClaimEvaluation {
  /** The height that most credible peers claim at least, if they are ahead of the local head. */
  majorityHeight: number | undefined
  /** Whether the local head is advancing, and a peer is not ahead of it. Unproven claims then mean little. */
  isLocalHeadConfirmed: boolean
  /** The lowest claim, if several peers all claim to be ahead of a local head that is not advancing. */
  unanimousHeight: number | undefined
}

/**
 * Weighs the claims by their number. A peer whose claims have failed has no vote. A single peer outvotes no one, and is
 * ignored while the local head advances by the node's own blocks.
 */
export function evaluateClaims(
  peers: SyncPeer[],
  { advancedAt, suppliedAt }: HeadHistory,
  now: number
): ClaimEvaluation {
  const isAdvancing = now - advancedAt < RECENT_BLOCK_MS
  const aheadPeers = peers.filter(peer => peer.isAhead(now))
  const opponentCount = peers.length - aheadPeers.length
  const supporters = aheadPeers.filter(({ isCredible }) => isCredible).sort((a, b) => b.head.height - a.head.height)
  const isIgnored =
    supporters.length === 1 &&
    !supporters[0]!.hasProvenConflict &&
    isAdvancing &&
    advancedAt > suppliedAt &&
    now - supporters[0]!.suppliedAt >= RECENT_BLOCK_MS
  const medianIndex = Math.floor((supporters.length + opponentCount) / 2)
  const isUnanimous = opponentCount === 0 && aheadPeers.length > 1 && !isAdvancing
  return {
    majorityHeight: isIgnored ? undefined : supporters[medianIndex]?.head.height,
    isLocalHeadConfirmed: isAdvancing && opponentCount > 0,
    unanimousHeight: isUnanimous ? Math.min(...aheadPeers.map(({ head }) => head.height)) : undefined
  }
}
