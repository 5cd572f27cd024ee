/**
 * @packageDocumentation
 *
 * Bridges raw transactions and blocks between Chainmesh and two topics of a gossipsub network, in both directions, so
 * that a chain can migrate one node at a time. The bridge creates its own gossipsub, which is loaded only when it
 * starts.
 *
 * @example
 *
 * ```ts
 * const node = await createNode({
 *   chain,
 *   mempool,
 *   services: { gossipBridge: gossipBridge({ topics: { txs: 'my-txs', blocks: 'my-blocks' }, peers: [address] }) }
 * })
 * ```
 */
import { GossipBridgeService } from './bridge-service.js'
import { resolveBridgeSettings } from './settings.js'
import type { GossipBridge, GossipBridgeComponents, GossipBridgeInit } from './types.js'

export type {
  GossipBridge,
  GossipBridgeComponents,
  GossipBridgeEvents,
  GossipBridgeInit,
  GossipCounts,
  GossipTopics
} from './types.js'

/** Throws `BAD_OPTION` or `BAD_MULTIADDR`. */
export function gossipBridge(init: GossipBridgeInit = {}): (components: GossipBridgeComponents) => GossipBridge {
  const settings = resolveBridgeSettings(init)
  return components => new GossipBridgeService(components, settings)
}
