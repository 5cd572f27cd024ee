// Transactions that read `signature|sender|nonce|padding`, and a pool for them.
import { ACCEPTED, early, invalid, sha256 } from '@chainmesh/core'
import { MemoryPool } from '@chainmesh/testkit'

export const createSignedTx = (sender, nonce = 0, bytes = 0) =>
  Buffer.from(`signed|${sender}|${nonce}|`.padEnd(bytes, '.'))

/** Each transaction depends on the previous one. */
export const createTxChain = (sender, txCount, getByteLength = () => 0) =>
  Array.from({ length: txCount }, (_, nonce) => createSignedTx(sender, nonce, getByteLength()))

/** The same sender and nonce, with an invalid signature. */
export const forgeTx = tx => Buffer.from(tx).fill('forged', 0, 6)

export const hasAllTxs = ({ mempool }, txs) =>
  mempool.size >= txs.length && txs.every(tx => mempool.has(mempool.id(tx)))

export function createSignedPool() {
  const usedSlots = new Set()
  const parseFields = tx => Buffer.from(tx.subarray(0, 100)).toString().split('|')
  const getSlotKey = (sender, nonce) => `${sender}|${nonce}`
  const getNeed = (sender, nonce) => sha256(Buffer.from(getSlotKey(sender, nonce)))
  return new MemoryPool({
    judge: tx => {
      const [signature, sender, nonce] = parseFields(tx)
      if (signature !== 'signed') return invalid('BAD_SIGNATURE', 'invalid signature field')
      if (nonce > 0 && !usedSlots.has(getSlotKey(sender, nonce - 1))) return early(getNeed(sender, nonce - 1))
      usedSlots.add(getSlotKey(sender, nonce))
      return ACCEPTED
    },
    provides: tx => [getNeed(...parseFields(tx).slice(1))]
  })
}
