// Block sync among peers that send false data or withhold blocks, in virtual time.
import { sha256 } from '@chainmesh/core'
import { makeBranch, MemoryChain, misbehave, simulate } from '@chainmesh/testkit'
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
const LINK = { latencyMs: 20, bytesPerSecond: 1e6 }

const testSimulation = (title, runScenario) =>
  test(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

/** Adds a node whose only peer is malicious until `condition` is true, and then connects an honest peer. */
async function startWithMaliciousPeer(simulation, init, condition) {
  const maliciousPeer = await addBadPeer(simulation, { ...LINK, blocks: BLOCKS, ...init })
  const node = await addNode(simulation, { latencyMs: 20, peers: [maliciousPeer] })
  await simulation.until(() => condition({ maliciousPeer, node }))
  const honestPeer = await addNode(simulation, { ...LINK, blocks: BLOCKS, peers: [node] })
  return { maliciousPeer, node, honestPeer }
}

const hasBlockRequests = ({ maliciousPeer }) => maliciousPeer.services.badPeer.blockQueryCount > 0
const hasFaults = ({ node }) => node.faults.length > 0

/** Returns a function that returns the total time for which `condition` has been true. */
function trackConditionDuration(simulation, condition) {
  let [totalMs, sampledAt, wasTrue] = [0, simulation.clock.now(), false]
  simulation.always(() => {
    if (wasTrue) totalMs += simulation.clock.now() - sampledAt
    sampledAt = simulation.clock.now()
    wasTrue = condition()
  })
  return () => totalMs
}

testSimulation(
  'a node ends synced at the honest head, though one peer claims a billion blocks and another keeps changing its claim',
  async (t, simulation) => {
    const falseClaimPeer = await addBadPeer(simulation, { blocks: [], script: misbehave.falseClaim({ height: 1e9 }) })
    const changingClaimPeer = await addBadPeer(simulation, { blocks: [], script: misbehave.changingClaims() })
    const honestPeer = await addNode(simulation, { ...LINK, blocks: BLOCKS })
    const node = await addNode(simulation, { peers: [falseClaimPeer, changingClaimPeer, honestPeer] })
    await simulation.until(() => node.host.services.blockSync.progress().target === 1e9)
    falseClaimPeer.crash()
    await waitForHead(simulation, node, BLOCKS, 20_000)
    await simulation.until(() => !isSyncing(node), 5000)
    const getSyncingMs = trackConditionDuration(simulation, () => isSyncing(node))
    await simulation.run(300_000)
    t.true(getSyncingMs() <= 30_500, `${getSyncingMs()} ms`)
    t.like(node.host.services.blockSync.progress(), { syncing: false, height: 2000, target: 2000 })
    t.deepEqual(getPenalizedPeers(node), [changingClaimPeer.id])
  }
)

for (const [behavior, script, type, reason] of [
  ['sends empty replies', misbehave.emptyAnswers(), 'error', /0 blocks/],
  ['sends one byte at a time', misbehave.drip(), 'timeout', /stalled/],
  ['sends just above the stall threshold', misbehave.drip({ bytesPerSecond: 250 }), 'timeout', /incomplete/],
  ['stalls partway', misbehave.stall({ afterBytes: 1e6 }), 'timeout', /stalled/]
]) {
  testSimulation(
    `the range of a peer that ${behavior} is fetched from another peer, and only the first is reported`,
    async (t, simulation) => {
      const { maliciousPeer, node } = await startWithMaliciousPeer(simulation, { script }, hasFaults)
      await waitForHead(simulation, node, BLOCKS, 15_000)
      t.is(node.faults[0].type, type)
      t.regex(node.faults[0].reason, reason)
      t.deepEqual(getPenalizedPeers(node), [maliciousPeer.id])
      t.deepEqual(getPenalizedPeers(node, 'invalid'), [])
    }
  )
}

for (const [behavior, init] of Object.entries({
  'a corrupt body under the right hash': { script: misbehave.corruptBodies({ from: 300 }) },
  'blocks that were not requested': { script: misbehave.wrongBlocks({ from: 300 }) },
  'a heavier branch with an invalid block': {
    blocks: [...BLOCKS.slice(0, 300), ...misbehave.invalidBranch(sha256(BLOCKS[299]), 5000)]
  }
})) {
  testSimulation(
    `only the peer that sends ${behavior} is banned, and the real blocks are imported`,
    async (t, simulation) => {
      const { maliciousPeer, node } = await startWithMaliciousPeer(simulation, init, hasBlockRequests)
      await waitForHead(simulation, node, BLOCKS, 20_000)
      t.true(Buffer.concat(node.chain.read(1, Infinity, Infinity)).equals(Buffer.concat(BLOCKS)))
      t.deepEqual(getPenalizedPeers(node), [maliciousPeer.id])
      t.deepEqual(getBannedPeers(node), [maliciousPeer.id])
    }
  )
}

for (const [behavior, init] of Object.entries({
  'that no block has': { script: misbehave.falseCheckpoints({ from: 120 }) },
  'on a branch of its own, which it serves slowly': {
    blocks: extendBranch([], 1900, { name: 'private', blockBytes: 4000 }),
    script: { ...misbehave.falseClaim(), ...misbehave.drip({ bytesPerSecond: 12_000 }) }
  },
  'on a branch of its own, which it withholds': {
    blocks: extendBranch([], 1900, { name: 'private' }),
    script: { ...misbehave.falseClaim(), ...misbehave.drip({ bytesPerSecond: 250 }) }
  }
})) {
  testSimulation(
    `a peer that supplies checkpoints ${behavior}, does not become the only source`,
    async (t, simulation) => {
      const { node, honestPeer } = await startWithMaliciousPeer(simulation, init, hasBlockRequests)
      await waitForHead(simulation, node, BLOCKS, 60_000)
      t.false(getPenalizedPeers(node).includes(honestPeer.id))
    }
  )
}

testSimulation(
  'a branch that needs many time slices resumes in each, while a malicious peer uses the slices between',
  async (t, simulation) => {
    const honestPeer = await addNode(simulation, { blocks: BLOCKS, bytesPerSecond: 50_000 })
    const maliciousPeer = await addBadPeer(simulation, { blocks: [], script: misbehave.falseCheckpoints() })
    const node = await addNode(simulation, {
      blocks: extendBranch([], 1990, { name: 'stale' }),
      peers: [honestPeer, maliciousPeer]
    })
    await waitForHead(simulation, node, BLOCKS, 220_000)
    t.deepEqual(getPenalizedPeers(node), [maliciousPeer.id])
  }
)

testSimulation('a branch with a block that makes import throw yields to another branch', async (t, simulation) => {
  const poisonedBranch = extendBranch([], 3000, { name: 'poisoned' })
  class ThrowingChain extends MemoryChain {
    async import(blocks, links) {
      if (Buffer.from(blocks[0]).includes('poisoned')) throw new Error('injected import failure')
      return super.import(blocks, links)
    }
  }
  const maliciousPeer = await addBadPeer(simulation, { blocks: poisonedBranch })
  const node = await addNode(simulation, { chain: new ThrowingChain(), peers: [maliciousPeer] })
  await simulation.until(() => hasBlockRequests({ maliciousPeer }))
  await addNode(simulation, { ...LINK, blocks: BLOCKS, peers: [node] })
  await waitForHead(simulation, node, BLOCKS, 60_000)
  t.deepEqual(node.faults, [])
})

testSimulation(
  'a peer that reports too low an ancestor cannot cause stored blocks to be fetched',
  async (t, simulation) => {
    let probeCount = 0
    const script = {
      ...misbehave.falseClaim(),
      hash: (hash, height) => (height > 0 && probeCount++ < 100 ? sha256(hash) : hash)
    }
    const maliciousPeer = await addBadPeer(simulation, { blocks: BLOCKS, script })
    const honestPeer = await addNode(simulation, { blocks: BLOCKS })
    const node = await addNode(simulation, { blocks: BLOCKS.slice(0, 1990), peers: [maliciousPeer, honestPeer] })
    await waitForHead(simulation, node, BLOCKS)
    await simulation.run(10_000)
    t.true(node.host.down.bytes < 500_000, `${node.host.down.bytes} bytes`)
    t.false(getPenalizedPeers(node).includes(honestPeer.id))
  }
)

testSimulation('sync completes with one honest peer among seven malicious ones', async (t, simulation) => {
  const { falseClaim, changingClaims, falseCheckpoints, emptyAnswers, drip, stall, corruptBodies } = misbehave
  const peers = []
  for (const script of [
    falseClaim(),
    changingClaims(),
    falseCheckpoints(),
    emptyAnswers(),
    drip(),
    stall(),
    corruptBodies()
  ]) {
    peers.push(
      await addBadPeer(simulation, {
        blocks: BLOCKS.slice(0, 1000),
        script: { ...falseClaim(), ...script },
        latencyMs: 5
      })
    )
  }
  const honestPeer = await addNode(simulation, { ...LINK, blocks: BLOCKS })
  const node = await addNode(simulation, { peers: [...peers, honestPeer] })
  await waitForHead(simulation, node, BLOCKS, 60_000)
  t.false(getPenalizedPeers(node).includes(honestPeer.id))
})

testSimulation('malicious peers with fresh ids can neither prolong syncing nor prevent sync', async (t, simulation) => {
  const honestPeer = await addNode(simulation, { blocks: BLOCKS.slice(0, 100) })
  const node = await addNode(simulation, { blocks: BLOCKS.slice(0, 100), peers: [honestPeer] })
  const getSyncingMs = trackConditionDuration(simulation, () => isSyncing(node))
  const getBehindMs = trackConditionDuration(simulation, () => node.host.services.intake.behind)
  const maliciousPeers = []
  const script = { ...misbehave.falseCheckpoints({ from: 101 }), ...misbehave.stall() }
  for (let iteration = 0; iteration < 200; iteration++) {
    if (iteration === 150) await honestPeer.chain.import(BLOCKS.slice(100, 110))
    maliciousPeers.push(
      await addBadPeer(simulation, { blocks: BLOCKS.slice(0, 100), script, peers: [node], latencyMs: 200 })
    )
    if (maliciousPeers.length > 10) maliciousPeers.shift().crash()
    await simulation.run(500)
    if (iteration === 149) t.true(getSyncingMs() > 0 && getSyncingMs() <= 30_500, `${getSyncingMs()} ms`)
  }
  t.is(getHeight(node), 110)
  t.is(getBehindMs(), 0)
  t.false(getPenalizedPeers(node).includes(honestPeer.id))
})

testSimulation(
  'a malicious peer that occasionally sends a valid block cannot prolong syncing or behind',
  async (t, simulation) => {
    const chain = new MemoryChain()
    const maliciousPeer = await addBadPeer(simulation, {
      chain,
      script: { claim: head => ({ ...head, weight: head.weight * 2n }) }
    })
    const falseClaimPeer = await addBadPeer(simulation, { chain, script: misbehave.falseClaim() })
    const peers = [maliciousPeer, falseClaimPeer]
    while (peers.length < 5) peers.push(await addNode(simulation))
    const node = await addNode(simulation, { peers })
    const getSyncingMs = trackConditionDuration(simulation, () => isSyncing(node))
    const getBehindMs = trackConditionDuration(simulation, () => node.host.services.intake.behind)
    for (const block of makeBranch(chain.network, 60)) {
      await chain.import([block])
      await simulation.run(5000)
    }
    t.true(getHeight(node) > 40)
    t.true(getSyncingMs() < 40_000, `${getSyncingMs()} ms`)
    t.is(getBehindMs(), 0)
  }
)

testSimulation(
  'behind is set from the first blocks of a long download until near its end, and a malicious peer cannot prolong it',
  async (t, simulation) => {
    const maliciousPeer = await addBadPeer(simulation, { blocks: [], script: misbehave.changingClaims() })
    const honestPeer = await addNode(simulation, { ...LINK, blocks: BLOCKS })
    const node = await addNode(simulation, { peers: [maliciousPeer, honestPeer] })
    const changes = []
    node.host.services.intake.on('behind', isBehind =>
      changes.push({ behind: isBehind, height: getHeight(node), at: simulation.clock.now() })
    )
    await waitForHead(simulation, node, BLOCKS)
    const syncedAt = simulation.clock.now()
    await simulation.run(120_000)
    t.deepEqual(
      changes.map(({ behind }) => behind),
      [true, false]
    )
    t.true(changes[0].height >= 20 && changes[0].height < 200)
    t.true(changes[1].height >= 1950 && changes[1].at <= syncedAt + 10_000)
  }
)

testSimulation(
  'a false checkpoint just past the honest head does not leave the last blocks unfetched',
  async (t, simulation) => {
    // The last task has only the malicious peer's hash for height 1000, which no honest peer can serve.
    const blocks = extendBranch([], 984)
    const maliciousPeer = await addBadPeer(simulation, {
      blocks,
      latencyMs: 10,
      script: misbehave.falseCheckpoints({ from: 980 })
    })
    const node = await addNode(simulation, {
      peers: [maliciousPeer],
      latencyMs: 10,
      bytesPerSecond: 20_000,
      blockSync: { maxBufferBytes: 100_000 }
    })
    await simulation.until(() => getHeight(node) > 0)
    const honestPeer = await addNode(simulation, { blocks, peers: [node], latencyMs: 10 })
    await waitForHead(simulation, node, blocks, 60_000)
    t.false(getPenalizedPeers(node).includes(honestPeer.id))
  }
)
