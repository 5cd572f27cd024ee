import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { keyOf } from '@chainmesh/core'
import { guardListener } from '@chainmesh/core/internal'
import { VersionedIdSet } from './versioned-id-set.js'
import type { AddedTx, Mempool, RemovedTx } from '@chainmesh/core'

// Indexing this many ids takes a few milliseconds.
const IDS_PER_SLICE = 4096

/** The ids of any `Mempool`, read once and then kept current by its events, until `close`. */
export class ListingIndex {
  /** Distinguishes its cursors from those of an earlier index, another pool or another process. */
  readonly id: string = crypto.randomUUID()
  ids = new VersionedIdSet()
  readonly #mempool: Mempool
  /** While loading: the ids that the pool's iterator may still yield, although they are gone. */
  #removedKeys: Set<string> | undefined
  #loadPromise: Promise<void> | undefined

  constructor(mempool: Mempool) {
    this.#mempool = mempool
  }

  /** Resolves once `ids` equals the pool. */
  async load(): Promise<void> {
    return (this.#loadPromise ??= this.#readPool())
  }

  close(): void {
    this.#mempool.off('added', this.#onAdded)
    this.#mempool.off('removed', this.#onRemoved)
  }

  async #readPool(): Promise<void> {
    this.#mempool.on('added', this.#onAdded)
    this.#mempool.on('removed', this.#onRemoved)
    // The port does not promise that an iterator survives a change: it may throw, or skip ids. Every id that was read
    // is pooled, so equal sizes prove that none was skipped. Otherwise one uninterrupted pass reads them all.
    const isComplete = await this.#readInSlices().then(
      () => true,
      () => false
    )
    this.#removedKeys = undefined
    if (isComplete && this.ids.size === this.#mempool.size) return
    this.ids = new VersionedIdSet()
    for (const id of this.#mempool.ids()) this.ids.add(keyOf(id))
  }

  async #readInSlices(): Promise<void> {
    const removedKeys = (this.#removedKeys = new Set<string>())
    let readCount = 0
    for (const id of this.#mempool.ids()) {
      const key = keyOf(id)
      if (!removedKeys.has(key)) this.ids.add(key)
      if (++readCount % IDS_PER_SLICE !== 0) continue
      await yieldToEventLoop()
      // An iterator that also yields later additions might otherwise never end.
      if (this.ids.size === this.#mempool.size) return
    }
  }

  readonly #onAdded = guardListener('added', (txs: AddedTx[]) => {
    for (const { id } of txs) this.ids.add(keyOf(id))
  })

  readonly #onRemoved = guardListener('removed', (txs: RemovedTx[]) => {
    for (const { id } of txs) {
      const key = keyOf(id)
      this.ids.delete(key)
      this.#removedKeys?.add(key)
    }
  })
}
