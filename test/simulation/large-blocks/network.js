// A random network that relays blocks in chunks, with nodes of an older release and malicious peers.
import { MemoryPool, misbehave, randomLinks } from '@chainmesh/testkit'
import { addBadPeer, addNode } from '../nodes.js'
import { createForwardingChain, RULE_SETS } from './forwarding-chain.js'

/** Far below the default, so that blocks of a few chunks exercise the protocol cheaply. */
export const MAX_PUSH_BYTES = 8 * 1024

/** How a node may differ from the others. With the default `maxPushBytes`, it sends these blocks whole. */
const NODE_VARIANTS = [
  // The older release.
  { rules: RULE_SETS.none, hasCapabilities: false, blockRelay: {} },
  { rules: RULE_SETS.none },
  { blockRelay: {} }
]

const createLinkOptions = rng => ({
  latencyMs: rng.nextLogUniform(2, 150),
  bytesPerSecond: rng.nextLogUniform(50_000, 10e6)
})

/** By default the node has the network's rules, and offers every capability. */
export async function addChunkNode(
  { simulation, rng, rules: networkRules },
  { rules = networkRules, acceptsAll, ...options }
) {
  const importMs = rng.pickElement([0, rng.nextLogUniform(100, 2000)])
  const chain = createForwardingChain(simulation.clock, rules, { importMs, acceptsAll })
  return addNode(simulation, {
    ...createLinkOptions(rng),
    chain,
    mempool: new MemoryPool({ chain }),
    blockRelay: { maxPushBytes: MAX_PUSH_BYTES },
    ...options
  })
}

/** `chain` is an honest node's, so the peer is honest in block sync and stays connected. */
export async function addChunkAttacker({ simulation, rng }, { chain, script, peers }) {
  return addBadPeer(simulation, { ...createLinkOptions(rng), chain, script, peers })
}

export async function createLargeBlockNetwork(simulation, rng) {
  const network = { simulation, rng, rules: rng.pickElement(Object.values(RULE_SETS)), nodes: [] }
  const { nodes } = network
  const nodeCount = rng.nextInt(3, 6)
  const links = randomLinks(nodeCount, rng.nextInt(2, 3), simulation.random)
  for (let index = 0; index < nodeCount; index++) {
    const peers = links.filter(link => Math.max(...link) === index).map(link => nodes[Math.min(...link)])
    const variant = index > 0 && rng.nextBoolean(0.4) ? rng.pickElement(NODE_VARIANTS) : {}
    nodes.push(await addChunkNode(network, { peers, ...variant }))
  }
  for (let remainingCount = rng.nextInt(0, 2); remainingCount > 0; remainingCount--) {
    await addChunkAttacker(network, {
      chain: nodes[0].chain,
      script: {
        ...(rng.nextBoolean(0.5)
          ? misbehave.corruptChunks()
          : misbehave.withholdChunks({ denies: rng.nextBoolean(0.3) })),
        ...(rng.nextBoolean(0.3) && misbehave.withhold())
      },
      peers: rng.shuffleElements(nodes).slice(0, rng.nextInt(2, 4))
    })
  }
  return network
}
