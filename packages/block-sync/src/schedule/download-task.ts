import type { BlockLink } from '@chainmesh/core'

/** Tasks end on multiples of this height, so that checkpoints from different peers align. */
export const CHECKPOINT_INTERVAL = 50

export interface BufferedBlock {
  block: Uint8Array
  link: BlockLink
  sender: string
}

export function roundUpToCheckpoint(height: number): number {
  return Math.ceil(height / CHECKPOINT_INTERVAL) * CHECKPOINT_INTERVAL
}

/**
 * Up to `CHECKPOINT_INTERVAL` consecutive blocks. If only the last hash is known, the task is fetched whole. With all
 * hashes, any part of it can be fetched and verified separately.
 */
export class DownloadTask {
  readonly firstHeight: number
  readonly lastHeight: number
  /** The peer that supplied the hashes, and so claimed that they follow the previous task. */
  supplier: string
  /** Whether a peer has replied `TOO_LARGE` for this task. */
  isTooLarge: boolean = false
  /** The size of the buffered blocks. */
  bytes: number = 0
  #hashes: Uint8Array[]
  readonly #bufferedBlocks: Array<BufferedBlock | undefined> = []
  /** Bit `i` is set once the block at `firstHeight + i` has been received, and stays set after its import. */
  readonly #receivedBitmap = new Uint8Array(Math.ceil(CHECKPOINT_INTERVAL / 8))
  #missingCount: number

  /** `hashes` is the last hash, or all of them. */
  constructor(firstHeight: number, lastHeight: number, hashes: Uint8Array[], supplier: string) {
    this.firstHeight = firstHeight
    this.lastHeight = lastHeight
    this.supplier = supplier
    this.#hashes = hashes
    this.#missingCount = this.length
  }

  get length(): number {
    return this.lastHeight - this.firstHeight + 1
  }

  get hasAllHashes(): boolean {
    return this.#hashes.length === this.length
  }

  getHash(height: number): Uint8Array | undefined {
    const index = this.#hashes.length - 1 - (this.lastHeight - height)
    // A negative index would be looked up as a property name, which is many times slower.
    return index < 0 ? undefined : this.#hashes[index]
  }

  setAllHashes(hashes: Uint8Array[], supplier: string = this.supplier): void {
    this.#hashes = hashes
    this.supplier = supplier
  }

  has(height: number): boolean {
    const index = height - this.firstHeight
    return (this.#receivedBitmap[index >> 3]! & (1 << (index & 7))) !== 0
  }

  findFirstMissing(fromHeight: number): number | undefined {
    if (this.#missingCount === 0) return undefined
    for (let height = Math.max(fromHeight, this.firstHeight); height <= this.lastHeight; height++) {
      if (!this.has(height)) return height
    }
    return undefined
  }

  getBytesBelow(height: number): number {
    if (height > this.lastHeight) return this.bytes
    let bytes = 0
    for (let lowerHeight = this.firstHeight; lowerHeight < height; lowerHeight++)
      bytes += this.getBlock(lowerHeight)?.block.byteLength ?? 0
    return bytes
  }

  getBlock(height: number): BufferedBlock | undefined {
    return this.#bufferedBlocks[height - this.firstHeight]
  }

  /** A duplicate of a received block is ignored. */
  addBlock(height: number, bufferedBlock: BufferedBlock): void {
    if (this.has(height)) return
    this.#flipReceivedBit(height)
    this.#missingCount--
    this.#bufferedBlocks[height - this.firstHeight] = bufferedBlock
    this.bytes += bufferedBlock.block.byteLength
  }

  /** Frees a block that has been imported. */
  releaseBlock(height: number): void {
    this.bytes -= this.getBlock(height)!.block.byteLength
    this.#bufferedBlocks[height - this.firstHeight] = undefined
  }

  /** Frees a block that must be fetched again. */
  discardBlock(height: number): void {
    this.releaseBlock(height)
    this.#flipReceivedBit(height)
    this.#missingCount++
  }

  #flipReceivedBit(height: number): void {
    const index = height - this.firstHeight
    this.#receivedBitmap[index >> 3]! ^= 1 << (index & 7)
  }
}
