// A slow import, a wrong clock or a small limit is the local node's own problem, in virtual time.
import { MemoryChain, misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { FaultyChain, FUTURE_BLOCK } from '../../../test/simulation/faulty-chain.js'
import { addBadPeer, addNode, extendBranch, getHeight, isSyncing, waitForHead } from '../../../test/simulation/nodes.js'
import { getTimestamp, startProducer } from '../../../test/simulation/producer.js'

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

const getPenalties = nodes => nodes.flatMap(({ faults, drops }) => [...faults, ...drops].map(({ reason }) => reason))

for (const { blockCount, importMs, idlePeerCount } of [
  { blockCount: 5000, importMs: 25, idlePeerCount: 0 },
  { blockCount: 300, importMs: 700, idlePeerCount: 2 },
  { blockCount: 5, importMs: 45_000, idlePeerCount: 0 }
]) {
  testSimulation(`syncing stays true while ${blockCount} blocks take ${importMs} ms each`, async (t, simulation) => {
    const peers = [await addNode(simulation, { blocks: extendBranch([], blockCount) })]
    while (peers.length <= idlePeerCount)
      peers.push(await addNode(simulation, { without: ['blockSync', 'blockRelay'] }))
    const chain = Object.assign(new FaultyChain(simulation.clock), { importMs })
    const node = await addNode(simulation, { chain, peers })
    await simulation.until(() => isSyncing(node))
    await simulation.until(() => !isSyncing(node))
    t.is(getHeight(node), blockCount)
    t.deepEqual(node.faults, [])
  })
}

for (const { title, importMs, maxStopMs } of [
  { title: 'within 5 s', importMs: 100, maxStopMs: 5000 },
  { title: 'after the blocks in progress', importMs: 3000, maxStopMs: 6000 }
]) {
  testSimulation(`imports of ${importMs} ms a block end ${title} of a stop`, async (t, simulation) => {
    const server = await addNode(simulation, { blocks: extendBranch([], 5000) })
    const chain = Object.assign(new FaultyChain(simulation.clock), { importMs })
    const node = await addNode(simulation, { chain, peers: [server] })
    await simulation.run(20_000)
    void node.host.stop()
    await simulation.run(maxStopMs)
    const heightAtDeadline = getHeight(node)
    await simulation.run(60_000)
    t.true(heightAtDeadline > 0)
    t.is(getHeight(node), heightAtDeadline)
  })
}

for (const [nodeCount, intervalMs] of [
  [3, 500],
  [6, 5000]
]) {
  testSimulation(
    `a slow clock penalises none of ${nodeCount - 1} peers, and its end is followed at once`,
    async (t, simulation) => {
      const nodes = []
      while (nodes.length < nodeCount - 1) nodes.push(await addNode(simulation, { peers: [...nodes] }))
      let clockLagMs = 15_000
      const chain = new FaultyChain(simulation.clock)
      chain.intercept = block => (getTimestamp(block) > simulation.clock.now() - clockLagMs ? FUTURE_BLOCK : undefined)
      const node = await addNode(simulation, { chain, peers: nodes })
      const stopProducer = startProducer(simulation, nodes[0], intervalMs)
      await simulation.run(300_000)
      t.true(getHeight(nodes[0]) - getHeight(node) <= 20_000 / intervalMs + 1)
      stopProducer()
      clockLagMs = 0
      await simulation.until(() => getHeight(node) === getHeight(nodes[0]), 6000)
      t.deepEqual(getPenalties([node, ...nodes]), [])
    }
  )
}

for (const blockBytes of [50_000, 5_000_000]) {
  testSimulation(`a block of ${blockBytes} bytes above the local limit penalises no peer`, async (t, simulation) => {
    const smallBlocks = extendBranch([], 70)
    const server = await addNode(simulation, { blocks: extendBranch(extendBranch(smallBlocks, 1, { blockBytes }), 9) })
    const node = await addNode(simulation, { maxBlockBytes: 10_000, peers: [server] })
    await waitForHead(simulation, node, smallBlocks, 10_000)
    await simulation.run(600_000)
    t.deepEqual(getPenalties([node, server]), [])
    t.true(node.host.down.bytes < blockBytes)
  })
}

const TRUNK = extendBranch([], 100)
const SHORT_FORK = extendBranch(TRUNK.slice(0, 50), 45, { name: 'fork' })

for (const [title, init] of Object.entries({
  'a false claim on a short fork': { blocks: SHORT_FORK, script: misbehave.falseClaim({ height: 500 }) },
  'a false weight on a short fork': { blocks: SHORT_FORK, script: { claim: head => ({ ...head, weight: 999n }) } },
  'false checkpoints': { blocks: TRUNK, script: misbehave.falseCheckpoints({ from: 20 }) }
})) {
  testSimulation(`${title} below the finalized height emits no conflict`, async (t, simulation) => {
    const node = await addNode(simulation, { chain: new MemoryChain({ blocks: TRUNK, finalityDepth: 10 }) })
    const conflicts = []
    node.host.services.blockSync.on('conflict', conflict => conflicts.push(conflict))
    await addBadPeer(simulation, { ...init, peers: [node] })
    await simulation.run(120_000)
    t.deepEqual(conflicts, [])
    t.true(node.asked > 0)
  })
}

testSimulation('a peer whose reads fail ranks below a slower one, and stays connected', async (t, simulation) => {
  const blocks = extendBranch([], 2000)
  const failingPeer = await addNode(simulation, { blocks, latencyMs: 1 })
  failingPeer.chain.read = () => {
    throw new Error('injected failure')
  }
  const slowPeer = await addNode(simulation, { blocks, latencyMs: 60 })
  const node = await addNode(simulation, { peers: [failingPeer, slowPeer] })
  await waitForHead(simulation, node, blocks, 30_000)
  await simulation.run(3000)
  t.is(node.host.services.nodeManager.pick().id, slowPeer.id)
  t.deepEqual(getPenalties([node]), [])
})
