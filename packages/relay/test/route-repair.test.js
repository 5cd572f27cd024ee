import { keyOf, sha256 } from '@chainmesh/core'
import { Demand } from '@chainmesh/relay/internal'
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode } from '../../../test/simulation/nodes.js'
import { createSignedPool, createSignedTx } from '../../../test/simulation/transactions.js'
import { addMesh, addMockPeer, JOIN_MS, publishTxs } from './simulated-network.js'

// The defaults: the batching delay of announcements, and the wait for a push before a pull.
const ANNOUNCE_DELAY_MS = 50
const PULL_DELAY_MS = 20

// Timers are rounded up to milliseconds, and frames take time to transmit.
const TOLERANCE_MS = 5

const sumPulls = nodes => nodes.reduce((sum, { host }) => sum + host.services.txRelay.counts.pulls, 0)

/** Publishes `txCount` transactions at `node`, 50 ms apart. Returns their publication times by key. */
async function publishAtLightLoad(simulation, node, txCount) {
  const publishedAt = new Map()
  for (let index = 0; index < txCount; index++) {
    const tx = createSignedTx(`light ${simulation.random()}`)
    publishedAt.set(keyOf(sha256(tx)), simulation.clock.now())
    publishTxs(node, [tx])
    await simulation.run(50)
  }
  return publishedAt
}

test('an item on a silently failed route takes one announcement and one pull, also while most are deferred', async t => {
  await simulate(1, async simulation => {
    const addPeer = async (peers, latencyMs) => addNode(simulation, { peers, latencyMs, mempool: createSignedPool() })
    const entryNode = await addPeer([], 5)
    const relayNodes = []
    for (const latencyMs of [5, 15, 15, 15, 15]) relayNodes.push(await addPeer([entryNode], latencyMs))
    const receiverNode = await addPeer(relayNodes, 5)
    await simulation.run(JOIN_MS)
    await publishAtLightLoad(simulation, entryNode, 100)

    const receivedAt = new Map()
    receiverNode.mempool.on('added', addedTxs => {
      for (const { id } of addedTxs) receivedAt.set(keyOf(id), simulation.clock.now())
    })
    relayNodes[0].host.crash({ silently: true })
    const publishedAt = await publishAtLightLoad(simulation, entryNode, 20)
    await simulation.run(2000)
    const latenciesMs = [...publishedAt].map(([key, time]) => receivedAt.get(key) - time)
    const linkMs = 20
    t.log(latenciesMs.map(Math.round).join(' '))
    t.true(Math.max(...latenciesMs) < 4 * linkMs + ANNOUNCE_DELAY_MS + PULL_DELAY_MS + TOLERANCE_MS)
    t.true(Math.max(...latenciesMs.slice(5)) < 2 * linkMs + TOLERANCE_MS)
  })
})

test('at a light load, a delivery costs under two frames however many peers a node has', async t => {
  await simulate(1, async simulation => {
    const nodes = await addMesh(simulation, 8, 7)
    await publishAtLightLoad(simulation, nodes[0], 80)
    let frameCount = 0
    for (const { up } of simulation.hosts) {
      const transmitBytes = up.transmitBytes.bind(up)
      up.transmitBytes = (...args) => {
        frameCount++
        return transmitBytes(...args)
      }
    }
    await publishAtLightLoad(simulation, nodes[0], 60)
    const framesPerDelivery = frameCount / (60 * 7)
    t.true(framesPerDelivery < 1.9, `${framesPerDelivery} frames for each delivery`)
  })
})

test('a deferral is at most a second, and ends at a pause in the items or on request', async t => {
  await simulate(1, async simulation => {
    const node = await addNode(simulation, { mempool: createSignedPool(), latencyMs: 1 })
    const observer = await addMockPeer(simulation, node, { latencyMs: 1 })
    const getAnnouncedCount = () => observer.offers.reduce((sum, { announced }) => sum + announced.length / 10, 0)
    await publishAtLightLoad(simulation, node, 40)
    await observer.demandChannel.write(Demand.encode({ maxDeferralMs: 60_000 }))
    await simulation.run(1000)

    await publishAtLightLoad(simulation, node, 19)
    t.is(getAnnouncedCount(), 40)
    await publishAtLightLoad(simulation, node, 3)
    t.true(getAnnouncedCount() >= 60)
    await simulation.run(4 * ANNOUNCE_DELAY_MS)
    t.is(getAnnouncedCount(), 62)

    await publishAtLightLoad(simulation, node, 5)
    await observer.demandChannel.write(Demand.encode({ maxDeferralMs: 0 }))
    await simulation.run(TOLERANCE_MS)
    t.is(getAnnouncedCount(), 67)
  })
})

test('the first two items of each entry point need no pull, and the second is sent once to each node', async t => {
  await simulate(2, async simulation => {
    const nodes = await addMesh(simulation, 12)
    const sumBodies = () => nodes.reduce((sum, { host }) => sum + host.services.txRelay.counts.bodies, 0)
    let bodyCount
    for (const round of ['first', 'second']) {
      bodyCount = sumBodies()
      for (const node of nodes) publishTxs(node, [createSignedTx(`${round} ${node.id}`)])
      await simulation.run(2000)
    }
    t.is(sumPulls(nodes), 0)
    t.is(sumBodies() - bodyCount, 12 * 11)
  })
})

test("a node's change of route keeps the label, so that later hops keep their routes", async t => {
  await simulate(1, async simulation => {
    const addPeer = async (peers, latencyMs) => addNode(simulation, { peers, latencyMs, mempool: createSignedPool() })
    const entryNode = await addPeer([], 5)
    const relayNodes = [await addPeer([entryNode], 5), await addPeer([entryNode], 15)]
    const node = await addPeer(relayNodes, 5)
    const observer = await addMockPeer(simulation, node, { routes: new Uint8Array(32).fill(0xff) })
    await publishAtLightLoad(simulation, entryNode, 5)
    await simulation.run(500)
    relayNodes[0].host.crash({ silently: false })
    await publishAtLightLoad(simulation, entryNode, 5)
    await simulation.run(500)
    const labels = observer.offers.flatMap(offer => [...offer.labels])
    t.deepEqual(labels, Array(10).fill(labels[0]))
  })
})
