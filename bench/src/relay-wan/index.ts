/** Latency and bytes on the `relay` benchmark's network, with link delays and a light load. */
import { seededRandom } from '@chainmesh/testkit'
import { getPercentile, runInterleaved } from '../benchmark.ts'
import { startChainmeshNode, createGossipsubContender } from '../relay/contenders.ts'
import { drawLinkDelayMs, publishAtRate, withNetwork } from '../relay/network.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Contender } from '../relay/contenders.ts'

const TXS_PER_SECOND = 50
const WARM_UP_TXS = 10 * TXS_PER_SECOND
const MEASURED_TXS = 20 * TXS_PER_SECOND

/** Every run has the same delays, and the same transactions enter at the same nodes and times. */
async function measureRun(contender: Contender): Promise<{ p50Ms: number; p99Ms: number; socketBytes: number }> {
  const random = seededRandom(2)
  return withNetwork(
    contender,
    async network => {
      const { traffic, getSocketBytes } = network
      const publishedAt: number[] = []
      const load = { txsPerSecond: TXS_PER_SECOND, random, onPublish: () => publishedAt.push(performance.now()) }

      await publishAtRate(network, WARM_UP_TXS, load)
      const bytesBefore = getSocketBytes()
      const latencies: number[] = []
      traffic.onDelivered = serial => latencies.push(performance.now() - publishedAt[serial]!)
      await publishAtRate(network, MEASURED_TXS, load)
      return {
        p50Ms: getPercentile(latencies, 0.5),
        p99Ms: getPercentile(latencies, 0.99),
        socketBytes: getSocketBytes() - bytesBefore
      }
    },
    () => drawLinkDelayMs(random)
  )
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const { local, gossipsub } = await runInterleaved(runs, {
    local: async () => measureRun(startChainmeshNode),
    gossipsub: async () => measureRun(createGossipsubContender(1))
  })
  return {
    p50Ms: local.p50Ms,
    p99Ms: local.p99Ms,
    gossipsubP50Ms: gossipsub.p50Ms,
    gossipsubP99Ms: gossipsub.p99Ms,
    p50Ratio: local.p50Ms / gossipsub.p50Ms,
    p99Ratio: local.p99Ms / gossipsub.p99Ms,
    bytesSaved: gossipsub.socketBytes / local.socketBytes
  }
}
