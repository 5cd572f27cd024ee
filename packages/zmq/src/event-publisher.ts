/**
 * Converts chain and pool events to messages, in monerod's order. A message costs far more than an entry in it, so
 * transactions and sequence events are buffered until the end of the event loop iteration, and published in batches.
 */
import { toHex } from '@chainmesh/core'
import { guardListener } from '@chainmesh/core/internal'
import { UnpooledTxTracker } from './unpooled-tx-tracker.js'
import { requireSynchronous } from './require-synchronous.js'
import { emitWarning } from './emit-warning.js'
import type { Encodable } from './messages/notification.js'
import type { SequenceEvent } from './sequence.js'
import type { PublisherSettings } from './settings.js'
import type { SequencePosition, ZmqTopic } from './types.js'
import type { AddedTx, ChainBlock, HeadChange, Mempool, RemovedTx, TxFee } from '@chainmesh/core'

// The raw bytes that one message covers, unless a single item is larger. Larger batches are no faster, and a stalled
// subscriber's backlog is bounded in messages.
const BATCH_BYTES = 32 * 1024

// The approximate size of an entry beyond its raw bytes: an id in hex, and some field names.
const ENTRY_BYTES = 128

interface PendingTx extends Pick<AddedTx, 'id' | 'tx'> {
  fee: TxFee | undefined
}

interface NamedPoolListeners {
  mempool: Mempool
  onAdded: (txs: AddedTx[]) => void
  onRemoved: (txs: RemovedTx[]) => void
}

export interface MessageSink {
  isSubscribed(topic: ZmqTopic): boolean
  /** Calls `createBody` only if `topic` has a subscriber. If that returns `undefined`, no message is published. */
  publishMessage(topic: ZmqTopic, createBody: () => object | undefined): void
  /** For a subscribed topic whose body is a list. */
  publishEntries(topic: ZmqTopic, entries: object[]): void
  /** Reports that a function of `bodies` failed. */
  reportFailure(topic: ZmqTopic, error: unknown): void
}

export class EventPublisher {
  readonly #settings: PublisherSettings
  readonly #sink: MessageSink
  readonly #namedPools: NamedPoolListeners[]
  #unpooledTxTracker: UnpooledTxTracker | undefined
  #pendingTxs: PendingTx[] = []
  #pendingEvents: Array<Encodable<SequenceEvent>> = []
  #nextSeq: number = 0
  #epoch: string = ''
  #flushImmediate: NodeJS.Immediate | undefined

