/**
 * Checks an LMDB data file with ordinary reads. LMDB memory-maps the file without validation, so a missing page crashes
 * the process with SIGBUS. The offsets are those of `mdb.c` in the `lmdb` package, on a 64-bit little-endian machine.
 */
import { Buffer } from 'node:buffer'
import { closeSync, existsSync, fstatSync, openSync, readFileSync, readSync } from 'node:fs'

const HAS_KNOWN_LAYOUT = ['x64', 'arm64', 'riscv64', 'loong64'].includes(process.arch)
const BOOT_ID_FILE = '/proc/sys/kernel/random/boot_id'

/** `MDB_page_header`. */
const PAGE = { number: 0, flags: 18, lower: 20, bytes: 24 }
/** `MDB_meta`, from the start of its page. */
const META = {
  magic: 24,
  pageBytes: 48,
  flags: 52,
  freeTree: 48,
  mainTree: 96,
  lastPage: 144,
  txnId: 152,
  bootId: 160,
  bytes: 168
}
/** `MDB_node`. */
const NODE = { flags: 4, keyBytes: 6, bytes: 8 }
/** The offset of `md_root` in `MDB_db`. */
const TREE_ROOT_OFFSET = 40

const MDB_MAGIC = 0xbeefc0de
const MDB_OVERLAPPINGSYNC = 0x1000
const P_BRANCH = 0x01
const P_LEAF = 0x02
const F_BIGDATA = 0x01
const F_SUBDATA = 0x02
/** LMDB's cursors hold 32 pages, and each table is a tree below the main one. */
const MAX_DEPTH = 64

export interface DataFileStatus {
  /** A description of the damage, if any. */
  damage?: string | undefined
  /** The last commit was not flushed before a power failure, so the next writer rolls back to an earlier commit. */
  needsRollback: boolean
}

/** Reads the meta pages, and with `scanPages` every page of every tree. */
export function inspectDataFile(path: string, scanPages: boolean): DataFileStatus {
  const descriptor = openSync(path, 'r')
  try {
    const file = new DataFile(descriptor)
    if (file.byteLength === 0) return { damage: 'the file is empty', needsRollback: false }
    return HAS_KNOWN_LAYOUT ? file.inspectPages(scanPages) : { needsRollback: false }
  } finally {
    closeSync(descriptor)
  }
}

class DataFile {
  readonly byteLength: number
  readonly #descriptor: number
  #pageBytes = 0

  constructor(descriptor: number) {
    this.#descriptor = descriptor
    this.byteLength = fstatSync(descriptor).size
  }

  inspectPages(scanPages: boolean): DataFileStatus {
    const firstMeta = this.#readBytes(0, META.bytes)
    this.#pageBytes = firstMeta.readUInt32LE(META.pageBytes)
    const secondMeta = this.#readBytes(this.#pageBytes, META.bytes)
    if (
      this.#pageBytes < 2 * META.bytes ||
      [firstMeta, secondMeta].some(meta => meta.readUInt32LE(META.magic) !== MDB_MAGIC)
    ) {
      return { damage: `its ${this.byteLength} bytes do not start with LMDB's two meta pages`, needsRollback: false }
    }
    const meta = selectMetaPage(
      selectMetaPage(firstMeta, secondMeta),
      this.#readBytes(this.#pageBytes >>> 1, META.bytes)
    )
    const needsRollback = getTxnId(meta) < Math.max(getTxnId(firstMeta), getTxnId(secondMeta))
    // LMDB never writes a page that one commit both allocates and frees, so a short file may still be complete.
    const isShort = this.byteLength < (readUint64(meta, META.lastPage) + 1) * this.#pageBytes
    if (!isShort && !scanPages) return { needsRollback }
    const damage = this.#scanTree(meta, META.freeTree, 0) ?? this.#scanTree(meta, META.mainTree, 0)
    return { damage, needsRollback }
  }

