// A random network of honest nodes, as operators really configure them, which meet through a bootstrap node.
import { refused } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryPool, misbehave } from '@chainmesh/testkit'
import { FaultyChain, FUTURE_BLOCK } from '../faulty-chain.js'
import { addBadPeer, addNode, extendBranch, getHeight } from '../nodes.js'
import { getTimestamp, startProducer } from '../producer.js'

export const MAX_NODES = 30

/** The smallest `maxTxBytes` of any node. */
export const MIN_TX_LIMIT = 2000

// As much as the ledger allows.
const MAX_CLOCK_SKEW_MS = 1000

const DEFAULT_PEER_SET = { minPeers: 8, maxPeers: 50 }
const SMALL_PEER_SETS = [
  { minPeers: 2, maxPeers: 4 },
  { minPeers: 3, maxPeers: 6 },
  { minPeers: 3, maxPeers: 50 }
]

const POOL_FULL = refused('POOL_FULL', 'the pool is at its capacity')

/**
 * Producers store every block, can be dialled and never leave, and the diallable nodes have a slot for every node.
 * Otherwise no implementation could converge.
 */
export async function createOrdinaryNetwork(simulation, rng) {
  const bootstrapNode = await simulation.addHost({
    services: environment => ({ nodeManager: nodeManager(environment) })
  })
  const smallPeerSet = rng.pickElement(SMALL_PEER_SETS)
  const network = {
    simulation,
    rng,
    bootstrapNode,
    nodes: [],
    trunk: extendBranch([], rng.nextLogUniform(1, 300)),
    intervalMs: rng.nextLogUniform(4000, 60_000),
    peerSets: rng.pickElement([[DEFAULT_PEER_SET], [smallPeerSet], [smallPeerSet], [DEFAULT_PEER_SET, smallPeerSet]]),
    undiallableFraction: rng.pickElement([0, 0.3, 0.8]),
    prunedFraction: rng.pickElement([0, 0.3, 0.8])
  }
  // One network in seven has over 15 nodes, which costs as much as the other six.
  const nodeCount = 3 + Math.round((MAX_NODES - 3) * simulation.random() ** 5)
  const producerCount = rng.nextInt(1, 3)
  while (network.nodes.length < nodeCount) {
    const isProducer = network.nodes.length < producerCount
    const node = await addOrdinaryNode(network, isProducer)
    // Unequal intervals keep competing branches from staying tied.
    if (isProducer) startProducer(simulation, node, network.intervalMs * producerCount * (1 + simulation.random() / 3))
    await simulation.run(rng.nextLogUniform(1, 3000))
  }
  if (rng.nextBoolean(0.25)) {
    const script = rng.pickElement([misbehave.falseClaim(), misbehave.changingClaims({ everyMs: 20_000 })])
    await addBadPeer(simulation, {
      blocks: network.trunk,
      script,
      peers: [rng.pickElement(network.nodes.slice(0, producerCount))]
    })
  }
  return network
}

/** The inbound slots that remain if every node, and a malicious one, has one outbound link. */
export function countSpareSlots(nodes) {
  const countInboundSlots = ({ minPeers, maxPeers }) => maxPeers - Math.min(minPeers, Math.floor(maxPeers / 2))
  return nodes.reduce((sum, node) => sum - 1 + (node.isDiallable ? countInboundSlots(node.peerSet) : 0), -1)
}

export async function addOrdinaryNode(network, isProducer = false) {
  const { simulation, rng, nodes } = network
  const isDiallable = isProducer || countSpareSlots(nodes) < 2 || !rng.nextBoolean(network.undiallableFraction)
  const peerSet = rng.pickElement(network.peerSets)
  const chain = new FaultyChain(simulation.clock, { blocks: isProducer || rng.nextBoolean(0.5) ? network.trunk : [] })
  const pool = { capacity: Infinity }
  const node = await addNode(simulation, {
    chain,
    mempool: new MemoryPool({ judge: (_, { size }) => (size < pool.capacity ? { outcome: 'accepted' } : POOL_FULL) }),
    without: [],
    peers: [network.bootstrapNode],
    nodeManager: peerSet,
    blockIntervalMs: network.intervalMs,
    maxTxBytes: rng.pickElement([MIN_TX_LIMIT, 20_000, undefined]),
    maxBlockBytes: rng.pickElement([50_000, undefined]),
    bytesPerSecond: rng.nextLogUniform(100_000, 10e6),
    ...(!isDiallable && rng.pickElement([{ listens: false }, { isFirewalled: true }]))
  })
  chain.intercept = block =>
    getTimestamp(block) > simulation.clock.now() + node.host.clockOffsetMs + MAX_CLOCK_SKEW_MS
      ? FUTURE_BLOCK
      : undefined
  if (!isProducer && rng.nextBoolean(network.prunedFraction)) pruneBlocks(node, rng.nextLogUniform(5, 100))
  nodes.push(Object.assign(node, { isProducer, isDiallable, peerSet, pool }))
  return node
}

function pruneBlocks(node, retainedCount) {
  const updateLowest = () => {
    node.chain.lowest = Math.max(node.chain.lowest, getHeight(node) - retainedCount)
  }
  node.chain.prependListener('head', ({ head }) => {
    updateLowest()
    head.lowest = node.chain.lowest
  })
  updateLowest()
}
