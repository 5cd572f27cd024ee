/**
 * @packageDocumentation
 *
 * Test fixtures for a network: ports in memory, loopback hosts, a simulator, a proxy and process clusters.
 *
 * @example
 *
 * ```ts
 * const [a, b] = await Promise.all([1, 2].map(async () => {
 *   return loopbackHost(chainmesh({ chain: new MemoryChain(), mempool: new MemoryPool() }))
 * }))
 * await connect(a, b)
 * ```
 */
export * from './bad-peers/bad-peer.js'
export * as misbehave from './bad-peers/misbehave.js'
export * from './cluster/index.js'
export * from './conformance/index.js'
export * from './loopback-host.js'
export * from './manual-clock.js'
export * from './memory-ports.js'
export type { DirectionShape } from './proxy/link-shaper.js'
export * from './proxy/proxy.js'
export * from './proxy/shared-link.js'
export * from './random.js'
export type { SimulatedConnection, SimulatedStream } from './simulator/connection.js'
export type { HostEnvironment, SimulatedHostInit, SimulatedHost } from './simulator/host.js'
export type { DialRecord } from './simulator/simulated-network.js'
export { simulate, type Simulation } from './simulator/simulation.js'
export * from './simulator/virtual-clock.js'
