import test from 'ava'
import * as fc from 'fast-check'
import { equalBytes, refused, sleep, toHex } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import { snapshotSync } from '../dist/index.js'
import { OfferTracker } from '../dist/offer-tracker.js'
import { SearchPolicy } from '../dist/search-policy.js'
import { decodeQuery, encodeQuery } from '../dist/wire.js'
import * as nodes from '../../../test/simulation/nodes.js'
import { createStateRootRules, replayState, SNAPSHOT_ATTACKS } from '../../../test/simulation/snapshot-scenario.js'

const { addNode, extendBranch, getBannedPeers, getHeight, getState, isSyncing, waitForHead } = nodes

const SNAPSHOT_CHUNK_BYTES = 256 * 1024
const CHUNK_COUNT = 12
const stateBytes = CHUNK_COUNT * SNAPSHOT_CHUNK_BYTES - 1000
const blocks = extendBranch([], 115)
const expectedState = replayState(blocks, stateBytes)
const LINK = { latencyMs: 10, bytesPerSecond: 2e6 }

/** Its snapshot is at height 100. */
const createServerChain = init =>
  new MemoryChain({ blocks, finalityDepth: 5, snapshots: { stateBytes, interval: 100 }, ...init })
const [{ id }] = createServerChain().snapshots.list()

const testSimulation = (title, scenario) => test(title, async t => simulate(1, simulation => scenario(t, simulation)))
const getProgress = ({ host }) => host.services.snapshotSync.progress

async function addServer(simulation, { chain = createServerChain(), ...init } = {}) {
  const server = await addNode(simulation, { ...LINK, chain, ...init })
  const readChunk = chain.snapshots.readChunk.bind(chain.snapshots)
  server.servedCount = 0
  chain.snapshots.readChunk = async (...args) => {
    server.servedCount++
    return readChunk(...args)
  }
  return server
}

/** `wrapStaged` returns members that replace those of each `StagedSnapshot`. */
async function addJoiner(simulation, { rules, chainInit, wrapStaged, ...init }) {
  const chain = new MemoryChain({ ...chainInit, snapshots: { stateBytes, ...rules } })
  const stage = chain.snapshots.stage.bind(chain.snapshots)
  chain.snapshots.stage = async manifest => {
    const staged = await stage(manifest)
    return { ...staged, ...wrapStaged?.(staged) }
  }
  return addNode(simulation, { ...LINK, chain, ...init })
}

async function assertJoined(t, simulation, node, lowest = 100) {
  await waitForHead(simulation, node, blocks, 300_000)
  t.is(node.chain.status().lowest, lowest)
  t.true(equalBytes(node.chain.snapshots.state, expectedState))
}

for (const hasHeaders of [false, true]) {
  testSimulation(`a pinned snapshot comes from many peers, with hasHeaders ${hasHeaders}`, async (t, simulation) => {
    const peers = []
    for (let count = 0; count < 3; count++)
      peers.push(await addServer(simulation, { chain: createServerChain({ hasHeaders }) }))
    const init = { peers, chainInit: { hasHeaders }, snapshotSync: { id: `0x${toHex(id).toUpperCase()}` } }
    const node = await addJoiner(simulation, init)
    const phases = new Set()
    node.host.services.snapshotSync.on('progress', ({ phase }) => phases.add(phase))
    node.host.services.snapshotSync.on('restored', ({ height }) => phases.add(height))
    let wasReadyEarly = false
    simulation.always(() => {
      wasReadyEarly ||= getHeight(node) < blocks.length && (!isSyncing(node) || getState(node).state === 'in-sync')
    })
    await assertJoined(t, simulation, node)
    await simulation.until(() => getState(node).state === 'in-sync' && !isSyncing(node), 2000)
    t.false(wasReadyEarly)
    t.deepEqual([...phases].slice(-3), ['downloading', 'importing', 100])
    t.true(peers.every(({ servedCount }) => servedCount > 0))
    t.deepEqual(node.faults, [])
    t.is(getProgress(node), undefined)
  })
}

