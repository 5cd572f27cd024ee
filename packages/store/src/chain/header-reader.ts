/**
 * The headers of stored blocks, for a chain with the `header` rule. Those of the best branch have a table of their own,
 * so that reading one does not read its block. A record is valid only for the hash that its checksum covers. Where it
 * is missing or stale, as in a directory that was written without the rule, the header comes from the block.
 */
import { Buffer } from 'node:buffer'
import { crc32 } from '@node-rs/crc32'
import { asBuffer, ChainmeshError, fromKey, keyOf } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import { copyBytes } from '../copy-bytes.js'
import { getPositionKey } from './position-record.js'
import type { BlockPosition } from './position-record.js'
import type { TableView } from './staged-table.js'
import type { BlockDecoder } from './block-decoder.js'
import type { BlockReader } from './block-reader.js'
import type { ChainDatabase } from './database.js'
import type { HeaderContext } from './types.js'

/** Twice Bitcoin's difficulty period, which is the longest window of the common chains. */
export const MAX_ANCESTORS = 4096
/** Enough for `MAX_ANCESTORS` headers of 1 KiB. Sync keeps this much for each branch that it is proving. */
export const MAX_ANCESTOR_BYTES: number = 4 * 1024 * 1024

const CHECKSUM_BYTES = 4

export type AncestorReader = HeaderContext['getHeader']

export function encodeHeaderRecord(key: string, header: Uint8Array): Uint8Array {
  const record = Buffer.allocUnsafe(CHECKSUM_BYTES + header.byteLength)
  record.writeUInt32LE(computeChecksum(key, header))
  record.set(header, CHECKSUM_BYTES)
  return record
}

function decodeHeaderRecord(key: string, record: Uint8Array | undefined): Uint8Array | undefined {
  if (record === undefined || record.byteLength < CHECKSUM_BYTES) return undefined
  const header = record.subarray(CHECKSUM_BYTES)
  return asBuffer(record).readUInt32LE() === computeChecksum(key, header) ? header : undefined
}

function computeChecksum(key: string, header: Uint8Array): number {
  return crc32(header, crc32(fromKey(key)))
}

interface HeaderSources {
  db: ChainDatabase
  decoder: BlockDecoder
  reader: BlockReader
}

export class HeaderReader {
  readonly #context: HeaderSources
  /** Consecutive blocks are checked against nearly the same ancestors. */
  readonly #cache = new LRUCache<string, Uint8Array>({
    max: 2 * MAX_ANCESTORS,
    maxSize: MAX_ANCESTOR_BYTES,
    sizeCalculation: header => header.byteLength + 1
  })

  constructor(context: HeaderSources) {
    this.#context = context
  }

  /** `height` must be on the best branch in `view`. */
  readBestHeader(height: number, view: TableView, key: string = this.#getBestKey(height, view)): Uint8Array {
    const { db, reader } = this.#context
    return (
      decodeHeaderRecord(key, db.blockHeaders[view](height)) ??
      this.#extractHeader(view === 'get' ? reader.readStagedBlock(height) : reader.readPublishedBlock(height))
    )
  }

  /** Reads the headers of the stored block `tip` and its ancestors, until the next change of `view`. */
  createAncestorReader(tip: Omit<BlockPosition, 'weight'>, view: TableView): AncestorReader {
    const { db, reader } = this.#context
    const sideKeys: string[] = []
    let nextKey: string | undefined = tip.key
    return height => {
      while (nextKey !== undefined && sideKeys.length <= tip.height - height) {
        const parent: Uint8Array | undefined = db.sideHeaders[view](nextKey)?.[0]
        if (parent !== undefined) sideKeys.push(nextKey)
        nextKey = parent && keyOf(parent)
      }
      const sideKey = sideKeys[tip.height - height]
      const key = sideKey ?? this.#getBestKey(height, view)
      let header = this.#cache.get(key)
      if (header === undefined) {
        header =
          sideKey === undefined
            ? copyBytes(this.readBestHeader(height, view, key))
            : this.#extractHeader(reader.readSideBlock(key, view)!)
        this.#cache.set(key, header)
      }
      return header
    }
  }

  #getBestKey(height: number, view: TableView): string {
    return getPositionKey(this.#context.db.positions[view](height)!)
  }

  #extractHeader(block: Uint8Array): Uint8Array {
    const header = this.#context.decoder.decodeHeader(block)
    if (header === undefined) throw new ChainmeshError('BAD_RULES', 'the header rule cannot decode a stored block')
    // A view would retain its whole block.
    return copyBytes(header)
  }
}
