import type { Chain, Clock, Emits, MaybePromise, Mempool, Random, Verdict } from '@chainmesh/core'

export const QUEUE_STATUSES = [
  'queued',
  'sending',
  'unknown',
  'unproven',
  'completed',
  'confirmed',
  'replaced',
  'failed',
  'needsAttention'
] as const

export type QueueStatus = (typeof QUEUE_STATUSES)[number]

export type QueueCounts = Record<QueueStatus, number>

export interface BroadcastPayload<Context = unknown> {
  /** Hex matches in either case, with or without `0x`. Any other text matches exactly. */
  txid: string
  tx: Uint8Array
  /** The caller's data for its hooks, such as locked inputs and change. Any value that `structuredClone` accepts. */
  context?: Context | undefined
  /**
   * Entries with the same key, such as a sender's address, are broadcast in the order of their `enqueue`, and each
   * may depend on the earlier ones.
   */
  orderKey?: string | undefined
  /** The caller has already sent this transaction to the network, so it is looked up before it is sent. */
  alreadySent?: boolean | undefined
  /** For an `InlineQueue` with no broadcaster: the bytes may be broadcast later, by someone else. */
  acceptDelayedBroadcast?: boolean | undefined
}

export interface BroadcastFailure {
  /** `doubleSpend` and `invalidTx` are definite rejections. After a `serviceError` the delivery state is unknown. */
  kind: 'doubleSpend' | 'invalidTx' | 'serviceError'
  reason: string
  /**
   * The transaction that conflicts with this one or with an ancestor, if it is known. A node gives its pool id, in hex.
   * Do not unlock what that transaction spends.
   */
  replacedBy?: string | undefined
}

/**
 * Resolves once the network has the transaction, or with `'unproven'` if it is only buffered, as for a missing parent.
 * Rejects with a `BroadcastError` for a definite rejection. The signal aborts on a timeout and on closing.
 */
export type Broadcaster<Context = unknown> = (
  payload: BroadcastPayload<Context>,
  options: { readonly signal: AbortSignal }
) => unknown

/** A block of the best branch. `hash` is in hex. */
export interface BlockReference {
  height: number
  hash: string
}

/** The result of a lookup. Until it is `final`, a reorganisation may change it, so the lookup is repeated. */
export type Sighting =
  | { state: 'absent' }
  | { state: 'pending' }
  | { state: 'confirmed'; final: boolean; block?: BlockReference | undefined }
  | { state: 'replaced'; final: boolean; replacedBy?: string | undefined }
  /** It may be confirmed below the height `lowest`, which cannot be searched. The entry then needs attention. */
  | { state: 'pruned'; lowest: number }

/** `promote` and `rollback` are called until they succeed, so perhaps twice after a crash: make them idempotent. */
export interface WalletHooks<Context = unknown> {
  /** Called when the transaction is on the network: spend its inputs, and release its change. */
  promote?: ((payload: BroadcastPayload<Context>) => unknown) | undefined
  /** Called when this node will never send the transaction: unlock its inputs, and undo any earlier `promote`. */
  rollback?: ((payload: BroadcastPayload<Context>, failure: BroadcastFailure) => unknown) | undefined
  /** By default it reads `node`, if its chain has `findTx`. With no lookup, an entry's terminal status is `completed`. */
  lookup?: ((payload: BroadcastPayload<Context>) => MaybePromise<Sighting>) | undefined
}

/** The part of a node that the default broadcaster and the default `lookup` need. */
export interface RelayingNode {
  services: {
    txRelay: {
      publish: (txs: Uint8Array[], ids?: Uint8Array[]) => Promise<Verdict[]>
      /** Without this, a transaction that `publish` accepts counts as on the network. */
      waitForDelivery?: (tx: Uint8Array, timeoutMs: number) => Promise<boolean>
      isPooled?: (tx: Uint8Array) => Promise<boolean>
      withdraw?: (tx: Uint8Array) => Promise<boolean>
    }
    intake?: { readonly chain?: Chain | undefined; readonly mempool?: Mempool | undefined }
  }
}

