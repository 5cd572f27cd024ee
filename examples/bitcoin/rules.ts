/**
 * Bitcoin's block links, headers and merkle roots. It runs no scripts and tracks no UTXOs, so it must not be used to
 * accept payments.
 */
import { Block, Transaction } from 'bitcoinjs-lib'
import { equalBytes, invalid, openChain, toHex, TRAILING_TXS } from 'chainmesh'
import {
  checkDifficulty,
  checkTime,
  checkWork,
  getConsensusParameters,
  getWork,
  hashHeader,
  HEADER_BYTES
} from './header-rules.js'
import type { BlockLink, ChainInit, ChainRules, Invalid, PoolRules, StoreChain } from 'chainmesh'

export { formatHash } from './header-rules.js'

/** 25 August 2017, the day after segwit activated. Earlier blocks may have a witness commitment with no witness. */
const SEGWIT_TIME = 1_503_619_200
const COMMITMENT_PREFIX = Buffer.from('6a24aa21a9ed', 'hex')
const COMMITMENT_BYTES = COMMITMENT_PREFIX.length + 32

export function getLink(block: Uint8Array): BlockLink | undefined {
  if (block.length < HEADER_BYTES) return undefined
  return { hash: hashHeader(block), parent: block.subarray(4, 36) }
}

/**
 * Returns views of the block's transactions, or `undefined` for trailing bytes or a non-canonical length, which no hash
 * covers.
 */
export function decodeTxs(bytes: Uint8Array): Uint8Array[] | undefined {
  const block = Block.fromBuffer(bytes)
  if (block.transactions === undefined || !equalBytes(block.toBuffer(), bytes)) return undefined
  const lengths = block.transactions.map(tx => tx.byteLength())
  let offset = bytes.length - lengths.reduce((sum, length) => sum + length, 0)
  return lengths.map(length => bytes.subarray(offset, (offset += length)))
}

export function createBitcoinRules(genesis: Uint8Array, parameters = getConsensusParameters(genesis)): ChainRules {
  return {
    link: getLink,
    txs: decodeTxs,
    // The shell is the header and the transaction count.
    compact: TRAILING_TXS,
    weight: getWork,
    // With these two, sync proves a branch's work before it fetches any block.
    header: block => (block.length < HEADER_BYTES ? undefined : block.subarray(0, HEADER_BYTES)),
    checkHeader: (header, context) =>
      header.length === HEADER_BYTES
        ? (checkWork(header, parameters) ??
          checkDifficulty(header, context, parameters) ??
          checkTime(header, context, parameters))
        : invalid('MALFORMED', `expected a header of ${HEADER_BYTES} bytes, got ${header.length}`),
    verify: {
      // It also runs before a relayed block is decoded, to decide whether that is forwarded before its import.
      verifyBlock: block => verifyEncoding(block) ?? verifyBody(block),
      verifyTx: tx =>
        equalBytes(Transaction.fromBuffer(tx).toBuffer(), tx)
          ? undefined
          : invalid('BAD_ENCODING', 'transaction has a non-canonical length prefix')
    }
  }
}

export async function openBitcoinChain(
  directory: string,
  genesis: Uint8Array,
  knownWork: Pick<ChainInit, 'minimumWeight' | 'checkpoints'> = {}
): Promise<StoreChain> {
  return openChain({ directory, genesis, rules: createBitcoinRules(genesis), ...knownWork })
}

function verifyEncoding(block: Uint8Array): Invalid | undefined {
  try {
    if (decodeTxs(block) !== undefined) return undefined
  } catch {
    // bitcoinjs-lib throws on a truncated block.
  }
  return invalid('MALFORMED', 'the block is truncated, or has trailing bytes or a non-canonical length')
}

/** The block hash covers only the header, so each check rejects a mutated body with the real block's hash. */
export function verifyBody(bytes: Uint8Array): Invalid | undefined {
  const block = Block.fromBuffer(bytes)
  const [coinbase, ...otherTxs] = block.transactions ?? []
  if (coinbase?.isCoinbase() !== true || otherTxs.some(tx => tx.isCoinbase())) {
    return invalid('BAD_COINBASE', 'the first transaction, and no other, must be a coinbase')
  }
  // This also rejects duplicated trailing transactions, which leave the root unchanged (CVE-2012-2459).
  if (!block.checkTxRoots()) return invalid('BAD_MERKLE_ROOT', "the transactions do not match the header's merkle root")

  // bitcoinjs-lib accepts a block stripped of every witness, and one with extra items in the coinbase witness.
  const { witness } = coinbase.ins[0]!
  const needsWitness =
    witness.length > 0 || (block.timestamp >= SEGWIT_TIME && coinbase.outs.some(({ script }) => isCommitment(script)))
  if (needsWitness && !(witness.length === 1 && witness[0]!.length === 32)) {
    return invalid('BAD_WITNESS', `the coinbase witness must be one item of 32 bytes, got ${witness.length} items`)
  }
  return undefined
}

function isCommitment(script: Uint8Array): boolean {
  return (
    script.length >= COMMITMENT_BYTES && equalBytes(script.subarray(0, COMMITMENT_PREFIX.length), COMMITMENT_PREFIX)
  )
}

export const poolRules: PoolRules = {
  // Transactions that spend the same output conflict.
  describe: tx => ({
    spends: Transaction.fromBuffer(tx).ins.map(({ hash, index }) => Buffer.from(`${toHex(hash)}:${index}`))
  }),
  check: tx =>
    Transaction.fromBuffer(tx).isCoinbase()
      ? invalid('LONE_COINBASE', 'a coinbase is valid only in its block')
      : undefined
}
