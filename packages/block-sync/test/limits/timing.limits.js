/** Block sync's timeouts, back-offs and time slices. */
import { genesisFetcher } from '@chainmesh/block-sync'
import { requestResponse } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryChain } from '@chainmesh/testkit'
import { ImportRate } from '../../dist/import-rate.js'
import { BranchDownload } from '../../dist/schedule/branch-download.js'
import { ImportQueue } from '../../dist/schedule/import-queue.js'
import { PeerRequestQueue } from '../../dist/schedule/request-timeout-queue.js'
import { SyncPeerRegistry } from '../../dist/schedule/sync-peer-registry.js'
import { StalenessTracker } from '../../dist/schedule/staleness-tracker.js'
import { SyncPeer } from '../../dist/schedule/sync-peer.js'
import { repeatAsync } from '../../../node-manager/test/simulated.js'
import { addNode, extendBranch } from '../../../../test/simulation/nodes.js'
import { testUpperBound, createId, ZERO_DELAY_LINK, KIB, MIB, createArray } from '../../../../test/support/limits.js'
import {
  getBackoffDelays,
  findFirstMs,
  getIntervals,
  HOUR,
  MINUTE,
  measureMsUntil,
  waitForever,
  SECOND,
  withSimulation,
  testDuration
} from '../../../../test/support/timing.js'

const [TIMEOUT_MS, GRACE_MS] = [5000, 1000]

/** Adds a node that has just requested blocks from a peer that never replies. */
async function addStalledNode(simulation) {
  const server = await addNode(simulation, { ...ZERO_DELAY_LINK, blocks: extendBranch([], 10) })
  let isRequested = false
  server.chain.read = async () => {
    isRequested = true
    return waitForever()
  }
  const node = await addNode(simulation, { ...ZERO_DELAY_LINK, peers: [server] })
  await simulation.until(() => isRequested)
  return node
}

testDuration(
  "a stalled peer's first timeout",
  TIMEOUT_MS,
  withSimulation(async (simulation, t) => {
    const { faults } = await addStalledNode(simulation)
    const elapsedMs = await measureMsUntil(simulation, () => faults.length > 0)
    // Deadlines are checked every 50 ms, which would hide a slightly shorter timeout.
    t.like(faults[0], { type: 'timeout', reason: `block-sync: request stalled: under 1024 bytes in ${TIMEOUT_MS} ms` })
    return elapsedMs
  })
)

testDuration(
  'between progress events',
  [250, 250],
  withSimulation(async simulation => {
    const { blockSync, nodeManager: peers } = (await addStalledNode(simulation)).host.services
    const timestamps = []
    blockSync.on('progress', () => timestamps.push(simulation.clock.now()))
    while (timestamps.length < 3) {
      // Any event causes a tick.
      peers.emit('head', peers.list()[0])
      await simulation.run(1)
    }
    return getIntervals(timestamps)
  })
)

for (const [leadBlocks, graceMs] of [
  [50, GRACE_MS],
  [51, 0]
]) {
  testDuration(
    `the relay grace period for a lead of ${leadBlocks} blocks`,
    graceMs,
    withSimulation(async simulation => {
      const server = await addNode(simulation, { ...ZERO_DELAY_LINK, without: ['blockRelay'] })
      const node = await addNode(simulation, { ...ZERO_DELAY_LINK, peers: [server] })
      await simulation.run(SECOND)
      await server.chain.import(extendBranch([], leadBlocks))
      return measureMsUntil(simulation, () => node.asked > 0)
    })
  )
}

/** Returns a queue with a request predicted to take one second, whose first byte arrived after `latencyMs`. */
function createPendingQueue(type, latencyMs = 0) {
  const queue = new PeerRequestQueue(TIMEOUT_MS)
  queue.recordDelivery(1e6, SECOND)
  queue.add({ type, bytes: 1e6 }, 0)
  queue.recordBytes(1, latencyMs)
  return queue
}

testDuration("a stalled peer's consecutive timeouts", getBackoffDelays(TIMEOUT_MS, 32 * TIMEOUT_MS), () => {
  const [queue, timestamps] = [createPendingQueue('blocks'), [0]]
  for (let now = 0; timestamps.length < 8; now++) if (queue.checkTimeout(now) !== undefined) timestamps.push(now)
  return getIntervals(timestamps)
})

testUpperBound('bytes per timeout that count as a stall', KIB - 1, bytes => {
  const queue = createPendingQueue('blocks')
  queue.recordBytes(bytes - 1, 1)
  return queue.checkTimeout(TIMEOUT_MS) !== undefined
})

for (const [type, timeoutCount] of [
  ['blocks', 6],
  ['checkpoints', 1],
  ['probe', 1]
]) {
  testDuration(
    `the deadline of a steady reply to ${type} that should take a second`,
    4 * SECOND + timeoutCount * TIMEOUT_MS,
    () =>
      findFirstMs(elapsedMs => {
        const queue = createPendingQueue(type)
        queue.recordBytes(KIB, elapsedMs)
        return queue.checkTimeout(elapsedMs) !== undefined
      })
  )
}

testUpperBound(
  'ms before a reply that should take a second is late, on a round trip of 100',
  2 * SECOND + 100 + 250,
  elapsedMs => !createPendingQueue('blocks', 100).isLate(elapsedMs)
)
testDuration("a request's size, on round trips of 0 and 402", [200, 201], () =>
  [0, 402].map(latencyMs => createPendingQueue('blocks', latencyMs).requestBytes / 1000)
)

