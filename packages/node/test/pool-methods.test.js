import { setImmediate } from 'node:timers/promises'
import { keyOf, sha256, toHex } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createMempool } from '@chainmesh/store'
import { makeBlock, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { zmqPublisher } from '@chainmesh/zmq'
import test from 'ava'
import * as fc from 'fast-check'
import {
  createBlock,
  createBranch,
  createNumberedTxs,
  GENESIS,
  openTempChain,
  toBytes
} from '../../store/test/fixtures/chains.js'
import { VersionedIdSet } from '../dist/rpc/versioned-id-set.js'

const ZMQ = { bind: 'tcp://127.0.0.1:0', sequence: true }
const NETWORK = sha256(toBytes('no blocks'))

const getId = text => toHex(sha256(toBytes(text)))
const getPooledIds = mempool => Array.from(mempool.ids(), toHex).sort()
const addTxs = (mempool, ...texts) => mempool.add(texts.map(toBytes))
const removeTxs = (mempool, ...texts) => mempool.remove(texts.map(text => sha256(toBytes(text))))

async function startNode(t, init = {}) {
  const ports = init.network === undefined ? { chain: new MemoryChain(), mempool: new MemoryPool() } : {}
  const node = await createNode({ ...ports, rpc: {}, ...init })
  t.teardown(node.stop)
  return { node, mempool: node.mempool, client: new RpcClient(node.rpcUrl) }
}

test('every page shows the pool and the sequence number as of the first page', async t => {
  const { mempool, client } = await startNode(t, { zmq: ZMQ })
  t.like(await client.call('mempool_list'), { ids: [], size: 0, seq: -1, cursor: undefined })
  addTxs(mempool, 'a', 'b', 'c', 'd', 'e')
  const firstPage = await client.call('mempool_list', { limit: 2 })
  t.like(firstPage, { ids: ['a', 'b'].map(getId), size: 5, seq: 4 })
  removeTxs(mempool, 'a', 'c', 'd')
  addTxs(mempool, 'f', 'd')
  const { cursor, epoch } = firstPage
  t.deepEqual(await client.call('mempool_list', { cursor }), {
    ids: ['c', 'd', 'e'].map(getId),
    size: 5,
    seq: 4,
    epoch
  })
  t.deepEqual(await client.listMempool(), { ids: ['b', 'e', 'f', 'd'].map(getId), size: 4, seq: 9, epoch })
  t.deepEqual(await client.call('mempool_list', { limit: 0 }), { ids: [], size: 4, seq: 9, epoch })
})

test('a listing has a sequence number only if a publisher numbers the events of its pool', async t => {
  const [mempool, votes] = [new MemoryPool(), new MemoryPool()]
  const services = { publisher: zmqPublisher({ ...ZMQ, mempool }) }
  const { client } = await startNode(t, { mempool, mempools: { votes }, services, zmq: { bind: ZMQ.bind } })
  addTxs(mempool, 'a')
  t.is((await client.listMempool()).seq, 0)
  t.deepEqual(await client.listMempool({ name: 'votes' }), { ids: [], size: 0 })
})

test('after a restart the epoch differs, and an old cursor has expired', async t => {
  const mempool = new MemoryPool()
  addTxs(mempool, 'a', 'b')
  const first = await startNode(t, { mempool, zmq: ZMQ })
  const { cursor, epoch } = await first.client.call('mempool_list', { limit: 1 })
  await first.node.stop()
  t.is(mempool.listenerCount('added') + mempool.listenerCount('removed'), 0)
  const { client } = await startNode(t, { mempool, zmq: ZMQ })
  t.not((await client.listMempool()).epoch, epoch)
  await t.throwsAsync(client.call('mempool_list', { cursor }), { code: 'CURSOR_EXPIRED' })
})

/** Each returns an `ids()` that treats a change during the iteration differently. */
const ITERATORS = {
  'follows changes': readIds => readIds,
  'is a copy': readIds => () => [...readIds()],
  'skips ids after a removal': (readIds, mempool) =>
    function* () {
      let ids = [...readIds()]
      mempool.once('removed', () => (ids = [...readIds()]))
      for (let index = 0; index < ids.length; index++) yield ids[index]
    },
  'throws after a change': (readIds, mempool) =>
    function* () {
      const { size } = mempool
      for (const id of readIds()) {
        if (mempool.size !== size) throw new Error('concurrent modification')
        yield id
      }
    }
}

for (const [behaviour, createIterator] of Object.entries(ITERATORS)) {
  test(`a large pool is read once, in slices, and exactly, if its iterator ${behaviour}`, async t => {
    const { mempool, client } = await startNode(t)
    addTxs(mempool, ...createNumberedTxs('tx', 10_500))
    const readIds = mempool.ids.bind(mempool)
    const iterateIds = createIterator(readIds, mempool)
    let callCount = 0
    mempool.ids = () => {
      if (++callCount === 1) {
        void setImmediate().then(() => {
          removeTxs(mempool, 'tx0', 'tx1', 'tx9000')
          addTxs(mempool, 'late')
        })
      }
      return iterateIds()
    }
    const { ids } = await client.listMempool()
    const firstCallCount = callCount
    await client.listMempool()
    t.is(callCount, firstCallCount)
    t.true(ids.includes(getId('late')))
    t.is(ids.toSorted().join(), getPooledIds({ ids: readIds }).join())
  })
}

test('a pool that throws fails one listing, and not the next', async t => {
  const errors = []
  const { mempool, client } = await startNode(t, { onError: error => errors.push(error.message) })
  mempool.ids = () => {
    throw new Error('injected failure')
  }
  await t.throwsAsync(client.listMempool(), { code: 'INTERNAL_ERROR' })
  delete mempool.ids
  addTxs(mempool, 'a')
  t.deepEqual((await client.listMempool()).ids, [getId('a')])
  t.deepEqual(errors, ['injected failure'])
})

test('a version of the id set reads exactly, until more removals than are retained have followed it', async t => {
  const retainedRemovalCount = 8
  const steps = fc.array(fc.tuple(fc.constantFrom('add', 'delete'), fc.constantFrom(...'abcd')), {
    minLength: 100,
    maxLength: 200
  })
  let expiredCount = 0
  await fc.assert(
    fc.property(steps, fc.integer({ min: 1, max: 3 }), (changes, limit) => {
      const [set, model] = [new VersionedIdSet(retainedRemovalCount), new Set()]
      const snapshots = changes.map(([method, key]) => {
        for (const target of [set, model]) target[method](key)
        return { version: set.version, expectedKeys: [...model].join('') }
      })
      return snapshots.every(({ version, expectedKeys }) => {
        const age = set.version.removalCount - version.removalCount
        let page = set.readPage(version, 0, limit)
        if (page === undefined) return ++expiredCount > 0 && age > retainedRemovalCount
        const { keys } = page
        while (page.nextIndex !== undefined) keys.push(...(page = set.readPage(version, page.nextIndex, limit)).keys)
        return keys.join('') === expectedKeys && age <= 1.25 * retainedRemovalCount
      })
    }),
    { seed: 1, numRuns: 50 }
  )
  t.true(expiredCount > 0)
})

test('malformed parameters are BAD_PARAMS', async t => {
  const { client } = await startNode(t)
  const calls = [{ limit: -1 }, { limit: 1.5 }, { limit: '1' }, { cursor: 'x' }, { cursor: 1 }, { name: 'constructor' }]
  for (const params of calls) await t.throwsAsync(client.call('mempool_list', params), { code: 'BAD_PARAMS' })
  await t.throwsAsync(client.call('tx_get', {}), { code: 'BAD_PARAMS' })
})

test('tx_get reads pooled and confirmed transactions from the store', async t => {
  const chain = await openTempChain(t)
  const { mempool, client } = await startNode(t, { chain, mempool: createMempool({ chain }) })
  const block = createBlock(GENESIS, 'mined')
  await chain.import([block])
  await addTxs(mempool, 'pooled')
  t.deepEqual(await client.getTxs(['pooled', 'unknown', 'mined'].map(getId)), [
    { id: getId('pooled'), tx: toHex(toBytes('pooled')), status: 'pending' },
    undefined,
    { id: getId('mined'), tx: toHex(toBytes('mined')), status: 'confirmed', block: getId(block), height: 1 }
  ])
  await t.throwsAsync(client.call('tx_get', { id: getId('unknown') }), { code: 'NOT_FOUND' })
})

test("a batch of tx_get reads a block once, on a chain whose findTx gives only the transaction's location", async t => {
  const chain = new MemoryChain()
  const texts = createNumberedTxs('tx', 100)
  await chain.import([makeBlock(chain.network, { txs: texts.map(toBytes) })])
  const keys = new Set(texts.map(text => keyOf(sha256(toBytes(text)))))
  chain.findTx = async id => (keys.has(keyOf(id)) ? { block: chain.hashAt(1), height: 1 } : undefined)
  const { client } = await startNode(t, { chain })
  const getBlock = chain.get.bind(chain)
  let readCount = 0
  chain.get = hash => ++readCount && getBlock(hash)
  const results = await client.getTxs(texts.map(getId))
  t.deepEqual(
    results.map(({ tx }) => Buffer.from(tx, 'hex').toString()),
    texts
  )
  t.is(readCount, 1)
})

test("getTxs continues after the response's byte limit", async t => {
  const { mempool, client } = await startNode(t, { rpc: { maxBodyBytes: 10_000 } })
  const texts = createNumberedTxs('x'.repeat(4000), 10)
  addTxs(mempool, ...texts)
  const outcomes = await client.batch(texts.map(text => ({ method: 'tx_get', params: { id: getId(text) } })))
  t.is(outcomes.at(-1).error.code, 'RESPONSE_TOO_LARGE')
  t.deepEqual(
    (await client.getTxs(texts.map(getId))).map(({ tx }) => tx),
    texts.map(text => toHex(toBytes(text)))
  )
})

test('without a chain, each method selects a pool by name, and there is no block_get', async t => {
  const votes = createMempool({})
  const mempools = { votes, orders: new MemoryPool() }
  const { client } = await startNode(t, {
    network: NETWORK,
    mempools,
    services: { publisher: zmqPublisher({ ...ZMQ, mempools }) }
  })
  const [name, id, tx] = ['votes', getId('yes'), toHex(toBytes('yes'))]
  t.deepEqual(await client.call('tx_send', { name, tx }), { id, outcome: 'accepted' })
  t.like(await client.listMempool({ name }), { ids: [id], seq: 0 })
  t.like(await client.listMempool({ name: 'orders' }), { size: 0, seq: 0 })
  t.deepEqual(await client.call('tx_get', { name, id }), { id, tx, status: 'pending' })
  t.is((await client.call('tx_status', { name, id })).status, 'pending')
  t.is((await client.call('tx_status', { name: 'orders', id })).status, 'unknown')
  await votes.confirm([sha256(toBytes('yes'))])
  t.deepEqual(await client.call('tx_status', { name, id }), { id, status: 'confirmed' })
  await t.throwsAsync(client.call('tx_send', { tx }), { code: 'BAD_PARAMS', message: /votes, orders/ })
  await t.throwsAsync(client.call('block_get', { height: 0 }), { code: 'UNKNOWN_METHOD' })
})

test('a pruned node reports pruned blocks, and the lowest height that it searched', async t => {
  const chain = await openTempChain(t, { retainBlocks: 1, finalityDepth: 1 })
  const { client } = await startNode(t, { chain, mempool: createMempool({ chain }) })
  t.deepEqual(await client.call('tx_status', { id: getId('x') }), { id: getId('x'), status: 'unknown' })
  await chain.import(createBranch(GENESIS, createNumberedTxs('tx', 200)))
  const { lowest } = chain.status()
  t.like(await client.call('node_status'), { lowest })
  for (const [method, params, code] of [
    ['block_get', { height: lowest - 1 }, 'PRUNED'],
    ['block_get', { hash: toHex(chain.hashAt(lowest - 1)) }, 'PRUNED'],
    ['block_get', { hash: getId('x') }, 'NOT_FOUND'],
    ['tx_get', { id: getId('tx0') }, 'PRUNED'],
    ['tx_get', { id: getId('x') }, 'NOT_FOUND']
  ]) {
    const { message, cause } = await t.throwsAsync(client.call(method, params), { code, message: /pruned/ })
    t.true(message.includes(String(lowest)))
    t.is(cause.data.lowest, lowest)
  }
  for (const height of [0, lowest]) t.like(await client.call('block_get', { height }), { height })
  t.like(await client.call('tx_status', { id: getId('x') }), { status: 'unknown', lowest })
  t.like(await client.call('tx_status', { id: getId('tx0') }), { status: 'confirmed', final: true, lowest })
  t.like(await client.call('tx_send', { tx: toHex(toBytes('tx0')) }), { outcome: 'known' })
  t.deepEqual(await client.getTxs([getId('tx0')]), [undefined])
})
