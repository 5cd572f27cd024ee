import { once } from 'node:events'
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import test from 'ava'
import * as fc from 'fast-check'
import { RPC } from '@libp2p/gossipsub/message'
import { encode } from 'uint8-varint'
import { makeBranch } from '@chainmesh/testkit'
import { getGossipStreams, startMeshNode, createNumberedTxs, connectGossipsubPeer } from './nodes.js'
import { TOPICS } from './gossipsub-host.js'

const MIB = 1024 * 1024
const bridge = { signaturePolicy: 'StrictNoSign' }
const gossipsubOptions = { globalSignaturePolicy: 'StrictNoSign' }

test.serial('a peer is not read while its messages are pending validation, and none is lost', async t => {
  const node = await startMeshNode(t, { bridge })
  const [flooder, otherPeer] = await Promise.all([
    connectGossipsubPeer(t, [node], gossipsubOptions),
    connectGossipsubPeer(t, [node], gossipsubOptions)
  ])
  const { promise: portResumed, resolve } = Promise.withResolvers()
  const addTxs = node.mempool.add.bind(node.mempool)
  node.mempool.add = async (...args) => portResumed.then(() => addTxs(...args))
  // The data size exceeds yamux's maximum window size.
  for (const tx of createNumberedTxs(400, 65_536)) await flooder.publish('txs', tx)
  await otherPeer.waitUntil('gossipsub:heartbeat', () =>
    getGossipStreams(node.host, 'inbound').some(({ readStatus }) => readStatus === 'paused')
  )

  await otherPeer.publish('blocks', makeBranch(node.chain.network, 1)[0])
  await node.waitForHeight(1)
  t.true(
    getGossipStreams(flooder.host, 'outbound')[0].writeBufferLength > MIB,
    'the remaining messages are buffered by their sender'
  )
  resolve()
  await node.waitForEvent('judged', 401)
  t.like(node.bridge.counts, { accepted: 401, ignored: 0 })
})

test.serial('a flood is read at maxMessagesPerSecond, and does not starve another peer', async t => {
  const node = await startMeshNode(t, { bridge: { ...bridge, maxMessagesPerSecond: 200 } })
  const [flooder, otherPeer] = await Promise.all([
    connectGossipsubPeer(t, [node], gossipsubOptions),
    connectGossipsubPeer(t, [node], gossipsubOptions)
  ])
  for (const tx of createNumberedTxs(5000)) await flooder.publish('txs', tx)
  await node.waitForPoolSize(400)
  await otherPeer.publish('txs', 'other')
  await flooder.waitForItem('txs', 'other')
  t.true(node.mempool.size < 2500)
})

test.serial('frames are reassembled from any split, and those sent before a disconnect are validated', async t => {
  const node = await startMeshNode(t, { bridge: { ...bridge, maxMessagesPerSecond: 500 } })
  const peer = await connectGossipsubPeer(t, [node], gossipsubOptions)
  const [stream] = getGossipStreams(peer.host, 'outbound')
  let sentCount = 0
  await fc.assert(
    fc.property(
      fc.array(fc.nat(20_000), { maxLength: 5 }),
      fc.array(fc.nat(), { maxLength: 5 }),
      async (sizes, splitOffsets) => {
        const rpcs = sizes.map(messageBytes =>
          RPC.encode({ messages: [{ topic: TOPICS.txs, data: Buffer.from(`${sentCount++}`.padEnd(messageBytes)) }] })
        )
        const bytes = Buffer.concat(rpcs.flatMap(rpc => [encode(rpc.length), rpc]))
        // No other write interleaves with these, as this peer publishes no messages.
        const endOffsets = [1, ...splitOffsets.map(offset => offset % (bytes.length + 1)), bytes.length].sort(
          (leftValue, rightValue) => leftValue - rightValue
        )
        for (const [index, end] of endOffsets.entries()) {
          stream.send(bytes.subarray(endOffsets[index - 1] ?? 0, end))
          await yieldToEventLoop()
        }
        await node.waitForPoolSize(sentCount)
      }
    ),
    { seed: 1, numRuns: 30 }
  )

  for (const tx of createNumberedTxs(1000, 17)) await peer.publish('txs', tx)
  // The identify response implies that all earlier messages have arrived.
  await peer.host.services.identify.identify(peer.host.getConnections()[0])
  await peer.host.stop()
  await node.waitForPoolSize(sentCount + 1000)
  t.is(node.mempool.size, sentCount + 1000)
})

