import type { NodeStatus } from '../rpc/messages.js'
import type { Readiness } from './overview.js'

type ReadinessInput = Pick<NodeStatus, 'state' | 'syncing' | 'peers'>

/** Maps a full node's state to the response of `/ready`. That needs no token, so it omits `stateReason`, which may quote an exception. */
export function getReadiness(status: ReadinessInput, minReadyPeers: number): Readiness {
  const reason = findUnreadyReason(status, minReadyPeers)
  if (reason === undefined) return { ready: true }
  return { ready: false, reason, state: status.state }
}

function findUnreadyReason({ state, syncing, peers }: ReadinessInput, minReadyPeers: number): Readiness['reason'] {
  if (state === 'behind') return state
  if (state === 'syncing' || syncing) return 'syncing'
  // The state remains `no-peers` until the first peer's head has been compared.
  const peerCount = state === 'no-peers' ? 0 : peers
  if (peerCount < minReadyPeers) return 'too few peers'
  // With a `minReadyPeers` of 0, the node may be the whole network.
  if (peerCount === 0) return undefined
  return state === 'starting' || state === 'stalled' ? state : undefined
}