export interface QueueInit<Context = unknown> extends WalletHooks<Context> {
  /** The node whose relay is the broadcaster, unless `broadcast` is set. A libp2p host with `txRelay` is accepted. */
  node?: RelayingNode | undefined
  broadcast?: Broadcaster<Context> | undefined
  /** Whether the chain and pool of `node` trigger lookups, and provide the default `lookup`. @default true */
  followChain?: boolean | undefined
  /**
   * Classifies a broadcaster's exception. If it returns `undefined`, the error's `code` and `data.outcome` are used.
   */
  classify?: ((error: unknown) => BroadcastFailure['kind'] | undefined) | undefined
  /** For each call of the broadcaster or a hook. @default 30000 */
  timeoutMs?: number | undefined
  /** The number of consecutive failed attempts that leads to `needsAttention`. @default 20 */
  maxAttempts?: number | undefined
  /** The initial delay between attempts, which then doubles. @default 1000 */
  retryDelayMs?: number | undefined
  /** @default 300000 */
  maxRetryDelayMs?: number | undefined
  /**
   * The interval between lookups of an entry that is on the network.
   *
   * @default 10000, or an hour for a `DurableQueue` whose node reports the changes
   */
  followIntervalMs?: number | undefined
  /** How long a finished entry is retained. @default one day */
  retentionMs?: number | undefined
  /** The maximum number of unfinished entries. Beyond it, `enqueue` fails with `QUEUE_FULL`. @default 250000 */
  maxEntries?: number | undefined
  /** Receives errors from listeners, and from hooks and storage, which are retried. @default console.error */
  onError?: ((error: Error) => void) | undefined
  clock?: Clock | undefined
  random?: Random | undefined
}

export interface BroadcastResult {
  txid: string
  status: QueueStatus
  /** Whether the status is terminal. A finished entry is eventually pruned. */
  finished: boolean
  /** Attempts since the last success. */
  attempts: number
  /** The failure of the last attempt. */
  error?: BroadcastFailure
  /** From an `InlineQueue` with no broadcaster: the bytes, for the caller to deliver. */
  tx?: Uint8Array
}

type QueueEventArgs<Context> = [result: BroadcastResult, payload: BroadcastPayload<Context>]

/** Each is emitted at least once, also across a crash, to listeners added in the tick in which the queue is opened. */
export interface QueueEvents<Context = unknown> {
  /** The transaction is in a block. */
  confirmed: QueueEventArgs<Context>
  /** A reorganisation has disconnected its block. */
  unconfirmed: QueueEventArgs<Context>
  /** Its block is final. It follows `confirmed`. */
  final: QueueEventArgs<Context>
  /** It is not sent again until `retry`. */
  needsAttention: QueueEventArgs<Context>
}

export type QueueEventName = keyof QueueEvents

export interface BroadcastQueue<Context = unknown> extends Emits<QueueEvents<Context>> {
  /** Whether `enqueue` resolves when the entry is durable, and not when it has been broadcast. */
  readonly isAsync: boolean
  /** For a txid that is already stored, changes nothing and returns that entry's status. */
  enqueue(payload: BroadcastPayload<Context>): Promise<BroadcastResult>
  /** `undefined` if `txid` was never enqueued, or has been pruned. */
  status(txid: string): Promise<BroadcastResult | undefined>
  /**
   * Looks up an unfinished entry, and resends the same bytes if it is absent, with `attempts` reset. Fails with
   * `NOT_FOUND`.
   */
  retry(txid: string): Promise<BroadcastResult>
  /** Rolls an entry back, unless the network or the node's pool is known to have it. Fails with `NOT_FOUND`. */
  abandon(txid: string): Promise<BroadcastResult>
  counts(): Promise<QueueCounts>
  close(): Promise<void>
}
