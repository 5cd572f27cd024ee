// The events of the large-block scenario. Each receives the network.
import { changeSpeed, crashOrRestart, healNetwork, partitionNetwork } from '../events.js'
import { createProvenBlock } from './forwarding-chain.js'
import { addChunkNode, MAX_PUSH_BYTES } from './network.js'

// Up to five chunks.
const MAX_LARGE_BLOCK_BYTES = 80_000

// Most transactions reach every pool within this time, but not on the slowest links.
const POOLING_MS = 2000

const pickRunningNode = ({ rng, nodes }) => rng.pickElement(nodes.filter(({ host }) => host.running))

/** Returns the transactions of a block above `MAX_PUSH_BYTES`, of which `pooledFraction` have been relayed from `node`. */
async function createLargeBody({ simulation, rng }, node, pooledFraction) {
  const txCount = rng.nextInt(4, 12)
  const txBytes = Math.ceil(rng.nextLogUniform(2 * MAX_PUSH_BYTES, MAX_LARGE_BLOCK_BYTES) / txCount)
  const txs = Array.from({ length: txCount }, () => Buffer.alloc(txBytes, `${simulation.random()} `))
  const pooledTxs = txs.filter(() => rng.nextBoolean(pooledFraction))
  if (pooledTxs.length === 0) return txs
  // The publisher's pool alone may have them: it then prefills none, and its peers lack them all.
  if (rng.nextBoolean(0.25)) node.mempool.add(pooledTxs)
  else void node.host.services.txRelay.publish(pooledTxs)
  await simulation.run(rng.pickElement([1, POOLING_MS, POOLING_MS]))
  return txs
}

/** Publishes a block on the node's head, by default with pooled, unpooled or mixed transactions. */
export async function publishLargeBlock(network, node, options = {}) {
  const { pooledFraction = network.rng.pickElement([0, 0, 0.5, 1]), isExecutable } = options
  const txs = await createLargeBody(network, node, pooledFraction)
  const block = createProvenBlock(node.chain.status().hash, txs, { isExecutable })
  void node.host.services.blockRelay.publish([block])
  return block
}

async function publishValidBlock(network) {
  const node = pickRunningNode(network)
  if (node !== undefined) await publishLargeBlock(network, node)
}

/** An honest node publishes a client's block, which it prechecks and forwards before it fails execution. */
async function publishUnexecutableBlock(network) {
  const node = pickRunningNode(network)
  if (node !== undefined) await publishLargeBlock(network, node, { isExecutable: false })
}

/** A producer joins, signs a block that fails execution, and may then crash while it uploads the block. */
async function addMaliciousProducer(network) {
  const { simulation, rng, nodes } = network
  const producer = await addChunkNode(network, { acceptsAll: true, peers: rng.shuffleElements(nodes).slice(0, 2) })
  await producer.chain.produce(nodes[0].chain.read(1, Infinity, Infinity))
  await simulation.run(POOLING_MS)
  await publishLargeBlock(network, producer, { isExecutable: false, pooledFraction: rng.pickElement([0, 0, 0, 0.5]) })
  await simulation.run(rng.nextLogUniform(100, 10_000))
  producer.host.crash({ silently: rng.nextBoolean(0.5) })
}

/** Duplicate entries raise an event's probability. */
export const LARGE_BLOCK_EVENTS = [
  ...Array.from({ length: 5 }, () => publishValidBlock),
  publishUnexecutableBlock,
  publishUnexecutableBlock,
  addMaliciousProducer,
  addMaliciousProducer,
  addMaliciousProducer,
  partitionNetwork,
  healNetwork,
  crashOrRestart,
  changeSpeed
]
