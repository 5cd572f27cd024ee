/**
 * How many transactions a second reach all of 16 hosts in one process, how many socket bytes that takes, and what a
 * delivery costs in CPU time at a light load.
 */
import { seededRandom } from '@chainmesh/testkit'
import { runInterleaved } from '../benchmark.ts'
import { startChainmeshNode, createGossipsubContender } from './contenders.ts'
import { NODE_COUNT, publishAtRate, withNetwork } from './network.ts'
import { TX_BYTES } from './traffic.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Contender } from './contenders.ts'
import type { Network } from './network.ts'

const WARM_UP_MS = 5000
const MEASURED_MS = 6000

const LIGHT_TXS_PER_SECOND = 20
const LIGHT_WARM_UP_TXS = 5 * LIGHT_TXS_PER_SECOND
const LIGHT_MEASURED_TXS = 15 * LIGHT_TXS_PER_SECOND

// V8 optimises the code of a frame only after some thousand calls, which takes minutes at the light load.
const COMPILE_WARM_UP_TXS = 1500
const COMPILE_WARM_UP_TXS_PER_SECOND = 150

interface Load {
  /** The number of transactions in each `publish` call. */
  burst: number
  /** The maximum in flight. Each contender gets the value at which it was measured fastest. */
  inFlight: number
}

/** Publishes at the nodes in round-robin order, as fast as transactions are delivered, then waits for the last. */
async function saturateNetwork(
  { nodes, traffic }: Network,
  { burst, inFlight }: Load,
  durationMs: number
): Promise<void> {
  const endsAt = performance.now() + durationMs
  for (let burstIndex = 0; performance.now() < endsAt; burstIndex++) {
    await traffic.waitForInFlight(inFlight - burst)
    await nodes[burstIndex % NODE_COUNT]!.publish(Array.from({ length: burst }, () => traffic.createTx()))
  }
  await traffic.waitForInFlight(0)
}

async function measureRun(contender: Contender, load: Load): Promise<{ txPerSecond: number; wirePerPayload: number }> {
  return withNetwork(contender, async network => {
    await saturateNetwork(network, load, WARM_UP_MS)
    const baseline = { at: performance.now(), txs: network.traffic.completedCount, bytes: network.getSocketBytes() }
    await saturateNetwork(network, load, MEASURED_MS)
    const txs = network.traffic.completedCount - baseline.txs
    return {
      txPerSecond: (txs * 1000) / (performance.now() - baseline.at),
      wirePerPayload: (network.getSocketBytes() - baseline.bytes) / (txs * TX_BYTES * (NODE_COUNT - 1))
    }
  })
}

/** The CPU time is the whole process's, so it includes idle timers and garbage collection. */
async function measureLightRun(contender: Contender): Promise<{ cpuMicroseconds: number }> {
  const load = { txsPerSecond: LIGHT_TXS_PER_SECOND, random: seededRandom(3) }
  return withNetwork(contender, async network => {
    await publishAtRate(network, COMPILE_WARM_UP_TXS, { ...load, txsPerSecond: COMPILE_WARM_UP_TXS_PER_SECOND })
    await publishAtRate(network, LIGHT_WARM_UP_TXS, load)
    const usageBefore = process.cpuUsage()
    await publishAtRate(network, LIGHT_MEASURED_TXS, load)
    const { user, system } = process.cpuUsage(usageBefore)
    return { cpuMicroseconds: (user + system) / (LIGHT_MEASURED_TXS * (NODE_COUNT - 1)) }
  })
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const { local, gossipsub, batched } = await runInterleaved(runs, {
    local: async () => measureRun(startChainmeshNode, { burst: 100, inFlight: 3200 }),
    gossipsub: async () => measureRun(createGossipsubContender(1), { burst: 1, inFlight: 256 }),
    batched: async () => measureRun(createGossipsubContender(100), { burst: 100, inFlight: 6400 })
  })
  const { localLight, gossipsubLight } = await runInterleaved(runs, {
    localLight: async () => measureLightRun(startChainmeshNode),
    gossipsubLight: async () => measureLightRun(createGossipsubContender(1))
  })
  return {
    txPerSecond: local.txPerSecond,
    gossipsubTxPerSecond: gossipsub.txPerSecond,
    batchedGossipsubTxPerSecond: batched.txPerSecond,
    vsGossipsub: local.txPerSecond / gossipsub.txPerSecond,
    vsBatchedGossipsub: local.txPerSecond / batched.txPerSecond,
    wirePerPayload: local.wirePerPayload,
    gossipsubWirePerPayload: gossipsub.wirePerPayload,
    cpuMicrosecondsLight: localLight.cpuMicroseconds,
    gossipsubCpuMicrosecondsLight: gossipsubLight.cpuMicroseconds,
    cpuRatioLight: localLight.cpuMicroseconds / gossipsubLight.cpuMicroseconds
  }
}
