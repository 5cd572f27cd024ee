import { once } from 'node:events'
import test from 'ava'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { systemClock } from '@chainmesh/core'
import { FAST_HEARTBEAT, startMeshNode, waitUntilMeshed, connectGossipsubPeer } from './nodes.js'
import { startGossipsubHost } from './gossipsub-host.js'

test("the node manager keeps a gossipsub peer's connection, and does not redial it repeatedly", async t => {
  let skippedMs = 0
  const timers = new Set()
  const clock = {
    now: () => systemClock.now() + skippedMs,
    after(delayMs, task) {
      const cancelTimer = () => {
        timers.delete(timer)
        cancelSystemTimer()
      }
      const timer = {
        dueAt: clock.now() + delayMs,
        run: () => {
          cancelTimer()
          task()
        }
      }
      const cancelSystemTimer = systemClock.after(delayMs, timer.run)
      timers.add(timer)
      return cancelTimer
    }
  }
  const node = await startMeshNode(t, { bridge: {}, nodeManager: { clock } })
  const [connectedPeer, disconnectedPeer] = await Promise.all([
    startGossipsubHost(t, FAST_HEARTBEAT),
    startGossipsubHost(t, FAST_HEARTBEAT)
  ])
  // The node manager dials the addresses in the peer store.
  for (const { host } of [connectedPeer, disconnectedPeer])
    await node.host.peerStore.merge(host.peerId, { multiaddrs: host.getMultiaddrs() })
  await Promise.all([waitUntilMeshed(node, connectedPeer), waitUntilMeshed(node, disconnectedPeer)])
  const [connection] = connectedPeer.host.getConnections()
  await disconnectedPeer.host.hangUp(node.host.peerId)
  let dialCount = 0
  disconnectedPeer.host.addEventListener('connection:open', () => {
    dialCount++
  })

  // Exceeds the node manager's handshake, liveness and redial timeouts, but not the hour after which it retries.
  for (let minute = 0; minute < 20; minute += 2) {
    await once(connectedPeer.pubsub, 'gossipsub:heartbeat')
    skippedMs += 120_000
    for (const timer of Array.from(timers)) if (timers.has(timer) && timer.dueAt <= clock.now()) timer.run()
  }
  await connectedPeer.publish('txs', 'still here')
  await node.waitForPoolSize(1)
  t.deepEqual([connection.status, dialCount], ['open', 0])
  t.like(node.nodeManager.describe(), { peers: [], drops: [] })
})

test('a configured peer is dialled, and redialled when it restarts', async t => {
  const privateKey = await generateKeyPair('Ed25519')
  const firstPeer = await startGossipsubHost(t, FAST_HEARTBEAT, { privateKey })
  const node = await startMeshNode(t, { bridge: { peers: [` ${firstPeer.address} `] } })
  await waitUntilMeshed(node, firstPeer)
  await firstPeer.host.stop()
  await node.waitForEvent('unreachable')
  const secondPeer = await startGossipsubHost(t, FAST_HEARTBEAT, {
    privateKey,
    listen: firstPeer.address.replace(/\/p2p\/.*/, '')
  })
  await waitUntilMeshed(node, secondPeer)
  await node.txRelay.publish([Buffer.from('tx')])
  await secondPeer.waitForItem('txs', 'tx')
  t.like(node.events.unreachable[0], { address: firstPeer.address })
})

test('above maxPeers, a new peer is disconnected until a slot is free, unless it is configured', async t => {
  const [configuredPeer, extraPeer] = await Promise.all([
    startGossipsubHost(t, FAST_HEARTBEAT),
    startGossipsubHost(t, FAST_HEARTBEAT)
  ])
  const node = await startMeshNode(t, {
    bridge: { maxPeers: 1, peers: [configuredPeer.id] },
    nodeManager: { minPeers: 0 }
  })
  const firstPeer = await connectGossipsubPeer(t, [node])
  await Promise.all([once(extraPeer.host, 'connection:close'), extraPeer.host.dial(node.host.getMultiaddrs())])
  t.deepEqual(node.events.turnedAway[0], {
    peer: extraPeer.id,
    reason: 'the limit of 1 gossip peers (maxPeers) is reached'
  })
  await configuredPeer.host.dial(node.host.getMultiaddrs())
  await waitUntilMeshed(node, configuredPeer)

  await firstPeer.host.stop()
  await configuredPeer.waitUntil(
    'gossipsub:heartbeat',
    () => !node.bridge.subscribers(node.bridge.topics.txs).includes(firstPeer.id)
  )
  await connectGossipsubPeer(t, [node])
})

// By default, gossipsub prunes 11 peers on one IP address, and graylists 15.
test('peers that share a private IP address are not graylisted', async t => {
  const node = await startMeshNode(t, { bridge: { gossipsub: {} } })
  const gossipsubHosts = await Promise.all(Array.from({ length: 15 }, async () => startGossipsubHost(t)))
  for (const { host } of gossipsubHosts)
    await Promise.all([once(node.bridge, 'subscribed'), host.dial(node.host.getMultiaddrs())])
  const lastPeer = gossipsubHosts.at(-1)
  await lastPeer.waitUntil(
    'subscription-change',
    () => lastPeer.pubsub.getSubscribers(node.bridge.topics.txs).length > 0
  )
  await lastPeer.publish('txs', 'tx')
  await node.waitForPoolSize(1)
  t.is(node.bridge.subscribers(node.bridge.topics.txs).length, 15)
})
