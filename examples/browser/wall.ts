/**
 * A wall of notes, as a chain that one authority signs. The nodes and the page run this same file. A block is a
 * signature of the rest: the parent's hash, a time, and packed notes. The genesis holds the authority's public key.
 */
import { publicKeyFromRaw } from '@libp2p/crypto/keys'
import {
  ACCEPTED,
  early,
  equalBytes,
  EventEmitter,
  invalid,
  keyOf,
  KNOWN,
  obsolete,
  packItems,
  sha256,
  unpackItems
} from 'chainmesh/plugins'
import { createMempool } from 'chainmesh/pool'
import type { PrivateKey, PublicKey } from '@libp2p/interface'
import type { BlockLink, Chain, ChainBlock, ChainEvents, Head, Invalid, Verdict } from 'chainmesh/plugins'
import type { StoreMempool } from 'chainmesh/pool'

export const BLOCK_INTERVAL_MS = 2000
export const MAX_TEXT_BYTES = 280
export const MAX_BLOCK_NOTES = 100

// Random bytes start each note, so that the same text can be sent twice.
const SALT_BYTES = 8

const [PARENT_OFFSET, TIME_OFFSET, NOTES_OFFSET] = [64, 96, 104]

export function encodeNote(text: string): Uint8Array {
  return Uint8Array.from([...crypto.getRandomValues(new Uint8Array(SALT_BYTES)), ...new TextEncoder().encode(text)])
}

export function decodeNote(note: Uint8Array): string {
  return new TextDecoder().decode(note.subarray(SALT_BYTES))
}

function verifyNote(note: Uint8Array): Invalid | undefined {
  const textBytes = note.byteLength - SALT_BYTES
  if (textBytes >= 1 && textBytes <= MAX_TEXT_BYTES) return undefined
  return invalid('BAD_NOTE', `a note has 1 to ${MAX_TEXT_BYTES} bytes of text, and this one has ${textBytes}`)
}

export async function signBlock(
  key: PrivateKey,
  parent: Uint8Array,
  time: number,
  txs: Uint8Array[]
): Promise<Uint8Array> {
  const body = packItems(txs)
  const block = new Uint8Array(NOTES_OFFSET + body.byteLength)
  block.set(parent, PARENT_OFFSET)
  new DataView(block.buffer).setFloat64(TIME_OFFSET, time)
  block.set(body, NOTES_OFFSET)
  block.set(await key.sign(block.subarray(PARENT_OFFSET)))
  return block
}

export function getBlockTime(block: Uint8Array): number {
  return new DataView(block.buffer, block.byteOffset).getFloat64(TIME_OFFSET)
}

/** It is in memory, and has no forks: with one authority, each block is final. */
export class WallChain extends EventEmitter<ChainEvents> implements Chain {
  readonly network: Uint8Array
  readonly #authority: PublicKey
  readonly #blocks: ChainBlock[] = []
  readonly #heights = new Map<string, number>()

  constructor(genesis: Uint8Array) {
    super()
    this.#authority = publicKeyFromRaw(unpackItems(genesis.subarray(NOTES_OFFSET), 1)[0]!)
    this.network = this.#storeBlock(genesis, this.link(genesis)!, []).hash
  }

  status(): Head {
    const { height, hash } = this.#blocks.at(-1)!
    return { height, hash, weight: BigInt(height), finalized: height, lowest: 0 }
  }

  link(block: Uint8Array): BlockLink | undefined {
    if (block.byteLength < NOTES_OFFSET) return undefined
    return { hash: sha256(block), parent: block.subarray(PARENT_OFFSET, TIME_OFFSET) }
  }

  hashAt(height: number): Uint8Array | undefined {
    return this.#blocks[height]?.hash
  }

  get(hash: Uint8Array): Uint8Array | undefined {
    return this.#blocks[this.#heights.get(keyOf(hash)) ?? -1]?.block
  }

  read(from: number, count: number, maxBytes: number): Uint8Array[] {
    let totalBytes = 0
    return this.#blocks
      .slice(from, from + count)
      .map(({ block }) => block)
      .filter((block, index) => (totalBytes += block.byteLength) <= maxBytes || index === 0)
  }

  async import(views: Uint8Array[]): Promise<Verdict[]> {
    // Each argument may be a view of a larger frame, so keep a copy.
    const blocks = views.map(view => new Uint8Array(view))
    const txLists = await Promise.all(blocks.map(async block => this.#verifyBlock(block).catch(() => undefined)))
    return blocks.map((block, index) => this.#appendBlock(block, txLists[index]))
  }

  /** Returns the notes of a valid block. It may throw for bytes that do not decode. */
  async #verifyBlock(block: Uint8Array): Promise<Uint8Array[] | undefined> {
    const isSigned = await this.#authority.verify(block.subarray(PARENT_OFFSET), block.subarray(0, PARENT_OFFSET))
    const txs = unpackItems(block.subarray(NOTES_OFFSET), MAX_BLOCK_NOTES)
    return isSigned && !txs.some(verifyNote) ? txs : undefined
  }

  #appendBlock(block: Uint8Array, txs: Uint8Array[] | undefined): Verdict {
    const link = this.link(block)
    if (link === undefined || txs === undefined) return invalid('BAD_BLOCK', 'expected notes that the authority signed')
    if (this.#heights.has(keyOf(link.hash))) return KNOWN
    if (!this.#heights.has(keyOf(link.parent))) return early(link.parent)
    if (!equalBytes(link.parent, this.status().hash)) return obsolete('FORK', 'the parent block already has a child')
    const connected = [this.#storeBlock(block, link, txs)]
    this.emit('head', { head: this.status(), disconnected: [], connected })
    return ACCEPTED
  }

  #storeBlock(block: Uint8Array, link: BlockLink, txs: Uint8Array[]): ChainBlock {
    const chainBlock = { ...link, height: this.#blocks.length, block, txs }
    this.#heights.set(keyOf(link.hash), chainBlock.height)
    this.#blocks.push(chainBlock)
    return chainBlock
  }
}

/** What a node or a page passes to Chainmesh. */
export function createWall(genesis: Uint8Array): { chain: WallChain; mempool: StoreMempool; blockIntervalMs: number } {
  const chain = new WallChain(genesis)
  const mempool = createMempool({ chain, rules: { verifyTx: verifyNote } })
  return { chain, mempool, blockIntervalMs: BLOCK_INTERVAL_MS }
}
