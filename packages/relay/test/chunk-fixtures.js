import { createCipheriv } from 'node:crypto'
import { equalBytes, keyOf, PeerChannels, sha256 } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import {
  BlockManifest,
  CHUNKS_PROTOCOL,
  decodeChunkQuery,
  decodeUpload,
  encodeChunkUpload,
  encodeFullEnvelope,
  MAX_QUERY_BYTES,
  splitIntoChunks,
  toBitmap,
  Upload
} from '@chainmesh/relay/internal'
import { makeGenesis, MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'
import {
  createForwardingChain,
  createProvenBlock,
  RULE_SETS
} from '../../../test/simulation/large-blocks/forwarding-chain.js'
import { addNode } from '../../../test/simulation/nodes.js'

export { createProvenBlock, RULE_SETS }

export const KIB = 1024
export const MIB = 1024 * KIB
export const GENESIS_HASH = sha256(makeGenesis())

export const inSimulation = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))

/** Incompressible transactions that total `totalBytes`, and differ for each `name`. */
export function createTxs(name, totalBytes, txBytes = 4 * KIB) {
  const cipher = createCipheriv('aes-256-ctr', sha256(Buffer.from(name)), Buffer.alloc(16))
  return Array.from({ length: totalBytes / txBytes }, () => cipher.update(Buffer.alloc(txBytes)))
}

export const createBlock = (name, blockBytes, { parent = GENESIS_HASH, ...options } = {}) =>
  createProvenBlock(parent, createTxs(name, blockBytes), options)

/** A node on a link of 1 MB/s and 20 ms. Without `hasSync`, only the relay can deliver a block. */
export async function addChunkNode(
  simulation,
  { rules = {}, importMs, acceptsAll, pooled = [], hasSync = false, ...options } = {}
) {
  const chain = createForwardingChain(simulation.clock, rules, { importMs, acceptsAll })
  const mempool = new MemoryPool({ chain })
  mempool.add(pooled)
  const without = ['mempoolSync', 'txRelay', ...(hasSync ? [] : ['blockSync'])]
  const node = await addNode(simulation, { latencyMs: 10, bytesPerSecond: 1e6, chain, mempool, without, ...options })
  await simulation.run(1000)
  return node
}

/** Each node is connected to the previous one only. `getOptions` is given each node's index. */
export async function addLine(simulation, nodeCount, getOptions) {
  const nodes = []
  for (let index = 0; index < nodeCount; index++)
    nodes.push(await addChunkNode(simulation, { peers: nodes.slice(-1), ...getOptions(index) }))
  return nodes
}

export const hasBlock = ({ chain }, block) => chain.get(sha256(block)) !== undefined

/** Publishes `block` at the first node. Returns the time until all have it, and the copies that each other one received. */
export async function spreadBlock(simulation, [origin, ...receivers], block) {
  const hash = sha256(block)
  const bytesBefore = receivers.map(({ host }) => host.down.bytes)
  const startedAt = simulation.clock.now()
  void origin.host.services.blockRelay.publish([block])
  await simulation.until(() => receivers.every(({ chain }) => equalBytes(chain.status().hash, hash)), 120_000)
  const elapsedMs = simulation.clock.now() - startedAt
  await simulation.run(10_000)
  const copyCounts = receivers.map(({ host }, index) => (host.down.bytes - bytesBefore[index]) / block.length)
  return { elapsedMs, maxCopies: Math.max(...copyCounts) }
}

/**
 * A peer that speaks `block-chunks` to `node` as a test directs. `offerBlock` announces a block, of which it serves the
 * chunks that pass `isServed`. `uploads` lists what the node has sent.
 */
export async function addMockUploader(simulation, node, link = {}) {
  const chunksByManifest = new Map()
  const mock = { queries: [], uploads: [], requestedCount: 0 }
  mock.host = await simulation.addHost({
    latencyMs: 10,
    ...link,
    services: environment => ({
      nodeManager: nodeManager({
        ...environment,
        chain: new MemoryChain(),
        bootstrap: [node.host.address],
        minPeers: 0,
        capabilities: ['block-chunks', 'block-manifests']
      }),
      channels: components =>
        new PeerChannels(components, {
          name: CHUNKS_PROTOCOL,
          inbound: { maxMessageBytes: MIB },
          async serve(channel) {
            mock.queryChannel = channel
            for await (const frame of channel) mock.uploads.push(decodeUpload(frame))
          }
        })
    })
  })
  await simulation.run(1000)
  const channel = await simulation.settle(
    mock.host.services.channels.open(node.host.id, { maxMessageBytes: MAX_QUERY_BYTES })
  )
  const serveQueries = async () => {
    for await (const frame of channel) {
      const query = decodeChunkQuery(frame)
      mock.queries.push(query)
      mock.requestedCount += query.indexes.length
      for (const index of query.indexes)
        await channel.write(...encodeChunkUpload(chunksByManifest.get(keyOf(query.manifestId))[index]))
    }
  }
  serveQueries().catch(() => {})
  mock.clearHistory = () => {
    chunksByManifest.clear()
    mock.queries.length = mock.uploads.length = 0
  }
  mock.sendUpload = upload => void channel.write(Upload.encode(upload)).catch(() => {})
  mock.offerBlock = async (
    block,
    { sign, isServed = () => true, envelope = encodeFullEnvelope(block), hash = sha256(block) } = {}
  ) => {
    const manifest = BlockManifest.create(envelope, hash, block.length)
    const chunks = splitIntoChunks(envelope)
    chunksByManifest.set(manifest.key, chunks)
    const announcement = {
      manifestId: manifest.id,
      manifest: manifest.bytes,
      signature: await sign?.(block, manifest.id),
      chunks: toBitmap(chunks.map((_, index) => isServed(index))),
      isValidated: sign === undefined
    }
    mock.sendUpload({ announcement })
  }
  return mock
}
