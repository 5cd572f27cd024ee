/**
 * A rateless invertible Bloom lookup table (Yang, Gilad and Alizadeh, 2024). A set is encoded as an infinite sequence
 * of symbols, each the XOR of some of its names and of their checksums. Every name is in symbol 0, and in symbol i with
 * probability 1 / (1 + i / 2). XORing two sets' sequences cancels their intersection. A symbol with one remaining name
 * is recognised by its checksum, and peeling that name from the other symbols reveals more. Decoding needs about 1.4
 * symbols per difference.
 *
 * Symbols have no count field, because the decoder can look up which side a name is from. The generators yield about
 * once per millisecond.
 */
import { mix32 } from '@chainmesh/core/internal'
import { wordsToBytes, hashName, NAME_WORDS, bytesToWords } from './tx-names.js'

export const KEY_BYTES = 8
export const SYMBOL_BYTES = 16
const SYMBOL_WORDS = 4

// The words of a member: its name, its checksum, its seed, and the index of its next symbol.
const [CHECKSUM, SEED, NEXT, MEMBER_WORDS] = [3, 4, 5, 6]
const MAX_SYMBOL_INDEX = 2 ** 31 - 1

const MEMBERS_PER_SLICE = 4096
const SYMBOLS_PER_SLICE = 1024

export type SlicedTask<Result> = Generator<void, Result, void>

function getNextSymbolIndex(symbolIndex: number, checksum: number, seed: number): number {
  // Uses both words: among tens of thousands of differences, two names would collide on one word, and could never be
  // peeled.
  const uniformSample = ((mix32(seed + Math.imul(checksum | 1, symbolIndex)) >>> 0) + 0.5) / 2 ** 32
  return Math.min(MAX_SYMBOL_INDEX, symbolIndex + Math.ceil((symbolIndex + 1.5) * (1 / Math.sqrt(uniformSample) - 1)))
}

function growArray(words: Int32Array, length: number): Int32Array {
  const grownWords = new Int32Array(length)
  grownWords.set(words)
  return grownWords
}

export class SymbolEncoder {
  readonly #checksumKey: number
  readonly #seedKey: number
  #members: Int32Array
  #memberCount: number = 0
  #symbolCount: number = 0

  constructor(key: Uint8Array, expectedSize: number) {
    const words = bytesToWords(key)
    this.#checksumKey = words[0]!
    this.#seedKey = words[1]!
    this.#members = new Int32Array(Math.max(1, expectedSize) * MEMBER_WORDS)
  }

  get size(): number {
    return this.#memberCount
  }

  /** The number of symbols produced so far. */
  get symbolCount(): number {
    return this.#symbolCount
  }

