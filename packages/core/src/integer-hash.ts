/** A bijective 32-bit integer hash. It is part of the wire format of relay short ids and mempool sync symbols. */
export function mix32(word: number): number {
  word = Math.imul(word ^ (word >>> 16), 0x2c1b3c6d)
  word = Math.imul(word ^ (word >>> 15), 0x297a2d39)
  return word ^ (word >>> 15)
}
