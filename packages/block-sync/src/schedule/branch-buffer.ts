import { equalBytes } from '@chainmesh/core'
import { sumByteLengths } from '@chainmesh/core/internal'
import { MAX_ENDS, MAX_ITEMS } from '../wire.js'
import { CHECKPOINT_INTERVAL, roundUpToCheckpoint, DownloadTask } from './download-task.js'
import type { Checkpoint } from '../wire.js'
import type { ImportBatch } from './actions.js'
import type { BlockLink } from '@chainmesh/core'

// A larger task gets all its hashes, so that slow peers can fetch a part of it. The hashes add about 1% to its bytes.
export const MAX_UNSPLIT_TASK_BYTES: number = 128 * 1024

// The initial block size estimate, large enough that the first tasks fetch all their hashes, which allows small first
// requests.
const ASSUMED_BLOCK_BYTES = 16 * 1024

/** The tasks between the common ancestor and a claimed head, and their downloaded blocks. */
export class BranchBuffer {
  readonly #targetHeight: number
  readonly #tasks: DownloadTask[] = []
  /** The block before the first task. */
  #baseCheckpoint: Checkpoint
  #importedHeight: number
  #measuredBlockBytes: number | undefined

  constructor(ancestor: Checkpoint, targetHeight: number) {
    this.#baseCheckpoint = ancestor
    this.#importedHeight = ancestor.height
    this.#targetHeight = targetHeight
  }

  /** The expected size of the next blocks. */
  get blockBytes(): number {
    return this.#measuredBlockBytes ?? ASSUMED_BLOCK_BYTES
  }

  /** Whether no block has been received yet. */
  get isBlockSizeAssumed(): boolean {
    return this.#measuredBlockBytes === undefined
  }

  /** The height up to which the branch has been imported. */
  get importedHeight(): number {
    return this.#importedHeight
  }

  /** The last height of the last task. */
  get plannedHeight(): number {
    return this.#tasks.at(-1)?.lastHeight ?? this.#baseCheckpoint.height
  }

  /** The lowest height that is neither imported nor buffered. */
  get nextNeededHeight(): number {
    return this.findFirstMissing(this.#importedHeight + 1)
  }

  /** The first height that cannot be requested without more hashes. */
  get firstUnhashedHeight(): number {
    return this.#tasks.find(task => !this.#isFetchable(task))?.firstHeight ?? this.plannedHeight + 1
  }

  get #hasLargeBlocks(): boolean {
    return this.blockBytes * CHECKPOINT_INTERVAL > MAX_UNSPLIT_TASK_BYTES
  }

