/**
 * Release 0.1.0 wrote the fixture, with a `retentionMs` of Infinity: a spend chain, an `unknown` entry and a `failed`
 * entry.
 */
import { join } from 'node:path'
import { BullQueue } from '@chainmesh/broadcast-queue/bull'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import test from 'ava'
import { Redis } from 'ioredis'
import { open } from 'lmdb'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { testWithRedis, startRedis } from './bull/redis.js'
import { closeAtTeardown, createStubStore, MockNetwork, waitUntil } from './fixtures.js'
import fixture from './release-0.1.0.json' with { type: 'json' }
import { requireParents } from './spend-service.js'

async function checkResumption(t, openQueue) {
  const network = new MockNetwork()
  const orphanTxids = requireParents(network, 'doubleSpend')
  const queue = await openQueue(network.init)
  t.teardown(async () => queue.close())
  for (const txid of ['ann-2', 'unknown']) await queue.retry(txid)
  await waitUntil(() => network.lookupResults.size === 4 && network.promotedPayloads.length > 0)
  t.like(await queue.status('failed'), { status: 'failed', finished: true })
  t.like(network.promotedPayloads, [{ txid: 'unknown', context: { change: 5n, input: Uint8Array.of(7) } }])
  t.deepEqual([orphanTxids, network.rollbacks, network.errors], [[], [], []])
}

test('DurableQueue resumes the entries of release 0.1.0, parents first', async t => {
  const path = createTempDirectory(t)
  const db = open({ path: join(path, 'entries'), encoding: 'binary' })
  for (const [sequence, value] of Object.entries(fixture.lmdb)) {
    await db.put(Number(sequence), Buffer.from(value, 'base64'))
  }
  await db.close()
  await checkResumption(t, init => new DurableQueue({ ...init, path }))
})

testWithRedis('BullQueue resumes the entries and jobs of release 0.1.0, parents first', async t => {
  const { socket } = await startRedis(t)
  const client = new Redis(socket)
  t.teardown(() => client.disconnect())
  for (const [key, { string, hash, zset }] of Object.entries(fixture.redis)) {
    if (string) await client.set(key, string)
    if (hash) await client.hset(key, { ...hash, ...(hash.bytes && { bytes: Buffer.from(hash.bytes, 'base64') }) })
    // The fixture has each member before its score.
    if (zset) await client.zadd(key, ...zset.toReversed())
  }
  await checkResumption(t, async init => BullQueue.open({ ...init, redis: socket }))
})

test('a rolled-back entry that release 0.1.0 wrote to a custom store stays finished', async t => {
  const progress = { status: 'failed', attempts: 0, exposed: true, delivered: false, settled: true, dueAt: Infinity }
  const store = { ...createStubStore(), load: () => [[0, { key: 'ab', payload: { txid: 'ab' }, progress }]] }
  const queue = closeAtTeardown(t, new DurableQueue({ store, broadcast: () => t.fail() }))
  t.like(await queue.retry('ab'), { status: 'failed', finished: true })
})
