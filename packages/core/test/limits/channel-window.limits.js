/** The size of a channel's flow-control window. */
import { Channel } from '@chainmesh/core'
import { StreamMessageEvent } from '@libp2p/interface'
import { streamPair } from '@libp2p/utils'
import { CREDIT, encodeFrameHeader, MESSAGE_COST, WHOLE } from '../../dist/channel/frames.js'
import { KIB, MIB, testRejectionAbove } from '../../../../test/support/limits.js'

for (const [windowName, limit, options] of [
  ['initial', 64 * KIB, {}],
  ['maximum', 4 * MIB, { replyWindowBytes: Infinity }]
]) {
  testRejectionAbove(
    `bytes in a channel's ${windowName} window`,
    limit,
    { code: 'PROTOCOL_VIOLATION', message: /credit/ },
    async (bytes, t) => {
      const [, stream] = await streamPair()
      const channel = new Channel(stream, { maxMessageBytes: 8 * MIB, ...options })
      t.teardown(() => channel.abort(new Error('test teardown')))
      // The first frame makes the channel grant its full window.
      for (const frame of [
        encodeFrameHeader(CREDIT, 1),
        Buffer.concat([encodeFrameHeader(WHOLE, bytes - MESSAGE_COST), Buffer.alloc(bytes - MESSAGE_COST)])
      ]) {
        stream.dispatchEvent(new StreamMessageEvent(frame))
      }
      await channel.read()
    }
  )
}
