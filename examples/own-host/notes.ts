/**
 * A chain of notes that implements the two ports directly. A transaction is a line of text, and a block is its parent's
 * hash followed by notes. It has one producer and no forks; use `openChain` for a chain with forks.
 */
import { EventEmitter } from 'node:events'
import {
  ACCEPTED,
  early,
  equalBytes,
  fromKey,
  invalid,
  keyOf,
  KNOWN,
  obsolete,
  packItems,
  refused,
  sha256,
  unpackItems
} from 'chainmesh/plugins'
import type { BlockLink, Chain, ChainEvents, Head, Mempool, MempoolEvents, Verdict } from 'chainmesh/plugins'

const HASH_BYTES = 32
const MAX_NOTE_BYTES = 140
const MAX_POOLED_NOTES = 1000

const isNote = (tx: Uint8Array): boolean => tx.byteLength > 0 && tx.byteLength <= MAX_NOTE_BYTES

export function makeBlock(parent: Uint8Array, notes: Uint8Array[]): Uint8Array {
  return Buffer.concat([parent, packItems(notes)])
}

function decodeNotes(block: Uint8Array): Uint8Array[] | undefined {
  try {
    return unpackItems(block.subarray(HASH_BYTES), MAX_POOLED_NOTES)
  } catch {
    // A port throws only for a local failure. Malformed input gets a verdict.
    return undefined
  }
}

export class NoteChain extends EventEmitter<ChainEvents> implements Chain {
  readonly #blocks = [makeBlock(new Uint8Array(HASH_BYTES), [Buffer.from('the first note')])]
  readonly network = sha256(this.#blocks[0]!)
  readonly #heights = new Map([[keyOf(this.network), 0]])

  status(): Head {
    const height = this.#blocks.length - 1
    return { height, hash: this.hashAt(height)!, weight: BigInt(height), finalized: height, lowest: 0 }
  }

  link(block: Uint8Array): BlockLink | undefined {
    return block.byteLength < HASH_BYTES ? undefined : { hash: sha256(block), parent: block.subarray(0, HASH_BYTES) }
  }

  hashAt(height: number): Uint8Array | undefined {
    const block = this.#blocks[height]
    return block && sha256(block)
  }

  get(hash: Uint8Array): Uint8Array | undefined {
    return this.#blocks[this.#heights.get(keyOf(hash)) ?? -1]
  }

  read(from: number, count: number, maxBytes: number): Uint8Array[] {
    let bytes = 0
    return this.#blocks
      .slice(from, from + count)
      .filter((block, index) => (bytes += block.byteLength) <= maxBytes || index === 0)
  }

  async import(blocks: Uint8Array[]): Promise<Verdict[]> {
    // The bytes may be a view of a larger frame, so keep a copy.
    return blocks.map(block => this.#appendBlock(Buffer.from(block)))
  }

  #appendBlock(block: Uint8Array): Verdict {
    const link = this.link(block)
    const txs = decodeNotes(block)
    if (link === undefined || txs?.every(isNote) !== true)
      return invalid('BAD_BLOCK', 'expected a parent hash followed by packed notes')
    if (this.#heights.has(keyOf(link.hash))) return KNOWN
    if (!this.#heights.has(keyOf(link.parent))) return early(link.parent)
    if (!equalBytes(link.parent, this.status().hash)) return obsolete('FORK', 'the parent block already has a child')

    const height = this.#blocks.push(block) - 1
    this.#heights.set(keyOf(link.hash), height)
    this.emit('head', { head: this.status(), disconnected: [], connected: [{ ...link, height, block, txs }] })
    return ACCEPTED
  }
}

export class NotePool extends EventEmitter<MempoolEvents> implements Mempool {
  readonly #notes = new Map<string, Uint8Array>()
  readonly #confirmed = new Set<string>()

  constructor(chain: Chain) {
    super()
    chain.on('head', ({ connected }) => {
      const ids = connected.flatMap(block => block.txs.map(tx => this.id(tx)))
      for (const id of ids) this.#confirmed.add(keyOf(id))
      this.emit(
        'removed',
        ids.filter(id => this.#notes.delete(keyOf(id))).map(id => ({ id, cause: 'confirmed' }))
      )
    })
  }

  get size(): number {
    return this.#notes.size
  }

  id(tx: Uint8Array): Uint8Array {
    return sha256(tx)
  }

  add(txs: Uint8Array[]): Verdict[] {
    return txs.map(tx => {
      const id = this.id(tx)
      if (!isNote(tx)) return invalid('BAD_NOTE', `a note has from 1 to ${MAX_NOTE_BYTES} bytes`)
      if (this.#notes.has(keyOf(id))) return KNOWN
      if (this.#confirmed.has(keyOf(id))) return obsolete('CONFIRMED', 'the note is already confirmed')
      if (this.size >= MAX_POOLED_NOTES)
        return refused('POOL_FULL', `the pool has reached its limit of ${MAX_POOLED_NOTES} notes`)
      this.#notes.set(keyOf(id), Buffer.from(tx))
      this.emit('added', [{ id, tx }])
      return ACCEPTED
    })
  }

  get(ids: Uint8Array[]): Array<Uint8Array | undefined> {
    return ids.map(id => this.#notes.get(keyOf(id)))
  }

  ids(): Uint8Array[] {
    return Array.from(this.#notes.keys(), fromKey)
  }
}
