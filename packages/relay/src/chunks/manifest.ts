import { equalBytes, keyOf, protocolViolation, sha256 } from '@chainmesh/core'
import { concatBytes, decodeFromPeer } from '@chainmesh/core/internal'
import { ENVELOPE_OVERHEAD_BYTES, ID_BYTES, requireMaxLength } from '../block-envelope.js'
import { Manifest } from '../pb/chunks.js'

/** A larger block has larger chunks, which bounds every manifest and bitmap. */
export const MAX_CHUNKS = 1024

// The limit on a chain's block hash, which no hash function approaches.
const MAX_BLOCK_HASH_BYTES = 256

export const MAX_MANIFEST_BYTES: number = MAX_CHUNKS * ID_BYTES + 2 * MAX_BLOCK_HASH_BYTES

// A hop adds one chunk's transmission time, 3 ms at 50 Mbit/s. Its hash and framing cost under 1%.
const MIN_CHUNK_BYTES = 16 * 1024

export function getChunkBytes(envelopeBytes: number): number {
  return Math.max(MIN_CHUNK_BYTES, Math.ceil(envelopeBytes / MAX_CHUNKS))
}

/** Returns views of `envelope`. */
export function splitIntoChunks(envelope: Uint8Array): Uint8Array[] {
  const chunkBytes = getChunkBytes(envelope.length)
  return Array.from({ length: Math.ceil(envelope.length / chunkBytes) }, (_, index) =>
    envelope.subarray(index * chunkBytes, (index + 1) * chunkBytes)
  )
}

/** The hashes against which each chunk of a block's envelope is verified. */
export class BlockManifest {
  readonly bytes: Uint8Array
  readonly id: Uint8Array
  readonly key: string
  readonly blockHash: Uint8Array
  readonly blockBytes: number
  readonly envelopeBytes: number
  readonly chunkBytes: number
  readonly chunkCount: number
  readonly #chunkHashes: Uint8Array

  /** Copies `bytes`. Throws `PROTOCOL_VIOLATION`. */
  constructor(bytes: Uint8Array) {
    this.bytes = new Uint8Array(bytes)
    const { blockHash, blockSize, envelopeSize, chunkHashes } = decodeFromPeer('manifest', () =>
      Manifest.decode(this.bytes)
    )
    this.id = sha256(bytes)
    this.key = keyOf(this.id)
    this.blockHash = blockHash
    this.blockBytes = blockSize
    this.envelopeBytes = envelopeSize
    this.chunkBytes = getChunkBytes(envelopeSize)
    this.chunkCount = Math.ceil(envelopeSize / this.chunkBytes)
    this.#chunkHashes = chunkHashes
    if (envelopeSize === 0 || envelopeSize > blockSize + ENVELOPE_OVERHEAD_BYTES)
      throw protocolViolation(`Manifest.envelope_size ${envelopeSize} is impossible for a block of ${blockSize} bytes`)
    if (chunkHashes.length !== this.chunkCount * ID_BYTES)
      throw protocolViolation(`Manifest.chunk_hashes has ${chunkHashes.length} bytes for ${this.chunkCount} chunks`)
    requireMaxLength('Manifest.block_hash', blockHash.length, MAX_BLOCK_HASH_BYTES)
  }

  /** Equal arguments give equal manifests on all nodes, so that a peer can download from all of them at once. */
  static create(envelope: Uint8Array, blockHash: Uint8Array, blockSize: number): BlockManifest {
    const chunkHashes = concatBytes(splitIntoChunks(envelope).map(sha256))
    return new BlockManifest(Manifest.encode({ blockHash, blockSize, envelopeSize: envelope.length, chunkHashes }))
  }

  /** The length is checked too, as a manifest could otherwise describe more bytes than it declares. */
  isValidChunk(index: number, chunk: Uint8Array): boolean {
    return (
      chunk.length === Math.min(this.chunkBytes, this.envelopeBytes - index * this.chunkBytes) &&
      equalBytes(sha256(chunk), this.#chunkHashes.subarray(index * ID_BYTES, (index + 1) * ID_BYTES))
    )
  }
}
