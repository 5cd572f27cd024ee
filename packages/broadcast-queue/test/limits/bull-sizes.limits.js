/** `BullQueue`'s limits, on a real Redis. */
import { setTimeout as delay } from 'node:timers/promises'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { Redis } from 'ioredis'
import { createArray, createId } from '../../../../test/support/limits.js'
import { testWithRedis, startRedis } from '../bull/redis.js'
import { closeAtTeardown, waitUntil } from '../fixtures.js'

const getTxid = index => createId(index).toString('hex')
const enqueueTx = async (queue, index) => queue.enqueue({ txid: getTxid(index), tx: createId(index) })
const stallUntilAborted = async (_payload, { signal }) =>
  new Promise((_resolve, reject) => signal.addEventListener('abort', () => reject(signal.reason)))

async function openQueue(t, redis, init) {
  return closeAtTeardown(t, await BullQueue.open({ redis: redis.socket, ...init }))
}

testWithRedis('a worker runs 64 broadcasts concurrently, and the 65th waits for one to end', async t => {
  const pendingBroadcasts = []
  const queue = await openQueue(t, await startRedis(t), {
    broadcast: async () => new Promise(resolve => pendingBroadcasts.push(resolve))
  })
  await Promise.all(createArray(65, async index => enqueueTx(queue, index)))
  await waitUntil(() => pendingBroadcasts.length >= 64)
  // No event signals that a job was not started. 500 ms is many round trips to Redis.
  await delay(500)
  t.is(pendingBroadcasts.length, 64)
  pendingBroadcasts[0]()
  await waitUntil(() => pendingBroadcasts.length === 65)
  for (const resolveBroadcast of pendingBroadcasts) resolveBroadcast()
})

testWithRedis('a command succeeds if Redis pauses for 9 s, and times out if it pauses for 12 s', async t => {
  const [shortPauseResult, longPauseResult] = await Promise.all(
    [9000, 12_000].map(async durationMs => {
      const redis = await startRedis(t)
      const queue = await openQueue(t, redis, { broadcast: stallUntilAborted, onError: () => {} })
      const client = new Redis(redis.socket)
      await client.client('PAUSE', durationMs).finally(() => client.disconnect())
      return queue.counts().then(
        () => 'resolved',
        ({ code }) => code
      )
    })
  )
  t.deepEqual([shortPauseResult, longPauseResult], ['resolved', 'STORE_FAILED'])
})
