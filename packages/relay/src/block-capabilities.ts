import type { Chain, Peers } from '@chainmesh/core'
import type { Source } from '@chainmesh/intake'

/** The node runs `block-chunks`. */
export const CHUNKS_CAPABILITY = 'block-chunks'

/** The node's chain has `precheckBlock`, so it takes a block that its sender has not executed. */
export const PRECHECK_CAPABILITY = 'block-precheck'

/** The node's chain has `verifyManifest`, so it takes chunks of a block that its sender does not have in full. */
export const MANIFESTS_CAPABILITY = 'block-manifests'

/** How far the local node has validated a block that it forwards. */
export type BlockStage = 'prechecked' | 'accepted'

export function addBlockCapabilities(peers: Peers, chain: Chain): void {
  peers.addCapability(CHUNKS_CAPABILITY)
  if (chain.precheckBlock !== undefined) peers.addCapability(PRECHECK_CAPABILITY)
  if (chain.verifyManifest !== undefined) peers.addCapability(MANIFESTS_CAPABILITY)
}

/** A peer with `PRECHECK_CAPABILITY` also forwards blocks that it has not executed. */
export function getRelaySource(peers: Peers, peer: string): Source {
  return peers.supports(peer, PRECHECK_CAPABILITY) ? { via: 'relay', peer, proof: 'precheck' } : { via: 'relay', peer }
}

/** Whether a peer with these capabilities takes a block at this stage. */
export function takesStage(capabilities: ReadonlySet<string>, stage: BlockStage | undefined): boolean {
  return stage === 'accepted' || (stage === 'prechecked' && capabilities.has(PRECHECK_CAPABILITY))
}
