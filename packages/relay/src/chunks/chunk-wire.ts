/** The messages of `block-chunks`, and the limits that both ends enforce. */
import { equalBytes, protocolViolation, sha256 } from '@chainmesh/core'
import { decodeFromPeer, encodeBytesField, MAX_MANIFEST_SIGNATURE_BYTES } from '@chainmesh/core/internal'
import { ID_BYTES, requireLength, requireMaxLength } from '../block-envelope.js'
import { ChunkQuery, Upload } from '../pb/chunks.js'
import { getChunkBytes, MAX_CHUNKS, MAX_MANIFEST_BYTES } from './manifest.js'
import type { ChunkAnnouncement } from '../pb/chunks.js'

export const CHUNKS_PROTOCOL = 'block-chunks'

/** The most chunks that may be requested and not yet sent on a channel. It is four times the largest window. */
export const MAX_PENDING_CHUNKS = 4096

/** Indexes take at most 3 bytes each, even if they are not packed. */
export const MAX_QUERY_BYTES: number = 3 * MAX_CHUNKS + 128

// The ids, the bitmap and the field tags, with a margin for fields of later versions.
const ANNOUNCEMENT_OVERHEAD_BYTES = 1024

const CHUNK_FIELD = 2

export function getMaxUploadBytes(maxEnvelopeBytes: number): number {
  const maxPayloadBytes = Math.max(getChunkBytes(maxEnvelopeBytes), MAX_MANIFEST_BYTES + MAX_MANIFEST_SIGNATURE_BYTES)
  return maxPayloadBytes + ANNOUNCEMENT_OVERHEAD_BYTES
}

/** Returns the parts of the message, which avoids a copy of `chunk`. */
export function encodeChunkUpload(chunk: Uint8Array): Uint8Array[] {
  return encodeBytesField(CHUNK_FIELD, [chunk])
}

/** Returns a chunk, an announcement, or `undefined` for a message of a later version. Throws `PROTOCOL_VIOLATION`. */
export function decodeUpload(frame: Uint8Array): Uint8Array | ChunkAnnouncement | undefined {
  const { chunk, announcement } = decodeFromPeer('upload', () => Upload.decode(frame))
  if (announcement === undefined) return chunk
  const { manifestId, manifest, signature, chunks } = announcement
  if (chunk !== undefined) throw protocolViolation('Upload must set only one of announcement and chunk')
  requireLength('ChunkAnnouncement.manifest_id', manifestId, ID_BYTES)
  requireMaxLength('ChunkAnnouncement.manifest', manifest.length, MAX_MANIFEST_BYTES)
  requireMaxLength('ChunkAnnouncement.signature', signature?.length ?? 0, MAX_MANIFEST_SIGNATURE_BYTES)
  requireMaxLength('ChunkAnnouncement.chunks', chunks.length, MAX_CHUNKS / 8)
  if (manifest.length > 0 && !equalBytes(sha256(manifest), manifestId))
    throw protocolViolation('ChunkAnnouncement.manifest_id is not the SHA-256 of ChunkAnnouncement.manifest')
  return announcement
}

/** Throws `PROTOCOL_VIOLATION`. */
export function decodeChunkQuery(frame: Uint8Array): ChunkQuery {
  const query = decodeFromPeer('chunk query', () => ChunkQuery.decode(frame))
  if (query.blockId.length > 0) requireLength('ChunkQuery.block_id', query.blockId, ID_BYTES)
  if (query.indexes.length > 0) requireLength('ChunkQuery.manifest_id', query.manifestId, ID_BYTES)
  requireMaxLength('ChunkQuery.indexes', query.indexes.length, MAX_CHUNKS)
  return query
}
