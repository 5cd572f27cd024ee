import { allocateUnpooled, allocateZeroed, createView, digestSha256, readLatin1, writeHex } from '#platform'
import { ChainmeshError } from './errors.js'
import { SlabAllocator } from './slab-allocator.js'
import { printable } from './text.js'

// A seed or an expanded Ed25519 key.
const MAX_SECRET_BYTES = 64

// Hashes and ids are often retained individually, so their slabs are the smallest that still amortise an allocation.
const keyAllocator = createBufferAllocator(512)
const hexAllocator = createBufferAllocator(2048)

export function createBufferAllocator(slabBytes: number): SlabAllocator<Uint8Array> {
  return new SlabAllocator(slabBytes, createView)
}

/** Returns `bytes`, or a copy if retaining `bytes` would keep a buffer of over twice its length alive. */
export function compactBytes(bytes: Uint8Array): Uint8Array {
  return bytes.buffer.byteLength <= 2 * bytes.byteLength ? bytes : new Uint8Array(bytes)
}

/** Encodes bytes as a latin1 string, for use as a `Map` key. Not for display. */
export function keyOf(bytes: Uint8Array): string {
  return readLatin1(bytes)
}

export function fromKey(key: string): Uint8Array {
  const bytes = keyAllocator.allocate(key.length)
  // For the length of an id, a loop is faster than the native call of `write`.
  for (let index = 0; index < key.length; index++) bytes[index] = key.charCodeAt(index)
  return bytes
}

/** The result has a buffer of its own. */
export function concatBytes(parts: readonly Uint8Array[]): Uint8Array {
  const bytes = allocateUnpooled(sumByteLengths(parts))
  let offset = 0
  for (const part of parts) {
    bytes.set(part, offset)
    offset += part.byteLength
  }
  return bytes
}

/** A view of the same memory, for reading and writing numbers. */
export function toDataView(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength)
}

export function sumByteLengths(items: readonly Uint8Array[]): number {
  return items.reduce((sum, item) => sum + item.byteLength, 0)
}

export function sha256(bytes: Uint8Array): Uint8Array {
  return fromKey(digestSha256(bytes))
}

/**
 * Parses hex in either case, with optional `0x` and whitespace. An error names `fieldName` and never quotes `text`,
 * which may be a key.
 */
export function parseHex(text: string, fieldName: string, byteLength?: number): Uint8Array {
  const decodedBytes = decodeHex(text)
  if (decodedBytes !== undefined && (byteLength ?? decodedBytes.byteLength) === decodedBytes.byteLength)
    return decodedBytes

  const digits = text.replace(/\s+/g, '').replace(/^0x/i, '')
  const invalidDigit = /[^0-9a-f]/iu.exec(digits)
  if (invalidDigit !== null) {
    throw new ChainmeshError(
      'BAD_HEX',
      `${fieldName} is not hexadecimal: digit ${invalidDigit.index + 1} is "${printable(invalidDigit[0])}"`
    )
  }
  if (byteLength !== undefined && digits.length !== byteLength * 2) {
    throw new ChainmeshError('BAD_HEX', `${fieldName} must have ${byteLength * 2} hex digits, not ${digits.length}`)
  }
  if (digits.length % 2 !== 0) {
    throw new ChainmeshError('BAD_HEX', `${fieldName} has an odd number of hex digits (${digits.length})`)
  }
  return decodeHex(digits)!
}

/** Returns undefined unless `text` is only pairs of digits. A result that may be a secret gets a buffer of its own. */
function decodeHex(text: string): Uint8Array | undefined {
  const byteLength = text.length >>> 1
  const bytes = byteLength <= MAX_SECRET_BYTES ? allocateZeroed(byteLength) : hexAllocator.allocate(byteLength)
  return writeHex(text, bytes) ? bytes : undefined
}
