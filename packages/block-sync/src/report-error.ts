import { asError, hasCode } from '@chainmesh/core'
import type { Peers } from '@chainmesh/core'

/** Reports a request that got no reply. This only lowers the peer's rank. The exchange has already reported a violation. */
export function reportFailedRequest(peers: Peers, peer: string, error: unknown): void {
  if (peers.get(peer) === undefined || hasCode(error, 'PROTOCOL_VIOLATION')) return
  const reason = `block-sync: ${asError(error).message}`
  peers.report(peer, hasCode(error, 'BUSY') ? { type: 'busy' } : { type: 'failure', reason })
}

/** Penalises a malformed or false reply. Any other error, such as a local port failure, is not penalised. */
export function reportBadReply(peers: Peers, peer: string, error: unknown): void {
  if (hasCode(error, 'WRONG_BLOCKS')) peers.report(peer, { type: 'invalid', reason: `block-sync: ${error.message}` })
  if (hasCode(error, 'PROTOCOL_VIOLATION'))
    peers.report(peer, { type: 'error', reason: `block-sync: ${error.message}` })
}
