/** Chooses a nonce, signs and submits. */
import { ChainmeshError, toHex } from '@chainmesh/core'
import { parseAddress } from '../address.js'
import { parseAmount, requireAmount } from '../amount.js'
import { getTransferId, signTransfer } from '../transfer.js'
import { UncertainPaymentError } from './uncertain-payment.js'
import type { KeyPair } from '../keys/key-pair.js'
import type { AccountResult } from '../rpc-results.js'
import type { RpcClient, TxSendResult } from '@chainmesh/node/rpc-client'

/** When several clients use one account, one succeeds in each attempt. The limit is far above real concurrency. */
const MAX_NONCE_ATTEMPTS = 1000

/** The error codes which mean that another transfer used the nonce after it was read. */
const NONCE_CONFLICT_CODES = ['NONCE_PENDING', 'NONCE_USED', 'OUTRANKED']

export interface Payment {
  /** An address, or a public key. */
  to: string | Uint8Array
  amount: bigint
  /** It never follows the node's `minFee`, which a node could set to the whole balance. @default 1n */
  fee?: bigint | undefined
  /** Replaces the pending transfer with this nonce. Without it, none is replaced. */
  nonce?: bigint | undefined
  /** The sender's name in error messages. @default its address */
  accountName?: string | undefined
  signal?: AbortSignal | undefined
}

/** Without `payment.nonce`, retries with the next nonce when a concurrent transfer has used the current one. */
export async function sendPayment(
  rpc: RpcClient,
  network: Uint8Array,
  key: KeyPair,
  payment: Payment
): Promise<TxSendResult> {
  const { amount, fee = 1n, signal } = payment
  const to = typeof payment.to === 'string' ? parseAddress(payment.to, '"to"') : payment.to
  const cost = requireAmount(amount, 'the amount') + requireAmount(fee, 'the fee')
  const replace = payment.nonce !== undefined
  for (let attempt = 0; attempt < MAX_NONCE_ATTEMPTS; attempt++) {
    const tx = signTransfer(key, { network, to, amount, fee, nonce: await chooseNonce(rpc, key, cost, payment) })
    const id = toHex(getTransferId(tx))
    signal?.throwIfAborted()
    try {
      const result = await rpc.call<TxSendResult>('tx_send', { tx: toHex(tx), replace }, { signal })
      // `known` means that another client signed identical bytes, which is a different payment.
      if (replace || result.outcome !== 'known') return { ...result, id }
    } catch (error) {
      if (!isRejection(error)) throw new UncertainPaymentError(id, error, signal)
      if (replace || !NONCE_CONFLICT_CODES.includes(error.code)) throw error
    }
  }
  throw new ChainmeshError(
    'NONCE_PENDING',
    `nonce conflict in all ${MAX_NONCE_ATTEMPTS} attempts; the transfer was not sent`
  )
}

async function chooseNonce(rpc: RpcClient, { address }: KeyPair, cost: bigint, payment: Payment): Promise<bigint> {
  const { nonce, accountName = address, signal } = payment
  const { pending } = await rpc.call<AccountResult>('account_get', { address }, { signal })
  const nextNonce = parseAmount(pending.nonce, "the node's nonce")
  // A transfer with a nonce gap or without funds could stay queued, and be confirmed unexpectedly later.
  if (nonce !== undefined && nonce > nextNonce)
    throw new ChainmeshError('NONCE_GAP', `the nonce is ${nonce}, and the next nonce of ${accountName} is ${nextNonce}`)
  if ((nonce ?? nextNonce) === nextNonce && cost > parseAmount(pending.balance, "the node's balance")) {
    const message = `${accountName} has ${pending.balance}, and this needs ${cost} with its fee`
    throw new ChainmeshError('INSUFFICIENT_FUNDS', message)
  }
  return nonce ?? nextNonce
}

/** Only a verdict or a `BUSY` error proves that the node neither stored nor relayed the transfer. */
function isRejection(error: unknown): error is ChainmeshError {
  if (!(error instanceof ChainmeshError)) return false
  return (
    error.code === 'BUSY' || (error.cause as { data?: { outcome?: unknown } } | undefined)?.data?.outcome !== undefined
  )
}
