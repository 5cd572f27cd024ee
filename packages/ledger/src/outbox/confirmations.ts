/**
 * Decides whether a tracked transfer used its own nonce, when `findTx` cannot, as the chain has pruned blocks.
 *
 * The tracker sees every block that the chain connects, and the queue stores the block that confirmed each entry. Only
 * a snapshot or a crash leaves a gap, and a nonce that was used in a gap has an unknown outcome.
 */
import { parseHex, toHex } from '@chainmesh/core'
import { readAccount } from '../rules/accounts.js'
import { decodeTransfer } from '../transfer.js'
import type { Transfer } from '../transfer.js'
import type { BlockReference, BroadcastPayload } from '@chainmesh/broadcast-queue'
import type { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import type { StoreChain } from '@chainmesh/store'

/** The block that confirmed the transfer, `replaced` if another used its nonce, or `unknown`. */
export type NonceOutcome = BlockReference | 'replaced' | 'unknown'

export function isNonceUsed(chain: StoreChain, { from, nonce }: Transfer): boolean {
  return nonce < readAccount(from, chain.state).nonce
}

/** Whether the chain lacks a block that could contain a transfer. */
export function isPruned(chain: StoreChain): boolean {
  return chain.status().lowest > 1
}

/** Whether the head came from a snapshot, as after `chainmesh snapshot import`. */
export function isRestoredHead(chain: StoreChain): boolean {
  const { height, lowest } = chain.status()
  return lowest === height && chain.snapshots!.list().some(snapshot => snapshot.height === height)
}

export class ConfirmationRecord {
  readonly #chain: StoreChain
  readonly #queue: DurableQueue
  /** What is newer than the queue's entry. It applies once the nonce is used. */
  readonly #outcomes = new WeakMap<BroadcastPayload, NonceOutcome>()

  constructor(chain: StoreChain, queue: DurableQueue) {
    this.#chain = chain
    this.#queue = queue
  }

  /** `block` is `undefined` if the block of `txids` was disconnected. */
  recordBlock(txids: string[], block: BlockReference | undefined): void {
    for (const txid of txids) {
      const payload = this.#queue.peek(txid)?.payload
      if (payload !== undefined) this.#outcomes.set(payload, block ?? 'replaced')
    }
  }

  /**
   * Call it after a restart, or a snapshot, which may be on another branch than an entry's block. Returns the
   * unfinished entries that have used nonces and are in no stored block.
   */
  recordGap(isAtSnapshot: boolean): string[] {
    const chain = this.#chain
    if (!isPruned(chain)) return []
    const txids: string[] = []
    for (const { payload, result, confirmedAt } of this.#queue.entries()) {
      if (result.finished || !isNonceUsed(chain, decodeTransfer(payload.tx)!)) continue
      if (chain.findTx(parseHex(payload.txid, 'txid')) !== undefined) continue
      txids.push(payload.txid)
      const isKnown = isAtSnapshot
        ? confirmedAt !== undefined && this.#isOnBestBranch(confirmedAt) === true
        : confirmedAt !== undefined || result.status === 'replaced'
      if (!isKnown) this.#outcomes.set(payload, 'unknown')
    }
    return txids
  }

  /** For a tracked transfer whose nonce is used, and that `findTx` does not find. */
  getOutcome(txid: string): NonceOutcome {
    const entry = this.#queue.peek(txid)
    if (entry === undefined || !isPruned(this.#chain)) return 'replaced'
    const { payload, result, confirmedAt } = entry
    // Release 0.1.0 stored no block, and a failed entry is no longer followed.
    const storedOutcome =
      confirmedAt ?? (result.status === 'confirmed' || result.status === 'failed' ? 'unknown' : 'replaced')
    const outcome = result.finished ? storedOutcome : (this.#outcomes.get(payload) ?? storedOutcome)
    if (typeof outcome === 'string') return outcome
    // The block was disconnected just before a crash, if the chain has another at its height.
    return this.#isOnBestBranch(outcome) !== false && outcome.height < this.#chain.status().lowest
      ? outcome
      : 'replaced'
  }

  /** Returns `undefined` if the chain has no hash at that height. */
  #isOnBestBranch({ height, hash }: BlockReference): boolean | undefined {
    const currentHash = this.#chain.hashAt(height)
    return currentHash && toHex(currentHash) === hash
  }
}
