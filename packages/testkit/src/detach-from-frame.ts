import { concatPooled } from '@chainmesh/core/internal'

// Node's `Buffer.poolSize`: a copy would retain as much.
const POOL_SLAB_BYTES = 64 * 1024

/** Copies a small view of a large frame, which would retain the frame. Other bytes are shared among simulated nodes. */
export function detachFromFrame(bytes: Uint8Array): Uint8Array {
  if (bytes.buffer.byteLength <= Math.max(POOL_SLAB_BYTES, 2 * bytes.byteLength)) return bytes
  return bytes.constructor === Uint8Array ? bytes.slice() : concatPooled([bytes])
}
