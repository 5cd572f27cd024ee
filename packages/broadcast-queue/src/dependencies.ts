/**
 * An entry may spend the outputs of any earlier entry with its `orderKey`, and the queue cannot decode transactions to
 * find out. It therefore resends in order, and looks up the predecessors before it treats a rejection as definite.
 */
import { isAwaitingDelivery, isAccepted, isBlocked, isLost, isRolledBack } from './status-machine.js'
import type { QueueEntry } from './entry.js'
import type { Sighting } from './types.js'
import type { MaybePromise } from '@chainmesh/core'

/** A queue's entries by `orderKey`, in the order of their `enqueue`, finished ones included. */
export interface OrderIndex<Context> {
  getPredecessor(key: string): MaybePromise<QueueEntry<Context> | undefined>
  getSuccessor(key: string): MaybePromise<QueueEntry<Context> | undefined>
  /** Schedules a step for the entry now, or after its current step. */
  wakeEntry(key: string): MaybePromise<void>
}

/** Resolves with `undefined` if there is no `lookup` hook, or if it fails. */
export type LookupFunction<Context> = (entry: QueueEntry<Context>) => Promise<Sighting | undefined>

/**
 * - `settled`: no predecessor can be missing.
 * - `pending`: all are on the network, and some may have been missing when the entry was rejected.
 * - `missing`: one is not on the network now, and may still reach it.
 * - An object: one has been rolled back, because of `replacedBy` if that is known.
 */
export type PredecessorState = 'settled' | 'pending' | 'missing' | { replacedBy: string | undefined }

/**
 * Returns the predecessor if it must be resent before the entry. `isAbsent`: the latest lookup did not find the entry.
 */
export async function findBlocker<Context>(
  { key, progress }: QueueEntry<Context>,
  isAbsent: boolean,
  index: OrderIndex<Context>,
  lookUpEntry: LookupFunction<Context>
): Promise<QueueEntry<Context> | undefined> {
  const predecessor = await index.getPredecessor(key)
  if (predecessor === undefined || predecessor.progress.isTerminal) return undefined
  if (isLost(predecessor.progress)) return predecessor
  // A predecessor that has been processed since is not looked up again: a lagging `lookup` would cause a resend loop.
  const wasPredecessorProcessed = isBlocked(progress) && progress.predecessorDueAt !== predecessor.progress.dueAt
  if (!isAbsent || wasPredecessorProcessed || !isAccepted(predecessor.progress)) return undefined
  if ((await lookUpEntry(predecessor))?.state !== 'absent') return undefined
  if (!isBlocked(progress)) await index.wakeEntry(predecessor.key)
  return predecessor
}

/** Looks up the predecessors, newest first, until one is confirmed. Wakes a predecessor that is missing. */
export async function checkPredecessors<Context>(
  entry: QueueEntry<Context>,
  index: OrderIndex<Context>,
  lookUpEntry: LookupFunction<Context>
): Promise<PredecessorState> {
  let state: PredecessorState = 'settled'
  for (
    let predecessor = await index.getPredecessor(entry.key);
    predecessor;
    predecessor = await index.getPredecessor(predecessor.key)
  ) {
    const { progress } = predecessor
    if (isRolledBack(progress)) {
      // An entry that was delivered after this predecessor was rolled back does not depend on it.
      if ((entry.progress.deliveredAt ?? -Infinity) > (progress.rolledBackAt ?? -Infinity)) continue
      return { replacedBy: progress.error?.replacedBy }
    }
    if (progress.isTerminal || progress.isPruned === true) return state
    // The entry may be its replacement, or depend on that.
    if (progress.status === 'replaced' && progress.error?.replacedBy !== undefined) continue
    if (!isAccepted(progress)) return 'missing'
    const lookupState = (await lookUpEntry(predecessor))?.state
    if (lookupState === 'confirmed') return state
    if (lookupState === 'absent' || lookupState === 'replaced') await index.wakeEntry(predecessor.key)
    if (lookupState !== 'pending') return 'missing'
    state = 'pending'
  }
  return state
}

/**
 * Whether `promote` must wait for the predecessor's `promote`, which releases the change that this entry spends.
 * Entries that are in the local pool together may be reported as delivered in any order.
 */
export async function mustDeferPromotion<Context>(
  { key }: QueueEntry<Context>,
  index: OrderIndex<Context>
): Promise<boolean> {
  const predecessor = await index.getPredecessor(key)
  if (predecessor === undefined) return false
  const { progress } = predecessor
  const isUnproven = !progress.isDelivered && isAwaitingDelivery(progress)
  if (isUnproven) await index.wakeEntry(predecessor.key)
  return isUnproven || progress.pendingHook === 'promote'
}

/**
 * Call after a step's result is stored. The blocking and the blocked entry each check the other, so whichever is stored
 * last detects that the blocked entry can proceed.
 */
export async function wakeDependants<Context>(entry: QueueEntry<Context>, index: OrderIndex<Context>): Promise<void> {
  const { key, progress } = entry
  if (isBlocked(progress)) {
    const predecessorProgress = (await index.getPredecessor(key))?.progress
    if (
      predecessorProgress === undefined ||
      (!isLost(predecessorProgress) && predecessorProgress.dueAt !== progress.predecessorDueAt)
    )
      await index.wakeEntry(key)
  } else if (!isLost(progress)) {
    const successor = await index.getSuccessor(key)
    if (successor === undefined) return
    const successorProgress = successor.progress
    const canPromote =
      successorProgress.pendingHook === 'promote' && progress.isDelivered && progress.pendingHook === undefined
    if (isBlocked(successorProgress) || canPromote || (isRolledBack(progress) && !successorProgress.isTerminal))
      await index.wakeEntry(successor.key)
  }
}
