import { crc32 } from '@node-rs/crc32'
import { keyOf } from '@chainmesh/core'
import { MultiMap } from '../multi-map.js'
import { RetiredBlocks } from './retired-blocks.js'
import type { BlockPosition } from './position-record.js'
import type { ChainDatabase } from './database.js'
import type { DecodedBlock } from './block-decoder.js'

export interface SideBlock extends BlockPosition {
  parentKey: string
  bytes: number
  /** `setHead` left this heavier descendant of the head, so only an import makes it the head again. */
  isParked: boolean
}

export interface SideLimits {
  maxSideBytes: number
  maxSideBlocks: number
}

/**
 * The blocks outside the best branch: bodies on disk, and the tree in memory. Each parent is a side block or is on the
 * best branch.
 */
export class SideBranches {
  readonly #db: ChainDatabase
  readonly #limits: SideLimits
  readonly #retiredBlocks: RetiredBlocks
  readonly #byKey = new Map<string, SideBlock>()
  readonly #byParent = new MultiMap<string, SideBlock>()
  readonly #byHeight = new MultiMap<number, SideBlock>()
  /** The blocks with no child, oldest first. */
  readonly #tips = new Set<SideBlock>()
  #totalBytes = 0

  constructor(db: ChainDatabase, limits: SideLimits) {
    this.#db = db
    this.#limits = limits
    this.#retiredBlocks = new RetiredBlocks(db)
    for (const {
      key,
      value: [parent, height, hexWeight, bytes, , isParked = false]
    } of db.sideHeaders.getPublishedRange()) {
      this.#indexBlock({ key, parentKey: keyOf(parent), height, weight: BigInt(`0x${hexWeight}`), bytes, isParked })
    }
  }

  get isEmpty(): boolean {
    return this.#byKey.size === 0
  }

  findBlock(key: string): SideBlock | undefined {
    return this.#byKey.get(key)
  }

  /** Only a block that has been on the best branch has a redo record. */
  getRedoRecord({ key }: SideBlock): Uint8Array | undefined {
    return this.#db.sideRedo.get(key)
  }

  /** Heaviest first. Among equal weights a previous head is first, because it was seen first. */
  getTipsHeavierThan(weight: bigint): SideBlock[] {
    const wasConnected = (tip: SideBlock): number => Number(this.getRedoRecord(tip) !== undefined)
    return this.#tips
      .values()
      .filter(tip => tip.weight > weight)
      .toArray()
      .sort((a, b) => Number(b.weight - a.weight) || wasConnected(b) - wasConnected(a))
  }

  /** The side blocks from the best branch up to `key`, in ascending order. Empty if `key` is not a side block. */
  getPathTo(key: string): SideBlock[] {
    const path: SideBlock[] = []
    for (let block = this.findBlock(key); block !== undefined; block = this.findBlock(block.parentKey)) path.push(block)
    return path.reverse()
  }

  add(
    { key, parent, parentKey, block }: DecodedBlock,
    { height, weight }: BlockPosition,
    redoRecord?: Uint8Array
  ): SideBlock {
    const bytes = block.byteLength + (redoRecord?.byteLength ?? 0)
    this.#db.sideBlocks.set(key, block)
    this.#db.sideHeaders.set(key, [parent, height, weight.toString(16), bytes, crc32(block)])
    if (redoRecord !== undefined) this.#db.sideRedo.set(key, redoRecord)
    return this.#indexBlock({ key, parentKey, height, weight, bytes, isParked: false })
  }

  /** Parks the blocks that satisfy `shouldPark`, and no others. */
  setParkedBlocks(shouldPark: (block: SideBlock) => boolean): void {
    for (const block of this.#byKey.values()) {
      if (block.isParked === shouldPark(block)) continue
      block.isParked = !block.isParked
      const [parent, height, hexWeight, bytes, checksum] = this.#db.sideHeaders.get(block.key)!
      this.#db.sideHeaders.set(block.key, [parent, height, hexWeight, bytes, checksum, block.isParked])
    }
  }

  /** Keeps the children of `block`, so it must have none, or must have been connected to the best branch. */
  remove(block: SideBlock): void {
    if (!this.#retiredBlocks.has(block.key)) this.#db.sideBlocks.set(block.key, undefined)
    this.#db.sideHeaders.set(block.key, undefined)
    this.#db.sideRedo.set(block.key, undefined)
    this.#byKey.delete(block.key)
    this.#byParent.delete(block.parentKey, block)
    this.#byHeight.delete(block.height, block)
    this.#tips.delete(block)
    this.#totalBytes -= block.bytes
    const parent = this.findBlock(block.parentKey)
    if (parent !== undefined && !this.#byParent.has(parent.key)) this.#tips.add(parent)
  }

  /** Their hashes are not recorded as invalid, so a valid copy of a mutated block can be imported later. */
  removeWithDescendants(root: SideBlock): void {
    const pendingBlocks = [root]
    for (const block of pendingBlocks) {
      for (const child of this.#byParent.get(block.key)) pendingBlocks.push(child)
      this.#discardBlock(block)
    }
  }

  /** Removes the side blocks at `height`, except `keptKey`, with their descendants. */
  removeConflictsAt(height: number, keptKey?: string): void {
    for (const block of this.#byHeight.get(height)) if (block.key !== keptKey) this.removeWithDescendants(block)
  }

  /** Evicts the least recently extended branches. The last branch is only truncated to fit the limits. */
  enforceLimits(): void {
    while (this.#isOverLimit()) {
      const [oldestTip] = this.#tips
      let block = oldestTip
      while (block !== undefined && this.#tips.has(block) && (this.#tips.size > 1 || this.#isOverLimit())) {
        this.#discardBlock(block)
        block = this.findBlock(block.parentKey)
      }
    }
  }

  #discardBlock(block: SideBlock): void {
    const redoRecord = this.getRedoRecord(block)
    const [, , , , checksum] = this.#db.sideHeaders.get(block.key)!
    // Release 0.1.0 stored no checksum.
    if (redoRecord !== undefined && checksum !== undefined)
      this.#retiredBlocks.add(block.key, block.bytes - redoRecord.byteLength, checksum)
    this.remove(block)
  }

  #isOverLimit(): boolean {
    return this.#totalBytes > this.#limits.maxSideBytes || this.#byKey.size > this.#limits.maxSideBlocks
  }

  #indexBlock(block: SideBlock): SideBlock {
    this.#byKey.set(block.key, block)
    this.#byParent.add(block.parentKey, block)
    this.#byHeight.add(block.height, block)
    this.#totalBytes += block.bytes
    if (!this.#byParent.has(block.key)) this.#tips.add(block)
    const parent = this.findBlock(block.parentKey)
    if (parent !== undefined) this.#tips.delete(parent)
    return block
  }
}
