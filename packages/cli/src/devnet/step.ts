import { setMaxListeners } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { systemClock } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { createConvergenceError } from './checks.js'
import { showProgress } from '../progress.js'

/** The time limit without progress. A step has no total limit, so that it also completes on a slow machine. */
const STALL_TIMEOUT_MS = 90_000
/** Several polls per block interval. */
export const POLL_INTERVAL_MS = 50

export interface DevnetStepContext {
  reportProgress: (doneCount: number) => void
  /** Aborts when the step ends, by success or failure. */
  signal: AbortSignal
}

/** Runs one step of the devnet and shows its progress. Rejects when `parentSignal` aborts or the step stalls. */
export async function runStep<Result>(
  label: string,
  totalCount: number,
  parentSignal: AbortSignal,
  task: (step: DevnetStepContext) => Promise<Result>
): Promise<Result> {
  parentSignal.throwIfAborted()
  let maxDoneCount = 0
  const timeout = new Timeout(systemClock, STALL_TIMEOUT_MS, {
    signal: parentSignal,
    createError: () =>
      createConvergenceError(`${label} stalled at ${maxDoneCount} of ${totalCount} for ${STALL_TIMEOUT_MS / 1000} s`)
  })
  const { signal } = timeout
  // Each node's request adds a listener.
  setMaxListeners(0, signal)
  const progress = showProgress(label, totalCount)
  const reportProgress = (doneCount: number): void => {
    if (doneCount <= maxDoneCount || signal.aborted) return
    maxDoneCount = doneCount
    timeout.restart()
    progress.update(doneCount)
  }
  try {
    return await timeout.race(task({ reportProgress, signal }))
  } catch (error) {
    throw signal.reason ?? error
  } finally {
    timeout.abort()
    progress.stop()
  }
}

export async function pollUntil(signal: AbortSignal, isDone: () => Promise<boolean>): Promise<void> {
  while (!(await isDone())) await sleep(POLL_INTERVAL_MS, undefined, { signal })
}
