/** Partitions, scarce slots and churn, in simulated networks of full size. */
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode, MINUTE, repeatAsync } from '../../packages/node-manager/test/simulated.js'
import {
  addNetwork,
  addVanishingNodes,
  hasOneHead,
  measureHealingMs,
  pollUntil,
  produceBlock,
  startProducing
} from '../../packages/node-manager/test/topologies.js'

for (const [nodeCount, init, partitionMinutes, producerCount] of [
  [24, { minPeers: 3 }, 5, 2],
  [24, { minPeers: 3 }, 5, 1],
  [24, { minPeers: 3 }, 5, 0],
  [24, { maxPeers: 4 }, 5, 2],
  [16, { maxPeers: 3 }, 5, 2],
  [4, { minPeers: 1 }, 26 * 60, 0]
]) {
  test.serial(
    `${nodeCount} nodes with ${JSON.stringify(init)} and ${producerCount} producers reunite within 5 minutes of a partition of ${partitionMinutes} minutes`,
    async t => {
      const healingMs = await simulate(1, async simulation =>
        measureHealingMs(simulation, { nodeCount, init, partitionMs: partitionMinutes * MINUTE, producerCount })
      )
      t.log(`${healingMs / 1000} s`)
      t.true(healingMs <= 5 * MINUTE)
    }
  )
}

for (const [description, init] of [
  ['have no address', { listens: false }],
  ['are firewalled', { isFirewalled: true }]
]) {
  test.serial(`4 nodes that can be dialled serve 50 that ${description}`, async t =>
    simulate(1, async simulation => {
      const { nodes } = await addNetwork(simulation, 54, index => (index < 4 ? {} : init))
      await simulation.run(2 * MINUTE)
      await produceBlock(nodes[0])
      await simulation.run(2000)
      t.deepEqual([nodes.filter(node => node.countPeers() === 0).length, hasOneHead(nodes)], [0, true])
    })
  )
}

for (const waitMinutes of [0, 60]) {
  test.serial(
    `new nodes find a peer within a minute, ${waitMinutes} minutes after 1,000 nodes contacted their bootstrap node and vanished`,
    async t =>
      simulate(1, async simulation => {
        const { bootstrapNode, nodes } = await addNetwork(simulation, 3, () => ({}))
        await addVanishingNodes(simulation, bootstrapNode, 1000)
        await simulation.run(waitMinutes * MINUTE)
        const newNodes = await repeatAsync(5, async () =>
          addNode(simulation, { listens: false, bootstrap: [bootstrapNode.address] })
        )
        t.true((await pollUntil(simulation, () => newNodes.every(node => nodes.some(node.hasPeer)), MINUTE)) <= MINUTE)
      })
  )
}

test.serial(
  'new nodes find a peer within a minute, although 100 of the 103 on their bootstrap node are firewalled',
  async t =>
    simulate(1, async simulation => {
      const { bootstrapNode, nodes } = await addNetwork(simulation, 3, () => ({}))
      const bootstrap = [bootstrapNode.address]
      await repeatAsync(100, async () => addNode(simulation, { isFirewalled: true, minPeers: 0, bootstrap }))
      await simulation.run(MINUTE)
      const newNodes = await repeatAsync(8, async () => addNode(simulation, { listens: false, bootstrap }))
      t.true((await pollUntil(simulation, () => newNodes.every(node => nodes.some(node.hasPeer)), MINUTE)) <= MINUTE)
    })
)

test.serial('a stable network of 100 nodes changes fewer than 0.1 links per node per hour', async t =>
  simulate(1, async simulation => {
    const { nodes } = await addNetwork(simulation, 100, () => ({}))
    startProducing(simulation, [nodes[0]])
    await simulation.run(MINUTE)
    let changeCount = 0
    for (const { services } of nodes)
      for (const name of ['join', 'leave']) services.nodeManager.on(name, () => changeCount++)
    const initialDialCount = simulation.dials.length
    await simulation.run(20 * MINUTE)
    const toHourlyRate = count => (3 * count) / nodes.length
    t.log(
      `${toHourlyRate(changeCount)} joins and leaves, and ${toHourlyRate(simulation.dials.length - initialDialCount)} dials, per node per hour`
    )
    t.true(toHourlyRate(changeCount) < 0.1)
  })
)
