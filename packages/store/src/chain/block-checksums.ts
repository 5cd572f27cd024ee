import { crc32 } from '@node-rs/crc32'
import type { HeightRecord, HeightTable } from './height-table.js'
import type { StagedTable } from './staged-table.js'

/** The CRC-32 of a record of blocks, and that of its last block's position record. */
export type RecordChecksum = [record: number, position: number]

/**
 * About 5 MB, buffered until the next commit. Beyond this count, a record is verified with the rules on its next read
 * too.
 */
const MAX_BACKFILLED_CHECKSUMS = 65_536

/**
 * A checksum for each record of the best branch's blocks. It covers every byte, whatever a block's hash covers, and
 * costs an eighth of hashing; `node:zlib` gives the same CRC, but is three times slower. A record may have none, as
 * when release 0.1.0 wrote it.
 */
export class BlockChecksums {
  readonly #table: StagedTable<number, RecordChecksum>
  readonly #positions: HeightTable
  /** Checksums of published records that had none. They are written with the next commit. */
  #backfilledChecksums = new Map<number, RecordChecksum>()

  constructor(table: StagedTable<number, RecordChecksum>, positions: HeightTable) {
    this.#table = table
    this.#positions = positions
  }

  /** Whether a published record matches its checksum, or `undefined` if it has none. */
  verifyRecord(record: HeightRecord): boolean | undefined {
    const checksum =
      this.#backfilledChecksums.get(record.firstHeight) ?? this.#table.getPublishedValue(record.firstHeight)
    if (checksum === undefined) return undefined
    if (checksum[0] === crc32(record.bytes)) return true
    // A release without checksums may have replaced the blocks in a reorganisation, and left the old checksum.
    return checksum[1] === crc32(this.#positions.getPublishedValue(record.lastHeight) ?? '') ? false : undefined
  }

  /** Buffers the checksum of a published record whose blocks have been verified with the rules. */
  backfillChecksum({ firstHeight, lastHeight, bytes }: HeightRecord): void {
    if (this.#backfilledChecksums.size >= MAX_BACKFILLED_CHECKSUMS) return
    this.#backfilledChecksums.set(firstHeight, [crc32(bytes), crc32(this.#positions.getPublishedValue(lastHeight)!)])
  }

  add({ firstHeight, lastHeight, bytes }: HeightRecord): void {
    this.#table.set(firstHeight, [crc32(bytes), crc32(this.#positions.get(lastHeight))])
  }

  remove(firstHeight: number): void {
    this.#table.set(firstHeight, undefined)
  }

  clear(): void {
    this.#table.clear()
    this.discardWrites()
  }

  /** Stages the backfilled checksums. Call it before `stageWrites` of the checksum table. */
  stageWrites(): void {
    for (const [height, checksum] of this.#backfilledChecksums) {
      if (!this.#table.isStaged(height)) this.#table.set(height, checksum)
    }
  }

  discardWrites(): void {
    if (this.#backfilledChecksums.size > 0) this.#backfilledChecksums = new Map()
  }
}
