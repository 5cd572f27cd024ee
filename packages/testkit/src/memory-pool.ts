import { ACCEPTED, fromKey, keyOf, KNOWN, sha256 } from '@chainmesh/core'
import { guardListener, toPlainOptions } from '@chainmesh/core/internal'
import { GuardedEmitter } from './guarded-emitter.js'
import { detachFromFrame } from './detach-from-frame.js'
import type { AddedTx, Chain, HeadChange, Mempool, MempoolEvents, RemovedTx, Verdict } from '@chainmesh/core'

export interface MemoryPoolInit {
  /** With this, the pool drops what the chain confirms. */
  chain?: Chain
  /** The pool's only rule. By default it accepts everything. */
  judge?: (tx: Uint8Array, pool: MemoryPool) => Verdict
  /** The keys that a transaction provides. By default, its id. */
  provides?: (tx: Uint8Array, id: Uint8Array) => Uint8Array[]
}

/** A `Mempool` in memory, with no bound. */
export class MemoryPool extends GuardedEmitter<MempoolEvents> implements Mempool {
  readonly #validateTx: NonNullable<MemoryPoolInit['judge']>
  readonly #getProvidedKeys: NonNullable<MemoryPoolInit['provides']>
  readonly #txs = new Map<string, Uint8Array>()

  constructor(init: MemoryPoolInit = {}) {
    super()
    const { chain, judge, provides } = toPlainOptions(init)
    this.#validateTx = judge ?? (() => ACCEPTED)
    this.#getProvidedKeys = provides ?? ((_, id) => [id])
    chain?.on(
      'head',
      guardListener('head', ({ connected }: HeadChange) => {
        this.remove(connected.flatMap(({ txs }) => txs.map(tx => this.id(tx))))
      })
    )
  }

  get size(): number {
    return this.#txs.size
  }

  id(tx: Uint8Array): Uint8Array {
    return sha256(tx)
  }

  has(id: Uint8Array): boolean {
    return this.#txs.has(keyOf(id))
  }

  add(txs: Uint8Array[], ids: Uint8Array[] = txs.map(tx => this.id(tx))): Verdict[] {
    const addedTxs: AddedTx[] = []
    const verdicts = txs.map((tx, index) => {
      const id = ids[index]!
      const key = keyOf(id)
      if (this.#txs.has(key)) return KNOWN
      const verdict = this.#validateTx(tx, this)
      if (verdict.outcome === 'accepted') {
        this.#txs.set(key, detachFromFrame(tx))
        addedTxs.push({ id, tx, provides: this.#getProvidedKeys(tx, id) })
      }
      return verdict
    })
    if (addedTxs.length > 0) this.emit('added', addedTxs)
    return verdicts
  }

  remove(ids: Uint8Array[], cause: RemovedTx['cause'] = 'confirmed'): void {
    const removedTxs = ids.filter(id => this.#txs.delete(keyOf(id))).map(id => ({ id, cause }))
    if (removedTxs.length > 0) this.emit('removed', removedTxs)
  }

  get(ids: Uint8Array[]): Array<Uint8Array | undefined> {
    return ids.map(id => this.#txs.get(keyOf(id)))
  }

  *ids(): Generator<Uint8Array> {
    for (const key of this.#txs.keys()) yield fromKey(key)
  }
}
