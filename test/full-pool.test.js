/** A node whose pool is smaller than its peers' fetches little that it cannot take, and resumes when it can. */
import { ACCEPTED, refused } from '@chainmesh/core'
import { makeBlock, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { createBlock, GENESIS } from '../packages/store/test/fixtures/chains.js'
import { addStoreNode, addTxNode, createTxs, getPenalties, hasTxs, runSimulated } from './support/tx-nodes.js'

const createTransfers = (prefix, txCount, fee) =>
  Array.from({ length: txCount }, (_, index) => Buffer.from(`${prefix}${1000 + index} 0 1 ${fee}`))

async function addSmallPoolNode(simulation, limit) {
  const source = await addTxNode(simulation)
  source.mempool.add(createTxs('tx', 5000))
  const judge = (_, { size }) => (size < limit.txCount ? ACCEPTED : refused('MEMPOOL_FULL', 'try again later'))
  return addTxNode(simulation, { peers: [source], mempool: new MemoryPool({ judge }) })
}

test(
  'a full pool stops fetching, and resumes as soon as transactions leave it',
  runSimulated,
  async (t, simulation) => {
    const limit = { txCount: 200 }
    const { mempool, mempoolSync } = await addSmallPoolNode(simulation, limit)
    await simulation.run(1800_000)
    t.true(mempoolSync.counts.fetched < 600, `${mempoolSync.counts.fetched} were fetched`)
    mempool.remove(mempool.ids().take(150).toArray())
    await simulation.until(() => mempool.size === 200, 2500)
    t.true(mempoolSync.counts.fetched < 1000, `${mempoolSync.counts.fetched} were fetched`)
  }
)

test(
  'a pool whose capacity grows without an event is refilled after the next probe',
  runSimulated,
  async (t, simulation) => {
    const limit = { txCount: 200 }
    const { mempool } = await addSmallPoolNode(simulation, limit)
    await simulation.run(1800_000)
    limit.txCount = Infinity
    await simulation.until(() => mempool.size > 4500, 65_000)
    await t.notThrowsAsync(simulation.until(() => mempool.size === 5000, 120_000))
  }
)

test("the store's full pool is sent only what outranks its contents", runSimulated, async (t, simulation) => {
  const source = await addStoreNode(t, simulation)
  const node = await addStoreNode(t, simulation, { peers: [source], pool: { maxBytes: 82_000 } })
  const getBodyCount = () => node.txRelay.counts.bodies + node.mempoolSync.counts.fetched
  await simulation.run(3000)
  const pooledTxs = createTransfers('a', 100, 5)
  void source.txRelay.publish(pooledTxs)
  await simulation.run(1000)
  const [cheapTxs, valuableTxs] = [createTransfers('b', 2000, 5), createTransfers('c', 10, 6)]
  void source.txRelay.publish([...cheapTxs, ...valuableTxs])
  await simulation.until(() => hasTxs(node, valuableTxs), 1000)
  await simulation.run(600_000)
  t.deepEqual([node.mempool.size, getBodyCount()], [100, 110])

  const replacement = Buffer.from('a1000 0 1 6')
  void source.txRelay.publish([replacement])
  await simulation.until(() => hasTxs(node, [replacement]), 1000)

  await node.chain.import([createBlock(GENESIS, ...node.mempool.select().map(String))])
  await simulation.until(() => node.mempool.size === 100, 5000)
  t.deepEqual(getPenalties([source, node]), [])
})

test('a refusal that a new block ends is retried without its long back-off', runSimulated, async (t, simulation) => {
  const source = await addTxNode(simulation, { without: ['txRelay'] })
  const txs = createTxs('unfunded', 300)
  source.mempool.add(txs)
  let isFunded = false
  const judge = () => (isFunded ? ACCEPTED : refused('INSUFFICIENT_BALANCE', 'no funds'))
  const node = await addTxNode(simulation, { peers: [source], mempool: new MemoryPool({ judge }) })
  await simulation.run(7200_000)
  isFunded = true
  void source.blockRelay.publish([makeBlock(source.chain.network)])
  await t.notThrowsAsync(simulation.until(() => hasTxs(node, txs), 35_000))
})
