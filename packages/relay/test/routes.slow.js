import { sha256 } from '@chainmesh/core'
import { misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addBadPeer, addNode } from '../../../test/simulation/nodes.js'
import { createSignedPool, createSignedTx } from '../../../test/simulation/transactions.js'
import {
  addMesh,
  addMockPeer,
  getAllReportedPeers,
  JOIN_MS,
  createSignedTxs,
  measureDeliveryMs,
  publishTxs,
  streamTxs
} from './simulated-network.js'

// Flooding this mesh would send three copies.
function assertConverged(t, { copies, pulls }) {
  t.true(copies < 1.15, `${copies} bodies for each delivery`)
  t.true(pulls < 0.05, `${pulls} pulls for each delivery`)
}

/** Runs a test on a mesh whose routes have converged. */
const warmMeshMacro = test.macro(async (t, scenario) =>
  simulate(1, async simulation => {
    const nodes = await addMesh(simulation, 8)
    const coldStats = await streamTxs(simulation, nodes, 1)
    await streamTxs(simulation, nodes, 3)
    await scenario(t, { simulation, nodes, coldStats })
  })
)

test(
  'receivers select the links that push, until about one body arrives per item, at lower latency',
  warmMeshMacro,
  async (t, { simulation, nodes, coldStats }) => {
    const warmStats = await streamTxs(simulation, nodes, 2)
    assertConverged(t, warmStats)
    t.true(warmStats.copies < coldStats.copies && warmStats.meanMs < coldStats.meanMs)
    t.deepEqual(getAllReportedPeers(nodes), [])
  }
)

test('routes recover when nodes leave and others join', warmMeshMacro, async (t, { simulation, nodes }) => {
  for (const { host } of nodes.splice(0, 2)) host.crash({ silently: false })
  nodes.push(await addNode(simulation, { peers: nodes.slice(0, 4), mempool: createSignedPool(), latencyMs: 2 }))
  await simulation.run(JOIN_MS)
  await streamTxs(simulation, nodes, 4)
  assertConverged(t, await streamTxs(simulation, nodes, 2))
  t.false(nodes.some(({ id }) => getAllReportedPeers(nodes).includes(id)))
})

test(
  'routes recover from a burst of more ids than a channel has credit for',
  warmMeshMacro,
  async (t, { simulation, nodes }) => {
    const burstTxs = createSignedTxs('burst', 17_000, 64)
    const sizeAfter = nodes[0].mempool.size + burstTxs.length
    publishTxs(nodes[0], burstTxs)
    await simulation.until(() => nodes.every(({ mempool }) => mempool.size === sizeAfter), 10_000)
    await streamTxs(simulation, nodes, 3)
    assertConverged(t, await streamTxs(simulation, nodes, 2))
    t.deepEqual(getAllReportedPeers(nodes), [])
  }
)

test(
  'routes bypass the fastest node when it stops responding, before it is disconnected',
  warmMeshMacro,
  async (t, { simulation, nodes }) => {
    const fastestNode = await addNode(simulation, { peers: nodes, mempool: createSignedPool(), latencyMs: 1 })
    await simulation.run(JOIN_MS)
    await streamTxs(simulation, nodes, 4)
    fastestNode.host.crash({ silently: true })
    await streamTxs(simulation, nodes, 3)
    assertConverged(t, await streamTxs(simulation, nodes, 2))
    t.true(nodes.every(({ host }) => host.services.nodeManager.get(fastestNode.id) !== undefined))
    t.deepEqual(
      getAllReportedPeers(nodes).filter(peer => peer !== fastestNode.id),
      []
    )
  }
)

for (const [description, options] of Object.entries({
  silently: {},
  'by reporting them as missing': { denies: true }
})) {
  test(
    `routes recover from a peer that wins every race and withholds the bodies ${description}`,
    warmMeshMacro,
    async (t, { simulation, nodes }) => {
      const baseline = await streamTxs(simulation, nodes, 2)
      const maliciousPeer = await addBadPeer(simulation, {
        peers: nodes,
        latencyMs: 1,
        script: misbehave.withhold(options)
      })
      await simulation.run(JOIN_MS)
      await streamTxs(simulation, nodes, 4)
      const finalStats = await streamTxs(simulation, nodes, 2)
      assertConverged(t, finalStats)
      t.true(finalStats.meanMs < 1.1 * baseline.meanMs, `${baseline.meanMs} ms became ${finalStats.meanMs}`)
      t.deepEqual(
        getAllReportedPeers(nodes).filter(peer => peer !== maliciousPeer.id),
        []
      )
    }
  )
}

test(
  'a large transaction is sent once to each node, regardless of the routes',
  warmMeshMacro,
  async (t, { simulation, nodes }) => {
    const sumCounts = name => nodes.reduce((sum, { host }) => sum + host.services.txRelay.counts[name], 0)
    await simulation.run(2000)
    const [bodies, pulls] = [sumCounts('bodies'), sumCounts('pulls')]
    const largeTx = createSignedTx('large', 0, 100_000)
    publishTxs(nodes[0], [largeTx])
    await measureDeliveryMs(simulation, nodes, [largeTx])
    await simulation.run(5000)
    t.deepEqual([sumCounts('bodies') - bodies, sumCounts('pulls') - pulls], [7, 7])
  }
)

test("an offer of a node's own transaction differs from that of a relayed one only by a random label", async t => {
  const labelsBySeed = []
  for (const seed of [1, 2, 3]) {
    await simulate(seed, async simulation => {
      const [node, otherNode] = await addMesh(simulation, 2, 1)
      const observer = await addMockPeer(simulation, node, { routes: new Uint8Array(32).fill(0xff) })
      const offers = []
      for (const entryNode of [node, otherNode]) {
        const tx = createSignedTx(entryNode.id)
        publishTxs(entryNode, [tx])
        await simulation.run(1000)
        const { pushed, labels, ...otherFields } = observer.offers.at(-1)
        t.deepEqual(
          pushed.map(body => sha256(body)),
          [sha256(tx)]
        )
        offers.push({ label: labels[0], otherFields })
      }
      t.deepEqual(offers[0].otherFields, offers[1].otherFields)
      labelsBySeed.push(offers.map(({ label }) => label))
    })
  }
  t.is(new Set(labelsBySeed.map(([localLabel]) => localLabel)).size, 3)
})
