import { ChainmeshError, emitGuarded, Exchange, keyOf, KNOWN, refused, sha256, TokenBucket } from '@chainmesh/core'
import { DEFAULT_MAX_TX_BYTES, requirePositive } from '@chainmesh/core/internal'
import { resolveOrphanLimits } from '@chainmesh/intake/internal'
import { LRUCache } from 'lru-cache'
import { MessageClient } from './messages/message-client.js'
import { MessageQueue } from './messages/message-queue.js'
import { MessageServer } from './messages/message-server.js'
import { MAX_BATCH_BYTES, MESSAGES_CAPABILITY, OVERHEAD_BYTES } from './messages/message-wire.js'
import { ReplaySender } from './messages/replay-sender.js'
import { encodeRetentionKey, RetentionStore } from './messages/retention-store.js'
import { RelayService } from './relay-service.js'
import { ValidationRetrier } from './validation-retrier.js'
import type { RetainedMessage } from './messages/retention-store.js'
import type { MessageRelay, RelayEvents, RelayInit, RetentionKey } from './types.js'
import type { RelaySettings } from './settings.js'
import type { ProtocolComponents, RequestOptions, Verdict } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'

// Unlike a pool or a chain, `validate` does not detect duplicates, so the keys of accepted items are cached.
const ACCEPTED_CACHE_SIZE = 256 * 1024

// An outage fails every batch and every retry, so `failure` is rate-limited to keep a log readable.
const FAILURES_PER_SECOND = 1
const FAILURE_BURST = 16

// Several rounds of two votes from each of a thousand validators, and of their proposals.
const DEFAULT_RETENTION = { maxCount: 16 * 1024, maxBytes: 32 * 1024 * 1024 }

// As for `requestResponse`. A peer's replay takes one, so it does not delay its direct messages.
const REQUEST_CONCURRENCY = 8

/** A relay for a chain's own messages, with its own `ValidationQueue` around `init.validate`. */
export class MessageRelayService extends RelayService implements MessageRelay {
  readonly #components: ProtocolComponents
  readonly #init: RelayInit & RelaySettings
  readonly #queue: MessageQueue
  readonly #store: RetentionStore
  readonly #exchange: Exchange
  readonly #maxRetriedBytesPerPeer: number
  readonly #acceptedKeys = new LRUCache<string, true>({ maxSize: ACCEPTED_CACHE_SIZE, sizeCalculation: () => 1 })
  #client: MessageClient | undefined
  #server: MessageServer | undefined
  #replaySender: ReplaySender | undefined
  #retrier: ValidationRetrier | undefined
  #failureTokens: TokenBucket | undefined

