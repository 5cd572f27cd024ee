/** The queues with a real node as their broadcaster. */
import { once } from 'node:events'
import { InlineQueue, relayBroadcaster } from '@chainmesh/broadcast-queue'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ACCEPTED, early, KNOWN, obsolete, refused, sha256, toHex } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, MemoryPool, startProxy, until } from '@chainmesh/testkit'
import { gossipsub } from '@libp2p/gossipsub'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { testWithRedis, startRedis } from '../packages/broadcast-queue/test/bull/redis.js'
import { closeAtTeardown, waitForStatus } from '../packages/broadcast-queue/test/fixtures.js'
import { createTempDirectory } from '../packages/store/test/fixtures/chains.js'
import { waitUntil } from './support/command.js'
import { startHost, startPluginHost } from './support/plugin-hosts.js'

const CONFLICTING_TX = 200

/** A transaction is its own number, then that of its parent if it has one. */
const createPayload = (...numbers) => {
  const tx = Uint8Array.from(numbers)
  return { txid: toHex(sha256(tx)), tx, orderKey: 'ann' }
}

function validateTx([number, parent], pool) {
  if (number === CONFLICTING_TX) return obsolete('SPENT', 'its input is spent')
  const hasParent = parent === undefined || pool.get([...pool.ids()]).some(tx => tx[0] === parent)
  return hasParent ? ACCEPTED : early(Uint8Array.of(parent))
}

async function startNode(t, { hasMempoolSync = true, rules = validateTx, ...services } = {}) {
  const mempool = new MemoryPool({ judge: rules, provides: tx => [tx.slice(0, 1)] })
  return startPluginHost(t, { mempool }, { ...(!hasMempoolSync && { mempoolSync: undefined }), ...services })
}

const isPooled = (node, { tx }) => node.services.intake.mempool.has(sha256(tx))

/** Its `lookup` reads only the node's own pool. */
function createWallet(node) {
  const [promotedTxs, rolledBackTxs] = [[], []]
  const init = {
    node,
    retryDelayMs: 10,
    followIntervalMs: 20,
    maxAttempts: 10_000,
    lookup: payload => ({ state: isPooled(node, payload) ? 'pending' : 'absent' }),
    promote: ({ tx }) => {
      promotedTxs.push(tx[0])
    },
    rollback: ({ tx }) => {
      rolledBackTxs.push(tx[0])
    }
  }
  return { promotedTxs, rolledBackTxs, init }
}

const QUEUES = {
  InlineQueue: { declareTest: test.serial, createStorage: async () => async init => new InlineQueue(init) },
  DurableQueue: {
    declareTest: test.serial,
    createStorage: async t => {
      const path = createTempDirectory(t)
      return async init => new DurableQueue({ ...init, path })
    }
  },
  BullQueue: {
    declareTest: testWithRedis,
    createStorage: async t =>
      startRedis(t).then(
        ({ socket }) =>
          async init =>
            BullQueue.open({ ...init, redis: socket })
      )
  }
}

