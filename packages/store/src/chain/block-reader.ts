import { crc32 } from '@node-rs/crc32'
import { keyOf } from '@chainmesh/core'
import { copyBytes } from '../copy-bytes.js'
import { getPositionKey } from './position-record.js'
import { getRecordValue } from './height-table.js'
import type { StatelessVerifier } from '../verify/stateless-verifier.js'
import type { ChainDatabase, SideHeader } from './database.js'
import type { BlockDecoder } from './block-decoder.js'
import type { HeightRecord } from './height-table.js'
import type { TableView } from './staged-table.js'

/** A record, and the heights of its damaged blocks, which must not be returned. */
interface CheckedRecord {
  record: HeightRecord
  damagedHeights: readonly number[]
}

/**
 * Reads stored blocks, and throws `STORE_DAMAGED` for a block that has changed on disk. A block is intact if its record
 * matches its checksum. Otherwise it must match its stored hash and pass `verifyBlock`, which checks the body against
 * the header.
 */
export class BlockReader {
  readonly #db: ChainDatabase
  readonly #decoder: BlockDecoder
  readonly #verifier: StatelessVerifier
  readonly #onDamage: (error: Error) => void
  /**
   * Avoids a checksum for each block when a group is read block by block. Valid while the group's last block has
   * `lastKey`.
   */
  #cachedGroup: { checkedRecord: CheckedRecord; lastKey: string | undefined } | undefined

  constructor(db: ChainDatabase, decoder: BlockDecoder, verifier: StatelessVerifier, onDamage: (error: Error) => void) {
    this.#db = db
    this.#decoder = decoder
    this.#verifier = verifier
    this.#onDamage = onDamage
  }

  /** `height` must be at or below the published head. */
  readPublishedBlock(height: number): Uint8Array {
    const checkedRecord = this.#findCachedGroup(height) ?? this.#readRecord(height)
    const block = this.#getBlock(checkedRecord, height)
    if (block === checkedRecord.record.bytes) return block
    if (checkedRecord !== this.#cachedGroup?.checkedRecord) {
      this.#cachedGroup = { checkedRecord, lastKey: this.#getPublishedKey(checkedRecord.record.lastHeight) }
    }
    // A view would retain its whole group.
    return copyBytes(block)
  }

  /** `height` must be at or below the staged tip. */
  readStagedBlock(height: number): Uint8Array {
    return this.#db.blocks.getPushedValue(height) ?? this.readPublishedBlock(height)
  }

  /** The published blocks from `fromHeight` to `toHeight` inclusive, as views of their records. */
  *readRange(fromHeight: number, toHeight: number): Generator<Uint8Array> {
    for (let height = fromHeight; height <= toHeight;) {
      const checkedRecord = this.#readRecord(height)
      const lastHeight = Math.min(toHeight, checkedRecord.record.lastHeight)
      while (height <= lastHeight) yield this.#getBlock(checkedRecord, height++)
    }
  }

  readSideBlock(key: string, view: TableView): Uint8Array | undefined {
    const header: SideHeader | undefined = this.#db.sideHeaders[view](key)
    if (header === undefined) return undefined
    const [, height, , , checksum] = header
    const block = this.#db.sideBlocks[view](key)
    const isIntact =
      block !== undefined &&
      (checksum === undefined ? this.#verifyWithRules(block, key, height) : checksum === crc32(block))
    return isIntact ? block : this.throwDamageError(`a side block at height ${height} does not match its hash`)
  }

  throwDamageError(damage: string): never {
    const error = this.#db.createDamageError(damage)
    this.#onDamage(error)
    throw error
  }

  #findCachedGroup(height: number): CheckedRecord | undefined {
    if (this.#cachedGroup === undefined) return undefined
    const { checkedRecord, lastKey } = this.#cachedGroup
    const { firstHeight, lastHeight } = checkedRecord.record
    const isCovered = height >= firstHeight && height <= lastHeight
    return isCovered && lastKey !== undefined && lastKey === this.#getPublishedKey(lastHeight)
      ? checkedRecord
      : undefined
  }

  #getPublishedKey(height: number): string | undefined {
    const record = this.#db.positions.getPublishedValue(height)
    return record && getPositionKey(record)
  }

  #getBlock({ record, damagedHeights }: CheckedRecord, height: number): Uint8Array {
    if (damagedHeights.includes(height)) this.throwDamageError(`the block at height ${height} does not match its hash`)
    return getRecordValue(record, height)
  }

  #readRecord(height: number): CheckedRecord {
    const { blocks, checksums } = this.#db
    const record =
      blocks.getPublishedRecord(height) ?? this.throwDamageError(`the block at height ${height} is missing`)
    const isChecksumValid = checksums.verifyRecord(record)
    if (isChecksumValid === true) return { record, damagedHeights: [] }

    const { firstHeight, lastHeight } = record
    const heights = Array.from({ length: lastHeight - firstHeight + 1 }, (_, index) => firstHeight + index)
    const damagedHeights = heights.filter(blockHeight => {
      const key = this.#getPublishedKey(blockHeight)
      return key === undefined || !this.#verifyWithRules(getRecordValue(record, blockHeight), key, blockHeight)
    })
    if (damagedHeights.length > 0) return { record, damagedHeights }
    // The rules do not validate the corrupted bytes, so any block of the record may be damaged.
    if (isChecksumValid === false) return { record, damagedHeights: heights }
    checksums.backfillChecksum(record)
    return { record, damagedHeights }
  }

  #verifyWithRules(block: Uint8Array, key: string, height: number): boolean {
    const link = this.#decoder.decodeLink(block)
    if (link === undefined || keyOf(link.hash) !== key) return false
    return height === 0 || this.#decoder.hashesWholeBlock || !this.#verifier.isRejectedInline(block)
  }
}
