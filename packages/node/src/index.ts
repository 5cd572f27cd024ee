/**
 * @packageDocumentation
 *
 * A complete node in one call: a tuned libp2p host, every Chainmesh service, JSON-RPC, metrics and a status page. It is
 * independent of the chain, which it accesses through `chain` and `mempool`.
 *
 * `chainmesh/plugins` exports only `chainmesh()`, for your own host, and `chainmesh/rpc-client` exports a client.
 *
 * @example
 *
 * ```ts
 * const node = await createNode({
 *   chain,
 *   mempool,
 *   privateKey: await loadIdentity('data/identity.json'),
 *   peersFile: 'data/peers.json',
 *   listen: ['/ip4/0.0.0.0/tcp/4001'],
 *   bootstrap: ['/dns4/seed.example.org/tcp/4001'],
 *   rpc: { port: 8645 }
 * })
 * const [verdict] = await node.services.txRelay.publish([tx])
 * await node.stop()
 * ```
 */
export { isLoopback, parseAddresses } from './addresses.js'
export { createBootstrapNode, type BootstrapNode, type BootstrapNodeInit } from './bootstrap-node.js'
export { fetchGenesis, type FetchGenesisInit } from './fetch-genesis.js'
export type { HostInit, RunningHost } from './host.js'
export { loadIdentity } from './identity.js'
export type { ExtraLibp2pOptions } from './libp2p-options.js'
export type { Overview, Readiness, RecentBlock, Sample } from './monitoring/overview.js'
export { createNode } from './node.js'
export * from './plugins.js'
export type {
  BlockResult,
  ChainlessStatus,
  NodeStatus,
  StateFields,
  TxSendResult,
  TxStatusResult
} from './rpc/messages.js'
export { checkRpc } from './rpc/server.js'
export type { RpcInit } from './rpc/settings.js'
export { createStartupServer, type StartupServer, type StartupServerInit } from './startup-server.js'
export type { TlsInit } from './tls-files.js'
export type { ChainlessNode, ChainlessNodeInit, ChainmeshNode, NodeInit, NodeWithMempools, Outbox } from './types.js'
