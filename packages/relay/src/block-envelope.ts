/**
 * The body of a block on the wire (the `Parcel` message): the full block, or its shell and its transactions' short ids.
 */
import { packItems, protocolViolation, unpackItems } from '@chainmesh/core'
import {
  allocatePooled,
  concatBytes,
  decodeFromPeer,
  DEFAULT_MAX_BLOCK_BYTES,
  MAX_MANIFEST_SIGNATURE_BYTES,
  toDataView
} from '@chainmesh/core/internal'
import { toBitmap, hasBit } from './bitmap.js'
import { computeChecksum, RelayItem, readInt32LE } from './relay-item.js'
import { Parcel } from './pb/compact.js'
import { PrefixMap } from './prefix-map.js'
import type { Random } from '@chainmesh/core'

/** A block with more transactions is sent in full. This bounds the work that a small envelope can cause. */
export const MAX_TXS: number = 256 * 1024

/** The bytes that an envelope adds to a full block. A compact envelope is used only if it is smaller than the block. */
export const ENVELOPE_OVERHEAD_BYTES = 8

export const ID_BYTES = 32
export const SALT_BYTES = 8
const SHORT_ID_BYTES = 6

export interface SplitBlock {
  id: Uint8Array
  size: number
  shell: Uint8Array
  txs: readonly Uint8Array[]
  txIds: readonly Uint8Array[]
}

export function encodeFullEnvelope(block: Uint8Array): Uint8Array {
  return Parcel.encode({ whole: block })
}

/** Returns `envelope` unchanged if it would no longer be smaller than the block. */
export function appendManifestSignature(
  envelope: Uint8Array,
  manifestSignature: Uint8Array | undefined,
  blockBytes: number
): Uint8Array {
  if (manifestSignature === undefined) return envelope
  const field = Parcel.encode({ manifestSignature })
  return envelope.length + field.length < blockBytes ? concatBytes([envelope, field]) : envelope
}

/** `txs[i]` is included in full if `prefillFlags[i]` is set. */
export function encodeCompactEnvelope(
  { id, size, shell, txs, txIds }: SplitBlock,
  prefillFlags: readonly boolean[],
  salt: Uint8Array
): Uint8Array {
  const shortIdTxIds = txIds.filter((_, txIndex) => !prefillFlags[txIndex])
  const prefilledTxs = txs.filter((_, txIndex) => prefillFlags[txIndex])
  const shortIds = allocatePooled(shortIdTxIds.length * SHORT_ID_BYTES)
  const view = toDataView(shortIds)
  shortIdTxIds.forEach((txId, index) => {
    const foldedId = new RelayItem(txId)
    view.setInt32(index * SHORT_ID_BYTES, getShortIdWord(foldedId, salt, 0), true)
    view.setUint16(index * SHORT_ID_BYTES + 4, getShortIdWord(foldedId, salt, 4), true)
  })
  return Parcel.encode({
    id,
    size,
    shell,
    salt,
    shortIds,
    filled: packItems(prefilledTxs),
    filledAt: prefilledTxs.length > 0 ? toBitmap(prefillFlags) : undefined
  })
}

function getShortIdWord(
  { prefix, idWord0: a, idWord1: b, idWord2: c }: RelayItem,
  salt: Uint8Array,
  saltOffset: number
): number {
  return computeChecksum(computeChecksum(readInt32LE(salt, saltOffset), prefix, 0, 0), a, b, c)
}

/** Throws `PROTOCOL_VIOLATION`. */
export function decodeEnvelope(
  bytes: Uint8Array,
  maxBlockBytes: number = DEFAULT_MAX_BLOCK_BYTES
): Uint8Array | PartialBlock {
  const envelope = decodeFromPeer('parcel', () => Parcel.decode(bytes))
  const blockBytes = envelope.whole?.length ?? envelope.size
  if (blockBytes > maxBlockBytes)
    throw protocolViolation(`block size ${blockBytes} exceeds the limit of ${maxBlockBytes} bytes`)
  return envelope.whole ?? new PartialBlock(envelope)
}

/** A compact block under reconstruction. */
export class PartialBlock {
  readonly id: Uint8Array
  /** The size of the full block, as claimed by the peer. */
  readonly size: number
  readonly shell: Uint8Array
  readonly manifestSignature: Uint8Array | undefined
  readonly txs: Array<Uint8Array | undefined>
  readonly #envelope: Parcel
  /** The index in `txs` of each short id. */
  readonly #shortIdTxIndexes: number[] = []

