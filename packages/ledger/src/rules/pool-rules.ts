import { obsolete, refused } from '@chainmesh/core'
import { getMinReplacementPriority } from '@chainmesh/store'
import { isSamePayment } from '../outbox/reservations.js'
import { decodeTransfer } from '../transfer.js'
import { readAccount } from './accounts.js'
import type { NonceReservations } from '../outbox/reservations.js'
import type { Transfer } from '../transfer.js'
import type { Rejection } from '@chainmesh/core'
import type { PoolRules } from '@chainmesh/store'

/** The node's own policy. Blocks are not subject to it. */
export interface FeePolicy {
  minFee: bigint
  reservations: NonceReservations
}

/** With these rules the pool orders each sender's transfers by nonce, bounds them by balance, and replaces by fee. */
export function createPoolRules({ minFee, reservations }: FeePolicy): PoolRules {
  return {
    describe(tx) {
      const transfer = decodeTransfer(tx)
      if (transfer === undefined) return undefined
      const { from, to, amount, fee, nonce } = transfer
      return { priority: fee, sender: { account: from, nonce, cost: amount + fee }, credits: [{ account: to, amount }] }
    },
    account: readAccount,
    // An acknowledged transfer reserves its nonce even outside the pool, so no peer can restore the one that it
    // replaced. It is also exempt from a `minFee` that was raised after its acknowledgement.
    check(tx) {
      const transfer = decodeTransfer(tx)!
      const reservation = reservations.get(transfer)
      if (reservation !== undefined && isSamePayment(reservation, transfer)) return undefined
      return checkFee(transfer, minFee, reservation)
    }
  }
}

/** `conflicting` is the pending transfer that has the same sender and nonce, if there is one. */
export function checkFee(
  { fee, nonce }: Transfer,
  minFee: bigint,
  conflicting: { txid: string; fee: bigint } | undefined
): Rejection | undefined {
  if (conflicting !== undefined) {
    const replacementFee = getMinReplacementPriority(conflicting.fee)
    if (fee < replacementFee) {
      const reason = `nonce ${nonce} is reserved by the transfer ${conflicting.txid}`
      return obsolete('OUTRANKED', `${reason}: a replacement needs a fee of at least ${replacementFee}, not ${fee}`)
    }
  }
  return fee < minFee
    ? refused('FEE_TOO_LOW', `the fee is ${fee}, and this node's minimum fee is ${minFee}`)
    : undefined
}