  getTask(height: number): DownloadTask | undefined {
    if (height <= this.#baseCheckpoint.height || height > this.plannedHeight) return undefined
    return this.#tasks[
      (roundUpToCheckpoint(height) - roundUpToCheckpoint(this.#baseCheckpoint.height + 1)) / CHECKPOINT_INTERVAL
    ]
  }

  getHash(height: number): Uint8Array | undefined {
    return height === this.#baseCheckpoint.height ? this.#baseCheckpoint.hash : this.getTask(height)?.getHash(height)
  }

  /** Returns the last height of the task that starts at `firstHeight`, whether or not it exists yet. */
  getTaskEnd(firstHeight: number): number {
    return Math.min(roundUpToCheckpoint(firstHeight), this.#targetHeight)
  }

  findFirstMissing(fromHeight: number): number {
    const startHeight = Math.max(fromHeight, this.#importedHeight + 1)
    for (let task = this.getTask(startHeight); task !== undefined; task = this.getTask(task.lastHeight + 1)) {
      const missingHeight = task.findFirstMissing(startHeight)
      if (missingHeight !== undefined) return missingHeight
    }
    return Math.max(startHeight, this.plannedHeight + 1)
  }

  /** Returns the size of the buffered blocks below `height`. */
  getBytesBelow(height: number): number {
    return this.#tasks.reduce((sum, task) => sum + task.getBytesBelow(height), 0)
  }

  /**
   * Returns the heights whose hashes are needed next, for whole tasks up to `maxHeight`. The first hash is already
   * known, and ties the reply to the branch.
   */
  getCheckpointHeights(maxHeight: number, maxCount: number): number[] {
    const heights = [this.firstUnhashedHeight - 1]
    for (
      let firstHeight = heights[0]! + 1;
      firstHeight <= this.#targetHeight && heights.length < maxCount;
      firstHeight = heights.at(-1)! + 1
    ) {
      const lastHeight = this.getTaskEnd(firstHeight)
      if (lastHeight > maxHeight) break
      const needsAllHashes = this.#hasLargeBlocks || this.getTask(firstHeight)?.isTooLarge === true
      for (let height = needsAllHashes ? firstHeight : lastHeight; height <= lastHeight; height++) heights.push(height)
    }
    return heights
  }

  /**
   * Adds the reply to `getCheckpointHeights`. Stops at the first height where `supplier` is not on the branch, and
   * returns it.
   */
  addCheckpoints(heights: number[], hashes: Uint8Array[], supplier: string): number | undefined {
    let startIndex = 1
    for (const [index, height] of heights.entries()) {
      const hash = hashes[index]!
      if (hash.byteLength === 0 || !equalBytes(hash, this.getHash(height) ?? hash)) return height
      if (index === 0 || height !== this.getTaskEnd(height)) continue
      const taskHashes = hashes.slice(startIndex, index + 1)
      const task = this.getTask(height)
      if (height > this.plannedHeight)
        this.#tasks.push(new DownloadTask(this.plannedHeight + 1, height, taskHashes, supplier))
      else if (task?.hasAllHashes === false && taskHashes.length === task.length)
        task.setAllHashes(taskHashes, supplier)
      startIndex = index + 1
    }
    return undefined
  }

  /**
   * Returns the `ends` for a request of about `bytes`, covering missing blocks from `fromHeight` up to at most
   * `maxHeight`.
   */
  getRangeEnds(fromHeight: number, maxHeight: number, bytes: number): Checkpoint[] {
    const ends: Checkpoint[] = []
    const maxBlockCount = Math.min(bytes / this.blockBytes, MAX_ITEMS)
    for (let nextHeight = fromHeight; ends.length < MAX_ENDS;) {
      const task = this.getTask(nextHeight)
      if (
        task === undefined ||
        task.has(nextHeight) ||
        !this.#isFetchable(task) ||
        this.getHash(nextHeight - 1) === undefined
      )
        break
      const height = task.hasAllHashes ? nextHeight : task.lastHeight
      if (height > maxHeight || (ends.length > 0 && height - fromHeight + 1 > maxBlockCount)) break
      ends.push({ height, hash: task.getHash(height)! })
      nextHeight = height + 1
    }
    return ends
  }

  /**
   * Buffers linked blocks that end in one of the branch's hashes. If they contradict another hash, the checkpoints are
   * inconsistent, and it returns the task whose supplier is at fault.
   */
  addBlocks(fromHeight: number, blocks: Uint8Array[], links: BlockLink[], sender: string): DownloadTask | undefined {
    const averageBytes = Math.max(sumByteLengths(blocks) / blocks.length, 1)
    // An underestimate overruns the buffer, while an overestimate only shrinks requests, so the estimate rises
    // immediately.
    this.#measuredBlockBytes = Math.max(averageBytes, ((this.#measuredBlockBytes ?? 0) + averageBytes) / 2)

    // Verifies downwards from the requested hash, as each block authenticates its parent.
    for (let index = links.length - 1; index >= 0 && fromHeight + index > this.#importedHeight; index--) {
      const knownHash = this.getHash(fromHeight + index - 1)
      if (knownHash !== undefined && !equalBytes(knownHash, links[index]!.parent))
        return this.getTask(fromHeight + index)
    }
    for (let index = Math.max(this.#importedHeight + 1 - fromHeight, 0); index < blocks.length;) {
      const task = this.getTask(fromHeight + index)!
      if (!task.hasAllHashes) task.setAllHashes(links.slice(index, index + task.length).map(link => link.hash))
      for (; index < blocks.length && fromHeight + index <= task.lastHeight; index++) {
        task.addBlock(fromHeight + index, { block: blocks[index]!, link: links[index]!, sender })
      }
    }
    return undefined
  }

  /** Discards the highest blocks above `retainedHeight` until the buffer is within `maxBytes`. */
  shrinkToLimit(maxBytes: number, retainedHeight: number): void {
    let excessBytes = this.getBytesBelow(Infinity) - maxBytes
    for (
      let task = this.#tasks.at(-1);
      task !== undefined && excessBytes > 0;
      task = this.getTask(task.firstHeight - 1)
    ) {
      for (
        let height = task.lastHeight;
        height >= task.firstHeight && height > retainedHeight && task.bytes > 0 && excessBytes > 0;
        height--
      ) {
        const bufferedBlock = task.getBlock(height)
        if (bufferedBlock === undefined) continue
        excessBytes -= bufferedBlock.block.byteLength
        task.discardBlock(height)
      }
    }
  }

  discardBlocksFrom(sender: string): void {
    for (const task of this.#tasks) {
      for (let height = task.firstHeight; height <= task.lastHeight && task.bytes > 0; height++) {
        if (task.getBlock(height)?.sender === sender) task.discardBlock(height)
      }
    }
  }

  /** Returns the consecutive buffered blocks from `fromHeight`, up to `maxBlocks` or `maxBytes`. */
  getBatch(fromHeight: number, maxBlocks: number, maxBytes: number): ImportBatch {
    const batch: ImportBatch = { from: fromHeight, blocks: [], links: [], senders: [] }
    for (let height = fromHeight, bytes = 0; batch.blocks.length < maxBlocks && bytes < maxBytes; height++) {
      const bufferedBlock = this.getTask(height)?.getBlock(height)
      if (bufferedBlock === undefined) break
      batch.blocks.push(bufferedBlock.block)
      batch.links.push(bufferedBlock.link)
      batch.senders.push(bufferedBlock.sender)
      bytes += bufferedBlock.block.byteLength
    }
    return batch
  }

  /** Frees the next `blockCount` blocks, which the chain has imported. */
  markImported(blockCount: number): void {
    for (let remainingCount = blockCount; remainingCount > 0; remainingCount--) {
      const task = this.#tasks[0]!
      task.releaseBlock(++this.#importedHeight)
      if (this.#importedHeight < task.lastHeight) continue
      this.#baseCheckpoint = { height: task.lastHeight, hash: task.getHash(task.lastHeight)! }
      this.#tasks.shift()
    }
  }

  #isFetchable(task: DownloadTask): boolean {
    return task.hasAllHashes || !(task.isTooLarge || this.#hasLargeBlocks)
  }
}
