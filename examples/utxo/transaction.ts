/**
 * A transaction is an Ed25519 signature over the rest of its bytes, the signer's public key, the number of inputs, the
 * inputs and the outputs. The signer owns all inputs, and what they exceed the outputs by is the fee.
 */
import { createPublicKey, sign, verify } from 'node:crypto'
import { asBuffer } from 'chainmesh'
import type { KeyObject } from 'node:crypto'

const [SIGNER_OFFSET, COUNT_OFFSET, INPUTS_OFFSET] = [64, 96, 97]
const [INPUT_BYTES, OUTPUT_BYTES] = [32 + 4, 8 + 32]
/** The number of inputs takes one byte. */
const MAX_INPUTS = 255

export interface Input {
  txId: Uint8Array
  index: number
}

export interface Output {
  amount: bigint
  /** An Ed25519 public key. */
  owner: Uint8Array
}

export interface Transaction {
  inputs: Input[]
  outputs: Output[]
}

export const getPublicKey = (privateKey: KeyObject): Uint8Array =>
  Buffer.from(createPublicKey(privateKey).export({ format: 'jwk' }).x!, 'base64url')

export const getSigner = (tx: Uint8Array): Uint8Array => tx.subarray(SIGNER_OFFSET, COUNT_OFFSET)

/** The signature and the signer are zero, as in the genesis. */
export function encodeTx({ inputs, outputs }: Transaction): Buffer {
  if (inputs.length > MAX_INPUTS) throw new RangeError(`expected at most ${MAX_INPUTS} inputs, got ${inputs.length}`)
  const tx = Buffer.alloc(INPUTS_OFFSET + inputs.length * INPUT_BYTES + outputs.length * OUTPUT_BYTES)
  let offset = tx.writeUInt8(inputs.length, COUNT_OFFSET)
  for (const { txId, index } of inputs) {
    tx.set(txId, offset)
    offset = tx.writeUInt32BE(index, offset + 32)
  }
  for (const { amount, owner } of outputs) {
    tx.set(owner, tx.writeBigUInt64BE(amount, offset))
    offset += OUTPUT_BYTES
  }
  return tx
}

export function decodeTx(bytes: Uint8Array): Transaction | undefined {
  const tx = asBuffer(bytes)
  const outputsOffset = INPUTS_OFFSET + (tx[COUNT_OFFSET] ?? 0) * INPUT_BYTES
  if (tx.length <= outputsOffset || (tx.length - outputsOffset) % OUTPUT_BYTES !== 0) return undefined
  const { inputs, outputs }: Transaction = { inputs: [], outputs: [] }
  for (let offset = INPUTS_OFFSET; offset < outputsOffset; offset += INPUT_BYTES)
    inputs.push({ txId: tx.subarray(offset, offset + 32), index: tx.readUInt32BE(offset + 32) })
  for (let offset = outputsOffset; offset < tx.length; offset += OUTPUT_BYTES)
    outputs.push({ amount: tx.readBigUInt64BE(offset), owner: tx.subarray(offset + 8, offset + OUTPUT_BYTES) })
  return { inputs, outputs }
}

export function signTx(transaction: Transaction, privateKey: KeyObject): Uint8Array {
  const tx = encodeTx(transaction)
  tx.set(getPublicKey(privateKey), SIGNER_OFFSET)
  tx.set(sign(null, tx.subarray(SIGNER_OFFSET), privateKey))
  return tx
}

/** `tx` must decode. */
export function hasValidSignature(tx: Uint8Array): boolean {
  const key = { kty: 'OKP', crv: 'Ed25519', x: asBuffer(getSigner(tx)).toString('base64url') }
  return verify(null, tx.subarray(SIGNER_OFFSET), { key, format: 'jwk' }, tx.subarray(0, SIGNER_OFFSET))
}
