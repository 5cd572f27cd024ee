import { getPackedLength } from '@chainmesh/core/internal'
import * as varint from 'uint8-varint'
import { BodyStore } from './body-store.js'
import { computeChecksum } from './relay-item.js'
import type { RelayItem } from './relay-item.js'
import type { Random } from '@chainmesh/core'

/** The retention time, long enough for an announcement on the slowest link and the resulting pull. */
export const RETENTION_MS = 60_000

/** The largest burst of accepted items that every peer can still pull. */
export const MAX_LOG_ITEMS: number = 512 * 1024

/** The serial of an item that is not in the log. */
export const ABSENT = 0

const MIN_CAPACITY = 512

// Resizing rebuilds the index, so a large growth factor makes resizes infrequent.
const GROWTH_FACTOR = 4

// A record fills one cache line: eight 32-bit words, then four 64-bit floats.
const RECORD_WORDS = 16
const [PREFIX, A, B, C, LABEL_AND_FLAGS, OFFSET, SIZE, SLAB] = [0, 1, 2, 3, 4, 5, 6, 7]
const [LABEL_MASK, WAS_PULLED, IS_FLOODED] = [0xff, 0x100, 0x200]
const RECORD_FLOATS = RECORD_WORDS / 2
const [PREVIOUS, ACCEPTED_AT, EARLIEST_ARRIVAL_AT, ITEM_SIZE] = [4, 5, 6, 7]

/**
 * The recently accepted items in order, each identified by a serial number. Every peer's sender has its own cursor into
 * this log, so a slow peer costs no memory. It is a ring buffer of flat records: with one object per item, garbage
 * collection and cache misses took more time than the rest of the relay.
 */
export class ItemLog {
  /** The serial of the oldest stored item. */
  startSerial: number = 1
  /** The serial of the next item. */
  endSerial: number = 1
  readonly #maxBodyBytes: number
  readonly #hashMultiplier: number
  readonly #bodies = new BodyStore()
  #bodyBytes: number = 0
  #lastFoundSerial: number = ABSENT
  #mask: number = MIN_CAPACITY - 1
  #words: Int32Array = new Int32Array(MIN_CAPACITY * RECORD_WORDS)
  #floats: Float64Array = new Float64Array(this.#words.buffer)
  /** The newest serial in each hash bucket. Each record links to the previous one, so eviction needs no unlinking. */
  #buckets: Float64Array = new Float64Array(MIN_CAPACITY)

  constructor(maxBodyBytes: number, random: Random) {
    this.#maxBodyBytes = maxBodyBytes
    this.#hashMultiplier = (random() * 2 ** 32) | 1
  }

  get nextExpiry(): number {
    return this.startSerial === this.endSerial ? Infinity : this.getAcceptedAt(this.startSerial) + RETENTION_MS
  }

  findByShortId(prefix: number, checksum: number, salt: number): number {
    // Items are mostly announced in log order, so the next serial is tried first, which avoids a cache miss.
    const predictedSerial = this.#lastFoundSerial + 1
    const isPredicted =
      predictedSerial >= this.startSerial &&
      predictedSerial < this.endSerial &&
      this.getPrefix(predictedSerial) === prefix &&
      this.getChecksum(predictedSerial, salt) === checksum
    return (this.#lastFoundSerial = isPredicted ? predictedSerial : this.#searchBucket(prefix, checksum, salt))
  }

  #searchBucket(prefix: number, checksum: number, salt: number): number {
    for (
      let serial = this.#buckets[this.#getBucketIndex(prefix)]!;
      serial >= this.startSerial;
      serial = this.#readFloat(serial, PREVIOUS)
    ) {
      if (this.getPrefix(serial) === prefix && this.getChecksum(serial, salt) === checksum) return serial
    }
    return ABSENT
  }

  findSerial({ prefix, idWord0: a, idWord1: b, idWord2: c }: RelayItem): number {
    for (
      let serial = this.#buckets[this.#getBucketIndex(prefix)]!;
      serial >= this.startSerial;
      serial = this.#readFloat(serial, PREVIOUS)
    ) {
      if (
        this.getPrefix(serial) === prefix &&
        this.#readWord(serial, A) === a &&
        this.#readWord(serial, B) === b &&
        this.#readWord(serial, C) === c
      )
        return serial
    }
    return ABSENT
  }

