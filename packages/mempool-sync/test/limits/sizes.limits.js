/** The cache capacities and per-peer rate limits of mempool sync. */
import { sha256 } from '@chainmesh/core'
import { getTxName, Query } from '../../dist/internal.js'
import { MemoryPool, seededRandom, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { PoolIndex } from '../../dist/pool-index.js'
import { QueryHandler } from '../../dist/query-handler.js'
import { RoundScheduler } from '../../dist/round-scheduler.js'
import { FetchTracker } from '../../dist/fetch-tracker.js'
import { repeatAsync } from '../../../node-manager/test/simulated.js'
import { addMockSyncPeer, addSyncNode, createDigest } from '../simulated-network.js'
import {
  testUpperBound,
  createId,
  completesImmediately,
  KIB,
  MIB,
  createArray
} from '../../../../test/support/limits.js'

/** Whether `roundCount` rounds, none of which ends, can start `intervalMs` apart. */
function canStartRounds(roundCount, intervalMs) {
  const scheduler = new RoundScheduler(1000, 0)
  for (const peer of createArray(roundCount, String)) {
    scheduler.addPeer(peer)
    scheduler.recordDigest(peer, createDigest(2), false)
  }
  return createArray(roundCount, index => scheduler.startNextRound(createDigest(1), index * intervalMs)).every(
    nextRound => typeof nextRound === 'string'
  )
}
testUpperBound('concurrent outbound rounds', 8, roundCount => canStartRounds(roundCount, 60_000))
testUpperBound('ms between the starts of rounds', 1000, intervalMs => canStartRounds(2, intervalMs), -1)

testUpperBound('cached rejections', 300_000, rejectionCount => {
  const fetchTracker = new FetchTracker(new PoolIndex(0, seededRandom(1)))
  for (let index = 0; index < rejectionCount; index++)
    fetchTracker.recordVerdict(getTxName(createId(index)), 'refused', 0)
  return !fetchTracker.shouldFetch(getTxName(createId(0)), 0)
})

// The limit is divided among the logs of the index, which fill unevenly, and each is trimmed at its next compaction.
for (const [removedCount, cachedCount] of [
  [124_000, 124_000],
  [140_000, 131_072]
]) {
  test(`of ${removedCount} removals, the newest ${cachedCount} are cached`, t => {
    const index = new PoolIndex(0, seededRandom(1))
    const ids = createArray(removedCount, serial => sha256(createId(serial)))
    for (const id of ids) index.add(id, 0)
    for (const id of ids) index.remove(id, 0)
    for (let serial = 0; serial < 2 * removedCount; serial++) index.add(createId(serial), 0)
    const isKnownFlags = ids.map(id => index.isKnown(getTxName(id), 0))
    t.is(isKnownFlags.filter(Boolean).length, cachedCount)
    t.true(isKnownFlags.slice(-100_000).every(Boolean))
  })
}

const OPEN_QUERY = { open: { key: new Uint8Array(8), digest: createDigest(1) } }

/**
 * Runs `scenario` with `peerCount` peers of a node that has `txCount` settled transactions. `isServed` returns false for
 * `BUSY`.
 */
const withPeers = async (txCount, peerCount, scenario) =>
  simulate(1, async simulation => {
    const node = await addSyncNode(simulation, { mempool: new MemoryPool(), txs: createArray(txCount, createId) })
    const peers = await repeatAsync(peerCount, async () => addMockSyncPeer(simulation, node))
    await simulation.run(10_000)
    const isServed = async (peer, query) =>
      simulation.settle(peer.sendQuery(query)).then(
        () => true,
        error => (error.code === 'BUSY' ? false : Promise.reject(error))
      )
    return scenario({ simulation, peers, isServed })
  })

test('snapshots total at most 2 million transactions, and the oldest can be evicted after 5 s', async t =>
  withPeers(200_000, 11, async ({ simulation, peers, isServed }) => {
    const [oldestPeer, secondPeer] = peers
    const startedAt = simulation.clock.now()
    t.deepEqual(await repeatAsync(11, async index => isServed(peers[index], OPEN_QUERY)), [
      ...createArray(10, () => true),
      false
    ])
    await simulation.run(startedAt + 4900 - simulation.clock.now())
    t.false(await isServed(peers[10], OPEN_QUERY))
    await simulation.run(200)
    t.true(await isServed(peers[10], OPEN_QUERY))
    t.deepEqual(
      [await isServed(oldestPeer, { symbols: 48 }), await isServed(secondPeer, { symbols: 48 })],
      [false, true]
    )
  }))

testUpperBound(
  'ms for which a snapshot is retained',
  19_900,
  async intervalMs =>
    withPeers(100, 1, async ({ simulation, peers: [peer], isServed }) => {
      await isServed(peer, OPEN_QUERY)
      await simulation.run(intervalMs)
      return isServed(peer, { symbols: 48 })
    }),
  200
)

// A query is served immediately while the token count is not negative.
const DIGEST_QUERY = Query.encode({ digest: createDigest(1) })
testUpperBound(
  'queries served to one peer without a wait',
  Math.ceil((16 * MIB) / (16 * KIB + 8 * DIGEST_QUERY.length)),
  async queryCount =>
    simulate(1, async simulation => {
      const queryHandler = new QueryHandler({ peers: simulation }, () => {})
      return completesImmediately(simulation, async () =>
        repeatAsync(queryCount, async () =>
          queryHandler.handleQuery('peer', DIGEST_QUERY, new AbortController().signal)
        )
      )
    })
)
