/**
 * A segment is a hash table with linear probing. It maps the hashes of consecutive blocks to their indexes in the
 * segment. The low bits of a key's digest select its slot. A slot is 32 bits, little-endian: the digest's high bits
 * above `index + 1`, or 0 if empty. The constants here are part of the stored format.
 */
import { Buffer } from 'node:buffer'
import { asBuffer } from '@chainmesh/core'
import type { StagedTable } from './staged-table.js'

/** Small enough to rebuild at every opening, and large enough that a long chain has few segments. */
export const SEGMENT_HEIGHTS: number = 2 ** 17

/** The load factor of a full segment is 0.5, so a search ends within a few slots. */
const SLOT_BITS = 18
const SLOT_COUNT = 2 ** SLOT_BITS
const SLOT_MASK = SLOT_COUNT - 1
const SLOT_BYTES = 4

/** LMDB copies a whole record to read any of it, so a segment is stored in small pages. */
const PAGE_BYTES = 512
const PAGE_COUNT = (SLOT_COUNT * SLOT_BYTES) / PAGE_BYTES

/** Hashes every byte of `key`, because some chains' hashes have long runs of zeros. It is part of the stored format. */
export function computeDigest(key: string, seed: number): number {
  let digest = seed
  for (let index = 0; index < key.length; index++) {
    // The golden-ratio multiplier propagates each bit upwards, and the shift mixes the high bits into the low bits.
    digest = Math.imul(digest ^ key.charCodeAt(index), 0x9e3779b1)
    digest ^= digest >>> 15
  }
  return digest
}

/** A segment in memory. */
export class MemorySegment {
  readonly bytes: Buffer

  constructor(bytes: Buffer = Buffer.alloc(SLOT_COUNT * SLOT_BYTES)) {
    this.bytes = bytes
  }

  readSlot(slot: number): number {
    return this.bytes.readInt32LE(getSlotOffset(slot))
  }

  /** Indexes must be added in ascending order. */
  add(digest: number, index: number): void {
    let slot = digest
    while (this.readSlot(slot) !== 0) slot++
    this.bytes.writeInt32LE((digest & ~SLOT_MASK) | (index + 1), getSlotOffset(slot))
  }

  /**
   * Keeps the first `entryCount` indexes. They were inserted first, so their probe sequences contain no cleared slot.
   */
  truncate(entryCount: number): void {
    const slotView = new DataView(this.bytes.buffer, this.bytes.byteOffset)
    for (let offset = 0; offset < SLOT_COUNT * SLOT_BYTES; offset += SLOT_BYTES) {
      if ((slotView.getInt32(offset, true) & SLOT_MASK) > entryCount) slotView.setInt32(offset, 0)
    }
  }
}

/** A segment's pages on disk. Reads return published data, and writes are staged. */
export class StoredSegment {
  readonly #pages: StagedTable<number, Uint8Array>
  readonly #firstPage: number

  constructor(pages: StagedTable<number, Uint8Array>, segmentIndex: number) {
    this.#pages = pages
    this.#firstPage = segmentIndex * PAGE_COUNT
  }

  get exists(): boolean {
    return this.#pages.borrowPublishedValue(this.#firstPage) !== undefined
  }

  readSlot(slot: number): number {
    const offset = getSlotOffset(slot)
    return asBuffer(this.#pages.borrowPublishedValue(this.#firstPage + Math.floor(offset / PAGE_BYTES))!).readInt32LE(
      offset % PAGE_BYTES
    )
  }

  loadIntoMemory(): MemorySegment {
    return new MemorySegment(
      Buffer.concat(
        Array.from({ length: PAGE_COUNT }, (_, page) => this.#pages.getPublishedValue(this.#firstPage + page)!)
      )
    )
  }

  /** A `segment` of `undefined` deletes the pages. */
  set(segment: MemorySegment | undefined): void {
    for (let page = 0; page < PAGE_COUNT; page++) {
      this.#pages.set(this.#firstPage + page, segment?.bytes.subarray(page * PAGE_BYTES, (page + 1) * PAGE_BYTES))
    }
  }
}

/** The indexes whose slots match `digest`. The caller must compare the keys, because digests can collide. */
export function findCandidates(segment: MemorySegment | StoredSegment, digest: number): number[] {
  const indexes: number[] = []
  for (let slot = digest, entry; (entry = segment.readSlot(slot)) !== 0; slot++) {
    if ((entry ^ digest) >>> SLOT_BITS === 0) indexes.push((entry & SLOT_MASK) - 1)
  }
  return indexes
}

function getSlotOffset(slot: number): number {
  return (slot & SLOT_MASK) * SLOT_BYTES
}
