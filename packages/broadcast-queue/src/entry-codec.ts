/** The stored format of a queue entry, in LMDB and in Redis. */
import { Buffer } from 'node:buffer'
import { serialize } from 'node:v8'
import { asBuffer, asError, ChainmeshError } from '@chainmesh/core'
import { decodeContext } from './context-codec.js'
import { copyTx } from './copy-tx.js'
import { normalizeTxid } from './entry.js'
import { fromStoredProgress, toStoredProgress } from './stored-progress.js'
import type { QueueEntry } from './entry.js'
import type { EntryProgress } from './status-machine.js'
import type { StoredProgress } from './stored-progress.js'

const FORMAT_VERSION = 1
/**
 * The header: format version, JSON length and transaction length. The context occupies the remaining bytes of the
 * record.
 */
const HEADER_BYTES = 1 + 4 + 4

/** Entries that are enqueued together share one progress object, and therefore its JSON. */
let cachedEncoding: { progress: EntryProgress; json: string } | undefined

export function encodeEntry({ payload, progress }: QueueEntry): Buffer {
  const json = `[${JSON.stringify(payload.txid)},${JSON.stringify(payload.orderKey ?? null)},${encodeProgress(progress)}]`
  const jsonBytes = Buffer.byteLength(json)
  const context = payload.context === undefined ? undefined : serialize(payload.context)
  const bytes = Buffer.allocUnsafe(HEADER_BYTES + jsonBytes + payload.tx.byteLength + (context?.byteLength ?? 0))
  bytes[0] = FORMAT_VERSION
  bytes.writeUInt32BE(jsonBytes, 1)
  bytes.writeUInt32BE(payload.tx.byteLength, 5)
  bytes.write(json, HEADER_BYTES)
  bytes.set(payload.tx, HEADER_BYTES + jsonBytes)
  context?.copy(bytes, bytes.byteLength - context.byteLength)
  return bytes
}

/** Fails with `NEWER_FORMAT` or `CORRUPT_ENTRY`. The result contains no view of `storedBytes`. */
export function decodeEntry<Context>(storedBytes: Uint8Array): QueueEntry<Context> {
  const bytes = asBuffer(storedBytes)
  if (bytes[0]! > FORMAT_VERSION) {
    throw new ChainmeshError(
      'NEWER_FORMAT',
      `a queue entry has format ${bytes[0]}, and this version reads format ${FORMAT_VERSION}`
    )
  }
  try {
    const txStart = HEADER_BYTES + bytes.readUInt32BE(1)
    const txEnd = txStart + bytes.readUInt32BE(5)
    if (txEnd > bytes.byteLength) throw new Error(`truncated entry: expected ${txEnd} bytes, got ${bytes.byteLength}`)
    const json = bytes.toString('utf8', HEADER_BYTES, txStart)
    const [txid, orderKey, storedProgress] = JSON.parse(json) as [string, string | null, StoredProgress]
    const context = txEnd === bytes.byteLength ? undefined : decodeContext<Context>(bytes.subarray(txEnd))
    return {
      key: normalizeTxid(txid),
      payload: { txid, tx: copyTx(bytes.subarray(txStart, txEnd)), context, orderKey: orderKey ?? undefined },
      progress: fromStoredProgress(storedProgress)
    }
  } catch (cause) {
    throw new ChainmeshError('CORRUPT_ENTRY', `cannot read a queue entry: ${asError(cause).message}`, { cause })
  }
}

function encodeProgress(progress: EntryProgress): string {
  if (cachedEncoding?.progress !== progress)
    cachedEncoding = { progress, json: JSON.stringify(toStoredProgress(progress)) }
  return cachedEncoding.json
}
