import { setTimeout as sleep } from 'node:timers/promises'
import { inspect } from 'node:util'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { systemClock } from '@chainmesh/core'
import { Job } from 'bullmq'
import { Redis } from 'ioredis'
import { closeAtTeardown, createPayload, MockNetwork, waitForStatus, waitUntil } from '../fixtures.js'
import { testWithRedis, startRedis } from './redis.js'

async function createFixture(t, settings) {
  const server = await startRedis(t, settings)
  const network = new MockNetwork()
  const openQueue = async init =>
    closeAtTeardown(t, await BullQueue.open({ ...network.init, redis: server.socket, ...init }))
  const connectClient = () => {
    const client = new Redis(server.socket)
    t.teardown(() => client.disconnect())
    return client
  }
  return { server, network, openQueue, connectClient }
}

testWithRedis('workers share entries and statuses by name, and send each entry once', async t => {
  const { network, openQueue } = await createFixture(t)
  const [firstWorker, secondWorker, otherQueue] = await Promise.all([
    openQueue({ lookup: undefined }),
    openQueue({ lookup: undefined }),
    openQueue({ name: 'other' })
  ])
  const payloads = ['0', '17', 'a:b c', 'ünï'].map((txid, index) =>
    createPayload(index, { txid, orderKey: `x:${index % 2}` })
  )
  await Promise.all(payloads.flatMap(payload => [firstWorker.enqueue(payload), secondWorker.enqueue(payload)]))
  for (const payload of payloads) await waitForStatus(secondWorker, payload, 'completed')
  t.deepEqual(
    network.sentPayloads.map(({ txid }) => txid).sort(),
    payloads.map(({ txid }) => txid)
  )
  t.like(await firstWorker.counts(), { completed: 4, queued: 0, sending: 0 })
  t.is(await otherQueue.status('17'), undefined)
})

testWithRedis('abandon waits for a broadcast on another worker, even one that takes longer than leaseMs', async t => {
  const { network, openQueue } = await createFixture(t)
  const broadcastResult = Promise.withResolvers()
  network.onBroadcast = async payload => {
    network.acceptTx(await broadcastResult.promise.then(() => payload))
  }
  const leaseMs = 1500
  await (await openQueue({ leaseMs })).enqueue(createPayload(1))
  await waitUntil(() => network.sentPayloads.length > 0)
  const abandonResult = (await openQueue({ leaseMs })).abandon(createPayload(1).txid)
  await sleep(leaseMs * 1.5)
  broadcastResult.resolve()
  t.like(await abandonResult, { status: 'completed' })
  t.deepEqual([network.sentPayloads.length, network.rollbacks], [1, []])
})

testWithRedis("a worker that has lost its lease cannot overwrite the next holder's result", async t => {
  const { network, openQueue } = await createFixture(t)
  const broadcastResult = Promise.withResolvers()
  network.onBroadcast = async () => broadcastResult.promise
  // This worker's timers never fire, so it never renews its lease.
  const stalledWorker = await openQueue({ leaseMs: 200, clock: { now: systemClock.now, after: () => () => {} } })
  await stalledWorker.enqueue(createPayload(1))
  await waitUntil(() => network.sentPayloads.length > 0)
  const nextWorker = await openQueue()
  t.like(await nextWorker.abandon(createPayload(1).txid), { status: 'failed', finished: true })
  broadcastResult.resolve()
  await waitUntil(() => network.errors.some(({ code }) => code === 'LEASE_LOST'))
  t.like(await nextWorker.status(createPayload(1).txid), { status: 'failed' })
  t.deepEqual(network.promotedPayloads, [])
})

testWithRedis(
  'an entry that waits for a predecessor can be abandoned but not sent, and abandoning the first unblocks the others',
  async t => {
    const { network, openQueue } = await createFixture(t)
    const [firstPayload, secondPayload, thirdPayload] = [1, 2, 3].map(index =>
      createPayload(index, { orderKey: 'ann' })
    )
    network.onBroadcast = payload => {
      if (payload.txid === firstPayload.txid) throw new Error('service unavailable')
      network.acceptTx(payload)
    }
    const queue = await openQueue()
    for (const payload of [firstPayload, secondPayload, thirdPayload]) await queue.enqueue(payload)
    t.like(await queue.abandon(secondPayload.txid), { status: 'failed', finished: true })
    t.like(await queue.retry(thirdPayload.txid), { status: 'queued' })
    await queue.abandon(firstPayload.txid)
    await waitForStatus(queue, thirdPayload, 'completed')
    t.false(network.sentPayloads.some(({ txid }) => txid === secondPayload.txid))
  }
)

