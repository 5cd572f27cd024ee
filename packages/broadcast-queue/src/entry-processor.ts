import { asError, ChainmeshError } from '@chainmesh/core'
import { toPlainOptions } from '@chainmesh/core/internal'
import { checkPredecessors, findBlocker } from './dependencies.js'
import { ABSENT, EntryLookup, PENDING, requireSighting } from './entry-lookup.js'
import { classifyBroadcastError, createFailure, getRemoteLowest, withReplacedBy } from './errors.js'
import { hasListeners, recordEvents } from './events.js'
import { HookRunner } from './hook-runner.js'
import { createNodeWatcher } from './node-watcher.js'
import { getBroadcasterNode, NodeBroadcaster } from './relay-broadcaster.js'
import { resolveQueueSettings } from './settings.js'
import {
  isAccepted,
  isAwaitingDelivery,
  blocksSuccessors,
  isRolledBack,
  recoverProgress,
  StatusMachine,
  wasAccepted
} from './status-machine.js'
import { StepEffects } from './step-effects.js'
import type { EventEmitter } from 'node:events'
import type { EntryLookupInit } from './entry-lookup.js'
import type { NodeWatcher } from './node-watcher.js'
import type { PredecessorState } from './dependencies.js'
import type { QueueEntry } from './entry.js'
import type { SendOutcome } from './relay-broadcaster.js'
import type { EntryTableInit, QueueSettings } from './settings.js'
import type { EntryEvent, EntryProgress } from './status-machine.js'
import type { StepContext } from './step-context.js'
import type { BroadcastFailure, QueueEvents, QueueInit, Sighting } from './types.js'

/** The queue that owns a processor. */
export interface ProcessorOwner<Context> extends Pick<EntryLookupInit<Context>, 'getEntry'> {
  emitter: EventEmitter<QueueEvents<Context>>
  /** Called with the entries that an event of the node affects. */
  recheck: (keys: string[]) => void
  isAsync?: boolean
  /** Other processes, each with its own node, process the same entries. */
  isShared?: boolean
}

/**
 * Runs one processing step for an entry: lookup, broadcast, the pending hook and events. Each queue adds storage and
 * scheduling. A queue runs one step at a time for an entry, stores the result, and runs the next step at its `dueAt`.
 *
 * A step rejects only with a storage error or `QUEUE_CLOSED`.
 */
export class EntryProcessor<Context> {
  readonly settings: QueueSettings
  /** The queue starts it, and reports its stored and deleted entries to it. */
  readonly watcher: NodeWatcher | undefined
  readonly #init: QueueInit<Context>
  readonly #node: NodeBroadcaster | undefined
  /** Whether `#node` is the broadcaster. */
  readonly #sendsThroughNode: boolean
  readonly #owner: ProcessorOwner<Context>
  readonly #lookup: EntryLookup<Context> | undefined
  readonly #machine: StatusMachine
  readonly #hooks: HookRunner
  readonly #effects: StepEffects<Context>

