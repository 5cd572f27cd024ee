/** The duration of a channel's window. */
import { setImmediate as waitForImmediate } from 'node:timers/promises'
import { Channel } from '@chainmesh/core'
import { ManualClock } from '@chainmesh/testkit'
import { streamPair } from '@libp2p/utils'
import { decode } from 'uint8-varint'
import { encodeFrameHeader, MESSAGE_COST, WHOLE } from '../../dist/channel/frames.js'
import { KIB } from '../../../../test/support/limits.js'
import { SECOND, testDuration } from '../../../../test/support/timing.js'

testDuration("a channel's window, at the sender's rate", 2 * SECOND, async () => {
  const [clock, [, stream], bytes] = [new ManualClock({ realImmediates: true }), await streamPair(), 60_000]
  let credit = 64 * KIB - MESSAGE_COST - bytes
  stream.send = frame => {
    credit += decode(frame) >> 2
    return true
  }
  const readPromise = new Channel(stream, { clock, maxMessageBytes: bytes }).read()
  clock.skip(SECOND)
  stream.onData(Buffer.concat([encodeFrameHeader(WHOLE, bytes), Buffer.alloc(bytes)]))
  await readPromise
  await waitForImmediate()
  return (credit / bytes) * SECOND
})
