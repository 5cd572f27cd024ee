/**
 * Acknowledged transfers that are confirmed but not final, moved to disk when the queue needs their memory. Nothing
 * becomes final while an authority is offline, so their number is unbounded.
 *
 * A segment is one file, named `<height>-<hash>-<uuid>` after a head at which all its nonces were used. It contains one
 * byte of format version, then the transfers. It is read again only if that block leaves the best branch.
 */
import { Buffer } from 'node:buffer'
import { randomUUID } from 'node:crypto'
import { existsSync, readdirSync } from 'node:fs'
import { readFile, rm } from 'node:fs/promises'
import { join } from 'node:path'
import { ChainmeshError, toHex } from '@chainmesh/core'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import { TRANSFER_BYTES } from '../transfer.js'
import type { Head } from '@chainmesh/core'
import type { StoreChain } from '@chainmesh/store'

const FORMAT_VERSION = 1
const SEGMENT_NAME = /^(\d+)-([0-9a-f]{64})-[0-9a-f-]{36}$/

export interface ArchiveSegment {
  path: string
  height: number
  /** In hex. */
  hash: string
}

export class ConfirmedArchive {
  readonly #directory: string
  readonly #segments = new Set<ArchiveSegment>()

  /** `queuePath` is the directory of the queue. Constructing one writes nothing. */
  constructor(queuePath: string) {
    this.#directory = join(queuePath, 'confirmed')
    for (const name of existsSync(this.#directory) ? readdirSync(this.#directory) : []) this.#addSegment(name)
  }

  getSegments(): ArchiveSegment[] {
    return [...this.#segments]
  }

  /** Resolves once the segment is on the disk. */
  async write({ height, hash }: Head, txs: Uint8Array[]): Promise<ArchiveSegment> {
    const name = `${height}-${toHex(hash)}-${randomUUID()}`
    await writeFileAtomically(join(this.#directory, name), Buffer.concat([Uint8Array.of(FORMAT_VERSION), ...txs]))
    return this.#addSegment(name)!
  }

  /** Fails with `NEWER_FORMAT` or `CORRUPT_ENTRY`. */
  async read({ path }: ArchiveSegment): Promise<Uint8Array[]> {
    const bytes = await readFile(path)
    if (bytes[0]! > FORMAT_VERSION) {
      throw new ChainmeshError(
        'NEWER_FORMAT',
        `${path} has format ${bytes[0]}, and this version reads ${FORMAT_VERSION}`
      )
    }
    const transferCount = (bytes.byteLength - 1) / TRANSFER_BYTES
    if (!Number.isInteger(transferCount)) {
      throw new ChainmeshError('CORRUPT_ENTRY', `${path} is truncated: restore it from a backup, or delete it`)
    }
    const getTransfer = (index: number): Uint8Array =>
      bytes.subarray(1 + index * TRANSFER_BYTES).subarray(0, TRANSFER_BYTES)
    return Array.from({ length: transferCount }, (_, index) => getTransfer(index))
  }

  async delete(segment: ArchiveSegment): Promise<void> {
    await rm(segment.path, { force: true })
    this.#segments.delete(segment)
  }

  /** The temporary file of an interrupted write does not match `SEGMENT_NAME`, and is ignored. */
  #addSegment(name: string): ArchiveSegment | undefined {
    const match = SEGMENT_NAME.exec(name)
    if (match === null) return undefined
    const segment = { path: join(this.#directory, name), height: Number(match[1]), hash: match[2]! }
    this.#segments.add(segment)
    return segment
  }
}

export function isOnBestBranch(chain: StoreChain, { height, hash }: ArchiveSegment): boolean {
  const currentHash = chain.hashAt(height)
  return currentHash !== undefined && toHex(currentHash) === hash
}
