/**
 * The cost for one node to find which of a peer's 100,000 transactions it lacks. Each side has half of the differences.
 * Bytes are the protocols' own messages in both directions, excluding transactions and transport framing.
 */
import { Buffer } from 'node:buffer'
import { runInterleaved } from '../benchmark.ts'
import { measureChainmesh } from './chainmesh.ts'
import { getIdListBytes, measureNegentropyBytes } from './baselines.ts'
import type { Benchmark, Figures } from '../benchmark.ts'
import type { Pools } from './pools.ts'

const POOL_SIZE = 100_000
const DIFFERENCES = [0, 100, 10_000]

function createPools(differences: number): Pools {
  const txs = Array.from({ length: POOL_SIZE + differences / 2 }, (_, serial) =>
    Buffer.from(`transaction ${serial} of ${differences}`)
  )
  // The differences are spread evenly over the insertion order.
  const stride = Math.floor(txs.length / differences)
  const omitDifferences = (poolIndex: number): Uint8Array[] =>
    txs.filter(
      (_, index) => !(index % stride === 0 && index / stride < differences && (index / stride) % 2 === poolIndex)
    )
  return { local: omitDifferences(0), remote: omitDifferences(1), missingCount: differences / 2 }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const figures: Figures = {}
  let maxStallMs = 0
  for (const differences of DIFFERENCES) {
    const pools = createPools(differences)
    const { local } = await runInterleaved(runs, { local: async () => measureChainmesh(pools) })
    maxStallMs = Math.max(maxStallMs, local.stallMs)
    figures[`bytesAt${differences}`] = local.bytes
    figures[`negentropyBytesAt${differences}`] = measureNegentropyBytes(pools)
    figures.idListBytes = getIdListBytes(pools)
  }
  return { ...figures, vsNegentropy: figures.negentropyBytesAt100! / figures.bytesAt100!, maxStallMs }
}