  constructor(options: QueueInit<Context> & EntryTableInit, owner: ProcessorOwner<Context>) {
    const init = (this.#init = toPlainOptions(options))
    const broadcastingNode = options.broadcast === undefined ? init.node : getBroadcasterNode(options.broadcast)
    const node = broadcastingNode ?? init.node
    const { lookup } = init
    const watcher = (this.watcher = createNodeWatcher(node, init, owner.recheck))
    this.#lookup = (lookup ?? watcher) && new EntryLookup({ lookup, watcher, getEntry: owner.getEntry })
    this.#sendsThroughNode = broadcastingNode !== undefined
    const isWatched = this.readsNode && this.#sendsThroughNode && owner.isShared !== true
    this.settings = resolveQueueSettings(init, { hasLookup: this.#lookup !== undefined, isWatched })
    const { clock, random, timeoutMs } = this.settings
    this.#node = node && new NodeBroadcaster(node, timeoutMs, this.readsNode)
    this.#owner = owner
    this.#machine = new StatusMachine(this.settings, random)
    this.#hooks = new HookRunner(clock, timeoutMs)
    this.#effects = new StepEffects({
      hooks: init,
      hookRunner: this.#hooks,
      emitter: owner.emitter,
      applyEvent: (entry, event) => this.#applyEvent(entry, event),
      withdraw: async entry => this.#callNode('withdraw', entry),
      onHookError: error => this.#reportError(error),
      onListenerError: error => this.settings.onError(asError(error))
    })
  }

  /** Whether the node's chain and pool replace the `lookup` hook. */
  get readsNode(): boolean {
    return this.#lookup?.readsNode === true
  }

  /** An asynchronous queue cannot return the transaction to its caller for delivery, so it needs a broadcaster. */
  requireBroadcaster(): void {
    if (!this.canBroadcast)
      throw new ChainmeshError('BAD_OPTION', 'an asynchronous queue requires the option "node" or "broadcast"')
  }

  get canBroadcast(): boolean {
    return this.#sendsThroughNode || this.#init.broadcast !== undefined
  }

  async processEntry(entry: QueueEntry<Context>, context: StepContext<Context>): Promise<QueueEntry<Context>> {
    const initialProgress = entry.progress
    // Steps never overlap, so a stored status of `sending` means that the previous step crashed.
    if (entry.progress.status === 'sending') entry = { ...entry, progress: recoverProgress(entry.progress) }
    if (!entry.progress.isTerminal) {
      this.watcher?.watchEntry(entry)
      const lookupResult = entry.progress.mayHaveBeenSent ? await this.#lookUpEntry(entry) : undefined
      if (lookupResult !== undefined && this.#needsDeliveryCheck(entry, lookupResult)) {
        entry = await this.#sendEntry(this.applyLookupResult(entry, ABSENT), context)
      } else {
        if (lookupResult !== undefined) entry = this.applyLookupResult(entry, lookupResult)
        if (this.#shouldSend(entry, lookupResult)) entry = await this.#sendInOrder(entry, lookupResult, context)
        else entry = await this.#skipSending(entry, lookupResult, context)
      }
    }
    context.ticket?.release()
    return this.#effects.finishStep(this.watcher?.withMinHeight(entry) ?? entry, context, initialProgress)
  }

  /** Whether applying `lookupResult` requires a call to the node, and therefore a full step. */
  needsNodeCall(entry: QueueEntry<Context>, lookupResult: Sighting): boolean {
    const isFinallyReplaced = lookupResult.state === 'replaced' && lookupResult.final
    return this.#node !== undefined && (isFinallyReplaced || this.#needsDeliveryCheck(entry, lookupResult))
  }

  /** Whether a `pending` result may mean only that the local pool has the transaction. */
  #needsDeliveryCheck({ progress }: QueueEntry<Context>, { state }: Sighting): boolean {
    return this.#sendsThroughNode && state === 'pending' && progress.status !== 'completed'
  }

  /** Returns the entry with `attempts` reset. Call `processEntry` next. */
  resetAttempts(entry: QueueEntry<Context>): QueueEntry<Context> {
    return this.#applyEvent(entry, { type: 'retry' })
  }

  /** Returns the entry updated with `lookupResult`. It may then have a pending hook. */
  applyLookupResult(entry: QueueEntry<Context>, lookupResult: Sighting): QueueEntry<Context> {
    return this.#applyEvent(entry, { type: 'lookup', lookupResult })
  }

  /** `applyLookupResult` for a batch. Consecutive entries that share a progress object also share the updated one. */
  createLookupApplier(lookupResult: Sighting): (entry: QueueEntry<Context>) => QueueEntry<Context> {
    let previousProgress: EntryProgress | undefined
    let nextProgress!: EntryProgress
    return entry => {
      if (entry.progress !== previousProgress) nextProgress = this.applyLookupResult(entry, lookupResult).progress
      previousProgress = entry.progress
      return { key: entry.key, payload: entry.payload, progress: nextProgress }
    }
  }

  /** A step that does not broadcast. */
  async refreshEntry(entry: QueueEntry<Context>, context: StepContext<Context>): Promise<QueueEntry<Context>> {
    if (entry.progress.isTerminal) return this.#effects.finishStep(entry, context)
    const initialProgress = entry.progress
    let lookupResult = await this.#lookUpEntry(entry)
    // Only sending it could show whether it is lost, or confirmed in a pruned block.
    const isMissing = lookupResult?.state === 'absent' && isAccepted(entry.progress)
    const lowest = isMissing ? this.#lookup!.findHidingHeight(entry) : undefined
    if (lowest !== undefined) lookupResult = { state: 'pruned', lowest }
    if (
      lookupResult === undefined ? isAwaitingDelivery(entry.progress) : this.#needsDeliveryCheck(entry, lookupResult)
    ) {
      if (entry.progress.status === 'confirmed') entry = this.applyLookupResult(entry, ABSENT)
      if (entry.progress.pendingEvents !== undefined) entry = await this.#effects.emitEvents(entry, context)
      const isDelivered = await this.#callNode('waitForDelivery', entry)
      entry = this.#applyEvent(entry, isDelivered ? { type: 'submitted', isDelivered: true } : { type: 'pooled' })
    } else {
      entry = await this.#skipSending(
        lookupResult === undefined ? entry : this.applyLookupResult(entry, lookupResult),
        lookupResult,
        context
      )
    }
    return this.#effects.finishStep(this.watcher?.withMinHeight(entry) ?? entry, context, initialProgress)
  }