  constructor(components: ProtocolComponents, init: RelayInit & RelaySettings) {
    super(components, {
      ...init,
      getQueue: () => this.#queue,
      onValidationFailed: (items, peer) => this.#retrier?.add(items, peer)
    })
    const { name, validate, id = sha256, maxItemBytes = DEFAULT_MAX_TX_BYTES } = init
    const log = components.logger.forComponent(`chainmesh:${name}`)
    requirePositive({ maxItemBytes })
    const orphanLimits = resolveOrphanLimits(maxItemBytes, init.early)
    const { maxCount = DEFAULT_RETENTION.maxCount, maxBytes = Math.max(DEFAULT_RETENTION.maxBytes, maxItemBytes) } =
      init.retention ?? {}
    requirePositive({ 'retention.maxCount': maxCount, 'retention.maxBytes': maxBytes })
    this.#components = components
    this.#init = init
    this.#store = new RetentionStore({ maxCount, maxBytes })
    this.#exchange = new Exchange(components, {
      name: `${name}/messages`,
      handler: async (request, { peer, signal }) => this.#server!.handleRequest(request, peer, signal),
      maxRequestBytes: Math.max(maxItemBytes, MAX_BATCH_BYTES) + OVERHEAD_BYTES,
      maxResponseBytes: OVERHEAD_BYTES,
      concurrency: REQUEST_CONCURRENCY
    })
    this.#maxRetriedBytesPerPeer = orphanLimits.maxBytesPerPeer
    this.#queue = new MessageQueue(components, {
      itemName: `${name} message`,
      id,
      port: {
        validate: arrivals =>
          validate(
            arrivals.map(({ item }) => item),
            arrivals.map(({ source }) => source)
          ),
        requiresAllVerdicts: true,
        processVerdicts: (arrivals, verdicts) => this.#cacheAccepted(arrivals, verdicts)
      },
      isKnown: key => this.#acceptedKeys.has(key),
      maxItemBytes,
      orphanLimits
    })
    this.#queue.on('failure', error => {
      log.error('%e', error)
      const now = components.nodeManager.clock.now()
      this.#failureTokens ??= new TokenBucket(FAILURES_PER_SECOND, FAILURE_BURST, now)
      if (this.#failureTokens.tryConsume(1, now)) emitGuarded<RelayEvents, 'failure'>(this, 'failure', [error])
    })
  }

  get retained(): { count: number; bytes: number } {
    return this.#store.usage
  }

  beforeStart(): void {
    this.#components.nodeManager.addCapability(MESSAGES_CAPABILITY)
  }

  override async start(): Promise<void> {
    const { nodeManager } = this.#components
    this.#queue.start()
    this.#retrier = new ValidationRetrier({
      clock: nodeManager.clock,
      maxBytesPerPeer: this.#maxRetriedBytesPerPeer,
      submit: async (items, peer) => this.#queue.submit(items, { via: 'relay', peer })
    })
    this.#server = new MessageServer({
      clock: nodeManager.clock,
      queue: this.#queue,
      maxWastedBytesPerSecond: this.#init.maxWastedBytesPerSecond,
      isKnown: key => this.#acceptedKeys.has(key),
      // A `validate` that counts its messages would otherwise get duplicates that it does not expect.
      hasDirectListener: () => this.listenerCount('direct') > 0,
      onDirect: async (item, peer) => this.#receiveDirect(item, peer)
    })
    this.#client = new MessageClient(nodeManager, this.#exchange, this.#init.name)
    this.#replaySender = new ReplaySender(nodeManager, this.#store, this.#client)
    this.#replaySender.start()
    await Promise.all([super.start(), this.#exchange.start()])
  }

  override async stop(): Promise<void> {
    this.#retrier?.stop()
    this.#replaySender?.stop()
    await Promise.all([super.stop(), this.#exchange.stop(), this.#queue.stop()])
  }

  async retain(key: RetentionKey, items: readonly Uint8Array[]): Promise<Verdict[]> {
    const encodedKey = encodeRetentionKey(key)
    if (!Array.isArray(items) || !items.every(item => item instanceof Uint8Array))
      throw new ChainmeshError('BAD_PARAMS', 'items must be an array of Uint8Arrays')
    const ids = items.map(item => this.#queue.id(item))
    const verdicts: Verdict[] = []
    const newEntries: Array<{ index: number; message: RetainedMessage }> = []
    // Capacity is reserved before validation, so that a `release` during it takes effect.
    for (const [index, id] of ids.entries()) {
      const message = this.#store.addMessage(encodedKey, id, items[index]!)
      verdicts.push(message === undefined ? this.#createFullVerdict() : KNOWN)
      if (message === undefined) continue
      if (message.isAccepted || this.#acceptedKeys.has(keyOf(id))) this.#startReplay(message)
      else newEntries.push({ index, message })
    }
    if (newEntries.length === 0) return verdicts
    try {
      const newVerdicts = await this.publish(
        newEntries.map(({ message }) => message.item),
        newEntries.map(({ message }) => message.id)
      )
      newEntries.forEach(({ index, message }, position) => {
        const { outcome } = (verdicts[index] = newVerdicts[position]!)
        if (outcome === 'accepted' || outcome === 'known') this.#startReplay(message)
      })
      return verdicts
    } finally {
      for (const { message } of newEntries) if (!message.isAccepted) this.#store.removeMessage(encodedKey, message)
    }
  }

  release(key: RetentionKey): number {
    const encodedKey = encodeRetentionKey(key)
    const messages = this.#store.listMessages(encodedKey)
    for (const message of messages) {
      this.#store.removeMessage(encodedKey, message)
      if (message.keys.size === 0) this.#replaySender?.deleteMessage(message)
    }
    return messages.length
  }

  async send(peer: string, item: Uint8Array, options: RequestOptions = {}): Promise<Verdict['outcome']> {
    const { maxItemBytes } = this.#queue
    if (this.session === undefined) throw new ChainmeshError('NOT_RUNNING', `${this.#init.name} is not running`)
    if (!(item instanceof Uint8Array)) throw new ChainmeshError('BAD_PARAMS', 'item must be a Uint8Array')
    if (item.length > maxItemBytes)
      throw new ChainmeshError('TOO_LARGE', `${item.length} bytes exceed maxItemBytes (${maxItemBytes})`)
    return this.#client!.sendDirect(String(peer), item, options)
  }

  provide(keys: readonly Uint8Array[]): void {
    this.#queue.provide(keys)
  }

  #createFullVerdict(): Verdict {
    const { maxCount, maxBytes } = this.#store.limits
    return refused('RETENTION_FULL', `retention.maxCount (${maxCount}) or retention.maxBytes (${maxBytes}) is reached`)
  }

  #startReplay(message: RetainedMessage): void {
    if (message.isAccepted || message.keys.size === 0) return
    message.isAccepted = true
    this.#replaySender?.addMessage(message)
  }

  async #receiveDirect(item: Uint8Array, peer: string): Promise<Verdict> {
    const arrival = { id: this.#queue.id(item), item, source: { via: 'direct', peer } }
    const verdict = await this.#queue.validateDirect(arrival, this.#init.validate)
    if (verdict.outcome === 'accepted') emitGuarded<RelayEvents, 'direct'>(this, 'direct', [arrival])
    return verdict
  }

  #cacheAccepted(arrivals: Arrival[], verdicts: Verdict[]): Verdict[] {
    const acceptedIds = arrivals.filter((_, index) => verdicts[index]!.outcome === 'accepted').map(({ id }) => id)
    for (const id of acceptedIds) this.#acceptedKeys.set(keyOf(id), true)
    this.provide(acceptedIds)
    return verdicts
  }
}
