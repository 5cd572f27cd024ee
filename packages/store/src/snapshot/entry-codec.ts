/**
 * The chunks of a snapshot are one stream of entries, cut at a fixed size. An entry is the length of its key (2 bytes)
 * and of its value (4 bytes), big-endian, then the key and the value. Keys ascend strictly.
 */
import { Buffer } from 'node:buffer'
import { asBuffer, ChainmeshError, toHex } from '@chainmesh/core'
import { SNAPSHOT_CHUNK_BYTES } from '@chainmesh/core/internal'
import { MAX_STATE_KEY_BYTES } from '../state.js'
import type { StateEntry } from './types.js'

type Chunks = AsyncIterable<Uint8Array> | Iterable<Uint8Array>

const PREFIX_BYTES = 6
const NO_KEY = new Uint8Array()

/** A chunk is overwritten once the next one is requested. */
export async function* encodeEntries(
  entries: Iterable<StateEntry> | AsyncIterable<StateEntry>
): AsyncGenerator<Uint8Array> {
  const chunk = Buffer.allocUnsafeSlow(SNAPSHOT_CHUNK_BYTES)
  const prefix = Buffer.alloc(PREFIX_BYTES)
  let chunkLength = 0
  let previousKey: Uint8Array = NO_KEY
  for await (const [key, value] of entries) {
    requireNextKey(previousKey, key)
    previousKey = key
    prefix.writeUInt16BE(key.byteLength)
    prefix.writeUInt32BE(value.byteLength, 2)
    for (let part of [prefix, key, value]) {
      while (chunkLength + part.byteLength > SNAPSHOT_CHUNK_BYTES) {
        chunk.set(part.subarray(0, SNAPSHOT_CHUNK_BYTES - chunkLength), chunkLength)
        part = part.subarray(SNAPSHOT_CHUNK_BYTES - chunkLength)
        yield chunk
        chunkLength = 0
      }
      chunk.set(part, chunkLength)
      chunkLength += part.byteLength
    }
  }
  if (chunkLength > 0) yield chunk.subarray(0, chunkLength)
}

/** Yields views of the chunks. Throws `BAD_SNAPSHOT`. */
export async function* decodeEntries(chunks: Chunks): AsyncGenerator<StateEntry> {
  for await (const batch of decodeEntryBatches(chunks)) yield* batch
}

/** A batch is decoded as it is read, so read all of it before the next. */
export async function* decodeEntryBatches(chunks: Chunks): AsyncGenerator<Iterable<StateEntry>> {
  let pendingParts: Uint8Array[] = []
  let pendingBytes = 0
  let neededBytes = PREFIX_BYTES
  let previousKey: Uint8Array = NO_KEY
  function* decodeBatch(bytes: Buffer): Generator<StateEntry> {
    let offset = 0
    for (neededBytes = PREFIX_BYTES; offset + PREFIX_BYTES <= bytes.byteLength; neededBytes = PREFIX_BYTES) {
      const valueOffset = offset + PREFIX_BYTES + bytes.readUInt16BE(offset)
      neededBytes = valueOffset + bytes.readUInt32BE(offset + 2) - offset
      if (offset + neededBytes > bytes.byteLength) break
      const key = bytes.subarray(offset + PREFIX_BYTES, valueOffset)
      requireNextKey(previousKey, key)
      previousKey = key
      yield [key, bytes.subarray(valueOffset, (offset += neededBytes))]
    }
    pendingBytes = bytes.byteLength - offset
    pendingParts = pendingBytes === 0 ? [] : [bytes.subarray(offset)]
  }
  for await (const chunk of chunks) {
    pendingParts.push(chunk)
    // A value of many chunks is joined once.
    if ((pendingBytes += chunk.byteLength) >= neededBytes)
      yield decodeBatch(pendingParts.length === 1 ? asBuffer(chunk) : Buffer.concat(pendingParts))
  }
  if (pendingBytes > 0)
    throw new ChainmeshError('BAD_SNAPSHOT', `truncated entry: expected ${neededBytes} bytes, got ${pendingBytes}`)
}

function requireNextKey(previousKey: Uint8Array, key: Uint8Array): void {
  if (key.byteLength === 0 || key.byteLength > MAX_STATE_KEY_BYTES)
    throw new ChainmeshError('BAD_SNAPSHOT', `a key must have 1 to ${MAX_STATE_KEY_BYTES} bytes, not ${key.byteLength}`)
  if (Buffer.compare(previousKey, key) >= 0)
    throw new ChainmeshError('BAD_SNAPSHOT', `keys must ascend, but ${toHex(key)} follows ${toHex(previousKey)}`)
}
