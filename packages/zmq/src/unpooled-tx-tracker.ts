import { keyOf } from '@chainmesh/core'
import type { AddedTx, HeadChange, Mempool, RemovedTx } from '@chainmesh/core'

/**
 * Finds the transactions that are first seen in a block. It keeps its own copy of the pool's ids, because a pool may
 * remove confirmed transactions either before or after the `head` event.
 */
export class UnpooledTxTracker {
  readonly #mempool: Mempool
  readonly #pooledKeys: Set<string>
  /** Transactions that the pool removed as confirmed, before the corresponding `head` event. */
  readonly #confirmedKeys = new Set<string>()

  constructor(mempool: Mempool) {
    this.#mempool = mempool
    this.#pooledKeys = new Set(Array.from(mempool.ids(), keyOf))
  }

  onAdded(txs: readonly AddedTx[]): void {
    for (const { id } of txs) this.#pooledKeys.add(keyOf(id))
  }

  onRemoved(txs: readonly RemovedTx[]): void {
    for (const { id, cause } of txs) {
      const key = keyOf(id)
      if (this.#pooledKeys.delete(key) && cause === 'confirmed') this.#confirmedKeys.add(key)
    }
  }

  findUnpooledTxs(
    { connected, disconnected }: HeadChange,
    isCoinbase: (tx: Uint8Array, index: number) => boolean
  ): AddedTx[] {
    const disconnectedKeys = new Set(disconnected.flatMap(({ txs }) => txs.map(tx => keyOf(this.#mempool.id(tx)))))
    const unpooledTxs: AddedTx[] = []
    for (const tx of connected.flatMap(({ txs }) => txs.filter((blockTx, index) => !isCoinbase(blockTx, index)))) {
      const id = this.#mempool.id(tx)
      const key = keyOf(id)
      if (!this.#pooledKeys.delete(key) && !this.#confirmedKeys.has(key) && !disconnectedKeys.has(key))
        unpooledTxs.push({ id, tx })
    }
    this.#confirmedKeys.clear()
    return unpooledTxs
  }
}
