import { PeerChannels } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { CongestionWindow, MIN_CONGESTION_WINDOW_BYTES, TARGET_DELAY_MS } from '../dist/channel/congestion-window.js'

const KIB = 1024
const MIB = 1024 * KIB
const BULK_MESSAGE = new Uint8Array(128 * KIB)

/** Adds a host that counts the bytes of a `bulk` protocol, and records when each `urgent` message arrives. */
async function addHost(simulation, { peers = [], isBackground = true, ...link }) {
  const node = { receivedBytes: 0, urgentArrivals: [] }
  const createChannels = (name, inbound, onMessage) => components =>
    new PeerChannels(components, {
      name,
      inbound: { maxMessageBytes: MIB, ...inbound },
      serve: async channel => {
        for await (const _ of channel) onMessage?.()
      }
    })
  const onProgress = bytes => (node.receivedBytes += bytes)
  const bootstrap = peers.map(({ host }) => host.address)
  node.host = await simulation.addHost({
    ...link,
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap, minPeers: 0 }),
      bulk: createChannels('bulk', { isBackground, onProgress }),
      urgent: createChannels('urgent', {}, () => node.urgentArrivals.push(simulation.clock.now()))
    })
  })
  return node
}

const openChannel = async (simulation, name, sender, receiver) =>
  simulation.settle(sender.host.services[name].open(receiver.host.id, { maxMessageBytes: 0 }))

/** Opens a `bulk` channel in each direction, as a relay does, and then writes without end to those of `flows`. */
async function startFlows(simulation, flows) {
  await simulation.run(3000)
  const channels = []
  for (const [sender, receiver] of flows) {
    await openChannel(simulation, 'bulk', receiver, sender)
    channels.push(await openChannel(simulation, 'bulk', sender, receiver))
  }
  for (const channel of channels) {
    const writeMessage = () => void channel.write(BULK_MESSAGE).then(writeMessage, () => {})
    writeMessage()
  }
}

async function measureBytesPerSecond(simulation, receivers, seconds) {
  const sumBytes = () => receivers.reduce((sum, { receivedBytes }) => sum + receivedBytes, 0)
  const initialBytes = sumBytes()
  await simulation.run(1000 * seconds)
  return (sumBytes() - initialBytes) / seconds
}

/** Returns the longest one-way delay of ten small messages. */
async function measureUrgentDelayMs(simulation, sender, receiver) {
  const channel = await openChannel(simulation, 'urgent', sender, receiver)
  const sentAt = []
  for (let index = 0; index < 10; index++) {
    sentAt.push(simulation.clock.now())
    void channel.write(Uint8Array.of(index))
    await simulation.run(370)
  }
  await simulation.until(() => receiver.urgentArrivals.length === sentAt.length)
  return Math.max(...receiver.urgentArrivals.map((arrivedAt, index) => arrivedAt - sentAt[index]))
}

for (const [direction, peerCount, bytesPerSecond, maxDelayMs] of [
  ['downlink', 1, 500_000, 300],
  ['downlink', 8, 500_000, 400],
  ['uplink', 8, 500_000, 400],
  ['uplink', 1, 10_000, 700]
]) {
  test(`${peerCount} background channels fill a ${direction} of ${bytesPerSecond} B/s, and keep its queue short`, async t =>
    simulate(1, async simulation => {
      const node = await addHost(simulation, { bytesPerSecond, latencyMs: 25 })
      const flows = []
      for (let index = 0; index < peerCount; index++) {
        const peer = await addHost(simulation, { peers: [node], latencyMs: 25 })
        flows.push(direction === 'uplink' ? [node, peer] : [peer, node])
      }
      await startFlows(simulation, flows)
      await simulation.run(5000 + (4 * 64 * KIB * 1000) / bytesPerSecond)
      const receivers = [...new Set(flows.map(([, receiver]) => receiver))]
      const measuredRate = await measureBytesPerSecond(simulation, receivers, 5)
      t.true(measuredRate > 0.9 * bytesPerSecond, `${measuredRate} B/s`)
      const delayMs = await measureUrgentDelayMs(simulation, ...flows[0])
      t.true(delayMs < maxDelayMs, `${delayMs} ms`)
    }))
}

for (const [latencyMs, bytesPerSecond] of [
  [50, 12_500_000],
  [150, 2_500_000]
]) {
  test(`a background channel is as fast as any other at ${bytesPerSecond} B/s and a round trip of ${4 * latencyMs} ms`, async t => {
    const measureRate = async isBackground =>
      simulate(1, async simulation => {
        const receiver = await addHost(simulation, { bytesPerSecond, latencyMs, isBackground })
        const sender = await addHost(simulation, { bytesPerSecond, latencyMs, peers: [receiver] })
        await startFlows(simulation, [[sender, receiver]])
        return measureBytesPerSecond(simulation, [receiver], 10)
      })
    const [backgroundRate, foregroundRate] = [await measureRate(true), await measureRate(false)]
    t.true(backgroundRate > 0.95 * foregroundRate, `${backgroundRate} against ${foregroundRate} B/s`)
  })
}

test('a background channel regains its rate after the path has become longer', async t =>
  simulate(1, async simulation => {
    const receiver = await addHost(simulation, { bytesPerSecond: 500_000, latencyMs: 5 })
    const sender = await addHost(simulation, { latencyMs: 5, peers: [receiver] })
    await startFlows(simulation, [[sender, receiver]])
    await simulation.run(3000)
    sender.host.latencyMs = 150
    await simulation.run(25_000)
    const measuredRate = await measureBytesPerSecond(simulation, [receiver], 5)
    t.true(measuredRate > 450_000, `${measuredRate} B/s`)
  }))

test('the congestion window stays within its bounds, and shrinks only for a delay that is not local', async t => {
  const sample = fc.record({ roundTripMs: fc.nat(2000), localLagMs: fc.nat(500), deliveredBytes: fc.nat(8 * MIB) })
  await fc.assert(
    fc.property(fc.array(sample, { maxLength: 50 }), samples => {
      const window = new CongestionWindow(64 * KIB, 2 * MIB)
      let now = 0
      for (const { roundTripMs, localLagMs, deliveredBytes } of samples) {
        const previousBytes = window.bytes
        const isDelayed = roundTripMs - localLagMs - window.baseRoundTripMs > TARGET_DELAY_MS
        window.recordSample({ roundTripMs, localLagMs, deliveredBytes }, (now += roundTripMs))
        t.true(Number.isInteger(window.bytes) && window.bytes >= MIN_CONGESTION_WINDOW_BYTES && window.bytes <= 2 * MIB)
        t.true(isDelayed ? window.bytes <= previousBytes : window.bytes >= previousBytes)
        t.true(window.bytes >= Math.floor(previousBytes / 2))
      }
    }),
    { seed: 1 }
  )
})
