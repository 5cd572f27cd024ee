/** The position record of a block of the best branch: its cumulative weight in hex, a space, and its hash. */
import { asBuffer, fromKey } from '@chainmesh/core'

/** A block's key, height and cumulative weight. */
export interface BlockPosition {
  key: string
  height: number
  /** The cumulative weight from the genesis. */
  weight: bigint
}

const SPACE = 0x20

export function encodePosition(key: string, weight: bigint): Uint8Array {
  return fromKey(`${weight.toString(16)} ${key}`)
}

export function getPositionKey(record: Uint8Array): string {
  return asBuffer(record).toString('latin1', record.indexOf(SPACE) + 1)
}

export function getPositionWeight(record: Uint8Array): bigint {
  return BigInt(`0x${asBuffer(record).toString('latin1', 0, record.indexOf(SPACE))}`)
}
