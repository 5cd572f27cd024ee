import { packItems, sha256 } from '@chainmesh/core'
import { joinNames, getTxName } from '../dist/internal.js'
import test from 'ava'
import { getBannedPeers, getPenalizedPeers } from '../../../test/simulation/nodes.js'
import { forgeTx, createSignedTx } from '../../../test/simulation/transactions.js'
import {
  addMockSyncPeer,
  addSyncNode,
  getSyncCounts,
  createDigest,
  runSimulated,
  waitUntilPooled
} from './simulated-network.js'
import { createSignedTxs } from '../../relay/test/simulated-network.js'

const TXS = createSignedTxs('real', 30)
const createListHandler = txs => () => ({ data: joinNames(txs.map(tx => getTxName(sha256(tx)))) })
const createRandomBytes = (simulation, length) => Uint8Array.from({ length }, () => simulation.random() * 256)

/** Each function returns the mock peer's options, with the report types that it is expected to get. */
const MALICIOUS_BEHAVIORS = {
  'claims a pool that it does not list': () => ({ count: 4e9, list: () => ({}) }),
  'never responds': () => ({ count: 30, open: undefined }),
  'withholds the transactions': () => ({ count: 30, list: createListHandler(TXS) }),
  'denies having the transactions': () => ({ count: 30, list: createListHandler(TXS), fetch: () => ({}) }),
  'fails to give the transactions': () => ({
    count: 30,
    list: createListHandler(TXS),
    fetch: () => {
      throw new Error('pool failure')
    }
  }),
  'lists without end': simulation => {
    const data = Buffer.alloc(12 * 16_384, createRandomBytes(simulation, 120))
    return { count: 4e9, list: cursor => ({ data, cursor: cursor + 1 }), fetch: () => ({}) }
  },
  'sends transactions that were not requested': () => ({
    count: 30,
    list: createListHandler(TXS),
    fetch: () => ({ data: packItems([createSignedTx('other')]) }),
    expectedReports: ['error']
  }),
  'sets more in an empty reply': () => ({
    count: 30,
    list: createListHandler(TXS),
    fetch: () => ({ more: true }),
    expectedReports: ['error']
  }),
  'sends half a digest': () => ({ count: 30, open: () => ({ data: new Uint8Array(8) }), expectedReports: ['error'] })
}

for (const [description, createHandlers] of Object.entries(MALICIOUS_BEHAVIORS)) {
  test(
    `a peer that ${description} delays an honest peer by at most one timeout, and is backed off`,
    runSimulated,
    async (t, simulation) => {
      const { expectedReports = [], ...handlers } = createHandlers(simulation)
      const node = await addSyncNode(simulation, { mempoolSync: { maxWastedBytesPerSecond: 20_000 } })
      const maliciousPeer = await addMockSyncPeer(simulation, node, handlers)
      await simulation.until(() => maliciousPeer.getQueries('open').length > 0)
      await addSyncNode(simulation, { txs: TXS, peers: [node] })
      await waitUntilPooled(simulation, [node], TXS, 12_000)
      await simulation.run(300_000)
      t.is(node.mempool.size, TXS.length)
      t.true(maliciousPeer.getQueries('open').length < 16, `${maliciousPeer.getQueries('open').length} rounds`)
      t.true(maliciousPeer.host.up.bytes < 20_000 * (16 + 312) + 300_000)
      t.deepEqual([...new Set(node.faults.map(({ type }) => type))], expectedReports)
      t.deepEqual(
        getPenalizedPeers(node),
        expectedReports.map(() => maliciousPeer.id)
      )
    }
  )
}

test('invalid symbols are requested only until a list would be smaller', runSimulated, async (t, simulation) => {
  const node = await addSyncNode(simulation, { txs: createSignedTxs('local', 2000) })
  let sentCount = 0
  const symbols = symbolCount => {
    const data = createRandomBytes(simulation, 16 * (symbolCount - sentCount))
    sentCount = symbolCount
    return { data }
  }
  const maliciousPeer = await addMockSyncPeer(simulation, node, { count: 2000, symbols, list: () => ({}) })
  await simulation.until(() => getSyncCounts(node).rounds === 1)
  t.true(sentCount > 1000 && 16 * sentCount <= 12 * 2000)
  t.is(maliciousPeer.getQueries('list').length, 1)
})

test('a peer that keeps setting missed gets one round per interval', runSimulated, async (t, simulation) => {
  const node = await addSyncNode(simulation)
  const maliciousPeer = await addMockSyncPeer(simulation, node, { count: 1, list: () => ({}) })
  for (let txCount = 1; simulation.clock.elapsedMs < 20_000; txCount++)
    await simulation.settle(maliciousPeer.sendQuery({ digest: createDigest(txCount), missed: true }))
  t.true(getSyncCounts(node).rounds >= 8 && getSyncCounts(node).rounds <= 10, `${getSyncCounts(node).rounds} rounds`)
})

test('a peer that serves an invalid transaction is banned', runSimulated, async (t, simulation) => {
  const node = await addSyncNode(simulation)
  const txs = [forgeTx(TXS[0])]
  const maliciousPeer = await addMockSyncPeer(simulation, node, {
    count: 1,
    list: createListHandler(txs),
    fetch: () => ({ data: packItems(txs) })
  })
  await simulation.run(1000)
  t.deepEqual(getBannedPeers(node), [maliciousPeer.id])
})

test(
  'a peer cannot exceed its encoding rate limit, or request one symbol at a time',
  runSimulated,
  async (t, simulation) => {
    const node = await addSyncNode(simulation, { txs: createSignedTxs('local', 20_000) })
    const [greedyPeer, otherPeer] = [await addMockSyncPeer(simulation, node), await addMockSyncPeer(simulation, node)]
    const openQuery = { key: new Uint8Array(8), digest: createDigest(1) }
    const results = await simulation.settle(
      Promise.allSettled(Array.from({ length: 50 }, async () => greedyPeer.sendQuery({ open: openQuery })))
    )
    t.is(results.filter(({ reason }) => reason?.code === 'BUSY').length, 44)

    await simulation.settle(otherPeer.sendQuery({ open: openQuery }))
    t.is((await simulation.settle(otherPeer.sendQuery({ symbols: 48 }))).data.length, 48 * 16)
    await t.throwsAsync(simulation.settle(otherPeer.sendQuery({ symbols: 49 })))
    t.deepEqual(getPenalizedPeers(node, 'error'), [otherPeer.id])
  }
)
