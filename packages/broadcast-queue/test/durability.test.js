import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { runWithUlimit } from '../../store/test/fixtures/scripts.js'
import { closeAtTeardown, createPayload, createStubStore, MockNetwork, runScript, waitUntil } from './fixtures.js'

test('an entry that was acknowledged just before SIGKILL is sent after the restart', async t => {
  const path = createTempDirectory(t)
  await t.throwsAsync(
    runScript(`
    import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
    const queue = new DurableQueue({ path: ${JSON.stringify(path)}, broadcast: () => new Promise(() => {}) })
    await queue.enqueue({ txid: 'ab', tx: Uint8Array.of(1, 2), context: { change: 5n } })
    process.kill(process.pid, 'SIGKILL')
  `),
    { any: true, message: /Command failed/ }
  )
  const network = new MockNetwork()
  closeAtTeardown(t, new DurableQueue({ ...network.init, path }))
  await waitUntil(() => network.promotedPayloads.length > 0)
  t.like(network.sentPayloads, [{ txid: 'ab', tx: Uint8Array.of(1, 2), context: { change: 5n } }])
})

test('nothing is acknowledged or sent before the store has it, and a failed write leaves no entry', async t => {
  const network = new MockNetwork()
  const writes = []
  const store = {
    durable: true,
    load: () => [],
    close: async () => {},
    write: async changes => new Promise((resolve, reject) => writes.push({ changes, resolve, reject }))
  }
  const queue = new DurableQueue({ ...network.init, store })
  const enqueueResults = Promise.allSettled(
    [1, 1, 2].map(async index => queue.enqueue(createPayload(index, { orderKey: 'ann' })))
  )
  await waitUntil(() => writes.length > 0)
  t.is(writes[0].changes.length, 2)
  store.write = async () => {}
  writes[0].reject(new Error('the disk is full'))
  t.deepEqual(
    (await enqueueResults).map(({ reason }) => reason?.message),
    Array(3).fill('the disk is full')
  )
  t.is(await queue.status(createPayload(1).txid), undefined)

  await queue.enqueue(createPayload(3, { orderKey: 'ann' }))
  await waitUntil(() => network.sentPayloads.length > 0)
  t.deepEqual(
    network.sentPayloads.map(({ txid }) => txid),
    [createPayload(3).txid]
  )
  await queue.close()
})

test('a write to a full disk fails only its own enqueue', async t => {
  const stdout = await runWithUlimit('-f 4096', new URL('full-disk.js', import.meta.url), createTempDirectory(t))
  t.deepEqual(stdout.split('\n'), ['STORE_FAILED', 'queued', 'STORE_FAILED'])
})

test('a non-final confirmation is stored by close, and is looked up after a crash', async t => {
  const confirmedResult = { state: 'confirmed', final: false }
  const [closedPath, crashedPath] = [createTempDirectory(t), createTempDirectory(t)]
  const createScript = (path, finalStatement) => `
    import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
    const queue = new DurableQueue({ path: ${JSON.stringify(path)}, broadcast () {}, lookup: () => ({ state: 'pending' }) })
    await queue.enqueue({ txid: 'ab', tx: Uint8Array.of(1) }, { state: 'pending' })
    queue.sighted('ab', ${JSON.stringify(confirmedResult)})
    ${finalStatement}`
  await Promise.all([
    runScript(createScript(closedPath, 'await queue.close()')),
    runScript(createScript(crashedPath, 'process.exit()'))
  ])
  const reopenQueue = path =>
    closeAtTeardown(t, new DurableQueue({ path, broadcast: () => t.fail(), lookup: () => confirmedResult }))
  t.is(reopenQueue(closedPath).tally.confirmed, 1)
  const recoveredQueue = reopenQueue(crashedPath)
  await waitUntil(() => recoveredQueue.tally.confirmed === 1)
})

test('a failure that cannot be stored does not finish its entry', async t => {
  const store = createStubStore()
  const queue = closeAtTeardown(t, new DurableQueue({ store, clock: new ManualClock(), broadcast: () => t.fail() }))
  const { txid } = await queue.enqueue(createPayload(1))
  store.write = async () => {
    throw new Error('the disk is full')
  }
  for (let callIndex = 0; callIndex < 2; callIndex++)
    await t.throwsAsync(queue.abandon(txid), { message: 'the disk is full' })
  t.like(await queue.status(txid), { status: 'queued', finished: false })
  store.write = async () => {}
  t.like(await queue.abandon(txid), { status: 'failed', finished: true })
})

test('flush waits for a write-behind batch that is in flight, and fails if that does', async t => {
  const clock = new ManualClock()
  const store = createStubStore()
  const queue = closeAtTeardown(t, new DurableQueue({ store, clock, broadcast: () => t.fail(), onError() {} }))
  await queue.enqueue(createPayload(1), { state: 'pending' })
  const pendingWrite = Promise.withResolvers()
  store.write = async () => pendingWrite.promise
  queue.forget(createPayload(1).txid)
  await clock.run(1000)
  const flushRejection = t.throwsAsync(queue.flush(), { message: 'the disk is full' })
  await clock.run(1)
  pendingWrite.reject(new Error('the disk is full'))
  await flushRejection

  const writtenChanges = []
  store.write = async changes => {
    writtenChanges.push(...changes)
  }
  await queue.flush()
  t.deepEqual(writtenChanges, [[0, undefined]])
})

test('changes before a resolved flush survive SIGKILL', async t => {
  const path = createTempDirectory(t)
  await t.throwsAsync(
    runScript(`
    import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
    const lookup = () => ({ state: 'pending' })
    const queue = new DurableQueue({ path: ${JSON.stringify(path)}, broadcast () {}, lookup })
    await queue.enqueueAll(['ab', 'cd'].map(txid => ({ txid, tx: Uint8Array.of(1) })), { state: 'pending' })
    queue.forget('ab')
    queue.sighted('cd', { state: 'confirmed', final: false })
    await queue.flush()
    process.kill(process.pid, 'SIGKILL')
  `),
    { any: true, message: /Command failed/ }
  )
  const queue = closeAtTeardown(t, new DurableQueue({ path, clock: new ManualClock(), broadcast: () => t.fail() }))
  t.deepEqual(
    [...queue.entries()].map(({ result }) => [result.txid, result.status]),
    [['cd', 'confirmed']]
  )
})

test('stored timestamps are wall time, so retention continues in a process whose monotonic time differs', async t => {
  const path = createTempDirectory(t)
  const getStatusAt = async (monotonicTime, wallTime, payload) => {
    const clock = { now: () => monotonicTime, wallTime: () => wallTime, after: () => () => {} }
    const queue = new DurableQueue({ path, clock, retentionMs: 1000, broadcast: () => t.fail() })
    if (payload !== undefined) await queue.enqueue(payload, { state: 'confirmed', final: true })
    const result = await queue.status(createPayload(1).txid)
    await queue.close()
    return result?.status
  }
  t.is(await getStatusAt(5000, 1e12, createPayload(1)), 'confirmed')
  t.is(await getStatusAt(9e6, 1e12 + 999), 'confirmed')
  t.is(await getStatusAt(0, 1e12 + 1000), undefined)
})
