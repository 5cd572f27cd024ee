import { asError, sleep, TokenBucket } from '@chainmesh/core'
import { getUtf8Length } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import type { GossipBridgeEvents } from './types.js'
import type { GossipBridgeSettings } from './settings.js'
import type { Clock } from '@chainmesh/core'
import type { PeerId } from '@libp2p/interface'

// The longest run of signing and framing before yielding to the event loop.
const TIME_SLICE_MS = 5

// The memory overhead of a queued item.
const ENTRY_OVERHEAD_BYTES = 256

// Reserved in a frame for its author, sequence number, signature and key, even with RSA.
const ENVELOPE_BYTES = 2048

// The send backlog limit, large enough to saturate a link between polls.
const MAX_BACKLOG_BYTES = 1024 * 1024
const BACKLOG_POLL_MS = 20

// The timeout for slow recipients, as the next item may have different recipients.
const MAX_WAIT_MS = 1000

// Covers the items published between a transaction's acceptance and the first `deliverItem` call for it.
const RECIPIENT_CACHE_SIZE = 4096

type DroppedItem = GossipBridgeEvents['dropped'][0]

export interface PublishQueueInit {
  clock: Clock
  settings: GossipBridgeSettings
  /** In descending order of priority. */
  topics: string[]
  /** Returns the recipients. */
  publishItem(topic: string, item: Uint8Array): Promise<PeerId[]>
  getBacklogBytes(peer: PeerId): number
  onPublished(): void
  onDropped(drop: DroppedItem): void
}

/** Queues items for gossipsub, which is far slower than the relay and has no backpressure. */
export class PublishQueue {
  readonly #init: PublishQueueInit
  readonly #queues: Map<string, LRUCache<string, Uint8Array>>
  readonly #rateLimit: TokenBucket
  /** The recipients of the most recent items, by key. */
  readonly #recipients = new LRUCache<string, Promise<PeerId[]>>({ max: RECIPIENT_CACHE_SIZE })
  /** Called when an item that `deliverItem` awaits leaves the queue. */
  readonly #dequeueCallbacks = new Map<string, () => void>()
  #drainPromise: Promise<void> | undefined
  #isStopped: boolean = false

  constructor(init: PublishQueueInit) {
    const { maxQueuedBytes, maxMessagesPerSecond } = init.settings
    const reason = `the publish queue exceeded maxQueuedBytes (${maxQueuedBytes})`
    this.#init = init
    this.#rateLimit = new TokenBucket(maxMessagesPerSecond, maxMessagesPerSecond, init.clock.now())
    this.#queues = new Map(
      init.topics.map(topic => [
        topic,
        new LRUCache<string, Uint8Array>({
          maxSize: Math.ceil(maxQueuedBytes),
          sizeCalculation: item => Math.min(item.byteLength + ENTRY_OVERHEAD_BYTES, Math.ceil(maxQueuedBytes)),
          dispose: (_item, key, disposeReason) => {
            if (disposeReason === 'evict') init.onDropped({ topic, code: 'QUEUE_FULL', reason })
            if (disposeReason !== 'set') this.#dequeueCallbacks.get(key)?.()
          }
        })
      ])
    )
  }

  add(topic: string, key: string, item: Uint8Array): void {
    const { maxMessageBytes } = this.#init.settings
    if (item.byteLength + getUtf8Length(topic) + ENVELOPE_BYTES > maxMessageBytes) {
      return this.#init.onDropped({
        topic,
        code: 'TOO_LARGE',
        reason: `an item of ${item.byteLength} bytes and its envelope exceed maxMessageBytes (${maxMessageBytes})`
      })
    }
    // Copies `item`, as a view would retain its whole frame without counting towards the limit.
    this.#queues.get(topic)!.set(key, new Uint8Array(item))
    this.#drainPromise ??= this.#drainQueues()
  }

  /**
   * Returns the recipients of the item's recent publication, and publishes it first if there is none. Each publication
   * is returned once, so the next call publishes again. Calls for one `key` must not overlap.
   */
  async deliverItem(topic: string, key: string, item: Uint8Array): Promise<PeerId[]> {
    const queue = this.#queues.get(topic)!
    if (!this.#recipients.has(key) && !queue.has(key) && !this.#isStopped) this.add(topic, key, item)
    if (queue.has(key) && !this.#isStopped) {
      await new Promise<void>(resolve => {
        this.#dequeueCallbacks.set(key, resolve)
      })
      this.#dequeueCallbacks.delete(key)
    }
    const recipients = this.#recipients.get(key)
    this.#recipients.delete(key)
    return recipients ?? []
  }

  /** Called when a peer subscribes, as it may be an earlier recipient that disconnected before reading its items. */
  clearRecipients(): void {
    if (this.#recipients.size > 0) this.#recipients.clear()
  }

  /** Returns whether the item was still queued. */
  delete(topic: string, key: string): boolean {
    return this.#queues.get(topic)!.delete(key)
  }

  /** Continues publishing for up to `flushMs`. */
  async stop(flushMs: number): Promise<void> {
    if (this.#drainPromise !== undefined) await sleep(this.#init.clock, flushMs, this.#drainPromise)
    this.#isStopped = true
    for (const resolve of this.#dequeueCallbacks.values()) resolve()
  }

  async #drainQueues(): Promise<void> {
    const { clock } = this.#init
    let sliceEndsAt = -Infinity
    while (true) {
      const delayMs = this.#rateLimit.getDelayMs(0, clock.now())
      if (delayMs > 0 || clock.now() >= sliceEndsAt) {
        await sleep(clock, delayMs)
        sliceEndsAt = clock.now() + TIME_SLICE_MS
      }
      const nextQueue = [...this.#queues].find(([, queue]) => queue.size > 0)
      if (nextQueue === undefined || this.#isStopped) break
      const [topic, queue] = nextQueue
      const [key, item] = queue.rentries().next().value as [string, Uint8Array]
      queue.delete(key)
      this.#rateLimit.charge(1, clock.now())
      await this.#publishWithBackpressure(topic, key, item)
    }
    this.#drainPromise = undefined
  }

  /** Waits until the backlog of the fastest recipient is within `MAX_BACKLOG_BYTES`. */
  async #publishWithBackpressure(topic: string, key: string, item: Uint8Array): Promise<void> {
    const { clock, publishItem, getBacklogBytes, onPublished, onDropped } = this.#init
    try {
      const publication = publishItem(topic, item)
      this.#recipients.set(
        key,
        publication.catch(() => [])
      )
      const recipients = await publication
      if (recipients.length === 0) throw new Error(`gossipsub published the message to 0 recipients on topic ${topic}`)
      onPublished()
      const deadline = clock.now() + MAX_WAIT_MS
      while (
        recipients.every(peer => getBacklogBytes(peer) > MAX_BACKLOG_BYTES) &&
        clock.now() < deadline &&
        !this.#isStopped
      )
        await sleep(clock, BACKLOG_POLL_MS)
    } catch (error) {
      onDropped({ topic, code: 'NOT_PUBLISHED', reason: asError(error).message })
    }
  }
}
