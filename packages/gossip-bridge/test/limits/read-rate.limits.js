/** The gossip bridge's read rate and read buffer. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ManualClock } from '@chainmesh/testkit'
import { RPC } from '@libp2p/gossipsub/message'
import { streamPair } from '@libp2p/utils'
import test from 'ava'
import { encode } from 'uint8-varint'
import { ThrottledStream } from '../../dist/throttled-stream.js'
import { getGossipStreams, startMeshNode, connectGossipsubPeer } from '../nodes.js'
import { TOPICS } from '../gossipsub-host.js'
import { testUpperBound, KIB, MIB, padMessage, createArray } from '../../../../test/support/limits.js'

const encodeMessage = text => RPC.encode({ messages: [{ topic: TOPICS.txs, data: Buffer.from(`${text}`) }] })

/**
 * Starts a bridge with a manual clock. `sendFrames` resolves once its frames, with one transaction each, are validated.
 */
async function startManualClockBridge(t) {
  const clock = new ManualClock({ realImmediates: true })
  const node = await startMeshNode(t, { bridge: { signaturePolicy: 'StrictNoSign' }, nodeManager: { clock } })
  const peer = await connectGossipsubPeer(t, [node], { globalSignaturePolicy: 'StrictNoSign' })
  const [stream] = getGossipStreams(peer.host, 'outbound')
  let sentCount = 0
  const sendFrames = async frames => {
    stream.send(Buffer.concat(frames.flatMap(frame => [encode(frame.length), frame])))
    await node.waitForEvent('judged', (sentCount += frames.length))
    await yieldToEventLoop()
  }
  // `stop` waits on the clock.
  t.teardown(async () => {
    const tickInterval = setInterval(() => clock.advance(500), 10)
    await Promise.all([node.host.stop(), peer.host.stop()]).finally(() => clearInterval(tickInterval))
  })
  return { clock, node, peer, sendFrames }
}

/**
 * Returns whether the bridge continues reading after `frames`, rather than setting a sub-millisecond rate limit timer.
 */
async function isReadingAfter(t, frames) {
  const { clock, sendFrames } = await startManualClockBridge(t)
  await sendFrames([encodeMessage('first')])
  await clock.run(1000)
  const scheduleTask = clock.after.bind(clock)
  let hasDelay = false
  clock.after = (delayMs, task) => {
    hasDelay ||= delayMs > 0 && delayMs < 1
    return scheduleTask(delayMs, task)
  }
  await sendFrames(frames)
  const isReading = !hasDelay
  if (hasDelay) await clock.run(1)
  await sendFrames([encodeMessage('next')])
  return isReading
}

testUpperBound('messages read in a second', 5000, async (messageCount, t) =>
  isReadingAfter(t, createArray(messageCount, encodeMessage))
)
// Each frame's length prefix takes 3 bytes.
testUpperBound('bytes read in a second', 32 * MIB, async (bytes, t) =>
  isReadingAfter(
    t,
    createArray(32, index => padMessage(encodeMessage(index), (index === 0 ? bytes - 31 * MIB : MIB) - 3))
  )
)

test("a peer's two topics are recorded, and a third is not", async t => {
  const { node, peer, sendFrames } = await startManualClockBridge(t)
  await sendFrames([
    Buffer.concat([RPC.encode({ subscriptions: [{ subscribe: true, topic: 'third' }] }), encodeMessage('tx')])
  ])
  t.deepEqual(
    [TOPICS.txs, TOPICS.blocks, 'third'].map(topic => node.bridge.subscribers(topic)),
    [[peer.id], [peer.id], []]
  )
})

/** Returns the stream of a peer that never gets a read permit, after it has received chunks of `sizes`. */
async function createUnreadStream(t, sizes) {
  const [, source] = await streamPair()
  const throttledStream = new ThrottledStream(source, {
    maxFrameBytes: 4 * MIB,
    waitForReadPermit: async () => new Promise(() => {})
  })
  t.teardown(async () => throttledStream.close())
  for (const chunkBytes of sizes) source.onData(Buffer.alloc(chunkBytes))
  return source
}
testUpperBound(
  'unread bytes before a peer is paused',
  256 * KIB,
  async (bytes, t) => (await createUnreadStream(t, [bytes])).readStatus === 'readable'
)
testUpperBound(
  'bytes from a paused peer',
  17 * MIB,
  async (bytes, t) => (await createUnreadStream(t, [MIB, bytes])).status === 'open'
)
