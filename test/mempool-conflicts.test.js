// Two pools with conflicting transactions, neither of which replaces the other. Runs in virtual time.
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { toBytes } from '../packages/store/test/fixtures/chains.js'
import { addTxs, UTXO_RULES, getPooledTxs, createTempPool } from '../packages/store/test/fixtures/pools.js'
import { addNode } from './simulation/nodes.js'
import { getSyncCounts } from '../packages/mempool-sync/test/simulated-network.js'
import { getAllReportedPeers } from '../packages/relay/test/simulated-network.js'

const HOUR_MS = 3_600_000

test('conflicting transactions and their children are fetched again only after a conflict is removed', async t => {
  const [{ pool: firstPool }, { pool: secondPool }] = [
    await createTempPool(t, UTXO_RULES),
    await createTempPool(t, UTXO_RULES)
  ]
  await addTxs(firstPool, 'AB>a 100', 'a>b 1')
  await addTxs(secondPool, 'A>c 105', 'c>d 1')
  await simulate(1, async simulation => {
    const init = { latencyMs: 10, without: ['txRelay'] }
    const nodes = [await addNode(simulation, { ...init, mempool: firstPool })]
    nodes.push(await addNode(simulation, { ...init, mempool: secondPool, peers: [nodes[0]] }))
    await simulation.run(2 * HOUR_MS)
    t.deepEqual(
      nodes.map(node => getSyncCounts(node).fetched),
      [2, 2]
    )
    t.deepEqual([firstPool, secondPool].map(getPooledTxs), [
      ['AB>a 100', 'a>b 1'],
      ['A>c 105', 'c>d 1']
    ])

    await simulation.settle(firstPool.add([toBytes('B>e 200')]))
    await simulation.until(() => firstPool.size === 3 && secondPool.size === 3, HOUR_MS)
    t.deepEqual([firstPool, secondPool].map(getPooledTxs), Array(2).fill(['A>c 105', 'B>e 200', 'c>d 1']))
    t.deepEqual(getAllReportedPeers(nodes), [])
  })
})
