/** Real processes. This entry point loads no libp2p, so a command that only starts others stays quick. */
export type { ClusterNode, ClusterNodeInit, NodeReady, NodeLocation } from './cluster-node.js'
export * from './cluster.js'
export * from './temporary-directory.js'
export * from './redis-server.js'
export * from './server-process.js'
