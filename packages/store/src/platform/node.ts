/** What the pool needs, and differs between Node and a browser. `browser.ts` has the same exports. */
import { deserialize, serialize } from 'node:v8'
import { fromKey, keyOf } from '@chainmesh/core'

/** Throws for a value that cannot be cloned. */
export function serializeValue(value: unknown): string {
  return keyOf(serialize(value))
}

export function deserializeValue(encoding: string): unknown {
  return deserialize(fromKey(encoding))
}
