import { equalBytes } from '@chainmesh/core'
import type { Checkpoint } from '../wire.js'

// Each round trip narrows the range by this factor, for about a kilobyte of hashes.
const PROBES_PER_REQUEST = 32

/**
 * Finds the highest block that a peer's branch shares with the local one, in a number of round trips logarithmic in its
 * depth.
 */
export class AncestorSearch {
  readonly #minHeight: number
  /** The highest block known to be shared. */
  #highestShared: Checkpoint | undefined
  /** The upper bound on the height of the common ancestor. */
  #maxHeight: number
  /** Whether the peer returned no hash for `#minHeight`, as a pruned peer may. */
  #isMinHashMissing: boolean = false

  /** `minHeight` is the local finalized height, and `maxHeight` the height of the lower of the two heads. */
  constructor(minHeight: number, maxHeight: number) {
    this.#minHeight = minHeight
    this.#maxHeight = maxHeight
  }

  get ancestor(): Checkpoint | undefined {
    return this.#highestShared?.height === this.#maxHeight ? this.#highestShared : undefined
  }

  /** Whether no block from `#minHeight` up is shared. */
  get isExhausted(): boolean {
    return this.#maxHeight < this.#minHeight
  }

  /** Whether the peer's branch lacks a finalized block. Every branch of the network contains the genesis. */
  get conflictsWithFinality(): boolean {
    return this.isExhausted && this.#minHeight > 0 && !this.#isMinHashMissing
  }

  /** Returns the heights to compare next, in ascending order. */
  getProbeHeights(): number[] {
    if (this.#highestShared !== undefined) {
      const { height } = this.#highestShared
      const heightStep = Math.ceil((this.#maxHeight - height) / PROBES_PER_REQUEST)
      return Array.from(
        { length: Math.floor((this.#maxHeight - height) / heightStep) },
        (_, index) => height + (index + 1) * heightStep
      )
    }
    // Most forks are shallow, so the first probes are spaced exponentially from `#maxHeight` down.
    const heights: number[] = []
    for (let depth = 0; this.#maxHeight - depth > this.#minHeight; depth = Math.max(2 * depth, 1))
      heights.unshift(this.#maxHeight - depth)
    return [this.#minHeight, ...heights]
  }

  narrowRange(heights: number[], remoteHashes: Uint8Array[], localHashes: Uint8Array[]): void {
    const index = localHashes.findLastIndex(
      (hash, hashIndex) => hash.byteLength > 0 && equalBytes(hash, remoteHashes[hashIndex]!)
    )
    if (heights[0] === this.#minHeight) this.#isMinHashMissing = remoteHashes[0]!.byteLength === 0
    if (index >= 0) this.#highestShared = { height: heights[index]!, hash: localHashes[index]! }
    this.#maxHeight = (heights[index + 1] ?? this.#maxHeight + 1) - 1
  }
}
