import { fromKey, keyOf } from '@chainmesh/core'
import { CHECKPOINT_INTERVAL } from '../schedule/download-task.js'
import type { Checkpoint } from '../wire.js'

// About 1 MB of 32-byte hashes. It covers every task's last block for a branch of 800,000 blocks.
const MAX_COMMITMENTS = 16_384

/**
 * Hashes of a branch whose headers have been verified, in bounded memory: its ends, and every height that is a multiple
 * of an interval. The interval grows with the branch, from 1 to `CHECKPOINT_INTERVAL`, and then by doubling.
 */
export class HashCommitments {
  readonly base: Checkpoint
  readonly #maxCount: number
  #tipHeight: number
  #tipKey: string
  #interval: number = 1
  /** Strings, which take a quarter of the memory of arrays, and retain no reply. */
  #keys: string[] = []

  constructor(base: Checkpoint, maxCount: number = MAX_COMMITMENTS) {
    this.base = { height: base.height, hash: base.hash }
    this.#maxCount = maxCount
    this.#tipHeight = base.height
    this.#tipKey = keyOf(base.hash)
  }

  get size(): number {
    return this.#keys.length
  }

  /** Adds the hashes that follow the last one. */
  append(hashes: readonly Uint8Array[]): void {
    for (const hash of hashes) {
      if (++this.#tipHeight % this.#interval === 0) this.#keys.push(keyOf(hash))
      if (this.#keys.length > this.#maxCount) this.#growInterval()
    }
    if (hashes.length > 0) this.#tipKey = keyOf(hashes.at(-1)!)
  }

  getHash(height: number): Uint8Array | undefined {
    if (height === this.base.height) return this.base.hash
    if (height === this.#tipHeight) return fromKey(this.#tipKey)
    const key = height % this.#interval === 0 ? this.#keys[height / this.#interval - this.#firstMultiple] : undefined
    return key === undefined ? undefined : fromKey(key)
  }

  /** Returns the lowest commitment at or above `height`, which is at most the tip's. */
  getNextCommitment(height: number): Checkpoint {
    const nextHeight = Math.min(Math.ceil(height / this.#interval) * this.#interval, this.#tipHeight)
    return { height: nextHeight, hash: this.getHash(nextHeight)! }
  }

  get #firstMultiple(): number {
    return Math.floor(this.base.height / this.#interval) + 1
  }

  #growInterval(): void {
    const factor = this.#interval === 1 ? CHECKPOINT_INTERVAL : 2
    const firstMultiple = this.#firstMultiple
    this.#keys = this.#keys.filter((_, index) => (firstMultiple + index) % factor === 0)
    this.#interval *= factor
  }
}
