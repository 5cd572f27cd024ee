import { queryObjects } from 'node:v8'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { createTempDirectory } from '../../store/test/fixtures/chains.js'
import { closeAtTeardown, createPayload } from './fixtures.js'

test.serial('deleted entries are garbage collected, although the queue never fills', async t => {
  const queue = closeAtTeardown(t, new DurableQueue({ path: createTempDirectory(t), broadcast: () => t.fail() }))
  const [roundCount, batchSize] = [20, 100]
  for (let round = 0; round < roundCount; round++) {
    // An error as the context gives each entry an instance of a class that `queryObjects` can count.
    const payloads = Array.from({ length: batchSize }, (_, index) =>
      createPayload(round * batchSize + index, { context: new URIError('a context') })
    )
    await Promise.all(payloads.map(async payload => queue.enqueue(payload, { state: 'confirmed', final: true })))
    for (const { txid } of payloads) queue.forget(txid)
  }
  // `queryObjects` runs a garbage collection first.
  const liveCount = queryObjects(URIError, { format: 'count' })
  t.true(liveCount <= 4 * batchSize, `${liveCount} of ${roundCount * batchSize} are still in memory`)
})

test.serial('deleted entries are garbage collected, although the first with their orderKey is stalled', async t => {
  const queue = closeAtTeardown(
    t,
    new DurableQueue({ path: createTempDirectory(t), broadcast: () => new Promise(() => {}) })
  )
  await queue.enqueue(createPayload(0, { orderKey: 'ann' }))
  const [roundCount, batchSize] = [20, 50]
  for (let round = 0; round < roundCount; round++) {
    const payloads = Array.from({ length: batchSize }, (_, index) =>
      createPayload(1 + round * batchSize + index, { orderKey: 'ann', context: new EvalError('a context') })
    )
    await queue.enqueueAll(payloads)
    for (const { txid } of payloads) queue.forget(txid)
  }
  const liveCount = queryObjects(EvalError, { format: 'count' })
  t.true(liveCount <= 4 * batchSize, `${liveCount} of ${roundCount * batchSize} are still in memory`)
})

test('the bytes in a context keep no larger buffer alive, also after a restart', async t => {
  const init = { path: createTempDirectory(t), clock: new ManualClock(), broadcast: () => t.fail() }
  const context = [Buffer.of(1), Uint8Array.of(2), Float64Array.of(3), new DataView(new ArrayBuffer(4))]
  for (let runIndex = 0; runIndex < 2; runIndex++) {
    const queue = new DurableQueue(init)
    await queue.enqueue(createPayload(1, { context }))
    const storedContext = queue.peek(createPayload(1).txid).payload.context
    t.deepEqual(storedContext, context)
    t.deepEqual(
      storedContext.map(({ buffer }) => buffer.byteLength),
      [1, 1, 8, 4]
    )
    await queue.close()
  }
})
