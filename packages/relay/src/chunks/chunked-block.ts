import { concatBytes } from '@chainmesh/core/internal'
import { setBit } from '../bitmap.js'
import { splitIntoChunks } from './manifest.js'
import type { BlockStage } from '../block-capabilities.js'
import type { BlockManifest } from './manifest.js'

// Covers the manifest and the per-peer state, which bounds the number of small blocks.
const MIN_COST_BYTES = 256 * 1024

/** A manifest, and those of its chunks that the local node has. */
export class ChunkedBlock {
  readonly manifest: BlockManifest
  readonly storedBitmap: Uint8Array
  /** Set only once it has been verified, or if the local chain made it. */
  signature: Uint8Array | undefined
  stage: BlockStage | undefined
  /** The key of the block's id, once the block is whole. */
  blockKey: string | undefined
  #chunks: Array<Uint8Array | undefined> = []
  #storedBytes: number = 0

  constructor(manifest: BlockManifest, envelope?: Uint8Array) {
    this.manifest = manifest
    this.storedBitmap = new Uint8Array(Math.ceil(manifest.chunkCount / 8))
    if (envelope !== undefined) splitIntoChunks(envelope).forEach((chunk, index) => this.addChunk(index, chunk))
  }

  get storedBytes(): number {
    return this.#storedBytes
  }

  /** What the complete block counts towards a memory limit. */
  get costBytes(): number {
    return Math.max(this.manifest.envelopeBytes, MIN_COST_BYTES)
  }

  getChunk(index: number): Uint8Array | undefined {
    return this.#chunks[index]
  }

  addChunk(index: number, chunk: Uint8Array): void {
    this.#chunks[index] = chunk
    this.#storedBytes += chunk.length
    setBit(this.storedBitmap, index)
  }

  /** Returns the complete envelope. The chunks become views of it, so that its bytes are stored once. */
  joinChunks(): Uint8Array {
    const envelope = concatBytes(this.#chunks as Uint8Array[])
    this.#chunks = splitIntoChunks(envelope)
    return envelope
  }

  /** Frees the chunks, as pending requests may still refer to this object. */
  clearChunks(): void {
    this.#chunks = []
    this.#storedBytes = 0
    this.storedBitmap.fill(0)
  }
}
