import { InlineQueue } from '@chainmesh/broadcast-queue'
import { LmdbStore } from '@chainmesh/broadcast-queue/durable'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { closeAtTeardown, createPayload, MockNetwork, runScript } from './fixtures.js'

test('with no broadcaster, an inline queue promotes and returns the bytes', async t => {
  const network = new MockNetwork()
  const queue = closeAtTeardown(t, new InlineQueue({ ...network.init, broadcast: undefined, lookup: undefined }))
  t.like(await queue.enqueue(createPayload(1)), { status: 'completed', tx: createPayload(1).tx })
  t.like(await queue.enqueue(createPayload(2, { acceptDelayedBroadcast: true })), {
    status: 'unproven',
    tx: createPayload(2).tx
  })
  t.is(network.promotedPayloads.length, 2)
})

test('an inline queue on disk restores an unknown entry after a restart, and sends it only on retry', async t => {
  const path = createTempDirectory(t)
  const network = new MockNetwork()
  const firstQueue = new InlineQueue({
    ...network.init,
    broadcast: () => {
      throw new Error('no route')
    },
    store: new LmdbStore(path)
  })
  t.like(await firstQueue.enqueue(createPayload(1)), {
    status: 'unknown',
    error: { kind: 'serviceError', reason: 'no route' }
  })
  await firstQueue.close()
  const secondQueue = closeAtTeardown(t, new InlineQueue({ ...network.init, store: new LmdbStore(path) }))
  t.like(await secondQueue.status(createPayload(1).txid), { status: 'unknown' })
  t.deepEqual(network.sentPayloads, [])
  t.like(await secondQueue.retry(createPayload(1).txid), { status: 'completed' })
})

test('the memory store warns once in production and staging, unless silenced', async t => {
  const countWarnings = async (env, init = '') => {
    const { stderr } = await runScript(
      `import { MemoryStore } from '${new URL('../dist/store.js', import.meta.url)}'; new MemoryStore(${init}); new MemoryStore(${init})`,
      env
    )
    return stderr.match(/\[CHAINMESH_MEMORY_STORE]/g)?.length ?? 0
  }
  t.deepEqual(
    await Promise.all([
      countWarnings({ NODE_ENV: 'production' }),
      countWarnings({ NODE_ENV: 'Staging' }),
      countWarnings({}),
      countWarnings({ NODE_ENV: 'production' }, '{ silent: true }'),
      countWarnings({ NODE_ENV: 'production', CHAINMESH_ALLOW_MEMORY_STORE: '1' })
    ]),
    [1, 1, 0, 0, 0]
  )
})

test('an inline queue whose caller never queries a status frees capacity by looking up its oldest entries', async t => {
  const lookUpTx = () => ({ state: 'confirmed', final: true })
  const queue = closeAtTeardown(
    t,
    new InlineQueue({ broadcast() {}, lookup: lookUpTx, maxEntries: 1, maxRemembered: 2 })
  )
  for (let index = 0; index < 20; index++) t.like(await queue.enqueue(createPayload(index)), { status: 'completed' })
})

test('a lookup that always returns absent does not cause a resend loop', async t => {
  const network = new MockNetwork()
  network.onBroadcast = () => {}
  const queue = closeAtTeardown(t, new InlineQueue(network.init))
  const payloads = [1, 2, 3].map(index => createPayload(index, { orderKey: 'ann' }))
  for (const payload of payloads) await queue.enqueue(payload)
  t.like(await queue.retry(payloads[2].txid), { status: 'completed' })
  t.is(network.sentPayloads.length, 6)
})

test('steps within one millisecond of wall time still have distinct timestamps', async t => {
  let monotonicTime = 0
  const clock = { now: () => (monotonicTime += 0.001), wallTime: () => 1e12, after: () => () => {} }
  const network = new MockNetwork()
  network.onBroadcast = () => {}
  const queue = closeAtTeardown(t, new InlineQueue({ ...network.init, clock }))
  const payloads = [1, 2, 3].map(index => createPayload(index, { orderKey: 'ann' }))
  for (const payload of payloads) await queue.enqueue(payload)
  t.like(await queue.retry(payloads[2].txid), { status: 'completed' })
})
