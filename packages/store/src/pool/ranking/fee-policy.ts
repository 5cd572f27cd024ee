/** The limits on chains of unconfirmed transactions, and the price of a replacement. */
import { fromKey, obsolete, refused } from '@chainmesh/core'
import { getEffectiveRate, getFeeRate } from './tx-package.js'
import type { Rejection } from '@chainmesh/core'
import type { PoolEntry, RankTerms, TxPackage } from '../entry.js'
import type { FeeLimits } from '../types.js'
import type { Displacement } from './types.js'

/** An account chain's fee unit is often too small for `incrementalFeeRate` to deter anyone. Ethereum has this rule. */
const SAME_NONCE_RATE_PERCENT = 110

export function isValidFee({ fee, size }: RankTerms): boolean {
  const isNumeric = typeof fee === 'number' || typeof fee === 'bigint'
  return isNumeric && fee >= 0 && Number.isFinite(Number(fee)) && size > 0 && Number.isFinite(size)
}

/** Checks a transaction that has pooled parents. `ancestors` is `undefined` if one of them is deferred. */
export function checkRelatives(
  ancestors: readonly PoolEntry[] | undefined,
  { maxAncestors, maxDescendants }: FeeLimits,
  removedEntries: Iterable<PoolEntry> = []
): Rejection | undefined {
  if (ancestors === undefined || ancestors.length >= maxAncestors)
    return refused(
      'TOO_MANY_ANCESTORS',
      `the transaction and its unconfirmed ancestors exceed maxAncestors (${maxAncestors})`
    )
  const fullAncestors = new Set(ancestors.filter(ancestor => ancestor.package!.descendantCount + 1 >= maxDescendants))
  if (fullAncestors.size === 0) return undefined
  for (const removedEntry of removedEntries)
    for (const ancestor of removedEntry.package!.ancestors) fullAncestors.delete(ancestor)
  if (fullAncestors.size === 0) return undefined
  const reason = `an unconfirmed ancestor of the transaction has reached maxDescendants (${maxDescendants})`
  return refused('TOO_MANY_DESCENDANTS', reason)
}

export function checkReplacement(
  txPackage: TxPackage,
  { conflicts, removals }: Displacement,
  { maxReplacedTxs, incrementalFeeRate }: FeeLimits
): Rejection | undefined {
  const { entry } = txPackage
  if (removals.entries.size > maxReplacedTxs) {
    const reason = `the replacement would remove more transactions than maxReplacedTxs (${maxReplacedTxs})`
    return refused('TOO_MANY_REPLACEMENTS', reason)
  }
  const removedFees = Array.from(removals.entries, ({ fee }) => fee!)
  const minFee = addFees(removedFees, incrementalFeeRate * entry.size, entry.fee!)
  if (entry.fee! < minFee) {
    const reason = `the fee is ${entry.fee}, and replacing ${removedFees.length} pooled transactions needs at least ${minFee}`
    return createOutranked(conflicts[0]!, reason)
  }
  for (const conflict of conflicts) {
    const hasSameNonce =
      conflict.queue !== undefined && conflict.queue === entry.queue && conflict.nonce === entry.nonce
    if (
      hasSameNonce &&
      Number(entry.fee) * conflict.size * 100 < Number(conflict.fee) * entry.size * SAME_NONCE_RATE_PERCENT
    ) {
      const reason = `the fee rate is ${getFeeRate(entry)}, and must be 10% above the ${getFeeRate(conflict)} of the pooled nonce`
      return createOutranked(conflict, reason)
    }
    // Otherwise a large replacement, or one with a cheap parent, could keep a transaction out of blocks.
    const effectiveRate = getEffectiveRate(conflict.package!)
    if (getEffectiveRate(txPackage) < effectiveRate) {
      const reason = `the fee rate with ancestors is ${getEffectiveRate(txPackage)}, below the ${effectiveRate} of a pooled conflict`
      return createOutranked(conflict, reason)
    }
  }
  return undefined
}

/** With integer fees the sum is exact, and `increment` is rounded up. */
function addFees(fees: Array<number | bigint>, increment: number, offeredFee: number | bigint): number | bigint {
  const areIntegers = [...fees, offeredFee, Math.ceil(increment)].every(
    fee => typeof fee === 'bigint' || Number.isInteger(fee)
  )
  return areIntegers
    ? fees.reduce<bigint>((sum, fee) => sum + BigInt(fee), BigInt(Math.ceil(increment)))
    : fees.reduce<number>((sum, fee) => sum + Number(fee), increment)
}

function createOutranked(conflict: PoolEntry, reason: string): Rejection {
  return { ...obsolete('OUTRANKED', reason), replacedBy: fromKey(conflict.key) }
}
