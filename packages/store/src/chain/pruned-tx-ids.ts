import { Buffer } from 'node:buffer'
import { asBuffer } from '@chainmesh/core'
import type { StagedTable } from './staged-table.js'

/** With a million stored, a new transaction matches one with a probability of 4 in a billion. */
const FINGERPRINT_BYTES = 6

/**
 * Fingerprints of the most recently pruned transactions, so that a pool whose rules have no nonces or inputs still knows
 * them. The table has one record for each step of pruning, under its first height.
 */
export class PrunedTxIds {
  readonly #table: StagedTable<number, Uint8Array>
  readonly #maxCount: number
  readonly #fingerprints = new Set<number>()
  /** The published records, oldest first. */
  readonly #countsByHeight = new Map<number, number>()
  #totalCount: number = 0

  constructor(table: StagedTable<number, Uint8Array>, maxCount: number) {
    this.#table = table
    this.#maxCount = maxCount
    for (const { key, value } of table.getPublishedRange()) this.#addRecord(key, value)
  }

  has(key: string): boolean {
    if (this.#fingerprints.size === 0) return false
    return this.#fingerprints.has(Buffer.from(key.slice(-FINGERPRINT_BYTES), 'latin1').readUIntBE(0, FINGERPRINT_BYTES))
  }

  /** Stages `keys`, and the deletion of the oldest records. Returns a function to call when that commit is published. */
  stageKeys(height: number, keys: readonly string[]): () => void {
    const keptKeys = keys.slice(Math.max(keys.length - this.#maxCount, 0))
    const record = Buffer.from(keptKeys.map(key => key.slice(-FINGERPRINT_BYTES)).join(''), 'latin1')
    if (keptKeys.length > 0) this.#table.set(height, record)
    const deletedRecords = new Map<number, Uint8Array>()
    let totalCount = this.#totalCount + keptKeys.length
    for (const [oldHeight, count] of this.#countsByHeight) {
      if (totalCount - count < this.#maxCount) break
      totalCount -= count
      deletedRecords.set(oldHeight, this.#table.getPublishedValue(oldHeight)!)
      this.#table.set(oldHeight, undefined)
    }
    return () => {
      for (const [oldHeight, oldRecord] of deletedRecords) {
        this.#totalCount -= this.#countsByHeight.get(oldHeight)!
        this.#countsByHeight.delete(oldHeight)
        for (const fingerprint of readFingerprints(oldRecord)) this.#fingerprints.delete(fingerprint)
      }
      if (keptKeys.length > 0) this.#addRecord(height, record)
    }
  }

  #addRecord(height: number, record: Uint8Array): void {
    this.#countsByHeight.set(height, record.byteLength / FINGERPRINT_BYTES)
    this.#totalCount += record.byteLength / FINGERPRINT_BYTES
    for (const fingerprint of readFingerprints(record)) this.#fingerprints.add(fingerprint)
  }
}

function* readFingerprints(record: Uint8Array): Generator<number> {
  const bytes = asBuffer(record)
  for (let offset = 0; offset < bytes.byteLength; offset += FINGERPRINT_BYTES)
    yield bytes.readUIntBE(offset, FINGERPRINT_BYTES)
}
