import { randomBytes } from 'node:crypto'
import { Channel } from '@chainmesh/core'
import { createBootstrapNode } from '@chainmesh/node'
import { noise } from '@chainsafe/libp2p-noise'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import test from 'ava'
import { createLibp2p } from 'libp2p'

const LIMITS = { maxMessageBytes: 1024 * 1024 }

test('packets of every size round-trip with a host that has the default cipher, and sent buffers are not modified', async t => {
  const node = await createBootstrapNode({})
  const defaultHost = await createLibp2p({
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()]
  })
  t.teardown(async () => Promise.all([defaultHost.stop(), node.stop()]))
  const receivedMessages = []
  await node.host.handle('/echo', async stream => {
    const channel = new Channel(stream, LIMITS)
    for await (const message of channel) {
      receivedMessages.push(message)
      await channel.write(message.subarray(0, 1), message.subarray(1))
    }
  })

  const channel = new Channel(await defaultHost.dialProtocol(node.host.getMultiaddrs(), '/echo'), LIMITS)
  for (const payloadBytes of [1, 1000, 8000, 9000, 65_500, 65_536, 1_000_000]) {
    const message = randomBytes(payloadBytes)
    await channel.write(message)
    t.true(message.equals(await channel.read()))
    t.true(message.equals(receivedMessages.at(-1)))
  }
})
