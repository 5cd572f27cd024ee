import { ChainmeshError, keyOf, sha256 } from '@chainmesh/core'
import { requireSynchronous } from '../rule-results.js'
import { createMalformedVerdict } from '../verify/run-checks.js'
import type { BlockLink, Invalid } from '@chainmesh/core'
import type { ChainRules } from './types.js'

/** The byte length of a 512-bit hash. */
const MAX_HASH_BYTES = 64
/** Shorter transaction ids would have accidental collisions. */
const MIN_TX_ID_BYTES = 8
const SHA256_BYTES = 32

const EMPTY: readonly never[] = []

/** A block with its hash, parent hash and transactions. */
export interface DecodedBlock extends BlockLink {
  block: Uint8Array
  /** Set if the chain has the `header` rule. */
  header: Uint8Array | undefined
  key: string
  parentKey: string
  txs: Uint8Array[]
  txIds: readonly Uint8Array[]
  txKeys: readonly string[]
}

/** Whether `byteLength` is valid for a block hash or a transaction id, and therefore for an LMDB key. */
export function isHashLength(byteLength: number): boolean {
  return byteLength > 0 && byteLength <= MAX_HASH_BYTES
}

export function computeTxId(rules: Pick<ChainRules, 'txId'>, tx: Uint8Array): Uint8Array {
  const id = requireSynchronous('txId', rules.txId?.(tx)) ?? sha256(tx)
  if (id.byteLength < MIN_TX_ID_BYTES || id.byteLength > MAX_HASH_BYTES) {
    throw new ChainmeshError(
      'BAD_RULES',
      `txId returned ${id.byteLength} bytes, and must return ${MIN_TX_ID_BYTES} to ${MAX_HASH_BYTES}`
    )
  }
  return id
}

function getDefaultLink(block: Uint8Array): BlockLink | undefined {
  return block.byteLength < SHA256_BYTES ? undefined : { hash: sha256(block), parent: block.subarray(0, SHA256_BYTES) }
}

function requireDecodeResult<Result extends object>(result: Result | Invalid): Result {
  if (!('outcome' in result)) return result
  throw new ChainmeshError('BAD_RULES', `the rules cannot decode a stored block: ${result.reason}`)
}

/** Wraps the decoding rules: supplies their defaults, and converts their exceptions to verdicts. */
export class BlockDecoder {
  readonly #rules: ChainRules

  constructor(rules: ChainRules) {
    this.#rules = rules
  }

  /** True for the default `link`. A custom `link` may hash only a header. */
  get hashesWholeBlock(): boolean {
    return this.#rules.link === undefined
  }

  decodeLink(block: Uint8Array): BlockLink | undefined {
    try {
      const link = this.#rules.link === undefined ? getDefaultLink(block) : this.#rules.link(block)
      return link !== undefined && isHashLength(link.hash.byteLength) && link.parent.byteLength <= MAX_HASH_BYTES
        ? link
        : undefined
    } catch {
      return undefined
    }
  }

  decodeHeader(block: Uint8Array): Uint8Array | undefined {
    let header
    try {
      header = this.#rules.header?.(block)
    } catch {
      return undefined
    }
    if (requireSynchronous('header', header) === undefined || header instanceof Uint8Array) return header
    throw new ChainmeshError('BAD_RULES', `header must return a Uint8Array or undefined, not ${typeof header}`)
  }

  decodeTxs(block: Uint8Array): Uint8Array[] | Invalid {
    if (this.#rules.txs === undefined) return []
    let txs
    try {
      txs = this.#rules.txs(block)
    } catch (error) {
      return createMalformedVerdict('block', error)
    }
    return requireSynchronous('txs', txs) ?? createMalformedVerdict('block')
  }

  getTxId(tx: Uint8Array): Uint8Array {
    return computeTxId(this.#rules, tx)
  }

  decode(block: Uint8Array, link: BlockLink | undefined = this.decodeLink(block)): DecodedBlock | Invalid {
    if (link === undefined) return createMalformedVerdict('block')
    const txs = this.decodeTxs(block)
    if ('outcome' in txs) return txs
    const header = this.decodeHeader(block)
    if (header === undefined && this.#rules.header !== undefined) return createMalformedVerdict('header')
    const { hash, parent } = link
    const txIds = txs.length === 0 ? EMPTY : txs.map(tx => this.getTxId(tx))
    return {
      block,
      header,
      hash,
      parent,
      key: keyOf(hash),
      parentKey: keyOf(parent),
      txs,
      txIds,
      txKeys: txs.length === 0 ? EMPTY : txIds.map(keyOf)
    }
  }

  /** Decodes a block that was decoded successfully before it was stored. Throws `BAD_RULES` if that now fails. */
  decodeStoredBlock(block: Uint8Array): DecodedBlock {
    return requireDecodeResult(this.decode(block))
  }

  decodeStoredTxs(block: Uint8Array): Uint8Array[] {
    return requireDecodeResult(this.decodeTxs(block))
  }

  getWeight(block: Uint8Array, height: number): bigint {
    const weight = requireSynchronous('weight', this.#rules.weight?.(block, height)) ?? 1n
    if (typeof weight !== 'bigint') {
      throw new ChainmeshError('BAD_RULES', `weight must return a bigint, not ${typeof weight}`)
    }
    if (weight < 1n)
      throw new ChainmeshError('BAD_RULES', `weight must be at least 1, got ${weight} at height ${height}`)
    return weight
  }
}
