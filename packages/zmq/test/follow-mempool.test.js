import { EventEmitter } from 'node:events'
import { setImmediate } from 'node:timers/promises'
import { obsolete, sha256, toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createMempool } from '@chainmesh/store'
import { makeBlock, MemoryChain, MemoryPool, seededRandom, until } from '@chainmesh/testkit'
import { followMempool } from '@chainmesh/zmq'
import test from 'ava'
import { Publisher, Subscriber } from 'zeromq'
import { createBranch, GENESIS, openTempChain } from '../../store/test/fixtures/chains.js'
import { restoreSnapshot } from '../../store/test/fixtures/restore-snapshot.js'
import {
  ANY_PORT,
  connectSubscriber,
  createRange,
  FULL_TXS,
  MINIMAL_TXS,
  startPublisher,
  toBytes,
  waitForSubscribers
} from './sockets.js'

const getId = text => toHex(sha256(toBytes(text)))
const formatIds = ids => [...ids].sort().join()

async function startNode(t, init) {
  const node = await createNode({ rpc: {}, zmq: { bind: ANY_PORT, sequence: true }, ...init })
  t.teardown(node.stop)
  return { node, rpc: new RpcClient(node.rpcUrl), endpoint: node.zmq.endpoints[0] }
}

/** Keeps its own set from `added` and `removed`, which must each be a real change. */
function startFollower(t, init) {
  const controller = new AbortController()
  const follower = Object.assign(new EventEmitter(), { ids: new Set(), changes: [] })
  const finished = (async () => {
    for await (const change of followMempool({ ...init, signal: controller.signal })) {
      for (const { id } of change.removed) if (!follower.ids.delete(id)) throw new Error(`${id} was removed twice`)
      for (const id of change.added)
        if (follower.ids.has(id) || !follower.ids.add(id)) throw new Error(`${id} was added twice`)
      follower.changes.push(change)
      follower.emit('change')
    }
  })()
  t.teardown(async () => {
    controller.abort()
    await finished
  })
  const isEqualTo = mempool =>
    follower.changes.length > 0 && formatIds(follower.ids) === formatIds(Array.from(mempool.ids(), toHex))
  follower.waitUntilEqual = async mempool =>
    Promise.race([finished, until(follower, 'change', () => isEqualTo(mempool))])
  return follower
}

/** Forwards the publisher's messages, except those for which `shouldDrop` is true. */
async function startLossyLink(t, publisher, shouldDrop) {
  const [input, output] = [new Subscriber({ linger: 0 }), new Publisher({ linger: 0 })]
  t.teardown(() => [input, output].forEach(socket => socket.close()))
  await output.bind(ANY_PORT)
  input.subscribe('sequence')
  input.connect(publisher.endpoints[0])
  void (async () => {
    for await (const frames of input) if (!shouldDrop() && !output.closed) await output.send(frames)
  })()
  await waitForSubscribers(publisher, 'sequence')
  return output.lastEndpoint
}

for (const [seed, name] of [
  [1, undefined],
  [2, 'votes']
]) {
  test(`a follower that loses messages ends equal to the ${name === undefined ? 'default' : 'named'} pool, which changes between pages`, async t => {
    const [rng, lossRng] = [seededRandom(seed), seededRandom(seed + 100)]
    const chain = new MemoryChain()
    const pools = [new MemoryPool({ chain }), new MemoryPool()]
    const { node, rpc } = await startNode(t, { chain, mempool: pools[0], mempools: { votes: pools[1] } })
    const pickTxs = () => createRange(4).map(() => toBytes(`tx ${Math.floor(rng() * 60)}`))
    let remainingStepCount = 0
    const changePools = async () => {
      if (remainingStepCount-- <= 0) return
      const pool = pools[Math.floor(rng() * 2)]
      pool.remove(pickTxs().map(sha256), 'evicted')
      pool.add(pickTxs())
      if (rng() < 0.1) await chain.import([makeBlock(chain.status().hash, { txs: pickTxs() })])
    }
    const call = rpc.call.bind(rpc)
    rpc.call = async (method, params, options) => call(method, { limit: 10, ...params }, options).finally(changePools)
    const endpoint = await startLossyLink(t, node.zmq, () => lossRng() < 0.2)
    const follower = startFollower(t, { rpc, endpoint, name, checkIntervalMs: 50 })
    for (let round = 0; round < 10; round++) {
      for (remainingStepCount = 30; remainingStepCount > 0; await setImmediate()) await changePools()
      await follower.waitUntilEqual(pools[name === undefined ? 0 : 1])
    }
    t.true(follower.changes.filter(({ isListing }) => isListing).length > 2)
    t.is(formatIds(follower.changes.at(-1).ids), formatIds(follower.ids))
  })
}

test('a follower notices the loss of the last message', async t => {
  const mempool = new MemoryPool()
  const { node, rpc } = await startNode(t, { network: sha256(toBytes('no blocks')), mempool })
  const follower = startFollower(t, {
    rpc,
    endpoint: await startLossyLink(t, node.zmq, () => true),
    checkIntervalMs: 20
  })
  await follower.waitUntilEqual(mempool)
  mempool.add([toBytes('lost')])
  await follower.waitUntilEqual(mempool)
  t.like(follower.changes.at(-1), { added: [getId('lost')], isListing: true })
})