  /** Runs instead of a step. The entry remains unfinished if the network has it, or if a node may still send it. */
  async abandonEntry(entry: QueueEntry<Context>, context: StepContext<Context>): Promise<QueueEntry<Context>> {
    if (entry.progress.isTerminal) return this.#effects.finishStep(entry, context)
    const lookupResult = await this.#lookUpEntry(entry)
    const isUnproven =
      lookupResult === undefined || lookupResult.state === 'absent' || this.#needsDeliveryCheck(entry, lookupResult)
    if (isUnproven && this.#sendsThroughNode && (await this.#callNode('isDelivered', entry))) {
      entry = this.applyLookupResult(entry, PENDING)
    } else if (lookupResult?.state !== 'pending' || !isUnproven) {
      entry = await this.#rollBackIfWithdrawn(
        lookupResult === undefined ? entry : this.applyLookupResult(entry, lookupResult),
        { type: 'abandon' }
      )
    }
    return this.#effects.finishStep(entry, context)
  }

  /** Aborts the steps in progress, without waiting for the broadcaster or a hook. */
  stop(): void {
    this.#hooks.stop()
    this.watcher?.stop()
  }

  #shouldSend(
    { progress: { status, mayHaveBeenSent, error } }: QueueEntry<Context>,
    lookupResult: Sighting | undefined
  ): boolean {
    if (status === 'needsAttention' || (mayHaveBeenSent && !this.canBroadcast)) return false
    // A failed lookup does not cause a resend of a transaction that is known to be on the network, or replaced.
    return lookupResult === undefined
      ? status !== 'completed' && status !== 'confirmed' && error?.replacedBy === undefined
      : lookupResult.state === 'absent'
  }

  /** An entry that was buffered or rejected at its last attempt still fails if its predecessor has failed. */
  async #skipSending(
    entry: QueueEntry<Context>,
    lookupResult: Sighting | undefined,
    context: StepContext<Context>
  ): Promise<QueueEntry<Context>> {
    const { isTerminal, localState, error } = entry.progress
    const isAbsent = lookupResult?.state === 'absent'
    const wasBuffered = localState === 'buffered' && (isAbsent || !this.settings.hasHook.lookup)
    const wasRejected = isAbsent && error !== undefined && error.kind !== 'serviceError'
    if (!isTerminal && (wasBuffered || wasRejected)) entry = await this.#failWithPredecessor(entry, context)
    return lookupResult === undefined ? this.#applyEvent(entry, { type: 'lookupUnavailable' }) : entry
  }

  async #sendInOrder(
    entry: QueueEntry<Context>,
    lookupResult: Sighting | undefined,
    context: StepContext<Context>
  ): Promise<QueueEntry<Context>> {
    if (!this.canBroadcast) {
      return this.#applyEvent(entry, {
        type: 'returnedToCaller',
        isDelayed: entry.payload.acceptDelayedBroadcast === true
      })
    }
    const isAbsent = lookupResult !== undefined && wasAccepted(entry.progress)
    const blocker = entry.payload.orderKey && (await findBlocker(entry, isAbsent, context.index, this.#lookUpEntry))
    if (blocker) return this.#applyEvent(entry, { type: 'blocked', predecessorDueAt: blocker.progress.dueAt })
    return this.#sendEntry(entry, context)
  }

  async #sendEntry(
    entry: QueueEntry<Context>,
    context: StepContext<Context>,
    isRepeat = false
  ): Promise<QueueEntry<Context>> {
    // A broadcast may take as long as `timeoutMs`.
    if (entry.progress.pendingEvents !== undefined) entry = await this.#effects.emitEvents(entry, context)
    // Polling again for delivery does not change the status, so that it blocks no successor.
    if (!isAwaitingDelivery(entry.progress))
      await context.writeCheckpoint((entry = this.#applyEvent(entry, { type: 'send' })))
    // Successors require only that the transaction is in the local pool, so they must not wait one round trip per
    // entry.
    const isUnpolled =
      this.#owner.isAsync === true && entry.payload.orderKey !== undefined && blocksSuccessors(entry.progress)
    if (context.ticket?.whenReady !== undefined) await context.ticket.whenReady
    context.ticket?.release()
    let outcome: SendOutcome
    try {
      outcome = await this.#callBroadcaster(entry, !isUnpolled)
    } catch (cause) {
      this.#hooks.requireRunning()
      return this.#handleFailure(entry, cause, context, isRepeat)
    }
    if (outcome === 'delivered' || outcome === 'confirmed') {
      // No event follows for a transaction that was already in a block.
      const lookupResult = this.readsNode ? await this.#lookUpEntry(entry) : undefined
      if (lookupResult?.state === 'confirmed') return this.applyLookupResult(entry, lookupResult)
      const isUnfound = outcome === 'confirmed' && lookupResult?.state === 'absent'
      if (isUnfound && this.#lookup!.findHidingHeight(entry) !== undefined)
        return this.applyLookupResult(entry, { state: 'confirmed', final: true })
      return this.#applyEvent(entry, { type: 'submitted', isDelivered: true })
    }
    if (outcome === 'pooled') return this.#applyEvent(entry, { type: 'pooled', isUnpolled })
    // Other workers cannot withdraw the transaction from this node's orphan pool, so it is stored only in the queue.
    const mustWithdraw = this.#owner.isShared === true && this.#sendsThroughNode
    if (mustWithdraw && !(await this.#callNode('withdraw', entry))) return this.#applyEvent(entry, { type: 'pooled' })
    return this.#failWithPredecessor(this.#applyEvent(entry, { type: 'submitted', isDelivered: false }), context)
  }

  async #callBroadcaster(entry: QueueEntry<Context>, shouldWait: boolean): Promise<SendOutcome> {
    const { payload } = entry
    if (this.#sendsThroughNode) {
      const removal = this.watcher?.watchSend(entry)
      return this.#hooks.callHook('the broadcaster', async () => this.#node!.send(payload.tx, shouldWait, removal))
    }
    const result = await this.#hooks.callHook('the broadcaster', options => this.#init.broadcast!(payload, options))
    return result === 'unproven' ? 'buffered' : 'delivered'
  }

  async #handleFailure(
    entry: QueueEntry<Context>,
    cause: unknown,
    context: StepContext<Context>,
    isRepeat: boolean
  ): Promise<QueueEntry<Context>> {
    let error = createFailure(this.#classifyError(cause), cause)
    if (error.kind === 'serviceError') return this.#applyEvent(entry, { type: 'failure', error, isAbsent: false })
    // Even a first attempt may be rejected as already confirmed, if another sender submitted the same bytes.
    const lookupResult = await this.#lookUpEntry(entry)
    const isOnNetwork = lookupResult?.state === 'pending' || lookupResult?.state === 'confirmed'
    if (
      isOnNetwork ||
      lookupResult?.state === 'pruned' ||
      (lookupResult?.state === 'replaced' && entry.progress.mayHaveBeenSent)
    )
      return this.applyLookupResult(entry, lookupResult)
    if (error.kind === 'doubleSpend' && error.replacedBy === undefined && lookupResult?.state !== 'replaced') {
      // The conflict may be the transaction's own first copy, in a pruned block.
      const lowest = this.readsNode ? this.#lookup!.findHidingHeight(entry) : getRemoteLowest(cause)
      if (lowest !== undefined) return this.applyLookupResult(entry, { state: 'pruned', lowest })
    }
    const isConflict = this.readsNode && error.kind === 'doubleSpend' && entry.progress.mayHaveBeenSent
    // A missing predecessor cannot be the cause of a rejection that identifies a conflict.
    const predecessorState = error.replacedBy === undefined ? await this.#checkPredecessors(entry, context) : 'settled'
    if (predecessorState === 'missing') return this.#applyEvent(entry, { type: 'inconclusive', error })
    // A predecessor may have been resent between this rejection and its lookup.
    if (predecessorState === 'pending' && !isRepeat) return this.#sendEntry(entry, context, true)
    if (isConflict && lookupResult !== undefined && typeof predecessorState === 'string')
      return this.#applyEvent(entry, await this.#resolveConflict(entry, error))
    if (typeof predecessorState === 'object') error = withReplacedBy(error, predecessorState.replacedBy)
    const rejectedEntry = this.#applyEvent(entry, { type: 'failure', error, isAbsent: lookupResult !== undefined })
    if (typeof predecessorState === 'string' || lookupResult === undefined) return rejectedEntry
    return this.#rollBackIfWithdrawn(rejectedEntry, { type: 'predecessorFailed', ...predecessorState })
  }

  async #checkPredecessors(entry: QueueEntry<Context>, { index }: StepContext<Context>): Promise<PredecessorState> {
    return entry.payload.orderKey === undefined ? 'settled' : checkPredecessors(entry, index, this.#lookUpEntry)
  }

  async #failWithPredecessor(entry: QueueEntry<Context>, context: StepContext<Context>): Promise<QueueEntry<Context>> {
    const state = await this.#checkPredecessors(entry, context)
    return typeof state === 'string' ? entry : this.#rollBackIfWithdrawn(entry, { type: 'predecessorFailed', ...state })
  }

  /** The transaction is still valid, so it is rolled back only if no node can still send it. */
  async #rollBackIfWithdrawn(entry: QueueEntry<Context>, event: EntryEvent): Promise<QueueEntry<Context>> {
    const nextEntry = this.#applyEvent(entry, event)
    if (entry.progress.isTerminal || !nextEntry.progress.isTerminal) return nextEntry
    const { localState, status } = entry.progress
    const mayBeInOtherPool = this.#owner.isShared === true && localState === 'pooled' && status !== 'replaced'
    return !mayBeInOtherPool && (await this.#callNode('withdraw', entry)) ? nextEntry : entry
  }

  /** Resolves with false if the call fails. Without a node, `withdraw` trivially succeeds. */
  async #callNode(
    method: 'waitForDelivery' | 'isDelivered' | 'withdraw',
    { payload }: QueueEntry<Context>
  ): Promise<boolean> {
    const node = this.#node
    if (node === undefined) return method === 'withdraw'
    try {
      return await this.#hooks.callHook('the node', async () => node[method](payload.tx))
    } catch (error) {
      this.#reportError(error)
      return false
    }
  }

  #classifyError(cause: unknown): BroadcastFailure['kind'] {
    try {
      const failureKind = this.#init.classify?.(cause) ?? classifyBroadcastError(cause)
      return failureKind === 'doubleSpend' || failureKind === 'invalidTx' ? failureKind : 'serviceError'
    } catch (error) {
      this.#reportError(error)
      return 'serviceError'
    }
  }

  /** Resolves with `undefined` if there is no lookup, or if it fails. */
  readonly #lookUpEntry = async (entry: QueueEntry<Context>): Promise<Sighting | undefined> => {
    const lookup = this.#lookup
    if (lookup === undefined) return undefined
    try {
      const result = await this.#hooks.callHook('lookup', () => lookup.lookUpEntry(entry))
      return requireSighting(result, 'the result of lookup')
    } catch (error) {
      this.#reportError(error)
      return undefined
    }
  }

  async #resolveConflict(entry: QueueEntry<Context>, error: BroadcastFailure): Promise<EntryEvent> {
    try {
      return await this.#hooks.callHook('lookup', async () => this.#lookup!.resolveConflict(entry, error))
    } catch (cause) {
      this.#reportError(cause)
      return { type: 'inconclusive', error }
    }
  }

  #reportError(error: unknown): void {
    this.#hooks.requireRunning()
    this.settings.onError(asError(error))
  }

  #applyEvent(
    { key, payload, progress: previousProgress }: QueueEntry<Context>,
    event: EntryEvent
  ): QueueEntry<Context> {
    const now = this.settings.clock.now()
    let progress = this.#machine.applyEvent(previousProgress, event, now)
    if (payload.orderKey !== undefined) {
      if (progress.isDelivered && !previousProgress.isDelivered) progress = { ...progress, deliveredAt: now }
      if (isRolledBack(progress) && !previousProgress.isTerminal) progress = { ...progress, rolledBackAt: now }
    }
    const hasChanged = progress.status !== previousProgress.status || progress.isTerminal
    if (hasChanged && hasListeners(this.#owner.emitter)) progress = recordEvents(previousProgress, progress)
    return { key, payload, progress }
  }
}
