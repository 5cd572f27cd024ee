import { asBuffer, ChainmeshError, invalid, sha256 } from '@chainmesh/core'
import { allocatePooled, readLatin1, toDataView } from '@chainmesh/core/internal'
import { PUBLIC_KEY_BYTES } from './address.js'
import { MAX_AMOUNT, requireAmount } from './amount.js'
import { SIGNATURE_BYTES } from './keys/key-pair.js'
import { SignedRecord } from './signature.js'
import type { KeyPair } from './keys/key-pair.js'
import type { Invalid } from '@chainmesh/core'

export interface Transfer {
  from: Uint8Array
  to: Uint8Array
  amount: bigint
  /** Paid to the authority whose block confirms it. */
  fee: bigint
  /** How many transfers the sender has made before this one. */
  nonce: bigint
}

export interface TransferInit extends Omit<Transfer, 'from'> {
  /** The hash of the genesis: `network` in `node_status`. */
  network: Uint8Array
}

const VERSION = 1

const FROM_OFFSET = 1
const TO_OFFSET = FROM_OFFSET + PUBLIC_KEY_BYTES
const AMOUNT_OFFSET = TO_OFFSET + PUBLIC_KEY_BYTES
const FEE_OFFSET = AMOUNT_OFFSET + 8
const NONCE_OFFSET = FEE_OFFSET + 8
const SIGNATURE_OFFSET = NONCE_OFFSET + 8

export const TRANSFER_BYTES: number = SIGNATURE_OFFSET + SIGNATURE_BYTES

const signedTransfer = new SignedRecord('chainmesh transfer', TRANSFER_BYTES)

/** Returns the signed bytes for `tx_send`. Throws `BAD_AMOUNT` or `BAD_TRANSFER`. */
export function signTransfer(key: KeyPair, { network, to, amount, fee, nonce }: TransferInit): Uint8Array {
  for (const [name, bytes] of [
    ['network', network],
    ['to', to]
  ] as const) {
    if (bytes?.byteLength !== 32)
      throw new ChainmeshError('BAD_TRANSFER', `"${name}" must be 32 bytes, got ${bytes?.byteLength}`)
  }
  const tx = allocatePooled(TRANSFER_BYTES)
  const view = toDataView(tx)
  tx[0] = VERSION
  tx.set(key.publicKey, FROM_OFFSET)
  tx.set(to, TO_OFFSET)
  view.setBigUint64(AMOUNT_OFFSET, requireAmount(amount, 'the amount'))
  view.setBigUint64(FEE_OFFSET, requireAmount(fee, 'the fee'))
  view.setBigUint64(NONCE_OFFSET, requireAmount(nonce, 'the nonce'))
  requireAmount(amount + fee, 'the amount plus the fee')
  signedTransfer.sign(tx, network, key)
  return tx
}

export function getTransferId(tx: Uint8Array): Uint8Array {
  return sha256(tx)
}

/** Returns `undefined` if `tx` is not a transfer. The signature is not checked, and the keys are views of `tx`. */
export function decodeTransfer(tx: Uint8Array): Transfer | undefined {
  if (tx.byteLength !== TRANSFER_BYTES || tx[0] !== VERSION) return undefined
  const bytes = asBuffer(tx)
  const view = toDataView(tx)
  return {
    from: bytes.subarray(FROM_OFFSET, TO_OFFSET),
    to: bytes.subarray(TO_OFFSET, AMOUNT_OFFSET),
    amount: view.getBigUint64(AMOUNT_OFFSET),
    fee: view.getBigUint64(FEE_OFFSET),
    nonce: view.getBigUint64(NONCE_OFFSET)
  }
}

/** The sender of a transfer, as `keyOf` would give it. */
export function getSenderKey(tx: Uint8Array): string {
  return readLatin1(tx, FROM_OFFSET, TO_OFFSET)
}

/** The stateless checks of a transfer. */
export function verifyTransfer(tx: Uint8Array, network: Uint8Array): Invalid | undefined {
  const transfer = decodeTransfer(tx)
  if (transfer === undefined) {
    return invalid(
      'BAD_ENCODING',
      tx.byteLength === TRANSFER_BYTES
        ? `the transfer has version ${tx[0]}, and this node reads ${VERSION}`
        : `a transfer has ${TRANSFER_BYTES} bytes, not ${tx.byteLength}`
    )
  }
  if (transfer.amount + transfer.fee > MAX_AMOUNT)
    return invalid('OVERFLOW', `amount ${transfer.amount} plus fee ${transfer.fee} does not fit in 64 bits`)
  if (!signedTransfer.verify(tx, network, transfer.from)) {
    return invalid('BAD_SIGNATURE', "the signature is not the sender's, or is for another network")
  }
  return undefined
}