test.serial('an item above maxMessageBytes is not published, and a peer that sends one is disconnected', async t => {
  const node = await startMeshNode(t, { bridge: { maxMessageBytes: 10_000 } })
  const gossipsubPeer = await connectGossipsubPeer(t, [node], { maxInboundDataLength: 10_000 })
  await node.txRelay.publish([Buffer.alloc(10_000), Buffer.from('small')])
  await gossipsubPeer.waitForItem('txs', 'small')
  t.like(node.events.dropped, [{ topic: TOPICS.txs, code: 'TOO_LARGE' }])
  await Promise.all([once(gossipsubPeer.host, 'connection:close'), gossipsubPeer.publish('txs', Buffer.alloc(10_001))])
  t.regex(node.events.turnedAway[0].reason, /exceeds maxMessageBytes \(10000\)/)
})

test.serial(
  'a burst retains its newest items within maxQueuedBytes, yields to the event loop, and prioritises a block',
  async t => {
    const node = await startMeshNode(t, { bridge: { maxQueuedBytes: 500 * (256 + 16) } })
    const gossipsubPeer = await connectGossipsubPeer(t, [node])
    const txs = createNumberedTxs(20_000)
    const [block] = makeBranch(node.chain.network, 1)
    await node.txRelay.publish(txs)
    t.like(node.bridge.counts, { published: 0, dropped: 19_500 })
    await node.blockRelay.publish([block])
    await gossipsubPeer.waitForItem('blocks', block)
    t.true(gossipsubPeer.receivedItems.txs.length < 250)
    await gossipsubPeer.waitForItem('txs', txs.at(-1))
    t.deepEqual(gossipsubPeer.receivedItems.txs, txs.slice(-500))
  }
)

test.serial(
  'a peer that stops reading loses its backlog and gets a new stream, while another receives everything',
  async t => {
    const node = await startMeshNode(t, { bridge })
    const [stalledPeer, reader] = await Promise.all([
      connectGossipsubPeer(t, [node], gossipsubOptions),
      connectGossipsubPeer(t, [node], gossipsubOptions)
    ])
    getGossipStreams(stalledPeer.host, 'inbound')[0].pause()
    const streams = getGossipStreams(node.host, 'outbound')
    const txs = createNumberedTxs(100, MIB / 4)
    await node.txRelay.publish(txs)
    await reader.waitUntil('message', () => reader.receivedItems.txs.length === 100)
    t.deepEqual(
      streams.filter(({ status }) => status !== 'open').map(({ writeBufferLength }) => writeBufferLength),
      [0]
    )

    await stalledPeer.waitUntil(
      'gossipsub:heartbeat',
      () => getGossipStreams(node.host, 'outbound').length === 2 && node.bridge.subscribers(TOPICS.txs).length === 2
    )
    await node.txRelay.publish([Buffer.from('after')])
    await stalledPeer.waitForItem('txs', 'after')
  }
)

test.serial('stop publishes the queued items', async t => {
  const node = await startMeshNode(t, { bridge })
  const gossipsubPeer = await connectGossipsubPeer(t, [node], gossipsubOptions)
  await node.txRelay.publish(createNumberedTxs(200))
  await node.host.stop()
  await gossipsubPeer.waitUntil('message', () => gossipsubPeer.receivedItems.txs.length === 200)
  t.like(node.bridge.counts, { published: 200, dropped: 0 })
})
