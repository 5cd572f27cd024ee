// Nodes with a chain and without one, which share a default and a named message type. Only some have a second name.
import assert from 'node:assert/strict'
import { keyOf } from '@chainmesh/core'
import { MemoryChain } from '@chainmesh/testkit'
import { crashOrRestart, endFaults, growChain, healNetwork, partitionNetwork } from './events.js'
import { addNode, getBannedPeers, getHeight } from './nodes.js'
import { areConnected } from './relay-invariants.js'
import { createSignedPool, createTxChain } from './transactions.js'

// Several times the maximum dial back-off.
const CONVERGE_MS = 15 * 60_000

const TYPE_NAMES = [undefined, 'votes', 'orders']

const getPool = (node, name) => (name === undefined ? node.mempool : node.mempools[name])
const listKeys = pool => Array.from(pool.ids(), keyOf).sort().join()

/**
 * The nodes with a chain come first, and those with `orders` last. Each dials the previous, so both groups are
 * connected.
 */
async function createNodes(simulation, rng) {
  const nodeCount = rng.nextInt(3, 4)
  const [chainNodeCount, firstOrdersIndex] = [rng.nextInt(0, nodeCount - 1), rng.nextInt(1, nodeCount - 2)]
  const { network } = new MemoryChain()
  const nodes = []
  for (let index = 0; index < nodeCount; index++) {
    const node = await addNode(simulation, {
      network: index < chainNodeCount ? undefined : network,
      mempool: createSignedPool(),
      mempools: { votes: createSignedPool(), ...(index >= firstOrdersIndex && { orders: createSignedPool() }) },
      without: [],
      peers: nodes.slice(-rng.nextInt(1, 2)),
      latencyMs: rng.nextLogUniform(2, 200)
    })
    nodes.push(node)
  }
  return nodes
}

function publishMessages({ simulation, rng, nodes }) {
  const name = rng.pickElement(TYPE_NAMES)
  const node = rng.pickElement(nodes.filter(candidate => candidate.host.running && getPool(candidate, name)))
  if (node === undefined) return
  const { services } = node.host
  const txs = createTxChain(`${name} ${simulation.random()}`, rng.nextInt(1, 5))
  void (name === undefined ? services : services.messageTypes[name]).txRelay.publish(rng.shuffleElements(txs))
}

async function growFirstChain({ nodes: [node] }) {
  if (node.chain !== undefined) await growChain(node, 3)
}

const EVENTS = [
  publishMessages,
  publishMessages,
  publishMessages,
  growFirstChain,
  partitionNetwork,
  healNetwork,
  crashOrRestart
]

export async function runMessageTypeScenario(simulation, rng) {
  const nodes = await createNodes(simulation, rng)
  const scenario = { simulation, rng, nodes }
  for (let remainingCount = rng.nextInt(4, 10); remainingCount > 0; remainingCount--) {
    await simulation.run(rng.nextLogUniform(100, 10_000))
    await rng.pickElement(EVENTS)(scenario)
  }
  await endFaults(scenario)

  for (const name of TYPE_NAMES) {
    const members = nodes.filter(node => getPool(node, name) !== undefined)
    const pools = members.map(node => getPool(node, name))
    await simulation.until(
      () => areConnected(members) && pools.every(pool => listKeys(pool) === listKeys(pools[0])),
      CONVERGE_MS
    )
    for (const tx of pools[0].get([...pools[0].ids()]))
      assert.ok(
        Buffer.from(tx).toString().startsWith(`signed|${name} `),
        `the pool ${name} has a message of another type`
      )
  }
  const chainNodes = nodes.filter(({ chain }) => chain !== undefined)
  await simulation.until(() => chainNodes.every(node => getHeight(node) === getHeight(nodes[0])), CONVERGE_MS)
  for (const node of nodes) {
    assert.deepEqual(
      node.faults.filter(({ type }) => type !== 'timeout'),
      [],
      `${node.id} penalised an honest peer`
    )
    assert.deepEqual(getBannedPeers(node), [])
  }
}
