/**
 * What is known of a transaction that `findTx` does not find. On a chain that has pruned blocks, or started from a
 * snapshot, it may be confirmed below `lowest`.
 *
 * An *epoch* is a run of `head` events that skips no block. Once a transaction's position is known in an epoch, the
 * events keep it current, whatever is pruned. Otherwise only its stored `minHeight` and `confirmedAt` are evidence.
 */
import { equalBytes, toHex } from '@chainmesh/core'
import type { Chain, HeadChange } from '@chainmesh/core'
import type { BlockReference } from './types.js'

export interface TxHistory {
  /** The transaction is in no block below this height. */
  minHeight: number
  confirmedAt: BlockReference | undefined
  /** The epoch in which `confirmedAt` is exact. */
  epoch: number | undefined
}

/** The genesis confirms no entry, so a chain whose `lowest` is at most this hides none. */
export const FIRST_BLOCK_HEIGHT = 1

export class ChainHistory {
  readonly #chain: Chain
  #headHash: Uint8Array | undefined
  #epoch = 0

  constructor(chain: Chain) {
    this.#chain = chain
  }

  get epoch(): number {
    return this.#epoch
  }

  startEpoch(): void {
    this.#epoch++
    this.#headHash = this.#chain.status().hash
  }

  /** Returns true, and starts an epoch, if the head has jumped to a snapshot. */
  recordHeadChange({ head, connected: [firstBlock], disconnected }: HeadChange): boolean {
    const isJump =
      firstBlock !== undefined &&
      disconnected.length === 0 &&
      head.lowest >= firstBlock.height &&
      !equalBytes(firstBlock.parent, this.#headHash!)
    if (isJump) this.#epoch++
    this.#headHash = head.hash
    return isJump
  }

  /** `epoch` and `finalized` must have been read before the transaction's position was. */
  recordPosition(history: TxHistory, confirmedAt: BlockReference | undefined, epoch: number, finalized: number): void {
    history.confirmedAt = confirmedAt
    history.epoch = epoch
    history.minHeight = Math.max(history.minHeight, Math.min(finalized + 1, confirmedAt?.height ?? Infinity))
  }

  /** Returns the chain's `lowest` if the transaction may be confirmed below it. */
  findHidingHeight(history: TxHistory): number | undefined {
    const { lowest } = this.#chain.status()
    if (lowest <= history.minHeight) return undefined
    return this.#isCurrent(history) && (history.confirmedAt?.height ?? Infinity) >= lowest ? undefined : lowest
  }

  /** Whether the pruned block `history.confirmedAt` is on the best branch, or `undefined` if that cannot be known. */
  async isOnBestBranch(history: TxHistory, { height, hash }: BlockReference): Promise<boolean | undefined> {
    if (this.#isCurrent(history)) return true
    const currentHash = await this.#chain.hashAt(height)
    return currentHash && toHex(currentHash) === hash
  }

  /** A chain may change its head before it emits the event. */
  #isCurrent({ epoch }: TxHistory): boolean {
    return epoch === this.#epoch && equalBytes(this.#chain.status().hash, this.#headHash!)
  }
}
