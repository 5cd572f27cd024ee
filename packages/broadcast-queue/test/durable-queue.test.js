import { join } from 'node:path'
import { MemoryStore } from '@chainmesh/broadcast-queue'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { open } from 'lmdb'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { closeAtTeardown, createPayload, MockNetwork, waitUntil } from './fixtures.js'

test('the oldest finished entries beyond maxRemembered are deleted, also from disk', async t => {
  const init = { path: createTempDirectory(t), broadcast: () => {}, maxRemembered: 3 }
  const firstQueue = new DurableQueue(init)
  await Promise.all([0, 1, 2, 3, 4].map(async index => firstQueue.enqueue(createPayload(index))))
  await waitUntil(() => firstQueue.size === 3)
  await firstQueue.close()
  t.deepEqual(
    [...closeAtTeardown(t, new DurableQueue(init)).list('completed')],
    [2, 3, 4].map(index => createPayload(index).txid)
  )
})

test('a durable queue rejects a memory store, a locked directory, and a newer format', async t => {
  const init = { path: createTempDirectory(t), broadcast: () => {} }
  t.throws(() => new DurableQueue({ broadcast: init.broadcast, store: new MemoryStore() }), {
    code: 'BAD_OPTION',
    message: /in-memory/
  })
  const queue = new DurableQueue(init)
  t.throws(() => new DurableQueue(init), { code: 'DIRECTORY_LOCKED' })
  await queue.close()

  const db = open({ path: join(init.path, 'entries'), encoding: 'binary' })
  await db.put(0, Buffer.of(2))
  await db.close()
  t.throws(() => new DurableQueue(init), { code: 'NEWER_FORMAT' })
})

test('a sighting from the caller is applied without a lookup, and one passed to enqueue is stored with the entry', async t => {
  const path = createTempDirectory(t)
  const failIfCalled = () => t.fail()
  const init = { path, broadcast: failIfCalled, lookup: failIfCalled }
  const firstQueue = new DurableQueue(init)
  for (const index of [1, 2])
    t.like(await firstQueue.enqueue(createPayload(index), { state: 'pending' }), { status: 'completed' })
  firstQueue.sighted(createPayload(2).txid, { state: 'confirmed', final: true })
  firstQueue.sighted(createPayload(3).txid, { state: 'pending' })
  t.like(firstQueue.peek(createPayload(2).txid).result, { status: 'confirmed', finished: true })
  await firstQueue.close()
  const secondQueue = new DurableQueue(init)
  t.like(secondQueue.tally, { completed: 1, confirmed: 1, queued: 0 })
  await secondQueue.close()
})

test('an entry is processed after a sighting that requires a hook, and after a recheck during its first write', async t => {
  const network = new MockNetwork()
  const queue = closeAtTeardown(
    t,
    new DurableQueue({ ...network.init, followIntervalMs: 1e9, path: createTempDirectory(t) })
  )
  network.acceptTx(createPayload(1))
  await queue.enqueue(createPayload(1, { alreadySent: true }), { state: 'pending' })
  await waitUntil(() => network.promotedPayloads.length === 1)
  t.deepEqual(network.sentPayloads, [])

  const queueWithoutPromote = closeAtTeardown(
    t,
    new DurableQueue({ ...network.init, promote: undefined, followIntervalMs: 1e9, path: createTempDirectory(t) })
  )
  const pendingEnqueue = queueWithoutPromote.enqueue(createPayload(2), { state: 'pending' })
  queueWithoutPromote.recheck([createPayload(2).txid])
  await pendingEnqueue
  await waitUntil(() => network.sentPayloads.length === 1)
})

test('enqueueAll is atomic, and counts a repeated or stored txid once', async t => {
  const network = new MockNetwork()
  const queue = closeAtTeardown(t, new DurableQueue({ ...network.init, maxEntries: 3, path: createTempDirectory(t) }))
  const createPayloads = (...indexes) => indexes.map(index => createPayload(index))
  await queue.enqueue(createPayload(1))
  await t.throwsAsync(queue.enqueueAll([createPayload(2), { txid: 'ab', tx: 'text' }]), { code: 'BAD_PAYLOAD' })
  await t.throwsAsync(queue.enqueueAll(createPayloads(2, 3, 4)), { code: 'QUEUE_FULL' })
  t.is(queue.size, 1)

  const results = await queue.enqueueAll(createPayloads(2, 1, 3, 2))
  t.deepEqual(
    results.map(({ txid }) => txid),
    createPayloads(2, 1, 3, 2).map(({ txid }) => txid)
  )
  await waitUntil(() => network.promotedPayloads.length === 3)
  t.deepEqual(
    network.sentPayloads.map(({ txid }) => txid),
    createPayloads(1, 2, 3).map(({ txid }) => txid)
  )
})

