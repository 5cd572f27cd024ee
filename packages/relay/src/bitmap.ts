/** Bits are numbered from the least significant. An `index` past the end reads as unset. */
export function hasBit(bitmap: Uint8Array, index: number): boolean {
  return ((bitmap[index >> 3] ?? 0) & (1 << (index & 7))) !== 0
}

export function flipBit(bitmap: Uint8Array, index: number): void {
  bitmap[index >> 3]! ^= 1 << (index & 7)
}

export function toBitmap(flags: readonly boolean[]): Uint8Array {
  const bitmap = new Uint8Array(Math.ceil(flags.length / 8))
  flags.forEach((flag, index) => {
    if (flag) flipBit(bitmap, index)
  })
  return bitmap
}

export function setBit(bitmap: Uint8Array, index: number): void {
  bitmap[index >> 3]! |= 1 << (index & 7)
}

/** Returns the indexes of the set bits, in ascending order. */
export function listSetBits(bitmap: Uint8Array): number[] {
  const indexes: number[] = []
  bitmap.forEach((byte, byteIndex) => {
    for (let bits = byte; bits !== 0; bits &= bits - 1) indexes.push(byteIndex * 8 + 31 - Math.clz32(bits & -bits))
  })
  return indexes
}
