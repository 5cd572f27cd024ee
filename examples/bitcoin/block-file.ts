/** Reads Bitcoin Core's `blk*.dat` format, which repeats 4 magic bytes, a length and a block; or one raw block. */
import { readFileSync } from 'node:fs'
import { keyOf } from 'chainmesh'
import { createMainnetGenesis } from './mainnet-genesis.js'
import { getLink, decodeTxs } from './rules.js'

/** Of mainnet, testnet3, testnet4, signet and regtest. */
const MAGICS = new Set(['f9beb4d9', '0b110907', '1c163f28', '0a03cf40', 'fabfb5da'])
const PREFIX_BYTES = 8

export function readBlockFile(path: string): Uint8Array[] {
  const file = readFileSync(path)
  const hasMagic = (offset: number): boolean => MAGICS.has(file.toString('hex', offset, offset + 4))
  if (!hasMagic(0)) {
    if (!isBlock(file)) throw new Error(`${path} is neither a block file nor a raw block`)
    return [file]
  }
  const blocks: Uint8Array[] = []
  // Bitcoin Core preallocates the file, so it may end in zeros.
  for (let offset = 0; file.subarray(offset).some(byte => byte !== 0);) {
    const start = offset + PREFIX_BYTES
    const end = hasMagic(offset) && start <= file.length ? start + file.readUInt32LE(offset + 4) : Infinity
    const block = file.subarray(start, end)
    if (end > file.length || getLink(block) === undefined)
      throw new Error(`${path} is truncated or damaged at byte ${offset}`)
    blocks.push(block)
    offset = end
  }
  return blocks
}

function isBlock(bytes: Uint8Array): boolean {
  try {
    return Boolean(decodeTxs(bytes)?.length)
  } catch {
    return false
  }
}

/**
 * Sorts `blocks`, which a node stores in order of arrival, so that each follows its parent. The first result is the
 * genesis: the real one, or else the first block whose parent is absent. Blocks that do not descend from it are
 * omitted.
 */
export function sortByAncestry(blocks: Uint8Array[]): Uint8Array[] {
  const byHash = new Map(blocks.map(block => [keyOf(getLink(block)!.hash), block]))
  const children = new Map<string, string[]>()
  for (const [hash, block] of byHash) {
    const parent = keyOf(getLink(block)!.parent)
    children.set(parent, [...(children.get(parent) ?? []), hash])
  }
  const mainnet = createMainnetGenesis()
  const mainnetHash = keyOf(getLink(mainnet)!.hash)
  const realGenesis =
    children.get(keyOf(new Uint8Array(32)))?.[0] ?? (children.has(mainnetHash) ? mainnetHash : undefined)
  const order = [realGenesis ?? [...children].find(([parent]) => !byHash.has(parent))![1][0]!]
  for (const hash of order) order.push(...(children.get(hash) ?? []))
  return order.map(hash => byHash.get(hash) ?? mainnet)
}
