/** The delays of a single-process queue, checked 1 ms before and at their expiry, and its retention limits. */
import { InlineQueue, MemoryStore } from '@chainmesh/broadcast-queue'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { ManualClock } from '@chainmesh/testkit'
import test from 'ava'
import { createTempDirectory } from '../../../store/test/fixtures/chains.js'
import { testUpperBound, createId, createArray } from '../../../../test/support/limits.js'
import { assertDelays, DAY, MAX_RANDOM, MIN_RANDOM } from '../../../../test/support/timing.js'

const createPayload = index => ({ txid: createId(index).toString('hex'), tx: createId(index) })
const { txid } = createPayload(0)

/** The store's writes resolve immediately, so that only the clock determines the timing. */
class InstantStore extends MemoryStore {
  durable = true
  writeCount = 0

  async write(changes) {
    this.writeCount++
    await super.write(changes)
  }
}

/** Creates a queue whose only entry has been processed once. */
async function createQueueWithEntry(t, init) {
  const [clock, store] = [new ManualClock(), new InstantStore({ silent: true })]
  const queue = new DurableQueue({ clock, store, broadcast: () => {}, ...init })
  t.teardown(async () => queue.close())
  await queue.enqueue(createPayload(0))
  await clock.run()
  return { clock, store, queue }
}

for (const [boundName, random, jitterFactor] of [
  ['at most', MIN_RANDOM, 1],
  ['at least', MAX_RANDOM, 0.5]
]) {
  test(`the retry delay doubles from ${boundName} ${jitterFactor} s to ${300 * jitterFactor} s, and the 20th attempt is the last`, async t => {
    let attemptCount = 0
    const { clock, queue } = await createQueueWithEntry(t, {
      random,
      broadcast: () => {
        throw new Error(`attempt ${++attemptCount} failed`)
      }
    })
    const seconds = [1, 2, 4, 8, 16, 32, 64, 128, 256, ...createArray(10, () => 300)]
    await assertDelays(
      t,
      clock,
      seconds.map(delaySeconds => 1000 * delaySeconds * jitterFactor),
      () => attemptCount
    )
    await clock.run(2 * DAY)
    t.like(await queue.status(txid), { status: 'needsAttention', attempts: 20 })
    t.is(attemptCount, 20)
  })
}

test('an entry that the network has is looked up every 10 s', async t => {
  let lookupCount = 0
  const { clock } = await createQueueWithEntry(t, {
    lookup: () => {
      lookupCount++
      return { state: 'pending' }
    }
  })
  await assertDelays(t, clock, [10_000, 10_000], () => lookupCount)
})

test('progress that a lookup can recover is written after 1 s', async t => {
  const { clock, store } = await createQueueWithEntry(t)
  await assertDelays(t, clock, [1000], () => store.writeCount)
  t.like([...store.load()][0][1].progress, { status: 'completed' })
})

test('a hook times out after 30 s, and is called again 1 s later', async t => {
  const [calls, errors] = [[], []]
  const { clock } = await createQueueWithEntry(t, {
    promote: async () => new Promise(resolve => calls.push(resolve)),
    onError: ({ code }) => errors.push(code)
  })
  await assertDelays(t, clock, [30_000], () => errors.length)
  await assertDelays(t, clock, [1000], () => calls.length)
  t.deepEqual(errors, ['TIMEOUT'])
})

const QUEUES = {
  'an InlineQueue': (_t, init) => new InlineQueue({ store: new MemoryStore({ silent: true }), ...init }),
  'a DurableQueue': (t, init) => new DurableQueue({ path: createTempDirectory(t), ...init })
}

for (const [name, createQueue] of Object.entries(QUEUES)) {
  function createFixture(t) {
    const clock = new ManualClock()
    const queue = createQueue(t, { clock, broadcast: () => {}, concurrency: 10_000 })
    t.teardown(async () => queue.close())
    const completeEntries = async (startIndex, entryCount) => {
      await Promise.all(createArray(entryCount, async index => queue.enqueue(createPayload(startIndex + index))))
      await clock.run()
    }
    return { clock, queue, completeEntries }
  }

  testUpperBound(`ms for which ${name} keeps a finished entry`, DAY - 1, async (elapsedMs, t) => {
    const { clock, queue, completeEntries } = createFixture(t)
    await completeEntries(0, 1)
    await clock.run(elapsedMs)
    return (await queue.status(txid)) !== undefined
  })

  test(`${name} retains 100,000 finished entries, and one more evicts the oldest`, async t => {
    const { queue, completeEntries } = createFixture(t)
    const getFinishedFlags = async () =>
      Promise.all([0, 1].map(async index => (await queue.status(createPayload(index).txid))?.finished))
    for (let startIndex = 0; startIndex < 100_000; startIndex += 5000) await completeEntries(startIndex, 5000)
    t.deepEqual(await getFinishedFlags(), [true, true])
    await completeEntries(100_000, 1)
    t.deepEqual(await getFinishedFlags(), [undefined, true])
  })
}
