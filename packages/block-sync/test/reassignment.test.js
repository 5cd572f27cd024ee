import { invalid, sha256 } from '@chainmesh/core'
import { linkBlock, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import {
  getFaultSummary,
  extendChain,
  connectPeers,
  waitForSync,
  ServingChain,
  startNode,
  startServer
} from './nodes.js'

const BLOCKS = extendChain([], 1000, { blockBytes: 512 })
const FLAG_OFFSET = 32

const waitForFault = async node =>
  new Promise(resolve => {
    node.onFault = resolve
  })
const getBannedPeers = ({ manager }) => manager.describe().bans.map(({ peer }) => peer)

function replaceByte(block, offset, value) {
  const mutatedBlock = Buffer.from(block)
  mutatedBlock[offset] = value
  return mutatedBlock
}

/** Its hashes omit the flag that makes a block invalid, as real chains' hashes omit signatures. */
class MalleableChain extends ServingChain {
  link(block) {
    return linkBlock(replaceByte(block, FLAG_OFFSET, 0))
  }
}

/** Passes each block that `chain` serves through `alterBlock`. */
function alterReads(chain, alterBlock) {
  const readBlocks = chain.read.bind(chain)
  chain.read = async (fromHeight, ...limits) =>
    (await readBlocks(fromHeight, ...limits)).map((block, index) => alterBlock(block, fromHeight + index))
  return chain
}

test('a stalled peer times out and stays connected, and its ranges are reassigned', async t => {
  const [node, stalledPeer, honestPeer] = await Promise.all([
    startNode(t, new MemoryChain(), { timeoutMs: 500 }),
    startServer(t, BLOCKS),
    startServer(t, BLOCKS)
  ])
  const firstRequest = Promise.withResolvers()
  stalledPeer.chain.beforeRead = async () => new Promise(firstRequest.resolve)
  await connectPeers(node, stalledPeer)
  await firstRequest.promise
  t.like(await waitForFault(node), { type: 'timeout' })
  t.deepEqual(getFaultSummary(node), [`timeout ${stalledPeer.id}`])

  await connectPeers(node, honestPeer)
  await waitForSync(node, BLOCKS)
  t.true(node.faults.every(({ type }) => type === 'timeout'))
  t.truthy(node.manager.get(stalledPeer.id))
})

test("a late peer's ranges are reassigned before any timeout, and its later reply is not penalised", async t => {
  const [node, latePeer, fastPeer] = await Promise.all([
    startNode(t, new MemoryChain()),
    startServer(t, BLOCKS),
    startServer(t, BLOCKS)
  ])
  const [firstRequest, readResumed] = [Promise.withResolvers(), Promise.withResolvers()]
  latePeer.chain.beforeRead = async () => {
    firstRequest.resolve()
    await readResumed.promise
  }
  await connectPeers(node, latePeer)
  await firstRequest.promise
  await connectPeers(node, fastPeer)
  await waitForSync(node, BLOCKS)
  t.is(latePeer.chain.servedCount, 0)

  // Replies are in order, so the stale ones arrive before these blocks.
  readResumed.resolve()
  const longerChain = extendChain(BLOCKS, 5)
  await latePeer.chain.import(longerChain.slice(-5))
  await waitForSync(node, longerChain)
  t.deepEqual(node.faults, [])
})

test('a request to the only peer continues after a timeout', async t => {
  const [node, slowPeer] = await Promise.all([
    startNode(t, new MemoryChain(), { timeoutMs: 300 }),
    startServer(t, BLOCKS)
  ])
  const timeoutFault = waitForFault(node)
  slowPeer.chain.beforeRead = async () => timeoutFault
  await connectPeers(node, slowPeer)
  await waitForSync(node, BLOCKS)
  t.deepEqual(getFaultSummary(node), [`timeout ${slowPeer.id}`])
  t.deepEqual(getBannedPeers(node), [])
})

test('the ranges of a peer that leaves are reassigned', async t => {
  const [node, leavingPeer, remainingPeer] = await Promise.all([
    startNode(t, new MemoryChain()),
    startServer(t, BLOCKS),
    startServer(t, BLOCKS)
  ])
  const firstRequest = Promise.withResolvers()
  leavingPeer.chain.beforeRead = async fromHeight => {
    if (fromHeight > 200) await new Promise(firstRequest.resolve)
  }
  await connectPeers(node, leavingPeer)
  await firstRequest.promise
  await Promise.all([leavingPeer.host.stop(), connectPeers(node, remainingPeer)])
  await waitForSync(node, BLOCKS)
  t.deepEqual(node.faults, [])
})

for (const [fault, alterBlock] of Object.entries({
  'a corrupt body under the right hash': (block, height) =>
    height === 170 ? replaceByte(block, FLAG_OFFSET, 1) : block,
  'a block that is not on the branch': (block, height) => (height % 50 === 20 ? replaceByte(block, 100, 0) : block)
})) {
  test(`${fault} bans its sender alone, and the real block is imported`, async t => {
    const [node, forger, honestPeer] = await Promise.all([
      startNode(t, new MalleableChain()),
      startNode(t, alterReads(new MalleableChain({ blocks: BLOCKS }), alterBlock)),
      startNode(t, new MalleableChain({ blocks: BLOCKS.slice(0, 100) }))
    ])
    // The honest peer serves blocks throughout, but only the malicious peer has the later blocks until it is reported.
    const firstFault = waitForFault(node)
    await connectPeers(node, honestPeer)
    await node.host.dial(forger.host.getMultiaddrs())
    await firstFault
    await honestPeer.chain.import(BLOCKS)
    await waitForSync(node, BLOCKS)
    t.deepEqual(getFaultSummary(node), [`invalid ${forger.id}`])
    t.deepEqual(getBannedPeers(node), [forger.id])
    t.deepEqual(node.chain.get(sha256(BLOCKS[169])), BLOCKS[169])
  })
}

test('the heaviest claim with an invalid block bans its claimant, and the honest branch wins', async t => {
  const forgedBranch = extendChain(BLOCKS.slice(0, 333), 2000, { name: 'forged' })
  class StrictChain extends MemoryChain {
    async import(blocks) {
      const forgedIndex = blocks.findIndex(block => Buffer.from(block).includes('forged'))
      return forgedIndex < 0
        ? super.import(blocks)
        : [...(await super.import(blocks.slice(0, forgedIndex))), invalid('FORGED', 'the block is forged')]
    }
  }
  const [node, forger, honestPeer] = await Promise.all([
    startNode(t, new StrictChain()),
    startServer(t, forgedBranch),
    startServer(t, BLOCKS)
  ])
  const firstFault = waitForFault(node)
  await Promise.all([node.host.dial(forger.host.getMultiaddrs()), connectPeers(node, honestPeer), firstFault])
  await waitForSync(node, BLOCKS)
  t.deepEqual(getBannedPeers(node), [forger.id])
  t.false(node.faults.some(({ peer }) => peer === honestPeer.id))
})

test('a peer whose store fails is skipped and not reported', async t => {
  const [node, failingPeer, healthyPeer] = await Promise.all([
    startNode(t, new MemoryChain()),
    startServer(t, BLOCKS),
    startServer(t, BLOCKS)
  ])
  const firstRequest = Promise.withResolvers()
  failingPeer.chain.beforeRead = async () => {
    firstRequest.resolve()
    throw new Error('injected disk failure')
  }
  await connectPeers(node, failingPeer)
  await firstRequest.promise
  await connectPeers(node, healthyPeer)
  await waitForSync(node, BLOCKS)
  t.deepEqual(node.faults, [])
})

test('when the local import throws, no peer is reported and no block is fetched twice', async t => {
  let remainingFailures = 3
  class FailingChain extends MemoryChain {
    async import(...batch) {
      if (remainingFailures-- > 0) throw new Error('injected disk-full error')
      return super.import(...batch)
    }
  }
  const [node, server] = await Promise.all([startNode(t, new FailingChain()), startServer(t, BLOCKS)])
  await connectPeers(node, server)
  await waitForSync(node, BLOCKS)
  t.is(server.chain.servedCount, BLOCKS.length)
  t.deepEqual(node.faults, [])
})
