/** Takes a snapshot and exports it, or restores one, and reports the process's peak memory meanwhile. */
import { once } from 'node:events'
import { exportSnapshot } from '@chainmesh/store'
import { measurePeakMemory } from '../sync/peak-memory.ts'
import { openAccountChain } from './account-chain.ts'

export interface MemorySetup {
  operation: 'take' | 'restore'
  directory: string
  snapshotPath: string
}

export interface MemoryReport {
  heapBytes: number
  /** All anonymous memory, which includes buffers, threads and LMDB's dirty pages. */
  residentBytes: number
}

// Much shorter than a garbage collection cycle.
const SAMPLE_MS = 2

process.on('disconnect', () => process.exit())
const [{ operation, directory, snapshotPath }] = (await once(process, 'message')) as [MemorySetup]
const chain = await openAccountChain(directory)
let heapBytes = 0
const sampleHeap = (): void => {
  heapBytes = Math.max(heapBytes, process.memoryUsage().heapUsed)
}
const timer = setInterval(sampleHeap, SAMPLE_MS)
const residentBytes = await measurePeakMemory(async () => {
  if (operation === 'restore') return void (await chain.snapshots!.importFile(snapshotPath))
  const { id } = await chain.snapshots!.create()
  await exportSnapshot(directory, id, snapshotPath)
  // Otherwise the next process would find it, and take none.
  await chain.snapshots!.delete(id)
})
sampleHeap()
clearInterval(timer)
if (chain.status().height === 0) throw new Error(`expected a height above 0 after "${operation}"`)
await chain.close()
process.send!({ heapBytes, residentBytes } satisfies MemoryReport)
