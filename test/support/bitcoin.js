import { Block, Transaction } from 'bitcoinjs-lib'
import { getLink } from '../../examples/dist/bitcoin/rules.js'

const REGTEST_BITS = 0x207fffff
const TIMESTAMP_2020 = 1_600_000_000

let serial = 0

export function createTransaction(previousHash = Buffer.alloc(32, 1), index = serial++) {
  const tx = new Transaction()
  tx.addInput(previousHash, index, undefined, Buffer.from(`script ${serial++}`))
  tx.addOutput(Uint8Array.of(0x51), 1n)
  return tx
}

/** Mines a block with valid proof of work at regtest difficulty. */
export function mineBlock(parent, { txs = [], bits = REGTEST_BITS, hasWork = true, time } = {}) {
  const coinbase = createTransaction(new Uint8Array(32), 0xffffffff)
  const transactions = [coinbase, ...txs]
  if (txs.some(tx => tx.hasWitnesses())) {
    coinbase.setWitness(0, [new Uint8Array(32)])
    coinbase.addOutput(
      Buffer.concat([Buffer.from('6a24aa21a9ed', 'hex'), Block.calculateMerkleRoot(transactions, true)]),
      0n
    )
  }
  const prevHash = parent === undefined ? new Uint8Array(32) : getLink(parent).hash
  const block = Object.assign(new Block(), {
    prevHash,
    merkleRoot: Block.calculateMerkleRoot(transactions),
    timestamp: time ?? (parent === undefined ? TIMESTAMP_2020 : Buffer.from(parent).readUInt32LE(68) + 600),
    bits,
    transactions
  })
  while (block.checkProofOfWork() !== hasWork) block.nonce++
  return block.toBuffer()
}
