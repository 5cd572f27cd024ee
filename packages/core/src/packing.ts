import * as varint from 'uint8-varint'
import { allocatePooled } from '#platform'
import { decodeFromPeer, protocolViolation } from './errors.js'

/**
 * Concatenates `items`, each prefixed with its varint length, for one protobuf `bytes` field. The result may be a view
 * of a shared slab, unless `allocate` is given.
 */
export function packItems(
  items: readonly Uint8Array[],
  allocate: (byteLength: number) => Uint8Array = allocatePooled
): Uint8Array {
  const packedBytes = allocate(items.reduce((sum, item) => sum + getPackedLength(item), 0))
  let offset = 0
  for (const item of items) {
    varint.encodeUint8Array(item.byteLength, packedBytes, offset)
    offset += varint.encodingLength(item.byteLength)
    packedBytes.set(item, offset)
    offset += item.byteLength
  }
  return packedBytes
}

export function getPackedLength(item: Uint8Array): number {
  return varint.encodingLength(item.byteLength) + item.byteLength
}

/**
 * The inverse of `packItems`. The items are views of `packedBytes`, so copy any that is retained. Throws
 * `PROTOCOL_VIOLATION`.
 */
export function unpackItems(packedBytes: Uint8Array, maxItems: number): Uint8Array[] {
  const items: Uint8Array[] = []
  let offset = 0
  const readLength = (): number => varint.decodeUint8Array(packedBytes, offset)
  while (offset < packedBytes.byteLength) {
    if (items.length === maxItems) throw protocolViolation(`more than ${maxItems} packed items`)
    const length = decodeFromPeer('item length', readLength)
    // This check also prevents `encodingLength` from throwing, as it does above 2^53.
    if (length > packedBytes.byteLength)
      throw protocolViolation(
        `truncated packed item: length ${length} exceeds the field's ${packedBytes.byteLength} bytes`
      )
    offset += varint.encodingLength(length)
    if (packedBytes[offset - 1]! >= 0x80)
      throw protocolViolation(`packed item length ${length} is not a minimal varint`)
    if (!(offset + length <= packedBytes.byteLength))
      throw protocolViolation(`truncated packed item: expected ${length} bytes, got ${packedBytes.byteLength - offset}`)
    items.push(packedBytes.subarray(offset, (offset += length)))
  }
  return items
}
