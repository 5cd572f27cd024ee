/**
 * A snapshot's file, as stored and as exported: a signature with the version, the chunks, the manifest, the genesis, the
 * anchor, and a footer with the length and CRC-32 of each of those three. A complete file is never modified.
 */
import { Buffer } from 'node:buffer'
import { open } from 'node:fs/promises'
import { crc32 } from '@node-rs/crc32'
import { asError, ChainmeshError, equalBytes, hasCode } from '@chainmesh/core'
import {
  decodeSnapshotManifest,
  getSnapshotChunkBytes,
  isSnapshotChunk,
  SNAPSHOT_CHUNK_BYTES
} from '@chainmesh/core/internal'
import { decodeEntries, decodeEntryBatches } from './entry-codec.js'
import type { SnapshotEntries } from './types.js'
import type { SnapshotInfo, SnapshotManifest } from '@chainmesh/core'
import type { FileHandle } from 'node:fs/promises'

const FORMAT_VERSION = 1
const SIGNATURE = Buffer.from('chainmesh snapshot\n')
const HEADER_BYTES = SIGNATURE.byteLength + 1

const SECTIONS = ['manifest', 'genesis', 'anchor'] as const
const FOOTER_BYTES = 8 * SECTIONS.length

type SectionName = (typeof SECTIONS)[number]
export type SnapshotSections = Record<SectionName, Uint8Array>

export function toSnapshotInfo({ id, height, hash, bytes }: SnapshotInfo): SnapshotInfo {
  return { id: Buffer.from(id), height, hash: Buffer.from(hash), bytes }
}

export async function writeChunk(file: FileHandle, index: number, chunk: Uint8Array): Promise<void> {
  await writeAt(file, chunk, HEADER_BYTES + index * SNAPSHOT_CHUNK_BYTES)
}

/** Returns `undefined` if the stored bytes do not match the manifest. */
export async function readChunk(
  file: FileHandle,
  manifest: SnapshotManifest,
  index: number
): Promise<Uint8Array | undefined> {
  const chunk = await readAt(file, HEADER_BYTES + index * SNAPSHOT_CHUNK_BYTES, getSnapshotChunkBytes(manifest, index))
  return isSnapshotChunk(manifest, index, chunk) ? chunk : undefined
}

/** Completes a file that has `chunkBytes` bytes of chunks, and flushes it. */
export async function finishFile(file: FileHandle, chunkBytes: number, sections: SnapshotSections): Promise<void> {
  const footer = Buffer.alloc(FOOTER_BYTES)
  let position = HEADER_BYTES + chunkBytes
  await file.truncate(position)
  await writeAt(file, Buffer.concat([SIGNATURE, Buffer.of(FORMAT_VERSION)]), 0)
  for (const [index, name] of SECTIONS.entries()) {
    footer.writeUInt32BE(sections[name].byteLength, 8 * index)
    footer.writeUInt32BE(crc32(sections[name]), 8 * index + 4)
    await writeAt(file, sections[name], position)
    position += sections[name].byteLength
  }
  await writeAt(file, footer, position)
  await file.sync()
}

/** A complete file. Each read opens it, and throws `BAD_SNAPSHOT` if it is damaged. */
export class SnapshotFile {
  readonly path: string
  readonly manifest: SnapshotManifest

  /** Also throws `NEWER_FORMAT`, or the error of the file system. */
  static async open(path: string): Promise<SnapshotFile> {
    const encoding = await readSection(path, 'manifest')
    try {
      return new SnapshotFile(path, decodeSnapshotManifest(encoding))
    } catch (error) {
      throw hasCode(error, 'BAD_SNAPSHOT') ? new DamagedFileError(path, asError(error).message) : error
    }
  }

  constructor(path: string, manifest: SnapshotManifest) {
    this.path = path
    this.manifest = manifest
  }

  async readSection(name: SectionName): Promise<Uint8Array> {
    return readSection(this.path, name)
  }

  async readChunk(index: number): Promise<Uint8Array> {
    await using file = await open(this.path)
    return await this.#requireChunk(file, index)
  }

  async *readChunks(signal?: AbortSignal): AsyncGenerator<Uint8Array> {
    await using file = await open(this.path)
    for (const index of this.manifest.chunkHashes.keys()) {
      signal?.throwIfAborted()
      yield await this.#requireChunk(file, index)
    }
  }

  /** The result may be iterated repeatedly. */
  getEntries(signal?: AbortSignal): SnapshotEntries {
    return {
      [Symbol.asyncIterator]: () => decodeEntries(this.readChunks(signal)),
      readBatches: () => decodeEntryBatches(this.readChunks(signal))
    }
  }

  async #requireChunk(file: FileHandle, index: number): Promise<Uint8Array> {
    const chunk = await readChunk(file, this.manifest, index)
    if (chunk === undefined) throw new DamagedFileError(this.path, `chunk ${index} does not match its hash`)
    return chunk
  }
}

/** The fault is in the local file, and not in the snapshot that its manifest describes. */
export class DamagedFileError extends ChainmeshError<'BAD_SNAPSHOT'> {
  constructor(path: string, problem: string) {
    super('BAD_SNAPSHOT', `${path} is not an intact snapshot file: ${problem}`)
  }
}

async function readSection(path: string, name: SectionName): Promise<Uint8Array> {
  await using file = await open(path)
  const { size } = await file.stat()
  const header = await readAt(file, 0, HEADER_BYTES)
  if (size < HEADER_BYTES + FOOTER_BYTES || !equalBytes(header.subarray(0, -1), SIGNATURE))
    throw new DamagedFileError(path, 'it does not start with the signature')
  if (header.at(-1) !== FORMAT_VERSION) {
    const formats = `format ${header.at(-1)}, and this version reads format ${FORMAT_VERSION}`
    throw new ChainmeshError('NEWER_FORMAT', `the snapshot file ${path} has ${formats}`)
  }
  const footer = await readAt(file, size - FOOTER_BYTES, FOOTER_BYTES)
  const index = SECTIONS.indexOf(name)
  let position = size - FOOTER_BYTES
  for (let laterIndex = index; laterIndex < SECTIONS.length; laterIndex++)
    position -= footer.readUInt32BE(8 * laterIndex)
  const section = position < HEADER_BYTES ? undefined : await readAt(file, position, footer.readUInt32BE(8 * index))
  if (section === undefined || crc32(section) !== footer.readUInt32BE(8 * index + 4))
    throw new DamagedFileError(path, `its ${name} does not match its checksum, as when the file is truncated`)
  return section
}

/** The result is shorter if the file ends. */
async function readAt(file: FileHandle, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafeSlow(length), 0, length, position)
  return buffer.subarray(0, bytesRead)
}

/** On a full disk a write is first short, and only the next one fails. */
async function writeAt(file: FileHandle, bytes: Uint8Array, position: number): Promise<void> {
  for (let offset = 0; offset < bytes.byteLength;)
    offset += (await file.write(bytes, offset, bytes.byteLength - offset, position + offset)).bytesWritten
}
