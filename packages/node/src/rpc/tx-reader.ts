/** `tx_get`: reads a transaction from the pool, or else from the block that confirmed it. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ChainmeshError, keyOf, printable, toHex } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { getBulkReader } from './bulk-reader.js'
import { createNotFoundError, createPrunedError, findLowest } from './pruning.js'
import type { BulkReader } from './bulk-reader.js'
import type { RequestContext } from './dispatch.js'
import type { TxGetResult } from './messages.js'
import type { Chain, Mempool } from '@chainmesh/core'

// For one request: a few large blocks, so that a batch splits each block once. A larger block is cached alone.
const MAX_CACHED_BLOCK_BYTES = 8 * 1024 * 1024

// Hashing this many transactions takes a few milliseconds.
const TXS_PER_SLICE = 2048

type TxsByKey = Map<string, Uint8Array>

export class TxReader {
  readonly #mempool: Mempool & { isConfirmed?(id: Uint8Array): boolean }
  readonly #chain: Chain | undefined
  readonly #blockCaches = new WeakMap<BulkReader, LRUCache<string, TxsByKey>>()

  constructor(mempool: Mempool, chain: Chain | undefined) {
    this.#mempool = mempool
    this.#chain = chain
  }

  async getTx(id: Uint8Array, context: RequestContext): Promise<TxGetResult> {
    const reader = getBulkReader(context)
    return reader.runRead(async () => {
      // A block may confirm it between the first two lookups, and a reorganisation may return it between the last two.
      const result =
        (await this.#readPooled(id)) ?? (await this.#readConfirmed(id, reader)) ?? (await this.#readPooled(id))
      if (result === undefined) throw this.#createMissingTxError(id)
      reader.countBytes(result.tx.length / 2)
      return result
    })
  }

  #createMissingTxError(id: Uint8Array): ChainmeshError {
    const lowest = findLowest(this.#chain)
    if (lowest !== undefined && this.#mempool.isConfirmed?.(id) === true)
      return createPrunedError('the transaction is confirmed, but its block', lowest)
    return createNotFoundError(`no transaction with id ${printable(toHex(id), 128)}`, lowest)
  }

  async #readPooled(id: Uint8Array): Promise<TxGetResult | undefined> {
    const [tx] = await this.#mempool.get([id])
    return tx && { id: toHex(id), tx: toHex(tx), status: 'pending' }
  }

  async #readConfirmed(id: Uint8Array, reader: BulkReader): Promise<TxGetResult | undefined> {
    const location = await this.#chain?.findTx?.(id)
    if (location === undefined) return undefined
    const { block, height } = location
    const tx = location.tx ?? (await this.#readBlockTxs(block, reader))?.get(keyOf(id))
    if (tx === undefined) {
      const { lowest } = this.#chain!.status()
      if (height < lowest)
        throw createPrunedError(`the transaction is confirmed at height ${height}, but its block`, lowest)
      throw new ChainmeshError(
        'NOT_FOUND',
        `the transaction is confirmed at height ${height}, but the chain cannot read it: findTx gave no tx, and the block is pruned or has no compact form`
      )
    }
    return { id: toHex(id), tx: toHex(tx), status: 'confirmed', block: toHex(block), height }
  }

  async #readBlockTxs(hash: Uint8Array, reader: BulkReader): Promise<TxsByKey | undefined> {
    const cache = this.#blockCaches.getOrInsertComputed(reader, () => new LRUCache({ maxSize: MAX_CACHED_BLOCK_BYTES }))
    const cachedTxs = cache.get(keyOf(hash))
    if (cachedTxs !== undefined) return cachedTxs
    const block = await this.#chain!.get(hash)
    if (block === undefined) return undefined
    reader.countBytes(block.byteLength)
    const { txs = [], txIds } = this.#chain!.compact?.split(block) ?? {}
    const txsByKey: TxsByKey = new Map()
    for (const [index, tx] of txs.entries()) {
      txsByKey.set(keyOf(txIds?.[index] ?? this.#mempool.id(tx)), tx)
      if ((index + 1) % TXS_PER_SLICE === 0) await yieldToEventLoop()
    }
    cache.set(keyOf(hash), txsByKey, { size: Math.min(block.byteLength, MAX_CACHED_BLOCK_BYTES) })
    return txsByKey
  }
}
