/** The intervals, back-offs and timeouts of mempool sync. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ChainmeshError, sha256 } from '@chainmesh/core'
import { getTxName } from '../../dist/internal.js'
import { ManualClock, MemoryPool, seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import { RoundSession } from '../../dist/round-session.js'
import { TxFetcher } from '../../dist/tx-fetcher.js'
import { joinNames } from '../../dist/tx-names.js'
import { PoolIndex } from '../../dist/pool-index.js'
import { RoundScheduler } from '../../dist/round-scheduler.js'
import { runInTimeSlices } from '../../dist/time-slicing.js'
import { FetchTracker } from '../../dist/fetch-tracker.js'
import { addMockSyncPeer, addSyncNode, createDigest } from '../simulated-network.js'
import { testUpperBound, createId, ZERO_DELAY_LINK, KIB, MIB, createArray } from '../../../../test/support/limits.js'
import {
  getBackoffDelays,
  findFirstMs,
  getIntervals,
  MINUTE,
  measureMsUntil,
  waitForever,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

const INTERVAL_MS = 2000
const NAME = getTxName(createId(0))

/** Runs `scenario` with a node and a mock peer, after their initial digests and rounds have finished. */
const withPeer = (scenario, { txs, ...handlers } = {}) =>
  withSimulation(async (simulation, elapsedMs) => {
    const node = await addSyncNode(simulation, { ...ZERO_DELAY_LINK, mempool: new MemoryPool(), txs })
    const peer = await addMockSyncPeer(simulation, node, { ...handlers, link: ZERO_DELAY_LINK })
    await simulation.run(10 * SECOND)
    return scenario({ simulation, node, peer, ms: elapsedMs })
  })

// Transactions that arrive within 10 ms of each other settle together.
testUpperBound(
  'ms for which a new transaction is not listed',
  3009,
  withPeer(async ({ simulation, node, peer, ms: elapsedMs }) => {
    node.mempool.add([createId(0)])
    await simulation.run(elapsedMs)
    return (await simulation.settle(peer.sendQuery({ list: 0 }))).data.length === 0
  })
)

testDuration(
  'from a change to its digest, and from that to the next',
  [INTERVAL_MS / 4, INTERVAL_MS],
  withPeer(
    async ({ simulation, node, peer }) => {
      const measureDigestDelay = async index => {
        const digestCount = peer.getQueries('digest').length
        node.mempool.remove([sha256(createId(index))])
        return measureMsUntil(simulation, () => peer.getQueries('digest').length > digestCount)
      }
      return [await measureDigestDelay(0), await measureDigestDelay(1)]
    },
    { txs: createArray(2, createId) }
  )
)

testDuration(
  'from a digest difference to its round, and between attempts to open at the same head',
  [1.5 * INTERVAL_MS, 300, 300, 300, 300],
  withPeer(
    async ({ simulation, peer }) => {
      const delaysMs = []
      await simulation.settle(peer.sendQuery({ digest: createDigest(1) }))
      do delaysMs.push(await measureMsUntil(simulation, () => peer.getQueries('open').length > delaysMs.length))
      while (peer.getQueries('open').at(-1).open.head.length > 0)
      return delaysMs
    },
    { open: ({ head }) => (head.length > 0 ? {} : { data: createDigest(0) }) }
  )
)

/** The intervals between `intervalCount + 1` rounds, each of which ends immediately. */
function getRoundIntervals(
  intervalCount,
  outcome,
  { hasChanges = false, missed = false, localDigest = createDigest(1) } = {}
) {
  const [scheduler, startedAt] = [new RoundScheduler(INTERVAL_MS, 0), []]
  scheduler.addPeer('peer')
  // Starts the difference early, so that only the back-off delays the rounds.
  scheduler.recordDigest('peer', createDigest(2), false)
  scheduler.onRoundEnded(scheduler.startNextRound(localDigest, 0), 'progress', 0)
  for (let now = MINUTE; startedAt.length <= intervalCount;) {
    scheduler.recordDigest('peer', createDigest(2 + (hasChanges ? startedAt.length : 0)), missed)
    const nextRound = scheduler.startNextRound(localDigest, now)
    if (typeof nextRound === 'number') now = nextRound
    else scheduler.onRoundEnded(nextRound, startedAt.push(now) === 1 ? 'progress' : outcome, now)
  }
  return getIntervals(startedAt)
}
testDuration(
  'back-off after rounds without progress, while the digest changes',
  getBackoffDelays(INTERVAL_MS, 30 * SECOND),
  () => getRoundIntervals(6, 'no-progress', { hasChanges: true })
)
testDuration(
  'back-off after rounds without progress, while the digest is unchanged',
  getBackoffDelays(INTERVAL_MS, 10 * MINUTE),
  () => getRoundIntervals(11, 'no-progress')
)
testDuration('back-off after failed rounds', getBackoffDelays(INTERVAL_MS, 30 * SECOND), () =>
  getRoundIntervals(6, 'failed')
)
testDuration('between rounds with a peer that keeps setting missed', [INTERVAL_MS, INTERVAL_MS], () =>
  getRoundIntervals(2, 'no-progress', { missed: true })
)
testDuration('between the rounds of a pool of 200,000', [5 * SECOND, 5 * SECOND], () =>
  getRoundIntervals(5, 'progress', { localDigest: createDigest(200_000) }).slice(-2)
)
testDuration('for two rounds of that pool, when they start at once', 5 * SECOND, () =>
  getRoundIntervals(20, 'progress', { localDigest: createDigest(200_000), missed: true })
    .slice(-2)
    .reduce((sum, elapsedMs) => sum + elapsedMs)
)

