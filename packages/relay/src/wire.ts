/** The records inside offers and demands, and the limits that both ends of a link enforce. */
import { protocolViolation, unpackItems } from '@chainmesh/core'
import {
  allocatePooled,
  concatPooled,
  decodeFromPeer,
  DEFAULT_MAX_TX_BYTES,
  encodeBytesField,
  toDataView
} from '@chainmesh/core/internal'
import { Demand, Offer } from './pb/relay.js'

export const LABEL_COUNT = 256
export const ROUTES_BYTES: number = LABEL_COUNT / 8

export const SHORT_ID_BYTES = 8
export const LABEL_OFFSET = 8
export const DELAY_OFFSET = 9
export const SIZE_OFFSET = 10
export const ANNOUNCEMENT_BYTES = 10
export const LARGE_ANNOUNCEMENT_BYTES = 14
export const DELAY_STEP_MS = 2

/** The largest delay that a record can state. It also stands for any longer delay. */
export const MAX_DELAY_STEPS = 255

/** Most links carry a push within this time, to which deferred announcements are added without the cost of a frame. */
export const MAX_DEFERRAL_MS = 1000

/** The maximum number of unsettled announcements on a channel, which bounds the receiver's memory. */
export const ANNOUNCEMENT_CREDIT = 16_384

/**
 * No further body is added to an offer with this many body bytes. The cost is per write, and larger writes gain little.
 */
export const OFFER_BODY_BYTES: number = 128 * 1024

/** The maximum number of entries in one field of an offer or a demand. */
export const MAX_ENTRIES = 4096

export const MAX_DEMAND_BYTES: number = MAX_ENTRIES * SHORT_ID_BYTES + 256

/**
 * The largest body that is not a protocol violation. A peer that does not know a lower limit, such as release 0.1.0,
 * may push a body above it, which is refused without a penalty.
 */
export function getMaxBodyBytes(maxItemBytes: number): number {
  return Math.max(maxItemBytes, DEFAULT_MAX_TX_BYTES)
}

export function getMaxOfferBytes(maxItemBytes: number): number {
  // The largest entry of each field with its length prefix, plus one item beyond `OFFER_BODY_BYTES`.
  return getMaxBodyBytes(maxItemBytes) + OFFER_BODY_BYTES + MAX_ENTRIES * 48
}

/** Writes up to `maxCount` fixed-size records, each starting with a short id. */
export class RecordWriter {
  readonly #recordBytes: number
  readonly #maxCount: number
  #buffer: Uint8Array | undefined
  #view: DataView | undefined
  #lastOffset: number

  constructor(recordBytes: number, maxCount: number) {
    this.#recordBytes = recordBytes
    this.#maxCount = maxCount
    this.#lastOffset = -recordBytes
  }

  /** The encoded records, or `undefined` if there are none. */
  get bytes(): Uint8Array | undefined {
    return this.#buffer?.subarray(0, this.#lastOffset + this.#recordBytes)
  }

  add(prefix: number, checksum: number): void {
    this.#buffer ??= allocatePooled(this.#maxCount * this.#recordBytes)
    this.#view ??= toDataView(this.#buffer)
    this.#lastOffset += this.#recordBytes
    this.setWord(0, prefix)
    this.setWord(4, checksum)
  }

  /** `offset` is relative to the last record added. */
  setWord(offset: number, wordValue: number): void {
    this.#view!.setInt32(this.#lastOffset + offset, wordValue, true)
  }

  setByte(offset: number, byte: number): void {
    this.#buffer![this.#lastOffset + offset] = byte
  }
}

/** An offer whose `pushed` and `pulled` are already packed, in any number of views. */
export type PackedOffer = Partial<DecodedOffer>

const [PUSHED_FIELD, LABELS_FIELD, ANNOUNCED_FIELD, PULLED_FIELD] = [2, 3, 4, 6]

/**
 * Copies the common fields only once, and most offers have no others. Garbage collection cost is proportional to the
 * bytes allocated, and the encoder allocates two buffers in each call.
 */
export function encodeOffer({ pushed, labels, announced, pulled, ...rareFields }: PackedOffer): Uint8Array {
  const fields = Object.values(rareFields).some(value => value !== undefined) ? [Offer.encode(rareFields)] : []
  if (pushed !== undefined) fields.push(...encodeBytesField(PUSHED_FIELD, pushed))
  if (labels !== undefined) fields.push(...encodeBytesField(LABELS_FIELD, [labels]))
  if (announced !== undefined) fields.push(...encodeBytesField(ANNOUNCED_FIELD, [announced]))
  if (pulled !== undefined) fields.push(...encodeBytesField(PULLED_FIELD, pulled))
  return concatPooled(fields)
}

export interface DecodedOffer extends Omit<Offer, 'pushed' | 'pulled'> {
  pushed: Uint8Array[]
  pulled: Uint8Array[]
}

export function decodeOffer(frame: Uint8Array): DecodedOffer {
  const offer = decodeFromPeer('offer', () => Offer.decode(frame))
  const pushedBodies = unpackItems(offer.pushed, MAX_ENTRIES)
  if (offer.labels.byteLength !== pushedBodies.length)
    throw protocolViolation(`Offer.labels has ${offer.labels.byteLength} entries, expected ${pushedBodies.length}`)
  requireRecords('Offer.announced', offer.announced, ANNOUNCEMENT_BYTES)
  requireRecords('Offer.announcedLarge', offer.announcedLarge, LARGE_ANNOUNCEMENT_BYTES)
  requireRecords('Offer.missing', offer.missing, SHORT_ID_BYTES)
  return { ...offer, pushed: pushedBodies, pulled: unpackItems(offer.pulled, MAX_ENTRIES) }
}

export const EMPTY_OFFER: DecodedOffer = decodeOffer(new Uint8Array(0))

export function decodeDemand(frame: Uint8Array): Demand {
  const demand = decodeFromPeer('demand', () => Demand.decode(frame))
  if (demand.routes.byteLength !== 0 && demand.routes.byteLength !== ROUTES_BYTES)
    throw protocolViolation(`Demand.routes has ${demand.routes.byteLength} bytes, expected 0 or ${ROUTES_BYTES}`)
  requireRecords('Demand.pulls', demand.pulls, SHORT_ID_BYTES)
  return demand
}

function requireRecords(fieldName: string, { byteLength }: Uint8Array, recordBytes: number): void {
  if (byteLength % recordBytes !== 0)
    throw protocolViolation(`${fieldName} has ${byteLength} bytes, expected a multiple of ${recordBytes}`)
  if (byteLength > MAX_ENTRIES * recordBytes)
    throw protocolViolation(`${fieldName} has ${byteLength / recordBytes} records, above the limit of ${MAX_ENTRIES}`)
}
