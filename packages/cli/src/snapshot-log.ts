/** Logs the snapshots that a node takes, and its progress in starting from one. */
import { toHex } from '@chainmesh/core'
import { formatSnapshotBar } from './sync-progress.js'
import type { Terminal } from './terminal.js'
import type { SnapshotInfo } from '@chainmesh/core'
import type { SnapshotProgress, SnapshotSync } from '@chainmesh/snapshot-sync'
import type { Logger } from 'pino'

/** As often as block sync logs. A search that succeeds takes less than this, and so logs no warning. */
const PROGRESS_INTERVAL_MS = 2000
/** Shows that a waiting node is alive, in 1,440 lines a day. */
const WAIT_REPEAT_MS = 60_000
/** Peers that come and go change the reason for a wait, and must not flood the log. */
const MIN_WAIT_INTERVAL_MS = 6000

export function createSnapshotLogger(log: Logger, message: string): (snapshot: SnapshotInfo) => void {
  return ({ id, height, hash, bytes }) => log.info({ id: toHex(id), height, hash: toHex(hash), bytes }, message)
}

/** Shows a progress bar on a terminal, and otherwise logs a line periodically. An idle service has no timer. */
export function logSnapshotSync(log: Logger, snapshotSync: SnapshotSync, terminal: Terminal | undefined): void {
  const footer = log.isLevelEnabled('info') ? terminal : undefined
  let timer: NodeJS.Timeout | undefined
  let previousBytes: number | undefined
  let loggedReason: string | undefined
  let msSinceWarning = Infinity
  const startedPhases = new Set<SnapshotProgress['phase']>()

  const logWait = ({ reason, ...fields }: SnapshotProgress): void => {
    if (msSinceWarning < (reason === loggedReason ? WAIT_REPEAT_MS : MIN_WAIT_INTERVAL_MS)) return
    loggedReason = reason
    msSinceWarning = 0
    log.warn(fields, `still waiting for the snapshot: ${reason}`)
  }

  const logPeriodically = (): void => {
    const { progress } = snapshotSync
    if (progress === undefined) return stopLogging()
    const { reason, ...fields } = progress
    msSinceWarning += PROGRESS_INTERVAL_MS
    const isStalled = progress.phase === 'downloading' && progress.bytes === previousBytes
    previousBytes = progress.bytes
    if (progress.phase === 'searching' || isStalled) logWait(progress)
    else if (footer === undefined) log.info(fields, reason)
  }

  const stopLogging = (): void => {
    clearInterval(timer)
    timer = undefined
    footer?.setFooter('')
  }

  const onProgress = (progress: SnapshotProgress): void => {
    const { reason, ...fields } = progress
    timer ??= setInterval(logPeriodically, PROGRESS_INTERVAL_MS).unref()
    footer?.setFooter(progress.totalBytes > 0 ? formatSnapshotBar(progress) : '')
    // A phase that recurs is left to the timer, which bounds the rate.
    if (!startedPhases.has(progress.phase)) log.info(fields, reason)
    startedPhases.add(progress.phase)
  }

  snapshotSync.on('progress', onProgress)
  snapshotSync.on('restored', stopLogging)
  snapshotSync.on('restored', createSnapshotLogger(log, 'snapshot restored'))
  if (snapshotSync.progress !== undefined) onProgress(snapshotSync.progress)
}
