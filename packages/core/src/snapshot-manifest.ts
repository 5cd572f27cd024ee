/** The encoding of a snapshot's manifest. Its bytes depend only on its fields, so that equal states have one id. */
import { equalBytes } from '#platform'
import { sha256 } from './bytes.js'
import { ChainmeshError } from './errors.js'
import { packItems, unpackItems } from './packing.js'
import type { SnapshotManifest } from './snapshot-port.js'

/** Every chunk but the last has this size. It is part of the format. */
export const SNAPSHOT_CHUNK_BYTES: number = 256 * 1024
/** The ancestors whose hashes `apply` can read, as many as the EVM's BLOCKHASH. */
export const SNAPSHOT_ANCESTORS = 256
/** Enough for the hashes of 127 GiB of chunks. */
export const MAX_MANIFEST_BYTES: number = 16 * 1024 * 1024
/** Enough for a block of the default maximum size with thousands of headers. */
export const MAX_ANCHOR_BYTES: number = 64 * 1024 * 1024

const VERSION = 1n
const FIELD_COUNT = 8
const SHA256_BYTES = 32
const MAX_FIELD_BYTES = 64

export function encodeSnapshotManifest(manifest: Omit<SnapshotManifest, 'id'>): Uint8Array {
  const { network, height, hash, weight, bytes, ancestors, chunkHashes } = manifest
  const hashes = new Uint8Array(chunkHashes.length * SHA256_BYTES)
  chunkHashes.forEach((chunkHash, index) => hashes.set(chunkHash, index * SHA256_BYTES))
  const numbers = [VERSION, BigInt(height), weight, BigInt(bytes)].map(encodeInteger)
  return packItems([...numbers, network, hash, packItems(ancestors), hashes])
}

/** The result has views of `encoding`. Throws `BAD_SNAPSHOT`. */
export function decodeSnapshotManifest(encoding: Uint8Array): SnapshotManifest {
  requireValid(encoding.byteLength <= MAX_MANIFEST_BYTES, `it exceeds ${MAX_MANIFEST_BYTES} bytes`)
  const fields = unpackFields(encoding, FIELD_COUNT)
  requireValid(fields.length === FIELD_COUNT, `expected ${FIELD_COUNT} fields, got ${fields.length}`)
  const [network, hash, packedAncestors, hashes] = fields.slice(4) as [Uint8Array, Uint8Array, Uint8Array, Uint8Array]
  const ancestors = unpackFields(packedAncestors, SNAPSHOT_ANCESTORS)
  const isSized = ({ byteLength }: Uint8Array): boolean => byteLength > 0 && byteLength <= MAX_FIELD_BYTES
  requireValid([...fields.slice(0, 6), ...ancestors].every(isSized), `a field must have 1 to ${MAX_FIELD_BYTES} bytes`)
  const [version, height, weight, bytes] = fields.slice(0, 4).map(decodeInteger) as [bigint, bigint, bigint, bigint]
  requireValid(version === VERSION, `expected version ${VERSION}, got ${version}`)
  // The store keys heights with 32 bits.
  requireValid(height >= 1n && height < 2n ** 32n - 1n, `the height ${height} is out of range`)
  const ancestorCount = Math.min(Number(height) - 1, SNAPSHOT_ANCESTORS)
  requireValid(ancestors.length === ancestorCount, `expected ${ancestorCount} ancestors, got ${ancestors.length}`)
  const chunkCount = Math.ceil(Number(bytes) / SNAPSHOT_CHUNK_BYTES)
  requireValid(hashes.byteLength === chunkCount * SHA256_BYTES, `expected the hashes of ${chunkCount} chunks`)
  const chunkHashes = Array.from({ length: chunkCount }, (_, index) =>
    hashes.subarray(index * SHA256_BYTES, (index + 1) * SHA256_BYTES)
  )
  const manifest = { network, height: Number(height), hash, weight, bytes: Number(bytes), ancestors, chunkHashes }
  requireValid(equalBytes(encodeSnapshotManifest(manifest), encoding), 'it is not in the canonical encoding')
  return { id: sha256(encoding), ...manifest }
}

export function getSnapshotChunkBytes({ bytes }: Pick<SnapshotManifest, 'bytes'>, index: number): number {
  return Math.min(SNAPSHOT_CHUNK_BYTES, bytes - index * SNAPSHOT_CHUNK_BYTES)
}

export function isSnapshotChunk(manifest: SnapshotManifest, index: number, chunk: Uint8Array): boolean {
  const expectedHash = manifest.chunkHashes[index]
  if (expectedHash === undefined || chunk.byteLength !== getSnapshotChunkBytes(manifest, index)) return false
  return equalBytes(sha256(chunk), expectedHash)
}

/** Big-endian, in the fewest bytes, but at least one. */
function encodeInteger(value: bigint): Uint8Array {
  const hex = value.toString(16)
  return Uint8Array.fromHex(hex.length % 2 === 0 ? hex : `0${hex}`)
}

function decodeInteger(field: Uint8Array): bigint {
  return BigInt(`0x${field.toHex()}`)
}

function unpackFields(packed: Uint8Array, maxCount: number): Uint8Array[] {
  try {
    return unpackItems(packed, maxCount)
  } catch (cause) {
    throw new ChainmeshError('BAD_SNAPSHOT', 'invalid snapshot manifest: a list does not decode', { cause })
  }
}

function requireValid(isValid: boolean, problem: string): void {
  if (!isValid) throw new ChainmeshError('BAD_SNAPSHOT', `invalid snapshot manifest: ${problem}`)
}
