/** Sets of objects by key. Most keys have one value, which is stored without a `Set`. */
export class MultiMap<Key, Value extends object> {
  readonly #values = new Map<Key, Value | Set<Value>>()

  has(key: Key): boolean {
    return this.#values.has(key)
  }

  get(key: Key): Iterable<Value> {
    const storedValue = this.#values.get(key)
    if (storedValue === undefined) return []
    return storedValue instanceof Set ? storedValue : [storedValue]
  }

  add(key: Key, value: Value): void {
    const storedValue = this.#values.get(key)
    if (storedValue instanceof Set) storedValue.add(value)
    else this.#values.set(key, storedValue === undefined ? value : new Set([storedValue, value]))
  }

  delete(key: Key, value: Value): void {
    const storedValue = this.#values.get(key)
    if (storedValue === value || (storedValue instanceof Set && storedValue.delete(value) && storedValue.size === 0))
      this.#values.delete(key)
  }
}
