/** What a node does with the heads that its probes find, true or false. */
import { EventEmitter } from 'node:events'
import { makeBranch, MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import {
  addBootstrapNode,
  addNode,
  addPassiveNode,
  MINUTE,
  repeatAsync
} from '../../packages/node-manager/test/simulated.js'
import {
  addFollower,
  addNetwork,
  addVanishingNodes,
  hasOneHead,
  pollUntil,
  produceBlock
} from '../../packages/node-manager/test/topologies.js'

const { network } = new MemoryChain()
const createChain = (blockCount, lowest = 0) =>
  Object.assign(new MemoryChain({ blocks: makeBranch(network, blockCount) }), { lowest })

/** A chain that claims a far heavier head, which keeps rising. */
function createFalseClaim({ clock }) {
  const getHeight = () => 1e6 + Math.floor(clock.elapsedMs / 5000)
  const status = () => ({
    height: getHeight(),
    weight: BigInt(getHeight()),
    hash: Uint8Array.of(1),
    finalized: 0,
    lowest: 0
  })
  return Object.assign(new EventEmitter(), { network, status })
}

for (const [description, isProberHeavier] of [
  ['heavier', true],
  ['lighter', false]
]) {
  test(`a ${description} node that cannot be dialled links to a full node of another part of the network`, async t =>
    simulate(1, async simulation => {
      const bootstrapNode = await addBootstrapNode(simulation)
      const bootstrap = [bootstrapNode.address]
      const ownPeer = await addFollower(simulation, { minPeers: 0, bootstrap })
      await simulation.run(1000)
      const prober = await addFollower(simulation, { minPeers: 1, listens: false, bootstrap })
      await simulation.until(() => prober.hasPeer(ownPeer))
      const fullNode = await addFollower(simulation, { minPeers: 0, maxPeers: 2, bootstrap })
      await repeatAsync(2, async () =>
        addFollower(simulation, { minPeers: 0, listens: false, bootstrap: [fullNode.address] })
      )
      await simulation.until(() => fullNode.countPeers() === 2)
      await produceBlock(isProberHeavier ? ownPeer : fullNode)
      t.true((await pollUntil(simulation, () => hasOneHead([ownPeer, prober, fullNode]), 5 * MINUTE)) < Infinity)
      t.is(fullNode.countPeers(), 2)
    }))
}

test('a node whose peers have all pruned its next block finds a node that has it', async t =>
  simulate(1, async simulation => {
    const { bootstrapNode, nodes } = await addNetwork(simulation, 8, () => ({
      minPeers: 0,
      chain: createChain(50, 40)
    }))
    const node = await addFollower(simulation, { maxPeers: 2, bootstrap: [bootstrapNode.address] })
    await simulation.until(() => node.countPeers() === 2)
    await addPassiveNode(simulation, { chain: createChain(50), bootstrap: [bootstrapNode.address] })
    t.true((await pollUntil(simulation, () => hasOneHead([node, nodes[0]]), 4 * MINUTE)) < Infinity)
  }))

test('nodes that claim a heavier head displace at most half of the peers, and no randomly dialled one', async t =>
  simulate(1, async simulation => {
    const { bootstrapNode, nodes: outboundPeers } = await addNetwork(simulation, 2, () => ({ minPeers: 0 }))
    const node = await addNode(simulation, { minPeers: 2, maxPeers: 6, bootstrap: [bootstrapNode.address] })
    await simulation.until(() => outboundPeers.every(node.hasPeer))
    const bootstrap = [node.address, outboundPeers[0].address]
    const inboundPeers = await repeatAsync(4, async () => addPassiveNode(simulation, { bootstrap }))
    await simulation.until(() => node.countPeers() === 6)
    const maliciousPeers = await repeatAsync(6, async () =>
      addPassiveNode(simulation, {
        chain: createFalseClaim(simulation),
        bootstrap: [node.address, bootstrapNode.address]
      })
    )
    let minHonestCount = Infinity
    await pollUntil(
      simulation,
      () => {
        minHonestCount = Math.min(minHonestCount, [...outboundPeers, ...inboundPeers].filter(node.hasPeer).length)
      },
      5 * MINUTE
    )
    t.true(maliciousPeers.some(node.hasPeer))
    t.true(minHonestCount >= 3, `${minHonestCount} honest peers`)
    t.true(outboundPeers.some(node.hasPeer))
  }))

test('a bootstrap node shares the nodes that are connected to it, and few that have vanished', async t =>
  simulate(1, async simulation => {
    const { bootstrapNode } = await addNetwork(simulation, 1, () => ({ minPeers: 0 }))
    await addVanishingNodes(simulation, bootstrapNode, 60)
    await simulation.run(11 * MINUTE)
    const node = await addNode(simulation, { minPeers: 1, bootstrap: [bootstrapNode.address] })
    t.true((await pollUntil(simulation, () => node.countPeers() === 1, MINUTE)) < 30_000)
  }))
