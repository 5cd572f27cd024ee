/**
 * The relay's bytes and latency in simulated networks of 100 and 1,000 nodes, and its delivery when a fifth of them
 * withhold bodies. With 200 nodes, the real services are compared to the shortest paths.
 */
import { Buffer } from 'node:buffer'
import { randomLinks, seededRandom } from '@chainmesh/testkit'
import { getPercentile, runInterleaved } from '../benchmark.ts'
import { TX_BYTES } from '../relay/traffic.ts'
import { ScaleNetwork, ScaleNode } from './network.ts'
import { simulateServices } from './services.ts'
import type { Benchmark } from '../benchmark.ts'

const PEERS = 8
const TXS_PER_SECOND = 500

// Routes keep improving after this, but each simulated second of 1,000 nodes costs half a million deliveries.
const WARM_UP_SECONDS = 4
const MEASURED_SECONDS = 1

// Enough for a pull to time out at all but one of a node's peers.
const DRAIN_MS = 20_000

// The warm-up has four transactions for each node, so about 2% of the nodes have published none before the measurement.
const SERVICES_LOAD = { nodeCount: 200, peerCount: PEERS, txsPerSecond: 100, warmUpTxCount: 800, measuredTxCount: 400 }

interface Result {
  wirePerPayload: number
  /** The fraction of transactions that reached the nodes of the largest honest component. */
  delivered: number
  p50Ms: number
  p99Ms: number
}

/** The largest connected component of the honest nodes. */
function findHonestComponent(links: Array<[number, number]>, isHonest: (node: number) => boolean): Set<number> {
  const componentByNode = new Map<number, Set<number>>()
  for (const link of links.filter(ends => ends.every(isHonest))) {
    const [larger, smaller] = link
      .map(node => componentByNode.get(node) ?? new Set([node]))
      .sort((a, b) => b.size - a.size)
    for (const node of [...link, ...smaller!]) componentByNode.set(node, larger!.add(node))
  }
  return [...componentByNode.values()].sort((a, b) => b.size - a.size)[0]!
}

function simulateNetwork(seed: number, nodeCount: number, withholdingFraction: number): Result {
  const random = seededRandom(seed)
  const links = randomLinks(nodeCount, PEERS, random)
  const isWithholding = (node: number): boolean =>
    Math.floor((node + 1) * withholdingFraction) > Math.floor(node * withholdingFraction)
  const honestNodes = findHonestComponent(links, node => !isWithholding(node))
  const entryNodes = [...honestNodes]
  const publishedAt: number[] = []
  const latencies: number[] = []
  let deliveries = 0
  const nodes = Array.from(
    { length: nodeCount },
    (_, node) =>
      new ScaleNode(isWithholding(node), random, (serial, deliveredAtMs) => {
        if (!honestNodes.has(node)) return
        deliveries++
        if (serial >= WARM_UP_SECONDS * TXS_PER_SECOND && deliveredAtMs > publishedAt[serial]!)
          latencies.push(deliveredAtMs - publishedAt[serial]!)
      })
  )
  const network = new ScaleNetwork(nodes, links, random)

  const publishTxsForDuration = (seconds: number): void => {
    for (let index = 0; index < seconds * TXS_PER_SECOND; index++) {
      const tx = Buffer.from(Uint8Array.from({ length: TX_BYTES }, () => random() * 256))
      const entry = nodes[entryNodes[Math.floor(random() * entryNodes.length)]!]!
      const publishAtMs = network.now + ((index + random()) * 1000) / TXS_PER_SECOND
      tx.writeUInt32LE(publishedAt.push(publishAtMs) - 1)
      entry.clock.scheduleAt(publishAtMs, () => entry.acceptTx(tx))
    }
    network.advanceTime(seconds * 1000)
  }
  publishTxsForDuration(WARM_UP_SECONDS)
  const bytesBefore = network.wireBytes
  publishTxsForDuration(MEASURED_SECONDS)
  const wirePerPayload =
    (network.wireBytes - bytesBefore) / (MEASURED_SECONDS * TXS_PER_SECOND * TX_BYTES * (nodeCount - 1))
  network.advanceTime(DRAIN_MS)

  const deliveryRatio = deliveries / (publishedAt.length * honestNodes.size)
  if (withholdingFraction === 0 && deliveryRatio < 1)
    throw new Error(`the delivery ratio is ${deliveryRatio}, expected 1, with ${nodeCount} nodes and seed ${seed}`)
  return {
    wirePerPayload,
    delivered: deliveryRatio,
    p50Ms: getPercentile(latencies, 0.5),
    p99Ms: getPercentile(latencies, 0.99)
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  let seed = 0
  let minDelivered = 1
  const { small, silent, large } = await runInterleaved(runs, {
    small: async () => simulateNetwork(++seed, 100, 0),
    silent: async () => {
      const result = simulateNetwork(++seed, 100, 0.2)
      minDelivered = Math.min(minDelivered, result.delivered)
      return result
    },
    large: async () => simulateNetwork(++seed, 1000, 0)
  })
  const { services } = await runInterleaved(runs, { services: async () => simulateServices(++seed, SERVICES_LOAD) })
  return {
    wirePerPayload100: small.wirePerPayload,
    p50Ms100: small.p50Ms,
    p99Ms100: small.p99Ms,
    wirePerPayload200: services.wirePerPayload,
    p99Ms200: services.p99Ms,
    shortestP99Ms200: services.shortestP99Ms,
    p99OverShortest: services.p99OverShortest,
    wirePerPayload1000: large.wirePerPayload,
    p50Ms1000: large.p50Ms,
    p99Ms1000: large.p99Ms,
    // The minimum over the runs, rounded down, so that one lost transaction is visible.
    deliveredWithSilent: Math.floor(minDelivered * 1e4) / 1e4,
    p99MsWithSilent: silent.p99Ms
  }
}