testSimulation('a node says that no peer has its pinned snapshot, and finds it later', async (t, simulation) => {
  const server = await addServer(simulation, { chain: createServerChain({ blocks: blocks.slice(0, 99) }) })
  const node = await addJoiner(simulation, { peers: [server], snapshotSync: { id } })
  await simulation.run(120_000)
  t.like(getState(node), { state: 'behind', syncing: true })
  t.regex(getState(node).reason, new RegExp(`no peer has the snapshot ${toHex(id)}`))
  const [verdict] = await simulation.settle(node.host.services.blockRelay.publish([blocks[0]]))
  t.is(verdict.code, 'IMPORTS_PAUSED')
  await server.chain.import(blocks.slice(99))
  await assertJoined(t, simulation, node)
  t.deepEqual([...node.faults, ...server.faults], [])
})

testSimulation('a node waits for a peer that has the blocks after its snapshot', async (t, simulation) => {
  const server = await addServer(simulation)
  server.chain.lowest = 105
  const node = await addJoiner(simulation, { peers: [server], snapshotSync: { id } })
  await simulation.run(20_000)
  t.like(getState(node), { state: 'behind', syncing: true })
  t.regex(getState(node).reason, /no peer has the blocks after the snapshot at height 100/)
  await addNode(simulation, { blocks, peers: [node] })
  await assertJoined(t, simulation, node)
})

testSimulation('a node that is past its pinned snapshot runs as usual when no copy is left', async (t, simulation) => {
  const server = await addNode(simulation, { blocks })
  const chainInit = { blocks: blocks.slice(0, 105) }
  const node = await addJoiner(simulation, { peers: [server], chainInit, snapshotSync: { id } })
  t.false(isSyncing(node))
  await assertJoined(t, simulation, node, 0)
  await simulation.until(() => getState(node).state === 'in-sync', 2000)
  t.is(getProgress(node), undefined)
})

testSimulation('a node that is below its pinned snapshot restores it', async (t, simulation) => {
  const server = await addServer(simulation, { chain: createServerChain({ retainBlocks: 10 }) })
  const chainInit = { blocks: blocks.slice(0, 20) }
  await assertJoined(t, simulation, await addJoiner(simulation, { peers: [server], chainInit, snapshotSync: { id } }))
})

testSimulation('without a pin or a rule, a node replays the chain', async (t, simulation) => {
  const server = await addServer(simulation)
  await assertJoined(t, simulation, await addJoiner(simulation, { peers: [server] }), 0)
  t.is(server.servedCount, 0)
})

for (const [description, chain, snapshotSyncInit, rules] of [
  ['no peer has a snapshot', createServerChain({ snapshots: {} })],
  ['it exceeds maxSnapshotBytes', createServerChain(), { maxSnapshotBytes: stateBytes - 1 }],
  ['the rule refuses it', createServerChain(), {}, { verifySnapshot: () => refused('TOO_OLD', 'too old') }]
]) {
  testSimulation(`a new node falls back to block sync at once if ${description}`, async (t, simulation) => {
    const server = await addServer(simulation, { chain })
    const init = { peers: [server], rules: rules ?? createStateRootRules(blocks), snapshotSync: snapshotSyncInit }
    const node = await addJoiner(simulation, init)
    await waitForHead(simulation, node, blocks, 1500)
    t.deepEqual([server.servedCount, node.chain.status().lowest, node.faults], [0, 0, []])
  })
}

testSimulation(
  'a node whose peers have pruned its next block restores an authentic snapshot',
  async (t, simulation) => {
    const server = await addServer(simulation, { chain: createServerChain({ retainBlocks: 10 }) })
    const init = { peers: [server], chainInit: { blocks: blocks.slice(0, 20) }, rules: createStateRootRules(blocks) }
    await assertJoined(t, simulation, await addJoiner(simulation, init))
  }
)

