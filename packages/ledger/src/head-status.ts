/** Compares the local head with the wall time and with the peers' claims. */
import { decodeHeader } from './block.js'
import type { Schedule } from './schedule.js'
import type { Head } from '@chainmesh/core'
import type { NodeManager } from '@chainmesh/node-manager'
import type { NodeState } from '@chainmesh/node-state'
import type { StoreChain } from '@chainmesh/store'

// Above the allowed clock skew of a block, plus its propagation time.
const MIN_STALE_AGE_MS = 2000

// A node that lost its peers more recently has missed too few blocks to count as behind.
const MIN_ISOLATED_AGE_MS = 60_000

export interface PeerServices {
  nodeManager: Pick<NodeManager, 'list' | 'getDiscoveryStatus'>
  intake: { nodeState: Pick<NodeState, 'get'> }
}

export interface ScheduledChain {
  readonly chain: StoreChain
  readonly schedule: Schedule
}

export interface HeadStatus {
  head: Head
  /** The claims of the peers that have a chain. */
  peerHeads: Head[]
  /** The claims that are heavier than the local head. */
  heavierHeads: Head[]
}

export function getHeadStatus(chain: StoreChain, { nodeManager }: PeerServices): HeadStatus {
  const head = chain.status()
  const peerHeads = nodeManager.list().flatMap(peer => peer.head ?? [])
  return { head, peerHeads, heavierHeads: peerHeads.filter(({ weight }) => weight > head.weight) }
}

/** Whether the head is older than `minAgeMs`, and than two slots of every authority. The genesis always is. */
export function isHeadStale(
  { chain, schedule }: ScheduledChain,
  now: number,
  minAgeMs: number = MIN_STALE_AGE_MS
): boolean {
  const slot = decodeHeader(chain.get(chain.status().hash)!)?.slot ?? 0
  return now - schedule.getStartTime(slot) > Math.max(minAgeMs, 2 * schedule.authorities.length * schedule.intervalMs)
}

export function describeLag({ head, heavierHeads }: HeadStatus): string {
  const peerHeight = Math.max(...heavierHeads.map(({ height }) => height))
  return `its head is at height ${head.height}, and its peers are at height ${peerHeight}`
}

/**
 * Returns the reason why the node's nonces and balances may be stale, if any. Only a stale head can be behind, so no
 * claim affects a node that is following the chain.
 */
export function findBehindReason(ledger: ScheduledChain, services: PeerServices, now: number): string | undefined {
  const status = getHeadStatus(ledger.chain, services)
  const { head, peerHeads, heavierHeads } = status
  const { state, reason, syncing } = services.intake.nodeState.get()
  // A slow clock makes a stale head look fresh.
  if (state === 'behind') return reason
  if (peerHeads.length > 0) {
    const hasHeavierPeers = heavierHeads.length > (syncing ? 0 : peerHeads.length / 2)
    return hasHeavierPeers && isHeadStale(ledger, now) ? describeLag(status) : undefined
  }
  const { isBootstrapUnreached, knownNodeCount } = services.nodeManager.getDiscoveryStatus()
  const isIsolated = (isBootstrapUnreached || knownNodeCount > 0) && isHeadStale(ledger, now, MIN_ISOLATED_AGE_MS)
  return isIsolated ? `its head, at height ${head.height}, is old, and it has not reached any peer` : undefined
}
