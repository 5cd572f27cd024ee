import { SlabAllocator } from '@chainmesh/core/internal'

/**
 * A long-lived entry retains one slab of this size. Node's own pool has larger slabs, which it shares with short-lived
 * buffers.
 */
const SLAB_BYTES = 2048

const allocator = new SlabAllocator(SLAB_BYTES, (buffer, offset, length) => new Uint8Array(buffer, offset, length))

/** Small transactions share a slab, because a separate allocation is a large part of the cost of `enqueue`. */
export function copyTx(tx: Uint8Array): Uint8Array {
  const txCopy = allocator.allocate(tx.byteLength)
  txCopy.set(tx)
  return txCopy
}
