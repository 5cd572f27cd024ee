import { systemClock } from '@chainmesh/core'

/** The system clock, plus two settable offsets: `elapsedOffsetMs` for both times, and `wallOffsetMs` for wall time. */
export function createSkewedClock() {
  const clock = {
    elapsedOffsetMs: 0,
    wallOffsetMs: 0,
    now: () => systemClock.now() + clock.elapsedOffsetMs,
    wallTime: () => Date.now() + clock.elapsedOffsetMs + clock.wallOffsetMs,
    after: systemClock.after
  }
  return clock
}
