/**
 * A minimal block format: the parent's hash, a flag byte, then packed transactions. A block's hash is the SHA-256 of
 * all its bytes, except for the flag that `corruptBlock` sets.
 */
import { packItems, sha256, unpackItems } from '@chainmesh/core'
import { concatPooled } from '@chainmesh/core/internal'
import type { BlockLink, CompactRules } from '@chainmesh/core'

const HASH_BYTES = 32
const HEADER_BYTES = HASH_BYTES + 1
const CORRUPT_FLAG = 2

const textEncoder = new TextEncoder()

export interface BlockContent {
  txs?: Uint8Array[]
  /** Makes a block that links normally, but that `MemoryChain` rejects as invalid. */
  invalid?: boolean
}

export function makeBlock(parent: Uint8Array, { txs = [], invalid = false }: BlockContent = {}): Uint8Array {
  return concatPooled([parent, Uint8Array.of(Number(invalid)), packItems(txs)])
}

export function makeGenesis(name: string = 'testkit'): Uint8Array {
  return makeBlock(new Uint8Array(HASH_BYTES), { txs: [textEncoder.encode(name)] })
}

export interface BranchOptions {
  /** Branches with different names have different blocks. */
  name?: string
  /** The approximate size of each block. */
  blockBytes?: number
}

/** Returns `count` deterministic blocks on top of the block with the hash `parent`. */
export function makeBranch(
  parent: Uint8Array,
  count: number,
  { name = 'main', blockBytes = 64 }: BranchOptions = {}
): Uint8Array[] {
  let tip = parent
  return Array.from({ length: count }, (_, index) => {
    const label = `${name} ${index} `
    const block = makeBlock(tip, { txs: [repeatText(label, Math.max(label.length, blockBytes - HEADER_BYTES - 2))] })
    tip = sha256(block)
    return block
  })
}

function repeatText(text: string, byteLength: number): Uint8Array {
  return textEncoder.encode(text.repeat(Math.ceil(byteLength / text.length))).subarray(0, byteLength)
}

/** Returns an invalid copy with the same hash, like a real block with mutated signatures. */
export function corruptBlock(block: Uint8Array): Uint8Array {
  return withFlags(block, block[HASH_BYTES]! | CORRUPT_FLAG)
}

export function linkBlock(block: Uint8Array): BlockLink | undefined {
  if (block.byteLength < HEADER_BYTES) return undefined
  const flags = block[HASH_BYTES]!
  return {
    hash: sha256((flags & CORRUPT_FLAG) === 0 ? block : withFlags(block, flags ^ CORRUPT_FLAG)),
    parent: block.subarray(0, HASH_BYTES)
  }
}

function withFlags(block: Uint8Array, flags: number): Uint8Array {
  return concatPooled([block]).fill(flags, HASH_BYTES, HEADER_BYTES)
}

/** Returns the block's transactions, or `undefined` if it is invalid. */
export function decodeBlockTxs(block: Uint8Array): Uint8Array[] | undefined {
  if (block[HASH_BYTES] !== 0) return undefined
  try {
    return unpackItems(block.subarray(HEADER_BYTES), Infinity)
  } catch {
    return undefined
  }
}

export const COMPACT_RULES: CompactRules = {
  split(block) {
    // An invalid block may have passed a precheck.
    const txs = decodeBlockTxs(block)
    return txs && { shell: block.subarray(0, HEADER_BYTES), txs }
  },
  join: (shell, txs) => concatPooled([shell, packItems(txs)])
}