  /** Copies `body`, as a view would retain its whole frame without counting towards the limit. */
  append(item: RelayItem, body: Uint8Array, now: number, itemBytes: number = body.length): number {
    const bodyBytes = body.length
    while (
      this.startSerial < this.endSerial &&
      (this.#bodyBytes + bodyBytes > this.#maxBodyBytes || this.endSerial - this.startSerial === MAX_LOG_ITEMS)
    )
      this.#dropOldest()
    if (this.endSerial - this.startSerial > this.#mask)
      this.#resizeBuffers(Math.min(GROWTH_FACTOR * (this.#mask + 1), MAX_LOG_ITEMS))
    const serial = this.endSerial++
    const slot = serial & this.#mask
    const words = this.#words
    const slab = this.#bodies.addBody(body)
    words[slot * RECORD_WORDS + PREFIX] = item.prefix
    words[slot * RECORD_WORDS + A] = item.idWord0
    words[slot * RECORD_WORDS + B] = item.idWord1
    words[slot * RECORD_WORDS + C] = item.idWord2
    words[slot * RECORD_WORDS + SIZE] = bodyBytes
    words[slot * RECORD_WORDS + OFFSET] = slab.usedBytes - getPackedLength(body)
    words[slot * RECORD_WORDS + SLAB] = slab.id
    words[slot * RECORD_WORDS + LABEL_AND_FLAGS] =
      item.label | (item.wasPulled ? WAS_PULLED : 0) | (item.isFlooded ? IS_FLOODED : 0)
    this.#floats[slot * RECORD_FLOATS + ACCEPTED_AT] = now
    this.#floats[slot * RECORD_FLOATS + EARLIEST_ARRIVAL_AT] = item.earliestArrivalAt
    this.#floats[slot * RECORD_FLOATS + ITEM_SIZE] = itemBytes
    this.#bodyBytes += bodyBytes
    this.#indexRecord(serial)
    return serial
  }

  /** Makes the item unreachable by id and by short id, so that a pull of it gets a `missing` response. */
  invalidate(serial: number): void {
    this.#words[(serial & this.#mask) * RECORD_WORDS + A]! ^= this.#hashMultiplier
  }

  expire(now: number): void {
    while (this.nextExpiry <= now) this.#dropOldest()
    const requiredCapacity = Math.max(MIN_CAPACITY, 2 ** (32 - Math.clz32(this.endSerial - this.startSerial)))
    if (2 * GROWTH_FACTOR * requiredCapacity <= this.#mask + 1) this.#resizeBuffers(requiredCapacity)
  }

  getPrefix(serial: number): number {
    return this.#readWord(serial, PREFIX)
  }
  getLabel(serial: number): number {
    return this.#readWord(serial, LABEL_AND_FLAGS) & LABEL_MASK
  }
  getSize(serial: number): number {
    return this.#readWord(serial, SIZE)
  }
  /** The size of the decoded item, to which limits apply. `getSize` is that of its body on the wire. */
  getItemSize(serial: number): number {
    return this.#readFloat(serial, ITEM_SIZE)
  }
  wasPulled(serial: number): boolean {
    return (this.#readWord(serial, LABEL_AND_FLAGS) & WAS_PULLED) !== 0
  }
  isFlooded(serial: number): boolean {
    return (this.#readWord(serial, LABEL_AND_FLAGS) & IS_FLOODED) !== 0
  }
  getAcceptedAt(serial: number): number {
    return this.#readFloat(serial, ACCEPTED_AT)
  }
  getEarliestArrivalAt(serial: number): number {
    return this.#readFloat(serial, EARLIEST_ARRIVAL_AT)
  }

  setEarliestArrivalAt(serial: number, arrivalAt: number): void {
    this.#floats[(serial & this.#mask) * RECORD_FLOATS + EARLIEST_ARRIVAL_AT] = arrivalAt
  }

  getChecksum(serial: number, salt: number): number {
    return computeChecksum(salt, this.#readWord(serial, A), this.#readWord(serial, B), this.#readWord(serial, C))
  }

  /** Returns the varint-prefixed bodies, with adjacent ones merged into one view. */
  getPackedBodies(serials: readonly number[]): Uint8Array[] {
    const views: Uint8Array[] = []
    for (let index = 0; index < serials.length;) {
      const slabId = this.#readWord(serials[index]!, SLAB)
      const startOffset = this.#readWord(serials[index]!, OFFSET)
      let endOffset = startOffset
      do {
        const bodyBytes = this.getSize(serials[index++]!)
        endOffset += varint.encodingLength(bodyBytes) + bodyBytes
      } while (
        index < serials.length &&
        this.#readWord(serials[index]!, SLAB) === slabId &&
        this.#readWord(serials[index]!, OFFSET) === endOffset
      )
      views.push(this.#bodies.getBytes(slabId).subarray(startOffset, endOffset))
    }
    return views
  }

  #readWord(serial: number, field: number): number {
    return this.#words[(serial & this.#mask) * RECORD_WORDS + field]!
  }

  #readFloat(serial: number, field: number): number {
    return this.#floats[(serial & this.#mask) * RECORD_FLOATS + field]!
  }

  /** Peers choose prefixes, so the hash uses a secret odd multiplier. */
  #getBucketIndex(prefix: number): number {
    return Math.imul(prefix, this.#hashMultiplier) >>> Math.clz32(this.#mask)
  }

  #indexRecord(serial: number): void {
    const bucket = this.#getBucketIndex(this.getPrefix(serial))
    this.#floats[(serial & this.#mask) * RECORD_FLOATS + PREVIOUS] = this.#buckets[bucket]!
    this.#buckets[bucket] = serial
  }

  #dropOldest(): void {
    this.#bodyBytes -= this.getSize(this.startSerial)
    this.#bodies.releaseBody(this.#readWord(this.startSerial++, SLAB))
  }

  #resizeBuffers(capacity: number): void {
    const [words, mask] = [this.#words, this.#mask]
    this.#mask = capacity - 1
    this.#words = new Int32Array(capacity * RECORD_WORDS)
    this.#floats = new Float64Array(this.#words.buffer)
    this.#buckets = new Float64Array(capacity)
    for (let serial = this.startSerial; serial < this.endSerial;) {
      const [sourceSlot, targetSlot] = [serial & mask, serial & this.#mask]
      const runLength = Math.min(this.endSerial - serial, mask + 1 - sourceSlot, capacity - targetSlot)
      this.#words.set(
        words.subarray(sourceSlot * RECORD_WORDS, (sourceSlot + runLength) * RECORD_WORDS),
        targetSlot * RECORD_WORDS
      )
      for (let offset = 0; offset < runLength; offset++) this.#indexRecord(serial++)
    }
  }
}
