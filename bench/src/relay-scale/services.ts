/** The real services on simulated hosts, with their latency compared to the shortest paths. */
import { Buffer } from 'node:buffer'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { txRelay } from '@chainmesh/relay'
import { MemoryChain, MemoryPool, randomLinks, simulate } from '@chainmesh/testkit'
import { getPercentile } from '../benchmark.ts'
import { getSerial, TX_BYTES } from '../relay/traffic.ts'
import { HEADER_BYTES } from './network.ts'

// Each host's delay to the middle of the network, so that a link takes 5 to 150 ms.
const [MIN_HOST_LATENCY_MS, MAX_HOST_LATENCY_MS] = [2.5, 75]

const JOIN_MS = 20_000
const DRAIN_MS = 20_000

export interface ServicesLoad {
  nodeCount: number
  peerCount: number
  txsPerSecond: number
  warmUpTxCount: number
  measuredTxCount: number
}

export interface ServicesResult {
  p99Ms: number
  shortestP99Ms: number
  p99OverShortest: number
  wirePerPayload: number
}

/** Floyd-Warshall. */
function computeShortestPaths(latenciesMs: number[], links: Array<[number, number]>): number[][] {
  const distances = latenciesMs.map((_, from) => latenciesMs.map((__, to) => (from === to ? 0 : Infinity)))
  for (const [a, b] of links) distances[a]![b] = distances[b]![a] = latenciesMs[a]! + latenciesMs[b]!
  for (const [via, viaRow] of distances.entries()) {
    for (const row of distances) viaRow.forEach((delayMs, to) => (row[to] = Math.min(row[to]!, row[via]! + delayMs)))
  }
  return distances
}

export async function simulateServices(seed: number, load: ServicesLoad): Promise<ServicesResult> {
  const { nodeCount, txsPerSecond, warmUpTxCount, measuredTxCount } = load
  return simulate(seed, async simulation => {
    const { clock, random } = simulation
    const links = randomLinks(nodeCount, load.peerCount, random)
    const hostLatenciesMs = Array.from(
      { length: nodeCount },
      () => MIN_HOST_LATENCY_MS + random() * (MAX_HOST_LATENCY_MS - MIN_HOST_LATENCY_MS)
    )
    const distances = computeShortestPaths(hostLatenciesMs, links)
    const publications: Array<{ entryIndex: number; publishedAt: number }> = []
    const latenciesMs: number[] = []
    const shortestLatenciesMs: number[] = []
    const publishers: Array<(tx: Uint8Array) => Promise<unknown>> = []
    let deliveryCount = 0
    let wireBytes = 0

    for (const [nodeIndex, latencyMs] of hostLatenciesMs.entries()) {
      const [chain, mempool] = [new MemoryChain(), new MemoryPool()]
      const bootstrap = links
        .filter(link => Math.max(...link) === nodeIndex)
        .map(link => simulation.hosts[Math.min(...link)]!.address)
      const { services, up } = await simulation.addHost({
        latencyMs,
        services: environment => ({
          nodeManager: nodeManager({ ...environment, chain, bootstrap, minPeers: 0 }),
          intake: intake({ chain, mempool }),
          txRelay: txRelay()
        })
      })
      // Simulated links have neither Noise nor yamux, so their headers are added to each segment.
      const transmitBytes = up.transmitBytes.bind(up)
      up.transmitBytes = (byteCount, now) => {
        wireBytes += HEADER_BYTES + byteCount
        return transmitBytes(byteCount, now)
      }
      publishers.push(async tx => services.txRelay.publish([tx]))
      services.txRelay.on('accepted', arrivals => {
        for (const { item } of arrivals) {
          const { entryIndex, publishedAt } = publications[getSerial(item)]!
          deliveryCount++
          if (getSerial(item) < warmUpTxCount || entryIndex === nodeIndex) continue
          latenciesMs.push(clock.now() - publishedAt)
          shortestLatenciesMs.push(distances[entryIndex]![nodeIndex]!)
        }
      })
    }
    await simulation.run(JOIN_MS)
    const linkCount = simulation.hosts.reduce((sum, { connections }) => sum + connections.length, 0) / 2
    if (linkCount !== links.length) throw new Error(`${linkCount} connections were made for ${links.length} links`)

    const publishTxs = async (txCount: number): Promise<void> => {
      for (let index = 0; index < txCount; index++) {
        const tx = Buffer.from(Uint8Array.from({ length: TX_BYTES }, () => random() * 256))
        const entryIndex = Math.floor(random() * nodeCount)
        const publishedAt = clock.now() + ((index + random()) * 1000) / txsPerSecond
        tx.writeUInt32LE(publications.push({ entryIndex, publishedAt }) - 1)
        clock.scheduleAt(publishedAt, () => void publishers[entryIndex]!(tx))
      }
      await simulation.run((txCount * 1000) / txsPerSecond)
    }
    await publishTxs(warmUpTxCount)
    const bytesBefore = wireBytes
    await publishTxs(measuredTxCount)
    const wirePerPayload = (wireBytes - bytesBefore) / (measuredTxCount * TX_BYTES * (nodeCount - 1))
    await simulation.until(() => deliveryCount === publications.length * nodeCount, DRAIN_MS)
    const [p99Ms, shortestP99Ms] = [getPercentile(latenciesMs, 0.99), getPercentile(shortestLatenciesMs, 0.99)]
    return { p99Ms, shortestP99Ms, p99OverShortest: p99Ms / shortestP99Ms, wirePerPayload }
  })
}
