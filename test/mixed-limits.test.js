/** Peers with different size limits exchange everything that fits, and blame nobody. */
import { ACCEPTED } from '@chainmesh/core'
import { relay } from '@chainmesh/relay'
import { makeBlock, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { addTxNode, createTxs, getPenalties, hasTxs, runSimulated } from './support/tx-nodes.js'

function createMixedTxs(limitBytes, oversizedBytes) {
  const fittingTxs = [...createTxs('small', 20, 100), ...createTxs('exact', 1, limitBytes)]
  const oversizedTxs = [...createTxs('just over', 1, limitBytes + 1), ...createTxs('large', 3, oversizedBytes)]
  return { fittingTxs, txs: fittingTxs.flatMap((tx, index) => [...oversizedTxs.slice(index, index + 1), tx]) }
}

for (const [limitBytes, oversizedBytes] of [
  [200, 10_000],
  [100_000, 2_000_000]
]) {
  for (const [protocol, without] of Object.entries({ relay: ['mempoolSync'], 'mempool sync': ['txRelay'] })) {
    test(
      `${protocol} sends a peer with a limit of ${limitBytes} bytes exactly what fits`,
      runSimulated,
      async (t, simulation) => {
        const { fittingTxs, txs } = createMixedTxs(limitBytes, oversizedBytes)
        const source = await addTxNode(simulation, { without, maxTxBytes: oversizedBytes })
        const node = await addTxNode(simulation, { without, maxTxBytes: limitBytes, peers: [source] })
        await simulation.run(3000)
        source.mempool.add(txs)
        await simulation.until(() => hasTxs(node, fittingTxs), 20_000)
        await simulation.run(3600_000)
        t.is(node.txRelay?.counts.bodies ?? node.mempoolSync.counts.fetched, fittingTxs.length)
        t.deepEqual(getPenalties([source, node]), [])
      }
    )
  }
}

for (const [form, isPooled] of Object.entries({ full: false, compact: true })) {
  test(`a ${form} block over a peer's limit is not offered to it`, runSimulated, async (t, simulation) => {
    const without = ['blockSync']
    const source = await addTxNode(simulation, { without })
    const node = await addTxNode(simulation, { without, maxBlockBytes: 50_000, peers: [source] })
    const txs = createTxs('tx', 100, 4000)
    await simulation.run(3000)
    if (isPooled) source.mempool.add(txs)
    await simulation.run(3000)
    const smallBlock = makeBlock(source.chain.network, { txs: txs.slice(0, 10) })
    void source.blockRelay.publish([smallBlock, makeBlock(source.chain.link(smallBlock).hash, { txs: txs.slice(10) })])
    await simulation.run(30_000)
    t.deepEqual([source.chain.status().height, node.chain.status().height, node.blockRelay.counts.bodies], [2, 1, 1])
    t.deepEqual(getPenalties([source, node]), [])
  })
}

test("a chain's own relay learns each peer's limit", runSimulated, async (t, simulation) => {
  const createServices = maxItemBytes => ({
    votes: relay({ name: 'votes', maxItemBytes, validate: votes => votes.map(() => ACCEPTED) })
  })
  const source = await addTxNode(simulation, { services: createServices(2_000_000) })
  const node = await addTxNode(simulation, { services: createServices(200), peers: [source] })
  await simulation.run(3000)
  const { fittingTxs, txs } = createMixedTxs(200, 2_000_000)
  void source.votes.publish(txs)
  await simulation.run(30_000)
  t.like(node.votes.counts, { forwarded: fittingTxs.length, bodies: fittingTxs.length })
  t.deepEqual(getPenalties([source, node]), [])
})

test(
  'a delivery probe pushes nothing over the limit of a peer without mempool sync',
  runSimulated,
  async (t, simulation) => {
    const source = await addTxNode(simulation, { without: ['mempoolSync'], mempool: new MemoryPool() })
    const node = await addTxNode(simulation, { without: ['mempoolSync'], maxTxBytes: 1000, peers: [source] })
    await simulation.run(3000)
    const [tx] = createTxs('large', 1, 1001)
    source.mempool.add([tx])
    t.false(await simulation.settle(source.txRelay.waitForDelivery(tx, 2000)))
    t.deepEqual(getPenalties([source, node]), [])
  }
)
