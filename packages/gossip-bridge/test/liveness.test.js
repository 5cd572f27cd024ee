import { once } from 'node:events'
import { systemClock } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { createNode } from '@chainmesh/node'
import { MemoryChain, MemoryPool, startProxy, until } from '@chainmesh/testkit'
import test from 'ava'
import { startGossipsubHost, TOPICS } from './gossipsub-host.js'
import { FAST_HEARTBEAT, waitUntilMeshed } from './nodes.js'

/** Runs timers of exactly the liveness monitor's interval on request, and all others in real time. */
function createSteppedClock() {
  const tasks = new Set()
  return {
    now: () => systemClock.now(),
    after(delayMs, task) {
      if (Math.round(delayMs / 100) !== 50) return systemClock.after(delayMs, task)
      tasks.add(task)
      return () => tasks.delete(task)
    },
    step() {
      for (const task of Array.from(tasks)) if (tasks.delete(task)) task()
    }
  }
}

test('an idle gossip peer is kept, and one whose link dies silently is redialled', async t => {
  const peer = await startGossipsubHost(t, FAST_HEARTBEAT)
  const proxy = await startProxy({ target: peer.host.getMultiaddrs()[0] })
  t.teardown(async () => proxy.close())
  const [clock, mempool] = [createSteppedClock(), new MemoryPool()]
  const node = await createNode({
    chain: new MemoryChain(),
    mempool,
    nodeManager: { clock },
    services: { bridge: gossipBridge({ topics: TOPICS, gossipsub: FAST_HEARTBEAT, peers: [proxy.address] }) }
  })
  t.teardown(async () => node.stop())
  const meshNode = { bridge: node.services.bridge, id: node.peerId }
  await waitUntilMeshed(meshNode, peer)
  const [connection] = node.host.getConnections()
  const runChecks = async checkCount => {
    for (let check = 0; check < checkCount; check++) {
      clock.step()
      await once(peer.pubsub, 'gossipsub:heartbeat')
    }
  }
  await runChecks(10)
  t.is(connection.status, 'open')

  proxy.freeze()
  await runChecks(7)
  t.is(connection.status, 'aborted')
  proxy.restore()
  await waitUntilMeshed(meshNode, peer)
  await peer.publish('txs', 'after the outage')
  await until(mempool, 'added', () => mempool.size === 1)
})