testWithRedis('retry reschedules a job with a long delay', async t => {
  const { network, openQueue } = await createFixture(t)
  network.onBroadcast = () => {
    throw new Error('service unavailable')
  }
  const queue = await openQueue({ retryDelayMs: 3_600_000, maxRetryDelayMs: 3_600_000 })
  await queue.enqueue(createPayload(1))
  await waitForStatus(queue, createPayload(1), 'unknown')
  network.acceptTx(createPayload(1))
  t.like(await queue.retry(createPayload(1).txid), { status: 'completed' })
  network.lookupResults.set(createPayload(1).txid, { state: 'confirmed', final: true })
  await waitForStatus(queue, createPayload(1), 'confirmed')
})

testWithRedis(
  'pruning enforces maxRemembered, deletes all keys of an entry, and allows its txid to be enqueued again',
  async t => {
    const { network, openQueue, connectClient } = await createFixture(t)
    const queue = await openQueue({ lookup: undefined, maxRemembered: 1 })
    const payloads = [1, 2, 3].map(index => createPayload(index, { orderKey: 'ann' }))
    for (const payload of payloads) await queue.enqueue(payload)
    await waitForStatus(queue, payloads[2], 'completed')
    await waitUntil(async () => (await queue.counts()).completed === 1)
    const client = connectClient()
    await waitUntil(
      async () => (await client.keys('*')).filter(key => /:entry:|:line:|:calls|:de:|:\d+$/.test(key)).length === 1
    )
    t.like(await queue.enqueue(payloads[0]), { status: 'queued' })
    await waitUntil(() => network.sentPayloads.length === 4)
  }
)

testWithRedis('retry reschedules a job that is still active', async t => {
  const { network, openQueue } = await createFixture(t)
  network.onBroadcast = () => {
    throw new Error('service unavailable')
  }
  const [jobStarted, jobResumed] = [Promise.withResolvers(), Promise.withResolvers()]
  const { moveToDelayed } = Job.prototype
  t.teardown(() => {
    Job.prototype.moveToDelayed = moveToDelayed
  })
  Job.prototype.moveToDelayed = async function (...args) {
    jobStarted.resolve()
    await jobResumed.promise
    return moveToDelayed.apply(this, args)
  }
  const queue = await openQueue({ retryDelayMs: 3_600_000, maxRetryDelayMs: 3_600_000 })
  await queue.enqueue(createPayload(1))
  await jobStarted.promise
  network.acceptTx(createPayload(1))
  t.like(await queue.retry(createPayload(1).txid), { status: 'completed' })
  // Job requests are dispatched in order, so the retry has reached BullMQ once this entry is sent.
  await queue.enqueue(createPayload(2))
  await waitForStatus(queue, createPayload(2), 'unknown')
  jobResumed.resolve()
  network.lookupResults.set(createPayload(1).txid, { state: 'confirmed', final: true })
  await waitForStatus(queue, createPayload(1), 'confirmed')
})

testWithRedis(
  'an infinite or huge redisTimeoutMs is accepted, and a leaseMs above the timer limit is rejected',
  async t => {
    const { openQueue } = await createFixture(t)
    for (const [index, redisTimeoutMs] of [Infinity, 2 ** 31].entries()) {
      const queue = await openQueue({ redisTimeoutMs, maxRemembered: Infinity })
      await queue.enqueue(createPayload(index))
      await waitForStatus(queue, createPayload(index), 'completed')
    }
    for (const leaseMs of [Infinity, 2 ** 31]) {
      await t.throwsAsync(openQueue({ leaseMs }), { code: 'BAD_OPTION', message: /leaseMs/ })
    }
  }
)

