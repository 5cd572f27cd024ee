/**
 * How fast a new process copies a chain from another over loopback: encrypted, hash-checked and stored on disk.
 * The time runs from the dial to the last block stored. Every block is then read back and compared.
 * A chain ten times as long shows whether the downloader's memory grows with it.
 */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempDisposable } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { runInterleaved } from '../benchmark.ts'
import { generateBatches, hashBlocks } from './contender.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Workload } from './contender.ts'
import type { Downloaded, Job } from './peer-process.ts'

// Each is long enough that connection setup and warm-up are negligible.
const SMALL: Workload = { blocks: 100_000, blockBytes: 1024 }
const LARGE: Workload = { blocks: 4096, blockBytes: 128 * 1024 }

// Small blocks best expose memory that is retained for each block.
const LONG: Workload = { ...SMALL, blocks: 10 * SMALL.blocks }

// Many times the duration of the slowest job.
const TIMEOUT_MS = 300_000

interface Measurement {
  blocksPerSecond: number
  megabytesPerSecond: number
  peakMegabytes: number
}

/** Runs a job in a new process and directory, which exist until `callback` has settled. */
async function withPeer<Result, Used>(
  job: Omit<Job, 'directory'>,
  callback: (result: Result) => Promise<Used>
): Promise<Used> {
  await using temporaryDirectory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-bench-'))
  const directory = temporaryDirectory.path
  const child = fork(new URL('peer-process.ts', import.meta.url), [JSON.stringify({ ...job, directory })])
  const exitPromise = once(child, 'exit')
  try {
    const [result] = await Promise.race([
      once(child, 'message', { signal: AbortSignal.timeout(TIMEOUT_MS) }),
      exitPromise.then(([code, signal]) => {
        throw new Error(`the ${job.name} process exited early with ${code ?? signal}`)
      })
    ])
    return await callback(result as Result)
  } finally {
    child.kill()
    await exitPromise
  }
}

/** Seeds the workload, and passes `callback` a function that measures one download. */
async function withSeed<Used>(
  name: Job['name'],
  workload: Workload,
  callback: (download: () => Promise<Measurement>) => Promise<Used>
): Promise<Used> {
  const expectedDigest = await hashBlocks(
    (function* () {
      for (const batch of generateBatches(workload)) yield* batch
    })()
  )
  return withPeer({ name, workload }, async (address: string) =>
    callback(async () =>
      withPeer({ name, workload, address }, async ({ seconds, peakBytes, digest }: Downloaded) => {
        if (digest !== expectedDigest) throw new Error(`${name} did not store the blocks that were sent`)
        const blocksPerSecond = workload.blocks / seconds
        return {
          blocksPerSecond,
          megabytesPerSecond: (blocksPerSecond * workload.blockBytes) / 1e6,
          peakMegabytes: peakBytes / 1e6
        }
      })
    )
  )
}

function logWorkload({ blocks, blockBytes }: Workload): void {
  console.error(`${blocks} blocks of ${blockBytes / 1024} KiB`)
}

async function compareContenders(workload: Workload, runs: number): Promise<Record<Job['name'], Measurement>> {
  logWorkload(workload)
  return withSeed('chainmesh', workload, async chainmesh =>
    withSeed('hypercore', workload, async hypercore => runInterleaved(runs, { chainmesh, hypercore }))
  )
}

async function measureChainmesh(workload: Workload, runs: number): Promise<Measurement> {
  logWorkload(workload)
  return withSeed('chainmesh', workload, async chainmesh => (await runInterleaved(runs, { chainmesh })).chainmesh)
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  if (process.platform !== 'linux') {
    console.error('The sync benchmark needs Linux, to measure memory without file mappings.')
    process.exit(1)
  }
  const smallBlockResult = await compareContenders(SMALL, runs)
  const largeBlockResult = await compareContenders(LARGE, runs)
  const longChainResult = await measureChainmesh(LONG, runs)
  return {
    smallBlocksPerSecond: smallBlockResult.chainmesh.blocksPerSecond,
    hypercoreSmallBlocksPerSecond: smallBlockResult.hypercore.blocksPerSecond,
    vsHypercoreSmall: smallBlockResult.chainmesh.blocksPerSecond / smallBlockResult.hypercore.blocksPerSecond,
    largeMegabytesPerSecond: largeBlockResult.chainmesh.megabytesPerSecond,
    hypercoreLargeMegabytesPerSecond: largeBlockResult.hypercore.megabytesPerSecond,
    vsHypercoreLarge: largeBlockResult.chainmesh.megabytesPerSecond / largeBlockResult.hypercore.megabytesPerSecond,
    peakMegabytes: smallBlockResult.chainmesh.peakMegabytes,
    longPeakMegabytes: longChainResult.peakMegabytes,
    rssGrowth: longChainResult.peakMegabytes / smallBlockResult.chainmesh.peakMegabytes
  }
}
