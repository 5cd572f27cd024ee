import { blockSync } from '@chainmesh/block-sync'
import { equalBytes, requestResponse } from '@chainmesh/core'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { blockRelay } from '@chainmesh/relay'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { disableCapabilities } from '../../../test/simulation/nodes.js'

/** The latency between any two hosts. */
export const ONE_WAY_MS = 100

/**
 * Adds a simulated node that relays blocks but no transactions, so its pool contains only `pooled`. `partsHandler`
 * replaces its `block-parts` handler, and `sync` enables block sync. `accepted` lists its accepted blocks.
 */
export async function addNode(
  simulation,
  {
    chain = new MemoryChain(),
    mempool = new MemoryPool(),
    pooled = [],
    peers = [],
    partsHandler,
    sync,
    settings,
    hasCapabilities = true,
    services,
    ...host
  } = {}
) {
  mempool?.add(pooled)
  if (mempool)
    chain.on('head', ({ connected }) => {
      mempool.remove(connected.flatMap(({ txs }) => txs.map(tx => mempool.id(tx))))
    })
  const node = await simulation.addHost({
    latencyMs: ONE_WAY_MS / 2,
    bytesPerSecond: 1e9,
    ...host,
    services: environment => ({
      nodeManager: nodeManager({
        ...environment,
        chain,
        minPeers: peers.length,
        bootstrap: peers.map(({ address }) => address)
      }),
      ...(!hasCapabilities && { disableCapabilities }),
      intake: intake({ chain, mempool: mempool ?? undefined }),
      blockRelay: blockRelay(settings),
      ...services,
      ...(partsHandler && { parts: requestResponse({ name: 'block-parts', handler: partsHandler }) }),
      ...(sync && { blockSync: blockSync(sync) })
    })
  })
  const acceptedBlocks = []
  node.services.blockRelay.on('accepted', arrivals => acceptedBlocks.push(...arrivals.map(({ item }) => item)))
  await simulation.until(() => node.services.nodeManager.list().length >= peers.length)
  await simulation.run(2000)
  return Object.assign(node, {
    chain,
    mempool,
    accepted: acceptedBlocks,
    reports: recordReports(node.services.nodeManager)
  })
}

/** Records the faults that services report from now on, as `[peer, type]`. */
export function recordReports(peers) {
  const reports = []
  const originalReport = peers.report.bind(peers)
  peers.report = (peer, peerReport) => {
    if (['timeout', 'error', 'invalid'].includes(peerReport.type)) reports.push([peer, peerReport.type])
    originalReport(peer, peerReport)
  }
  return reports
}

/** Publishes `block` at `sender`, and runs until `receiver` has accepted it. `bytes` counts both directions. */
export async function relayBlock(simulation, sender, receiver, block) {
  const getLinkBytes = () => receiver.up.bytes + receiver.down.bytes
  const [startedAt, bytesBefore] = [simulation.clock.now(), getLinkBytes()]
  void sender.services.blockRelay.publish([block])
  await simulation.until(() => receiver.accepted.some(item => equalBytes(item, block)), 60_000)
  const elapsedMs = simulation.clock.now() - startedAt
  return { elapsedMs, extraRoundTrips: Math.round(elapsedMs / ONE_WAY_MS - 1) / 2, bytes: getLinkBytes() - bytesBefore }
}
