/**
 * The node of examples/evm syncs full blocks from a peer, against the bare VM that executes them from memory. Each run
 * has a new process, and ends by comparing the state root.
 */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { equalBytes, toHex } from '@chainmesh/core'
import { runInterleaved } from '../benchmark.ts'
import { createWorkload, TRANSFERS_PER_BLOCK } from './workload.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Job, Measurement } from './contender-process.ts'

// Many times the duration of a run.
const TIMEOUT_MS_PER_BLOCK = 1000
const STARTUP_TIMEOUT_MS = 60_000

/** The process runs until the result is disposed. */
async function startJob<Reply>(job: Job, timeoutMs: number): Promise<{ reply: Reply } & AsyncDisposable> {
  const child = fork(new URL('contender-process.ts', import.meta.url), { serialization: 'advanced' })
  const exitPromise = once(child, 'exit')
  const stopProcess = async (): Promise<void> => {
    child.kill()
    await exitPromise
  }
  const exitFailure = exitPromise.then(([code, signalName]) => {
    throw new Error(`the ${job.role} process exited early with ${code ?? signalName}`)
  })
  child.send(job)
  try {
    const [reply] = await Promise.race([
      once(child, 'message', { signal: AbortSignal.timeout(timeoutMs) }),
      exitFailure
    ])
    return { reply: reply as Reply, [Symbol.asyncDispose]: stopProcess }
  } catch (error) {
    await stopProcess()
    throw error
  }
}

export const runBenchmark: Benchmark = async ({ runs, blocks: blockCount }) => {
  const workload = await createWorkload(blockCount)
  const timeoutMs = STARTUP_TIMEOUT_MS + blockCount * TIMEOUT_MS_PER_BLOCK
  await using seedDirectory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-bench-'))
  await using seed = await startJob<string>({ role: 'seed', directory: seedDirectory.path, workload }, timeoutMs)

  async function measureJob(job: Job): Promise<{ blocksPerSecond: number; cpuSeconds: number }> {
    await using contender = await startJob<Measurement>(job, timeoutMs)
    const { seconds, cpuSeconds, stateRoot } = contender.reply
    if (!equalBytes(stateRoot, workload.stateRoot))
      throw new Error(`${job.role} reached the state root ${toHex(stateRoot)}, expected ${toHex(workload.stateRoot)}`)
    return { blocksPerSecond: blockCount / seconds, cpuSeconds }
  }

  const { execute, executeRecovered, sync } = await runInterleaved(runs, {
    execute: async () => measureJob({ role: 'execute', workload, hasSenders: false }),
    executeRecovered: async () => measureJob({ role: 'execute', workload, hasSenders: true }),
    async sync() {
      await using directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-bench-'))
      const { network } = workload
      return await measureJob({ role: 'sync', directory: directory.path, network, blockCount, address: seed.reply })
    }
  })
  return {
    blocks: blockCount,
    transfersPerBlock: TRANSFERS_PER_BLOCK,
    executeBlocksPerSecond: execute.blocksPerSecond,
    executeRecoveredBlocksPerSecond: executeRecovered.blocksPerSecond,
    syncBlocksPerSecond: sync.blocksPerSecond,
    syncVsExecute: sync.blocksPerSecond / execute.blocksPerSecond,
    syncVsExecuteRecovered: sync.blocksPerSecond / executeRecovered.blocksPerSecond,
    cpuRatio: sync.cpuSeconds / execute.cpuSeconds
  }
}
