// A node that has missed a change of rules, in virtual time.
import { invalid } from '@chainmesh/core'
import { MemoryPool, misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { FaultyChain } from '../../../test/simulation/faulty-chain.js'
import {
  addBadPeer,
  addNode,
  extendBranch,
  getBannedPeers,
  getHeight,
  getState,
  waitForHead
} from '../../../test/simulation/nodes.js'
import { getTimestamp, startProducer } from '../../../test/simulation/producer.js'
import { createMemoryStorage } from '../../node-manager/test/simulated.js'
import { RulesMismatchDetector } from '../dist/rules-mismatch-detector.js'

const BLOCKS = extendBranch([], 20)
const UNKNOWN_VERSION = invalid('UNKNOWN_VERSION', 'version 2 is unknown')

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

/** The node's rules reject every transaction, and every block that is made after `BLOCKS`, until `upgrade`. */
async function createOutdatedNetwork(simulation, peerCount) {
  const peers = []
  while (peers.length < peerCount) peers.push(await addNode(simulation, { blocks: BLOCKS, peers: [...peers] }))
  let isUpgraded = false
  const chain = new FaultyChain(simulation.clock)
  chain.intercept = block => (!isUpgraded && getTimestamp(block) > 0 ? UNKNOWN_VERSION : undefined)
  const mempool = new MemoryPool({ judge: () => (isUpgraded ? { outcome: 'accepted' } : UNKNOWN_VERSION) })
  const node = await addNode(simulation, { chain, mempool, peers, nodeManager: { storage: createMemoryStorage() } })
  await simulation.run(5000)
  const restart = async ({ hasNewRules }) => {
    await simulation.settle(node.host.stop())
    isUpgraded = hasNewRules
    await node.host.start()
  }
  return { peers, node, restart }
}

for (const peerCount of [1, 2, 5]) {
  testSimulation(
    `after an upgrade, a node with a peer count of ${peerCount} catches up in a minute`,
    async (t, simulation) => {
      const { peers, node, restart } = await createOutdatedNetwork(simulation, peerCount)
      startProducer(simulation, peers[0], 5000)
      await simulation.run(120_000)
      t.is(getHeight(node), BLOCKS.length)
      await restart({ hasNewRules: true })
      await simulation.until(() => getHeight(node) === getHeight(peers[0]), 60_000)
      t.deepEqual(getBannedPeers(node), [])
    }
  )
}

testSimulation(
  'a node that most peers send one invalid block suspects its rules, and bans none',
  async (t, simulation) => {
    const { peers, node } = await createOutdatedNetwork(simulation, 5)
    startProducer(simulation, peers[0], 5000)
    await simulation.run(60_000)
    await simulation.settle(peers[1].host.services.txRelay.publish([Buffer.from('version 2')]))
    await simulation.run(300_000)
    const { state, reason, warnings } = getState(node)
    t.deepEqual([state, warnings.map(({ code }) => code)], ['behind', ['RULES_SUSPECT']])
    t.regex(reason, /may be the one at fault.* 3 of 5 peers sent the same invalid block: version 2 is unknown/)
    t.deepEqual(getBannedPeers(node), [])
    t.is(node.host.services.nodeManager.list().length, 5)
  }
)

testSimulation('a ban for a transaction outlasts a restart, but not an upgrade', async (t, simulation) => {
  const { peers, node, restart } = await createOutdatedNetwork(simulation, 1)
  await simulation.settle(peers[0].host.services.txRelay.publish([Buffer.from('version 2')]))
  await simulation.run(5000)
  await restart({ hasNewRules: false })
  await simulation.run(60_000)
  t.deepEqual(getBannedPeers(node), [peers[0].id])
  await restart({ hasNewRules: true })
  await simulation.until(() => node.host.services.nodeManager.list().length === 1, 5000)
})

testSimulation('a majority that sends one invalid block is banned once the chain continues', async (t, simulation) => {
  const honestPeer = await addNode(simulation, { blocks: BLOCKS })
  const node = await addNode(simulation, { blocks: BLOCKS, peers: [honestPeer] })
  const blocks = [...BLOCKS, ...misbehave.invalidBranch(node.chain.status().hash, 5)]
  const badPeers = [
    await addBadPeer(simulation, { blocks, peers: [node] }),
    await addBadPeer(simulation, { blocks, peers: [node] })
  ]
  await simulation.run(60_000)
  const nextBlocks = extendBranch(BLOCKS, 1)
  await simulation.settle(honestPeer.host.services.blockRelay.publish(nextBlocks.slice(-1)))
  await waitForHead(simulation, node, nextBlocks, 5000)
  await simulation.run(1000)
  t.deepEqual(getBannedPeers(node).toSorted(), badPeers.map(({ id }) => id).toSorted())
  t.like(getState(node), { state: 'in-sync', warnings: [] })
})

test('only a majority of one block makes peers exempt, and progress returns them all', async t => {
  const peerIds = ['a', 'b', 'c', 'd', 'e']
  const steps = fc.array(fc.option(fc.tuple(fc.constantFrom('x', 'y'), fc.constantFrom(...peerIds)), { freq: 8 }))
  const checkSteps = reports => {
    const detector = new RulesMismatchDetector()
    let [senders, exemptPeers] = [{ x: new Set(), y: new Set() }, []]
    for (const report of reports) {
      if (report === null) {
        t.deepEqual(detector.recordProgress(), exemptPeers)
        ;[senders, exemptPeers] = [{ x: new Set(), y: new Set() }, []]
        continue
      }
      const [key, peer] = report
      const isNewMajority = exemptPeers.length === 0 && senders[key].add(peer).size === 3
      if (isNewMajority) exemptPeers = [...senders[key]]
      t.is(detector.recordInvalidBlock(key, peer, peerIds) !== undefined, isNewMajority)
      t.is(detector.tryExemptPeer(peer, false), exemptPeers.includes(peer))
    }
  }
  await t.notThrowsAsync(async () => fc.assert(fc.property(steps, checkSteps), { seed: 1 }))
})
