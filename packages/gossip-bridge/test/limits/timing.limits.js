/** The gossip bridge's redial back-off, time slice and flush timeout. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ManualClock } from '@chainmesh/testkit'
import { PublishQueue } from '../../dist/publish-queue.js'
import { maintainConnection } from '../../dist/redialler.js'
import { resolveBridgeSettings } from '../../dist/settings.js'
import { getGossipStreams, startMeshNode, createNumberedTxs, connectGossipsubPeer } from '../nodes.js'
import { TOPICS } from '../gossipsub-host.js'
import { MIB, createArray } from '../../../../test/support/limits.js'
import {
  getBackoffDelays,
  getIntervals,
  JITTERS,
  MINUTE,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

/** Returns the delay after each dial, whose connection lasts `lifetimesMs[i]`. If that is undefined, the dial fails. */
const measureRedialDelays = (random, lifetimesMs) =>
  withSimulation(async simulation => {
    const { clock } = simulation
    const dialledAt = []
    async function openConnection() {
      const lifetimeMs = lifetimesMs[dialledAt.push(clock.now()) - 1]
      if (lifetimeMs === undefined) throw new Error('unreachable')
      const connection = Object.assign(new EventTarget(), { status: 'open' })
      clock.after(lifetimeMs, () => connection.dispatchEvent(new Event('close')))
      return connection
    }
    void maintainConnection({ connectionManager: { openConnection }, nodeManager: { clock, random } }, 'address', {
      signal: new AbortController().signal,
      onUnreachable: () => {}
    })
    await simulation.until(() => dialledAt.length > lifetimesMs.length)
    return getIntervals(dialledAt).map((gapMs, index) => gapMs - (lifetimesMs[index] ?? 0))
  })

for (const [jitter, random, jitterFactor] of JITTERS) {
  testDuration(
    `with ${jitter} jitter, after failed dials`,
    getBackoffDelays(200, MINUTE).map(delayMs => delayMs * jitterFactor),
    measureRedialDelays(random, Array.from({ length: 11 }))
  )
  testDuration(
    `with ${jitter} jitter, after links that lasted 0, 29,999 and 30,000 ms`,
    [200, 400, 200].map(delayMs => delayMs * jitterFactor),
    measureRedialDelays(random, [0, 29_999, 30_000])
  )
}

testDuration('a time slice of publishing', 5, async () => {
  const clock = new ManualClock()
  const publishItem = async () => {
    clock.skip(1)
    return ['peer']
  }
  const publishQueue = new PublishQueue({
    clock,
    settings: resolveBridgeSettings({}),
    topics: [TOPICS.txs],
    publishItem,
    getBacklogBytes: () => 0,
    onPublished: () => {}
  })
  createArray(20, index => publishQueue.add(TOPICS.txs, `${index}`, new Uint8Array(1)))
  const startedAt = clock.now()
  clock.advance(0)
  await yieldToEventLoop()
  return clock.now() - startedAt
})

testDuration('stopping, with items queued for a peer that does not read', 3 * SECOND, async t => {
  const clock = new ManualClock({ realImmediates: true })
  const node = await startMeshNode(t, { bridge: {}, nodeManager: { clock } })
  const stalledPeer = await connectGossipsubPeer(t, [node])
  // The host's `stop` also waits on the clock.
  t.teardown(async () => {
    const tickInterval = setInterval(() => clock.advance(500), 10)
    await node.host.stop().finally(() => clearInterval(tickInterval))
  })
  getGossipStreams(stalledPeer.host, 'inbound')[0].pause()
  await node.txRelay.publish(createNumberedTxs(16, MIB / 2))
  const startedAt = clock.now()
  const flushState = { isDone: false }
  void node.bridge.beforeStop().then(() => {
    flushState.isDone = true
  })
  while (!flushState.isDone && clock.now() < startedAt + MINUTE) await clock.run(1)
  return clock.now() - startedAt
})