const createHead = height => ({ height, hash: createId(height), weight: BigInt(height), finalized: 0, lowest: 0 })
const createPeer = id =>
  new SyncPeer(id, createHead(1000), createHead(0), 0, { timeoutMs: TIMEOUT_MS, relayGraceMs: GRACE_MS })

testUpperBound(
  'ms for which a relayed block with an unknown parent skips the grace period',
  GRACE_MS - 1,
  elapsedMs => {
    const [peer, localHead] = [createPeer('peer'), createHead(1000)]
    peer.recordEarlyBlock(localHead, 0)
    peer.updateHead(createHead(1002), elapsedMs)
    peer.compareWithLocalHead(localHead, elapsedMs)
    return peer.isCandidate(localHead, elapsedMs)
  }
)

for (const [description, delaysMs, backoff] of [
  ['a peer whose requests fail', getBackoffDelays(250, 30 * SECOND), createPeer('peer').requestBackoff],
  ['a peer whose claims fail', getBackoffDelays(500, MINUTE), createPeer('peer').claimBackoff],
  ['a local chain that throws', getBackoffDelays(250, 5 * SECOND), new ImportQueue().backoff]
]) {
  testDuration(`the back-off of ${description}`, delaysMs, () =>
    createArray(delaysMs.length, index => {
      backoff.recordFailure(index * HOUR)
      return findFirstMs(elapsedMs => !backoff.isActive(index * HOUR + elapsedMs))
    })
  )
}

testDuration(
  'time slices without a block, while a conflicting claim waits',
  getBackoffDelays(30 * SECOND, 8 * MINUTE),
  () =>
    createArray(6, emptySliceCount =>
      findFirstMs(elapsedMs => {
        const [registry, claimant, conflictingPeer] = [
          new SyncPeerRegistry(createHead(0), () => 1),
          createPeer('claimant'),
          createPeer('rival')
        ]
        for (const peer of [claimant, conflictingPeer]) registry.peersById.set(peer.id, peer)
        conflictingPeer.recordNotHeld(1, 0)
        const hasSliceExpired = now => {
          const download = new BranchDownload(claimant, claimant.head, createHead(0), registry, 64 * MIB, 0)
          download.runTick(now)
          return download.failure?.reason.startsWith('the time slice') === true
        }
        createArray(emptySliceCount, () => hasSliceExpired(HOUR))
        return hasSliceExpired(elapsedMs)
      })
    )
)

/**
 * Returns the tracker of a node that is 1,000 blocks behind a claim, `elapsedMs` after it imported `blocks` at time
 * `at`.
 */
function createStaleness({ blocks = 0, at = 0, isMajorityAhead = false }, elapsedMs) {
  const [staleness, claimSummary] = [
    new StalenessTracker(),
    { claimedHeight: 1000, localHeight: 0, isMajorityAhead, isSupported: true, isImporting: false }
  ]
  staleness.updateClaims(claimSummary, 0)
  staleness.updateClaims(claimSummary, at)
  staleness.recordImportedBlocks(blocks, at)
  staleness.updateClaims(claimSummary, at)
  staleness.updateClaims(claimSummary, at + elapsedMs)
  return staleness
}
const measureSyncingMs = history =>
  findFirstMs(elapsedMs => createStaleness(history, elapsedMs).targetHeight === undefined)
testDuration('syncing, on a claim alone', 30 * SECOND, () => measureSyncingMs({}))
testDuration('syncing, on 1, 299 and 301 blocks once the claim budget is exhausted', [100, 29_900, 30_000], () =>
  [1, 299, 301].map(blocks => measureSyncingMs({ blocks, at: MINUTE }))
)
testDuration('syncing, on one block while most peers are ahead', 30 * SECOND, () =>
  measureSyncingMs({ blocks: 1, at: MINUTE, isMajorityAhead: true })
)
testDuration('far behind, after 19, 20 and 500 blocks at once', [0, 10_000, 10_000], () =>
  [19, 20, 500].map(blocks => findFirstMs(elapsedMs => !createStaleness({ blocks }, elapsedMs).isFarBehind))
)

testDuration('an import counts towards the rate', 3 * SECOND, () => {
  const rate = new ImportRate()
  rate.add(1, 1, 0)
  return findFirstMs(elapsedMs => rate.getRates(elapsedMs).blocksPerSecond === 0)
})

testDuration(
  'the interval between genesis requests to different peers',
  [SECOND, SECOND],
  withSimulation(async simulation => {
    const [chain, timestamps] = [new MemoryChain(), []]
    const addHost = async (init, service) =>
      simulation.addHost({
        ...ZERO_DELAY_LINK,
        services: environment => ({ nodeManager: nodeManager({ ...environment, minPeers: 0, ...init }), service })
      })
    const handler = async () => waitForever(timestamps.push(simulation.clock.now()))
    const servers = await repeatAsync(3, async () =>
      addHost({ chain }, requestResponse({ name: 'block-sync', handler }))
    )
    const { services } = await addHost(
      { network: chain.network, bootstrap: servers.map(({ address }) => address) },
      genesisFetcher()
    )
    await simulation.run(SECOND)
    void services.service.fetch(() => true)
    await simulation.until(() => timestamps.length === 3)
    return getIntervals(timestamps)
  })
)
