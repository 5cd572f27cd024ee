/** `BullQueue`'s short delays and its two largest counts, on a real Redis. */
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { ManualClock } from '@chainmesh/testkit'
import { Redis } from 'ioredis'
import { createArray, createId } from '../../../../test/support/limits.js'
import { assertDurationBetween, DAY, measureMs } from '../../../../test/support/timing.js'
import { testWithRedis, startRedis } from '../bull/redis.js'
import { closeAtTeardown, waitUntil } from '../fixtures.js'

const createPayload = index => ({ txid: createId(index).toString('hex'), tx: createId(index) })

async function openQueue(t, redis, init) {
  return closeAtTeardown(t, await BullQueue.open({ redis: redis.socket, broadcast: () => {}, ...init }))
}

/** `advanceClock` advances the queue's clock, and waits until any due maintenance run has set its next timer. */
async function createManualClockFixture(t) {
  const [redis, clock] = [await startRedis(t), new ManualClock()]
  const queue = await openQueue(t, redis, { clock, onError: () => {} })
  const client = new Redis(redis.socket)
  t.teardown(() => client.disconnect())
  const advanceClock = async durationMs => {
    clock.advance(durationMs)
    await waitUntil(() => clock.pending > 0)
  }
  const completeEntry = async index => {
    const { txid } = await queue.enqueue(createPayload(index))
    await waitUntil(async () => (await queue.status(txid)).finished)
  }
  await advanceClock(0)
  return {
    queue,
    client,
    advanceClock,
    completeEntry,
    hasEntry: async index => (await queue.status(createPayload(index).txid)) !== undefined
  }
}

testWithRedis("Redis's settings are read again after 1,000 ms, and not after 999", async t => {
  const { queue, client, advanceClock, completeEntry } = await createManualClockFixture(t)
  await client.config('SET', 'appendfsync', 'no')
  await advanceClock(999)
  await completeEntry(0)
  await advanceClock(1)
  await t.throwsAsync(queue.enqueue(createPayload(1)), { code: 'UNSAFE_REDIS' })
})

testWithRedis('a finished entry is kept for a day less a millisecond, and not for a day', async t => {
  for (const [ms, isKept] of [
    [DAY - 1, true],
    [DAY, false]
  ]) {
    const { advanceClock, completeEntry, hasEntry } = await createManualClockFixture(t)
    await completeEntry(0)
    await advanceClock(ms)
    t.is(await hasEntry(0), isKept)
  }
})

testWithRedis("a closed worker's entry is taken over after 1 s, and by 1.5 s", async t => {
  const redis = await startRedis(t)
  const takeoverDurations = []
  for (const name of ['a', 'b', 'c']) {
    const [firstBroadcast, secondBroadcast] = createArray(2, () => Promise.withResolvers())
    const closingWorker = await openQueue(t, redis, {
      name,
      broadcast: async () => new Promise(firstBroadcast.resolve)
    })
    await closingWorker.enqueue(createPayload(0))
    await firstBroadcast.promise
    await openQueue(t, redis, { name, broadcast: () => secondBroadcast.resolve() })
    takeoverDurations.push(await measureMs(async () => Promise.all([closingWorker.close(), secondBroadcast.promise])))
  }
  // Load can only increase a duration, so the minimum is compared.
  assertDurationBetween(t, Math.min(...takeoverDurations), 995, 1500)
})

testWithRedis('250,000 entries are stored, and the next is rejected', async t => {
  const queue = await openQueue(t, await startRedis(t), {
    broadcast: async () => new Promise(() => {}),
    timeoutMs: DAY
  })
  // The entries share an `orderKey`, so that only the first entry has a job.
  const enqueueTx = async index => queue.enqueue({ ...createPayload(index), orderKey: 'all' })
  for (let startIndex = 0; startIndex < 250_000; startIndex += 1000)
    await Promise.all(createArray(1000, async index => enqueueTx(startIndex + index)))
  await t.throwsAsync(enqueueTx(250_000), { code: 'QUEUE_FULL' })
})

// Processing each entry would take minutes, so Redis copies a finished entry, and indexes each copy as a commit would.
const COPY_FINISHED = `
local prefix, txid, count = 'chainmesh:broadcast:', ARGV[1], ARGV[2]
for index = 1, count do
  local copy = 'copy-' .. index
  redis.call('COPY', prefix .. 'entry:' .. txid, prefix .. 'entry:' .. copy)
  for _, set in ipairs({ 'finished', 'resting' }) do redis.call('ZADD', prefix .. set, redis.call('ZSCORE', prefix .. set, txid) + 1, copy) end
end
for _, field in ipairs({ 'all', 'completed' }) do redis.call('HINCRBY', prefix .. 'counts', field, count) end`

testWithRedis('100,000 finished entries are retained, and one more evicts the oldest', async t => {
  const { queue, client, advanceClock, completeEntry, hasEntry } = await createManualClockFixture(t)
  await completeEntry(0)
  await client.eval(COPY_FINISHED, 0, createPayload(0).txid, 99_999)
  await advanceClock(1000)
  t.true(await hasEntry(0))
  await completeEntry(1)
  await advanceClock(1000)
  t.false(await hasEntry(0))
  t.like(await queue.counts(), { completed: 100_000 })
})
