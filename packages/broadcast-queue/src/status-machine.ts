/**
 * The state machine of an entry, shared by all queues. It takes the time and a random source, and performs no I/O.
 *
 * Once a transaction may have been sent, a rejection is definite only after a lookup has not found it, because the
 * "double spend" may be the transaction's own first copy.
 */
import { getBackoffMs } from '@chainmesh/core/internal'
import { withReplacedBy } from './errors.js'
import type { Random } from '@chainmesh/core'
import type { BlockReference, BroadcastFailure, QueueEventName, QueueStatus, Sighting } from './types.js'

export interface EntryProgress {
  readonly status: QueueStatus
  /** Attempts since the last success. */
  readonly attempts: number
  /** An earlier attempt may have reached the network. */
  readonly mayHaveBeenSent: boolean
  /** The transaction has reached the network, so `promote` has been called or is pending. */
  readonly isDelivered: boolean
  /** The result of the last undelivered attempt: buffered until its parent arrives, or in the local pool only. */
  readonly localState?: 'buffered' | 'pooled' | undefined
  /**
   * Consecutive attempts that ended as `pooled`. They back off without a limit, because a node may have no peers
   * indefinitely.
   */
  readonly pollCount?: number | undefined
  /**
   * Set while the entry waits for its predecessor to be resent: the predecessor's `dueAt`, which its next step changes.
   */
  readonly predecessorDueAt?: number | undefined
  /** With an `orderKey`: when it was first delivered, and when it was rolled back. */
  readonly deliveredAt?: number | undefined
  readonly rolledBackAt?: number | undefined
  /** Whether `status` is terminal. */
  readonly isTerminal: boolean
  /** The hook that has not succeeded yet. */
  readonly pendingHook?: 'promote' | 'rollback' | undefined
  /** The events that have not been emitted yet, oldest first. */
  readonly pendingEvents?: readonly QueueEventName[] | undefined
  /** The head at which the node first rejected it for an unidentified conflict. `hash` is in hex. */
  readonly conflictHead?: BlockReference | undefined
  /** The block that confirms it, if the lookup named one. */
  readonly confirmedAt?: BlockReference | undefined
  /** It is known not to be in a block below this height, so pruning those blocks hides nothing. */
  readonly minHeight?: number | undefined
  /** It may be confirmed in a pruned block. It then delays no successor. */
  readonly isPruned?: boolean | undefined
  readonly error?: BroadcastFailure | undefined
  /** The time of the next step, or for a finished entry, the time to prune it. */
  readonly dueAt: number
}

export type EntryEvent =
  | { type: 'send' }
  | { type: 'submitted'; isDelivered: boolean }
  /** `isUnpolled`: no peer has been queried yet, so the next step is due immediately. */
  | { type: 'pooled'; isUnpolled?: boolean }
  /** The entry was not sent, because its predecessor must be resent first. */
  | { type: 'blocked'; predecessorDueAt: number }
  /** The entry was rejected while a predecessor was not on the network, which may be the only cause. */
  | { type: 'inconclusive'; error: BroadcastFailure }
  /** The entry is not accepted, and its predecessor has been rolled back. */
  | { type: 'predecessorFailed'; replacedBy?: string | undefined }
  /** The node rejected it for a conflict, and its chain determines whether that is final. */
  | { type: 'conflict'; error: BroadcastFailure; isFinal: boolean; conflictHead?: EntryProgress['conflictHead'] }
  | { type: 'returnedToCaller'; isDelayed: boolean }
  /** `isAbsent`: a lookup after the failure did not find the transaction. */
  | { type: 'failure'; error: BroadcastFailure; isAbsent: boolean }
  | { type: 'lookup'; lookupResult: Sighting }
  /** There is no `lookup` hook, or it failed. */
  | { type: 'lookupUnavailable' }
  | { type: 'hookDone' }
  | { type: 'hookFailed' }
  | { type: 'eventsEmitted' }
  | { type: 'retry' }
  | { type: 'abandon' }

