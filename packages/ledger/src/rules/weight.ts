import { asBuffer } from '@chainmesh/core'
import { decodeHeader, getBlockLink } from '../block.js'

const FIELD_BITS = 48n

/**
 * The terms of consecutive blocks cancel, so that but for a constant a branch weighs
 *
 *     height * 2^96 - slot * 2^48 + the first 48 bits of the hash
 *
 * of its last block. The longer branch wins, then the one with the earlier last slot, then the higher hash: no two tie.
 * If the later slot won, two authorities on two branches would each become heavier with every block, and
 * might never converge.
 */
export function getBlockWeight(block: Uint8Array): bigint {
  const header = decodeHeader(block)
  if (header === undefined) return 1n
  const slotGap = BigInt(header.slot - header.parentSlot)
  return (
    (1n << (2n * FIELD_BITS)) -
    (slotGap << FIELD_BITS) +
    getTieBreaker(getBlockLink(block)!.hash) -
    getTieBreaker(header.parent)
  )
}

function getTieBreaker(hash: Uint8Array): bigint {
  return asBuffer(hash).readBigUInt64BE(0) >> (64n - FIELD_BITS)
}