  getChecksum(nameWord0: number, nameWord1: number, nameWord2: number): number {
    return hashName(this.#checksumKey, nameWord0, nameWord1, nameWord2)
  }

  /** Calls `onProducedSymbol` for each symbol that was already produced and that the name maps to. */
  add(nameWord0: number, nameWord1: number, nameWord2: number, onProducedSymbol?: (symbolIndex: number) => void): void {
    const offset = this.#memberCount++ * MEMBER_WORDS
    if (offset === this.#members.length) this.#members = growArray(this.#members, 2 * offset)
    const members = this.#members
    const checksum = this.getChecksum(nameWord0, nameWord1, nameWord2)
    const seed = hashName(this.#seedKey, nameWord0, nameWord1, nameWord2)
    let nextIndex = 0
    for (; nextIndex < this.#symbolCount; nextIndex = getNextSymbolIndex(nextIndex, checksum, seed))
      onProducedSymbol?.(nextIndex)
    members[offset] = nameWord0
    members[offset + 1] = nameWord1
    members[offset + 2] = nameWord2
    members[offset + CHECKSUM] = checksum
    members[offset + SEED] = seed
    members[offset + NEXT] = nextIndex
  }

  /** Produces the next symbols, up to `totalCount` in total. */
  *produceSymbols(totalCount: number): SlicedTask<Int32Array> {
    const symbols = new Int32Array((totalCount - this.#symbolCount) * SYMBOL_WORDS)
    for (let startIndex = 0; startIndex < this.#memberCount; startIndex += MEMBERS_PER_SLICE) {
      if (startIndex > 0) yield
      this.#accumulateMembers(
        startIndex,
        Math.min(this.#memberCount, startIndex + MEMBERS_PER_SLICE),
        symbols,
        totalCount
      )
    }
    this.#symbolCount = totalCount
    return symbols
  }

  #accumulateMembers(startIndex: number, endIndex: number, symbols: Int32Array, totalCount: number): void {
    const members = this.#members
    const firstIndex = this.#symbolCount
    for (let offset = startIndex * MEMBER_WORDS; offset < endIndex * MEMBER_WORDS; offset += MEMBER_WORDS) {
      let nextIndex = members[offset + NEXT]!
      for (
        ;
        nextIndex < totalCount;
        nextIndex = getNextSymbolIndex(nextIndex, members[offset + CHECKSUM]!, members[offset + SEED]!)
      ) {
        const cellOffset = (nextIndex - firstIndex) * SYMBOL_WORDS
        symbols[cellOffset]! ^= members[offset]!
        symbols[cellOffset + 1]! ^= members[offset + 1]!
        symbols[cellOffset + 2]! ^= members[offset + 2]!
        symbols[cellOffset + CHECKSUM]! ^= members[offset + CHECKSUM]!
      }
      members[offset + NEXT] = nextIndex
    }
  }
}

export class SymbolDecoder {
  /** Encodes the local set and each recovered difference, so that both cancel in later symbols. */
  readonly #encoder: SymbolEncoder
  readonly #differenceWords: number[] = []
  #symbols: Int32Array = new Int32Array(0)

  /** Takes ownership of `localEncoder`, which must not have produced any symbols. */
  constructor(localEncoder: SymbolEncoder) {
    this.#encoder = localEncoder
  }

  /** Adds the peer's next symbols. Returns the symmetric difference if decoding is complete. */
  *addSymbols(bytes: Uint8Array): SlicedTask<Uint8Array | undefined> {
    const firstSymbolIndex = this.#encoder.symbolCount
    const totalCount = firstSymbolIndex + bytes.length / SYMBOL_BYTES
    const localSymbols = yield* this.#encoder.produceSymbols(totalCount)
    this.#symbols = growArray(this.#symbols, totalCount * SYMBOL_WORDS)
    const remoteSymbols = bytesToWords(bytes)
    for (let offset = 0; offset < remoteSymbols.length; offset++)
      this.#symbols[firstSymbolIndex * SYMBOL_WORDS + offset] = remoteSymbols[offset]! ^ localSymbols[offset]!

    const dirtyIndexes: number[] = []
    for (let symbolIndex = firstSymbolIndex; symbolIndex < totalCount; symbolIndex++) dirtyIndexes.push(symbolIndex)
    for (let visitedCount = 1; dirtyIndexes.length > 0; visitedCount++) {
      this.#peelSymbol(dirtyIndexes.pop()!, dirtyIndexes)
      // Valid symbols yield at most one name each. Forged ones could add and remove the same name indefinitely.
      if (this.#differenceWords.length > totalCount * NAME_WORDS) return undefined
      if (visitedCount % SYMBOLS_PER_SLICE === 0) yield
    }
    return this.#symbols.every(word => word === 0) ? wordsToBytes(this.#differenceWords) : undefined
  }

  #peelSymbol(symbolIndex: number, dirtyIndexes: number[]): void {
    const symbols = this.#symbols
    const offset = symbolIndex * SYMBOL_WORDS
    const nameWord0 = symbols[offset]!
    const nameWord1 = symbols[offset + 1]!
    const nameWord2 = symbols[offset + 2]!
    const checksum = symbols[offset + CHECKSUM]!
    if (
      (nameWord0 | nameWord1 | nameWord2 | checksum) === 0 ||
      checksum !== this.#encoder.getChecksum(nameWord0, nameWord1, nameWord2)
    )
      return
    this.#differenceWords.push(nameWord0, nameWord1, nameWord2)
    this.#encoder.add(nameWord0, nameWord1, nameWord2, otherIndex => {
      const cellOffset = otherIndex * SYMBOL_WORDS
      symbols[cellOffset]! ^= nameWord0
      symbols[cellOffset + 1]! ^= nameWord1
      symbols[cellOffset + 2]! ^= nameWord2
      symbols[cellOffset + CHECKSUM]! ^= checksum
      dirtyIndexes.push(otherIndex)
    })
  }
}
