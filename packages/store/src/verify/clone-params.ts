import { Buffer } from 'node:buffer'

/**
 * `structuredClone`, except that a view of a slab of Node's buffer pool is copied to a separate allocation. The slab
 * contains unrelated process data, and would be copied in full to every worker.
 */
export function cloneParams(params: unknown): unknown {
  return detachViews(structuredClone(params), new Map())
}

/**
 * Mutates containers in place. `replacements` maps each visited object to its replacement, which preserves cycles and
 * aliases.
 */
function detachViews(value: unknown, replacements: Map<object, object>): unknown {
  if (typeof value !== 'object' || value === null) return value
  if (replacements.has(value)) return replacements.get(value)
  const isPooled =
    value instanceof Uint8Array &&
    value.buffer instanceof ArrayBuffer &&
    value.byteLength < Buffer.poolSize / 2 &&
    value.buffer.byteLength >= Buffer.poolSize
  replacements.set(value, isPooled ? value.slice() : value)
  if (ArrayBuffer.isView(value)) return replacements.get(value)

  const detachItem = (item: unknown): unknown => detachViews(item, replacements)
  if (value instanceof Map) {
    const entries = Array.from(value, entry => entry.map(detachItem))
    value.clear()
    for (const [key, item] of entries) value.set(key, item)
  } else if (value instanceof Set) {
    const items = Array.from(value, detachItem)
    value.clear()
    for (const item of items) value.add(item)
  } else {
    for (const [key, item] of Object.entries(value)) Reflect.set(value, key, detachItem(item))
  }
  return value
}
