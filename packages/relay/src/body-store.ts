import { packItems } from '@chainmesh/core'
import { allocateUnpooled, getPackedLength } from '@chainmesh/core/internal'
import * as varint from 'uint8-varint'

// Bodies share slabs, except for large bodies, which would leave too many unused bytes at the end of a slab.
const SLAB_BYTES = 64 * 1024
const MAX_SHARED_BODY_BYTES = SLAB_BYTES / 8

export interface Slab {
  /** A 32-bit integer. Ids wrap around, long after their slabs are released. */
  readonly id: number
  readonly bytes: Uint8Array
  usedBytes: number
  bodyCount: number
}

/**
 * The log's bodies, each with a varint length prefix. Records refer to slabs by id, as every major garbage collection
 * would have to visit one reference for each item.
 */
export class BodyStore {
  readonly #slabs = new Map<number, Slab>()
  #lastId: number = 0
  /** The slab that small bodies are appended to. It is retained even without bodies. */
  #sharedSlab: Slab | undefined

  getBytes(slabId: number): Uint8Array {
    return this.#slabs.get(slabId)!.bytes
  }

  /** Copies `body`, and returns the slab whose used bytes now end with it. */
  addBody(body: Uint8Array): Slab {
    const packedBytes = getPackedLength(body)
    const isLarge = packedBytes > MAX_SHARED_BODY_BYTES
    const slab = isLarge ? this.#addSlab(packItems([body], allocateUnpooled)) : this.#getSharedSlab(packedBytes)
    if (!isLarge) {
      varint.encodeUint8Array(body.length, slab.bytes, slab.usedBytes)
      slab.bytes.set(body, slab.usedBytes + packedBytes - body.length)
    }
    slab.usedBytes += packedBytes
    slab.bodyCount++
    return slab
  }

  releaseBody(slabId: number): void {
    const slab = this.#slabs.get(slabId)!
    if (--slab.bodyCount === 0 && slab !== this.#sharedSlab) this.#slabs.delete(slabId)
  }

  #getSharedSlab(requiredBytes: number): Slab {
    const slab = this.#sharedSlab
    if (slab !== undefined && slab.usedBytes + requiredBytes <= SLAB_BYTES) return slab
    if (slab?.bodyCount === 0) this.#slabs.delete(slab.id)
    return (this.#sharedSlab = this.#addSlab(allocateUnpooled(SLAB_BYTES)))
  }

  #addSlab(bytes: Uint8Array): Slab {
    this.#lastId = (this.#lastId + 1) | 0
    const slab = { id: this.#lastId, bytes, usedBytes: 0, bodyCount: 0 }
    this.#slabs.set(slab.id, slab)
    return slab
  }
}
