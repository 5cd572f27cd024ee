import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { Channel, equalBytes } from '@chainmesh/core'
import { sumByteLengths } from '@chainmesh/core/internal'
import { loopbackHost } from '@chainmesh/testkit'
import test from 'ava'
import { BEGIN, CREDIT, encodeFrameHeader, MESSAGE_COST, WHOLE } from '../dist/channel/frames.js'
import { INITIAL_CREDIT } from '../dist/channel/receive-window.js'

const KIB = 1024
const MIB = 1024 * KIB
const VIOLATION = { code: 'PROTOCOL_VIOLATION' }

let dialer, listener
let protocolCount = 0

test.before(async () => {
  ;[dialer, listener] = await Promise.all([loopbackHost({}), loopbackHost({})])
})
test.after.always(async () => Promise.all([dialer.stop(), listener.stop()]))

/** Opens both ends of a stream between hosts with libp2p's defaults. */
async function openStreamPair() {
  const protocol = `/test/${protocolCount++}`
  const inbound = Promise.withResolvers()
  await listener.handle(protocol, stream => {
    inbound.resolve(stream)
  })
  return Promise.all([dialer.dialProtocol(listener.getMultiaddrs(), protocol), inbound.promise])
}

const openChannelPair = async (options = {}) =>
  (await openStreamPair()).map(stream => new Channel(stream, { maxMessageBytes: 32 * MIB, ...options }))

/** Returns a raw stream for writing frames, and the channel at its other end. */
async function openRawWriter(options) {
  const [rawStream, stream] = await openStreamPair()
  return [rawStream, new Channel(stream, options)]
}

async function readAllMessages(channel) {
  const messages = []
  for await (const message of channel) messages.push(message)
  return messages
}

/** Waits for several round trips on the connection, after which no earlier data is in flight. */
async function waitForRoundTrips() {
  for (let roundTrip = 0; roundTrip < 4; roundTrip++)
    await Promise.all((await openStreamPair()).map(async stream => stream.close()))
}

test.serial(
  'message boundaries and order are preserved, including empty messages, and parts are concatenated',
  async t => {
    const [writer, reader] = await openChannelPair()
    await Promise.all([
      writer.write(Buffer.from('a')),
      writer.write(),
      writer.write(Buffer.from('b'), Buffer.alloc(0), Buffer.from('c')),
      writer.close()
    ])
    t.deepEqual((await readAllMessages(reader)).map(String), ['a', '', 'bc'])
  }
)

test.serial('messages much larger than the window transfer in both directions concurrently', async t => {
  const channelPair = await openChannelPair({ maxWindowBytes: 256 * KIB })
  const messages = [randomBytes(5 * MIB + 1), randomBytes(3 * MIB)]
  const [first, second] = await Promise.all([
    channelPair[1].read(),
    channelPair[0].read(),
    ...channelPair.map(async (channel, index) => channel.write(messages[index]))
  ])
  t.true(equalBytes(first, messages[0]) && equalBytes(second, messages[1]))
})

for (const [size, index] of [
  [64 * KIB, 600],
  [0, 1500]
]) {
  test.serial(`a paused reader applies backpressure to a writer of ${size}-byte messages, and loses none`, async t => {
    const maxWindowBytes = size === 0 ? INITIAL_CREDIT : 4 * MIB
    const [writer, reader] = await openChannelPair({ maxWindowBytes })
    const message = Buffer.alloc(size)
    let writtenCount = 0
    const writePromise = (async () => {
      for (; writtenCount < index; writtenCount++) await writer.write(message)
      await writer.close()
    })()

    // The initial fast reads grow both the channel's window and yamux's, a state in which pausing a raw stream would
    // abort it.
    const initialReadCount = size === 0 ? 0 : (index * 2) / 3
    for (let readCount = 0; readCount < initialReadCount; readCount++) await reader.read()
    for (let previousCount = -1; previousCount !== writtenCount; await waitForRoundTrips()) previousCount = writtenCount
    t.true(writtenCount < index)
    t.true((writtenCount - initialReadCount - 1) * (size + MESSAGE_COST) <= maxWindowBytes)

    t.is((await readAllMessages(reader)).length, index - initialReadCount)
    await writePromise
  })
}

test.serial('close() flushes pending writes, rejects later ones, and leaves the other direction open', async t => {
  const [localChannel, remoteChannel] = await openChannelPair()
  const [, , messages] = await Promise.all([
    localChannel.write(Buffer.alloc(MIB)),
    localChannel.close(),
    readAllMessages(remoteChannel)
  ])
  t.deepEqual(
    messages.map(({ length }) => length),
    [MIB]
  )
  await t.throwsAsync(localChannel.write(Buffer.from('late')), { code: 'CHANNEL_CLOSED' })

  await Promise.all([remoteChannel.write(Buffer.from('reply')), remoteChannel.close()])
  t.deepEqual((await readAllMessages(localChannel)).map(String), ['reply'])
  await Promise.all([localChannel.closed, remoteChannel.closed])
})

