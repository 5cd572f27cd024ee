/** The queues on a node with the store's chain and pool, with no `lookup` and no polling. */
import { InlineQueue } from '@chainmesh/broadcast-queue'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { DurableQueue, LmdbStore } from '@chainmesh/broadcast-queue/durable'
import { early, obsolete, sha256, toHex } from '@chainmesh/core'
import { createMempool } from '@chainmesh/store'
import test from 'ava'
import { startRedis, testWithRedis } from '../packages/broadcast-queue/test/bull/redis.js'
import { closeAtTeardown, recordEvents, waitUntil } from '../packages/broadcast-queue/test/fixtures.js'
import {
  createBlock,
  createTempDirectory,
  GENESIS,
  openTempChain,
  toBytes,
  toText
} from '../packages/store/test/fixtures/chains.js'
import { restoreSnapshot } from '../packages/store/test/fixtures/restore-snapshot.js'
import { startPluginHost } from './support/plugin-hosts.js'

/** A transaction is the text `output fee input`. An input whose name starts with `coin` exists from the genesis. */
function decodeTx(tx) {
  const [output, fee, input] = toText(tx).split(' ')
  return { output: toBytes(output), fee: Number(fee), input: toBytes(input) }
}

const getSpentKey = input => toBytes(`spent ${input}`)
const getTxid = text => toHex(sha256(toBytes(text)))
const createPayload = (text, overrides) => ({ txid: getTxid(text), tx: toBytes(text), context: text, ...overrides })

function applyBlock({ txs }, state) {
  for (const { input, output } of txs.map(decodeTx)) {
    state.put(getSpentKey(input), input)
    state.put(output, output)
  }
}

const POOL_RULES = {
  describe(tx) {
    const { output, fee, input } = decodeTx(tx)
    return { priority: fee, spends: [input], provides: [output] }
  },
  check(tx, state, pool) {
    const { input } = decodeTx(tx)
    if (state.get(getSpentKey(input)) !== undefined) return obsolete('SPENT', 'its input is spent')
    return toText(input).startsWith('coin') || state.get(input) || pool.provider(input) ? undefined : early(input)
  }
}

/** Starts a node with no peers, on a new chain that has `blocks`. */
async function startNode(t, blocks = [], init) {
  const chain = await openTempChain(t, { rules: { apply: applyBlock }, ...init })
  await chain.import(blocks)
  return startPluginHost(t, { chain, mempool: createMempool({ chain, rules: POOL_RULES }) })
}

async function mineBlock({ chain }, ...txs) {
  const block = createBlock(chain.get(chain.status().hash), ...txs)
  await chain.import([block])
  return block
}

const finalizeHead = async ({ chain }) => chain.finalize(chain.status().hash)

/** Prunes every block so far, beyond the 256 whose hashes the store keeps. */
async function pruneBlocks(node, blockCount = 300) {
  const { chain } = node
  const { height, hash } = chain.status()
  let parent = chain.get(hash)
  await chain.import(Array.from({ length: blockCount }, () => (parent = createBlock(parent))))
  await finalizeHead(node)
  await waitUntil(() => chain.status().lowest > height)
}

const QUEUES = {
  InlineQueue: [test.serial, (_, path) => init => new InlineQueue({ ...init, store: new LmdbStore(path) })],
  DurableQueue: [test.serial, (_, path) => init => new DurableQueue({ ...init, path })],
  BullQueue: [
    testWithRedis,
    async t => {
      const { socket } = await startRedis(t)
      return async init => BullQueue.open({ ...init, redis: socket })
    }
  ]
}

