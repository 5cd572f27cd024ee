import type { EntryProgress } from './status-machine.js'

/** `EntryProgress` with the property names and values of the stored format. */
export interface StoredProgress extends Pick<
  EntryProgress,
  | 'status'
  | 'attempts'
  | 'pollCount'
  | 'deliveredAt'
  | 'rolledBackAt'
  | 'error'
  | 'pendingEvents'
  | 'conflictHead'
  | 'confirmedAt'
  | 'minHeight'
  | 'isPruned'
> {
  exposed: boolean
  delivered: boolean
  settled: boolean
  owed?: EntryProgress['pendingHook']
  custody?: 'held' | 'pooled' | undefined
  blockedBy?: number | undefined
  /** Release 0.1.0 stored an infinite `dueAt` as `null`. */
  dueAt: number | null
}

export function fromStoredProgress(storedProgress: StoredProgress): EntryProgress {
  const { exposed, delivered, settled, owed, custody, blockedBy, dueAt, ...commonFields } = storedProgress
  return {
    ...commonFields,
    mayHaveBeenSent: exposed,
    isDelivered: delivered,
    isTerminal: settled,
    dueAt: dueAt ?? Number.MAX_SAFE_INTEGER,
    ...(owed && { pendingHook: owed }),
    ...(custody && { localState: custody === 'held' ? 'buffered' : custody }),
    ...(blockedBy !== undefined && { predecessorDueAt: blockedBy })
  }
}

export function toStoredProgress(progress: EntryProgress): StoredProgress {
  return {
    status: progress.status,
    attempts: progress.attempts,
    exposed: progress.mayHaveBeenSent,
    delivered: progress.isDelivered,
    settled: progress.isTerminal,
    dueAt: progress.dueAt,
    owed: progress.pendingHook,
    custody: progress.localState === 'buffered' ? 'held' : progress.localState,
    pollCount: progress.pollCount,
    blockedBy: progress.predecessorDueAt,
    deliveredAt: progress.deliveredAt,
    rolledBackAt: progress.rolledBackAt,
    error: progress.error,
    pendingEvents: progress.pendingEvents,
    conflictHead: progress.conflictHead,
    confirmedAt: progress.confirmedAt,
    minHeight: progress.minHeight,
    isPruned: progress.isPruned
  }
}