test("a follower lists again after a restart, although the new node's numbers continue the old ones", async t => {
  const [chain, oldPool, newPool] = [new MemoryChain(), new MemoryPool(), new MemoryPool()]
  const { node, rpc, endpoint } = await startNode(t, { chain, mempool: oldPool })
  oldPool.add([toBytes('old')])
  const follower = startFollower(t, { rpc, endpoint })
  await follower.waitUntilEqual(oldPool)
  const port = Number(new URL(node.rpcUrl).port)
  await node.stop()
  const restarted = await startNode(t, {
    chain,
    mempool: newPool,
    rpc: { port },
    zmq: { bind: endpoint, sequence: true }
  })
  newPool.add([toBytes('new')])
  await waitForSubscribers(restarted.node.zmq, 'sequence')
  newPool.add([toBytes('newer')])
  await follower.waitUntilEqual(newPool)
  t.deepEqual([...follower.ids], ['new', 'newer'].map(getId))
})

test('without a loss a follower lists once, and a removal names the replacing transaction', async t => {
  const mempool = new MemoryPool()
  mempool.add([toBytes('first')])
  const { node, rpc, endpoint } = await startNode(t, { chain: new MemoryChain(), mempool })
  const follower = startFollower(t, { rpc, endpoint, checkIntervalMs: 60_000 })
  await Promise.all([follower.waitUntilEqual(mempool), waitForSubscribers(node.zmq, 'sequence')])
  mempool.prependListener('removed', ([removal]) => (removal.replacedBy = sha256(toBytes('second'))))
  mempool.remove([sha256(toBytes('first'))], 'replaced')
  mempool.add([toBytes('second')])
  await follower.waitUntilEqual(mempool)
  t.like(follower.changes, [
    { added: [getId('first')], isListing: true },
    {
      added: [getId('second')],
      removed: [{ id: getId('first'), cause: 'replaced', replacedBy: getId('second') }],
      isListing: false
    }
  ])
})

test('a follower throws if the node publishes no sequence, or lacks the pool', async t => {
  const { rpc, endpoint } = await startNode(t, {
    chain: new MemoryChain(),
    mempool: new MemoryPool(),
    zmq: { bind: ANY_PORT }
  })
  await t.throwsAsync(followMempool({ rpc, endpoint }).next(), { code: 'BAD_OPTION', message: /--zmq-sequence/ })
  await t.throwsAsync(followMempool({ rpc, endpoint, name: 'votes' }).next(), { code: 'BAD_PARAMS' })
  t.throws(() => followMempool({ rpc: 'http://127.0.0.1:1', endpoint }), { code: 'BAD_OPTION' })
})

test("fees and weights come from the pool's getFee at the time of the event, and reach the body functions", async t => {
  const fees = new Map([
    [getId('pooled'), { fee: 2n ** 40n, size: 3 }],
    [getId('fraction'), { fee: 1.6, size: 2.25 }]
  ])
  const mempool = Object.assign(new MemoryPool(), { getFee: id => fees.get(toHex(id)) })
  const bodies = { fullTx: (tx, id, fee) => ({ size: String(fee?.size) }) }
  const { publisher, chain } = await startPublisher(t, { mempool, bodies })
  const [minimal, full] = [
    await connectSubscriber(t, publisher, MINIMAL_TXS),
    await connectSubscriber(t, publisher, FULL_TXS)
  ]
  mempool.add(['pooled', 'fraction', 'no fee'].map(toBytes))
  fees.clear()
  fees.set(getId('unpooled'), { fee: 7, size: 4 })
  await chain.import([makeBlock(chain.network, { txs: [toBytes('unpooled')] })])
  t.deepEqual(
    (await minimal.receiveEntries(4)).map(({ fee, weight }) => [fee, weight]),
    [
      [2 ** 40, 3],
      [2, 2],
      [0, 6],
      [7, 4]
    ]
  )
  t.deepEqual(
    (await full.receiveEntries(4)).map(({ size }) => size),
    ['3', '2.25', 'undefined', '4']
  )
})

test('txSummary overrides only the fields that it returns, and a getFee that throws drops one entry', async t => {
  const mempool = new MemoryPool()
  mempool.getFee = id => (toHex(id) === getId('throws') ? id.missing() : { fee: 5, size: 9 })
  const { publisher, drops } = await startPublisher(t, {
    mempool,
    bodies: { txSummary: (tx, id, { fee }) => ({ fee: 2 * fee }) }
  })
  const { receiveEntries } = await connectSubscriber(t, publisher, MINIMAL_TXS)
  mempool.add(['throws', 'tx'].map(toBytes))
  t.deepEqual(await receiveEntries(1), [{ id: getId('tx'), blob_size: 2, weight: 9, fee: 10 }])
  t.like(drops, [{ code: 'NOT_ENCODED' }])
})

test('a follower stays equal to a pool whose chain jumps to a snapshot', async t => {
  const rules = {
    apply({ txs }, state) {
      for (const tx of txs) state.put(tx, tx)
    }
  }
  const [chain, source] = [await openTempChain(t, { rules }), await openTempChain(t, { rules })]
  const check = (tx, state) => state.get(tx) && obsolete('USED', 'the state has it')
  const mempool = createMempool({ chain, rules: { check } })
  const { rpc, endpoint } = await startNode(t, { chain, mempool })
  const follower = startFollower(t, { rpc, endpoint })
  await mempool.add(['skipped', 'pending'].map(toBytes))
  await follower.waitUntilEqual(mempool)
  await source.import(createBranch(GENESIS, ['skipped', 'a', 'b']))
  await restoreSnapshot(chain, source)
  await mempool.waitForUpdates()
  await follower.waitUntilEqual(mempool)
  t.deepEqual([...follower.ids], [getId('pending')])
})