for (const [name, attack] of Object.entries(SNAPSHOT_ATTACKS)) {
  testSimulation(`the attack ${name} does not starve a true snapshot`, async (t, simulation) => {
    const chain = createServerChain()
    await attack(chain.snapshots)
    const maliciousPeer = await addServer(simulation, { chain, latencyMs: 1 })
    const server = await addServer(simulation, { latencyMs: 50 })
    const node = await addJoiner(simulation, { peers: [maliciousPeer, server], rules: createStateRootRules(blocks) })
    await assertJoined(t, simulation, node)
    t.deepEqual(getBannedPeers(node), name === 'withheldChunks' ? [] : [maliciousPeer.id])
    t.false(node.faults.some(({ peer }) => peer === server.id))
  })
}

testSimulation('a false snapshot on which the rules throw does not starve a true one', async (t, simulation) => {
  const chain = createServerChain()
  await SNAPSHOT_ATTACKS.falseState(chain.snapshots)
  const peers = [await addServer(simulation, { chain }), await addServer(simulation)]
  const verifyState = ({ height }) => {
    if (height !== 100) throw new Error('undecodable state')
  }
  const node = await addJoiner(simulation, { peers, rules: { ...createStateRootRules(blocks), verifyState } })
  await assertJoined(t, simulation, node)
})

testSimulation(
  'a node that is full finds the only holder of its pinned snapshot by sampling',
  async (t, simulation) => {
    const nodeManager = { minPeers: 2, maxPeers: 2 }
    const archives = [await addNode(simulation, { blocks }), await addNode(simulation, { blocks })]
    const node = await addJoiner(simulation, { peers: archives, nodeManager, snapshotSync: { id } })
    await simulation.run(10_000)
    await addServer(simulation, { peers: archives })
    await simulation.until(() => getHeight(node) > 0, 20 * 60_000)
    await assertJoined(t, simulation, node)
  }
)

testSimulation('a false snapshot that is served slowly is replaced', async (t, simulation) => {
  const chain = createServerChain()
  await SNAPSHOT_ATTACKS.falseState(chain.snapshots)
  const peers = [await addServer(simulation, { chain, bytesPerSecond: 10_000 }), await addServer(simulation)]
  const node = await addJoiner(simulation, { peers, rules: createStateRootRules(blocks) })
  await waitForHead(simulation, node, blocks, 45_000)
  await assertJoined(t, simulation, node)
})

testSimulation(
  'a pinned snapshot that the rules reject is reported, and no peer is penalised',
  async (t, simulation) => {
    const server = await addServer(simulation)
    await SNAPSHOT_ATTACKS.falseState(server.chain.snapshots)
    const snapshotSyncInit = { id: server.chain.snapshots.list()[0].id }
    const init = { peers: [server], rules: createStateRootRules(blocks), snapshotSync: snapshotSyncInit }
    const node = await addJoiner(simulation, init)
    const codes = []
    node.host.services.snapshotSync.on('failure', ({ code }) => codes.push(code))
    await simulation.run(30_000)
    t.regex(getState(node).reason, /the rules reject the snapshot .*wrong state root/)
    t.deepEqual([codes, node.faults, getHeight(node)], [['SNAPSHOT_REJECTED'], [], 0])
  }
)

testSimulation('a peer that deletes its snapshot is not penalised, and another completes it', async (t, simulation) => {
  const server = await addServer(simulation)
  const node = await addJoiner(simulation, { peers: [server], snapshotSync: { id } })
  await simulation.until(() => server.servedCount >= 4)
  server.chain.snapshots.delete(id)
  await simulation.run(10_000)
  t.regex(getProgress(node).reason, /no peer has the remaining chunks/)
  await addServer(simulation, { peers: [node] })
  await assertJoined(t, simulation, node)
  t.deepEqual(node.faults, [])
})

testSimulation('a download resumes after a crash', async (t, simulation) => {
  const server = await addServer(simulation)
  const node = await addJoiner(simulation, { peers: [server], snapshotSync: { id } })
  await simulation.until(() => getProgress(node).bytes >= stateBytes / 2)
  node.host.crash()
  await simulation.run(1000)
  server.servedCount = 0
  await node.host.start()
  await assertJoined(t, simulation, node)
  t.true(server.servedCount <= CHUNK_COUNT / 2, `${server.servedCount} chunks were served`)
})