export interface RetryPolicy {
  maxAttempts: number
  retryDelayMs: number
  maxRetryDelayMs: number
  followIntervalMs: number
  /** Replaces `followIntervalMs` for an entry that is `completed` or `confirmed`. */
  acceptedIntervalMs?: number
  retentionMs: number
  /** Which hooks the caller provided. */
  hasHook: Record<'promote' | 'rollback' | 'lookup', boolean>
}

const REPLACED: BroadcastFailure = { kind: 'doubleSpend', reason: 'replaced by a conflicting transaction' }
const ABANDONED: BroadcastFailure = { kind: 'serviceError', reason: 'abandoned by the caller' }
const PREDECESSOR_FAILED: BroadcastFailure = {
  kind: 'doubleSpend',
  reason: 'the transaction was not accepted, and an earlier entry with its orderKey has been rolled back'
}
const NEVER_DELIVERED: BroadcastFailure = {
  kind: 'serviceError',
  reason: 'the broadcaster buffered the transaction, but it never reached the network'
}

function createPrunedFailure(lowest: number): BroadcastFailure {
  const reason = `the outcome is unknown: the transaction may be confirmed below height ${lowest}, where blocks are pruned`
  return { kind: 'serviceError', reason }
}

export function createInitialProgress(alreadySent: boolean, now: number): EntryProgress {
  return {
    status: alreadySent ? 'unproven' : 'queued',
    attempts: 0,
    mayHaveBeenSent: alreadySent,
    isDelivered: false,
    isTerminal: false,
    dueAt: now
  }
}

export function isFinished({ isTerminal, pendingHook, pendingEvents }: EntryProgress): boolean {
  return isTerminal && pendingHook === undefined && pendingEvents === undefined
}

/**
 * Whether an asynchronous queue retains the entry only for tracking, so that it does not count against `maxEntries`.
 */
export function isInactive({ status, isTerminal, pendingHook }: EntryProgress): boolean {
  return pendingHook === undefined && (isTerminal || status === 'confirmed')
}

/** Whether later entries with the same `orderKey` must wait. Once false, it stays false. */
export function blocksSuccessors({ isDelivered, isTerminal, localState, isPruned }: EntryProgress): boolean {
  return !isDelivered && !isTerminal && localState === undefined && isPruned !== true
}

export function isRolledBack({ status, isTerminal }: EntryProgress): boolean {
  return isTerminal && (status === 'failed' || status === 'replaced')
}

/** Whether the transaction has been in a pool or a block, where a later entry could spend its outputs. */
export function wasAccepted({ isDelivered, localState }: EntryProgress): boolean {
  return isDelivered || localState === 'pooled'
}

/** Whether the transaction was in a pool or a block at its last step. */
export function isAccepted(progress: EntryProgress): boolean {
  return progress.status === 'completed' || progress.status === 'confirmed' || isAwaitingDelivery(progress)
}

/** Whether the transaction was in the local pool at its last step, and no peer was known to have it. */
export function isAwaitingDelivery({ status, localState }: EntryProgress): boolean {
  return status === 'unproven' && localState === 'pooled'
}

/** Whether the transaction was accepted earlier, and must be resent. */
export function isLost(progress: EntryProgress): boolean {
  const { status } = progress
  const isUnsent = status === 'queued' || status === 'sending' || status === 'unknown' || status === 'needsAttention'
  return isUnsent && wasAccepted(progress) && progress.isPruned !== true
}

export function isBlocked({ status, predecessorDueAt }: EntryProgress): boolean {
  return status === 'queued' && predecessorDueAt !== undefined
}

/** The progress to assume for an entry whose step may have been interrupted by a crash. */
export function recoverProgress(progress: EntryProgress): EntryProgress {
  if (progress.isTerminal) return progress
  const status = progress.status === 'sending' ? 'unknown' : progress.status
  return { ...progress, mayHaveBeenSent: true, status, predecessorDueAt: undefined }
}

export class StatusMachine {
  readonly #policy: RetryPolicy
  readonly #random: Random

  constructor(policy: RetryPolicy, random: Random) {
    this.#policy = policy
    this.#random = random
  }

