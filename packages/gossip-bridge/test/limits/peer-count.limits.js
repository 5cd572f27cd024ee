import { once } from 'node:events'
import test from 'ava'
import { startMeshNode } from '../nodes.js'
import { startGossipsubHost } from '../gossipsub-host.js'
import { repeatAsync } from '../../../node-manager/test/simulated.js'

test('a bridge serves 50 gossip peers, and disconnects the next', async t => {
  const node = await startMeshNode(t, { bridge: { gossipsub: {} } })
  const connectPeer = async expectedEvent => {
    const gossipsubHost = await startGossipsubHost(t)
    await Promise.all([once(node.bridge, expectedEvent), gossipsubHost.host.dial(node.host.getMultiaddrs())])
    return gossipsubHost.id
  }
  await repeatAsync(50, async () => connectPeer('subscribed'))
  const rejectedPeerId = await connectPeer('turnedAway')
  t.deepEqual(node.events.turnedAway[0], {
    peer: rejectedPeerId,
    reason: 'the limit of 50 gossip peers (maxPeers) is reached'
  })
  t.is(node.bridge.subscribers(node.bridge.topics.txs).length, 50)
})
