import { sleep } from '@chainmesh/core'
import type { SlicedTask } from './rateless-iblt.js'
import type { Clock } from '@chainmesh/core'

// Short compared with network latency, but long enough for a task to finish promptly on a busy event loop.
const TIME_SLICE_MS = 2

/** Runs `task` to completion, and yields to the event loop after each time slice. */
export async function runInTimeSlices<Result>(
  task: SlicedTask<Result>,
  clock: Clock,
  signal: AbortSignal
): Promise<Result> {
  let sliceEndsAt = clock.now() + TIME_SLICE_MS
  for (let iteratorResult = task.next(); ; iteratorResult = task.next()) {
    if (iteratorResult.done === true) return iteratorResult.value
    if (clock.now() < sliceEndsAt) continue
    await sleep(clock, 0)
    signal.throwIfAborted()
    sliceEndsAt = clock.now() + TIME_SLICE_MS
  }
}

/** Like `sleep`, but does not yield to the event loop if `delayMs` is 0. Throws if `signal` aborts. */
export async function waitForDelay(clock: Clock, delayMs: number, signal: AbortSignal): Promise<void> {
  signal.throwIfAborted()
  if (delayMs > 0) await sleep(clock, delayMs, signal)
}
