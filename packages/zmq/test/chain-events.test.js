import { ACCEPTED, early, sha256, toHex } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { createMempool } from '@chainmesh/store'
import { connect, loopbackHost, makeBlock, makeBranch, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { zmqPublisher } from '@chainmesh/zmq'
import test from 'ava'
import * as fc from 'fast-check'
import { createBlock, GENESIS, openTempChain } from '../../store/test/fixtures/chains.js'
import {
  ANY_PORT,
  BODIES,
  toBytes,
  FULL_CHAIN,
  FULL_TXS,
  connectSubscriber,
  MINER_DATA,
  MINIMAL_CHAIN,
  MINIMAL_TXS,
  createRange,
  startPublisher
} from './sockets.js'

const getId = item => toHex(sha256(toBytes(item)))
const getTexts = ({ body }) => body.map(({ text }) => text)

async function startStore(t, init) {
  const chain = await openTempChain(t)
  return startPublisher(t, { chain, mempool: createMempool({ chain }), ...init })
}

async function startHost(t, { chain = new MemoryChain(), mempool = new MemoryPool(), hasPublisher = false } = {}) {
  const zmq = hasPublisher ? { zmq: zmqPublisher({ bind: ANY_PORT, chain, mempool, bodies: BODIES }) } : {}
  const host = await loopbackHost({ ...chainmesh({ chain, mempool }), ...zmq })
  t.teardown(() => host.stop())
  return host
}

test('a transaction first seen in a block comes before the miner data and the block, and a pooled one is not repeated', async t => {
  const { publisher, chain, mempool } = await startStore(t)
  await mempool.add([toBytes('pooled before the subscription')])
  const { receiveMessages } = await connectSubscriber(t, publisher, '')
  await mempool.add([toBytes('pooled')])
  t.deepEqual(getTexts((await receiveMessages(2))[0]), ['pooled'])
  await chain.import([createBlock(GENESIS, 'pooled before the subscription', 'unseen', 'pooled')])

  const messages = await receiveMessages(5)
  t.deepEqual(
    messages.map(({ topic }) => topic),
    [FULL_TXS, MINIMAL_TXS, MINER_DATA, FULL_CHAIN, MINIMAL_CHAIN]
  )
  t.deepEqual(getTexts(messages[0]), ['unseen'])
})

test('a transaction is not repeated if the pool removes it after the head event', async t => {
  const { publisher, chain, mempool } = await startPublisher(t)
  const { receiveEntries } = await connectSubscriber(t, publisher, FULL_TXS)
  mempool.add([toBytes('pooled')])
  await chain.import([makeBlock(chain.network, { txs: ['pooled', 'unseen'].map(toBytes) })])
  mempool.remove([sha256(toBytes('pooled'))])
  mempool.add([toBytes('last')])
  t.deepEqual(await receiveEntries(3, getTexts), ['pooled', 'unseen', 'last'])
})

test('a transaction is announced once, whether it is submitted, relayed, reconciled or first an orphan', async t => {
  const parent = sha256(toBytes('parent'))
  const mempool = new MemoryPool({
    judge: (tx, pool) => (Buffer.from(tx).toString() === 'child' && !pool.has(parent) ? early(parent) : ACCEPTED)
  })
  const remotePool = new MemoryPool()
  remotePool.add([toBytes('reconciled')])
  const [node, peer] = await Promise.all([
    startHost(t, { mempool, hasPublisher: true }),
    startHost(t, { mempool: remotePool })
  ])
  const { receiveEntries } = await connectSubscriber(t, node.services.zmq, FULL_TXS)
  const publishTx = (host, text) => host.services.txRelay.publish([toBytes(text)])

  await connect(node, peer)
  await until(mempool, 'added', () => mempool.size === 1)
  await publishTx(peer, 'relayed')
  await until(mempool, 'added', () => mempool.size === 2)
  t.like(await publishTx(node, 'child'), [{ outcome: 'early' }])
  await publishTx(node, 'parent')
  await until(mempool, 'added', () => mempool.size === 4)

  const txTexts = ['reconciled', 'relayed', 'parent', 'child']
  for (const text of txTexts) await Promise.all([publishTx(node, text), publishTx(peer, text)])
  const { chain } = node.services.intake
  await chain.import([makeBlock(chain.network, { txs: txTexts.map(toBytes) })])
  await publishTx(node, 'last')
  t.deepEqual(await receiveEntries(5, getTexts), [...txTexts, 'last'])
})

test('a reorganisation publishes its blocks once, from the fork, and the sequence numbers every step', async t => {
  const { publisher, chain, mempool } = await startStore(t, { sequence: true })
  const oldBlock = createBlock(GENESIS, 'in both', 'left behind')
  await chain.import([oldBlock])
  const sequence = await connectSubscriber(t, publisher, 'sequence')
  const minimalSubscriber = await connectSubscriber(t, publisher, 'json-minimal')

  const firstBlock = createBlock(GENESIS, 'in both', 'unseen')
  const secondBlock = createBlock(firstBlock)
  await chain.import([firstBlock, secondBlock])
  const thirdBlock = createBlock(secondBlock, 'left behind')
  t.is(mempool.size, 1)
  await chain.import([thirdBlock])

  const [txs, ...heads] = await minimalSubscriber.receiveMessages(3)
  t.deepEqual(
    txs.body.map(({ id }) => id),
    ['left behind', 'unseen'].map(getId)
  )
  t.deepEqual(
    heads.map(({ body }) => body),
    [
      { first_height: 1, first_prev_id: getId(GENESIS), ids: [firstBlock, secondBlock].map(getId) },
      { first_height: 3, first_prev_id: getId(secondBlock), ids: [getId(thirdBlock)] }
    ]
  )
  // Event 0 was emitted before the subscription.
  t.deepEqual(await sequence.receiveEntries(6), [
    { seq: 1, event: 'tx_added', id: getId('left behind') },
    { seq: 2, event: 'block_disconnected', id: getId(oldBlock), height: 1, prev_id: getId(GENESIS) },
    { seq: 3, event: 'block_connected', id: getId(firstBlock), height: 1, prev_id: getId(GENESIS) },
    { seq: 4, event: 'block_connected', id: getId(secondBlock), height: 2, prev_id: getId(firstBlock) },
    { seq: 5, event: 'tx_removed', id: getId('left behind'), cause: 'confirmed' },
    { seq: 6, event: 'block_connected', id: getId(thirdBlock), height: 3, prev_id: getId(secondBlock) }
  ])
})

test('through any forks, a subscriber rebuilds the best branch from either topic', async t => {
  const forksArbitrary = fc.array(fc.record({ depth: fc.nat(400), extraLength: fc.integer({ min: 1, max: 300 }) }), {
    minLength: 1,
    maxLength: 4
  })
  await fc.assert(
    fc.property(forksArbitrary, async steps => {
      const { publisher, chain } = await startPublisher(t, { sequence: true })
      const [sequence, minimalSubscriber] = [
        await connectSubscriber(t, publisher, 'sequence'),
        await connectSubscriber(t, publisher, MINIMAL_CHAIN)
      ]
      for (const [index, { depth, extraLength }] of steps.entries()) {
        const { height } = chain.status()
        const forkHeight = Math.max(0, height - depth)
        await chain.import(
          makeBranch(chain.hashAt(forkHeight), height - forkHeight + extraLength, { name: `fork ${index}` })
        )
      }
      const bestBranchIds = createRange(chain.status().height + 1).map(height => toHex(chain.hashAt(height)))

      const ids = [bestBranchIds[0]]
      while (ids.at(-1) !== bestBranchIds.at(-1)) {
        const { body } = await minimalSubscriber.receiveMessage()
        t.is(body.first_prev_id, ids[body.first_height - 1])
        ids.splice(body.first_height, Infinity, ...body.ids)
      }
      const stack = [bestBranchIds[0]]
      for (let expectedSeq = 0; stack.at(-1) !== bestBranchIds.at(-1);) {
        for (const { seq, event, id } of (await sequence.receiveMessage()).body) {
          t.is(seq, expectedSeq++)
          if (event === 'block_connected') stack.push(id)
          else t.is(stack.pop(), id)
        }
      }
      t.deepEqual([ids, stack], [bestBranchIds, bestBranchIds])
    }),
    { seed: 1, numRuns: 6 }
  )
})

test('a long sync is published with no gap, each transaction before its block, beside a stalled subscriber', async t => {
  const blockCount = 5000
  const blocks = makeBranch(new MemoryChain().network, blockCount, { blockBytes: 1000 })
  const [node, peer] = await Promise.all([
    startHost(t, { hasPublisher: true }),
    startHost(t, { chain: new MemoryChain({ blocks }) })
  ])
  const { zmq } = node.services
  await connectSubscriber(t, zmq, 'json-full', { receiveHighWaterMark: 1, receiveBufferSize: 4096 })
  const { receiveMessage } = await connectSubscriber(t, zmq, '')
  await connect(node, peer)

  const ids = []
  const heights = []
  let txCount = 0
  while (ids.length < blockCount) {
    const { topic, body } = await receiveMessage()
    if (topic === MINIMAL_TXS) txCount += body.length
    if (topic === FULL_CHAIN) heights.push(...body.map(({ height }) => height))
    if (topic === MINIMAL_CHAIN) ids.push(...body.ids)
    if (!(txCount >= heights.length && heights.length >= ids.length))
      t.fail(`${topic} was received before the messages that must precede it`)
  }
  t.deepEqual(ids, blocks.map(getId))
  t.deepEqual(heights, createRange(blockCount, 1))
  t.deepEqual([txCount, zmq.counts.dropped], [blockCount, 0])
})

test('if mempool.ids throws for a new subscriber, only the unpooled transactions of the next head are lost', async t => {
  const { publisher, chain, mempool } = await startStore(t)
  mempool.ids = () => {
    throw new Error('the disk has failed')
  }
  const { receiveEntries } = await connectSubscriber(t, publisher, FULL_TXS)
  delete mempool.ids
  const firstBlock = createBlock(GENESIS, 'lost')
  await chain.import([firstBlock])
  await chain.import([createBlock(firstBlock, 'unseen')])
  t.deepEqual(await receiveEntries(1), [{ text: 'unseen' }])
})

test('the sequence restarts at 0 with the publisher, which counts no events while stopped', async t => {
  const { publisher, mempool } = await startPublisher(t, { sequence: true })
  mempool.add([toBytes('before')])
  await publisher.stop()
  mempool.add([toBytes('meanwhile')])
  await publisher.start()
  const { receiveEntries } = await connectSubscriber(t, publisher, 'sequence')
  mempool.add([toBytes('after')])
  t.like(await receiveEntries(1), [{ seq: 0, id: getId('after') }])
})