testWithRedis('a Redis that could lose entries is rejected, with the settings to change', async t => {
  const { openQueue } = await createFixture(t, {
    appendonly: 'no',
    appendfsync: 'everysec',
    'no-appendfsync-on-rewrite': 'yes',
    'maxmemory-policy': 'allkeys-lru'
  })
  await t.throwsAsync(openQueue(), {
    code: 'UNSAFE_REDIS',
    message:
      /"appendonly yes" \(it is no\), "appendfsync always" \(it is everysec\), "no-appendfsync-on-rewrite no" .*"maxmemory-policy noeviction"/
  })
})

testWithRedis('a Redis that denies CONFIG GET is rejected, unless assumeDurable is set', async t => {
  const { openQueue, connectClient } = await createFixture(t)
  await connectClient().acl('SETUSER', 'default', '-config')
  await t.throwsAsync(openQueue(), { code: 'UNSAFE_REDIS', message: /assumeDurable/ })
  t.like(await (await openQueue({ assumeDurable: true })).enqueue(createPayload(1)), { status: 'queued' })
})

testWithRedis('enqueue fails after Redis restarts with unsafe settings, until they are corrected', async t => {
  const { server, openQueue, connectClient } = await createFixture(t)
  const queue = await openQueue()
  await server.kill()
  const rejection = t.throwsAsync(queue.enqueue(createPayload(1)), { code: 'UNSAFE_REDIS' })
  await server.start({ appendfsync: 'no' })
  await rejection
  await connectClient().config('SET', 'appendfsync', 'always')
  await waitUntil(async () => queue.enqueue(createPayload(1)).catch(() => false))
  await waitForStatus(queue, createPayload(1), 'completed')
})

testWithRedis('while Redis is unreachable, enqueue and open fail, and close still resolves', async t => {
  const { server, network, openQueue } = await createFixture(t)
  const queue = await openQueue({ redisTimeoutMs: 1000 })
  await server.kill()
  await t.throwsAsync(queue.enqueue(createPayload(1)), { code: 'STORE_FAILED' })
  await t.throwsAsync(openQueue(), { code: 'REDIS_UNREACHABLE', message: /ECONNREFUSED/ })
  await waitUntil(() => network.errors.some(({ code }) => code === 'REDIS_UNREACHABLE'))
  await queue.close()
})

testWithRedis('a queue that loses its connection just after opening sends once Redis has restarted', async t => {
  const { server, openQueue } = await createFixture(t)
  const queue = await openQueue({ redisTimeoutMs: 1000, lookup: undefined })
  await server.kill()
  await t.throwsAsync(queue.enqueue(createPayload(1)), { code: 'STORE_FAILED' })
  await server.start()
  await waitUntil(async () => queue.enqueue(createPayload(1)).catch(() => false))
  await waitForStatus(queue, createPayload(1), 'completed')
})

testWithRedis('an onError that throws does not crash the process', async t => {
  const { server, openQueue } = await createFixture(t)
  const reportedError = Promise.withResolvers()
  await openQueue({
    onError: error => {
      reportedError.resolve(error)
      throw new Error('the log is full')
    }
  })
  await server.kill()
  t.like(await reportedError.promise, { code: 'REDIS_UNREACHABLE' })
})

testWithRedis('a wrong password, a newer format and invalid options each have their own error', async t => {
  const { server, openQueue, connectClient } = await createFixture(t)
  const client = connectClient()
  await client.set('chainmesh:broadcast:version', '2')
  await t.throwsAsync(openQueue(), { code: 'NEWER_FORMAT' })
  for (const [option, value] of [
    ['redis', undefined],
    ['name', 'a:b'],
    ['leaseMs', 0],
    ['concurrency', 1.5],
    ['store', {}]
  ]) {
    await t.throwsAsync(openQueue({ [option]: value }), { code: 'BAD_OPTION', message: new RegExp(option) })
  }
  const urlError = await t.throwsAsync(openQueue({ redis: 'redis://:sec#ret@127.0.0.1' }), {
    code: 'BAD_OPTION',
    message: /percent-encode/
  })
  t.notRegex(inspect(urlError), /sec#ret/)
  await client.config('SET', 'requirepass', 'right')
  await t.throwsAsync(openQueue({ redis: { path: server.socket, password: 'wrong' } }), {
    code: 'REDIS_UNREACHABLE',
    message: /WRONGPASS/
  })
  await openQueue({ name: 'new', redis: { path: server.socket, password: 'right' } })
})