  applyEvent(previousProgress: EntryProgress, event: EntryEvent, now: number): EntryProgress {
    if (event.type === 'hookDone') return this.#setDueTime({ ...previousProgress, pendingHook: undefined }, now)
    if (event.type === 'eventsEmitted') {
      const progress = { ...previousProgress, pendingEvents: undefined }
      return isFinished(progress) ? this.#setDueTime(progress, now) : progress
    }
    if (event.type === 'hookFailed') return { ...previousProgress, dueAt: now + this.#policy.retryDelayMs }
    return previousProgress.isTerminal
      ? previousProgress
      : this.#setDueTime(this.#transitionStatus(previousProgress, event), now)
  }

  #transitionStatus(
    previousProgress: EntryProgress,
    event: Exclude<EntryEvent, { type: 'hookDone' | 'hookFailed' | 'eventsEmitted' }>
  ): EntryProgress {
    const hasLookup = this.#policy.hasHook.lookup
    switch (event.type) {
      case 'send':
        return previousProgress.predecessorDueAt === undefined
          ? { ...previousProgress, status: 'sending' }
          : { ...previousProgress, status: 'sending', predecessorDueAt: undefined }
      case 'submitted':
        return event.isDelivered
          ? this.#markDelivered(previousProgress, 'completed', !hasLookup)
          : this.#countAttempt(markUnproven(previousProgress, 'buffered'))
      case 'pooled': {
        const pollCount = event.isUnpolled ? 0 : (previousProgress.pollCount ?? 0) + 1
        return { ...markUnproven(previousProgress, 'pooled'), attempts: 0, pollCount }
      }
      case 'blocked':
        return { ...previousProgress, status: 'queued', predecessorDueAt: event.predecessorDueAt }
      case 'inconclusive':
        return this.#countAttempt({ ...previousProgress, status: 'unknown', error: event.error })
      case 'predecessorFailed':
        return this.#markRolledBack(previousProgress, 'failed', withReplacedBy(PREDECESSOR_FAILED, event.replacedBy))
      case 'conflict':
        return { ...this.#markReplaced(previousProgress, event.error, event.isFinal), conflictHead: event.conflictHead }
      case 'returnedToCaller':
        return this.#markDelivered(previousProgress, event.isDelayed ? 'unproven' : 'completed', !hasLookup)
      case 'failure':
        return this.#applyFailure(previousProgress, event.error, event.isAbsent)
      case 'lookup':
        return this.#applyLookupResult(previousProgress, event.lookupResult)
      case 'lookupUnavailable':
        return previousProgress
      case 'retry':
        return {
          ...previousProgress,
          attempts: 0,
          status: previousProgress.status === 'needsAttention' ? 'unknown' : previousProgress.status
        }
      case 'abandon':
        return previousProgress.status === 'completed' || previousProgress.status === 'confirmed'
          ? previousProgress
          : this.#markRolledBack(
              previousProgress,
              'failed',
              withReplacedBy(ABANDONED, previousProgress.error?.replacedBy)
            )
    }
  }

