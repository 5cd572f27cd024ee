import type { Topic } from './messages/notification.js'
import type { Chain, ChainBlock, Emits, Head, Mempool, TxFee } from '@chainmesh/core'

export type ZmqTopic = Topic | 'sequence'

export interface ZmqTxSummary {
  /** The chain-specific transaction id, if it differs from the pool's id. */
  id?: Uint8Array
  /** @default the `size` that the pool's `getFee` gives, or else its length in bytes */
  weight?: bigint | number
  /** @default the `fee` that the pool's `getFee` gives, or else 0 */
  fee?: bigint | number
}

/** How far the `sequence` topic has advanced. */
export interface SequencePosition {
  /** A random id that changes when the publisher starts, and `seq` with it counts from 0 again. */
  epoch: string
  /** The number of the last event, or -1 before the first. */
  seq: number
}

/**
 * The chain-specific message bodies. Each function is synchronous, and is called only while its topic has a subscriber.
 * It returns JSON data, in which a `bigint` is written as a bare number. A full topic without a function is not
 * published.
 */
export interface ZmqBodies {
  /** Overrides fields of `json-minimal-txpool_add`. `fee` is the result of the pool's `getFee`. */
  txSummary?: (tx: Uint8Array, id: Uint8Array, fee?: TxFee) => ZmqTxSummary
  /** One entry of `json-full-txpool_add`. */
  fullTx?: (tx: Uint8Array, id: Uint8Array, fee?: TxFee) => object
  /** One entry of `json-full-chain_main`. */
  fullBlock?: (block: ChainBlock) => object
  /** The body of `json-full-miner_data`, for the block that will follow `head`. */
  minerData?: (head: Head) => object
  /** True for a transaction that exists only in its block, at `index`. It is left out of both `txpool_add` topics. */
  isCoinbase?: (tx: Uint8Array, index: number) => boolean
}

export interface ZmqPublisherInit {
  /** One or more of `tcp://HOST:PORT` and `ipc://PATH`. Port 0 or `*` selects a free port. */
  bind: string | readonly string[]
  /** Its head changes are published. */
  chain?: Chain
  /** Its new transactions are published, as are those first seen in a block. */
  mempool?: Mempool
  /** Named pools. Their events are published on `sequence` only, with the field `pool`. */
  mempools?: Readonly<Record<string, Mempool>>
  bodies?: ZmqBodies
  /**
   * Adds the `sequence` topic, which monerod lacks.
   *
   * @default false
   */
  sequence?: boolean
  /**
   * The maximum bytes queued for the I/O thread. Beyond it, new messages are dropped.
   *
   * @default 256 MiB
   */
  maxQueuedBytes?: number
  /**
   * The maximum number of messages queued for one subscriber. Beyond it, messages are dropped for that subscriber only.
   *
   * @default 40000
   */
  highWaterMark?: number
  /**
   * The maximum memory for all subscribers' queues. Beyond it, the subscriber with the largest queue is disconnected.
   *
   * @default 512 MiB
   */
  maxBacklogBytes?: number
  /**
   * A subscriber that reads nothing for this long is disconnected, which frees its backlog.
   *
   * @default 20000
   */
  stallTimeoutMs?: number
}

/** Cumulative message counters since the publisher was created. */
export interface ZmqCounts {
  /** Messages passed to the I/O thread. */
  sent: number
  /** One for each message that was not sent, or that a subscriber lost, and for each entry that failed to encode. */
  dropped: number
}

export interface ZmqDrop {
  topic: ZmqTopic
  code: 'QUEUE_FULL' | 'NOT_ENCODED' | 'SUBSCRIBER_BEHIND' | 'NOT_SENT'
  reason: string
}

export interface ZmqPublisherEvents {
  /** The backlog has exceeded `maxBacklogBytes`, and the subscriber with the largest queue is being disconnected. */
  overrun: [backlogBytes: number]
  /** The set of topics that have a subscriber has changed. */
  wanted: [topics: ZmqTopic[]]
  dropped: [drop: ZmqDrop]
}

export interface ZmqPublisher extends Emits<ZmqPublisherEvents> {
  /** As bound, with real ports. Empty unless started. */
  readonly endpoints: readonly string[]
  readonly counts: Readonly<ZmqCounts>
  /** Rejects with `ZMQ_BIND_FAILED`. A libp2p host calls this and `stop` itself. */
  start(): Promise<void>
  stop(): Promise<void>
  wants(topic: ZmqTopic): boolean
  /**
   * Counts every event so far, sent or not. It is `undefined` unless the publisher is started, has the option
   * `sequence`, and publishes the events of `mempool`, if that is given.
   */
  getSequencePosition(mempool?: Mempool): SequencePosition | undefined
  /** Publishes one message. `body` is called immediately if `topic` has a subscriber. It never blocks or throws. */
  notify(topic: Topic, body: () => object): void
}