for (const [name, [declareTest, createStorage]] of Object.entries(QUEUES)) {
  const testQueue = (title, body, chainInit) =>
    declareTest(`${name} ${title}`, async t => {
      t.timeout(30_000)
      const openOnStorage = await createStorage(t, createTempDirectory(t))
      const rollbacks = new Map()
      const openWallet = async (node, init) => {
        // Without a peer an entry would be retried, which would hide a missing recheck.
        node.services.txRelay.waitForDelivery = async (_, timeoutMs) => timeoutMs > 0
        const rollback = ({ context }, { replacedBy }) => rollbacks.set(context, replacedBy)
        const queue = closeAtTeardown(t, await openOnStorage({ node, rollback, followIntervalMs: Infinity, ...init }))
        const events = recordEvents(queue)
        // `InlineQueue.status` would do a lookup.
        const waitForCounts = async counts =>
          waitUntil(async () => {
            const actualCounts = await queue.counts()
            return Object.entries(counts).every(([status, count]) => actualCounts[status] === count)
          })
        const waitForEvents = async (...names) => {
          await waitUntil(() => events.length >= names.length)
          t.deepEqual(
            events.splice(0).map(event => event.name),
            names
          )
        }
        return { queue, waitForCounts, waitForEvents }
      }
      await body(t, { node: await startNode(t, [], chainInit), openWallet, rollbacks })
    })

  const testPrunedQueue = (title, maxPrunedTxIds, body) => testQueue(title, body, { retainBlocks: 1, maxPrunedTxIds })

  testPrunedQueue('finds in the pool the entries that were pruned', 100, async (t, { node, openWallet, rollbacks }) => {
    const first = await openWallet(node)
    await first.queue.enqueue(createPayload('a 1 coin'))
    await first.waitForCounts({ completed: 1 })
    await first.queue.close()
    await mineBlock(node, 'a 1 coin', 'b 1 coin2')
    await pruneBlocks(node)
    const { queue, waitForCounts } = await openWallet(node)
    await queue.enqueue(createPayload('b 1 coin2'))
    await waitForCounts({ confirmed: 2 })
    for (const text of ['a 1 coin', 'b 1 coin2'])
      await waitUntil(async () => (await queue.status(getTxid(text))).finished)
    t.is(rollbacks.size + node.mempool.size, 0)
  })

  testPrunedQueue('reports an outcome that pruning hides', 0, async (t, { node, openWallet, rollbacks }) => {
    const texts = ['a 1 coin', 'b 1 coin2', 'c 1 coin3']
    const first = await openWallet(node)
    for (const text of texts.slice(0, 2)) await first.queue.enqueue(createPayload(text, { orderKey: 'wallet' }))
    await first.waitForCounts({ completed: 2 })
    await mineBlock(node, texts[0])
    await first.waitForEvents('confirmed')
    await first.queue.close()
    await mineBlock(node, texts[1], texts[2])
    await pruneBlocks(node)
    const { queue, waitForCounts, waitForEvents } = await openWallet(node)
    await queue.enqueue(createPayload(texts[2], { orderKey: 'wallet' }))
    await waitForEvents('needsAttention', 'needsAttention', 'needsAttention')
    for (const text of texts) {
      const { status, error } = await queue.retry(getTxid(text))
      t.is(status, 'needsAttention')
      t.regex(error.reason, new RegExp(`below height ${node.chain.status().lowest}, where blocks are pruned`))
    }
    await queue.enqueue(createPayload('d 1 coin4', { orderKey: 'wallet' }))
    await waitForCounts({ needsAttention: 3, completed: 1 })
    t.is(rollbacks.size, 0)
  })

  testPrunedQueue('knows each outcome while it is open', 0, async (t, { node, openWallet, rollbacks }) => {
    await mineBlock(node, 'z 1 coin0')
    await pruneBlocks(node)
    const { queue, waitForCounts } = await openWallet(node)
    for (const text of ['a 1 coin', 'b 1 coin2']) await queue.enqueue(createPayload(text))
    await waitForCounts({ completed: 2 })
    // The lookups wait until the block is pruned.
    const { promise: pruned, resolve } = Promise.withResolvers()
    const findTx = node.chain.findTx.bind(node.chain)
    node.chain.findTx = async id => pruned.then(() => findTx(id))
    await mineBlock(node, 'a 1 coin', 'x 1 coin2')
    await pruneBlocks(node)
    resolve()
    await waitUntil(() => rollbacks.size > 0)
    await waitForCounts({ confirmed: 1, replaced: 1 })
    t.deepEqual([...rollbacks.keys()], ['b 1 coin2'])
  })

  testQueue('rolls back nothing that a snapshot may have confirmed', async (t, { node, openWallet, rollbacks }) => {
    const { queue, waitForCounts } = await openWallet(node)
    for (const text of ['a 1 coin', 'b 1 coin2']) await queue.enqueue(createPayload(text))
    await waitForCounts({ completed: 2 })
    const source = await startNode(t)
    await mineBlock(source, 'a 1 coin')
    await mineBlock(source)
    await restoreSnapshot(node.chain, source.chain)
    await waitForCounts({ needsAttention: 1, completed: 1 })
    await mineBlock(node, 'b 1 coin2')
    await finalizeHead(node)
    await waitForCounts({ needsAttention: 1, confirmed: 1 })
    t.is(rollbacks.size, 0)
  })

  testQueue('follows a confirmation, a reorganisation and finalize', async (t, { node, openWallet }) => {
    const { queue, waitForCounts, waitForEvents } = await openWallet(node)
    await queue.enqueue(createPayload('a 1 coin', { txid: 'not the id of the pool' }))
    await waitForCounts({ completed: 1 })
    await mineBlock(node, 'a 1 coin')
    await waitForEvents('confirmed')
    const forkBlock = createBlock(GENESIS)
    await node.chain.import([forkBlock, createBlock(forkBlock)])
    await waitForEvents('unconfirmed')
    await mineBlock(node, 'a 1 coin')
    await waitForEvents('confirmed')
    await finalizeHead(node)
    await waitForEvents('final')
    await queue.close()
    t.is(node.chain.getMaxListeners(), 10)
  })

  testQueue('emits what happened while it was closed', async (t, { node, openWallet }) => {
    const { queue, waitForCounts } = await openWallet(node)
    await queue.enqueue(createPayload('a 1 coin'))
    await waitForCounts({ completed: 1 })
    await queue.close()
    await mineBlock(node, 'a 1 coin')
    await finalizeHead(node)
    await (await openWallet(node)).waitForEvents('confirmed', 'final')
  })

  testQueue('calls its own lookup, only for the entries in a block', async (t, { node, openWallet }) => {
    const lookedUpTxs = []
    const lookup = ({ context }) => {
      lookedUpTxs.push(context)
      return { state: 'confirmed', final: true }
    }
    const { queue, waitForCounts, waitForEvents } = await openWallet(node, { lookup })
    for (const text of ['a 1 coin1', 'b 1 coin2', 'c 1 coin3']) await queue.enqueue(createPayload(text))
    await waitForCounts({ completed: 3 })
    await mineBlock(node, 'b 1 coin2')
    await waitForEvents('confirmed', 'final')
    t.deepEqual(lookedUpTxs, ['b 1 coin2'])
  })

  testQueue('reports a transaction that was confirmed before its enqueue', async (t, { node, openWallet }) => {
    await mineBlock(node, 'a 1 coin')
    const { queue, waitForEvents } = await openWallet(node)
    await queue.enqueue(createPayload('a 1 coin'))
    await waitForEvents('confirmed')
  })

  testQueue('finishes at completed without followChain', async (t, { node, openWallet }) => {
    const { queue, waitForCounts } = await openWallet(node, { followChain: false })
    await queue.enqueue(createPayload('a 1 coin'))
    await waitForCounts({ completed: 1 })
    t.like(await queue.status(getTxid('a 1 coin')), { finished: true })
  })

  testQueue(
    'keeps a replacement over a restart, and names it once final',
    async (t, { node, openWallet, rollbacks }) => {
      const { queue, waitForCounts } = await openWallet(node)
      for (const text of ['a 1 coin', 'child 1 a']) await queue.enqueue(createPayload(text, { orderKey: 'ann' }))
      await waitForCounts({ completed: 2 })
      await queue.enqueue(createPayload('b 10 coin', { orderKey: 'ann' }))
      await waitForCounts({ replaced: 2, completed: 1 })
      await queue.close()

      const restartedNode = await startNode(t)
      const addedTxs = []
      restartedNode.mempool.on('added', txs => addedTxs.push(...txs.map(({ tx }) => toText(tx))))
      const restartedWallet = await openWallet(restartedNode)
      for (const text of ['a 1 coin', 'b 10 coin']) await restartedWallet.queue.retry(getTxid(text))
      await mineBlock(restartedNode, 'b 10 coin')
      await restartedWallet.waitForEvents('confirmed')
      t.deepEqual([addedTxs, rollbacks.size], [['b 10 coin'], 0])
      await finalizeHead(restartedNode)
      await waitUntil(() => rollbacks.size === 2)
      t.deepEqual([...rollbacks.values()], [getTxid('b 10 coin'), getTxid('b 10 coin')])
    }
  )

  // An `InlineQueue` sends only in `enqueue` and `retry`.
  if (name === 'InlineQueue') continue

  testQueue('rolls back each of a series of replacements', async (t, { node, openWallet, rollbacks }) => {
    const { queue, waitForCounts } = await openWallet(node)
    for (const [replaced, text] of ['a 1 coin', 'b 10 coin', 'c 100 coin'].entries()) {
      await queue.enqueue(createPayload(text, { orderKey: 'ann' }))
      await waitForCounts({ replaced, completed: 1 })
    }
    await mineBlock(node, 'c 100 coin')
    await finalizeHead(node)
    await waitUntil(() => rollbacks.size === 2)
    t.deepEqual([...rollbacks.values()], [getTxid('c 100 coin'), getTxid('c 100 coin')])
  })

  testQueue('names a conflict that a reorganisation confirms instead', async (t, { node, openWallet, rollbacks }) => {
    const { queue, waitForCounts, waitForEvents } = await openWallet(node)
    await queue.enqueue(createPayload('a 1 coin'))
    await waitForCounts({ completed: 1 })
    await mineBlock(node, 'a 1 coin')
    await waitForEvents('confirmed')
    // The node retains the disconnected block as evidence of delivery.
    node.services.txRelay.waitForDelivery = async () => true
    const forkBlock = createBlock(GENESIS, 'b 0 coin')
    await node.chain.import([forkBlock, createBlock(forkBlock)])
    await waitForEvents('unconfirmed')
    await finalizeHead(node)
    await waitUntil(() => rollbacks.size === 1)
    t.is(rollbacks.get('a 1 coin'), getTxid('b 0 coin'))
  })

  testQueue('resends a transaction whose replacement is dropped', async (t, { node, openWallet, rollbacks }) => {
    const { queue, waitForCounts } = await openWallet(node)
    await queue.enqueue(createPayload('a 1 coin'))
    await waitForCounts({ completed: 1 })
    await mineBlock(node, 'b 0 coin')
    await waitForCounts({ replaced: 1 })
    const forkBlock = createBlock(GENESIS)
    await node.chain.import([forkBlock, createBlock(forkBlock)])
    await waitUntil(() => node.mempool.has(sha256(toBytes('a 1 coin'))))
    await waitForCounts({ completed: 1 })
    t.is(rollbacks.size, 0)
  })

  testQueue('rolls back once a conflict that it never saw is final', async (t, { node, openWallet, rollbacks }) => {
    const { queue, waitForCounts } = await openWallet(node)
    for (const text of ['a 1 coin', 'child 1 a']) await queue.enqueue(createPayload(text, { orderKey: 'ann' }))
    await waitForCounts({ completed: 2 })
    await queue.close()
    const restartedNode = await startNode(t, [createBlock(GENESIS, 'b 0 coin')])
    await (await openWallet(restartedNode)).waitForCounts({ replaced: 1, unproven: 1 })
    t.is(rollbacks.size, 0)
    await finalizeHead(restartedNode)
    await waitUntil(() => rollbacks.size === 2)
    t.deepEqual([...rollbacks.keys()], ['a 1 coin', 'child 1 a'])
  })
}
