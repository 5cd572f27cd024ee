/**
 * One end of a transfer. It runs the job in its argument, sends the result to its parent, and exits on disconnection.
 */
import { hashBlocks } from './contender.ts'
import { measurePeakMemory } from './peak-memory.ts'
import type { Contender, Workload } from './contender.ts'

export interface Job {
  /** The module that exports the contender. */
  name: 'chainmesh' | 'hypercore'
  directory: string
  workload: Workload
  /** The seed to download from. Without one, this is the seed, and its result is its address. */
  address?: string
}

export interface Downloaded {
  seconds: number
  peakBytes: number
  digest: string
}

const { name, directory, workload, address } = JSON.parse(process.argv[2]!) as Job
const { contender } = (await import(`./${name}.ts`)) as { contender: Contender }

async function measureDownload(seed: string): Promise<Downloaded> {
  const downloader = await contender.startDownloader(directory, workload, seed)
  const startedAt = performance.now()
  const peakBytes = await measurePeakMemory(async () => downloader.download())
  const seconds = (performance.now() - startedAt) / 1000

  async function* readStoredBlocks(): AsyncGenerator<Uint8Array> {
    for (let index = 0; index < workload.blocks; index++) yield await downloader.readBlock(index)
  }
  return { seconds, peakBytes, digest: await hashBlocks(readStoredBlocks()) }
}

process.on('disconnect', () => process.exit())
process.send!(address === undefined ? await contender.seed(directory, workload) : await measureDownload(address))
