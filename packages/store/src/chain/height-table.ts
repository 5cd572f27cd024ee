import { Buffer } from 'node:buffer'
import { sumByteLengths } from '@chainmesh/core/internal'
import { copyBytes } from '../copy-bytes.js'
import { estimateStagedBytes } from './staged-table.js'
import type { SharedTableState, StagedTable } from './staged-table.js'

/** Large enough to amortise LMDB's cost per record. It is part of the stored format. */
const GROUP_SIZE = 64

/** Values that average over 4 KiB cost more to copy into a group than to write one by one. */
const MAX_GROUP_BYTES = GROUP_SIZE * 4096

/** A group starts with the offset at which each of its values ends. */
const OFFSET_BYTES = 4
const INDEX_BYTES = GROUP_SIZE * OFFSET_BYTES

/** Large enough for the group records of one block sync batch. */
const SCRATCH_BYTES = 5 * 1024 * 1024

/** One value, or a whole group, as it is stored. */
export interface HeightRecord {
  firstHeight: number
  lastHeight: number
  bytes: Uint8Array
}

/** Notified of each record that is staged for writing or removal. */
export interface RecordObserver {
  add(record: HeightRecord): void
  remove(firstHeight: number): void
}

/**
 * A stack of values by height. LMDB's cost is mostly per record, so small values that fill a whole group of heights in
 * one commit share a record. Any other value has its own record.
 */
export class HeightTable {
  readonly #singleRecords: StagedTable<number, Uint8Array>
  readonly #groups: StagedTable<number, Uint8Array>
  readonly #sharedState: SharedTableState
  readonly #observer: RecordObserver | undefined
  /** Staged values, above the heights in `#singleRecords` and `#groups`. */
  #pushedValues: Uint8Array[] = []
  #firstPushedHeight = 0
  /** Reused by every commit to build its groups. LMDB releases it before the next commit. */
  #scratchBuffer: Buffer | undefined

  constructor(
    singles: StagedTable<number, Uint8Array>,
    groups: StagedTable<number, Uint8Array>,
    sharedState: SharedTableState,
    observer?: RecordObserver
  ) {
    this.#singleRecords = singles
    this.#groups = groups
    this.#sharedState = sharedState
    this.#observer = observer
  }

  getPublishedValue(height: number): Uint8Array | undefined {
    const singleValue = this.#singleRecords.getPublishedValue(height)
    if (singleValue !== undefined) return singleValue
    const groupRecord = this.#groups.borrowPublishedValue(getGroupHeight(height))
    return groupRecord && Buffer.from(getGroupValue(groupRecord, height))
  }

  /** A copy of the record that holds `height`. */
  getPublishedRecord(height: number): HeightRecord | undefined {
    // For records of 128 KiB, this is faster than LMDB's own copy.
    const singleValue = this.#singleRecords.borrowPublishedValue(height)
    if (singleValue !== undefined) return { firstHeight: height, lastHeight: height, bytes: copyBytes(singleValue) }
    const firstHeight = getGroupHeight(height)
    const groupRecord = this.#groups.borrowPublishedValue(firstHeight)
    return groupRecord && { firstHeight, lastHeight: firstHeight + GROUP_SIZE - 1, bytes: copyBytes(groupRecord) }
  }

  /** The values from `height` up, as views of LMDB's buffer. The next read of any table invalidates them. */
  *borrowPublishedFrom(height: number): Generator<Uint8Array> {
    while (true) {
      const groupRecord = this.#groups.borrowPublishedValue(getGroupHeight(height))
      if (groupRecord === undefined) {
        const singleValue = this.#singleRecords.borrowPublishedValue(height++)
        if (singleValue === undefined) return
        yield singleValue
      } else {
        do yield getGroupValue(groupRecord, height++)
        while (height % GROUP_SIZE !== 0)
      }
    }
  }

  /** `height` must be at or below the highest staged height. */
  get(height: number): Uint8Array {
    return this.getPushedValue(height) ?? this.#singleRecords.get(height) ?? this.getPublishedValue(height)!
  }

  getPushedValue(height: number): Uint8Array | undefined {
    return this.#pushedValues[height - this.#firstPushedHeight]
  }

