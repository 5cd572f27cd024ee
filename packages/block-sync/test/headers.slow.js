// Headers-first sync, the minimum weight, and excluded branches, in virtual time.
import { equalBytes, invalid, refused, sha256 } from '@chainmesh/core'
import { makeBlock, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import {
  addNode,
  extendBranch,
  getBannedPeers,
  getHeight,
  getPenalizedPeers,
  getState,
  isSyncing,
  waitForHead
} from '../../../test/simulation/nodes.js'
import { HashCommitments } from '../dist/headers/hash-commitments.js'
import { EXCLUSION_VERDICTS, HeaderChain } from './header-chain.js'

const testSimulation = (title, runScenario) =>
  test.serial(title, async t => simulate(1, async simulation => runScenario(t, simulation)))

const addChainNode = async (simulation, init, options) =>
  addNode(simulation, { chain: new HeaderChain(init), ...options })

const honestBlocks = extendBranch([], 3000)
const cheapBlocks = extendBranch([], 2000, { name: 'cheap' })
const minimumWeight = 2500n

async function addMaliciousPeer(simulation, options, claim = { weight: 10n ** 9n }) {
  return addNode(simulation, { chain: Object.assign(new HeaderChain({ blocks: cheapBlocks }), { claim }), ...options })
}

/** Makes `chain` return `verdict` for the header of `block`, until the returned function is called. */
function rejectHeader({ headers }, block, verdict) {
  const { openBranch } = headers
  let isRejecting = true
  headers.openBranch = hash => {
    const branch = openBranch(hash)
    const extend = branch?.extend
    if (branch === undefined) return undefined
    branch.extend = batch => {
      const index = isRejecting ? batch.findIndex(header => equalBytes(header, block)) : -1
      return index < 0 ? extend(batch) : (extend(batch.slice(0, index)) ?? verdict)
    }
    return branch
  }
  return () => (isRejecting = false)
}

testSimulation('equal claims are proven once, and every peer serves blocks', async (t, simulation) => {
  const peers = []
  for (const hasCapabilities of [true, true, true, false])
    peers.push(await addChainNode(simulation, { blocks: honestBlocks }, { hasCapabilities }))
  const node = await addChainNode(simulation, { minimumWeight }, { peers })
  await waitForHead(simulation, node, honestBlocks, 5000)
  t.is(
    peers.reduce((sum, { chain }) => sum + chain.servedHeaderCount, 0),
    3000
  )
  t.true(peers.every(({ chain }) => chain.servedBlockCount > 0))
  t.deepEqual(
    [node, ...peers].flatMap(({ faults }) => faults),
    []
  )
})

for (const hasCapabilities of [true, false]) {
  const kind = hasCapabilities ? 'with' : 'without'
  testSimulation(
    `a false claim ${kind} the capability stores nothing, and delays no honest peer`,
    async (t, simulation) => {
      const maliciousPeer = await addMaliciousPeer(simulation, { hasCapabilities })
      const node = await addChainNode(simulation, { minimumWeight }, { peers: [maliciousPeer] })
      await simulation.run(60_000)
      t.is(node.chain.storedCount, 0)
      t.is(maliciousPeer.chain.servedBlockCount === 0, hasCapabilities)
      t.true(maliciousPeer.chain.servedHeaderCount <= 2000)
      t.deepEqual(getPenalizedPeers(node), [maliciousPeer.id])
      t.not(getState(node).state, 'in-sync')
      await addChainNode(simulation, { blocks: honestBlocks }, { peers: [node] })
      await waitForHead(simulation, node, honestBlocks, 5000)
      t.is(node.chain.storedCount, 3000)
    }
  )
}

testSimulation(
  'a malicious peer without the capability stores nothing beside an honest peer that has it',
  async (t, simulation) => {
    const maliciousPeer = await addMaliciousPeer(simulation, { hasCapabilities: false })
    const peer = await addChainNode(simulation, { blocks: honestBlocks })
    const node = await addChainNode(simulation, { minimumWeight }, { peers: [maliciousPeer, peer] })
    await waitForHead(simulation, node, honestBlocks, 5000)
    await simulation.run(60_000)
    t.is(node.chain.storedCount, 3000)
  }
)

testSimulation(
  'peers without the capability suffice, even beside a malicious peer that has it',
  async (t, simulation) => {
    const peer = await addChainNode(simulation, { blocks: honestBlocks, hasHeaders: false })
    const node = await addChainNode(
      simulation,
      { minimumWeight },
      { peers: [peer, await addMaliciousPeer(simulation)] }
    )
    await waitForHead(simulation, node, honestBlocks, 20_000)
    t.is(node.chain.storedCount, 3000)
    t.false(getPenalizedPeers(node).includes(peer.id))
  }
)

testSimulation('a reconnection does not repeat the headers of a false claim', async (t, simulation) => {
  const maliciousPeer = await addMaliciousPeer(simulation)
  const node = await addChainNode(simulation, {}, { peers: [maliciousPeer] })
  for (let count = 0; count < 3; count++) {
    await simulation.run(1500)
    maliciousPeer.host.crash()
    await maliciousPeer.host.start()
  }
  await simulation.run(60_000)
  t.like(maliciousPeer.chain, { servedHeaderCount: 2000, servedBlockCount: 0 })
  t.is(node.chain.storedCount, 0)
})

testSimulation('an endless header stream ends at maxProofHeaders', async (t, simulation) => {
  const maliciousPeer = await addMaliciousPeer(simulation, {}, { weight: 2n ** 60n, height: 2 ** 50 })
  const node = await addChainNode(
    simulation,
    { minimumWeight },
    { peers: [maliciousPeer], blockSync: { maxProofHeaders: 500 } }
  )
  await simulation.run(600_000)
  t.like(maliciousPeer.chain, { servedHeaderCount: 500, servedBlockCount: 0 })
  t.regex(node.faults[0].reason, /maxProofHeaders \(500\)/)
})

for (const blockCount of [3000, 17_000]) {
  testSimulation(`a peer that proves ${blockCount} headers cannot serve another branch`, async (t, simulation) => {
    const blocks = extendBranch([], blockCount)
    const cheapChain = new HeaderChain({ blocks: cheapBlocks })
    const chain = new HeaderChain({ blocks })
    const readHeaders = chain.headers.read
    chain.headers.read = (...range) =>
      chain.servedHeaderCount < blockCount ? readHeaders(...range) : cheapChain.read(...range)
    chain.read = (...range) => cheapChain.read(...range)
    const node = await addChainNode(simulation, {}, { peers: [await addNode(simulation, { chain })] })
    await simulation.run(20_000)
    t.is(node.chain.storedCount, 0)
    await addChainNode(simulation, { blocks }, { peers: [node] })
    await waitForHead(simulation, node, blocks, 30_000)
    t.is(node.chain.storedCount, blockCount)
  })
}

testSimulation('a heavier proof ends the slow download of a lighter branch', async (t, simulation) => {
  const slowPeer = await addChainNode(simulation, { blocks: cheapBlocks })
  slowPeer.chain.read = async () => new Promise(() => {})
  const node = await addChainNode(simulation, {}, { peers: [slowPeer] })
  await simulation.run(2000)
  await addChainNode(simulation, { blocks: honestBlocks }, { peers: [node] })
  await waitForHead(simulation, node, honestBlocks, 4000)
  t.is(node.chain.storedCount, 3000)
})

testSimulation('silent peers that copy the honest claim delay its proof by a second each', async (t, simulation) => {
  const peers = []
  while (peers.length < 4) peers.push(await addChainNode(simulation, { blocks: honestBlocks }))
  for (const { chain } of peers) chain.read = chain.headers.read = async () => new Promise(() => {})
  const node = await addChainNode(simulation, {}, { peers })
  await simulation.run(500)
  await addChainNode(simulation, { blocks: honestBlocks }, { peers: [node] })
  await waitForHead(simulation, node, honestBlocks, 10_000)
  t.deepEqual(getBannedPeers(node), [])
})

testSimulation('a slow link follows a growing chain, and a restart resumes from the head', async (t, simulation) => {
  let blocks = extendBranch([], 400, { blockBytes: 4000 })
  const peer = await addChainNode(simulation, { blocks })
  const node = await addChainNode(simulation, { minimumWeight: 100n }, { peers: [peer], bytesPerSecond: 20_000 })
  for (let count = 0; count < 150; count++) {
    blocks = extendBranch(blocks, 1)
    await peer.chain.import(blocks.slice(-1))
    await simulation.run(2000)
    if (count > 0 && getHeight(node) < 400) t.true(isSyncing(node) || count === 60)
    if (count !== 60) continue
    node.host.crash()
    await node.host.start()
  }
  await waitForHead(simulation, node, blocks, 120_000)
  t.deepEqual(node.faults, [])
})

testSimulation('a relayed block that waited for its parent is weighed too', async (t, simulation) => {
  const { chain, host } = await addChainNode(simulation, { minimumWeight })
  await simulation.settle(host.services.intake.blocks.submit([cheapBlocks[1]], { via: 'relay', peer: 'sender' }))
  await chain.import([cheapBlocks[0]])
  await simulation.run(5000)
  t.is(chain.storedCount, 1)
})

testSimulation('a peer that has pruned the start of its branch is not penalised', async (t, simulation) => {
  const peer = await addChainNode(simulation, { blocks: honestBlocks })
  peer.chain.lowest = 1000
  const node = await addChainNode(simulation, { blocks: cheapBlocks }, { peers: [peer] })
  await simulation.run(300_000)
  t.deepEqual(node.faults, [])
  t.regex(getState(node).reason, /pruned the header at height 1/)
})

testSimulation('an invalid header bans its sender before any block is requested', async (t, simulation) => {
  const peer = await addChainNode(simulation, { blocks: cheapBlocks })
  const chain = new HeaderChain()
  rejectHeader(chain, cheapBlocks[1500], invalid('BAD_WORK', 'no work'))
  const node = await addNode(simulation, { chain, peers: [peer] })
  await simulation.run(5000)
  t.deepEqual(getBannedPeers(node), [peer.id])
  t.is(peer.chain.servedBlockCount, 0)
})

for (const code of ['FUTURE_BLOCK', 'INVALIDATED']) {
  testSimulation(
    `a header refused with ${code} penalises no peer, and is synced once it passes`,
    async (t, simulation) => {
      const peer = await addChainNode(simulation, { blocks: cheapBlocks })
      const chain = new HeaderChain()
      const endRejection = rejectHeader(chain, cheapBlocks[1990], refused(code, 'not now'))
      const node = await addNode(simulation, { chain, peers: [peer] })
      await simulation.run(60_000)
      t.is(getHeight(node), 1990)
      endRejection()
      await waitForHead(simulation, node, cheapBlocks, 6000)
      t.deepEqual(node.faults, [])
    }
  )
}

testSimulation('a local chain that throws on headers is reported, and penalises no peer', async (t, simulation) => {
  const chain = new HeaderChain()
  const { openBranch } = chain.headers
  chain.headers.openBranch = () => {
    throw new Error('disk failure')
  }
  const node = await addNode(simulation, { chain, peers: [await addChainNode(simulation, { blocks: cheapBlocks })] })
  const failures = []
  node.host.services.intake.blocks.on('failure', ({ message }) => failures.push(message))
  await simulation.run(20_000)
  t.regex(failures[0], /disk failure/)
  t.regex(getState(node).reason, /disk failure/)
  chain.headers.openBranch = openBranch
  await waitForHead(simulation, node, cheapBlocks, 35_000)
  t.deepEqual(node.faults, [])
})

testSimulation('headers prove a conflict with finality, without a block', async (t, simulation) => {
  const peer = await addChainNode(simulation, { blocks: honestBlocks })
  const node = await addChainNode(simulation, { blocks: cheapBlocks, finalityDepth: 10 }, { peers: [peer] })
  const conflicts = []
  node.host.services.blockSync.on('conflict', conflict => conflicts.push(conflict))
  await simulation.run(200_000)
  t.deepEqual(conflicts, [{ peer: peer.id, finalized: 1990 }])
  t.is(peer.chain.servedBlockCount, 0)
})

testSimulation('headers add no round trip for one block, and little time to a long sync', async (t, simulation) => {
  const blocks = extendBranch([], 20_000, { blockBytes: 1000 })
  const measureSync = async hasHeaders => {
    const peer = await addChainNode(simulation, { blocks, hasHeaders }, { latencyMs: 25, bytesPerSecond: 5e6 })
    // A header of the test chain is a whole block, so this measures the worst case: twice the bytes.
    const node = await addChainNode(simulation, { hasHeaders }, { peers: [peer], latencyMs: 25, bytesPerSecond: 5e6 })
    const startedAt = simulation.clock.now()
    await waitForHead(simulation, node, blocks)
    const syncedAt = simulation.clock.now()
    await simulation.run(5000)
    const nextBlocks = extendBranch(blocks, 1)
    await peer.chain.import(nextBlocks.slice(-1))
    await waitForHead(simulation, node, nextBlocks)
    return { syncMs: syncedAt - startedAt, tipMs: simulation.clock.now() - syncedAt - 5000 }
  }
  const [plain, proven] = [await measureSync(false), await measureSync(true)]
  t.log({ plain, proven })
  t.true(proven.tipMs < plain.tipMs + 50)
  t.true(proven.syncMs < 2.5 * plain.syncMs)
})

for (const hasHeaders of [true, false]) {
  const kind = hasHeaders ? 'with' : 'without'
  testSimulation(
    `a chain ${kind} headers is not in sync below its minimum weight, and ignores lighter claims`,
    async (t, simulation) => {
      const peer = await addChainNode(simulation, { blocks: cheapBlocks })
      const node = await addChainNode(simulation, { minimumWeight, hasHeaders }, { peers: [peer] })
      await simulation.run(30_000)
      t.like(peer.chain, { servedBlockCount: 0, servedHeaderCount: 0 })
      t.is(getState(node).state, 'behind')
      t.regex(getState(node).reason, /weight 0 is below minimumWeight \(2500\)/)
      await addChainNode(simulation, { blocks: honestBlocks }, { peers: [node] })
      await simulation.until(() => getState(node).state === 'in-sync', 10_000)
      t.is(getHeight(node), 3000)
      t.deepEqual(node.faults, [])
    }
  )

  for (const verdict of EXCLUSION_VERDICTS) {
    testSimulation(
      `${kind} headers, a branch excluded as ${verdict.outcome} is ignored until it is reconsidered`,
      async (t, simulation) => {
        let blocks = honestBlocks.slice(0, 200)
        const peer = await addChainNode(simulation, { blocks })
        const chain = new HeaderChain({ blocks: blocks.slice(0, 100), hasHeaders })
        chain.exclusion = { hash: sha256(blocks[100]), verdict }
        const node = await addNode(simulation, { chain, peers: [peer] })
        await simulation.run(3000)
        const { servedBlockCount, servedHeaderCount } = peer.chain
        let wasSyncing = false
        simulation.always(() => void (wasSyncing ||= isSyncing(node)))
        const otherPeer = await addChainNode(simulation, { blocks }, { peers: [node] })
        for (let count = 0; count < 10; count++) {
          blocks = honestBlocks.slice(0, blocks.length + 1)
          await peer.chain.import(blocks.slice(-1))
          await simulation.run(20_000)
          t.is(getState(node).state, 'in-sync')
        }
        t.false(wasSyncing)
        t.like(peer.chain, { servedBlockCount, servedHeaderCount })
        t.is(otherPeer.chain.servedBlockCount, 0)
        chain.exclusion = undefined
        await waitForHead(simulation, node, blocks, 3000)
        t.deepEqual(node.faults, [])
      }
    )
  }
}

testSimulation('a peer that leaves an excluded branch is synced from', async (t, simulation) => {
  const peer = await addChainNode(simulation, { blocks: cheapBlocks })
  const chain = new HeaderChain()
  chain.exclusion = { hash: sha256(cheapBlocks[0]), verdict: EXCLUSION_VERDICTS[0] }
  const node = await addNode(simulation, { chain, peers: [peer] })
  await simulation.run(10_000)
  await peer.chain.import(honestBlocks)
  await waitForHead(simulation, node, honestBlocks, 5000)
  t.deepEqual(node.faults, [])
})

testSimulation('a relayed block is stored only near the head, and from the minimum weight', async (t, simulation) => {
  const nodes = [
    await addChainNode(simulation, { blocks: honestBlocks }),
    await addChainNode(simulation, { minimumWeight })
  ]
  const relayChild = async ({ chain, host }, height) => {
    const block = makeBlock(chain.hashAt(height))
    const [verdict] = await simulation.settle(
      host.services.intake.blocks.submit([block], { via: 'relay', peer: 'sender' })
    )
    return verdict.code ?? verdict.outcome
  }
  t.is(await relayChild(nodes[0], 0), 'LOW_WEIGHT')
  t.is(await relayChild(nodes[0], 2800), 'LOW_WEIGHT')
  t.is(await relayChild(nodes[0], 2990), 'stored')
  t.is(await relayChild(nodes[0], 3000), 'accepted')
  t.is(await relayChild(nodes[1], 0), 'LOW_WEIGHT')
})

test('commitments stay bounded, and are the hashes that were appended', async t => {
  const getHash = height => Buffer.from(`hash ${height}`)
  await fc.assert(
    fc.property(
      fc.nat(500),
      fc.array(fc.nat(300), { minLength: 1 }),
      fc.integer({ min: 2, max: 20 }),
      (baseHeight, batchSizes, maxCount) => {
        const commitments = new HashCommitments({ height: baseHeight, hash: getHash(baseHeight) }, maxCount)
        let tipHeight = baseHeight
        for (const length of batchSizes) commitments.append(Array.from({ length }, () => getHash(++tipHeight)))
        for (let height = baseHeight + 1; height <= tipHeight; height++) {
          const next = commitments.getNextCommitment(height)
          if (next.height < height || !equalBytes(next.hash, getHash(next.height))) return false
          if (!equalBytes(commitments.getHash(height) ?? getHash(height), getHash(height))) return false
        }
        return commitments.size <= maxCount
      }
    ),
    { seed: 1 }
  )
  t.pass()
})
