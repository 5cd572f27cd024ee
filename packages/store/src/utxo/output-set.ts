/** The unspent outputs in a chain's state, with an index by owner. `docs/spec/storage.md` has the format. */
import { Buffer } from 'node:buffer'
import { asBuffer, sha256 } from '@chainmesh/core'
import type { ConfirmedState, StateReader, StateWriter } from '../state.js'
import type { Outpoint, UnspentOutput } from './types.js'

const OUTPUT_PREFIX = Buffer.from('utxo1/o')
const OWNER_PREFIX = Buffer.from('utxo1/w')
export const HEIGHT_KEY: Uint8Array = Buffer.from('utxo1/h')

const UINT32_BYTES = 4
const AMOUNT_OFFSET = UINT32_BYTES + 1
const AMOUNT_BYTES = 32
const OWNER_OFFSET = AMOUNT_OFFSET + AMOUNT_BYTES
export const MAX_AMOUNT: bigint = 2n ** BigInt(8 * AMOUNT_BYTES) - 1n

/** The key of an output in the state, and for the pool's `provider` and `getSpender`. */
export function getOutpointKey({ txId, index }: Outpoint): Uint8Array {
  return Buffer.concat([OUTPUT_PREFIX, txId, encodeUint32(index)])
}

export function getOutput(state: StateReader, { txId, index }: Outpoint): UnspentOutput | undefined {
  const storedValue = state.get(getOutpointKey({ txId, index }))
  if (storedValue === undefined) return undefined
  const value = asBuffer(storedValue)
  return {
    txId,
    index,
    amount: BigInt(`0x${value.toString('hex', AMOUNT_OFFSET, OWNER_OFFSET)}`),
    owner: value.subarray(OWNER_OFFSET),
    height: value.readUint32BE(),
    isCoinbase: value[UINT32_BYTES] === 1
  }
}

export function* listOutputs(
  state: Pick<ConfirmedState, 'get' | 'entries'>,
  owner: Uint8Array
): Iterable<UnspentOutput> {
  const prefix = getOwnerPrefix(owner)
  for (const [key] of state.entries(prefix)) {
    const txId = key.subarray(prefix.byteLength, -UINT32_BYTES)
    yield getOutput(state, { txId, index: asBuffer(key).readUint32BE(key.byteLength - UINT32_BYTES) })!
  }
}

export function putOutput(state: StateWriter, output: UnspentOutput & { height: number }): void {
  const amount = Buffer.from(output.amount.toString(16).padStart(2 * AMOUNT_BYTES, '0'), 'hex')
  const flags = Uint8Array.of(output.isCoinbase ? 1 : 0)
  state.put(getOutpointKey(output), Buffer.concat([encodeUint32(output.height), flags, amount, output.owner]))
  state.put(getOwnerKey(output), new Uint8Array())
}

export function deleteOutput(state: StateWriter, output: UnspentOutput): void {
  state.delete(getOutpointKey(output))
  state.delete(getOwnerKey(output))
}

export function getHeadHeight(state: StateReader): number {
  const value = state.get(HEIGHT_KEY)
  return value === undefined ? 0 : asBuffer(value).readUint32BE()
}

export function setHeadHeight(state: StateWriter, height: number): void {
  state.put(HEIGHT_KEY, encodeUint32(height))
}

function getOwnerPrefix(owner: Uint8Array): Uint8Array {
  return Buffer.concat([OWNER_PREFIX, sha256(owner)])
}

function getOwnerKey({ owner, txId, index }: UnspentOutput): Uint8Array {
  return Buffer.concat([getOwnerPrefix(owner), txId, encodeUint32(index)])
}

function encodeUint32(value: number): Uint8Array {
  const bytes = Buffer.allocUnsafe(UINT32_BYTES)
  bytes.writeUint32BE(value)
  return bytes
}
