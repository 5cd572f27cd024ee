import type { MaybePromise } from '@chainmesh/core'
import type { OrderIndex } from './dependencies.js'
import type { QueueEntry } from './entry.js'
import type { SendTicket } from './send-order.js'

/** Stores an entry during a step: before its transaction is first sent, and before a hook or a listener runs. */
export type CheckpointWriter<Context> = (entry: QueueEntry<Context>) => MaybePromise<void>

/** The storage and ordering services for one processing step. */
export interface StepContext<Context> {
  writeCheckpoint: CheckpointWriter<Context>
  index: OrderIndex<Context>
  ticket?: SendTicket | undefined
}

export type EntryOperation<Context> = (
  entry: QueueEntry<Context>,
  context: StepContext<Context>
) => Promise<QueueEntry<Context>>