  #applyFailure(previousProgress: EntryProgress, error: BroadcastFailure, isAbsent: boolean): EntryProgress {
    if (error.kind === 'serviceError')
      return this.#countAttempt({ ...previousProgress, status: 'unknown', mayHaveBeenSent: true, error })
    if (!previousProgress.mayHaveBeenSent || (isAbsent && error.kind === 'invalidTx'))
      return this.#markRolledBack(previousProgress, 'failed', error)
    // The conflicting transaction may still be dropped, so only a later lookup can make this status final.
    if (isAbsent) return this.#countAttempt({ ...previousProgress, status: 'replaced', error })
    return this.#policy.hasHook.lookup
      ? this.#countAttempt({ ...previousProgress, status: 'unknown', error })
      : { ...previousProgress, status: 'needsAttention', error }
  }

  #applyLookupResult(previousProgress: EntryProgress, lookupResult: Sighting): EntryProgress {
    switch (lookupResult.state) {
      case 'pending':
        return this.#markDelivered(previousProgress, 'completed', false)
      case 'confirmed':
        return {
          ...this.#markDelivered(previousProgress, 'confirmed', lookupResult.final),
          confirmedAt: lookupResult.block
        }
      case 'pruned':
        return {
          ...previousProgress,
          status: 'needsAttention',
          mayHaveBeenSent: true,
          isPruned: true,
          confirmedAt: undefined,
          error: createPrunedFailure(lookupResult.lowest)
        }
      case 'replaced': {
        const error = withReplacedBy(REPLACED, lookupResult.replacedBy ?? previousProgress.error?.replacedBy)
        return this.#markReplaced(previousProgress, error, lookupResult.final)
      }
      case 'absent':
        return previousProgress.status === 'completed' || previousProgress.status === 'confirmed'
          ? { ...previousProgress, status: 'queued', confirmedAt: undefined }
          : previousProgress
    }
  }

  #countAttempt(previousProgress: EntryProgress): EntryProgress {
    const attempts = previousProgress.attempts + 1
    return attempts < this.#policy.maxAttempts
      ? { ...previousProgress, attempts }
      : { ...previousProgress, attempts, status: 'needsAttention', error: previousProgress.error ?? NEVER_DELIVERED }
  }

  #markDelivered(previousProgress: EntryProgress, status: QueueStatus, isTerminal: boolean): EntryProgress {
    const pendingHook =
      !previousProgress.isDelivered && this.#policy.hasHook.promote ? 'promote' : previousProgress.pendingHook
    const { dueAt, deliveredAt, minHeight, pendingEvents } = previousProgress
    return {
      status,
      attempts: 0,
      mayHaveBeenSent: true,
      isDelivered: true,
      isTerminal,
      pendingHook,
      error: undefined,
      dueAt,
      deliveredAt,
      minHeight,
      ...(pendingEvents && { pendingEvents })
    }
  }

  #markReplaced(previousProgress: EntryProgress, error: BroadcastFailure, isFinal: boolean): EntryProgress {
    return isFinal
      ? this.#markRolledBack(previousProgress, 'replaced', error)
      : { ...previousProgress, status: 'replaced', attempts: 0, error, confirmedAt: undefined }
  }

  #markRolledBack(previousProgress: EntryProgress, status: QueueStatus, error: BroadcastFailure): EntryProgress {
    return {
      ...previousProgress,
      status,
      error,
      isTerminal: true,
      pendingHook: this.#policy.hasHook.rollback ? 'rollback' : undefined
    }
  }

  #setDueTime(progress: EntryProgress, now: number): EntryProgress {
    return { ...progress, dueAt: now + this.#getDelayMs(progress) }
  }

  #getDelayMs(progress: EntryProgress): number {
    const { retentionMs, followIntervalMs, maxRetryDelayMs } = this.#policy
    if (isFinished(progress)) return retentionMs
    if (progress.pendingHook !== undefined || progress.isTerminal) return 0
    if (isAwaitingDelivery(progress)) {
      const { pollCount = 0 } = progress
      return pollCount === 0 ? 0 : this.#getBackoffMs(pollCount, Math.min(followIntervalMs, maxRetryDelayMs))
    }
    if (progress.status === 'completed' || progress.status === 'confirmed')
      return this.#policy.acceptedIntervalMs ?? followIntervalMs
    if (progress.attempts === 0 || progress.status === 'needsAttention') return followIntervalMs
    return this.#getBackoffMs(progress.attempts, maxRetryDelayMs)
  }

  #getBackoffMs(attemptCount: number, maxMs: number): number {
    return getBackoffMs({ initialMs: this.#policy.retryDelayMs, maxMs, random: this.#random }, attemptCount)
  }
}

function markUnproven(previousProgress: EntryProgress, localState: EntryProgress['localState']): EntryProgress {
  const { conflictHead: _conflictHead, isPruned: _isPruned, confirmedAt: _confirmedAt, ...progress } = previousProgress
  return { ...progress, status: 'unproven', mayHaveBeenSent: true, localState, error: undefined }
}
