import { ChainmeshError } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { DEFAULT_RETAINED_SNAPSHOTS } from '../snapshot/snapshot-directory.js'
import { resolveCheckpoints } from './header-checks.js'
import type { CheckpointKeys } from './header-checks.js'
import type { SideLimits } from './side-branches.js'
import type { ChainInit } from './types.js'

const MIB = 1024 * 1024

/** Within the capacity of a `Set`, with a step of pruning to spare. */
const MAX_PRUNED_TX_IDS = 10_000_000
const MAX_HEIGHT = 2 ** 32 - 1

export interface ChainSettings extends SideLimits {
  finalityDepth: number
  maxReorgBytes: number
  minimumWeight: bigint | undefined
  checkpoints: CheckpointKeys
  /** 0 if no snapshots are taken in the background. */
  snapshotInterval: number
  snapshotDepth: number
  retainSnapshots: number
  retainBlocks: number
  maxPrunedTxIds: number
}

export function resolveSettings(init: ChainInit): ChainSettings {
  const {
    finalityDepth = Infinity,
    maxSideBytes = 4096 * MIB,
    maxSideBlocks = 250_000,
    maxReorgBytes = 64 * MIB,
    minimumWeight,
    checkpoints = [],
    snapshotInterval = 0,
    snapshotDepth = Infinity,
    retainSnapshots = DEFAULT_RETAINED_SNAPSHOTS,
    retainBlocks = Infinity,
    maxPrunedTxIds = 1_000_000
  } = init
  requirePositive({ maxSideBytes, maxSideBlocks, maxReorgBytes })
  requireIntegers({ finalityDepth, snapshotDepth }, 0, Infinity)
  requireIntegers({ retainSnapshots, retainBlocks }, 1, Infinity)
  requireIntegers({ snapshotInterval }, 0, MAX_HEIGHT)
  requireIntegers({ maxPrunedTxIds }, 0, MAX_PRUNED_TX_IDS)
  if (minimumWeight !== undefined && !(typeof minimumWeight === 'bigint' && minimumWeight >= 0n)) {
    throw new ChainmeshError(
      'BAD_OPTION',
      `minimumWeight must be a non-negative bigint, got ${String(minimumWeight)} (${typeof minimumWeight})`
    )
  }
  return {
    finalityDepth,
    maxSideBytes,
    maxSideBlocks,
    maxReorgBytes,
    minimumWeight,
    checkpoints: resolveCheckpoints(checkpoints),
    snapshotInterval,
    snapshotDepth,
    retainSnapshots,
    retainBlocks,
    maxPrunedTxIds
  }
}

function requireIntegers(values: Record<string, number>, min: 0 | 1, max: number): void {
  for (const [name, value] of Object.entries(values)) {
    if ((Number.isInteger(value) || value === Infinity) && value >= min && value <= max) continue
    const range = `a ${min === 0 ? 'non-negative' : 'positive'} integer ${max === Infinity ? 'or Infinity' : `up to ${max}`}`
    throw new ChainmeshError('BAD_OPTION', `${name} must be ${range}, got ${String(value)}`)
  }
}
