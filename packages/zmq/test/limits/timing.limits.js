/** ZMQ's short delays, which its threads measure in real time, and its two limits of 256 MiB. */
import { once } from 'node:events'
import { mock } from 'node:test'
import test from 'ava'
import { Subscriber, XPublisher } from 'zeromq'
import { createArray, KIB, MIB, testUpperBound } from '../../../../test/support/limits.js'
import { assertDurationBetween, measureMs } from '../../../../test/support/timing.js'
import { createTempDirectory } from '../../../store/test/fixtures/chains.js'
import {
  ANY_PORT,
  connectSubscriber,
  FULL_CHAIN,
  FULL_TXS,
  MINER_DATA,
  STALLED_SOCKET_OPTIONS,
  startPublisher,
  startSubscriber
} from '../sockets.js'

const createBody = frameBytes => ({ padding: 'x'.repeat(frameBytes - `${MINER_DATA}:{"padding":""}`.length) })

test('a stalled subscriber delays a stop by 250 ms, and by less than 300 ms', async t => {
  const stopDurations = []
  while (stopDurations.length < 5) {
    const { publisher } = await startPublisher(t)
    await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
    const activeSubscriber = await connectSubscriber(t, publisher, 'json-full')
    for (let sentCount = 0; sentCount < 16; sentCount++) publisher.notify(MINER_DATA, () => createBody(MIB))
    // After this, only the stalled subscriber's queue remains.
    await activeSubscriber.receiveMessages(16)
    stopDurations.push(await measureMs(async () => publisher.stop()))
  }
  // Load can only increase a duration, so the minimum is compared. Timers count whole milliseconds.
  assertDurationBetween(t, Math.min(...stopDurations), 248, 300)
})

test("a subscriber's reconnect delay doubles from 100 ms up to 1 s", async t => {
  // A refused connection is not observable from outside, so the delays are those that the socket reports.
  const socketCreated = Promise.withResolvers()
  const spy = mock.method(Subscriber.prototype, 'subscribe', function () {
    socketCreated.resolve(this)
  })
  t.teardown(() => spy.mock.restore())
  startSubscriber(t, { endpoint: `ipc://${createTempDirectory(t)}/nobody` })
  const { events } = await socketCreated.promise
  const retryDelays = []
  await new Promise(resolve =>
    events.on('connect:retry', ({ interval }) => {
      if (retryDelays.push(interval) === 6) resolve()
    })
  )
  t.deepEqual(retryDelays, [100, 200, 400, 800, 1000, 1000])
})

testUpperBound('bytes queued for the I/O thread', 256 * MIB, async (bytes, t) => {
  const { publisher, drops } = await startPublisher(t)
  await connectSubscriber(t, publisher, MINER_DATA, { receiveHighWaterMark: 1 })
  for (const bodyBytes of [...createArray(255, () => MIB), bytes - 255 * MIB])
    publisher.notify(MINER_DATA, () => createBody(bodyBytes))
  await publisher.stop()
  t.is(publisher.counts.sent + drops.filter(({ code }) => code === 'QUEUE_FULL').length, 256)
  return !drops.some(({ code }) => code === 'QUEUE_FULL')
})

/** Resolves with the notification that a subscriber decodes from `frame`, or `undefined` if it disconnects. */
async function sendAndReceive(t, frame) {
  const socket = new XPublisher({ linger: 0 })
  t.teardown(() => socket.close())
  await socket.bind(ANY_PORT)
  const { subscriber, firstResult } = startSubscriber(t, { endpoint: socket.lastEndpoint })
  const outcome = Promise.race([
    firstResult.then(({ value }) => value),
    once(subscriber, 'disconnected').then(() => undefined)
  ])
  await socket.receive()
  await socket.send(frame)
  return outcome
}

function createFrame(bytes, prefix, filler, suffix) {
  const frame = Buffer.alloc(bytes, filler)
  frame.write(`${FULL_CHAIN}:${prefix}`)
  frame.write(suffix, bytes - suffix.length)
  return frame
}

// The filler is spaces, because a string of this length would not fit in the heap beside its source text.
testUpperBound(
  'bytes in a message to a subscriber',
  256 * MIB,
  async (bytes, t) => (await sendAndReceive(t, createFrame(bytes, '[', ' ', ']'))) !== undefined
)

test('a subscriber reads a message of 128 MiB that is nearly all one string', async t => {
  const { body } = await sendAndReceive(t, createFrame(128 * MIB, '[{"height":1,"hex":"', '0', '"}]'))
  t.true(body[0].hex.length > 128 * MIB - 100)
})

testUpperBound('bytes of two transactions in one message, with 128 for each', 32 * KIB, async (bytes, t) => {
  const { publisher, mempool } = await startPublisher(t)
  const { receiveMessage } = await connectSubscriber(t, publisher, FULL_TXS)
  mempool.add([Buffer.from('a'), Buffer.alloc(bytes - 2 * 128 - 1, 'b')])
  return (await receiveMessage()).body.length === 2
})