testSimulation('a slow disk limits the download to maxBufferBytes, and penalises no peer', async (t, simulation) => {
  const peers = [await addServer(simulation), await addServer(simulation)]
  let [writtenCount, maxPendingCount] = [0, 0]
  const wrapStaged = staged => ({
    async writeChunk(...args) {
      await sleep(simulation.clock, 15_000)
      maxPendingCount = Math.max(maxPendingCount, peers[0].servedCount + peers[1].servedCount - writtenCount++)
      return staged.writeChunk(...args)
    }
  })
  const snapshotSyncInit = { id, maxBufferBytes: 3 * SNAPSHOT_CHUNK_BYTES }
  const node = await addJoiner(simulation, { peers, wrapStaged, snapshotSync: snapshotSyncInit })
  await assertJoined(t, simulation, node)
  // A late chunk may be served twice.
  t.true(maxPendingCount <= 5, `${maxPendingCount} chunks were pending`)
  t.deepEqual(node.faults, [])
})

for (const methodName of ['writeChunk', 'commit']) {
  testSimulation(`a port that throws in ${methodName} is reported and retried`, async (t, simulation) => {
    let isFull = true
    const wrapStaged = staged => ({
      [methodName]: async (...args) => (isFull ? Promise.reject(new Error('ENOSPC')) : staged[methodName](...args))
    })
    const node = await addJoiner(simulation, { peers: [await addServer(simulation)], wrapStaged, snapshotSync: { id } })
    const codes = new Set()
    node.host.services.snapshotSync.on('failure', ({ code }) => codes.add(code))
    await simulation.until(() => /local chain fails.*ENOSPC/.test(getState(node).reason), 10_000)
    await simulation.run(20_000)
    isFull = false
    await assertJoined(t, simulation, node)
    t.deepEqual([[...codes], node.faults], [['PORT_FAILURE'], []])
  })
}

testSimulation('stop ends a download at once, and closes the staged snapshot', async (t, simulation) => {
  let closeCount = 0
  const wrapStaged = () => ({ close: async () => void closeCount++ })
  const node = await addJoiner(simulation, { peers: [await addServer(simulation)], wrapStaged, snapshotSync: { id } })
  await simulation.until(() => getProgress(node).bytes > 0)
  await simulation.settle(node.host.services.snapshotSync.stop(), 100)
  t.is(closeCount, 1)
})

testSimulation('a server keeps to maxServeBytesPerSecond without a penalty', async (t, simulation) => {
  const server = await addServer(simulation, { snapshotSync: { maxServeBytesPerSecond: 200_000 } })
  const node = await addJoiner(simulation, { peers: [server], snapshotSync: { id } })
  await assertJoined(t, simulation, node)
  t.true(simulation.clock.elapsedMs > 12_000)
  t.deepEqual(node.faults, [])
})

for (const hasHeaders of [false, true]) {
  for (const [forkHeight, finalityDepth] of [
    [20, Infinity],
    [20, 10],
    [380, Infinity]
  ]) {
    const title = `a fork at ${forkHeight}, with finalityDepth ${finalityDepth} and hasHeaders ${hasHeaders}`
    testSimulation(`a peer is not penalised for having pruned ${title}`, async (t, simulation) => {
      const trunk = extendBranch([], 420)
      const fork = extendBranch(trunk.slice(0, forkHeight), 405 - forkHeight, { name: 'fork' })
      const prunedChain = new MemoryChain({ blocks: trunk, hasHeaders, finalityDepth: 5, retainBlocks: 20 })
      const peer = await addNode(simulation, { chain: prunedChain })
      const chain = new MemoryChain({ blocks: fork, hasHeaders, finalityDepth })
      const node = await addNode(simulation, { chain, peers: [peer] })
      await simulation.run(120_000)
      t.deepEqual([...node.faults, ...peer.faults], [])
      t.like(getState(node), { state: 'behind' })
      t.regex(getState(node).reason, /pruned/)
    })
  }
}

