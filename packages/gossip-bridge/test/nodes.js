import { on } from 'node:events'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { chainmesh } from '@chainmesh/node/plugins'
import { loopbackHost, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { startGossipsubHost, TOPICS } from './gossipsub-host.js'

export const FAST_HEARTBEAT = { heartbeatInterval: 100 }

/** Starts a Chainmesh node, with a bridge if `bridge` is given. */
export async function startMeshNode(t, { bridge, pool, ...init } = {}) {
  const chain = new MemoryChain()
  const mempool = new MemoryPool(pool)
  const host = await loopbackHost({
    ...chainmesh({ chain, mempool, ...init }),
    ...(bridge && { gossipBridge: gossipBridge({ topics: TOPICS, gossipsub: FAST_HEARTBEAT, ...bridge }) })
  })
  t.teardown(async () => host.stop())
  const { gossipBridge: service } = host.services
  const events = { judged: [], dropped: [], turnedAway: [], unreachable: [] }
  for (const name of Object.keys(events)) service?.on(name, event => events[name].push(event))
  return {
    ...host.services,
    host,
    chain,
    mempool,
    events,
    bridge: service,
    id: host.peerId.toString(),
    waitForEvent: async (name, eventCount = 1) => until(service, name, () => events[name].length >= eventCount),
    waitForPoolSize: async txCount => until(mempool, 'added', () => mempool.size >= txCount),
    waitForHeight: async height => until(chain, 'head', () => chain.status().height >= height)
  }
}

/** Starts a plain gossipsub host, connects it to `nodes`, and waits until they are in its mesh. */
export async function connectGossipsubPeer(t, nodes, options) {
  const gossipsubHost = await startGossipsubHost(t, { ...FAST_HEARTBEAT, ...options })
  for (const node of nodes) await gossipsubHost.host.dial(node.host.getMultiaddrs())
  for (const node of nodes) await waitUntilMeshed(node, gossipsubHost)
  return gossipsubHost
}

export async function waitUntilMeshed({ bridge, id }, gossipsubHost) {
  await until(bridge, 'subscribed', () =>
    Object.values(TOPICS).every(topic => bridge.subscribers(topic).includes(gossipsubHost.id))
  )
  await gossipsubHost.waitForMeshPeer(id)
  // The bridge forwards no messages to the peer before processing the peer's GRAFT. RPCs are processed in order, so the
  // event for a repeated subscription confirms that the GRAFT was processed.
  const subscriptionEvents = on(bridge, 'subscribed')
  gossipsubHost.pubsub.sendSubscriptions(id, [TOPICS.txs], true)
  for await (const [{ peer }] of subscriptionEvents) if (peer === gossipsubHost.id) return
}

export const getGossipStreams = (host, direction) =>
  host
    .getConnections()
    .flatMap(({ streams }) => streams)
    .filter(stream => stream.protocol.startsWith('/meshsub/') && stream.direction === direction)

export const createNumberedTxs = (txCount, bytes = 16) =>
  Array.from({ length: txCount }, (_, index) => Buffer.alloc(bytes, `${index} `))
