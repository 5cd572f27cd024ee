/**
 * A transaction's name is its id XOR-folded to 12 bytes: too long for a feasible preimage attack, and three 32-bit
 * words to compute with.
 */
import { keyOf } from '@chainmesh/core'
import { allocatePooled, mix32, readLatin1, toDataView, writeLatin1 } from '@chainmesh/core/internal'

export const NAME_WORDS = 3
export const NAME_BYTES = 12

/** A name as a latin1 string, for use as a `Map` key. */
export type TxName = string

export function getTxName(id: Uint8Array): TxName {
  const name = allocatePooled(NAME_BYTES).fill(0)
  for (let offset = 0; offset < id.length; offset++) name[offset % NAME_BYTES]! ^= id[offset]!
  return keyOf(name)
}

export function getNameWord(name: TxName, wordIndex: number): number {
  const offset = 4 * wordIndex
  return (
    name.charCodeAt(offset) |
    (name.charCodeAt(offset + 1) << 8) |
    (name.charCodeAt(offset + 2) << 16) |
    (name.charCodeAt(offset + 3) << 24)
  )
}

export function joinNames(names: readonly TxName[]): Uint8Array {
  const bytes = allocatePooled(names.length * NAME_BYTES)
  writeLatin1(names.join(''), bytes)
  return bytes
}

export function splitNames(bytes: Uint8Array): TxName[] {
  return Array.from({ length: bytes.length / NAME_BYTES }, (_, index) =>
    readLatin1(bytes, index * NAME_BYTES, (index + 1) * NAME_BYTES)
  )
}

export function wordsToBytes(words: ArrayLike<number>): Uint8Array {
  const bytes = allocatePooled(4 * words.length)
  const view = toDataView(bytes)
  for (let offset = 0; offset < words.length; offset++) view.setInt32(4 * offset, words[offset]!, true)
  return bytes
}

export function bytesToWords(bytes: Uint8Array): Int32Array {
  const view = toDataView(bytes)
  const words = new Int32Array(bytes.length / 4)
  for (let offset = 0; offset < words.length; offset++) words[offset] = view.getInt32(4 * offset, true)
  return words
}

/**
 * A keyed hash of a name. It need not be cryptographic: names are already hashes, and are fixed before the key is
 * generated.
 */
export function hashName(key: number, nameWord0: number, nameWord1: number, nameWord2: number): number {
  return mix32(mix32(mix32(key ^ nameWord0) ^ nameWord1) ^ nameWord2)
}