  #scanTree(page: Buffer, offset: number, depth: number): string | undefined {
    const root = readUint64(page, offset + TREE_ROOT_OFFSET)
    return root === -1 ? undefined : this.#scanPage(root, depth)
  }

  #scanPage(pageNumber: number, depth: number): string | undefined {
    const truncation = this.#checkExtent(pageNumber, this.#pageBytes)
    if (truncation !== undefined) return truncation
    const page = this.#readBytes(pageNumber * this.#pageBytes, this.#pageBytes)
    const flags = page.readUInt16LE(PAGE.flags)
    const malformedMessage = `page ${pageNumber} is not a valid B-tree page`
    if (readUint64(page, PAGE.number) !== pageNumber || (flags & (P_BRANCH | P_LEAF)) === 0) return malformedMessage
    if (depth > MAX_DEPTH) return malformedMessage
    try {
      for (let pointer = 0; pointer < page.readUInt16LE(PAGE.lower); pointer += 2) {
        const nodeOffset = PAGE.bytes + page.readUInt16LE(PAGE.bytes + pointer)
        const damage =
          (flags & P_BRANCH) === 0
            ? this.#scanLeafNode(page, nodeOffset, depth)
            : this.#scanPage(page.readUIntLE(nodeOffset, 6), depth + 1)
        if (damage !== undefined) return damage
      }
    } catch (error) {
      if (error instanceof RangeError) return malformedMessage
      throw error
    }
    return undefined
  }

  /** Throws a `RangeError` if the node does not lie within `page`. */
  #scanLeafNode(page: Buffer, nodeOffset: number, depth: number): string | undefined {
    const flags = page.readUInt16LE(nodeOffset + NODE.flags)
    const valueOffset = nodeOffset + NODE.bytes + page.readUInt16LE(nodeOffset + NODE.keyBytes)
    const valueBytes = page.readUInt32LE(nodeOffset)
    if ((flags & F_BIGDATA) !== 0) return this.#checkExtent(readUint64(page, valueOffset), PAGE.bytes + valueBytes)
    if (valueOffset + valueBytes > page.byteLength)
      throw new RangeError(`the value of ${valueBytes} bytes at offset ${valueOffset} exceeds the page size`)
    return (flags & F_SUBDATA) === 0 ? undefined : this.#scanTree(page, valueOffset, depth + 1)
  }

  #checkExtent(pageNumber: number, byteLength: number): string | undefined {
    const endOffset = pageNumber * this.#pageBytes + byteLength
    if (pageNumber >= 0 && endOffset <= this.byteLength) return undefined
    return `the file is truncated: expected at least ${endOffset} bytes, got ${this.byteLength}`
  }

  /** Bytes beyond the end of the file read as zeros. */
  #readBytes(position: number, byteLength: number): Buffer {
    const bytes = Buffer.alloc(byteLength)
    readSync(this.#descriptor, bytes, 0, byteLength, position)
    return bytes
  }
}

/** As `mdb_pick_meta` on opening: selects the later commit, unless it may have been unflushed at a reboot. */
function selectMetaPage(firstMeta: Buffer, secondMeta: Buffer): Buffer {
  if (getTxnId(secondMeta) === 0) return firstMeta
  const latestMeta = getTxnId(firstMeta) >= getTxnId(secondMeta) ? firstMeta : secondMeta
  const isFlushed = (latestMeta.readUInt16LE(META.flags) & MDB_OVERLAPPINGSYNC) === 0
  if (isFlushed || readUint64(latestMeta, META.bootId) === readBootId()) return latestMeta
  return getTxnId(firstMeta) > getTxnId(secondMeta) ? secondMeta : firstMeta
}

function readBootId(): number | undefined {
  return existsSync(BOOT_ID_FILE) ? Number.parseInt(readFileSync(BOOT_ID_FILE, 'latin1'), 16) : undefined
}

function getTxnId(meta: Buffer): number {
  return readUint64(meta, META.txnId)
}

/** LMDB's "no page", which has every bit set, reads as -1. */
function readUint64(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigInt64LE(offset))
}
