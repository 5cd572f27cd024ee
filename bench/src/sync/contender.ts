import { Buffer } from 'node:buffer'
import { createCipheriv, createHash } from 'node:crypto'
import { sha256 } from '@chainmesh/core'

export interface Workload {
  blocks: number
  blockBytes: number
}

/** A started node whose store is empty. */
export interface Downloader {
  /** Dials, and resolves once every block is checked and stored. */
  download(): Promise<void>
  /** Reads back from the store. The first block after the genesis is at index 0. */
  readBlock(index: number): Promise<Uint8Array>
}

/** The two ends of a transfer, each of which runs in its own process. */
export interface Contender {
  /** Stores and serves the workload's blocks, and returns the address for a downloader. */
  seed(directory: string, workload: Workload): Promise<string>
  startDownloader(directory: string, workload: Workload, address: string): Promise<Downloader>
}

export const GENESIS: Uint8Array = Buffer.alloc(32)

// Large enough for fast seeding, and small enough to use little memory.
const BATCH_BYTES = 8 * 1024 * 1024

/** Deterministic blocks: each is its parent's SHA-256, followed by incompressible bytes. */
export function* generateBatches({ blocks, blockBytes }: Workload): Generator<Buffer[]> {
  const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16))
  const zeros = Buffer.alloc(blockBytes)
  const blocksPerBatch = Math.ceil(BATCH_BYTES / blockBytes)
  let parent = sha256(GENESIS)
  for (let remainingCount = blocks; remainingCount > 0; remainingCount -= blocksPerBatch) {
    yield Array.from({ length: Math.min(remainingCount, blocksPerBatch) }, () => {
      const block = cipher.update(zeros)
      block.set(parent)
      parent = sha256(block)
      return block
    })
  }
}

/** Hashes all blocks in order, to compare the stored chain with the sent one. */
export async function hashBlocks(blocks: Iterable<Uint8Array> | AsyncIterable<Uint8Array>): Promise<string> {
  const digest = createHash('sha256')
  for await (const block of blocks) digest.update(block)
  return digest.digest('hex')
}
