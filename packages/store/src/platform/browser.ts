/** The exports of `node.ts`, for a page or a worker. */
import { deserialize, serialize } from '@ungap/structured-clone'

export function serializeValue(value: unknown): string {
  return JSON.stringify(serialize(value))
}

export function deserializeValue(encoding: string): unknown {
  return deserialize(JSON.parse(encoding))
}