  constructor(settings: PublisherSettings, sink: MessageSink) {
    this.#settings = settings
    this.#sink = sink
    this.#namedPools = Object.entries(settings.mempools).map(([name, mempool]) => ({
      mempool,
      onAdded: guardListener('added', (txs: AddedTx[]) => {
        this.#recordSequenceEvents(txs, (tx, seq) => ({ ...createAddedEvent(tx, seq), pool: name }))
      }),
      onRemoved: guardListener('removed', (txs: RemovedTx[]) => {
        this.#recordSequenceEvents(txs, (tx, seq) => ({ ...createRemovedEvent(tx, seq), pool: name }))
      })
    }))
  }

  get position(): SequencePosition {
    return { epoch: this.#epoch, seq: this.#nextSeq - 1 }
  }

  start(): void {
    // Events are not counted while the publisher is stopped, so a new sequence begins.
    this.#epoch = crypto.randomUUID()
    this.#nextSeq = 0
    this.#updateListeners('on')
  }

  stop(): void {
    this.#updateListeners('off')
    this.flush()
  }

  onTopicsChanged(): void {
    const { chain, mempool } = this.#settings
    try {
      if (chain === undefined || mempool === undefined || !this.#hasTxSubscribers()) this.#unpooledTxTracker = undefined
      else this.#unpooledTxTracker ??= new UnpooledTxTracker(mempool)
    } catch (error) {
      // `mempool.ids()` threw. It is retried at the next head change.
      emitWarning(error)
    }
  }

  /** Publishes the buffered transactions and events, so that the next message cannot precede them. */
  flush(): void {
    if (this.#flushImmediate === undefined) return
    clearImmediate(this.#flushImmediate)
    this.#flushImmediate = undefined
    const [txs, events] = [this.#pendingTxs, this.#pendingEvents]
    this.#pendingTxs = []
    this.#pendingEvents = []
    for (const batch of splitIntoBatches(txs, ({ tx }) => tx.byteLength)) this.#publishTxs(batch)
    for (const batch of splitIntoBatches(events, () => 0)) this.#sink.publishMessage('sequence', () => batch)
  }

  #updateListeners(method: 'on' | 'off'): void {
    const { chain, mempool } = this.#settings
    chain?.[method]('head', this.#onHead)
    mempool?.[method]('added', this.#onAdded)
    mempool?.[method]('removed', this.#onRemoved)
    for (const namedPool of this.#namedPools) {
      namedPool.mempool[method]('added', namedPool.onAdded)
      namedPool.mempool[method]('removed', namedPool.onRemoved)
    }
  }

  readonly #onAdded = guardListener('added', (txs: AddedTx[]) => {
    this.#unpooledTxTracker?.onAdded(txs)
    if (this.#hasTxSubscribers()) this.#bufferTxs(txs)
    this.#recordSequenceEvents(txs, createAddedEvent)
  })

  readonly #onRemoved = guardListener('removed', (txs: RemovedTx[]) => {
    this.#unpooledTxTracker?.onRemoved(txs)
    this.#recordSequenceEvents(txs, createRemovedEvent)
  })

  readonly #onHead = guardListener('head', (headChange: HeadChange) => {
    const { head, connected, disconnected } = headChange
    const { minerData, fullBlock } = this.#settings.bodies
    this.#bufferUnpooledTxs(headChange)
    this.flush()

    if (minerData !== undefined) this.#sink.publishMessage('json-full-miner_data', () => minerData(head))
    if (fullBlock !== undefined) {
      for (const batch of splitIntoBatches(connected, ({ block }) => block.byteLength))
        this.#publishEach('json-full-chain_main', batch, fullBlock)
    }
    for (const batch of splitIntoBatches(connected, () => 0))
      this.#sink.publishMessage('json-minimal-chain_main', () => createMinimalChainBody(batch))

    this.#recordSequenceEvents(disconnected, (block, seq) => createBlockEvent(seq, 'block_disconnected', block))
    this.#recordSequenceEvents(connected, (block, seq) => createBlockEvent(seq, 'block_connected', block))
  })

  /** If `mempool.id` throws, the blocks themselves are still published. */
  #bufferUnpooledTxs(headChange: HeadChange): void {
    if (this.#unpooledTxTracker === undefined) return this.onTopicsChanged()
    try {
      this.#bufferTxs(this.#unpooledTxTracker.findUnpooledTxs(headChange, (tx, index) => this.#isCoinbase(tx, index)))
    } catch (error) {
      this.#sink.reportFailure('json-minimal-txpool_add', error)
    }
  }

  /** A transaction for which `isCoinbase` throws is dropped, as for any other function of `bodies`. */
  #isCoinbase(tx: Uint8Array, index: number): boolean {
    try {
      return requireSynchronous(this.#settings.bodies.isCoinbase?.(tx, index) ?? false)
    } catch (error) {
      this.#sink.reportFailure('json-minimal-txpool_add', error)
      return true
    }
  }

  #hasTxSubscribers(): boolean {
    return (
      this.#sink.isSubscribed('json-minimal-txpool_add') ||
      (this.#settings.bodies.fullTx !== undefined && this.#sink.isSubscribed('json-full-txpool_add'))
    )
  }

  /** Reads each fee now, because the pool may no longer have it when the buffer is flushed. */
  #bufferTxs(txs: readonly AddedTx[]): void {
    for (const { id, tx } of txs) {
      try {
        this.#pendingTxs.push({ id, tx, fee: requireSynchronous(this.#settings.mempool!.getFee?.(id)) })
      } catch (error) {
        this.#sink.reportFailure('json-minimal-txpool_add', error)
      }
    }
    this.#scheduleFlush()
  }

  /** `seq` advances even without subscribers, so that a subscriber that reconnects detects its gap. */
  #recordSequenceEvents<Item>(
    items: readonly Item[],
    createEvent: (item: Item, seq: number) => Encodable<SequenceEvent>
  ): void {
    const firstSeq = this.#nextSeq
    this.#nextSeq += items.length
    if (!this.#sink.isSubscribed('sequence')) return
    items.forEach((item, index) => this.#pendingEvents.push(createEvent(item, firstSeq + index)))
    this.#scheduleFlush()
  }

  #scheduleFlush(): void {
    this.#flushImmediate ??= setImmediate(() => {
      this.flush()
    })
  }

  #publishTxs(txs: PendingTx[]): void {
    const { fullTx, txSummary } = this.#settings.bodies
    if (fullTx !== undefined) this.#publishEach('json-full-txpool_add', txs, ({ tx, id, fee }) => fullTx(tx, id, fee))
    this.#publishEach('json-minimal-txpool_add', txs, ({ tx, id, fee }) => {
      const summary = requireSynchronous(txSummary?.(tx, id, fee))
      return {
        id: toHex(summary?.id ?? id),
        blob_size: tx.byteLength,
        weight: summary?.weight ?? toInteger(fee?.size ?? tx.byteLength),
        fee: summary?.fee ?? toInteger(fee?.fee ?? 0)
      }
    })
  }

  /** If `createEntry` throws for an item, the other items are still published. */
  #publishEach<Item>(topic: ZmqTopic, items: readonly Item[], createEntry: (item: Item) => object): void {
    if (!this.#sink.isSubscribed(topic)) return
    const entries: object[] = []
    for (const item of items) {
      try {
        entries.push(requireSynchronous(createEntry(item)))
      } catch (error) {
        this.#sink.reportFailure(topic, error)
      }
    }
    if (entries.length > 0) this.#sink.publishEntries(topic, entries)
  }
}

