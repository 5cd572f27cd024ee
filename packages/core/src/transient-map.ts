/**
 * A map for entries that are added and deleted at a high rate.
 *
 * V8 resizes a `Map` by linking its table to a new one, and the obsolete table keeps its entries. Once one table is in
 * the old generation, that chain makes every later value survive until a major collection. This class starts a new
 * `Map` whenever it becomes empty, which ends the chain.
 */
export class TransientMap<Key, Value> {
  #entries: Map<Key, Value> | undefined

  get size(): number {
    return this.#entries?.size ?? 0
  }

  get(key: Key): Value | undefined {
    return this.#entries?.get(key)
  }

  has(key: Key): boolean {
    return this.#entries?.has(key) ?? false
  }

  set(key: Key, value: Value): void {
    this.#entries ??= new Map()
    this.#entries.set(key, value)
  }

  getOrInsert(key: Key, value: Value): Value {
    this.#entries ??= new Map()
    return this.#entries.getOrInsert(key, value)
  }

  delete(key: Key): void {
    if (this.#entries?.delete(key) === true && this.#entries.size === 0) this.#entries = undefined
  }
}
