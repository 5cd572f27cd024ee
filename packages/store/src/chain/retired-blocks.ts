import { crc32 } from '@node-rs/crc32'
import type { ChainDatabase, RetiredRecord } from './database.js'

// Years of ordinary reorganisations, or half a day of the ledger's blocks on the losing side of a partition.
const MAX_RETIRED_BYTES = 256 * 1024 * 1024
const MAX_RETIRED_BLOCKS = 100_000

/**
 * The latest blocks that were on the best branch, and are no longer side blocks, as after finality. An indexer that saw
 * one needs it to undo it. Their bodies stay in the table of side blocks.
 */
export class RetiredBlocks {
  readonly #db: ChainDatabase
  /** Oldest first. It is loaded at the first change, which most runs never make. */
  #records: Map<string, RetiredRecord> | undefined
  #totalBytes: number = 0
  #nextSequence: number = 0

  constructor(db: ChainDatabase) {
    this.#db = db
  }

  has(key: string): boolean {
    return this.#db.retiredRecords.get(key) !== undefined
  }

  add(key: string, byteLength: number, checksum: number): void {
    const records = (this.#records ??= this.#loadRecords())
    if (records.has(key)) return
    const record: RetiredRecord = [this.#nextSequence++, byteLength, checksum]
    records.set(key, record)
    this.#db.retiredRecords.set(key, record)
    this.#totalBytes += byteLength
    if (!this.#isOverLimit()) return
    for (const [oldestKey, [, oldestBytes]] of records) {
      records.delete(oldestKey)
      this.#totalBytes -= oldestBytes
      this.#db.retiredRecords.set(oldestKey, undefined)
      if (this.#db.sideHeaders.get(oldestKey) === undefined) this.#db.sideBlocks.set(oldestKey, undefined)
      if (!this.#isOverLimit()) return
    }
  }

  #isOverLimit(): boolean {
    return this.#totalBytes > MAX_RETIRED_BYTES || this.#records!.size > MAX_RETIRED_BLOCKS
  }

  #loadRecords(): Map<string, RetiredRecord> {
    const entries = [...this.#db.retiredRecords.getPublishedRange()].sort((a, b) => a.value[0] - b.value[0])
    this.#totalBytes = entries.reduce((sum, { value: [, byteLength] }) => sum + byteLength, 0)
    this.#nextSequence = (entries.at(-1)?.value[0] ?? -1) + 1
    return new Map(entries.map(({ key, value }) => [key, value]))
  }
}

/** A damaged block counts as missing, since the chain does not depend on it. */
export function readRetiredBlock(db: ChainDatabase, key: string): Uint8Array | undefined {
  const record = db.retiredRecords.getPublishedValue(key)
  const block = record && db.sideBlocks.getPublishedValue(key)
  return block !== undefined && crc32(block) === record![2] ? block : undefined
}
