import { ChainmeshError, fromKey, invalid, keyOf, toHex } from '@chainmesh/core'
import { parseRuleResult } from '../rule-results.js'
import { MAX_ANCESTORS } from './header-reader.js'
import { isHashLength } from './block-decoder.js'
import type { Invalid, Refused } from '@chainmesh/core'
import type { AncestorReader } from './header-reader.js'
import type { ChainRules, ChainCheckpoint } from './types.js'

/** The keys of the checkpoints by height, in descending order. */
export type CheckpointKeys = ReadonlyMap<number, string>

export function resolveCheckpoints(checkpoints: readonly ChainCheckpoint[]): CheckpointKeys {
  if (!Array.isArray(checkpoints))
    throw new ChainmeshError('BAD_OPTION', 'checkpoints must be an array of { height, hash }')
  const keys = new Map<number, string>()
  for (const [index, checkpoint] of checkpoints.entries()) {
    const { height, hash } = Object(checkpoint) as ChainCheckpoint
    const createError = (problem: string): Error => new ChainmeshError('BAD_OPTION', `checkpoints[${index}]${problem}`)
    if (!Number.isSafeInteger(height) || height < 0)
      throw createError(`.height must be a non-negative integer, got ${String(height)} (${typeof height})`)
    if (!(hash instanceof Uint8Array && isHashLength(hash.byteLength)))
      throw createError('.hash must be a Uint8Array of 1 to 64 bytes, as the link rule returns it')
    if ((keys.get(height) ?? keyOf(hash)) !== keyOf(hash))
      throw createError(` gives a second hash for height ${height}`)
    keys.set(height, keyOf(hash))
  }
  return new Map([...keys].sort(([left], [right]) => right - left))
}

/** Returns the verdict on the block `key` if the checkpoint at `height` names another block. */
export function checkCheckpoint(checkpoints: CheckpointKeys, height: number, key: string): Invalid | undefined {
  const expectedKey = checkpoints.get(height)
  if (expectedKey === undefined || expectedKey === key) return undefined
  const hashes = `${toHex(fromKey(key))}, but the checkpoint is ${toHex(fromKey(expectedKey))}`
  return invalid('CHECKPOINT_MISMATCH', `the block at height ${height} is ${hashes}`)
}

/** Runs `checkHeader` for a header at `height`. It throws what the rule throws. */
export function runCheckHeader(
  rules: ChainRules,
  header: Uint8Array,
  height: number,
  readAncestor: AncestorReader
): Invalid | Refused | undefined {
  const lowestHeight = Math.max(0, height - MAX_ANCESTORS)
  const getHeader: AncestorReader = ancestorHeight => {
    if (Number.isInteger(ancestorHeight) && ancestorHeight >= lowestHeight && ancestorHeight < height)
      return readAncestor(ancestorHeight)
    const range = `${lowestHeight} to ${height - 1}, got ${String(ancestorHeight)}`
    throw new ChainmeshError('BAD_RULES', `checkHeader at height ${height} can read the heights ${range}`)
  }
  return parseRuleResult('checkHeader', rules.checkHeader!(header, { height, getHeader }), ['invalid', 'refused'])
}