testSimulation('a peer that prunes without a head event is not penalised', async (t, simulation) => {
  const peer = await addNode(simulation, { blocks })
  const node = await addNode(simulation, { peers: [peer] })
  await simulation.until(() => node.host.services.nodeManager.list().length > 0)
  peer.chain.lowest = 100
  await simulation.until(() => getState(node).reason.endsWith('pruned the block at height 1'), 1000)
  await simulation.run(60_000)
  t.deepEqual(node.faults, [])
})

test('bad options are rejected', t => {
  const mempool = new MemoryPool()
  for (const [create, message] of [
    [() => snapshotSync({ id: 'abc' }), /64 hex digits/],
    [() => snapshotSync({ id: new Uint8Array(31) }), /32 bytes/],
    [() => snapshotSync({ maxBufferBytes: 0 }), /maxBufferBytes/],
    [() => chainmesh({ chain: new MemoryChain(), mempool, snapshot: id }), /requires a chain that has snapshots/]
  ])
    t.throws(create, { code: 'BAD_OPTION', message })
})

test('a query survives encoding', async t => {
  const ids = fc.uint8Array({ minLength: 32, maxLength: 32 }).map(toHex)
  const queries = fc.oneof(
    fc.record({ kind: fc.constantFrom('offers', 'manifest', 'anchor'), id: ids }),
    fc.record({ kind: fc.constant('chunk'), id: ids, index: fc.integer({ min: 0, max: 2 ** 32 - 1 }) })
  )
  await fc.assert(
    fc.asyncProperty(queries, async query => void t.deepEqual(decodeQuery(encodeQuery(query)), { ...query })),
    { seed: 1 }
  )
})

test('whatever peers offer, each has one check at a time and retains one candidate', async t => {
  const peers = ['a', 'b', 'c']
  const offers = fc.array(fc.integer({ min: 1, max: 9 }).map(height => ({ id: `id ${height}`, height })))
  const steps = fc.array(fc.tuple(fc.constantFrom(...peers), offers, fc.constantFrom('verified', 'rejected', 'none')))
  const goal = { localHeight: 2, pinnedId: undefined, acceptsUnpinned: true, pollIntervalMs: 1000 }
  const property = fc.asyncProperty(steps, async stepList => {
    const tracker = new OfferTracker()
    const checks = new Map()
    for (const [index, [peer, peerOffers, outcome]] of stepList.entries()) {
      const now = 700 * index
      for (const action of tracker.takeActions(peers, goal, now).filter(({ type }) => type === 'check')) {
        t.false(checks.has(action.peer))
        t.true(action.offer.height > goal.localHeight)
        checks.set(action.peer, action.offer)
      }
      t.true(tracker.candidates.length <= peers.length)
      tracker.onPolled(peer, peerOffers, now)
      const offer = checks.get(peer)
      if (offer === undefined || outcome === 'none') continue
      checks.delete(peer)
      tracker.onChecked(peer, outcome === 'verified' ? { id: offer.id, manifest: offer } : outcome, now)
    }
  })
  await fc.assert(property, { seed: 1 })
})

test('no claims pause a node for over two minutes without a pin, or admit a snapshot without a rule', async t => {
  const createHead = (height, lowest = 0) => ({ height, weight: BigInt(height), lowest })
  const steps = fc.array(fc.tuple(fc.nat(40_000), fc.nat(100), fc.nat(100), fc.boolean()), { minLength: 1 })
  const property = fc.asyncProperty(steps, fc.boolean(), async (stepList, canAuthenticate) => {
    const policy = new SearchPolicy(undefined, canAuthenticate)
    const localHead = createHead(0)
    let now = 0
    policy.onPeerJoined(createHead(50), localHead, now)
    for (const [delayMs, height, lowest, hasFailed] of stepList) {
      now += delayMs
      policy.onPeerJoined(createHead(height, lowest), localHead, now)
      if (hasFailed) policy.onDownloadEnded(false, now)
      const decision = policy.getDecision(localHead, [createHead(height, lowest)], now)
      if (!canAuthenticate) t.false(decision.acceptsUnpinned)
      else if (now >= 120_000) t.false(decision.pausesForSearch || decision.pausesForDownload)
    }
  })
  await fc.assert(property, { seed: 1 })
})
