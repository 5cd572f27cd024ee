/** Block sync's serving and prefetch limits, and the limits of the underlying exchange. */
import { decodeReply, getExchangeLimits, Query } from '@chainmesh/block-sync/internal'
import { requestResponse, sha256 } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { makeBlock, makeGenesis, MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode, extendBranch, waitForHead } from '../../../../test/simulation/nodes.js'
import {
  testUpperBound,
  testRejectionAbove,
  ZERO_DELAY_LINK,
  KIB,
  MIB,
  padMessage,
  createArray
} from '../../../../test/support/limits.js'

const BUSY = { code: 'BUSY' }

async function addExchange(simulation, init, bootstrap) {
  return simulation.addHost({
    ...ZERO_DELAY_LINK,
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap, minPeers: 0 }),
      exchange: requestResponse({ handler: request => request, ...init })
    })
  })
}

/**
 * Runs `scenario(sendRequests, simulation)` as a peer of the host from `addServer`. `sendRequests` sends concurrently.
 */
const runAsPeer = async (addServer, init, scenario) =>
  simulate(1, async simulation => {
    const server = await addServer(simulation)
    const { services } = await addExchange(simulation, init, [server.address])
    await simulation.run(1000)
    return scenario(
      async requests =>
        simulation.settle(Promise.all(requests.map(async request => services.exchange.request(server.id, request)))),
      simulation
    )
  }).catch(error => {
    throw error.cause
  })

const runAsSyncPeer = async (init, scenario) =>
  runAsPeer(
    async simulation => addNode(simulation, { ...ZERO_DELAY_LINK, ...init }),
    getExchangeLimits(16 * MIB),
    scenario
  )
const createRangeQuery = blocks =>
  Query.encode({
    blocks: {
      from: 1,
      maxBytes: 16 * MIB,
      ends: blocks.map((block, index) => ({ height: index + 1, hash: sha256(block) }))
    }
  })

testRejectionAbove('requests in a second', 5000, BUSY, async requestCount =>
  runAsPeer(
    async simulation => addExchange(simulation, { name: 'echo' }),
    { name: 'echo' },
    async sendRequests => {
      for (let remainingCount = requestCount; remainingCount > 0; remainingCount -= 1000)
        await sendRequests(createArray(Math.min(remainingCount, 1000), () => Buffer.alloc(1)))
    }
  )
)

/** A slow operation that records its peak concurrency in `peakCount`. */
function createSlowOperation() {
  let activeCount = 0
  const slowOperation = {
    peakCount: 0,
    async run({ clock }, result) {
      slowOperation.peakCount = Math.max(slowOperation.peakCount, ++activeCount)
      await new Promise(resolve => clock.after(100, resolve))
      activeCount--
      return result
    }
  }
  return slowOperation
}

testUpperBound('requests of one peer that are handled at once', 8, async requestCount => {
  const slowOperation = createSlowOperation()
  const addServer = async simulation =>
    addExchange(simulation, { name: 'echo', handler: async request => slowOperation.run(simulation, request) })
  await runAsPeer(addServer, { name: 'echo' }, async sendRequests =>
    sendRequests(createArray(requestCount, () => Buffer.alloc(1)))
  )
  return slowOperation.peakCount === requestCount
})

testUpperBound('queries of one peer that are served at once', 1, async queryCount => {
  const [work, blocks] = [createSlowOperation(), extendBranch([], 1)]
  const chain = new MemoryChain({ blocks })
  await runAsSyncPeer({ chain }, async (sendRequests, simulation) => {
    chain.read = async () => work.run(simulation, blocks)
    await sendRequests(createArray(queryCount, () => createRangeQuery(blocks)))
  })
  return work.peakCount === queryCount
})

testRejectionAbove('bytes in a query', 96 * KIB, { code: 'TOO_LARGE' }, async bytes =>
  runAsSyncPeer({}, async sendRequests => sendRequests([padMessage(Query.encode({ genesis: true }), bytes)]))
)

