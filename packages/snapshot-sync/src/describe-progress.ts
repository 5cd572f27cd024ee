import type { RestoreAttempt } from './restore-attempt.js'
import type { SnapshotProgress } from './types.js'

export interface RestoreStatus {
  progress: SnapshotProgress
  /** Whether no progress is possible at present. */
  isBlocked: boolean
}

export interface SearchStatus {
  pinnedId: string | undefined
  /** Whether a poll or a check is pending. */
  isBusy: boolean
  /** Why the last offer was rejected. */
  rejection: string | undefined
}

export function describeSearch({ pinnedId, isBusy, rejection }: SearchStatus): RestoreStatus {
  const subject = pinnedId === undefined ? 'a snapshot that the rules authenticate' : `the snapshot ${pinnedId}`
  const cause = rejection === undefined ? `no peer has ${subject}` : `no peer has supplied ${subject} (${rejection})`
  const reason = isBusy ? `querying peers for ${subject}` : `${cause}; still looking`
  const id = pinnedId === undefined ? {} : { id: pinnedId }
  return { progress: { phase: 'searching', ...id, bytes: 0, totalBytes: 0, reason }, isBlocked: !isBusy }
}

export function describeAttempt({ candidate: { id, manifest }, step, downloader }: RestoreAttempt): RestoreStatus {
  const { height, bytes: totalBytes } = manifest
  const { storedBytes: bytes = 0, sourceCount = 0 } = downloader ?? {}
  const createStatus = (phase: SnapshotProgress['phase'], reason: string): RestoreStatus => ({
    progress: { phase, id, height, bytes, totalBytes, reason },
    isBlocked: phase === 'searching'
  })
  if (step === 'importing') return createStatus('importing', `importing the snapshot at height ${height}`)
  if (step === 'awaiting-blocks')
    return createStatus('searching', `no peer has the blocks after the snapshot at height ${height}; still looking`)
  if (step === 'downloading' && sourceCount === 0 && bytes < totalBytes)
    return createStatus('searching', `no peer has the remaining chunks of the snapshot ${id}; still looking`)
  return createStatus('downloading', `downloading the snapshot at height ${height}`)
}

/** Replaces the reason with a local cause. */
export function describeFailure({ progress }: RestoreStatus, reason: string): RestoreStatus {
  return { progress: { ...progress, reason }, isBlocked: true }
}
