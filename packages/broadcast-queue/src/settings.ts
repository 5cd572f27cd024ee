import { systemClock } from '@chainmesh/core'
import { guardErrorReporter, requirePositive } from '@chainmesh/core/internal'
import { createWallClock } from './wall-clock.js'
import type { Clock, Random } from '@chainmesh/core'
import type { RetryPolicy } from './status-machine.js'
import type { QueueInit } from './types.js'

export interface QueueSettings extends RetryPolicy {
  timeoutMs: number
  maxEntries: number
  onError: (error: Error) => void
  /** A clock whose `now()` returns wall time. */
  clock: Clock
  random: Random
}

/** About the capacity of the default pool. */
export const DEFAULT_MAX_ENTRIES = 250_000

/** About 70 MB of small transactions. */
export const DEFAULT_MAX_REMEMBERED = 100_000

export interface EntryTableInit {
  /**
   * The maximum number of finished entries: beyond it, the oldest is evicted. Also the number of confirmed, non-final
   * entries that do not count against `maxEntries`; those are never evicted.
   *
   * @default 100000
   */
  maxRemembered?: number | undefined
}

/** 100 years. Longer durations are capped to it, so that a stored `dueAt` is always finite. */
const MAX_DURATION_MS = 100 * 365 * 24 * 60 * 60 * 1000

/** A node reports every change of a pooled or confirmed transaction, so this lookup only covers a lost event. */
const WATCHED_INTERVAL_MS = 60 * 60 * 1000

/** `isWatched`: the queue sends through a node, and that node's events and contents determine every lookup. */
export function resolveQueueSettings<Context>(
  init: QueueInit<Context>,
  { hasLookup, isWatched }: { hasLookup: boolean; isWatched: boolean }
): QueueSettings {
  const numericOptions = {
    // The default `timeoutMs` allows for public broadcast services, whose latency is several seconds under load.
    timeoutMs: init.timeoutMs ?? 30_000,
    // With these three defaults, retries continue for about 45 minutes.
    maxAttempts: init.maxAttempts ?? 20,
    retryDelayMs: init.retryDelayMs ?? 1000,
    maxRetryDelayMs: init.maxRetryDelayMs ?? 300_000,
    // About the block interval of a fast chain, and a low load on a remote `lookup`.
    followIntervalMs: init.followIntervalMs ?? 10_000,
    // The default `retentionMs` keeps results queryable after an overnight outage of the caller.
    retentionMs: init.retentionMs ?? 24 * 60 * 60 * 1000,
    maxEntries: init.maxEntries ?? DEFAULT_MAX_ENTRIES
  }
  requirePositive(numericOptions)
  for (const name of ['timeoutMs', 'retryDelayMs', 'maxRetryDelayMs', 'followIntervalMs', 'retentionMs'] as const) {
    numericOptions[name] = Math.min(numericOptions[name], MAX_DURATION_MS)
  }
  return {
    ...numericOptions,
    acceptedIntervalMs:
      isWatched && init.followIntervalMs === undefined ? WATCHED_INTERVAL_MS : numericOptions.followIntervalMs,
    hasHook: { promote: init.promote !== undefined, rollback: init.rollback !== undefined, lookup: hasLookup },
    onError: guardErrorReporter(init.onError ?? console.error),
    clock: createWallClock(init.clock ?? systemClock),
    random: init.random ?? Math.random
  }
}
