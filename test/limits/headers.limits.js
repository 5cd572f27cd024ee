/** A peer that offers a million cheap headers, against a node on the store, over real sockets. */
import { EventEmitter } from 'node:events'
import { readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import test from 'ava'
import { equalBytes, openChain } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { connectPeers, startNode } from '../../packages/block-sync/test/nodes.js'
import {
  encodeBlock,
  getHash,
  HEADER_BYTES,
  HEADER_GENESIS,
  HEADER_RULES
} from '../../packages/store/test/fixtures/header-rules.js'
import { Sandbox } from '../support/command.js'

const HEADER_COUNT = 1_000_000
const HONEST_BLOCK_WEIGHT = 1_000_000

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

function measureMemory() {
  // The second collection completes the release of array buffers.
  collectGarbage()
  collectGarbage()
  const { heapUsed, arrayBuffers } = process.memoryUsage()
  return heapUsed + arrayBuffers
}

const measureDirectory = directory =>
  readdirSync(directory, { recursive: true }).reduce(
    (sum, name) => sum + statSync(join(directory, name)).blocks * 512,
    0
  )

function* generateBlocks(count, weight) {
  for (let height = 1, block = HEADER_GENESIS; height <= count; height++)
    yield (block = encodeBlock(getHash(block), weight, height))
}

/** Empty blocks of weight 1, each equal to its header, under a claim of far more weight. */
function createCheapChain(onHeadersRead) {
  const blocks = Buffer.alloc((HEADER_COUNT + 1) * HEADER_BYTES)
  let offset = HEADER_GENESIS.copy(blocks)
  for (const block of generateBlocks(HEADER_COUNT, 1)) offset += block.copy(blocks, offset)
  const getBlock = height => blocks.subarray(height * HEADER_BYTES, (height + 1) * HEADER_BYTES)
  const readRange = (from, count, maxBytes) =>
    Array.from({ length: Math.min(count, HEADER_COUNT + 1 - from, maxBytes / HEADER_BYTES) }, (_, index) =>
      getBlock(from + index)
    )
  const head = {
    height: HEADER_COUNT,
    hash: getHash(getBlock(HEADER_COUNT)),
    weight: 10n ** 15n,
    finalized: 0,
    lowest: 0
  }
  const chain = Object.assign(new EventEmitter(), {
    servedBlockCount: 0,
    network: getHash(HEADER_GENESIS),
    status: () => head,
    link: HEADER_RULES.link,
    hashAt: height => (height <= HEADER_COUNT ? getHash(getBlock(height)) : undefined),
    get: () => undefined,
    read(...range) {
      const rangeBlocks = readRange(...range)
      chain.servedBlockCount += rangeBlocks.length
      return rangeBlocks
    },
    import: async () => [],
    headers: {
      getHeader: HEADER_RULES.header,
      link: HEADER_RULES.link,
      openBranch: () => undefined,
      async read(from, ...limits) {
        await onHeadersRead(from)
        return readRange(from, ...limits)
      }
    }
  })
  return chain
}

test('a million cheap headers cost no block and no disk, in flat memory, and an honest peer is synced meanwhile', async t => {
  t.timeout(300_000)
  const openStore = async (directory, options) => {
    const rules = { ...HEADER_RULES, checkHeader: () => undefined }
    const chain = await openChain({ directory, genesis: HEADER_GENESIS, rules, ...options })
    t.teardown(async () => chain.close())
    return chain
  }
  const { directory } = new Sandbox(t)
  const node = await startNode(t, await openStore(directory, { minimumWeight: 100n * BigInt(HONEST_BLOCK_WEIGHT) }))
  const honestPeer = await startNode(t, await openStore(new Sandbox(t).directory))
  await honestPeer.chain.import([...generateBlocks(200, HONEST_BLOCK_WEIGHT)])

  const memorySamples = []
  let diskBytes
  const maliciousPeer = await startNode(
    t,
    createCheapChain(async from => {
      if (from >= memorySamples.length * 100_000) memorySamples.push(measureMemory())
      if (from < HEADER_COUNT / 2 || diskBytes !== undefined) return
      t.is(measureDirectory(directory), initialDiskBytes)
      // The malicious peer's proof is in progress for as long as this takes.
      await connectPeers(node, honestPeer)
      await until(node.chain, 'head', () => equalBytes(node.chain.status().hash, honestPeer.chain.status().hash))
      await node.chain.flush()
      diskBytes = measureDirectory(directory)
    })
  )
  await node.chain.flush()
  const initialDiskBytes = measureDirectory(directory)
  const fault = new Promise(resolve => (node.onFault = resolve))
  await connectPeers(node, maliciousPeer)
  t.regex((await fault).reason, /headers up to height 1000000 have the weight 1000001/)

  const memoryGrowth = memorySamples.map(bytes => Math.round((bytes - memorySamples[0]) / 1e5) / 10)
  t.log(`memory growth in MB at each 100,000 headers: ${memoryGrowth.join(', ')}`)
  t.is(maliciousPeer.chain.servedBlockCount, 0)
  t.is(measureDirectory(directory), diskBytes)
  t.true(Math.max(...memoryGrowth) < 16)
})
