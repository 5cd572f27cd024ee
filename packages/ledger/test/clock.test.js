import { systemClock } from '@chainmesh/core'
import { createGenesis, openLedger, proposer } from '@chainmesh/ledger'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { authorities, createTempDirectory } from './fixtures.js'

const DAY_MS = 86_400_000
const genesis = createGenesis({
  blockIntervalMs: 50,
  authorities: authorities.map(({ address }) => address),
  accounts: []
})

/** `time.offsetMs` may be changed while the node runs. */
async function startNode(t, { key, path, offsetMs = 0, peers = [] }) {
  const time = { offsetMs }
  const clock = { ...systemClock, wallTime: () => Date.now() + time.offsetMs }
  const ledger = await openLedger({ path: path ?? (await createTempDirectory(t)), genesis, workers: 1, clock })
  const { promise: clockError, resolve } = Promise.withResolvers()
  const onError = error => error.code.startsWith('CLOCK') && resolve(error)
  const node = await createNode({
    ...ledger,
    bootstrap: peers.flatMap(peer => peer.node.addresses),
    nodeManager: { clock },
    services: key && { proposer: proposer({ ledger, key, onError }) }
  })
  const stop = async () => node.stop().then(ledger.close)
  t.teardown(stop)
  const waitForOwnBlock = async () =>
    until(node.services.intake.blocks, 'accepted', () => ownBlockCount > 0).then(() => ownBlockCount)
  let ownBlockCount = 0
  node.services.intake.blocks.prependListener('accepted', arrivals => {
    ownBlockCount += arrivals.filter(({ source }) => source.peer === undefined).length
  })
  return { ...ledger, node, time, clockError, stop, waitForOwnBlock, countOwnBlocks: () => ownBlockCount }
}

async function waitForBlocks({ chain }, blockCount) {
  const height = chain.status().height + blockCount
  await until(chain, 'head', () => chain.status().height >= height)
}

for (const peerCount of [1, 2]) {
  test(`an authority whose clock is a day ahead of ${peerCount} others signs only once it is set`, async t => {
    const peers = []
    for (const key of authorities.slice(1, 1 + peerCount)) peers.push(await startNode(t, { key, peers: [...peers] }))
    await waitForBlocks(peers[0], 3)
    const skewedNode = await startNode(t, { key: authorities[0], offsetMs: DAY_MS, peers })
    t.like(await skewedNode.clockError, { code: 'CLOCK_AHEAD' })
    await waitForBlocks(skewedNode, 10)
    t.is(skewedNode.countOwnBlocks(), 0)
    t.regex(skewedNode.node.services.nodeState.get().warnings[0].message, /clock is 24 h ahead of/)

    await skewedNode.stop()
    const restartedNode = await startNode(t, { key: authorities[0], path: skewedNode.path, peers })
    t.true((await restartedNode.waitForOwnBlock()) > 0)
  })
}

test('an authority whose clock jumps ahead stops signing, and resumes when it is set back', async t => {
  const authority = await startNode(t, { key: authorities[0] })
  const follower = await startNode(t, { peers: [authority] })
  await waitForBlocks(follower, 3)
  authority.time.offsetMs = DAY_MS
  t.like(await authority.clockError, { code: 'CLOCK_AHEAD' })
  authority.time.offsetMs = 0
  await waitForBlocks(follower, 3)
  t.deepEqual(authority.node.services.nodeState.get().warnings, [])
})

test('followers whose clocks are behind do not stop an authority', async t => {
  const authority = await startNode(t, { key: authorities[0] })
  await authority.waitForOwnBlock()
  for (const offsetMs of [-DAY_MS, -DAY_MS]) await startNode(t, { offsetMs, peers: [authority] })
  await until(authority.node.services.nodeManager, 'join', () => authority.node.status().peers === 2)
  await t.notThrowsAsync(waitForBlocks(authority, 5))
})

test('an authority without peers compares its clock with its bootstrap node', async t => {
  const bootstrapNode = await createBootstrapNode()
  t.teardown(bootstrapNode.stop)
  const authority = await startNode(t, { key: authorities[0], offsetMs: DAY_MS, peers: [{ node: bootstrapNode }] })
  t.like(await authority.clockError, { code: 'CLOCK_AHEAD' })
  t.is(authority.chain.status().height, 0)
})

test('a restarted authority ignores an only peer whose clock is before the head', async t => {
  const authority = await startNode(t, { key: authorities[0] })
  await authority.waitForOwnBlock()
  await authority.stop()
  const follower = await startNode(t, { offsetMs: -DAY_MS })
  // The head must be stale at the restart.
  const offsetMs = 30_000
  const restartedNode = await startNode(t, { key: authorities[0], path: authority.path, offsetMs, peers: [follower] })
  t.true((await restartedNode.waitForOwnBlock()) > 0)
})
