// Each state, reached by its real causes, in virtual time.
import { MemoryChain, misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { FaultyChain, FUTURE_BLOCK } from '../../../test/simulation/faulty-chain.js'
import { addBadPeer, addNode, extendBranch, getHeight, getState } from '../../../test/simulation/nodes.js'
import { getTimestamp, startProducer } from '../../../test/simulation/producer.js'

const BLOCKS = extendBranch([], 1000)

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

function recordStates(node) {
  const states = [getState(node).state]
  node.host.services.nodeState.on('change', ({ state }) => states.push(state))
  return states
}

const waitForState = async (simulation, node, state, withinMs) =>
  simulation.until(() => getState(node).state === state, withinMs)

testSimulation('a node starts, syncs, follows, sees the chain stop, and loses its peers', async (t, simulation) => {
  const producer = await addNode(simulation, { blocks: BLOCKS })
  const node = await addNode(simulation, { blockIntervalMs: 2000, peers: [producer] })
  const states = recordStates(node)
  const stopProducer = startProducer(simulation, producer, 2000)
  await simulation.run(121_000)
  t.like(getState(node), { state: 'in-sync', blocksBehind: 0, syncing: false, warnings: [] })

  stopProducer()
  await simulation.run(60_000)
  const { since, headAgeMs, reason } = getState(node)
  t.regex(reason, /stopped at height 1060: no block for 61 s, and one is expected every 2 s/)
  t.true(Math.abs(simulation.clock.now() - headAgeMs + 20_000 - since) <= 100)

  startProducer(simulation, producer, 2000)
  await simulation.run(3000)
  producer.host.crash()
  await simulation.run(1000)
  t.deepEqual(states, ['starting', 'syncing', 'in-sync', 'stalled', 'in-sync', 'no-peers'])
  t.regex(getState(node).reason, /no bootstrap address or trusted peer can be reached/)
})

testSimulation('a chain without a block interval is idle, and never stalled', async (t, simulation) => {
  const node = await addNode(simulation, { peers: [await addNode(simulation)] })
  await simulation.run(3_600_000)
  t.is(getState(node).state, 'in-sync')
})

testSimulation('a node that knows no other has no peers from the start', async (t, simulation) => {
  t.like(getState(await addNode(simulation)), { state: 'no-peers', reason: 'no other node of this network is known' })
})

const BEHIND_CAUSES = {
  'a full disk': {
    expected: /the local chain fails: ENOSPC/,
    start: ({ chain }) => {
      chain.intercept = () => {
        throw new Error('ENOSPC: no space left on device')
      }
    }
  },
  'a slow import': { expected: /imports blocks too slowly/, start: ({ chain }) => (chain.importMs = 1500) },
  'a slow clock': {
    expected: /ahead of the local clock/,
    start: ({ chain }, _, { clock }) => {
      chain.intercept = block => (getTimestamp(block) > clock.now() - 15_000 ? FUTURE_BLOCK : undefined)
    }
  }
}

for (const [cause, { expected, start }] of Object.entries(BEHIND_CAUSES)) {
  for (const peerCount of [1, 3]) {
    testSimulation(
      `${cause} holds a node behind until it ends, with a peer count of ${peerCount}`,
      async (t, simulation) => {
        const peers = []
        while (peers.length < peerCount) peers.push(await addNode(simulation, { peers: [...peers] }))
        const node = await addNode(simulation, { chain: new FaultyChain(simulation.clock), peers })
        startProducer(simulation, peers[0], 1000)
        await simulation.run(10_000)
        start(node, peers, simulation)
        await waitForState(simulation, node, 'behind', 40_000)
        await simulation.run(30_000)
        const states = recordStates(node)
        await simulation.run(60_000)
        t.deepEqual(states, ['behind'])
        t.regex(getState(node).reason, expected)
        t.true(Math.abs(getState(node).blocksBehind - (getHeight(peers[0]) - getHeight(node))) <= 2)

        Object.assign(node.chain, { importMs: 0, intercept: () => undefined })
        await waitForState(simulation, node, 'in-sync', 10_000)
        t.deepEqual(node.faults, [])
      }
    )
  }
}

testSimulation('a node on a slow link is behind, and says so', async (t, simulation) => {
  const server = await addNode(simulation, { blocks: extendBranch([], 20, { blockBytes: 200_000 }) })
  const node = await addNode(simulation, { bytesPerSecond: 2500, peers: [server] })
  const states = recordStates(node)
  await simulation.run(60_000)
  t.deepEqual(states, ['starting', 'syncing', 'behind'])
  t.regex(getState(node).reason, /^20 blocks behind, and not catching up: blocks arrive too slowly/)
})

testSimulation('a node whose peers have pruned its next block is behind, and says so', async (t, simulation) => {
  const server = await addNode(simulation, {
    chain: Object.assign(new MemoryChain({ blocks: BLOCKS }), { lowest: 500 })
  })
  const node = await addNode(simulation, { peers: [server] })
  await simulation.run(30_000)
  t.like(getState(node), { state: 'behind', blocksBehind: 1000 })
  t.regex(getState(node).reason, /pruned the block at height 1$/)
})

const FALSE_CLAIMS = {
  'a false claim': misbehave.falseClaim(),
  'changing claims': misbehave.changingClaims(),
  'a stalled download': { ...misbehave.falseCheckpoints({ from: 2000 }), ...misbehave.stall() },
  'a claim of pruned blocks': { claim: head => ({ ...head, height: 1e9, weight: 10n ** 9n, lowest: 1e8 }) }
}

for (const [title, script] of Object.entries(FALSE_CLAIMS)) {
  for (const hasHonestPeer of [true, false]) {
    const role = hasHonestPeer ? 'a node with an honest peer' : 'a lone producer'
    testSimulation(`${role} stays in sync despite ${title}`, async (t, simulation) => {
      const node = await addNode(simulation, { blocks: BLOCKS })
      if (hasHonestPeer) await addNode(simulation, { blocks: BLOCKS, peers: [node] })
      else startProducer(simulation, node, 1000)
      await simulation.run(5500)
      const states = recordStates(node)
      node.host.services.blockSync.on('syncing', () => states.push('stale'))
      await addBadPeer(simulation, { blocks: BLOCKS, script, peers: [node] })
      await simulation.run(120_000)
      t.deepEqual(new Set(states).difference(new Set(['no-peers'])), new Set(['in-sync']))
    })
  }
}

for (const [cause, { start }] of Object.entries(BEHIND_CAUSES)) {
  testSimulation(`${cause} that half of the peers share still holds a node behind`, async (t, simulation) => {
    const nodes = [await addNode(simulation)]
    while (nodes.length < 3)
      nodes.push(await addNode(simulation, { chain: new FaultyChain(simulation.clock), peers: [...nodes] }))
    startProducer(simulation, nodes[0], 1000)
    await simulation.run(10_000)
    for (const node of nodes.slice(1)) start(node, nodes, simulation)
    await simulation.run(60_000)
    const states = recordStates(nodes[2])
    await simulation.run(120_000)
    t.deepEqual([states, getState(nodes[0]).state], [['behind'], 'in-sync'])
  })
}

for (const [title, script] of Object.entries(FALSE_CLAIMS)) {
  testSimulation(`a node is in sync soon after it has caught up, despite ${title}`, async (t, simulation) => {
    const badPeer = await addBadPeer(simulation, { blocks: BLOCKS, script, latencyMs: 1 })
    const peers = [await addNode(simulation, { blocks: BLOCKS }), await addNode(simulation, { blocks: BLOCKS })]
    const node = await addNode(simulation, { blocks: BLOCKS.slice(0, -120), peers: [badPeer, ...peers] })
    await simulation.until(() => getHeight(node) === BLOCKS.length)
    await simulation.run(500)
    const states = recordStates(node)
    await simulation.run(60_000)
    t.deepEqual(states, ['in-sync'])
  })
}

testSimulation('a pause of the process is not reported as a stall of the chain', async (t, simulation) => {
  const producer = await addNode(simulation)
  const node = await addNode(simulation, { blockIntervalMs: 500, peers: [producer] })
  startProducer(simulation, producer, 500)
  await simulation.run(10_000)
  const states = recordStates(node)
  node.host.pause(20_000)
  await simulation.run(40_000)
  t.false(states.includes('stalled'))
  t.is(states.at(-1), 'in-sync')
})

testSimulation(
  'a node that loses its source in a sync, and keeps only a pruned peer, is behind',
  async (t, simulation) => {
    const prunedPeer = await addNode(simulation, {
      chain: Object.assign(new MemoryChain({ blocks: BLOCKS }), { lowest: 900 })
    })
    const source = await addNode(simulation, { blocks: BLOCKS.slice(0, 500) })
    const node = await addNode(simulation, { peers: [prunedPeer, source] })
    await simulation.until(() => getHeight(node) === 500)
    source.host.crash()
    await simulation.run(2000)
    t.like(getState(node), { state: 'behind', blocksBehind: 500 })
  }
)
