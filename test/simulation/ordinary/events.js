// The events of ordinary operation. Each receives the network, and may return a function that ends its effect.
import { addOrdinaryNode, countSpareSlots, MAX_NODES } from './network.js'

const HOUR_MS = 3_600_000

const pickRunningNode = ({ rng, nodes }) => rng.pickElement(nodes.filter(({ host }) => host.running))

async function addNewNode(network) {
  if (network.nodes.length < MAX_NODES) await addOrdinaryNode(network)
}

function removeNode({ rng, nodes }) {
  const node = rng.pickElement(nodes)
  if (
    node.isProducer ||
    !node.host.running ||
    nodes.length <= 3 ||
    countSpareSlots(nodes.filter(other => other !== node)) < 1
  )
    return
  node.host.crash({ silently: rng.nextBoolean(0.5) })
  nodes.splice(nodes.indexOf(node), 1)
}

/** Applies to the bootstrap node too. */
function crashHosts({ rng, nodes, bootstrapNode }) {
  const fraction = rng.pickElement([0.1, 0.3, 1])
  const hosts = [bootstrapNode, ...nodes.map(({ host }) => host)].filter(
    host => host.running && rng.nextBoolean(fraction)
  )
  for (const host of hosts) host.crash({ silently: rng.nextBoolean(0.5) })
  return async () => {
    for (const host of hosts) await host.start()
  }
}

function slowImports(network) {
  const { chain } = pickRunningNode(network) ?? network.nodes[0]
  chain.importMs = network.rng.nextLogUniform(25, 3 * network.intervalMs)
  return () => {
    chain.importMs = 0
  }
}

function skewClock({ rng, nodes }) {
  const { host } = rng.pickElement(nodes)
  host.clockOffsetMs = rng.pickElement([-1, -1, 1]) * rng.nextLogUniform(5000, 24 * HOUR_MS)
  return () => {
    host.clockOffsetMs = 0
  }
}

function fillPools(network) {
  const fullNodes = network.nodes.filter(() => network.rng.nextBoolean(0.4))
  for (const { pool, mempool } of fullNodes) pool.capacity = mempool.size + network.rng.nextInt(0, 3)
  publishMixedTxs(network)
  return () => {
    for (const { pool } of fullNodes) pool.capacity = Infinity
  }
}

/** Some exceed some nodes' `maxTxBytes`. */
function publishMixedTxs(network) {
  const { simulation, rng } = network
  const txs = Array.from({ length: rng.nextInt(1, 10) }, () =>
    Buffer.alloc(rng.nextLogUniform(100, 40_000), `${simulation.random()}`)
  )
  void pickRunningNode(network)?.host.services.txRelay.publish(txs)
}

function pauseHost(network, durationMs) {
  pickRunningNode(network)?.host.pause(durationMs)
}

function partitionNetwork({ simulation, rng }) {
  simulation.partition(simulation.hosts.filter(() => rng.nextBoolean(0.5)))
  return () => simulation.heal()
}

/** Each fault lasts for up to its `maxMs`. Duplicate entries raise an event's probability. */
export const ORDINARY_EVENTS = [
  { apply: addNewNode, maxMs: 1000 },
  { apply: removeNode, maxMs: 1000 },
  { apply: publishMixedTxs, maxMs: 1000 },
  { apply: crashHosts, maxMs: HOUR_MS / 4 },
  { apply: slowImports, maxMs: HOUR_MS / 4 },
  { apply: skewClock, maxMs: HOUR_MS / 4 },
  { apply: fillPools, maxMs: HOUR_MS / 4 },
  { apply: pauseHost, maxMs: HOUR_MS / 4 },
  { apply: partitionNetwork, maxMs: HOUR_MS / 4 },
  { apply: partitionNetwork, maxMs: 2 * HOUR_MS }
]