  constructor(envelope: Parcel) {
    const { id, shell, salt, shortIds, filledAt } = envelope
    const prefilledTxs = unpackItems(envelope.filled, MAX_TXS)
    const txCount = prefilledTxs.length + shortIds.length / SHORT_ID_BYTES
    requireLength('Parcel.id', id, ID_BYTES)
    requireLength('Parcel.salt', salt, SALT_BYTES)
    requireMaxLength('Parcel.manifestSignature', envelope.manifestSignature?.length ?? 0, MAX_MANIFEST_SIGNATURE_BYTES)
    if (!Number.isInteger(txCount))
      throw protocolViolation(`Parcel.shortIds has ${shortIds.length} bytes, expected a multiple of ${SHORT_ID_BYTES}`)
    if (txCount > MAX_TXS)
      throw protocolViolation(`a compact block has ${txCount} transactions, above the limit of ${MAX_TXS}`)
    if (envelope.size === 0 || txCount > envelope.size)
      throw protocolViolation(`Parcel.size ${envelope.size} is too small for ${txCount} transactions`)
    let usedCount = 0
    this.txs = Array.from({ length: txCount }, (_, txIndex) => {
      if (hasBit(filledAt, txIndex)) return prefilledTxs[usedCount++]
      this.#shortIdTxIndexes.push(txIndex)
      return undefined
    })
    if (usedCount !== prefilledTxs.length)
      throw protocolViolation(
        `Parcel.filledAt marks ${usedCount} transactions, but Parcel.filled has ${prefilledTxs.length}`
      )
    this.id = id
    this.size = envelope.size
    this.shell = shell
    this.manifestSignature = envelope.manifestSignature
    this.#envelope = envelope
  }

  /** Returns the matching id for each index in `txs`. Stops iterating `txIds` once every short id has a match. */
  matchTxIds(txIds: Iterable<Uint8Array>, random: Random): Map<number, Uint8Array> {
    const { shortIds, salt } = this.#envelope
    const matches = new Map<number, Uint8Array>()
    if (this.#shortIdTxIndexes.length === 0) return matches
    const lastIndexByLowWord = new PrefixMap<number>(random)
    const previousIndexes = this.#shortIdTxIndexes.map((_, index) => {
      const lowWord = readInt32LE(shortIds, index * SHORT_ID_BYTES)
      const previousIndex = lastIndexByLowWord.get(lowWord)
      lastIndexByLowWord.set(lowWord, index)
      return previousIndex
    })
    for (const txId of txIds) {
      const foldedId = new RelayItem(txId)
      for (
        let index = lastIndexByLowWord.get(getShortIdWord(foldedId, salt, 0));
        index !== undefined;
        index = previousIndexes[index]
      ) {
        const highWord = readInt32LE(shortIds, index * SHORT_ID_BYTES + 4)
        if (((highWord ^ getShortIdWord(foldedId, salt, 4)) & 0xffff) === 0)
          matches.set(this.#shortIdTxIndexes[index]!, txId)
      }
      if (matches.size === this.#shortIdTxIndexes.length) break
    }
    return matches
  }

  /** The total size of the transactions found so far. */
  get foundBytes(): number {
    return this.txs.reduce((sum, tx) => sum + (tx?.length ?? 0), 0)
  }

  /** A bitmap of the missing transactions, or `undefined` if there are none. */
  get missingBitmap(): Uint8Array | undefined {
    return this.txs.includes(undefined) ? toBitmap(this.txs.map(tx => tx === undefined)) : undefined
  }

  /** Assigns `txs` to the missing indexes in order. The caller verifies the result against `id`. */
  fillMissingTxs(txs: readonly Uint8Array[]): void {
    let usedCount = 0
    for (let txIndex = 0; txIndex < this.txs.length; txIndex++) this.txs[txIndex] ??= txs[usedCount++]
  }
}

export function requireLength(fieldName: string, field: Uint8Array, expectedBytes: number): void {
  if (field.length !== expectedBytes)
    throw protocolViolation(`${fieldName} has ${field.length} bytes, expected ${expectedBytes}`)
}

export function requireMaxLength(fieldName: string, length: number, maxLength: number): void {
  if (length > maxLength) throw protocolViolation(`${fieldName} has length ${length}, above the limit of ${maxLength}`)
}
