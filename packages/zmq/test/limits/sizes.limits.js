/** The limits for a stalled ZMQ subscriber. Kernel buffers and timers make both bounds approximate. */
import { once } from 'node:events'
import test from 'ava'
import { FULL_TXS, connectSubscriber, MINER_DATA, startPublisher } from '../sockets.js'
import { testUpperBound, KIB } from '../../../../test/support/limits.js'

const STALLED_SOCKET_OPTIONS = { receiveHighWaterMark: 1, receiveBufferSize: 64 * KIB, reconnectInterval: -1 }
const padding = 'x'.repeat(2 * KIB)

// The step is 8 MiB, twice what Linux buffers for a socket by default.
testUpperBound(
  'messages kept for a stalled subscriber',
  40_000,
  async (messageCount, t) => {
    const { publisher } = await startPublisher(t, { stallTimeoutMs: 600_000 })
    const { socket } = await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
    const activeSubscriber = await connectSubscriber(t, publisher, FULL_TXS)
    for (let sentCount = 0; sentCount < messageCount; sentCount++) publisher.notify(MINER_DATA, () => ({ padding }))
    publisher.notify(FULL_TXS, () => [])
    await activeSubscriber.receiveMessage()
    const endMarkerTimer = setInterval(() => publisher.notify(MINER_DATA, () => ({})), 50)
    let receivedCount = 0
    while ((await socket.receive()).at(0).length > padding.length) receivedCount++
    clearInterval(endMarkerTimer)
    return receivedCount === messageCount
  },
  4000
)

;(process.platform === 'linux' ? test : test.skip)(
  'a stalled subscriber stays connected for 20 s, and is disconnected by 25 s',
  async t => {
    const { publisher } = await startPublisher(t)
    await connectSubscriber(t, publisher, MINER_DATA, STALLED_SOCKET_OPTIONS)
    const startedAt = performance.now()
    for (let sentCount = 0; sentCount < 4000; sentCount++) publisher.notify(MINER_DATA, () => ({ padding }))
    t.deepEqual(await once(publisher, 'wanted'), [[]])
    const elapsedMs = performance.now() - startedAt
    t.true(elapsedMs >= 20_000 && elapsedMs < 25_000, `${elapsedMs} ms`)
  }
)
