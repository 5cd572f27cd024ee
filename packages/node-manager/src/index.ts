/**
 * @packageDocumentation
 *
 * Discovers, admits, scores and replaces peers, and tracks their heads. Every other Chainmesh service selects,
 * reports and bans peers through it. Its only dependency on the host is `identify`.
 *
 * @example
 *
 * ```ts
 * const host = await createLibp2p({
 *   // ...transports, encryption and a muxer
 *   services: {
 *     identify: identify(),
 *     nodeManager: nodeManager({ chain, bootstrap: ['/ip4/127.0.0.1/tcp/4001'] })
 *   }
 * })
 * host.services.nodeManager.on('join', peer => { console.log(peer.id, 'claims height', peer.head?.height) })
 * host.services.nodeManager.on('turnedAway', ({ peer, by, reason }) => { console.log(peer, by, reason) })
 * ```
 */
import { NodeManagerService } from './node-manager-service.js'
import { resolveSettings } from './settings.js'
import type { NodeManagerComponents } from './components.js'
import type { NodeManager, NodeManagerInit } from './types.js'

export { fileStorage } from '#platform'
export type { Ban } from './admission/ban-list.js'
export type { NodeManagerComponents, PeerConnection } from './components.js'
export type { Drop, PeerRow, PeersDescription } from './peer-descriptions.js'
export type { Change } from './peer-stats.js'
export type { HelloInit } from './status/local-hello.js'
export type { PeerStorage } from './storage/peer-storage.js'
export type { DiscoveryStatus, NodeManager, NodeManagerEvents, NodeManagerInit } from './types.js'

/** Throws `BAD_OPTION` or `BAD_MULTIADDR`. */
export function nodeManager(init: NodeManagerInit = {}): (components: NodeManagerComponents) => NodeManager {
  const settings = resolveSettings(init)
  return components => new NodeManagerService(components, settings)
}
