// Block sync among honest peers, with slow links, failing ports and reorganisations, in virtual time.
import { refused, sha256, sleep, unpackItems } from '@chainmesh/core'
import { MemoryChain, misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import {
  addBadPeer,
  addNode,
  getBannedPeers,
  getPenalizedPeers,
  extendBranch,
  getHeight,
  isSyncing,
  waitForHead
} from '../../../test/simulation/nodes.js'

const BLOCKS = extendBranch([], 2000, { blockBytes: 4000 })
const sumByteLengths = blocks => blocks.reduce((sum, { length }) => sum + length, 0)
const CHAIN_BYTES = sumByteLengths(BLOCKS)
const LINK = { latencyMs: 20, bytesPerSecond: 500_000 }

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

async function addServers(simulation, serverCount, init) {
  const servers = []
  while (servers.length < serverCount) servers.push(await addNode(simulation, { ...LINK, blocks: BLOCKS, ...init }))
  return servers
}

/** Returns a function that returns the node's peak `bufferedBytes`. */
function trackPeakBufferedBytes(simulation, { host }) {
  let peakBytes = 0
  simulation.always(() => {
    peakBytes = Math.max(peakBytes, host.services.blockSync.progress().bufferedBytes)
  })
  return () => peakBytes
}

for (const [blockBytes, count] of [
  [200_000, 20],
  [2e6, 6]
]) {
  testSimulation(
    `on a local link that takes ${blockBytes / 20_000} s per block, sync completes and the peers stay connected`,
    async (t, simulation) => {
      const blocks = extendBranch([], count, { blockBytes })
      const peers = await addServers(simulation, 3, { blocks })
      const node = await addNode(simulation, { peers, bytesPerSecond: 20_000 })
      await waitForHead(simulation, node, blocks, (2 * sumByteLengths(blocks)) / 20)
      t.deepEqual(getPenalizedPeers(node, 'error', 'invalid'), [])
      t.deepEqual(node.drops, [])
      t.is(node.host.services.nodeManager.list().length, 3)
    }
  )
}

testSimulation(
  'while import throws for a minute, no peer is reported and no request is sent, and then sync resumes',
  async (t, simulation) => {
    let isFailing = false
    class FailingChain extends MemoryChain {
      async import(...batch) {
        if (isFailing) throw new Error('injected disk-full error')
        return super.import(...batch)
      }
    }
    const node = await addNode(simulation, {
      chain: new FailingChain(),
      peers: await addServers(simulation, 3),
      blockSync: { maxBufferBytes: 1e6 }
    })
    await simulation.until(() => getHeight(node) > 300)
    isFailing = true
    await simulation.run(5000)
    const { asked } = node
    await simulation.run(55_000)
    t.is(node.asked, asked)
    t.true(isSyncing(node))
    isFailing = false
    await waitForHead(simulation, node, BLOCKS, 20_000)
    t.deepEqual([...node.faults, ...node.drops], [])
  }
)

testSimulation('while status throws, no peer is reported, and then sync resumes', async (t, simulation) => {
  const node = await addNode(simulation, { peers: await addServers(simulation, 2) })
  await simulation.until(() => getHeight(node) > 300)
  node.chain.status = () => {
    throw new Error('injected disk failure')
  }
  await simulation.run(60_000)
  delete node.chain.status
  let hasSyncedEarly = false
  node.host.services.blockSync.on('synced', ({ height }) => {
    hasSyncedEarly ||= height < BLOCKS.length
  })
  await waitForHead(simulation, node, BLOCKS, 60_000)
  t.deepEqual([hasSyncedEarly, node.faults, node.drops], [false, [], []])
})

testSimulation(
  'a listener that throws and suppresses the last head event causes no peer to be reported',
  async (t, simulation) => {
    const blocks = BLOCKS.slice(0, 20)
    const chain = new MemoryChain()
    chain.on('head', ({ head }) => {
      if (head.height === blocks.length) throw new Error('injected listener failure')
    })
    const node = await addNode(simulation, { chain, peers: await addServers(simulation, 1, { blocks }) })
    await waitForHead(simulation, node, blocks)
    await simulation.run(5000)
    t.deepEqual([node.faults, isSyncing(node)], [[], false])
  }
)

testSimulation('a slow local hashAt does not time out a peer that has replied', async (t, simulation) => {
  class SlowChain extends MemoryChain {
    async hashAt(height) {
      await sleep(simulation.clock, 40_000)
      return super.hashAt(height)
    }
  }
  const blocks = BLOCKS.slice(0, 20)
  const node = await addNode(simulation, {
    chain: new SlowChain({ blocks: blocks.slice(0, 5) }),
    peers: await addServers(simulation, 1, { blocks })
  })
  await simulation.run(120_000)
  t.deepEqual([node.faults, getHeight(node)], [[], blocks.length])
})

testSimulation("a corrupt record in either side's chain causes no peer to be reported", async (t, simulation) => {
  const blocks = BLOCKS.slice(0, 20)
  const [server] = await addServers(simulation, 1, { blocks })
  const node = await addNode(simulation, { peers: [server] })
  for (const [chain, method] of [
    [node.chain, 'hashAt'],
    [server.chain, 'read']
  ]) {
    chain[method] = () => unpackItems(Uint8Array.of(9), 1)
    await simulation.run(3000)
    delete chain[method]
  }
  await waitForHead(simulation, node, blocks)
  t.deepEqual([node.faults, server.faults], [[], []])
})

testSimulation(
  'a refused verdict without a reason, from rules in plain JavaScript, does not end sync',
  async (t, simulation) => {
    const blocks = BLOCKS.slice(0, 20)
    const node = await addNode(simulation, { peers: await addServers(simulation, 1, { blocks }) })
    node.chain.import = async () => {
      delete node.chain.import
      return [refused('NOT_YET')]
    }
    await t.notThrowsAsync(waitForHead(simulation, node, blocks, 60_000))
  }
)

testSimulation(
  'maxBufferBytes is enforced when blocks grow from 1 kB to 2 MB while the first range is withheld',
  async (t, simulation) => {
    const blocks = extendBranch(extendBranch([], 300, { blockBytes: 1000 }), 25, { blockBytes: 2e6 })
    const maxBufferBytes = 8e6
    const withholdingPeer = await addBadPeer(simulation, { blocks, script: misbehave.stall() })
    // While they are pruned, these peers cannot serve the first range.
    const peers = await addServers(simulation, 3, { blocks, bytesPerSecond: 5e6 })
    for (const { chain } of peers) chain.lowest = 20
    const node = await addNode(simulation, {
      peers: [withholdingPeer, ...peers],
      blockSync: { maxBufferBytes, timeoutMs: 20_000 }
    })
    const getPeakBytes = trackPeakBufferedBytes(simulation, node)
    await simulation.run(15_000)
    t.is(getHeight(node), 0)
    t.true(node.host.down.bytes < 3 * maxBufferBytes, `${node.host.down.bytes} bytes were fetched`)
    const longerChain = extendBranch(blocks, 1)
    for (const { chain } of peers) await Object.assign(chain, { lowest: 0 }).import(longerChain.slice(-1))
    await waitForHead(simulation, node, longerChain, 60_000)
    t.true(
      getPeakBytes() > maxBufferBytes / 2 && getPeakBytes() <= maxBufferBytes,
      `${getPeakBytes()} bytes were buffered`
    )
    t.deepEqual(
      getPenalizedPeers(node).filter(peer => peer !== withholdingPeer.id),
      []
    )
  }
)

testSimulation(
  'a node on a stale branch converges, though the network reorganises again during the download',
  async (t, simulation) => {
    const peers = await addServers(simulation, 3)
    const node = await addNode(simulation, {
      blocks: extendBranch(BLOCKS.slice(0, 100), 200, { name: 'stale' }),
      peers
    })
    await simulation.until(() => getHeight(node) > 800)
    const finalBranch = extendBranch(BLOCKS.slice(0, 500), 1600, { name: 'last', blockBytes: 4000 })
    await peers[0].chain.import(finalBranch)
    await simulation.run(500)
    for (const { chain } of peers) await chain.import(finalBranch)
    await waitForHead(simulation, node, finalBranch, 20_000)
    t.deepEqual([...node.faults, ...node.drops], [])
  }
)

testSimulation(
  "a range that blocks import is requested from a second peer, and the slower peer's late reply is not penalised",
  async (t, simulation) => {
    const blocks = BLOCKS.slice(0, 200)
    const [slowPeer, fastPeer] = [
      ...(await addServers(simulation, 1, { blocks, latencyMs: 5 })),
      ...(await addServers(simulation, 1, { blocks }))
    ]
    const readBlocks = slowPeer.chain.read.bind(slowPeer.chain)
    slowPeer.chain.read = (...range) => {
      slowPeer.host.up.bytesPerSecond = 2000
      return readBlocks(...range)
    }
    const node = await addNode(simulation, { peers: [slowPeer, fastPeer], latencyMs: 5 })
    let importedCount = 0
    const importBlocks = node.chain.import.bind(node.chain)
    node.chain.import = async (...batch) => {
      importedCount += batch[0].length
      return importBlocks(...batch)
    }
    await waitForHead(simulation, node, blocks, 4000)
    const sentBytes = slowPeer.host.up.bytes
    await simulation.run(60_000)
    t.true(slowPeer.host.up.bytes > sentBytes + 10_000)
    t.is(importedCount, blocks.length)
    t.deepEqual([...node.faults, ...node.drops], [])
  }
)

testSimulation(
  'a peer over the rate limit gets BUSY and is served at that rate, and neither side is reported',
  async (t, simulation) => {
    const maxServeBytesPerSecond = 100_000
    const [server] = await addServers(simulation, 1, { bytesPerSecond: 10e6, blockSync: { maxServeBytesPerSecond } })
    const nodes = [await addNode(simulation, { peers: [server] }), await addNode(simulation, { peers: [server] })]
    const minDurationMs = (1000 * CHAIN_BYTES) / maxServeBytesPerSecond
    for (const node of nodes)
      await waitForHead(simulation, node, BLOCKS, 1.6 * minDurationMs - simulation.clock.elapsedMs)
    t.true(simulation.clock.elapsedMs > 0.9 * minDurationMs)
    t.true(server.host.up.bytes < 2.1 * CHAIN_BYTES)
    t.deepEqual(
      [server, ...nodes].flatMap(({ faults, drops }) => [...faults, ...drops]),
      []
    )
  }
)

testSimulation(
  'a heavier branch is followed although its lighter prefix is many times maxBufferBytes',
  async (t, simulation) => {
    const maxBufferBytes = 200_000
    const node = await addNode(simulation, {
      blocks: extendBranch([], 1999, { name: 'stale' }),
      peers: await addServers(simulation, 2),
      blockSync: { maxBufferBytes }
    })
    const getPeakBytes = trackPeakBufferedBytes(simulation, node)
    await waitForHead(simulation, node, BLOCKS)
    t.true(getPeakBytes() <= maxBufferBytes)
    t.deepEqual(node.faults, [])
  }
)

testSimulation('a fork a thousand blocks deep is found in a few round trips', async (t, simulation) => {
  const heavierBranch = extendBranch(BLOCKS.slice(0, 777), 1300, { name: 'heavier' })
  const [server] = await addServers(simulation, 1, { blocks: heavierBranch })
  const node = await addNode(simulation, { blocks: BLOCKS, peers: [server] })
  await simulation.until(() => node.chain.get(sha256(heavierBranch[777])) !== undefined)
  // Three probes, two lists of checkpoints, and the first ranges.
  t.true(node.asked <= 12, `${node.asked} requests`)
})

testSimulation(
  'a branch that conflicts with finality is reported and not followed, and its peer is not banned',
  async (t, simulation) => {
    const [conflictingPeer] = await addServers(simulation, 1, {
      blocks: extendBranch(BLOCKS.slice(0, 50), 500, { name: 'conflicting' })
    })
    const [honestPeer] = await addServers(simulation, 1, { blocks: BLOCKS.slice(0, 300) })
    const node = await addNode(simulation, {
      chain: new MemoryChain({ blocks: BLOCKS.slice(0, 100), finalityDepth: 10 }),
      peers: [conflictingPeer]
    })
    const conflicts = new Set()
    node.host.services.blockSync.on('conflict', ({ peer }) => conflicts.add(peer))
    await simulation.run(600_000)
    t.false(isSyncing(node))
    await addNode(simulation, { chain: honestPeer.chain, peers: [node] })
    await waitForHead(simulation, node, BLOCKS.slice(0, 300), 5000)
    t.deepEqual([...conflicts], [conflictingPeer.id])
    t.deepEqual(getBannedPeers(node), [])
  }
)

testSimulation('a peer that has pruned the blocks after the fork is not reported', async (t, simulation) => {
  const [prunedPeer] = await addServers(simulation, 1)
  prunedPeer.chain.lowest = 90
  const node = await addNode(simulation, {
    blocks: extendBranch(BLOCKS.slice(0, 50), 50, { name: 'stale' }),
    peers: [prunedPeer]
  })
  await simulation.run(120_000)
  t.false(isSyncing(node))
  await addServers(simulation, 1, { blocks: BLOCKS.slice(0, 150), peers: [node] })
  await waitForHead(simulation, node, BLOCKS, 60_000)
  t.deepEqual(node.faults, [])
})

testSimulation('sync resumes from its height after a crash, and again after a partition', async (t, simulation) => {
  const [server] = await addServers(simulation, 1)
  const node = await addNode(simulation, { peers: [server] })
  await simulation.until(() => getHeight(node) > 1500)
  node.host.crash()
  await node.host.start()
  await waitForHead(simulation, node, BLOCKS)
  t.true(server.host.up.bytes < 1.15 * CHAIN_BYTES)

  simulation.partition([node.host])
  const longerChain = extendBranch(BLOCKS, 500)
  await server.chain.import(longerChain.slice(2000))
  await simulation.run(300_000)
  simulation.heal()
  await waitForHead(simulation, node, longerChain)
  t.deepEqual(getPenalizedPeers(node, 'error', 'invalid'), [])
})

testSimulation('a node is syncing for the whole of a long, slow download', async (t, simulation) => {
  const node = await addNode(simulation, { peers: await addServers(simulation, 2), bytesPerSecond: 8000 })
  await simulation.until(() => isSyncing(node))
  await simulation.until(() => !isSyncing(node), 2000_000)
  t.is(getHeight(node), 2000)
})

testSimulation('a peer is not reported when its branch exceeds the local side branch limit', async (t, simulation) => {
  let attemptCount = 0
  class LimitedChain extends MemoryChain {
    async import() {
      attemptCount++
      return [refused('SIDE_BRANCH_TOO_LARGE', 'the branch exceeds maxSideBlocks')]
    }
  }
  const peers = await addServers(simulation, 1, { blocks: BLOCKS.slice(0, 100) })
  const node = await addNode(simulation, { peers, chain: new LimitedChain() })
  await simulation.until(() => attemptCount > 5, 600_000)
  t.deepEqual(getPenalizedPeers(node), [])
})
