/** The relay's cache sizes and per-peer limits. */
import { ACCEPTED, packItems, refused, sha256 } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { relay } from '@chainmesh/relay'
import { RelayItem, Offer } from '@chainmesh/relay/internal'
import { ManualClock, MemoryChain, MemoryPool, seededRandom, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { InboundLimiter } from '../../dist/inbound-limiter.js'
import { PartServer } from '../../dist/compact/part-server.js'
import { BlockReconstructor } from '../../dist/compact/block-reconstructor.js'
import { ABSENT, ItemLog } from '../../dist/item-log.js'
import { BLOCK_DEFAULTS, ITEM_DEFAULTS } from '../../dist/settings.js'
import { UnacceptedItems } from '../../dist/unaccepted-items.js'
import { addNode } from '../../../../test/simulation/nodes.js'
import { addMockPeer, encodeLargeAnnouncements, createSignedTxs } from '../simulated-network.js'
import { testUpperBound, createId, ZERO_DELAY_LINK, KIB, MIB, createArray } from '../../../../test/support/limits.js'
import { measureMsUntil, testDuration } from '../../../../test/support/timing.js'

const createItem = index => new RelayItem(createId(index))
/** Returns sizes of at most `maxSize` that sum to `totalBytes`. */
const splitBytes = (totalBytes, maxSize) =>
  createArray(Math.ceil(totalBytes / maxSize), index => Math.min(maxSize, totalBytes - index * maxSize))

function isOldestItemRetained(sizes, ageMs = 0) {
  const log = new ItemLog(ITEM_DEFAULTS.maxRetainedBytes, seededRandom(1))
  const body = Buffer.alloc(MIB)
  sizes.forEach((itemBytes, index) => log.append(createItem(index), body.subarray(0, itemBytes), 0))
  log.expire(ageMs)
  return log.findSerial(createItem(0)) !== ABSENT
}
testUpperBound('items in the log', 524_288, itemCount => isOldestItemRetained(createArray(itemCount, () => 8)))
testUpperBound('bytes in the log', 128 * MIB, bytes => isOldestItemRetained(splitBytes(bytes, MIB)))
testUpperBound('ms in the log', 59_999, ageMs => isOldestItemRetained([8], ageMs))

function isFirstRejectionRetained(itemCount, ageMs) {
  const unacceptedItems = new UnacceptedItems(seededRandom(1))
  for (const item of createArray(itemCount, createItem)) {
    unacceptedItems.add(item)
    unacceptedItems.markRejected(item, 2000, 0)
  }
  unacceptedItems.expire(ageMs)
  return unacceptedItems.findItem(createItem(0)) !== undefined
}
testUpperBound('cached rejected items', 65_536, itemCount => isFirstRejectionRetained(itemCount, 0))
testUpperBound('ms for which a rejected item is cached', 59_999, ageMs => isFirstRejectionRetained(1, ageMs))

testUpperBound('peers whose token counts are retained', 1024, peerCount => {
  const { wastedBytes } = new InboundLimiter(new ManualClock(), 1, 1)
  for (const peer of createArray(peerCount, String)) wastedBytes.charge(peer, MIB)
  return wastedBytes.getTokenCount('0') < 0
})

testUpperBound("accepted items that a chain's own relay caches", 262_144, async itemCount =>
  simulate(1, async simulation => {
    const { services } = await simulation.addHost({
      services: environment => ({
        nodeManager: nodeManager({ ...environment, chain: new MemoryChain() }),
        votes: relay({ name: 'votes', validate: items => items.map(() => ACCEPTED) })
      })
    })
    await simulation.settle(services.votes.publish(createArray(itemCount, createId)))
    return (await simulation.settle(services.votes.publish([createId(0)])))[0].outcome === 'known'
  })
)

const withMockPeer = async ({ mempool, routes }, scenario) =>
  simulate(1, async simulation => {
    const node = await addNode(simulation, { ...ZERO_DELAY_LINK, mempool })
    return scenario(simulation, node, await addMockPeer(simulation, node, { ...ZERO_DELAY_LINK, routes }))
  })

/** Returns whether the node continues reading without a delay after it has received bodies of `sizes`. */
const isReadingAfter = async (mempool, sizes) =>
  withMockPeer({ mempool }, async (simulation, { host }, mockPeer) => {
    for (const [index, size] of [...sizes, 64].entries()) {
      mockPeer.pushTxs([Buffer.alloc(size, `${index} `)])
      await simulation.run(0)
    }
    return host.services.txRelay.counts.bodies === sizes.length + 1
  })

testUpperBound("bytes of one peer's frames that are queued behind a pending validation", MIB - 1, async bytes => {
  const blockedPool = Object.assign(new MemoryPool(), { add: async () => new Promise(() => {}) })
  const getOverheadBytes = bodyBytes =>
    Offer.encode({ pushed: packItems([Buffer.alloc(bodyBytes)]), labels: new Uint8Array(1) }).length - bodyBytes
  return isReadingAfter(blockedPool, [
    64,
    ...splitBytes(bytes, 100_000).map(frameBytes => frameBytes - getOverheadBytes(frameBytes))
  ])
})

testUpperBound('bytes that a peer wastes in a burst', 16 * MIB + MIB, async bytes =>
  isReadingAfter(new MemoryPool({ judge: () => refused('FULL', 'the pool is full') }), splitBytes(bytes, 500_000))
)

testDuration('a peer is not read after it has wasted 1 MiB past its burst', 1000, async () =>
  withMockPeer(
    { mempool: new MemoryPool({ judge: () => refused('FULL', 'the pool is full') }) },
    async (simulation, { host }, mockPeer) => {
      const sizes = [...splitBytes(17 * MIB, 500_000), MIB, 64]
      for (const [index, size] of sizes.entries()) {
        mockPeer.pushTxs([Buffer.alloc(size, `${index} `)])
        await simulation.run(0)
      }
      return measureMsUntil(simulation, () => host.services.txRelay.counts.bodies === sizes.length)
    }
  )
)

testDuration('a peer that has wasted 17 times 16 MiB on blocks is not read for', 1000, () => {
  const { wastedBytes } = new InboundLimiter(new ManualClock(), BLOCK_DEFAULTS.maxWastedBytesPerSecond, 0)
  wastedBytes.charge('peer', 17 * 16 * MIB)
  return wastedBytes.getDelayMs('peer')
})

testUpperBound('bytes in a pushed transaction', 16 * KIB, async bytes =>
  withMockPeer({ routes: new Uint8Array(32).fill(0xff) }, async (simulation, { host }, mockPeer) => {
    await simulation.settle(host.services.txRelay.publish([Buffer.alloc(bytes)]))
    await simulation.run(1000)
    return mockPeer.offers.some(({ pushed }) => pushed.length > 0)
  })
)

for (const [fastResponseCount, windowBytes] of [
  [0, 256 * KIB],
  [100, 4 * MIB]
]) {
  test(`after ${fastResponseCount} fast responses, the pull window of a peer is ${windowBytes} bytes`, async t =>
    withMockPeer({}, async (simulation, _node, mockPeer) => {
      const createPaddedTxs = (name, txCount) => createSignedTxs(name, txCount).map(tx => Buffer.concat([tx], 64 * KIB))
      const announceTxs = async txs => {
        mockPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements(txs) })
        await simulation.run(100)
      }
      for (const tx of createPaddedTxs('served', fastResponseCount)) {
        await announceTxs([tx])
        mockPeer.sendOffer({ pulled: packItems([tx]) })
      }
      await announceTxs(createPaddedTxs('withheld', windowBytes / (64 * KIB) + 1))
      t.is((mockPeer.getPullCount() - fastResponseCount) * 64 * KIB, windowBytes)
    }))
}

