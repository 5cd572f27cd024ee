import { mustDeferPromotion } from './dependencies.js'
import { emitPendingEvents } from './events.js'
import type { EventEmitter } from 'node:events'
import type { MaybePromise } from '@chainmesh/core'
import type { QueueEntry } from './entry.js'
import type { HookRunner } from './hook-runner.js'
import type { EntryEvent, EntryProgress } from './status-machine.js'
import type { StepContext } from './step-context.js'
import type { QueueEvents, WalletHooks } from './types.js'

export interface StepEffectsInit<Context> {
  hooks: WalletHooks<Context>
  hookRunner: HookRunner
  emitter: EventEmitter<QueueEvents<Context>>
  applyEvent: (entry: QueueEntry<Context>, event: EntryEvent) => QueueEntry<Context>
  withdraw: (entry: QueueEntry<Context>) => Promise<unknown>
  onHookError: (error: unknown) => void
  onListenerError: (error: unknown) => void
}

/** Reports the result of a step to the wallet's hooks and listeners, each time after storing it. */
export class StepEffects<Context> {
  readonly #init: StepEffectsInit<Context>

  constructor(init: StepEffectsInit<Context>) {
    this.#init = init
  }

  /** `initialProgress`: that of the start of the step. */
  finishStep(
    entry: QueueEntry<Context>,
    context: StepContext<Context>,
    initialProgress: EntryProgress = entry.progress
  ): MaybePromise<QueueEntry<Context>> {
    const { status, pendingHook, pendingEvents } = entry.progress
    const hasEffects = status === 'replaced' || pendingHook !== undefined || pendingEvents !== undefined
    return hasEffects ? this.#runEffects(entry, context, initialProgress) : entry
  }

  async #runEffects(
    entry: QueueEntry<Context>,
    context: StepContext<Context>,
    initialProgress: EntryProgress
  ): Promise<QueueEntry<Context>> {
    const { status, isTerminal, pendingHook, error } = entry.progress
    // The conflicting transaction is final, so this one cannot confirm even if it is still pooled.
    if (status === 'replaced' && isTerminal) await this.#init.withdraw(entry)
    if (pendingHook !== undefined) entry = await this.#callHook(entry, context)
    // A restart would send the transaction again, unless its replacement is stored.
    else if (error?.replacedBy !== initialProgress.error?.replacedBy) await context.writeCheckpoint(entry)
    return entry.progress.pendingEvents === undefined ? entry : this.emitEvents(entry, context)
  }

  async emitEvents(entry: QueueEntry<Context>, context: StepContext<Context>): Promise<QueueEntry<Context>> {
    await context.writeCheckpoint(entry)
    this.#init.hookRunner.requireRunning()
    emitPendingEvents(this.#init.emitter, entry, this.#init.onListenerError)
    return this.#init.applyEvent(entry, { type: 'eventsEmitted' })
  }

  async #callHook(
    entry: QueueEntry<Context>,
    { writeCheckpoint, index }: StepContext<Context>
  ): Promise<QueueEntry<Context>> {
    const {
      payload,
      progress: { pendingHook, error }
    } = entry
    if (pendingHook === undefined) return entry
    if (pendingHook === 'promote' && payload.orderKey !== undefined && (await mustDeferPromotion(entry, index))) {
      return this.#init.applyEvent(entry, { type: 'hookFailed' })
    }
    // Store before the hook runs. Otherwise, after a crash, a rolled-back transaction could be sent.
    await writeCheckpoint(entry)
    try {
      const { promote, rollback } = this.#init.hooks
      await this.#init.hookRunner.callHook(pendingHook, () =>
        pendingHook === 'promote' ? promote?.(payload) : rollback?.(payload, error!)
      )
      return this.#init.applyEvent(entry, { type: 'hookDone' })
    } catch (cause) {
      this.#init.onHookError(cause)
      return this.#init.applyEvent(entry, { type: 'hookFailed' })
    }
  }
}