/** The format has only integers, but a pool's fee and size may be any number. */
function toInteger(value: bigint | number): bigint | number {
  if (typeof value === 'bigint' || Number.isSafeInteger(value)) return value
  return BigInt(Math.round(value))
}

function createAddedEvent({ id }: AddedTx, seq: number): Encodable<SequenceEvent> {
  return { seq, event: 'tx_added', id: toHex(id) }
}

function createRemovedEvent({ id, cause, replacedBy }: RemovedTx, seq: number): Encodable<SequenceEvent> {
  return { seq, event: 'tx_removed', id: toHex(id), cause, ...(replacedBy && { replaced_by: toHex(replacedBy) }) }
}

function createMinimalChainBody(blocks: ChainBlock[]): object {
  const { height, parent } = blocks[0]!
  return { first_height: height, first_prev_id: toHex(parent), ids: blocks.map(({ hash }) => toHex(hash)) }
}

function createBlockEvent(
  seq: number,
  event: 'block_connected' | 'block_disconnected',
  { hash, height, parent }: ChainBlock
): Encodable<SequenceEvent> {
  return { seq, event, id: toHex(hash), height, prev_id: toHex(parent) }
}

function* splitIntoBatches<Item>(items: readonly Item[], getByteLength: (item: Item) => number): Generator<Item[]> {
  let batch: Item[] = []
  let batchBytes = 0
  for (const item of items) {
    const itemBytes = ENTRY_BYTES + getByteLength(item)
    if (batch.length > 0 && batchBytes + itemBytes > BATCH_BYTES) {
      yield batch
      batch = []
      batchBytes = 0
    }
    batch.push(item)
    batchBytes += itemBytes
  }
  if (batch.length > 0) yield batch
}
