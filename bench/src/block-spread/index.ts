/** The time until the last of 100 simulated nodes has imported a large block whose transactions no pool has. */
import { execFile } from 'node:child_process'
import { availableParallelism } from 'node:os'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { Queue } from '@libp2p/utils'
import { runInterleaved } from '../benchmark.ts'
import { SCENARIOS } from './scenarios.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Spread } from './network.ts'
import type { ScenarioName } from './scenarios.ts'

// Virtual time is deterministic, so seeds replace repeated runs, and neither load nor V8's flags affect the figures.
const SEED_COUNT = 5

// Each of 100 nodes holds a block of 16 MiB, and the garbage of its chunks.
const PROCESS_MEMORY_BYTES = 7e9

// By default every 64 MB of buffers causes a full collection, which doubles the CPU time.
const V8_FLAGS = [
  '--external-memory-accounted-in-global-limit',
  '--initial-old-space-size=2000',
  '--single-threaded-gc'
]

async function runScenario(name: string, seed: number): Promise<Spread> {
  const script = fileURLToPath(import.meta.resolve('./scenarios.ts'))
  const { stdout } = await promisify(execFile)(process.execPath, [...V8_FLAGS, script, name, String(seed)])
  return JSON.parse(stdout) as Spread
}

async function runScenarios(): Promise<Record<ScenarioName, Spread>> {
  const maxProcessCount = Math.max(1, Math.floor(process.availableMemory() / PROCESS_MEMORY_BYTES))
  const queue = new Queue<Spread>({ concurrency: Math.min(availableParallelism(), maxProcessCount) })
  const names = Object.keys(SCENARIOS)
  const runsBySeed = Array.from({ length: SEED_COUNT }, (_, index) =>
    names.map(async name => queue.add(async () => runScenario(name, index + 1)))
  )
  const contenders = names.map((name, nameIndex) => {
    let seedIndex = 0
    return [name, async () => runsBySeed[seedIndex++]![nameIndex]]
  })
  return runInterleaved<ScenarioName, Spread>(SEED_COUNT, Object.fromEntries(contenders))
}

export const runBenchmark: Benchmark = async () => {
  const results = await runScenarios()
  const { signed1, signed4, signed16, unsigned1, unsigned4, unsigned16 } = results
  const honestResults = [signed1, signed4, signed16, unsigned1, unsigned4, unsigned16]
  return {
    signed1MibSeconds: signed1.seconds,
    signed4MibSeconds: signed4.seconds,
    signed16MibSeconds: signed16.seconds,
    unsigned1MibSeconds: unsigned1.seconds,
    unsigned4MibSeconds: unsigned4.seconds,
    unsigned16MibSeconds: unsigned16.seconds,
    copiesPerNode: Math.max(...honestResults.map(({ meanCopies }) => meanCopies)),
    copiesAtWorstNode: Math.max(...honestResults.map(({ maxCopies }) => maxCopies)),
    byzantineSlowdown: Math.max(
      results.maliciousSigned1.seconds / signed1.seconds,
      results.maliciousUnsigned1.seconds / unsigned1.seconds
    ),
    precheckOverheadSeconds: results.precheck1.seconds - unsigned1.seconds
  }
}