testUpperBound('bytes of sent blocks', 32 * MIB + 2 * 16 * MIB, bytes => {
  const server = new PartServer(16 * MIB, new ManualClock())
  splitBytes(bytes, 15 * MIB).forEach((blockBytes, index) =>
    server.addBlock(createId(index), { block: new Uint8Array(blockBytes - KIB - 128), txs: [createId(index)] })
  )
  return server.getBlock(createId(0)) !== undefined
})

const isFirstBlockCached = async sizes =>
  simulate(1, async simulation => {
    const blocks = sizes.map((blockBytes, index) => Buffer.alloc(blockBytes, index))
    let fetchCount = 0
    const intake = { chain: {}, blocks: { maxItemBytes: 16 * MIB } }
    const reconstructor = new BlockReconstructor(
      { nodeManager: simulation, intake },
      { requestParts: async () => blocks[fetchCount++ % blocks.length] },
      { requireOpen() {} }
    )
    for (const block of [...blocks, blocks[0]])
      await simulation.settle(
        reconstructor.reconstructBlock({ id: sha256(block), size: block.length }, 'peer', undefined, () => true)
      )
    return fetchCount === blocks.length
  })
testUpperBound('reconstructed blocks', 16, async blockCount => isFirstBlockCached(createArray(blockCount, () => 100)))
testUpperBound('bytes of reconstructed blocks', 16 * MIB, async bytes => isFirstBlockCached(splitBytes(bytes, 5 * MIB)))
