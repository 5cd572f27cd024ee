/** Bounds on the fields of a received status message. Each check throws `PROTOCOL_VIOLATION`. */
import { protocolViolation } from '@chainmesh/core'

/** Large enough for a 512-bit hash, and for a sum of 256-bit work values. */
export const MAX_HASH_BYTES = 64

export function checkHash(fieldName: string, { byteLength }: Uint8Array): void {
  if (byteLength === 0) throw protocolViolation(`${fieldName} is empty`)
  checkByteLength(fieldName, byteLength, MAX_HASH_BYTES)
}

export function checkByteLength(fieldName: string, byteLength: number, maxBytes: number): void {
  if (byteLength > maxBytes)
    throw protocolViolation(`${fieldName} has ${byteLength} bytes, above the limit of ${maxBytes}`)
}
