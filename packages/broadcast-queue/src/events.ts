/**
 * An event is recorded in its entry, flushed, emitted, and then cleared. A crash can therefore repeat an event, but
 * cannot lose one.
 */
import { emitGuarded } from '@chainmesh/core'
import { toResult } from './entry.js'
import type { EventEmitter } from 'node:events'
import type { QueueEntry } from './entry.js'
import type { EntryProgress } from './status-machine.js'
import type { QueueEventName, QueueEvents } from './types.js'

const EVENT_NAMES: readonly QueueEventName[] = ['confirmed', 'unconfirmed', 'final', 'needsAttention']

/** Returns `progress` with the events of its transition from `previousProgress` appended to the pending ones. */
export function recordEvents(previousProgress: EntryProgress, progress: EntryProgress): EntryProgress {
  const names: QueueEventName[] = []
  const [wasConfirmed, isConfirmed] = [previousProgress.status === 'confirmed', progress.status === 'confirmed']
  if (isConfirmed && !wasConfirmed) names.push('confirmed')
  // A pruned block is not known to be disconnected.
  if (wasConfirmed && !isConfirmed && progress.isPruned !== true) names.push('unconfirmed')
  if (isConfirmed && progress.isTerminal && !previousProgress.isTerminal) names.push('final')
  if (progress.status === 'needsAttention' && previousProgress.status !== 'needsAttention') names.push('needsAttention')
  if (names.length === 0) return progress
  // Only the latest event of each name is retained, which bounds the list while the store fails.
  const earlierNames = progress.pendingEvents?.filter(name => !names.includes(name)) ?? []
  return { ...progress, pendingEvents: [...earlierNames, ...names] }
}

export function hasListeners<Context>(emitter: EventEmitter<QueueEvents<Context>>): boolean {
  return EVENT_NAMES.some(name => emitter.listenerCount(name) > 0)
}

export function emitPendingEvents<Context>(
  emitter: EventEmitter<QueueEvents<Context>>,
  entry: QueueEntry<Context>,
  onError: (error: unknown) => void
): void {
  for (const name of entry.progress.pendingEvents ?? [])
    emitGuarded<QueueEvents<Context>, QueueEventName>(emitter, name, [toResult(entry), entry.payload], onError)
}
