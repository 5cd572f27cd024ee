import { ChainmeshError } from '@chainmesh/core'
import { borrowValue } from '../lmdb/borrowed-read-patch.js'
import type { Database, Transaction } from 'lmdb'

/** The contents of all tables at one commit. */
export interface ReadView {
  transaction: Transaction
}

/** The state that all tables of one database share. */
export interface SharedTableState {
  /** The read transaction of the last published commit, until the database is closed. */
  view: ReadView | undefined
  /** Why there is no `view`, if the disk has failed. */
  failure?: Error | undefined
  /** The approximate memory used by the staged writes. */
  stagedBytes: number
}

/** The method by which a table is read: with `get`, staged writes are visible. */
export type TableView = 'get' | 'getPublishedValue'

export function createChainClosedError(): ChainmeshError<'CHAIN_CLOSED'> {
  return new ChainmeshError('CHAIN_CLOSED', 'the chain is closed')
}

/** The approximate memory overhead of a staged write: a map entry, its key and a small record. */
const STAGED_WRITE_BYTES = 128

export function estimateStagedBytes(value: unknown): number {
  return STAGED_WRITE_BYTES + (value instanceof Uint8Array ? value.byteLength : 0)
}

/**
 * One LMDB table, with writes staged in memory. Only `get`, which the importer uses, returns staged values. String keys
 * are byte strings from `keyOf`.
 */
export class StagedTable<Key extends string | number, Value> {
  /** `undefined`, and treated as empty, if a read-only directory was written before this table existed. */
  #db: Database<Value, Key> | undefined
  readonly #sharedState: SharedTableState
  #stagedWrites = new Map<Key, Value | undefined>()
  #isCleared: boolean = false

  constructor(db: Database<Value, Key> | undefined, sharedState: SharedTableState) {
    this.#db = db
    this.#sharedState = sharedState
  }

  getPublishedValue(key: Key): Value | undefined {
    return this.#db?.get(key, this.#getView())
  }

  /** A raw value as a view of LMDB's buffer. The next read of any table invalidates it. */
  borrowPublishedValue(key: Key): Uint8Array | undefined {
    return this.#db && borrowValue(this.#db, key, this.#getView())
  }

  getPublishedRange(startKey?: Key): Iterable<{ key: Key; value: Value }> {
    return this.#db?.getRange({ start: startKey, ...this.#getView() }) ?? []
  }

  getValueInView(key: Key, { transaction }: ReadView): Value | undefined {
    return this.#db?.get(key, { transaction })
  }

  /** It binds the present LMDB table at once, and may be iterated across commits. */
  getRangeInView({ transaction }: ReadView): Iterable<{ key: Key; value: Value }> {
    return this.#db?.getRange({ start: undefined, transaction }) ?? []
  }

  get(key: Key): Value | undefined {
    return this.#stagedWrites.has(key) || this.#isCleared ? this.#stagedWrites.get(key) : this.getPublishedValue(key)
  }

  /** Stages the deletion of every key. */
  clear(): void {
    this.#stagedWrites = new Map()
    this.#isCleared = true
    this.#sharedState.stagedBytes += STAGED_WRITE_BYTES
  }

  /** Exchanges the LMDB tables. Neither may have staged writes. */
  swapWith(other: StagedTable<Key, Value>): void {
    ;[this.#db, other.#db] = [other.#db, this.#db]
  }

  isStaged(key: Key): boolean {
    return this.#stagedWrites.has(key)
  }

  /** A `value` of `undefined` deletes `key`. */
  set(key: Key, value: Value | undefined): void {
    this.#stagedWrites.set(key, value)
    this.#sharedState.stagedBytes += estimateStagedBytes(value)
  }

  /** Writes to the open LMDB transaction, without staging. */
  putInTransaction(key: Key, value: Value): void {
    this.#db!.putSync(key, value)
  }

  /** Adds the staged writes to the current LMDB batch, whose promise reports the result of all of them. */
  stageWrites(): void {
    if (this.#isCleared) void this.#db!.clearAsync()
    this.#stagedWrites.forEach((value, key) => {
      void (value === undefined ? this.#db!.remove(key) : this.#db!.put(key, value))
    })
  }

  discardWrites(): void {
    // A new map, because after `clear` V8 retains the values of every commit until a full garbage collection.
    this.#stagedWrites = new Map()
    this.#isCleared = false
  }

  #getView(): ReadView {
    if (this.#sharedState.view === undefined) throw this.#sharedState.failure ?? createChainClosedError()
    return this.#sharedState.view
  }
}
