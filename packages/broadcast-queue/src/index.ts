/**
 * @packageDocumentation
 *
 * Tracks a locally submitted transaction until it is final or rolled back. This entry has `InlineQueue` and loads no
 * native module. `DurableQueue` is at `@chainmesh/broadcast-queue/durable`, and `BullQueue` at
 * `@chainmesh/broadcast-queue/bull`.
 *
 * @example
 *
 * ```ts
 * const queue = new InlineQueue({ node, promote: wallet.spend, rollback: wallet.unlock })
 * queue.on('final', ({ txid }) => console.log(txid, 'is final'))
 * const { status } = await queue.enqueue({ txid, tx, context: { inputs, change } })
 * if (status === 'unknown') await queue.retry(txid)
 * ```
 */
export { BroadcastError } from './errors.js'
export { InlineQueue } from './inline-queue.js'
export type { InlineQueueInit } from './inline-queue.js'
export { relayBroadcaster } from './relay-broadcaster.js'
export { MemoryStore } from './store.js'
export type { MemoryStoreInit, QueueStore, StoreChange } from './store.js'
export type {
  BlockReference,
  BroadcastFailure,
  BroadcastPayload,
  BroadcastQueue,
  BroadcastResult,
  Broadcaster,
  QueueCounts,
  QueueEvents,
  QueueInit,
  QueueStatus,
  RelayingNode,
  Sighting,
  WalletHooks
} from './types.js'
export type { QueueEntry } from './entry.js'
