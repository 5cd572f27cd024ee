import type { PoolEntry } from '../entry.js'
import type { SelectLimits } from '../types.js'

/** Selection stops after this many consecutive candidates are too large, so that it does not scan the whole pool. */
const MAX_SKIPPED_CANDIDATES = 1000

/** The selected transactions, and the capacity that remains. */
export class BlockTemplate {
  readonly txs: Uint8Array[] = []
  readonly #maxCount: number
  #remainingBytes: number
  #remainingSize: number
  #skippedCount: number = 0

  constructor({ maxBytes = Infinity, maxSize = Infinity, maxCount = Infinity }: SelectLimits) {
    this.#maxCount = maxCount
    this.#remainingBytes = maxBytes
    this.#remainingSize = maxSize
  }

  get isFull(): boolean {
    return !(this.txs.length < this.#maxCount) || this.#skippedCount >= MAX_SKIPPED_CANDIDATES
  }

  /** Appends all of `entries` if they fit, and otherwise none. */
  tryAppend(entries: readonly PoolEntry[]): boolean {
    let remainingBytes = this.#remainingBytes
    let remainingSize = this.#remainingSize
    for (const { body, size } of entries) {
      remainingBytes -= body.length
      remainingSize -= size
    }
    if (remainingBytes < 0 || remainingSize < 0 || this.txs.length + entries.length > Math.ceil(this.#maxCount)) {
      this.#skippedCount++
      return false
    }
    for (const entry of entries) this.txs.push(entry.tx)
    this.#remainingBytes = remainingBytes
    this.#remainingSize = remainingSize
    this.#skippedCount = 0
    return true
  }
}
