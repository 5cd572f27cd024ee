import { ChainmeshError } from '@chainmesh/core'
import { requirePositive, unreferencedClock } from '@chainmesh/core/internal'
import type { Clock } from '@chainmesh/core'
import type { FeeLimits, MempoolInit } from './types.js'

/** About 270,000 small transfers. */
const DEFAULT_MAX_BYTES = 256 * 1024 * 1024

/** Outlasts a fee peak or a night's outage. The ledger and the broadcast queue resend what has expired. */
const DEFAULT_TTL_MS = 24 * 60 * 60_000

/** Four times Bitcoin Core's long-standing limit. A chain of transactions costs the square of its length. */
const DEFAULT_MAX_RELATIVES = 100

/** Above `maxDescendants`, so that no one can make a transaction irreplaceable by giving it children. */
const DEFAULT_MAX_REPLACED_TXS = 200

/** With longer chains, one head change could block the event loop for seconds. */
const MAX_COUNT_LIMIT = 1000

export interface PoolSettings {
  maxBytes: number
  ttlMs: number
  clock: Clock
  feeLimits: FeeLimits
}

export function resolvePoolSettings(init: MempoolInit<unknown>): PoolSettings {
  const {
    maxBytes = DEFAULT_MAX_BYTES,
    ttlMs = DEFAULT_TTL_MS,
    clock = unreferencedClock,
    maxAncestors = DEFAULT_MAX_RELATIVES,
    maxDescendants = DEFAULT_MAX_RELATIVES,
    maxReplacedTxs = DEFAULT_MAX_REPLACED_TXS,
    incrementalFeeRate = 1
  } = init
  requirePositive({ maxBytes, ttlMs, incrementalFeeRate })
  if (incrementalFeeRate === Infinity) throw new ChainmeshError('BAD_OPTION', 'incrementalFeeRate must be finite')
  const counts = { maxAncestors, maxDescendants, maxReplacedTxs }
  for (const [name, count] of Object.entries(counts)) {
    if (!Number.isInteger(count) || count < 1 || count > MAX_COUNT_LIMIT)
      throw new ChainmeshError('BAD_OPTION', `${name} must be an integer from 1 to ${MAX_COUNT_LIMIT}, not ${count}`)
  }
  return { maxBytes, ttlMs, clock, feeLimits: { ...counts, incrementalFeeRate } }
}