  push(height: number, value: Uint8Array): void {
    if (this.#pushedValues.length === 0) this.#firstPushedHeight = height
    this.#pushedValues.push(value)
    this.#sharedState.stagedBytes += estimateStagedBytes(value)
  }

  pop(height: number): void {
    if (this.#pushedValues.pop() !== undefined) return
    const groupRecord = this.#groups.get(getGroupHeight(height))
    if (groupRecord !== undefined) {
      this.#groups.set(getGroupHeight(height), undefined)
      this.#observer?.remove(getGroupHeight(height))
      for (let lowerHeight = getGroupHeight(height); lowerHeight < height; lowerHeight++)
        this.#singleRecords.set(lowerHeight, getGroupValue(groupRecord, lowerHeight))
    }
    this.#singleRecords.set(height, undefined)
    this.#observer?.remove(height)
  }

  /** Stages a value outside the stack, as after `clear`. */
  setSingle(height: number, value: Uint8Array): void {
    this.#singleRecords.set(height, value)
    this.#observer?.add({ firstHeight: height, lastHeight: height, bytes: value })
  }

  /** Stages the deletion of the oldest values but the genesis's. A group stays until its last height is removed. */
  removeRange(fromHeight: number, endHeight: number): void {
    // `pop` may have split a group that was partly removed.
    for (let height = getGroupHeight(fromHeight); height < endHeight;) {
      const isGroup = height % GROUP_SIZE === 0 && this.#groups.borrowPublishedValue(height) !== undefined
      if (isGroup && height + GROUP_SIZE > endHeight) return
      if (height > 0) {
        ;(isGroup ? this.#groups : this.#singleRecords).set(height, undefined)
        this.#observer?.remove(height)
      }
      height += isGroup ? GROUP_SIZE : 1
    }
  }

  clear(): void {
    this.#singleRecords.clear()
    this.#groups.clear()
  }

  /** Stages the pushed values in `#singleRecords` and `#groups`. Call it before `stageWrites` of those tables. */
  stageWrites(): void {
    let scratchOffset = 0
    for (let index = 0; index < this.#pushedValues.length;) {
      const height = this.#firstPushedHeight + index
      const values = height % GROUP_SIZE === 0 ? this.#pushedValues.slice(index, index + GROUP_SIZE) : []
      const bytes = INDEX_BYTES + sumByteLengths(values)
      if (values.length < GROUP_SIZE || bytes > MAX_GROUP_BYTES) {
        this.setSingle(height, this.#pushedValues[index++]!)
        continue
      }
      this.#scratchBuffer ??= Buffer.allocUnsafe(SCRATCH_BYTES)
      const record =
        scratchOffset + bytes > SCRATCH_BYTES
          ? Buffer.allocUnsafe(bytes)
          : this.#scratchBuffer.subarray(scratchOffset, (scratchOffset += bytes))
      this.#groups.set(height, fillGroup(record, values))
      this.#observer?.add({ firstHeight: height, lastHeight: height + GROUP_SIZE - 1, bytes: record })
      index += GROUP_SIZE
    }
  }

  discardWrites(): void {
    this.#pushedValues = []
  }
}

export function getRecordValue({ firstHeight, lastHeight, bytes }: HeightRecord, height: number): Uint8Array {
  return firstHeight === lastHeight ? bytes : getGroupValue(bytes, height)
}

/** A group's key is its first height. */
function getGroupHeight(height: number): number {
  return height - (height % GROUP_SIZE)
}

function fillGroup(record: Buffer, values: Uint8Array[]): Buffer {
  let endOffset = INDEX_BYTES
  values.forEach((value, index) => {
    record.set(value, endOffset)
    endOffset += value.byteLength
    record.writeUInt32LE(endOffset, index * OFFSET_BYTES)
  })
  return record
}

function getGroupValue(groupRecord: Uint8Array, height: number): Uint8Array {
  const position = (height % GROUP_SIZE) * OFFSET_BYTES
  return groupRecord.subarray(
    position === 0 ? INDEX_BYTES : readOffset(groupRecord, position - OFFSET_BYTES),
    readOffset(groupRecord, position)
  )
}

function readOffset(groupRecord: Uint8Array, position: number): number {
  return (
    groupRecord[position]! |
    (groupRecord[position + 1]! << 8) |
    (groupRecord[position + 2]! << 16) |
    (groupRecord[position + 3]! << 24)
  )
}
