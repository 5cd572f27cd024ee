/** Simulated nodes for tests of transaction propagation, with any limits, pools and further services. */
import { chainmesh } from '@chainmesh/node/plugins'
import { createMempool } from '@chainmesh/store'
import { MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { openTempChain } from '../../packages/store/test/fixtures/chains.js'
import { createAccountRules } from '../../packages/store/test/fixtures/pools.js'
import { watchReports } from '../simulation/nodes.js'

export const runSimulated = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))

export const createTxs = (label, txCount, byteLength = 0) =>
  Array.from({ length: txCount }, (_, index) => Buffer.from(`${label} ${index} `.padEnd(byteLength, '.')))

export const hasTxs = ({ mempool }, txs) => mempool.size >= txs.length && txs.every(tx => mempool.has(mempool.id(tx)))

export const getPenalties = nodes => nodes.flatMap(({ penalties }) => penalties)

/** Adds a node that dials only `peers`. It records its `penalties`, and counts the pool's `admissions`. */
export async function addTxNode(simulation, options = {}) {
  const { chain = new MemoryChain(), mempool = new MemoryPool({ chain }), peers = [], ...otherOptions } = options
  const { without = [], services, latencyMs = 10, ...init } = otherOptions
  const node = { chain, mempool, penalties: [], admissions: 0 }
  mempool.on('added', txs => (node.admissions += txs.length))
  const bootstrap = peers.map(({ address }) => address)
  const host = await simulation.addHost({
    latencyMs,
    bytesPerSecond: 1e8,
    services: environment => {
      const plugins = chainmesh({ ...init, chain, mempool, bootstrap, nodeManager: { minPeers: 0, ...environment } })
      for (const name of without) delete plugins[name]
      return { ...plugins, ...services }
    }
  })
  watchReports(host.services.nodeManager, report => {
    if (['timeout', 'error', 'invalid'].includes(report.type)) node.penalties.push(report.reason)
  })
  return Object.assign(node, host.services, { host, id: host.id, address: host.address })
}

/** Adds a node with the store's chain and pool. A transfer is `sender nonce cost fee`. */
export async function addStoreNode(t, simulation, { pool, ...options } = {}) {
  const rules = createAccountRules(1e9)
  const chain = await openTempChain(t, { rules: rules.chain })
  return addTxNode(simulation, { ...options, chain, mempool: createMempool({ chain, rules: rules.pool, ...pool }) })
}
