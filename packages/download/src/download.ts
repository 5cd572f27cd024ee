import type { Random } from '@chainmesh/core'

// The states of a chunk.
const [NEEDED, REQUESTED, RECEIVED] = [0, 1, 2]

// The states of a chunk at one peer. It is requested from a peer only once.
const [UNAVAILABLE, AVAILABLE, USED] = [0, 1, 2]

interface Holder {
  readonly states: Uint8Array
  /** Includes every needed chunk that is available. Other indexes are removed when they are drawn. */
  readonly candidates: number[]
}

/** The chunks of one object: which are still needed, and which peers have them. */
export class Download {
  readonly chunkBytes: number
  /** Groups get equal shares of each peer's window. */
  readonly group: string
  /** Within a group, urgent downloads go first, and then the oldest. */
  isUrgent: boolean = false
  /** While it is set, no chunk is requested. */
  isSuspended: boolean = false
  readonly #states: Uint8Array
  readonly #holders = new Map<string, Holder>()
  #missingCount: number

  constructor(chunkCount: number, chunkBytes: number, group: string) {
    this.chunkBytes = chunkBytes
    this.group = group
    this.#states = new Uint8Array(chunkCount)
    this.#missingCount = chunkCount
  }

  get isComplete(): boolean {
    return this.#missingCount === 0
  }

  addAvailable(peer: string, indexes: Iterable<number>): void {
    const { states, candidates } = this.#holders.getOrInsertComputed(peer, () => ({
      states: new Uint8Array(this.#states.length),
      candidates: []
    }))
    for (const index of indexes) {
      if (states[index] !== UNAVAILABLE) continue
      states[index] = AVAILABLE
      if (this.#states[index] === NEEDED) candidates.push(index)
    }
  }

  /** Lets a chunk be requested from `peer` again, after its response was discarded. */
  restoreAvailable(peer: string, index: number): void {
    this.#holders.get(peer)?.states.fill(UNAVAILABLE, index, index + 1)
    this.addAvailable(peer, [index])
  }

  removePeer(peer: string): void {
    this.#holders.delete(peer)
  }

  /** Draws a needed chunk that `peer` has. The order is random, so that neighbours have different chunks to exchange. */
  takeChunk(peer: string, random: Random): number | undefined {
    const holder = this.#holders.get(peer)
    if (holder === undefined || this.isSuspended) return undefined
    const { states, candidates } = holder
    while (candidates.length > 0) {
      const position = Math.floor(random() * candidates.length)
      const index = candidates[position]!
      candidates[position] = candidates.at(-1)!
      candidates.pop()
      if (this.#states[index] !== NEEDED || states[index] !== AVAILABLE) continue
      this.#states[index] = REQUESTED
      states[index] = USED
      return index
    }
    return undefined
  }

  /** Lets a requested chunk be requested from another peer. */
  releaseChunk(index: number): void {
    if (this.#states[index] !== REQUESTED) return
    this.#states[index] = NEEDED
    for (const { states, candidates } of this.#holders.values()) if (states[index] === AVAILABLE) candidates.push(index)
  }

  /** Returns false for a duplicate. */
  completeChunk(index: number): boolean {
    if (this.#states[index] === RECEIVED) return false
    this.#states[index] = RECEIVED
    this.#missingCount--
    return true
  }
}
