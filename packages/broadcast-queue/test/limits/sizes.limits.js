/** The capacity, concurrency and key lengths of a `DurableQueue`. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { sha256 } from '@chainmesh/core'
import test from 'ava'
import { createTempDirectory } from '../../../store/test/fixtures/chains.js'
import { createNumberedBytes } from '../../../../test/limits/fixtures.js'
import { createArray, createId, testRejectionAbove } from '../../../../test/support/limits.js'

const enqueueRange = async (queue, firstIndex, entryCount) =>
  Promise.all(
    createArray(entryCount, offset =>
      queue.enqueue({
        txid: sha256(createNumberedBytes(firstIndex + offset)).toString('hex'),
        tx: createNumberedBytes(firstIndex + offset, 153),
        acceptDelayedBroadcast: true
      })
    )
  )

testRejectionAbove('entries in a durable queue', 250_000, { code: 'QUEUE_FULL' }, async (entryCount, t) => {
  const pendingBroadcast = Promise.withResolvers()
  const queue = new DurableQueue({
    path: createTempDirectory(t),
    broadcast: async () => pendingBroadcast.promise,
    timeoutMs: 1e9
  })
  try {
    for (let index = 0; index < entryCount; index += 10_000)
      await enqueueRange(queue, index, Math.min(10_000, entryCount - index))
  } finally {
    pendingBroadcast.reject(new Error('test teardown'))
    await queue.close()
  }
})

test('256 broadcast calls run concurrently, and the next waits for one of them', async t => {
  const broadcastResolvers = []
  const queue = new DurableQueue({
    path: createTempDirectory(t),
    broadcast: async () => new Promise(resolve => broadcastResolvers.push(resolve)),
    timeoutMs: 1e9
  })
  await enqueueRange(queue, 0, 257)
  while (broadcastResolvers.length < 256) await yieldToEventLoop()
  // Once this entry is stored, any pending write for the previous entry has completed too.
  await enqueueRange(queue, 257, 1)
  t.is(broadcastResolvers.length, 256)
  while (broadcastResolvers.length < 258) {
    for (const resolve of broadcastResolvers) resolve()
    await yieldToEventLoop()
  }
  for (const resolve of broadcastResolvers) resolve()
  await queue.close()
})

for (const fieldName of ['txid', 'orderKey']) {
  testRejectionAbove(`characters in an entry's ${fieldName}`, 256, { code: 'BAD_PAYLOAD' }, async (length, t) => {
    const queue = new DurableQueue({ path: createTempDirectory(t), broadcast: () => {} })
    await queue
      .enqueue({ txid: 'ab', tx: createId(0), [fieldName]: 'a'.repeat(length) })
      .finally(async () => queue.close())
  })
}
