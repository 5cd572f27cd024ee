import { ChainmeshError, fromKey, keyOf, packItems, unpackItems } from '@chainmesh/core'
import { allocatePooled } from '@chainmesh/core/internal'
import { MAX_STATE_KEY_BYTES } from '../state.js'
import type { ConfirmedState, StateWriter } from '../state.js'
import type { StagedTable } from './staged-table.js'

type StateValue = Uint8Array | undefined

function isStateKey(key: Uint8Array): boolean {
  return key.byteLength > 0 && key.byteLength <= MAX_STATE_KEY_BYTES
}

/** Buffers the state writes of one block until the block is accepted. */
export class StateOverlay implements StateWriter {
  readonly writes: Map<string, StateValue> = new Map()
  readonly #readValue: (key: string) => StateValue
  /**
   * Caches values of the underlying state. Most keys are read before they are written, so the undo record needs no
   * second lookup.
   */
  readonly #originalValues = new Map<string, StateValue>()

  #isClosed: boolean = false

  constructor(readValue: (key: string) => StateValue) {
    this.#readValue = readValue
  }

  get(key: Uint8Array): StateValue {
    this.#requireOpen()
    if (!isStateKey(key)) return undefined
    const stringKey = keyOf(key)
    return this.writes.has(stringKey) ? this.writes.get(stringKey) : this.#getOriginalValue(stringKey)
  }

  put(key: Uint8Array, value: Uint8Array): void {
    this.#requireOpen()
    if (!isStateKey(key)) {
      throw new ChainmeshError(
        'BAD_STATE_KEY',
        `a state key must have 1 to ${MAX_STATE_KEY_BYTES} bytes, not ${key.byteLength}`
      )
    }
    const valueCopy = allocatePooled(value.byteLength)
    valueCopy.set(value)
    this.writes.set(keyOf(key), valueCopy)
  }

  delete(key: Uint8Array): void {
    this.#requireOpen()
    if (isStateKey(key)) this.writes.set(keyOf(key), undefined)
  }

  /** A later write would be lost without notice, and a later read would see another block's state. */
  close(): void {
    this.#isClosed = true
  }

  #requireOpen(): void {
    if (this.#isClosed)
      throw new ChainmeshError('BAD_RULES', 'the state was used after the promise of apply had settled')
  }

  /** Encodes the writes that revert this overlay. */
  createUndoRecord(): Uint8Array {
    return encodeWrites(this.writes.keys(), key => this.#getOriginalValue(key))
  }

  #getOriginalValue(key: string): StateValue {
    if (this.#originalValues.has(key)) return this.#originalValues.get(key)
    const value = this.#readValue(key)
    this.#originalValues.set(key, value)
    return value
  }
}

/** An undo or redo record is two packed lists: the keys to delete, then the other keys, each followed by its value. */
export function encodeWrites(keys: Iterable<string>, getValue: (key: string) => StateValue): Uint8Array {
  const deletedKeys: Uint8Array[] = []
  const writtenPairs: Uint8Array[] = []
  for (const key of keys) {
    const value = getValue(key)
    if (value === undefined) deletedKeys.push(fromKey(key))
    else writtenPairs.push(fromKey(key), value)
  }
  return packItems([packItems(deletedKeys), packItems(writtenPairs)])
}

export function decodeWrites(record: Uint8Array): Map<string, StateValue> {
  const [deletedKeys, writtenPairs] = unpackItems(record, 2).map(list => unpackItems(list, Infinity)) as [
    Uint8Array[],
    Uint8Array[]
  ]
  const writes = new Map<string, StateValue>(deletedKeys.map(key => [keyOf(key), undefined]))
  for (let index = 0; index < writtenPairs.length; index += 2)
    writes.set(keyOf(writtenPairs[index]!), writtenPairs[index + 1])
  return writes
}

export function createConfirmedState(table: StagedTable<string, Uint8Array>): ConfirmedState {
  return {
    get: key => (isStateKey(key) ? table.getPublishedValue(keyOf(key)) : undefined),
    draft: () => new StateOverlay(key => table.getPublishedValue(key)),
    *entries(prefix = new Uint8Array()) {
      const startKey = keyOf(prefix)
      for (const { key, value } of table.getPublishedRange(startKey === '' ? undefined : startKey)) {
        if (!key.startsWith(startKey)) return
        yield [fromKey(key), value]
      }
    }
  }
}
