/** A host with unmodified gossipsub, and no Chainmesh code. */
import { once } from 'node:events'
import { noise } from '@chainsafe/libp2p-noise'
import { gossipsub } from '@libp2p/gossipsub'
import { identify } from '@libp2p/identify'
import { tcp } from '@libp2p/tcp'
import { yamux } from '@libp2p/yamux'
import { createLibp2p } from 'libp2p'

export const TOPICS = { txs: 'old-txs', blocks: 'old-blocks' }

export async function startGossipsubHost(t, options = {}, { privateKey, listen = '/ip4/127.0.0.1/tcp/0' } = {}) {
  const host = await createLibp2p({
    privateKey,
    addresses: { listen: [listen] },
    transports: [tcp()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services: { identify: identify(), pubsub: gossipsub(options) }
  })
  t.teardown(async () => host.stop())
  const { pubsub } = host.services
  const receivedItems = { txs: [], blocks: [] }
  for (const [kind, topic] of Object.entries(TOPICS)) {
    pubsub.addEventListener('message', ({ detail }) => {
      if (detail.topic === topic) receivedItems[kind].push(Buffer.from(detail.data))
    })
    pubsub.subscribe(topic)
  }
  const waitUntil = async (event, condition) => {
    while (!condition()) await once(pubsub, event)
  }
  return {
    host,
    pubsub,
    receivedItems,
    waitUntil,
    id: host.peerId.toString(),
    address: host.getMultiaddrs()[0].toString(),
    publish: async (topicKind, data) => pubsub.publish(TOPICS[topicKind], Buffer.from(data)),
    waitForItem: async (topicKind, data) =>
      waitUntil('message', () => receivedItems[topicKind].some(item => item.equals(Buffer.from(data)))),
    waitForMeshPeer: async id =>
      waitUntil('gossipsub:heartbeat', () =>
        Object.values(TOPICS).every(topic => pubsub.getMeshPeers(topic).includes(id))
      )
  }
}
