/** The delays, timeouts and back-offs of the relay and of compact blocks. */
import { early, PeerChannels, refused, requestResponse, sha256, sleep } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { ANNOUNCEMENT_BYTES, decodeOffer, Demand, Offer, RelayItem, DELAY_OFFSET } from '@chainmesh/relay/internal'
import { MemoryChain, MemoryPool, seededRandom } from '@chainmesh/testkit'
import { PartExchange } from '../../dist/compact/part-exchange.js'
import { BlockReconstructor } from '../../dist/compact/block-reconstructor.js'
import { ItemLog } from '../../dist/item-log.js'
import { LabelMap, LabelAllocator } from '../../dist/label-allocator.js'
import { OfferSender } from '../../dist/offer-sender.js'
import { BLOCK_DEFAULTS, ITEM_DEFAULTS } from '../../dist/settings.js'
import { RedundancyController } from '../../dist/redundancy-controller.js'
import { Router } from '../../dist/router.js'
import { addNode } from '../../../../test/simulation/nodes.js'
import { addMockPeer, encodeLargeAnnouncements } from '../simulated-network.js'
import { testUpperBound, createId, ZERO_DELAY_LINK, KIB, MIB, createArray } from '../../../../test/support/limits.js'
import {
  getBackoffDelays,
  findFirstMs,
  getIntervals,
  measureMsToSettle,
  measureMsUntil,
  waitForever,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

const TX = Buffer.from('a transaction')

const withMockPeer = (scenario, validateTx) =>
  withSimulation(async (simulation, delayMs) => {
    const node = await addNode(simulation, { ...ZERO_DELAY_LINK, mempool: new MemoryPool({ judge: validateTx }) })
    return scenario({ simulation, node, mockPeer: await addMockPeer(simulation, node, ZERO_DELAY_LINK), ms: delayMs })
  })

const addPeer = async (simulation, bootstrap, service) =>
  simulation.addHost({
    ...ZERO_DELAY_LINK,
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap, minPeers: 0 }),
      service
    })
  })

testDuration(
  'a pull, until the next announcer is tried',
  2 * SECOND,
  withMockPeer(async ({ simulation, node, mockPeer }) => {
    const nextPeer = await addMockPeer(simulation, node, ZERO_DELAY_LINK)
    for (const announcer of [mockPeer, nextPeer]) {
      announcer.sendOffer({ announcedLarge: encodeLargeAnnouncements([TX]) })
      await simulation.run(0)
    }
    return measureMsUntil(simulation, () => nextPeer.getPullCount() > 0)
  })
)

testDuration(
  'the shortest wait before a pull',
  20,
  withMockPeer(async ({ simulation, mockPeer }) => {
    mockPeer.sendOffer({ announced: encodeLargeAnnouncements([TX]).subarray(0, ANNOUNCEMENT_BYTES) })
    return measureMsUntil(simulation, () => mockPeer.getPullCount() > 0)
  })
)

testDuration('the longest wait before a pull, where pulls take 999 and 1,001 ms', [999, SECOND], () =>
  [999, 1001].map(pullMs => {
    const redundancy = new RedundancyController(ITEM_DEFAULTS.spareCopies)
    for (let index = 0; index < 1000; index++) {
      redundancy.recordNewItem(true)
      redundancy.recordDuplicate(true)
      redundancy.recordPullDuration(pullMs)
      redundancy.adjustParameters(index * SECOND)
    }
    return Math.round(redundancy.pullDelayMs)
  })
)

for (const [description, retryDelayMs, verdict] of [
  ['a refused', 2 * SECOND, refused('FULL', 'the pool is full')],
  ['an early', 30 * SECOND, early(createId(0))]
]) {
  testUpperBound(
    `ms for which ${description} item is not pulled`,
    retryDelayMs - 1,
    withMockPeer(
      async ({ simulation, mockPeer, ms }) => {
        mockPeer.pushTxs([TX])
        await simulation.run(ms)
        mockPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements([TX]) })
        await simulation.run(SECOND)
        return mockPeer.getPullCount() === 0
      },
      () => verdict
    )
  )
}

testDuration(
  'stopping, for a peer that never closes',
  3 * SECOND,
  withMockPeer(async ({ simulation, node }) => measureMsToSettle(simulation, node.host.stop()))
)

/** Returns a link whose receiver has pulled an announced item of `itemBytes` at time 0. */
function createPullingLink(itemBytes) {
  const router = new Router({ ...ITEM_DEFAULTS, id: sha256, maxItemBytes: MIB, random: seededRandom(1) })
  const link = router.addPeer('peer')
  const receiver = router.openReceiver(link, { isBusy: false, write() {}, close() {} }, 0)
  const announcedLarge = encodeLargeAnnouncements([Buffer.alloc(itemBytes)])
  receiver.handleOffer(decodeOffer(Offer.encode({ salt: 1, announcedLarge })), {}, 0)
  receiver.takeDemand(0)
  return link
}

testDuration('a pull of 100 kB whose bytes continue to arrive', 2 * SECOND + 100_000 / 25, () =>
  findFirstMs(elapsedMs => {
    const { receiver } = createPullingLink(100_000)
    receiver.monitor.recordBytes(100_000, elapsedMs)
    receiver.expirePulls(elapsedMs)
    return receiver.unsettledCount === 0
  })
)

testDuration('a peer is suspect after a timeout', 15 * 2 * SECOND, () => {
  const { receiver, suspicion } = createPullingLink(1)
  receiver.expirePulls(2 * SECOND)
  return findFirstMs(elapsedMs => !suspicion.isSuspect(2 * SECOND + elapsedMs))
})