test.serial('a write that needs credit from a side that has closed fails', async t => {
  const [localChannel, remoteChannel] = await openChannelPair()
  await remoteChannel.close()
  await t.throwsAsync(localChannel.write(Buffer.alloc(MIB)), { code: 'CHANNEL_CLOSED' })
})

test.serial('abort() rejects pending reads and writes at both ends', async t => {
  const [localChannel, remoteChannel] = await openChannelPair()
  const error = new Error('aborted by the test')
  const pendingOperations = [localChannel.read(), localChannel.write(Buffer.alloc(MIB))].map(async promise =>
    t.throwsAsync(promise, { is: error })
  )
  localChannel.abort(error)
  await Promise.all([
    ...pendingOperations,
    t.throwsAsync(remoteChannel.read()),
    localChannel.closed,
    remoteChannel.closed
  ])
  await t.throwsAsync(remoteChannel.write(Buffer.from('late')))
})

for (const abortTiming of ['before', 'during']) {
  test.serial(`a signal that fires ${abortTiming} a close aborts the channel`, async t => {
    const [localChannel, remoteChannel] = await openChannelPair()
    const controller = new AbortController()
    const writePromise = t.throwsAsync(localChannel.write(Buffer.alloc(MIB)), { any: true })
    if (abortTiming === 'before') controller.abort()
    const closePromise = t.throwsAsync(localChannel.close(controller), { any: true })
    controller.abort()
    await Promise.all([writePromise, closePromise, t.throwsAsync(remoteChannel.read())])
  })
}

test.serial('a message of maxMessageBytes is accepted, and a larger one is rejected at its header', async t => {
  const [rawStream, channel] = await openRawWriter({ maxMessageBytes: 100 })
  rawStream.send(Buffer.concat([encodeFrameHeader(WHOLE, 100), Buffer.alloc(100)]))
  t.is((await channel.read()).length, 100)
  rawStream.send(encodeFrameHeader(BEGIN, 101))
  await t.throwsAsync(channel.read(), { ...VIOLATION, message: /101 bytes is over the limit of 100/ })
})

test.serial('a peer that exceeds its credit aborts the channel', async t => {
  const [rawStream, channel] = await openRawWriter({ maxMessageBytes: MIB })
  rawStream.send(Buffer.alloc((2 * INITIAL_CREDIT) / MESSAGE_COST, encodeFrameHeader(WHOLE, 0)))
  await channel.closed
  await t.throwsAsync(channel.read(), { ...VIOLATION, message: /credit/ })
})

for (const [position, bytes] of [
  ['a message', Uint8Array.of(...encodeFrameHeader(WHOLE, 2), 1)],
  ['a header', Uint8Array.of(0x80)]
]) {
  test.serial(`a stream that ends inside ${position} fails with CHANNEL_CLOSED`, async t => {
    const [rawStream, channel] = await openRawWriter({ maxMessageBytes: MIB })
    rawStream.send(bytes)
    await rawStream.close()
    await t.throwsAsync(channel.read(), { code: 'CHANNEL_CLOSED' })
  })
}

test.serial('credit frames do not count as progress', async t => {
  let progressBytes = 0
  const [rawStream, channel] = await openRawWriter({
    maxMessageBytes: MIB,
    onProgress: bytes => {
      progressBytes += bytes
    }
  })
  rawStream.send(
    Buffer.concat([Buffer.alloc(1000, encodeFrameHeader(CREDIT, 1)), encodeFrameHeader(WHOLE, 3), Buffer.from('abc')])
  )
  await channel.read()
  t.is(progressBytes, 3)
})

test('on a default host, the yamux send window covers a whole window of credit', async t => {
  const [writer, stream] = await openStreamPair()
  const channel = new Channel(stream, { maxMessageBytes: MIB, maxWindowBytes: 4 * MIB })
  await channel.write(Uint8Array.of(1))
  await once(writer, 'message')
  // `maxMessageSize` is yamux's current send window minus a frame header.
  t.true(writer.maxMessageSize > 4 * MIB, `the send window is ${writer.maxMessageSize} bytes`)
})

test('unread messages retain less than twice their own size', async t => {
  const [writer, stream] = await openStreamPair()
  const reader = new Channel(stream, { maxMessageBytes: MIB })
  const messages = []
  for (const byteLength of [...Array(20).fill(100), 3 * KIB, 9 * KIB]) {
    // Messages that share a chunk are copied out of it.
    writer.send(
      Buffer.concat(
        Array(3)
          .fill([encodeFrameHeader(WHOLE, byteLength), new Uint8Array(byteLength)])
          .flat()
      )
    )
    for (let index = 0; index < 3; index++) messages.push(await reader.read())
    // Simulates unrelated allocations, which advance Node's buffer pool to a new slab.
    for (let index = 0; index < 3; index++) Buffer.allocUnsafe(30 * KIB)
  }
  const retainedBytes = sumByteLengths([...new Set(messages.map(({ buffer }) => buffer))])
  t.true(retainedBytes < 2 * sumByteLengths(messages), `${retainedBytes} bytes are retained`)
})
