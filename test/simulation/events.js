// The events of a random scenario. Each receives `{ simulation, rng, nodes, proposedHashes }`.
import { keyOf, sha256 } from '@chainmesh/core'
import { makeBlock, makeBranch } from '@chainmesh/testkit'
import { MAX_BLOCK_BYTES, MAX_GROWTH } from './random-network.js'
import { forgeTx, createTxChain } from './transactions.js'

export const MAX_EVENTS = 10

const getRunningNodes = nodes => nodes.filter(({ host }) => host.running)

/** Imports the blocks directly, so that only block sync can propagate them. */
export async function growChain({ id, chain }, blockCount, blockBytes) {
  await chain.import(makeBranch(chain.status().hash, blockCount, { name: id, blockBytes }))
}

async function growRandomChain({ rng, nodes }) {
  const node = rng.pickElement(getRunningNodes(nodes))
  if (node !== undefined)
    await growChain(
      node,
      rng.nextInt(1, Math.floor(MAX_GROWTH / (MAX_EVENTS + 1))),
      rng.nextLogUniform(64, MAX_BLOCK_BYTES)
    )
}

/**
 * Publishes one sender's transactions and a forged one, at random running nodes and in random order. Returns the valid
 * ones.
 */
export function publishTxs({ simulation, rng, nodes }) {
  // One in ten is too large to push.
  const txs = createTxChain(`sender ${simulation.random()}`, rng.nextLogUniform(1, 20), () =>
    rng.nextBoolean(0.1) ? 17_000 : rng.nextLogUniform(100, 1000)
  )
  for (const tx of rng.shuffleElements([...txs, forgeTx(rng.pickElement(txs))]))
    void rng.pickElement(getRunningNodes(nodes))?.host.services.txRelay.publish([tx])
  return txs
}

/** Publishes a block of the node's recently accepted transactions, any of which its peers may lack. */
export function proposeBlock({ simulation, rng, nodes, proposedHashes }) {
  const node = rng.pickElement(getRunningNodes(nodes))
  if (node === undefined) return
  const smallTxs = node.relayed
    .map(({ item }) => item)
    .filter(tx => tx.length < MAX_BLOCK_BYTES / 5)
    .slice(-4)
  const block = makeBlock(node.chain.status().hash, {
    txs: [Buffer.from(`reward ${simulation.random()}`), ...smallTxs]
  })
  proposedHashes.add(keyOf(sha256(block)))
  void node.host.services.blockRelay.publish([block])
  return block
}

export function partitionNetwork({ simulation, rng }) {
  simulation.partition(simulation.hosts.filter(() => rng.nextBoolean(0.5)))
}

export function healNetwork({ simulation }) {
  simulation.heal()
}

/** Applies to an honest or a malicious host. */
export async function crashOrRestart({ simulation, rng }) {
  const host = rng.pickElement(simulation.hosts)
  if (host.running) host.crash({ silently: rng.nextBoolean(0.5) })
  else await host.start()
}

export function changeSpeed({ simulation, rng }) {
  const { up, down } = rng.pickElement(simulation.hosts)
  up.bytesPerSecond = down.bytesPerSecond = rng.nextLogUniform(10_000, 10e6)
}

/** Duplicate entries raise an event's probability. */
export const EVENTS = [
  growRandomChain,
  growRandomChain,
  growRandomChain,
  publishTxs,
  publishTxs,
  publishTxs,
  proposeBlock,
  partitionNetwork,
  healNetwork,
  crashOrRestart,
  crashOrRestart,
  changeSpeed
]

/** Ends partitions and restarts crashed honest nodes. Running malicious peers stay. */
export async function endFaults({ simulation, nodes }) {
  simulation.heal()
  for (const { host } of nodes) if (!host.running) await host.start()
}
