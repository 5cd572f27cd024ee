// A random network: its links, its nodes' initial branches, and its malicious peers.
import { sha256 } from '@chainmesh/core'
import { MemoryChain, misbehave, randomLinks } from '@chainmesh/testkit'
import { addBadPeer, addNode, extendBranch } from './nodes.js'
import { forgeTx, createSignedPool } from './transactions.js'

const MAX_FORK_DEPTH = 40
const MAX_FORK_LENGTH = 70

/** The most blocks that a scenario may add, so that no fork becomes deeper than finality. */
export const MAX_GROWTH = 90
const FINALITY_DEPTH = MAX_FORK_DEPTH + MAX_FORK_LENGTH + MAX_GROWTH

/** Smaller than any `maxBufferBytes`, which a larger block may exceed. */
export const MAX_BLOCK_BYTES = 6000

/** Each receives `rng` and an honest node's blocks, and returns a malicious peer's blocks and script. */
const BAD_PEERS = [
  // Listed twice, as a peer that is honest in block sync stays connected, and can attack the relay.
  () => ({}),
  () => ({}),
  () => ({ script: misbehave.falseClaim() }),
  rng => ({ script: misbehave.changingClaims({ everyMs: rng.nextLogUniform(500, 10_000) }) }),
  (rng, blocks) => ({ script: misbehave.falseCheckpoints({ from: rng.nextInt(1, blocks.length) }) }),
  () => ({ script: misbehave.emptyAnswers() }),
  rng => ({ script: misbehave.drip({ bytesPerSecond: rng.nextLogUniform(1, 1000) }) }),
  rng => ({
    script: { ...misbehave.falseClaim(), ...misbehave.stall({ afterBytes: rng.nextLogUniform(1, 100_000) }) }
  }),
  (rng, blocks) => ({ script: misbehave.corruptBodies({ from: rng.nextInt(1, blocks.length) }) }),
  (rng, blocks) => ({ script: misbehave.wrongBlocks({ from: rng.nextInt(1, blocks.length) }) }),
  (rng, blocks) => {
    const validBlocks = blocks.slice(0, rng.nextInt(1, blocks.length))
    return { blocks: [...validBlocks, ...misbehave.invalidBranch(sha256(validBlocks.at(-1)), 500)] }
  }
]

/** The relay scripts of malicious peers. */
const BAD_RELAYS = [
  () => ({}),
  () => misbehave.withhold(),
  rng => misbehave.withhold({ denies: rng.nextBoolean(0.5), madeUpIds: rng.nextLogUniform(1, 30) }),
  () => misbehave.forgeTxs({ forge: forgeTx })
]

export async function createRandomNetwork(simulation, rng) {
  const appendBlocks = (blocks, count, name) =>
    extendBranch(blocks, count, { name, blockBytes: rng.nextLogUniform(64, MAX_BLOCK_BYTES) })
  const createLinkOptions = () => ({
    latencyMs: rng.nextLogUniform(2, 200),
    bytesPerSecond: rng.nextLogUniform(30_000, 10e6)
  })
  const trunk = appendBlocks(appendBlocks([], rng.nextInt(MAX_FORK_DEPTH, 200), 'early'), rng.nextInt(1, 150), 'late')
  const createFork = name =>
    appendBlocks(trunk.slice(0, -rng.nextInt(1, MAX_FORK_DEPTH)), rng.nextInt(1, MAX_FORK_LENGTH), name)
  const branches = [trunk, createFork('left'), createFork('right')]
  const finalityDepth = rng.pickElement([FINALITY_DEPTH, Infinity])

  // In half of the networks most chains have headers. Every branch has the minimum weight.
  const headersProbability = rng.pickElement([0, 0.8])
  const minimumWeight = rng.pickElement([undefined, BigInt(trunk.length - MAX_FORK_DEPTH)])

  const nodeCount = rng.nextInt(2, 5)
  const links = randomLinks(nodeCount, rng.nextInt(2, 3), simulation.random)
  const nodes = []
  for (let index = 0; index < nodeCount; index++) {
    const blocks =
      index === 0 || rng.nextBoolean(0.4)
        ? rng.pickElement(branches)
        : trunk.slice(0, rng.pickElement([0, rng.nextInt(0, trunk.length)]))
    const maxBufferBytes = rng.nextLogUniform(16_000, 500_000)
    const node = await addNode(simulation, {
      ...createLinkOptions(),
      chain: new MemoryChain({ blocks, finalityDepth, minimumWeight, hasHeaders: rng.nextBoolean(headersProbability) }),
      mempool: createSignedPool(),
      without: [],
      peers: links.filter(link => Math.max(...link) === index).map(link => nodes[Math.min(...link)]),
      blockSync: { maxBufferBytes },
      nodeManager: { minPeers: rng.pickElement([0, 0, 4]) }
    })
    nodes.push(Object.assign(node, { maxBufferBytes }))
  }

  const honestBlocks = nodes[0].chain.read(1, Infinity, Infinity)
  for (let remainingCount = rng.nextInt(0, 3); remainingCount > 0; remainingCount--) {
    const peers = [...new Set([rng.pickElement(nodes), rng.pickElement(nodes), nodes.at(-1)])]
    const { blocks = honestBlocks, script } = rng.pickElement(BAD_PEERS)(rng, honestBlocks)
    await addBadPeer(simulation, {
      ...createLinkOptions(),
      chain: new MemoryChain({ blocks, gullible: true, hasHeaders: rng.nextBoolean(headersProbability) }),
      peers,
      script: { ...script, ...rng.pickElement(BAD_RELAYS)(rng) }
    })
  }
  return nodes
}