test(
  'an endless list is requested without delay for 4 MiB, and then at 256 KiB per second',
  withSimulation(async (simulation, t) => {
    const node = await addSyncNode(simulation, { ...ZERO_DELAY_LINK, mempool: new MemoryPool(), txs: [createId(0)] })
    const requestTimes = []
    // Lists only a transaction that the node has, so nothing is fetched.
    const data = Buffer.alloc(12 * 16_384, joinNames([getTxName(sha256(createId(0)))]))
    const list = cursor => {
      requestTimes.push(simulation.clock.now())
      return { data, cursor: cursor + 1 }
    }
    await addMockSyncPeer(simulation, node, { count: 4e9, list, link: ZERO_DELAY_LINK })
    await simulation.until(() => requestTimes.length === 40)
    const cost = 4096 + data.length
    t.is(requestTimes.filter(requestTime => requestTime === requestTimes[0]).length, Math.ceil((4 * MIB) / cost))
    t.is(Math.round((((10 * cost) / (requestTimes[39] - requestTimes[29])) * SECOND) / KIB), 256)
  })
)

for (const [outcome, delayMs] of [
  ['refused', 5 * SECOND],
  ['early', 30 * SECOND],
  ['stored', MINUTE],
  ['known', 10 * MINUTE],
  ['obsolete', 10 * MINUTE]
]) {
  testDuration(`fetch back-off after each ${outcome} verdict`, [delayMs, 2 * delayMs, 4 * delayMs], () => {
    const fetchTracker = new FetchTracker(new PoolIndex(0, seededRandom(1)))
    return createArray(3, () => {
      fetchTracker.recordVerdict(NAME, outcome, 0)
      fetchTracker.recordChange(true)
      return findFirstMs(elapsedMs => fetchTracker.shouldFetch(NAME, elapsedMs))
    })
  })
}

testDuration('a removed transaction is not fetched again', 10 * SECOND, () => {
  const index = new PoolIndex(0, seededRandom(1))
  index.add(createId(0), 0)
  index.remove(createId(0), 0)
  return findFirstMs(elapsedMs => new FetchTracker(index).shouldFetch(NAME, elapsedMs))
})

const UNLIMITED = { getDelayMs: () => 0, charge() {} }
const createSession = (simulation, request) => new RoundSession({ peers: simulation }, { request }, 'peer', UNLIMITED)

testDuration(
  'a reply of which 50 kB arrive',
  10 * SECOND + 50_000 / 5,
  withSimulation(async simulation => {
    const session = createSession(simulation, waitForever)
    void session.sendQuery({})
    await simulation.run(0)
    session.extendDeadline(50_000)
    return measureMsUntil(simulation, () => session.signal.aborted)
  })
)

testUpperBound(
  'ms for which a round may accept no transaction',
  MINUTE,
  withSimulation(async (simulation, elapsedMs) =>
    simulation.settle(createSession(simulation).waitWhileActive(elapsedMs)).then(
      () => true,
      error => (error.code === 'TIMEOUT' ? false : Promise.reject(error))
    )
  )
)

testDuration(
  "between fetches that make the peer's pool throw",
  [SECOND, SECOND],
  withSimulation(async simulation => {
    const requestTimes = []
    const session = createSession(simulation, async () => {
      requestTimes.push(simulation.clock.now())
      throw new ChainmeshError('REMOTE_FAILURE', 'remote pool failure')
    })
    const fetcher = new TxFetcher(
      { peers: simulation, intake: {} },
      session,
      new FetchTracker(new PoolIndex(0, seededRandom(1)))
    )
    await simulation.settle(fetcher.fetchAll([createArray(2, index => getTxName(createId(index)))]))
    return getIntervals(requestTimes)
  })
)

testDuration('a time slice of encoding', 2, async () => {
  const clock = new ManualClock()
  const startedAt = clock.now()
  function* createTask() {
    for (let slice = 0; slice < 10; slice++) yield clock.skip(1)
  }
  void runInTimeSlices(createTask(), clock, new AbortController().signal)
  await yieldToEventLoop()
  return clock.now() - startedAt
})