for (const [name, { declareTest, createStorage }] of Object.entries(QUEUES)) {
  const testQueue = (title, body) =>
    declareTest(`${name} ${title}`, async t => {
      const [openOnStorage, node] = await Promise.all([createStorage(t), startNode(t)])
      const openQueue = async init => closeAtTeardown(t, await openOnStorage(init))
      await body(t, { node, wallet: createWallet(node), openQueue })
    })

  testQueue('promotes only once a peer has the transaction, parents first', async (t, { node, wallet, openQueue }) => {
    const queue = await openQueue({ ...wallet.init, maxAttempts: 1 })
    const payloads = [createPayload(1), createPayload(2, 1), createPayload(3, 2)]
    for (const payload of payloads) await queue.enqueue(payload)
    for (const payload of payloads) await waitForStatus(queue, payload, 'unproven')
    t.like(await queue.retry(payloads[0].txid), { status: 'unproven', finished: false })
    t.like(await queue.abandon(payloads[0].txid), { status: 'unproven', finished: false })
    t.deepEqual([wallet.promotedTxs, wallet.rolledBackTxs], [[], []])

    const peer = await startNode(t)
    await connect(peer, node)
    await waitForStatus(queue, payloads[2], 'completed')
    t.true(isPooled(peer, payloads[2]))
    await waitUntil(() => wallet.promotedTxs.length === 3, 5)
    t.deepEqual(wallet.promotedTxs, [1, 2, 3])
  })

  testQueue('never sends an abandoned child when its parent arrives', async (t, { node, wallet, openQueue }) => {
    const [queue, peer] = await Promise.all([openQueue(wallet.init), startNode(t)])
    await connect(peer, node)
    const [child, sibling] = [createPayload(2, 1), createPayload(3, 1)]
    await queue.enqueue(child)
    await waitForStatus(queue, child, 'unproven')
    t.like(await queue.abandon(child.txid), { status: 'failed', finished: true })
    // The sibling leaves the orphan pool after the child would have, so its arrival shows that the child was not sent.
    await node.services.txRelay.publish([sibling.tx])
    await peer.services.txRelay.publish([createPayload(1).tx])
    await until(peer.services.intake.mempool, 'added', () => isPooled(peer, sibling))
    t.deepEqual([isPooled(node, child), isPooled(peer, child)], [false, false])
    t.deepEqual([wallet.promotedTxs, wallet.rolledBackTxs], [[], [2]])
  })

  testQueue('fails an early child with its parent, and withdraws it', async (t, { node, wallet, openQueue }) => {
    const queue = await openQueue({ ...wallet.init, lookup: undefined })
    for (const payload of [createPayload(CONFLICTING_TX), createPayload(2, CONFLICTING_TX)])
      await queue.enqueue(payload)
    await waitUntil(() => wallet.rolledBackTxs.length === 2, 5)
    t.deepEqual(
      [wallet.promotedTxs, wallet.rolledBackTxs, node.services.intake.txs.waiting],
      [[], [CONFLICTING_TX, 2], 0]
    )
  })

  if (name === 'InlineQueue') continue

  testQueue('pools a whole orderKey without a round trip for each entry', async (t, { node, wallet, openQueue }) => {
    const { promise: isDelivered, resolve } = Promise.withResolvers()
    node.services.txRelay.waitForDelivery = async (_, timeoutMs) => timeoutMs > 0 && isDelivered
    const queue = await openQueue(wallet.init)
    const payloads = [createPayload(1), createPayload(2, 1), createPayload(3, 2)]
    for (const payload of payloads) await queue.enqueue(payload)
    await until(node.mempool, 'added', () => node.mempool.size === 3)
    resolve(true)
    await waitUntil(() => wallet.promotedTxs.length === 3, 5)
    t.deepEqual(wallet.promotedTxs, [1, 2, 3])
  })

  testQueue('resends after a restart a transaction that no peer had received', async (t, { wallet, openQueue }) => {
    const firstQueue = await openQueue({ ...wallet.init, lookup: undefined })
    await firstQueue.enqueue(createPayload(1))
    await waitForStatus(firstQueue, createPayload(1), 'unproven')
    await firstQueue.close()

    const [node, peer] = await Promise.all([startNode(t), startNode(t)])
    await connect(peer, node)
    await waitForStatus(await openQueue({ ...wallet.init, lookup: undefined, node }), createPayload(1), 'completed')
    t.true(isPooled(peer, createPayload(1)))
  })
}

async function createInlineFixture(t, nodeOptions, init) {
  const node = await startNode(t, nodeOptions)
  const wallet = createWallet(node)
  return { node, wallet, queue: closeAtTeardown(t, new InlineQueue({ ...wallet.init, ...init })) }
}

for (const hasMempoolSync of [true, false]) {
  test.serial(`enqueue completes with a peer that ${hasMempoolSync ? 'runs' : 'lacks'} mempool sync`, async t => {
    const { node, queue } = await createInlineFixture(t)
    t.like(await queue.enqueue(createPayload(1)), { status: 'unproven' })
    const peer = await startNode(t, { hasMempoolSync })
    await connect(peer, node)
    t.like(await queue.status(createPayload(1).txid), { status: 'completed' })
    t.like(await queue.enqueue(createPayload(2)), { status: 'completed' })
    await until(peer.services.intake.mempool, 'added', () => peer.services.intake.mempool.size === 2)
  })
}

test.serial('a bootstrap node, and a peer whose pool refuses the transaction, do not count as delivery', async t => {
  const { node, wallet, queue } = await createInlineFixture(t, {}, { timeoutMs: 600 })
  const bootstrapNode = await startHost(t, { nodeManager: nodeManager() })
  await node.dial(bootstrapNode.getMultiaddrs())
  await waitUntil(() => node.services.nodeManager.describe().bootstrapNodes.length === 1, 5)
  t.like(await queue.enqueue(createPayload(1)), { status: 'unproven' })
  await connect(await startNode(t, { rules: () => refused('POOL_FULL', 'the pool is full') }), node)
  t.like(await queue.enqueue(createPayload(2)), { status: 'unproven' })
  t.deepEqual(wallet.promotedTxs, [])
})

