/** The gossip bridge's limits, at their defaults. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { simulate } from '@chainmesh/testkit'
import { RPC } from '@libp2p/gossipsub/message'
import { createPeerScoreParams, createPeerScoreThresholds, PeerScore } from '@libp2p/gossipsub/score'
import { StreamMessageEvent } from '@libp2p/interface'
import { defaultLogger } from '@libp2p/logger'
import { encode } from 'uint8-varint'
import { PublishQueue } from '../../dist/publish-queue.js'
import { ThrottledStream } from '../../dist/throttled-stream.js'
import { createGossipsubOptions, resolveBridgeSettings } from '../../dist/settings.js'
import { getGossipStreams, startMeshNode, createNumberedTxs, connectGossipsubPeer } from '../nodes.js'
import { TOPICS } from '../gossipsub-host.js'
import { testUpperBound, KIB, MIB, padMessage, createArray } from '../../../../test/support/limits.js'

const bridge = { signaturePolicy: 'StrictNoSign' }
const gossipsubOptions = { globalSignaturePolicy: 'StrictNoSign' }

testUpperBound('bytes in a frame', 4 * MIB, async (bytes, t) => {
  const node = await startMeshNode(t, { bridge })
  const [stream] = getGossipStreams((await connectGossipsubPeer(t, [node], gossipsubOptions)).host, 'outbound')
  stream.send(
    Buffer.concat([
      encode(bytes),
      padMessage(RPC.encode({ messages: [{ topic: TOPICS.txs, data: Buffer.from('tx') }] }), bytes)
    ])
  )
  await Promise.race([node.waitForPoolSize(1), node.waitForEvent('turnedAway')])
  return node.mempool.size === 1
})

/** Returns whether frames of `sizes` are all passed to gossipsub before the first is validated. */
async function isReadAsOneChunk(sizes) {
  const data = Buffer.concat(sizes.flatMap(frameBytes => [encode(frameBytes), Buffer.alloc(frameBytes)]))
  const source = Object.assign(new EventTarget(), { log: defaultLogger().forComponent('limits') })
  let readBytes = 0
  const waitForReadPermit = async bytes => {
    if ((readBytes += bytes) > 0) await new Promise(() => {})
  }
  const { completion } = new ThrottledStream(source, { maxFrameBytes: MIB, waitForReadPermit })
  source.dispatchEvent(new StreamMessageEvent(data))
  await Promise.race([completion, yieldToEventLoop()])
  return readBytes === data.length
}
testUpperBound('frames of one peer pending validation', 64, async frameCount =>
  isReadAsOneChunk(createArray(frameCount, () => 10))
)
// The first frame's length prefix takes 3 bytes.
testUpperBound('bytes in a chunk to which another frame may be added', 64 * KIB - 1, async bytes =>
  isReadAsOneChunk([bytes - 3, 10])
)

// The stream's own window buffers one or two more messages.
testUpperBound(
  'MiB waiting for one peer',
  15,
  async (mebibytes, t) => {
    const node = await startMeshNode(t, { bridge })
    const [stalledPeer, reader] = await Promise.all(
      createArray(2, async () => connectGossipsubPeer(t, [node], gossipsubOptions))
    )
    getGossipStreams(stalledPeer.host, 'inbound')[0].pause()
    const streams = getGossipStreams(node.host, 'outbound')
    const txs = createNumberedTxs(4 * mebibytes, MIB / 4)
    await node.txRelay.publish(txs)
    await reader.waitUntil('message', () => reader.receivedItems.txs.length === txs.length)
    return streams.every(({ status }) => status === 'open')
  },
  2
)

/** Returns whether items of `sizes`, queued together, are all published without a delay. */
const isAllPublished = async sizes =>
  simulate(1, async simulation => {
    let publishedCount = 0
    const publishQueue = new PublishQueue({
      clock: simulation.clock,
      settings: resolveBridgeSettings({}),
      topics: [TOPICS.txs],
      publishItem: async () => ['peer'],
      getBacklogBytes: () => 0,
      onPublished: () => publishedCount++,
      onDropped: () => {}
    })
    sizes.forEach((itemBytes, index) => publishQueue.add(TOPICS.txs, `${index}`, new Uint8Array(itemBytes)))
    await simulation.run(0)
    return publishedCount === sizes.length
  })

testUpperBound('bytes in a published item', 4 * MIB - 2 * KIB - TOPICS.txs.length, async bytes =>
  isAllPublished([bytes])
)
testUpperBound('bytes waiting to be published', 32 * MIB, async bytes =>
  isAllPublished([...createArray(31, () => MIB - 256), bytes - 31 * MIB - 256])
)
// The burst, plus the item that makes the token count negative.
testUpperBound('items published in a burst', 5000 + 1, async itemCount =>
  isAllPublished(createArray(itemCount, () => 1))
)

/**
 * Returns gossipsub's score and thresholds for `peerCount` peers on one public IP address, under the bridge's settings.
 */
function getColocatedScore(peerCount) {
  const { scoreParams, scoreThresholds } = createGossipsubOptions(resolveBridgeSettings({}), TOPICS)
  const scores = new PeerScore(createPeerScoreParams(scoreParams), null, defaultLogger(), { scoreCacheValidityMs: 0 })
  for (const peer of createArray(peerCount, String)) {
    scores.addPeer(peer)
    scores.addIP(peer, '11.0.0.1')
  }
  return { score: scores.score('0'), ...createPeerScoreThresholds(scoreThresholds) }
}
testUpperBound(
  'peers at one public address that stay in the mesh',
  10,
  peerCount => getColocatedScore(peerCount).score >= 0
)
testUpperBound(
  'peers at one public address that are not graylisted',
  14,
  peerCount => getColocatedScore(peerCount).score >= getColocatedScore(peerCount).graylistThreshold
)
