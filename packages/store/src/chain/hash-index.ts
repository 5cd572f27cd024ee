import { findCandidates, computeDigest, MemorySegment, SEGMENT_HEIGHTS, StoredSegment } from './hash-segment.js'
import { getPositionKey } from './position-record.js'
import type { HeightTable } from './height-table.js'
import type { StagedTable } from './staged-table.js'

/**
 * Maps the hashes of the best branch to heights. Hashes are random, so a B-tree would rewrite a page for each block.
 * Instead, each segment of heights has a hash table, which is written once, by the first commit after it is full. Until
 * then it is in memory, and is rebuilt from the position records when the chain is opened.
 */
export class HashIndex {
  readonly #pages: StagedTable<number, Uint8Array>
  readonly #positions: HeightTable
  /** The segments that may not be on disk, by segment index. */
  readonly #memorySegments = new Map<number, MemorySegment>()
  /** The number of published blocks. */
  #publishedCount = 0
  #hashSeed = 0
  /** Below this height only the genesis has a position record. */
  #firstHeight = 0
  #stagedFirstHeight = 0
  #isCleared = false

  /** Staged: the published blocks from `#truncateHeight` up are removed, and `#addedKeys` are appended in order. */
  #truncateHeight = Infinity
  #addedKeys: string[] = []
  /** The indexes of a prefix of `#addedKeys`. Filled lazily by `get`, which blocks that extend the tip do not need. */
  readonly #addedIndexes = new Map<string, number>()

  constructor(pages: StagedTable<number, Uint8Array>, positions: HeightTable) {
    this.#pages = pages
    this.#positions = positions
  }

  /** `seed` is constant and secret, so that a block producer cannot force collisions into one run of slots. */
  load(seed: number, firstHeight: number): void {
    this.#hashSeed = seed
    this.#firstHeight = this.#stagedFirstHeight = firstHeight
    this.#memorySegments.clear()
    this.#publishedCount = getSegmentIndex(firstHeight) * SEGMENT_HEIGHTS
    while (this.#getStoredSegment(getSegmentIndex(this.#publishedCount)).exists) this.#publishedCount += SEGMENT_HEIGHTS
    this.#publishedCount = Math.max(this.#publishedCount, firstHeight)
    for (const record of this.#positions.borrowPublishedFrom(this.#publishedCount))
      this.#appendKey(getPositionKey(record))
  }

  get firstHeight(): number {
    return this.#firstHeight
  }

  getPublishedValue(key: string): number | undefined {
    const digest = computeDigest(key, this.#hashSeed)
    const firstSegment = getSegmentIndex(this.#firstHeight)
    // Most lookups are for recent blocks.
    for (let segmentIndex = getSegmentIndex(this.#publishedCount - 1); segmentIndex >= firstSegment; segmentIndex--) {
      for (const index of findCandidates(
        this.#memorySegments.get(segmentIndex) ?? this.#getStoredSegment(segmentIndex),
        digest
      )) {
        const height = segmentIndex * SEGMENT_HEIGHTS + index
        if (height >= this.#firstHeight && this.#hasKeyAt(height, key)) return height
      }
    }
    return this.#firstHeight > 0 && this.#hasKeyAt(0, key) ? 0 : undefined
  }

  get(key: string): number | undefined {
    for (let index = this.#addedIndexes.size; index < this.#addedKeys.length; index++)
      this.#addedIndexes.set(this.#addedKeys[index]!, index)
    const index = this.#addedIndexes.get(key)
    if (index !== undefined) return Math.min(this.#publishedCount, this.#truncateHeight) + index
    const height = this.getPublishedValue(key)
    return height !== undefined && height < this.#truncateHeight ? height : undefined
  }

  push(key: string): void {
    this.#addedKeys.push(key)
  }

  pop(height: number): void {
    const key = this.#addedKeys.pop()
    if (key === undefined) this.#truncateHeight = height
    else this.#addedIndexes.delete(key)
  }

  /** Stages the removal of the heights below `firstHeight`, but for the genesis. */
  removeBelow(firstHeight: number): void {
    this.#stagedFirstHeight = firstHeight
  }

  /** The commit then rebuilds the index from the position records. */
  clear(): void {
    this.#pages.clear()
    this.#isCleared = true
  }

  /** Stages the changed pages. Call it before `stageWrites` of the page table. */
  stageWrites(): void {
    if (this.#isCleared) return
    const firstMutableSegment = this.#firstMutableSegment
    for (const [segmentIndex, segment] of this.#memorySegments)
      if (segmentIndex < firstMutableSegment) this.#getStoredSegment(segmentIndex).set(segment)
    for (let index = getSegmentIndex(this.#firstHeight); index < getSegmentIndex(this.#stagedFirstHeight); index++)
      this.#getStoredSegment(index).set(undefined)
    if (this.#truncateHeight === Infinity) return
    for (
      let segmentIndex = firstMutableSegment;
      segmentIndex <= getSegmentIndex(this.#publishedCount - 1);
      segmentIndex++
    ) {
      if (this.#getStoredSegment(segmentIndex).exists) this.#getStoredSegment(segmentIndex).set(undefined)
    }
    if (!this.#memorySegments.has(firstMutableSegment))
      this.#memorySegments.set(firstMutableSegment, this.#getStoredSegment(firstMutableSegment).loadIntoMemory())
  }

  /** Applies the staged changes to the in-memory index, after their commit. */
  publishWrites(): void {
    if (this.#isCleared) return this.load(this.#hashSeed, this.#stagedFirstHeight)
    this.#firstHeight = this.#stagedFirstHeight
    const firstMutableSegment = this.#firstMutableSegment
    for (const segmentIndex of this.#memorySegments.keys())
      if (segmentIndex !== firstMutableSegment) this.#memorySegments.delete(segmentIndex)
    if (this.#truncateHeight !== Infinity) {
      this.#memorySegments.get(firstMutableSegment)!.truncate(this.#truncateHeight % SEGMENT_HEIGHTS)
      this.#publishedCount = this.#truncateHeight
    }
    for (const key of this.#addedKeys) this.#appendKey(key)
  }

  discardWrites(): void {
    this.#stagedFirstHeight = this.#firstHeight
    this.#isCleared = false
    this.#truncateHeight = Infinity
    this.#addedKeys = []
    this.#addedIndexes.clear()
  }

  /** The segments below this index are full, and no staged change affects them. */
  get #firstMutableSegment(): number {
    return getSegmentIndex(Math.min(this.#publishedCount, this.#truncateHeight))
  }

  #hasKeyAt(height: number, key: string): boolean {
    return getPositionKey(this.#positions.getPublishedValue(height)!) === key
  }

  #getStoredSegment(segmentIndex: number): StoredSegment {
    return new StoredSegment(this.#pages, segmentIndex)
  }

  #appendKey(key: string): void {
    const segmentIndex = getSegmentIndex(this.#publishedCount)
    const index = this.#publishedCount++ % SEGMENT_HEIGHTS
    if (index === 0 || !this.#memorySegments.has(segmentIndex))
      this.#memorySegments.set(segmentIndex, new MemorySegment())
    this.#memorySegments.get(segmentIndex)!.add(computeDigest(key, this.#hashSeed), index)
  }
}

function getSegmentIndex(height: number): number {
  return Math.floor(height / SEGMENT_HEIGHTS)
}