test.serial('a peer that disconnects before it has read the transaction does not count as delivery', async t => {
  const { node, queue } = await createInlineFixture(t, { hasMempoolSync: false })
  const peer = await startNode(t, { hasMempoolSync: false })
  await connect(peer, node)
  t.like(await queue.enqueue(createPayload(1)), { status: 'completed' })
  const peerStopped = new Promise(resolve => {
    node.services.txRelay.on('accepted', () => {
      for (const connection of peer.getConnections()) connection.abort(new Error('the peer has crashed'))
      resolve(peer.stop())
    })
  })
  t.like(await queue.enqueue(createPayload(2)), { status: 'unproven' })
  await peerStopped
})

test.serial('a block counts as delivery, also for a queue with no lookup', async t => {
  const validatePoolTx = (_, pool) => (pool.isConfirmed ? obsolete('SPENT', 'its input is spent') : ACCEPTED)
  const node = await startNode(t, { rules: validatePoolTx })
  const { mempool } = node.services.intake
  const queue = closeAtTeardown(t, new InlineQueue({ broadcast: relayBroadcaster(node) }))
  const { txid, tx } = createPayload(1)
  t.like(await queue.enqueue({ txid, tx }), { status: 'unproven' })
  mempool.isConfirmed = true
  mempool.remove([sha256(tx)], 'confirmed')
  t.like(await queue.retry(txid), { status: 'completed', finished: true })
})

test.serial('a transaction that the pool knows as confirmed is complete without a peer', async t => {
  const { queue } = await createInlineFixture(t, { rules: () => KNOWN }, { lookup: undefined })
  t.like(await queue.enqueue(createPayload(1)), { status: 'completed', finished: true })
})

for (const hasMempoolSync of [true, false]) {
  const peerKind = `a peer that ${hasMempoolSync ? 'runs' : 'lacks'} mempool sync`
  test.serial(`a transaction written to a dead connection is resent when ${peerKind} reconnects`, async t => {
    const { node, wallet, queue } = await createInlineFixture(t, {}, { timeoutMs: 600 })
    const peer = await startNode(t, { hasMempoolSync })
    const proxy = await startProxy({ target: peer.getMultiaddrs()[0] })
    t.teardown(async () => proxy.close())
    await node.dial(multiaddr(proxy.address))
    await queue.enqueue(createPayload(1))
    await waitForStatus(queue, createPayload(1), 'completed')
    proxy.freeze()
    t.like(await queue.enqueue(createPayload(2)), { status: 'unproven' })
    t.deepEqual(wallet.promotedTxs, [1])
    const leaveEvents = [node, peer].map(async ({ services }) => once(services.nodeManager, 'leave'))
    proxy.cut()
    await Promise.all(leaveEvents)
    await connect(peer, node)
    await waitForStatus(queue, createPayload(2), 'completed')
    await until(peer.services.intake.mempool, 'added', () => isPooled(peer, createPayload(2)))
  })
}

test.serial('a gossipsub peer counts as delivery, also one that subscribes later', async t => {
  const { node, queue } = await createInlineFixture(t, { bridge: gossipBridge() })
  t.like(await queue.enqueue(createPayload(1)), { status: 'unproven' })
  const peer = await startHost(t, { pubsub: gossipsub() })
  const { bridge } = node.services
  const receivedTxs = []
  peer.services.pubsub.addEventListener('message', ({ detail }) => {
    receivedTxs.push(detail.data[0])
  })
  peer.services.pubsub.subscribe(bridge.topics.txs)
  await peer.dial(node.getMultiaddrs())
  await waitForStatus(queue, createPayload(1), 'completed')
  t.like(await queue.enqueue(createPayload(2)), { status: 'completed' })
  await waitUntil(() => receivedTxs.length >= 2, 5)
  t.deepEqual(receivedTxs, [1, 2])
})

test.serial('a transaction that is withdrawn after its eviction is no longer announced by the relay', async t => {
  const [node, peer] = await Promise.all([startNode(t), startNode(t)])
  await connect(peer, node)
  const [evictedPayload, laterPayload] = [createPayload(1), createPayload(2)]
  await node.services.txRelay.publish([evictedPayload.tx])
  t.false(await node.services.txRelay.withdraw(evictedPayload.tx))
  node.mempool.remove([sha256(evictedPayload.tx)], 'evicted')
  t.true(await node.services.txRelay.withdraw(evictedPayload.tx))
  await node.services.txRelay.publish([laterPayload.tx])
  await until(peer.services.intake.mempool, 'added', () => isPooled(peer, laterPayload))
  t.false(isPooled(peer, evictedPayload))
})
