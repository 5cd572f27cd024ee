/** A transaction that pools drop for its age leaves the network, and returns only if it is submitted again. */
import { sha256 } from '@chainmesh/core'
import { MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { addStoreNode, addTxNode, createTxs, getPenalties, hasTxs, runSimulated } from './support/tx-nodes.js'

const TTL_MS = 120_000
const TX = Buffer.from('a 0 1 1')

const getHolderCount = nodes => nodes.filter(node => hasTxs(node, [TX])).length

/** A pool that removes each transaction after `ttlMs`, with the events of release 0.1.0. */
function createExpiringPool({ clock }, cause = 'evicted', ttlMs = TTL_MS) {
  const mempool = new MemoryPool()
  mempool.on('added', txs =>
    clock.after(ttlMs, () =>
      mempool.remove(
        txs.map(({ id }) => id),
        cause
      )
    )
  )
  return mempool
}

const NODE_FACTORIES = {
  'as evicted': async (_, simulation, peers) =>
    addTxNode(simulation, { peers, mempool: createExpiringPool(simulation) }),
  'as obsolete': async (_, simulation, peers) =>
    addTxNode(simulation, { peers, mempool: createExpiringPool(simulation, 'obsolete') }),
  "by the store's ttlMs": async (t, simulation, peers) =>
    addStoreNode(t, simulation, { peers, pool: { ttlMs: TTL_MS, clock: simulation.clock } })
}

for (const [description, addExpiringNode] of Object.entries(NODE_FACTORIES)) {
  test(
    `a transaction dropped ${description} leaves while nodes keep joining, and can be sent again`,
    runSimulated,
    async (t, simulation) => {
      const nodes = [await addExpiringNode(t, simulation, [])]
      void nodes[0].txRelay.publish([TX])
      while (nodes.length < 14) {
        await simulation.run(20_000)
        nodes.push(await addExpiringNode(t, simulation, [...new Set([nodes[0], ...nodes.slice(-2)])]))
      }
      await simulation.run(10_000)
      t.is(getHolderCount(nodes), 0)
      await simulation.run(600_000)
      t.deepEqual(nodes.map(({ admissions }) => admissions).toSpliced(6, 1), [1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0])

      void nodes[3].txRelay.publish([TX])
      await simulation.until(() => getHolderCount(nodes) === nodes.length, 2000)
      t.deepEqual(getPenalties(nodes), [])
    }
  )
}

for (const [description, without] of Object.entries({ 'with relay': [], 'without relay': ['txRelay'] })) {
  test(
    `a transaction that is sent again as soon as it expires returns to every pool, ${description}`,
    runSimulated,
    async (t, simulation) => {
      const nodes = []
      while (nodes.length < 3)
        nodes.push(
          await addTxNode(simulation, { without, peers: nodes.slice(-1), mempool: createExpiringPool(simulation) })
        )
      await simulation.run(3000)
      nodes[0].mempool.once('removed', () => simulation.clock.after(1, () => nodes[0].mempool.add([TX])))
      nodes[0].mempool.add([TX])
      await simulation.run(TTL_MS + 60_000)
      t.deepEqual([getHolderCount(nodes), nodes[1].admissions], [3, 2])
      await simulation.run(600_000)
      t.is(getHolderCount(nodes), 0)
    }
  )
}

test(
  'pools that admitted a transaction separately do not pass it back and forth',
  runSimulated,
  async (t, simulation) => {
    const nodes = []
    while (nodes.length < 5) {
      const mempool = createExpiringPool(simulation)
      mempool.add([TX])
      nodes.push(await addTxNode(simulation, { mempool, peers: [...nodes] }))
      await simulation.run(20_000)
    }
    await simulation.run(600_000)
    t.deepEqual(
      nodes.map(({ admissions }) => admissions),
      [0, 0, 0, 0, 0]
    )
  }
)

test(
  'a pool that sweeps old transactions while it adds others does not fetch them for ever',
  runSimulated,
  async (t, simulation) => {
    const source = await addTxNode(simulation)
    const node = await addTxNode(simulation, { peers: [source] })
    let admissionCount = 0
    node.mempool.on('added', txs => {
      if (!txs.some(({ tx }) => TX.equals(tx))) return
      admissionCount++
      simulation.clock.after(TTL_MS, () => {
        node.mempool.remove([sha256(TX)], 'evicted')
        node.mempool.add([Buffer.from(`other ${admissionCount}`)])
      })
    })
    source.mempool.add([TX])
    await simulation.run(3000_000)
    t.is(admissionCount, 2)
  }
)

test(
  'only the supplier can stop a node from offering a transaction, which stays pooled',
  runSimulated,
  async (t, simulation) => {
    const supplier = await addTxNode(simulation)
    const node = await addTxNode(simulation, { peers: [supplier] })
    await addTxNode(simulation, { peers: [node], mempool: createExpiringPool(simulation, 'evicted', 20_000) })
    supplier.mempool.add([TX])
    await simulation.run(60_000)
    const firstNewcomer = await addTxNode(simulation, { peers: [node] })
    await simulation.until(() => hasTxs(firstNewcomer, [TX]), 5000)

    supplier.mempool.remove([sha256(TX)], 'evicted')
    await simulation.run(1000)
    const secondNewcomer = await addTxNode(simulation, { peers: [node, firstNewcomer] })
    await simulation.run(60_000)
    t.deepEqual(
      [node, firstNewcomer, secondNewcomer].map(({ mempool }) => mempool.size),
      [1, 1, 0]
    )

    t.like(await simulation.settle(node.txRelay.publish([TX])), [{ outcome: 'known' }])
    await simulation.until(() => getHolderCount([supplier, secondNewcomer]) === 2, 15_000)
  }
)

for (const [description, without] of Object.entries({ with: [], without: ['mempoolSync'] })) {
  test(
    `a transaction that every pool dropped is relayed again within the log's retention, ${description} mempool sync`,
    runSimulated,
    async (t, simulation) => {
      const nodes = []
      while (nodes.length < 3) {
        const mempool = createExpiringPool(simulation, 'evicted', 4000)
        nodes.push(await addTxNode(simulation, { without, mempool, peers: nodes.slice(-1) }))
      }
      await simulation.run(3000)
      void nodes[0].txRelay.publish([TX])
      await simulation.run(6000)
      t.is(getHolderCount(nodes), 0)
      void nodes[0].txRelay.publish([TX])
      await simulation.until(() => getHolderCount(nodes) === 3, 1000)
    }
  )
}

test("a supplier's notices cover its whole batch, and no other transaction", runSimulated, async (t, simulation) => {
  const [expiringTxs, lastingTxs] = [createTxs('expiring', 500), createTxs('lasting', 500)]
  const supplier = await addTxNode(simulation)
  const node = await addTxNode(simulation, { peers: [supplier] })
  await simulation.run(3000)
  node.mempool.add(lastingTxs)
  supplier.mempool.add(expiringTxs)
  await simulation.run(30_000)
  supplier.mempool.remove([...supplier.mempool.ids()], 'evicted')
  await simulation.run(1000)
  const newcomer = await addTxNode(simulation, { peers: [node] })
  await simulation.run(30_000)
  t.deepEqual([newcomer.mempool.size, hasTxs(newcomer, lastingTxs), supplier.mempool.size], [500, true, 0])
})
