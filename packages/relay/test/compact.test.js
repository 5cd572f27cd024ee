import { Buffer } from 'node:buffer'
import { equalBytes, packItems, sha256 } from '@chainmesh/core'
import { linkBlock, makeBlock, makeBranch, MemoryChain, MemoryPool, seededRandom, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { PartsQuery } from '../dist/pb/compact.js'
import { addNode, relayBlock, ONE_WAY_MS } from './compact-fixtures.js'
import { createTxs, createTx } from './fixtures.js'

const { network } = new MemoryChain()
const createBlock = (txs, parent = network) => makeBlock(parent, { txs })
const getBlockHash = block => linkBlock(block).hash
const omitEveryTenth = txs => txs.filter((_, index) => index % 10 !== 5)
const waitForever = async () => new Promise(() => {})
const sumByteLengths = items => items.reduce((sum, { length }) => sum + length, 0)

/** The count and sizes of a full Bitcoin block's transactions: mostly small, with a long tail. */
function createFullBlockTxs(name) {
  const rng = seededRandom(1)
  return Array.from({ length: 3314 }, (_, index) => createTx(`${name} ${index}`, 190 + Math.floor(1850 * rng() ** 9)))
}

const TXS = createTxs('tx', 200, 250)
const BLOCK = createBlock(TXS)
const FULL_TXS = createFullBlockTxs('full')
const FULL_BLOCK = createBlock([createTx('coinbase', 300), ...FULL_TXS])

async function addPair(simulation, senderInit, receiverInit) {
  const sender = await addNode(simulation, senderInit)
  return [sender, await addNode(simulation, { ...receiverInit, peers: [sender] })]
}

test('a full block of pooled transactions is relayed in under 25 kB, with no extra round trip', async t =>
  simulate(1, async simulation => {
    t.true(FULL_BLOCK.length > 1_200_000)
    const pair = await addPair(simulation, { pooled: FULL_TXS }, { pooled: [...createTxs('other', 1000), ...FULL_TXS] })
    const { bytes, extraRoundTrips } = await relayBlock(simulation, ...pair, FULL_BLOCK)
    t.true(bytes <= 25_000, `${bytes} bytes`)
    t.is(extraRoundTrips, 0)
  }))

test('a missing tenth takes one extra round trip, for the first block on a link and for later ones', async t =>
  simulate(1, async simulation => {
    const [sender, receiver] = await addPair(simulation)
    // The smaller block leaves the channel's credit partly used.
    for (const txs of [FULL_TXS, createFullBlockTxs('second').slice(0, 2300), createFullBlockTxs('third')]) {
      sender.mempool.add(txs)
      receiver.mempool.add(omitEveryTenth(txs))
      const { bytes, extraRoundTrips } = await relayBlock(
        simulation,
        sender,
        receiver,
        createBlock(txs, sender.chain.status().hash)
      )
      t.true(bytes <= 25_000 + sumByteLengths(txs) - sumByteLengths(omitEveryTenth(txs)), `${bytes} bytes`)
      t.is(extraRoundTrips, 1)
      await simulation.run(1000)
    }
  }))

test('a node prefills the transactions that it had to fetch', async t =>
  simulate(1, async simulation => {
    const [firstNode, secondNode] = await addPair(simulation, { pooled: TXS }, { pooled: omitEveryTenth(TXS) })
    const thirdNode = await addNode(simulation, { pooled: omitEveryTenth(TXS), peers: [secondNode] })
    const { bytes, elapsedMs } = await relayBlock(simulation, firstNode, thirdNode, BLOCK)
    t.is(Math.round(elapsedMs / ONE_WAY_MS), 3 + 1)
    t.true(bytes < BLOCK.length / 5, `${bytes} bytes`)
  }))

test('a short id collision causes a full block fetch, and no peer is reported', async t =>
  simulate(1, async simulation => {
    const collidingTx = createTx('twin', 250)
    // These two words are XOR-folded together, so the ids collide under every salt.
    const collidingId = Buffer.from(sha256(TXS[7])).map((byte, offset) =>
      offset === 4 || offset === 16 ? byte ^ 1 : byte
    )
    const mempool = Object.assign(new MemoryPool(), {
      id: bytes => (equalBytes(bytes, collidingTx) ? collidingId : sha256(bytes))
    })
    const [sender, receiver] = await addPair(simulation, { pooled: TXS }, { mempool, pooled: [collidingTx, ...TXS] })
    mempool.remove([sha256(TXS[7])], 'evicted')
    const { bytes, extraRoundTrips } = await relayBlock(simulation, sender, receiver, BLOCK)
    t.true(bytes > BLOCK.length)
    t.is(extraRoundTrips, 1)
    t.deepEqual(receiver.reports, [])
  }))

const throwError = () => {
  throw new Error('injected failure')
}
const createChain = compact => Object.assign(new MemoryChain(), { compact })

for (const [description, init] of Object.entries({
  'whose chain has no compact rules': () => ({ chain: createChain(undefined), pooled: TXS }),
  'whose compact rules throw': () => ({ chain: createChain({ split: throwError, join: throwError }), pooled: TXS }),
  'with no pool': () => ({ mempool: null }),
  'whose pool throws': () => ({ mempool: Object.assign(new MemoryPool(), { get: throwError }), pooled: TXS })
})) {
  test(`a node ${description} fetches and forwards a compact block in full`, async t =>
    simulate(1, async simulation => {
      const [firstNode, secondNode] = await addPair(simulation, { pooled: TXS }, init())
      const thirdNode = await addNode(simulation, { pooled: TXS, peers: [secondNode] })
      t.true((await relayBlock(simulation, firstNode, thirdNode, BLOCK)).bytes > BLOCK.length)
      t.deepEqual(
        [firstNode, secondNode, thirdNode].flatMap(({ reports }) => reports),
        []
      )
    }))
}

test("a chain's txIds avoid hashing, unless they differ from the pool's ids", async t =>
  simulate(1, async simulation => {
    for (const [computeId, expectedCount] of [
      [sha256, 1],
      [bytes => sha256(sha256(bytes)), 1 + TXS.length]
    ]) {
      const { split, join } = new MemoryChain().compact
      const chain = createChain({ join, split: block => ({ ...split(block), txIds: TXS.map(computeId) }) })
      const [sender, receiver] = await addPair(simulation, { chain, pooled: TXS }, { pooled: TXS })
      let hashCount = 0
      // This listener runs after the pool has removed the block's transactions.
      chain.on('head', () => {
        sender.mempool.id = bytes => {
          hashCount++
          return sha256(bytes)
        }
      })
      t.true((await relayBlock(simulation, sender, receiver, BLOCK)).bytes < 2000)
      t.is(hashCount, expectedCount)
    }
  }))

/** The malicious peer's copy arrives first. */
async function raceMaliciousPeer(simulation, partsHandler) {
  const receiver = await addNode(simulation, { pooled: omitEveryTenth(TXS) })
  const maliciousPeer = await addNode(simulation, { pooled: TXS, peers: [receiver], partsHandler })
  const honestPeer = await addNode(simulation, { pooled: TXS, peers: [receiver] })
  await maliciousPeer.services.blockRelay.publish([BLOCK])
  await simulation.run(10)
  return { receiver, maliciousPeer, honestPeer, ...(await relayBlock(simulation, honestPeer, receiver, BLOCK)) }
}

test('after wrong responses for the missing transactions and the full block, the block comes from another peer', async t =>
  simulate(1, async simulation => {
    const wrongResponses = [
      packItems(createTxs('wrong', 20, 250)),
      packItems(TXS.slice(0, 3)),
      packItems(TXS),
      new Uint8Array(0)
    ]
    for (const wrongResponse of wrongResponses) {
      const requestKinds = []
      const { receiver, maliciousPeer } = await raceMaliciousPeer(simulation, request => {
        requestKinds.push(PartsQuery.decode(request).wanted.length > 0 ? 'missing' : 'full')
        return requestKinds.length === 1 ? wrongResponse : createBlock(TXS.slice(1))
      })
      t.deepEqual(requestKinds, ['missing', 'full'])
      t.deepEqual(receiver.reports, [[maliciousPeer.id, 'error']])
    }
  }))

test('an undecodable response is reported as an error, and the block comes from another peer', async t =>
  simulate(1, async simulation => {
    const { receiver, maliciousPeer } = await raceMaliciousPeer(simulation, () => Uint8Array.of(200))
    t.deepEqual(receiver.reports, [[maliciousPeer.id, 'error']])
  }))

test('a peer that withholds the missing transactions delays the block by 500 ms, and is reported', async t =>
  simulate(1, async simulation => {
    const { receiver, maliciousPeer, elapsedMs } = await raceMaliciousPeer(simulation, waitForever)
    t.is(Math.round(elapsedMs / ONE_WAY_MS), 3 + 500 / ONE_WAY_MS)
    await simulation.run(10_000)
    t.deepEqual(receiver.reports, [[maliciousPeer.id, 'timeout']])
  }))

test('a copy that the pool completes does not wait for one that is withheld', async t =>
  simulate(1, async simulation => {
    const receiver = await addNode(simulation, { pooled: omitEveryTenth(TXS) })
    const maliciousPeer = await addNode(simulation, { pooled: TXS, peers: [receiver], partsHandler: waitForever })
    const honestPeer = await addNode(simulation, { pooled: omitEveryTenth(TXS), peers: [receiver] })
    await maliciousPeer.services.blockRelay.publish([BLOCK])
    await simulation.run(10)
    t.is((await relayBlock(simulation, honestPeer, receiver, BLOCK)).extraRoundTrips, 0)
  }))

test("on a slow link with an empty pool, two peers' copies cause one download, and no peer is reported", async t =>
  simulate(1, async simulation => {
    const receiver = await addNode(simulation, { bytesPerSecond: 50_000 })
    const [firstSender, secondSender] = [
      await addNode(simulation, { pooled: FULL_TXS, peers: [receiver] }),
      await addNode(simulation, { pooled: FULL_TXS, peers: [receiver] })
    ]
    await secondSender.services.blockRelay.publish([FULL_BLOCK])
    const { bytes } = await relayBlock(simulation, firstSender, receiver, FULL_BLOCK)
    t.true(bytes < 1.1 * FULL_BLOCK.length, `${bytes} bytes`)
    t.deepEqual(receiver.reports, [])
  }))

const PULL_ONLY_SETTINGS = { maxPushBytes: 0 }
const SLOW_TXS = createTxs('slow', 1000, 250)

/** A suspect peer's announcement is delayed by one second before it is pulled. */
async function isSuspect(simulation, sender, receiver) {
  const { elapsedMs } = await relayBlock(simulation, sender, receiver, createBlock([], sender.chain.status().hash))
  return elapsedMs > 1000
}

for (const [bytesPerSecond, isExpectedSuspect] of [
  [50_000, false],
  [15_000, true]
]) {
  test(`a pulled block whose missing transactions arrive at ${bytesPerSecond} B/s leaves its sender ${isExpectedSuspect ? 'suspect' : 'trusted'}`, async t =>
    simulate(1, async simulation => {
      const [sender, receiver] = await addPair(
        simulation,
        { pooled: SLOW_TXS, settings: PULL_ONLY_SETTINGS },
        { bytesPerSecond, hasCapabilities: false }
      )
      t.true((await relayBlock(simulation, sender, receiver, createBlock(SLOW_TXS))).elapsedMs > 4000)
      t.is(await isSuspect(simulation, sender, receiver), isExpectedSuspect)
      t.deepEqual(receiver.reports, [])
    }))
}

test("a peer whose pulled copy waits for another peer's fetch is not suspect", async t =>
  simulate(1, async simulation => {
    const receiver = await addNode(simulation, { bytesPerSecond: 40_000, hasCapabilities: false })
    const init = { pooled: SLOW_TXS, settings: PULL_ONLY_SETTINGS, peers: [receiver] }
    const [firstNode, secondNode] = [await addNode(simulation, init), await addNode(simulation, init)]
    await firstNode.services.blockRelay.publish([createBlock(SLOW_TXS)])
    await simulation.run(10)
    await relayBlock(simulation, secondNode, receiver, createBlock(SLOW_TXS))
    t.is(receiver.services.blockRelay.counts.pulls, 2)
    t.false(await isSuspect(simulation, secondNode, receiver))
  }))

test('a peer that withholds the transactions of a pulled block delays it by one timeout, and is suspect', async t =>
  simulate(1, async simulation => {
    const receiver = await addNode(simulation, { hasCapabilities: false })
    const init = { pooled: TXS, settings: PULL_ONLY_SETTINGS, peers: [receiver] }
    const [maliciousPeer, honestPeer] = [
      await addNode(simulation, { ...init, partsHandler: waitForever }),
      await addNode(simulation, init)
    ]
    await maliciousPeer.services.blockRelay.publish([BLOCK])
    await simulation.run(10)
    t.true((await relayBlock(simulation, honestPeer, receiver, BLOCK)).elapsedMs < 3500)
    await simulation.run(5000)
    t.true(await isSuspect(simulation, maliciousPeer, receiver))
  }))

test('a reconstructed block is not hashed again for its id', async t =>
  simulate(1, async simulation => {
    let hashCount = 0
    const countIdCalls = ({ intake }) => {
      intake.blocks.id = block => {
        hashCount++
        return sha256(block)
      }
    }
    const [sender, receiver] = await addPair(simulation, { pooled: TXS }, { pooled: TXS, services: { countIdCalls } })
    await relayBlock(simulation, sender, receiver, BLOCK)
    t.is(hashCount, 0)
    await relayBlock(simulation, sender, receiver, createBlock([], getBlockHash(BLOCK)))
    t.is(hashCount, 1, 'a block sent in full is hashed')
  }))

test('a failing channel is reopened with exponential back-off, which a stable channel resets', async t =>
  simulate(1, async simulation => {
    const [sender] = await addPair(simulation)
    const findOutboundStream = () =>
      sender.connections
        .flatMap(({ streams }) => streams)
        .find(({ protocol, direction }) => protocol.includes('block-relay') && direction === 'outbound')
    const measureReopenMs = async afterMs => {
      await simulation.run(afterMs)
      const [stream, abortedAt] = [findOutboundStream(), simulation.clock.now()]
      stream.abort(new Error('injected failure'))
      await simulation.until(() => ![stream, undefined].includes(findOutboundStream()))
      return simulation.clock.now() - abortedAt
    }
    const delaysMs = []
    for (const afterMs of [1000, 1000, 1000, 1000, 60_000, 1000]) delaysMs.push(await measureReopenMs(afterMs))
    t.deepEqual(
      delaysMs.map(delayMs => Math.round(delayMs - delaysMs[0]) + 250),
      [250, 500, 1000, 2000, 250, 500]
    )
  }))

test("a copy that arrives during the block's import causes no fetch", async t =>
  simulate(1, async simulation => {
    const chain = new MemoryChain()
    const importBlocks = chain.import.bind(chain)
    chain.import = async blocks =>
      importBlocks(blocks).then(
        async verdicts => new Promise(resolve => simulation.clock.after(1000, () => resolve(verdicts)))
      )
    const receiver = await addNode(simulation, { chain, pooled: TXS })
    const [firstSender, secondSender] = [
      await addNode(simulation, { pooled: TXS, peers: [receiver] }),
      await addNode(simulation, { pooled: TXS, peers: [receiver] })
    ]
    await secondSender.services.blockRelay.publish([BLOCK])
    await simulation.run(2 * ONE_WAY_MS)
    t.is(receiver.mempool.size, 0)
    t.true((await relayBlock(simulation, firstSender, receiver, BLOCK)).bytes < 3000)
    t.is(receiver.services.blockRelay.counts.duplicates, 1)
  }))

test('a node that stops immediately still serves the missing transactions of hundreds of blocks', async t =>
  simulate(1, async simulation => {
    const [sender, receiver] = await addPair(simulation, { latencyMs: 0.1 }, { latencyMs: 0.1 })
    for (let height = 1; height <= 300; height++) {
      const txs = createTxs(height, 2, 250)
      sender.mempool.add(txs)
      await sender.services.blockRelay.publish([createBlock(txs, sender.chain.status().hash)])
    }
    await simulation.settle(sender.stop())
    t.deepEqual(receiver.chain.status(), sender.chain.status())
    t.deepEqual(receiver.reports, [])
  }))

test('blocks are fetched in full from a peer that exceeds the pool scan rate limit, until its tokens refill', async t =>
  simulate(1, async simulation => {
    const mempool = Object.defineProperty(new MemoryPool(), 'size', { value: 2_500_000 })
    const [sender, receiver] = await addPair(simulation, {}, { mempool })
    const isRelayedCompact = async name => {
      const txs = createTxs(name, 20, 250)
      for (const node of [sender, receiver]) node.mempool.add(txs)
      return (await relayBlock(simulation, sender, receiver, createBlock(txs, sender.chain.status().hash))).bytes < 1000
    }
    t.deepEqual(
      [await isRelayedCompact('a'), await isRelayedCompact('b'), await isRelayedCompact('c')],
      [true, true, false]
    )
    await simulation.run(2000)
    t.true(await isRelayedCompact('d'))
  }))

test('a relayed block with an unknown parent starts block sync before relayGraceMs', async t =>
  simulate(1, async simulation => {
    const sync = { relayGraceMs: 20_000 }
    const [sender, receiver] = await addPair(simulation, { sync }, { sync })
    const [unrelayedBlock] = makeBranch(network, 1)
    await sender.chain.import([unrelayedBlock])
    await simulation.run(5000)
    t.is(receiver.chain.status().height, 0)
    await sender.services.blockRelay.publish([createBlock(TXS, getBlockHash(unrelayedBlock))])
    await simulation.until(() => receiver.chain.status().height === 2, 2000)
  }))
