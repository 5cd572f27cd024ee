/** Simulated networks of node managers, in which a node copies a heavier chain from a peer in place of block sync. */
import { makeBlock } from '@chainmesh/testkit'
import { addBootstrapNode, addNode, repeatAsync } from './simulated.js'

export async function addFollower(simulation, init) {
  const node = await addNode(simulation, init)
  const { nodeManager } = node.services
  const { chain } = node.init
  const copyChain = ({ id, head }) => {
    const sourceChain = simulation.hosts.find(host => host.id === id).init.chain
    if (head === undefined || head.weight <= chain.status().weight || sourceChain.hashAt === undefined) return
    const blocks = []
    for (let hash = head.hash; chain.get(hash) === undefined; hash = chain.link(blocks[0]).parent)
      blocks.unshift(sourceChain.get(hash))
    if (head.height - blocks.length + 1 < head.lowest) return
    void chain.import(blocks)
    nodeManager.report(id, { type: 'progress' })
  }
  nodeManager.on('join', copyChain).on('head', copyChain)
  return node
}

/** Adds nodes that meet through a bootstrap node, one after another. */
export async function addNetwork(simulation, nodeCount, getInit) {
  const bootstrapNode = await addBootstrapNode(simulation)
  const nodes = await repeatAsync(nodeCount, async index => {
    await simulation.run(500)
    return addFollower(simulation, { bootstrap: [bootstrapNode.address], ...getInit(index) })
  })
  await simulation.run(10_000)
  return { bootstrapNode, nodes }
}

/** The block is distinct from any other node's. */
export async function produceBlock({ id, init: { chain } }) {
  await chain.import([makeBlock(chain.status().hash, { txs: [Buffer.from(id)] })])
}

/** Makes a block on each of `producers` every 10 s. Returns a function that stops. */
export function startProducing(simulation, producers) {
  let cancelTimer
  const produceBlocks = () => {
    for (const producer of producers) void produceBlock(producer)
    cancelTimer = simulation.clock.after(10_000, produceBlocks)
  }
  produceBlocks()
  return () => cancelTimer()
}

export const hasOneHead = nodes => new Set(nodes.map(({ init }) => init.chain.status().hash.join())).size === 1

export function isConnectedGraph(nodes) {
  const reachedNodes = new Set([nodes[0]])
  for (const node of reachedNodes) for (const other of nodes.filter(node.hasPeer)) reachedNodes.add(other)
  return reachedNodes.size === nodes.length
}

/** Checks `condition` once a second, and returns the elapsed time, or `Infinity` after `timeoutMs`. */
export async function pollUntil(simulation, condition, timeoutMs) {
  for (let elapsedMs = 0; elapsedMs <= timeoutMs; elapsedMs += 1000) {
    if (condition()) return elapsedMs
    await simulation.run(1000)
  }
  return Infinity
}

/** Returns the time from the end of a partition into two halves until they are one network. */
export async function measureHealingMs(simulation, { nodeCount, init, partitionMs, producerCount }) {
  const { nodes } = await addNetwork(simulation, nodeCount, () => init)
  simulation.partition(nodes.filter((_, index) => index % 2 === 0))
  const stopProducing = startProducing(simulation, nodes.slice(0, producerCount))
  await simulation.run(partitionMs)
  simulation.heal()
  const healingMs = await pollUntil(simulation, () => isConnectedGraph(nodes), 600_000)
  stopProducing()
  return healingMs
}

/** Adds nodes that contact `bootstrapNode` once, and vanish. */
export async function addVanishingNodes(simulation, bootstrapNode, nodeCount) {
  await repeatAsync(nodeCount, async () => {
    const node = await addNode(simulation, { minPeers: 0, bootstrap: [bootstrapNode.address] })
    await simulation.until(() => bootstrapNode.hasPeer(node))
    node.crash()
  })
}
