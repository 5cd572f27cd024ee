/** The assumptions of `gossipsub-patch.ts` about gossipsub. If one fails after an upgrade, revise that file. */
import { once } from 'node:events'
import { loopbackHost } from '@chainmesh/testkit'
import { gossipsub } from '@libp2p/gossipsub'
import { createPeerScoreParams, PeerScore } from '@libp2p/gossipsub/score'
import { defaultLogger } from '@libp2p/logger'
import test from 'ava'
import { GossipsubPeerControl, PRIVATE_IP_SET } from '../dist/gossipsub-patch.js'
import { FAST_HEARTBEAT, getGossipStreams } from './nodes.js'
import { startGossipsubHost, TOPICS } from './gossipsub-host.js'

/** Connects a plain gossipsub peer to a gossipsub whose registrar events are intercepted, and not forwarded. */
async function createFixture(t) {
  const [connectEvent, streamEvent] = [Promise.withResolvers(), Promise.withResolvers()]
  const topologies = new Set()
  let control
  const host = await loopbackHost({
    pubsub: ({ registrar: hostRegistrar, privateKey, peerId, peerStore, connectionManager, logger }) => {
      control = new GossipsubPeerControl(hostRegistrar, {
        onStream: async (stream, connection, handler) => streamEvent.resolve(() => handler(stream, connection)),
        onConnect: connectEvent.resolve,
        onDisconnect() {}
      })
      const registrar = new Proxy(control.registrar, {
        get: (target, name) => (protocol, topology) => {
          if (name === 'register') topologies.add(topology)
          return target[name](protocol, topology)
        }
      })
      return gossipsub(FAST_HEARTBEAT)({ registrar, privateKey, peerId, peerStore, connectionManager, logger })
    }
  })
  t.teardown(async () => host.stop())
  const { pubsub } = host.services
  const gossipsubPeer = await startGossipsubHost(t, FAST_HEARTBEAT)
  await gossipsubPeer.host.dial(host.getMultiaddrs())
  const [connection, forwardStream] = await Promise.all([connectEvent.promise, streamEvent.promise])
  const waitUntil = async condition => {
    while (!condition()) await once(pubsub, 'gossipsub:heartbeat')
  }
  const waitForHeartbeats = async remainingHeartbeats => waitUntil(() => remainingHeartbeats-- === 0)
  const getOutboundStreams = () =>
    getGossipStreams(host, 'outbound').filter(stream => stream.writeStatus === 'writable')
  return { pubsub, control, topologies, connection, forwardStream, waitUntil, waitForHeartbeats, getOutboundStreams }
}

test('gossipsub learns of peers and streams only through its registrar, with one topology', async t => {
  const { pubsub, control, topologies, connection, ...fixture } = await createFixture(t)
  await fixture.waitForHeartbeats(3)
  t.deepEqual([pubsub.getPeers(), fixture.getOutboundStreams(), topologies.size], [[], [], 1])

  control.attachPeer(connection)
  await fixture.forwardStream()
  await fixture.waitUntil(() => pubsub.getSubscribers(TOPICS.txs).length + fixture.getOutboundStreams().length === 2)
  t.true(control.hasProtocol(fixture.getOutboundStreams()[0].protocol))

  control.detachPeer(connection.remotePeer)
  await fixture.waitUntil(() => fixture.getOutboundStreams().length === 0)
  t.deepEqual([pubsub.getPeers(), pubsub.getSubscribers(TOPICS.txs), connection.status], [[], [], 'open'])
})

test('gossipsub reopens a failed stream only on attachPeer, and never opens a second', async t => {
  const { control, connection, waitUntil, waitForHeartbeats, getOutboundStreams } = await createFixture(t)
  control.attachPeer(connection)
  await waitUntil(() => getOutboundStreams().length === 1)
  control.attachPeer(connection)
  await waitForHeartbeats(3)
  t.is(getOutboundStreams().length, 1)

  getOutboundStreams()[0].abort(new Error('injected stream failure'))
  await waitForHeartbeats(3)
  t.is(getOutboundStreams().length, 0)
  control.attachPeer(connection)
  await waitUntil(() => getOutboundStreams().length === 1)
})

test('gossipsub checks IPColocationFactorWhitelist through has', t => {
  const getScore = ip => {
    const params = createPeerScoreParams({ IPColocationFactorWhitelist: PRIVATE_IP_SET })
    const scores = new PeerScore(params, null, defaultLogger(), { scoreCacheValidityMs: 0 })
    for (let index = 0; index < 15; index++) {
      scores.addPeer(String(index))
      scores.addIP(String(index), ip)
    }
    return scores.score('0')
  }
  t.is(getScore('192.168.0.1'), 0)
  t.true(getScore('11.0.0.1') < 0)
})
