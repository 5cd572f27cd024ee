import { randomBytes } from 'node:crypto'
import { temporaryFolder } from '@chainmesh/testkit'
import { splitIntoBatches } from '../benchmark.ts'

const TX_BYTES = 250

/** Registers a cleanup action. Actions run in reverse order after the job. */
export type AddTeardown = (action: () => unknown) => void

export interface Feature {
  /** The item count of a job of the default size. */
  defaultCount: number
  /** Sets up a job of `count` items, and returns the function to time, which resolves when all have arrived. */
  prepare(itemCount: number, addTeardown: AddTeardown): Promise<() => Promise<unknown>>
}

export function createRandomTxs(itemCount: number): Uint8Array[] {
  const bytes = randomBytes(itemCount * TX_BYTES)
  return Array.from({ length: itemCount }, (_, index) => bytes.subarray(index * TX_BYTES, (index + 1) * TX_BYTES))
}

/** Processes the batches sequentially. */
export async function processBatches<Item>(
  items: Item[],
  batchSize: number,
  processBatch: (batch: Item[], startIndex: number) => unknown
): Promise<void> {
  for (const [index, batch] of splitIntoBatches(items, batchSize).entries())
    await processBatch(batch, index * batchSize)
}

export async function createTemporaryDirectory(addTeardown: AddTeardown): Promise<string> {
  const directory = await temporaryFolder('chainmesh-bench')
  addTeardown(directory.release)
  return directory.path
}
