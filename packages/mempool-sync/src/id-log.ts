import { hashName, NAME_WORDS } from './tx-names.js'

export const NOT_REMOVED = Infinity

/**
 * An append-only log of ids, indexed by name. It has a fixed capacity and uses only typed arrays, so an entry needs no
 * allocation and no garbage collection.
 */
export class IdLog {
  readonly names: Int32Array
  /** Increasing sequence numbers, which are preserved when an entry is copied to another log. */
  readonly serials: Float64Array
  readonly removedAt: Float64Array
  readonly addedAt: Float64Array
  /** A tag for the peer that supplied each entry, or 0. */
  readonly suppliers: Int32Array
  readonly origins: Uint8Array
  length: number = 0
  /** Each id is stored as its length in bytes, followed by its words. */
  readonly #ids: Int32Array
  readonly #idStarts: Uint32Array
  /** An open-addressing hash table, at most half full. A slot contains an entry's index plus one. */
  readonly #slots: Int32Array
  readonly #hashKey: number

  /** A secret `hashKey` prevents hash flooding. */
  constructor(capacity: number, idBytes: number, hashKey: number) {
    this.names = new Int32Array(capacity * NAME_WORDS)
    this.serials = new Float64Array(capacity)
    this.removedAt = new Float64Array(capacity)
    this.addedAt = new Float64Array(capacity)
    this.suppliers = new Int32Array(capacity)
    this.origins = new Uint8Array(capacity)
    this.#ids = new Int32Array(capacity * getStoredWordCount(idBytes))
    this.#idStarts = new Uint32Array(capacity + 1)
    this.#slots = new Int32Array(2 ** Math.ceil(Math.log2(2 * capacity + 1)))
    this.#hashKey = hashKey
  }

  hasCapacityFor(id: Uint8Array): boolean {
    return (
      this.length < this.serials.length &&
      this.#idStarts[this.length]! + getStoredWordCount(id.length) <= this.#ids.length
    )
  }

  /** The index of the latest entry whose name has these three words, or -1. */
  find(nameWord0: number, nameWord1: number, nameWord2: number): number {
    return this.#slots[this.#findSlot(nameWord0, nameWord1, nameWord2)]! - 1
  }

  isPooled(entry: number): boolean {
    return entry >= 0 && this.removedAt[entry] === NOT_REMOVED
  }

  /** The first pooled entry at or after `entry`, or the log's capacity if there is none. */
  findNextPooled(entry: number): number {
    while (entry < this.length && !this.isPooled(entry)) entry++
    return entry < this.length ? entry : this.serials.length
  }

  pushName(entry: number, words: number[]): void {
    for (let offset = entry * NAME_WORDS; offset < (entry + 1) * NAME_WORDS; offset++) words.push(this.names[offset]!)
  }

  append(id: Uint8Array, name: Int32Array, serial: number, now: number, origin: number): void {
    const startOffset = this.#idStarts[this.length]!
    this.addedAt[this.length] = now
    this.origins[this.length] = origin
    this.#ids[startOffset] = id.length
    for (let offset = 0; offset < id.length; offset++)
      this.#ids[startOffset + 1 + (offset >> 2)]! |= id[offset]! << (8 * (offset & 3))
    this.#insertEntry(name, 0, serial, NOT_REMOVED, startOffset + getStoredWordCount(id.length))
  }

  copyEntry(source: IdLog, entry: number): void {
    this.addedAt[this.length] = source.addedAt[entry]!
    this.suppliers[this.length] = source.suppliers[entry]!
    this.origins[this.length] = source.origins[entry]!
    let endOffset = this.#idStarts[this.length]!
    for (let offset = source.#idStarts[entry]!; offset < source.#idStarts[entry + 1]!; offset++)
      this.#ids[endOffset++] = source.#ids[offset]!
    this.#insertEntry(source.names, entry * NAME_WORDS, source.serials[entry]!, source.removedAt[entry]!, endOffset)
  }

  getId(entry: number): Uint8Array {
    const startOffset = this.#idStarts[entry]!
    const id = new Uint8Array(this.#ids[startOffset]!)
    for (let offset = 0; offset < id.length; offset++)
      id[offset] = this.#ids[startOffset + 1 + (offset >> 2)]! >> (8 * (offset & 3))
    return id
  }

  /** The first entry whose serial is at least `serial`. */
  findBySerial(serial: number): number {
    let low = 0
    let high = this.length
    while (low < high) {
      const middle = (low + high) >>> 1
      if (this.serials[middle]! < serial) low = middle + 1
      else high = middle
    }
    return low
  }

  #insertEntry(names: Int32Array, offset: number, serial: number, removedAt: number, idEnd: number): void {
    const entry = this.length++
    for (let wordIndex = 0; wordIndex < NAME_WORDS; wordIndex++)
      this.names[entry * NAME_WORDS + wordIndex] = names[offset + wordIndex]!
    this.serials[entry] = serial
    this.removedAt[entry] = removedAt
    this.#idStarts[entry + 1] = idEnd
    this.#slots[this.#findSlot(names[offset]!, names[offset + 1]!, names[offset + 2]!)] = entry + 1
  }

  #findSlot(nameWord0: number, nameWord1: number, nameWord2: number): number {
    const { names } = this
    const mask = this.#slots.length - 1
    for (let slot = hashName(this.#hashKey, nameWord0, nameWord1, nameWord2) & mask; ; slot = (slot + 1) & mask) {
      const offset = (this.#slots[slot]! - 1) * NAME_WORDS
      if (
        offset < 0 ||
        (names[offset] === nameWord0 && names[offset + 1] === nameWord1 && names[offset + 2] === nameWord2)
      )
        return slot
    }
  }
}

function getStoredWordCount(idBytes: number): number {
  return 1 + ((idBytes + 3) >> 2)
}
