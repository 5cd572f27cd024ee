/** A block is its parent's hash, a 4-byte nonce that proves a little work, and then its transactions. */
import { join } from 'node:path'
import {
  createMempool,
  createNode,
  createUtxoRules,
  equalBytes,
  invalid,
  openChain,
  packItems,
  sha256,
  unpackItems
} from 'chainmesh'
import { decodeTx, encodeTx, getSigner, hasValidSignature } from './transaction.js'
import type { ChainmeshNode, ChainRules, StoreChain, StoreMempool } from 'chainmesh'
import type { Output } from './transaction.js'

const [NONCE_OFFSET, TXS_OFFSET] = [32, 36]
export const MAX_BLOCK_TXS = 1000
/** Shallow, so that the example is short. A real chain with proof of work needs far more. */
export const FINALITY_DEPTH = 3

const hasWork = (block: Uint8Array): boolean => sha256(block)[0] === 0

// The generic rules keep the unspent outputs, reject double spends and overspending, and compute fees.
export const utxo = createUtxoRules({
  decodeTx,
  authorize: (tx, spentOutputs) =>
    spentOutputs.every(({ owner }) => equalBytes(owner, getSigner(tx)))
      ? undefined
      : invalid('NOT_OWNER', 'the signer must own every input')
})

const chainRules: ChainRules = {
  txs: block => (block.length < TXS_OFFSET ? undefined : unpackItems(block.subarray(TXS_OFFSET), MAX_BLOCK_TXS)),
  verify: {
    verifyTx(tx) {
      if (decodeTx(tx) === undefined) return invalid('BAD_TX', 'the transaction does not decode')
      return hasValidSignature(tx) ? undefined : invalid('BAD_SIGNATURE', 'the signature does not match the signer')
    },
    verifyBlock: block =>
      hasWork(block) ? undefined : invalid('NO_WORK', 'the block hash must start with a zero byte')
  },
  apply: utxo.apply
}

export function mineBlock(parent: Uint8Array, txs: Uint8Array[]): Uint8Array {
  const block = Buffer.concat([parent, Buffer.alloc(4), packItems(txs)])
  for (let nonce = 1; !hasWork(block); nonce++) block.writeUInt32BE(nonce, NONCE_OFFSET)
  return block
}

/** The genesis creates all coins. */
export const createGenesis = (outputs: Output[]): Uint8Array =>
  mineBlock(new Uint8Array(32), [encodeTx({ inputs: [], outputs })])

export interface UtxoNode {
  chain: StoreChain
  mempool: StoreMempool
  node: ChainmeshNode
  stop(): Promise<void>
}

export async function startNode(directory: string, genesis: Uint8Array, bootstrap: string[] = []): Promise<UtxoNode> {
  const chain = await openChain({
    directory: join(directory, 'chain'),
    genesis,
    rules: chainRules,
    finalityDepth: FINALITY_DEPTH
  })
  const mempool = createMempool({ chain, rules: utxo.pool })
  const node = await createNode({ chain, mempool, bootstrap })
  return { chain, mempool, node, stop: async () => node.stop().then(async () => chain.close()) }
}
