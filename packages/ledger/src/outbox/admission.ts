/** Decides whether a verified transfer may be stored, counting both acknowledged and pooled transfers. */
import { obsolete, refused, toHex } from '@chainmesh/core'
import { readAccount } from '../rules/accounts.js'
import { checkFee } from '../rules/pool-rules.js'
import { decodeTransfer, getTransferId } from '../transfer.js'
import { isPruned } from './confirmations.js'
import type { FeePolicy } from '../rules/pool-rules.js'
import type { Transfer } from '../transfer.js'
import type { SenderReservations } from './reservations.js'
import type { Rejection } from '@chainmesh/core'
import type { PendingAccount, StoreChain, StoreMempool } from '@chainmesh/store'

export interface OutboxContext extends FeePolicy {
  chain: StoreChain
  mempool: StoreMempool
  /** The imports in progress of blocks that this node has signed. */
  proposals: Set<Promise<unknown>>
  /** Those blocks. */
  proposedBlocks: Set<Uint8Array>
}

export interface TransferCandidate {
  id: Uint8Array
  transfer: Transfer
  /** Whether it may take the nonce of a pending transfer. */
  canReplace: boolean
}

export interface AdmissionResult {
  outcome: 'admitted'
  /** The id of the pooled transfer with the same nonce, if this node did not acknowledge that one. */
  foreignConflictId?: string | undefined
}

export type PooledBySender = Map<SenderReservations, PendingAccount>

interface ConflictingTransfer {
  txid: string
  amount: bigint
  fee: bigint
}

const ADMITTED: AdmissionResult = { outcome: 'admitted' }

/** `pooledBySender` caches the pool's view of each sender, for calls between which the pool cannot change. */
export function checkAdmission(
  context: OutboxContext,
  { id, transfer, canReplace }: TransferCandidate,
  sender: SenderReservations | undefined,
  pooledBySender: PooledBySender
): AdmissionResult | Rejection {
  const { chain, mempool, reservations, minFee } = context
  const { from, nonce, amount, fee } = transfer
  const pooledAccount =
    sender === undefined
      ? mempool.pending(from)
      : pooledBySender.getOrInsertComputed(sender, () => reservations.synchronize(sender))
  let foreignConflict: ConflictingTransfer | undefined
  if (nonce < pooledAccount.nonce) {
    if (mempool.has(id) || chain.findTx(id) !== undefined) return ADMITTED
    const nextNonce = readAccount(from, chain.state).nonce
    if (nonce < nextNonce) {
      const caveat = isPruned(chain)
        ? `. This transfer may itself be confirmed below height ${chain.status().lowest}, where blocks are pruned`
        : ''
      return obsolete('NONCE_USED', `nonce ${nonce} is used: the sender's next nonce is ${nextNonce}${caveat}`)
    }
    if (sender?.byNonce.has(nonce) !== true) foreignConflict = describeConflict(mempool.getByNonce(from, nonce)!)
  }

  const conflict = foreignConflict ?? sender?.byNonce.get(nonce)
  if (conflict !== undefined && !canReplace) {
    return obsolete(
      'NONCE_PENDING',
      `nonce ${nonce} is reserved by the transfer ${conflict.txid}, and "replace" is false`
    )
  }
  const feeRejection = checkFee(transfer, minFee, conflict)
  if (feeRejection !== undefined) return feeRejection

  // The later nonces count too, so that no new transfer leaves an acknowledged one without funds.
  const unspentBalance = pooledAccount.balance - pooledAccount.credited - (sender?.unpooledCost ?? 0n)
  const availableBalance =
    (unspentBalance > 0n ? unspentBalance : 0n) + (conflict === undefined ? 0n : conflict.amount + conflict.fee)
  if (amount + fee > availableBalance) {
    const reason = `amount plus fee is ${amount + fee}, and the sender has ${availableBalance} to spend beside its other pending transfers`
    return refused('INSUFFICIENT_BALANCE', reason)
  }
  return foreignConflict === undefined ? ADMITTED : { outcome: 'admitted', foreignConflictId: foreignConflict.txid }
}

function describeConflict(tx: Uint8Array): ConflictingTransfer {
  const { amount, fee } = decodeTransfer(tx)!
  return { txid: toHex(getTransferId(tx)), amount, fee }
}