testDuration("a compact block's fetch of 100 kB, until its sender is suspect", 2 * SECOND + 100_000 / 25, () =>
  findFirstMs(elapsedMs => {
    const { receiver, suspicion } = createPullingLink(1)
    Object.assign(receiver.monitor.startTransfer(), { requestedAt: 0, receivedBytes: 100_000 })
    receiver.expirePulls(2 * SECOND)
    receiver.finishTransfer(elapsedMs)
    return suspicion.isSuspect(elapsedMs)
  })
)

/**
 * Returns the offer at time `elapsedMs` for an item accepted at time 0, to a peer that requested all labels or none.
 */
function getOfferAt(elapsedMs, { settings = ITEM_DEFAULTS, routes = 0 } = {}) {
  const log = new ItemLog(MIB, seededRandom(1))
  const sender = new OfferSender({ ...settings, log })
  sender.open(1)
  sender.takeOffer(0)
  sender.handleDemand(Demand.encode({ routes: new Uint8Array(32).fill(routes) }))
  log.append(new RelayItem(sha256(TX)), TX, 0)
  return decodeOffer(sender.takeOffer(elapsedMs) ?? new Uint8Array())
}
testDuration('the announcement delay of a transaction and of a block', [50, 0], () =>
  [ITEM_DEFAULTS, BLOCK_DEFAULTS].map(settings =>
    findFirstMs(elapsedMs => getOfferAt(elapsedMs, { settings }).announced.length > 0)
  )
)
testDuration('the lag from which a peer receives ids instead of bodies', 2 * SECOND, () =>
  findFirstMs(elapsedMs => getOfferAt(elapsedMs, { routes: 0xff }).pushed.length === 0)
)
testDuration('the longest delay that an announcement encodes', 510, () =>
  findFirstMs(elapsedMs => getOfferAt(elapsedMs).announced[DELAY_OFFSET] === 255)
)

testUpperBound('ms for which an unused label is reserved', 20 * SECOND, idleMs => {
  const labels = new LabelAllocator(() => 0)
  const [otherMap, labelMap] = [new LabelMap(), new LabelMap()]
  for (let remoteLabel = 0; remoteLabel < 255; remoteLabel++) labels.getLocalLabel(otherMap, remoteLabel, 0)
  // All labels are now assigned, so a new path shares its link's label unless another can be reassigned.
  return labels.getLocalLabel(labelMap, 0, 0) === labels.getLocalLabel(labelMap, 1, idleMs)
})

/** Returns the node's delay before reopening each channel, which the peer aborts at the ages `agesMs`. */
async function measureReopenDelays(simulation, agesMs) {
  const node = await addNode(simulation, ZERO_DELAY_LINK)
  const openedAt = []
  const serveChannel = async channel => {
    await sleep(simulation.clock, agesMs[openedAt.push(simulation.clock.now()) - 1] ?? 0)
    channel.abort(new Error('injected failure'))
  }
  await addPeer(
    simulation,
    [node.address],
    components =>
      new PeerChannels(components, { name: 'tx-relay', inbound: { maxMessageBytes: MIB }, serve: serveChannel })
  )
  await simulation.until(() => openedAt.length > agesMs.length)
  return getIntervals(openedAt).map((gapMs, index) => gapMs - agesMs[index])
}
testDuration(
  'before a broken channel is reopened',
  getBackoffDelays(250, 30 * SECOND),
  withSimulation(async simulation =>
    measureReopenDelays(
      simulation,
      createArray(9, () => 0)
    )
  )
)
testDuration(
  'the same, after channels that lasted 0, 29,999 and 30,000 ms',
  [250, 500, 250],
  withSimulation(async simulation => measureReopenDelays(simulation, [0, 29_999, 30_000]))
)

for (const [bytes, stallMs] of [
  [KIB - 1, 5 * SECOND],
  [KIB, 10 * SECOND]
]) {
  testDuration(
    `a block-parts response that stalls after ${bytes} bytes`,
    stallMs,
    withSimulation(async (simulation, t) => {
      const sender = await addPeer(simulation, [], requestResponse({ name: 'block-parts', handler: waitForever }))
      const { services } = await addPeer(
        simulation,
        [sender.address],
        components => new PartExchange(components, {}, 16 * MIB)
      )
      await simulation.run(SECOND)
      const progress = { requestedAt: Infinity, receivedBytes: 0 }
      const response = services.service.requestParts(sender.id, { id: createId(0) }, progress)
      await simulation.run(0)
      progress.receivedBytes = bytes
      return measureMsToSettle(simulation, t.throwsAsync(response, { code: 'TIMEOUT' }))
    })
  )
}

for (const [bytesPerSecond, size, waitMs] of [
  [0, 100_000, 500],
  [24_999, 100_000, 500],
  [25_000, 100_000, 4000],
  [25_000, 100_001, 4500]
]) {
  testDuration(
    `a second copy that lacks ${size} bytes waits for a fetch at ${bytesPerSecond} B/s`,
    waitMs,
    withSimulation(async simulation => {
      const requestedPeers = []
      const intake = { chain: {}, blocks: { maxItemBytes: 16 * MIB } }
      const reconstructor = new BlockReconstructor(
        { nodeManager: simulation, intake },
        { requestParts: async peer => waitForever(requestedPeers.push(peer)) },
        { requireOpen() {} }
      )
      const progress = {
        get receivedBytes() {
          return (simulation.clock.elapsedMs * bytesPerSecond) / SECOND
        }
      }
      for (const peer of ['first', 'second'])
        void reconstructor.reconstructBlock({ id: createId(0), size }, peer, progress, () => true)
      return measureMsUntil(simulation, () => requestedPeers.includes('second'))
    })
  )
}