testUpperBound('bytes in a reply of several blocks', 4 * MIB, async (bytes, t) => {
  // The header and the transaction's length prefix take 36 bytes.
  const firstBlock = makeBlock(sha256(makeGenesis()), { txs: [Buffer.alloc(2 * MIB - 36 - 1)] })
  const blocks = [firstBlock, makeBlock(sha256(firstBlock), { txs: [Buffer.alloc(bytes - firstBlock.length - 36)] })]
  t.is(firstBlock.length + blocks[1].length, bytes)
  return runAsSyncPeer(
    { blocks },
    async sendRequests => decodeReply((await sendRequests([createRangeQuery(blocks)]))[0]).items.length === 2
  )
})

testRejectionAbove('MiB served to one peer in a burst', 256, BUSY, async mebibyteCount => {
  const blocks = extendBranch([], 1, { blockBytes: MIB })
  await runAsSyncPeer({ blocks }, async sendRequests => {
    for (let remainingCount = mebibyteCount; remainingCount > 0; remainingCount--)
      await sendRequests([createRangeQuery(blocks)])
  })
})

/** Returns the highest checkpoint requested while import is blocked, and then completes the sync. */
const findHighestCheckpoint = async (blocks, blockSync) =>
  simulate(1, async simulation => {
    const server = await addNode(simulation, { ...ZERO_DELAY_LINK, blocks })
    const getHash = server.chain.hashAt.bind(server.chain)
    let highestHeight = 0
    server.chain.hashAt = height => {
      // The server also looks up its head for every reply.
      if (height < blocks.length) highestHeight = Math.max(highestHeight, height)
      return getHash(height)
    }
    const [chain, resumed] = [new MemoryChain(), Promise.withResolvers()]
    const importBlocks = chain.import.bind(chain)
    chain.import = async (...args) => resumed.promise.then(async () => importBlocks(...args))
    const node = await addNode(simulation, { chain, blockSync, peers: [server], latencyMs: 1, bytesPerSecond: 1e9 })
    await simulation.run(20_000)
    const reachedHeight = highestHeight
    resumed.resolve()
    await waitForHead(simulation, node, blocks)
    return reachedHeight
  })

/** Checkpoints are requested again only when half have been used. */
function assertNearLimit(t, amount, limit) {
  t.true(amount >= limit / 2 && amount <= limit, `${amount} of ${limit}`)
}

test('checkpoints run at most 100,000 blocks ahead of import', async t => {
  assertNearLimit(t, await findHighestCheckpoint(extendBranch([], 110_000)), 100_000)
})

test('checkpoints run at most eight times maxBufferBytes ahead of import', async t => {
  assertNearLimit(
    t,
    await findHighestCheckpoint(extendBranch([], 5000, { blockBytes: KIB }), { maxBufferBytes: 512 * KIB }),
    8 * 512
  )
})

test('above a withheld range, blocks fill the buffer up to 64 MiB and no further', async t =>
  simulate(1, async simulation => {
    const blocks = extendBranch([], 90, { blockBytes: MIB })
    const [withholdingChain, prunedChain] = [new MemoryChain({ blocks }), new MemoryChain({ blocks })]
    const [readBlocks, head, resumed] = [
      withholdingChain.read.bind(withholdingChain),
      prunedChain.status(),
      Promise.withResolvers()
    ]
    withholdingChain.read = async (...args) => resumed.promise.then(() => readBlocks(...args))
    prunedChain.status = () => ({ ...head, lowest: 2 })
    const peers = [
      await addNode(simulation, { ...ZERO_DELAY_LINK, chain: withholdingChain }),
      await addNode(simulation, { ...ZERO_DELAY_LINK, chain: prunedChain })
    ]
    const node = await addNode(simulation, { peers, latencyMs: 1, bytesPerSecond: 1e9 })
    let peakBytes = 0
    simulation.always(() => {
      peakBytes = Math.max(peakBytes, node.host.services.blockSync.progress().bufferedBytes)
    })
    await simulation.run(4000)
    t.true(peakBytes > 60 * MIB, `${peakBytes} bytes`)
    resumed.resolve()
    await waitForHead(simulation, node, blocks)
    t.true(peakBytes <= 64 * MIB, `${peakBytes} bytes`)
  }))
