import { LABEL_COUNT } from './wire.js'

// Enough for a node with 8 peers to flood every label once, as it does when it joins a network.
const MAX_PUSH_COUNT = 8 * LABEL_COUNT

// The share of `spareCopies` that floods may use in the long run.
const SPARE_COPIES_SHARE = 0.25

/**
 * Limits the floods of a node. The first item of a new label is pushed to all peers, so that it takes the shortest
 * paths, and one race selects every receiver's route. Peers can cause new labels, hence the limit.
 */
export class FloodBudget {
  readonly #refillPerItem: number
  #pushCount: number

  constructor(spareCopies: number) {
    this.#refillPerItem = spareCopies * SPARE_COPIES_SHARE
    this.#pushCount = spareCopies > 0 ? MAX_PUSH_COUNT : 0
  }

  recordItem(): void {
    this.#pushCount = Math.min(MAX_PUSH_COUNT, this.#pushCount + this.#refillPerItem)
  }

  /** Charges a flood to `peerCount` peers, or returns false if that exceeds the budget. */
  tryCharge(peerCount: number): boolean {
    if (peerCount > this.#pushCount) return false
    this.#pushCount -= peerCount
    return true
  }
}
