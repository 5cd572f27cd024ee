import { getWallTime } from '@chainmesh/core/internal'
import type { Clock } from '@chainmesh/core'

/** A smaller difference from wall time is rounding or slow drift, and is negligible beside any retry delay. */
const MAX_DRIFT_MS = 100

/**
 * A clock whose `now` is wall time, because a queue stores its timestamps and compares them between processes. It
 * adds an offset to `clock.now()` to keep the sub-millisecond resolution that `wallTime()` lacks: the dependency checks
 * distinguish two steps of an entry by their timestamps.
 */
export function createWallClock(clock: Clock): Clock {
  if (clock.wallTime === undefined) return clock
  let offsetMs = 0
  return {
    now() {
      const monotonicTime = clock.now()
      const currentOffsetMs = getWallTime(clock) - monotonicTime
      if (Math.abs(currentOffsetMs - offsetMs) > MAX_DRIFT_MS) offsetMs = currentOffsetMs
      return monotonicTime + offsetMs
    },
    after: (delayMs, task) => clock.after(delayMs, task)
  }
}