test('a sighting of several entries updates each from its own status', async t => {
  const network = new MockNetwork()
  const queue = closeAtTeardown(
    t,
    new DurableQueue({ ...network.init, promote: undefined, followIntervalMs: 1e9, path: createTempDirectory(t) })
  )
  const payloads = [1, 2, 3].map(index => createPayload(index))
  await queue.enqueueAll(payloads, { state: 'pending' })
  queue.sighted(payloads[1].txid, { state: 'confirmed', final: true })
  queue.sighted(
    [...payloads, createPayload(4)].map(({ txid }) => txid),
    { state: 'replaced', final: false }
  )
  t.deepEqual(
    payloads.map(({ txid }) => queue.peek(txid).result.status),
    ['replaced', 'confirmed', 'replaced']
  )
})

test('a postponed entry is processed at the later time, and not before', async t => {
  const clock = new ManualClock()
  const lookupTimes = []
  const lookUpTx = () => {
    lookupTimes.push(clock.now())
    return { state: 'pending' }
  }
  const queue = closeAtTeardown(
    t,
    new DurableQueue({
      clock,
      lookup: lookUpTx,
      broadcast: () => t.fail(),
      followIntervalMs: 1000,
      path: createTempDirectory(t)
    })
  )
  const startTime = clock.now()
  await queue.enqueue(createPayload(1), { state: 'pending' })
  await clock.run(600)
  queue.sighted(createPayload(1).txid, { state: 'pending' })
  await clock.run(999)
  await clock.run(1)
  await waitUntil(() => lookupTimes.length > 0)
  t.deepEqual(lookupTimes, [startTime + 1600])
})

test('a recheck causes a lookup, at whichever point of a step it is called', async t => {
  const clock = new ManualClock()
  let lookupCount = 0
  const lookUpTx = () => {
    lookupCount++
    return { state: 'pending' }
  }
  const queue = closeAtTeardown(
    t,
    new DurableQueue({ clock, lookup: lookUpTx, broadcast: () => t.fail(), path: createTempDirectory(t) })
  )
  const { txid } = await queue.enqueue(createPayload(1), { state: 'pending' })
  for (let microtaskCount = 0; microtaskCount < 30; microtaskCount++) {
    lookupCount = 0
    const pendingRetry = queue.retry(txid)
    for (let microtaskIndex = 0; microtaskIndex < microtaskCount; microtaskIndex++) await undefined
    queue.recheck([txid])
    await pendingRetry
    await clock.run(1)
    t.is(lookupCount, 2, `after ${microtaskCount} microtasks`)
  }
})

test('a malformed sighting is rejected before any entry is added', async t => {
  const queue = closeAtTeardown(t, new DurableQueue({ path: createTempDirectory(t), broadcast: () => {} }))
  for (const invalidLookupResult of [null, 'pending', { state: 'mined' }]) {
    await t.throwsAsync(queue.enqueue(createPayload(1), invalidLookupResult), { code: 'BAD_SIGHTING' })
    await t.throwsAsync(queue.enqueueAll([createPayload(2)], invalidLookupResult), { code: 'BAD_SIGHTING' })
    t.throws(() => queue.sighted(createPayload(1).txid, invalidLookupResult), { code: 'BAD_SIGHTING' })
  }
  t.is(queue.size, 0)
})

test('entries returns every result and payload, oldest first, also after a restart', async t => {
  const init = { path: createTempDirectory(t), clock: new ManualClock(), broadcast: () => t.fail() }
  const firstQueue = new DurableQueue(init)
  await firstQueue.enqueueAll([3, 1, 2].map(index => createPayload(index)))
  firstQueue.sighted(createPayload(1).txid, { state: 'pending' })
  await firstQueue.close()
  t.like(
    [...closeAtTeardown(t, new DurableQueue(init)).entries()],
    [
      { payload: createPayload(3), result: { status: 'queued' } },
      { payload: createPayload(1), result: { status: 'completed' } },
      { payload: createPayload(2), result: { status: 'queued' } }
    ]
  )
})

test('entries that are resumed or rechecked together are resent in order, whichever lookup ends first', async t => {
  const path = createTempDirectory(t)
  const payloads = Array.from({ length: 12 }, (_, index) => createPayload(index))
  const txids = payloads.map(({ txid }) => txid)
  const firstQueue = new DurableQueue({ path, clock: new ManualClock(), broadcast: () => t.fail() })
  await firstQueue.enqueueAll(payloads)
  await firstQueue.close()

  const network = new MockNetwork()
  const lookups = []
  const lookUpTx = async () => {
    const { promise, resolve } = Promise.withResolvers()
    if (lookups.push(resolve) === txids.length)
      for (const resolveLookup of lookups.splice(0).reverse()) resolveLookup({ state: 'absent' })
    return promise
  }
  const init = { ...network.init, promote: undefined, lookup: lookUpTx, followIntervalMs: Infinity, path }
  const queue = closeAtTeardown(t, new DurableQueue(init))
  const getNextRound = async () =>
    waitUntil(() => {
      const isComplete = queue.tally.completed === txids.length && network.sentPayloads.length > 0
      return isComplete && network.sentPayloads.splice(0).map(({ txid }) => txid)
    })
  t.deepEqual(await getNextRound(), txids)
  queue.recheck(txids.toReversed())
  t.deepEqual(await getNextRound(), txids)
  queue.sighted(txids.toReversed(), { state: 'absent' })
  t.deepEqual(await getNextRound(), txids)
})
