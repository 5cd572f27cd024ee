/** Malformed and non-contiguous inputs for the rules. */
import { Buffer } from 'node:buffer'

// Far larger than Node's buffer pool, so that a pooled copy is not mistaken for a view.
const FRAME_PADDING_BYTES = 1024 * 1024

// The number of offsets to mutate, spread over an item. Each may cost a signature check.
const MUTATION_COUNT = 16

export function flipByte(bytes: Uint8Array, offset: number, mask: number = 0xff): Uint8Array {
  const copy = Uint8Array.from(bytes)
  copy[offset]! ^= mask
  return copy
}

/** Returns up to `maxCount` distinct offsets, evenly spaced from the first byte to the last. */
export function spreadOffsets({ byteLength }: Uint8Array, maxCount: number): number[] {
  const offsets = Array.from({ length: maxCount }, (_, index) =>
    Math.round((index * (byteLength - 1)) / (maxCount - 1))
  )
  return [...new Set(offsets)]
}

/** Returns constant bytes, and truncated, extended and mutated copies of `sample`. Lax rules may accept some. */
export function createMalformedInputs(sample: Uint8Array): Uint8Array[] {
  return [
    ...[1, 33, sample.byteLength].flatMap(length => [new Uint8Array(length), new Uint8Array(length).fill(0xff)]),
    ...spreadOffsets(sample, MUTATION_COUNT).flatMap(offset => [sample.subarray(0, offset), flipByte(sample, offset)]),
    Buffer.concat([sample, Uint8Array.of(0xff)])
  ]
}

/** The same bytes, as a view into the middle of a large frame. */
export function embedInFrame(bytes: Uint8Array): Uint8Array {
  const frame = new Uint8Array(bytes.byteLength + FRAME_PADDING_BYTES)
  frame.set(bytes, 1)
  return frame.subarray(1, 1 + bytes.byteLength)
}
