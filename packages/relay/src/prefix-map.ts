import { TransientMap } from '@chainmesh/core/internal'
import type { Random } from '@chainmesh/core'

/**
 * A map with integer keys that peers choose. V8 hashes integers without a seed, so keys are multiplied by a secret
 * first.
 */
export class PrefixMap<Value> {
  readonly #values = new TransientMap<number, Value>()
  readonly #hashMultiplier: number

  constructor(random: Random) {
    this.#hashMultiplier = (random() * 2 ** 32) | 1
  }

  get size(): number {
    return this.#values.size
  }

  get(prefix: number): Value | undefined {
    return this.#values.get(Math.imul(prefix, this.#hashMultiplier))
  }

  /** A `value` of `undefined` deletes the entry. */
  set(prefix: number, value: Value | undefined): void {
    if (value === undefined) this.#values.delete(Math.imul(prefix, this.#hashMultiplier))
    else this.#values.set(Math.imul(prefix, this.#hashMultiplier), value)
  }
}
