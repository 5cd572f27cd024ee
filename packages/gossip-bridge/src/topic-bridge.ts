import { keyOf, sleep } from '@chainmesh/core'
import { LRUCache } from 'lru-cache'
import type { PublishQueue } from './publish-queue.js'
import type { Cancel, Clock, Verdict } from '@chainmesh/core'
import type { ValidationQueue } from '@chainmesh/intake'

// A pool may accept the same item again after evicting it, and a chain after a reorganisation. This is over ten seconds
// of traffic at the default rate, longer than any round trip through the two networks.
const BRIDGED_CACHE_SIZE = 65_536

export type GossipResult = 'accept' | 'ignore' | 'reject'

const RESULT_BY_OUTCOME: Record<Verdict['outcome'], GossipResult | 'defer'> = {
  // `bridgeItem` has already accepted the message, unless the item was bridged before.
  accepted: 'ignore',
  known: 'ignore',
  stored: 'defer',
  early: 'defer',
  refused: 'ignore',
  obsolete: 'ignore',
  invalid: 'reject'
}

/** A gossipsub message that has no validation result yet. */
interface PendingMessage {
  id: Uint8Array
  key: string
  item: Uint8Array
  resolve(result: GossipResult): void
  cancelTimer?: Cancel
}

export interface TopicBridgeInit {
  topic: string
  queue: ValidationQueue
  publishQueue: PublishQueue
  clock: Clock
  holdMs: number
  hasSubscribers(): boolean
}

/**
 * Bridges one kind of item in both directions. There are no loops, because an item is sent to gossipsub only once, when
 * the node accepts it: by accepting its pending message if there is one, and otherwise by publishing it.
 */
export class TopicBridge {
  readonly #init: TopicBridgeInit
  readonly #bridgedKeys = new LRUCache<string, true>({ max: BRIDGED_CACHE_SIZE })
  /** The first message for each item. With signed message ids, several messages can carry the same item. */
  readonly #pendingMessages = new Map<string, PendingMessage>()
  readonly #batches = new Map<string, { messages: PendingMessage[]; completion: Promise<void> }>()

  constructor(init: TopicBridgeInit) {
    this.#init = init
  }

  /** Called when the node has accepted `item`, from any source. */
  bridgeItem(id: Uint8Array, item: Uint8Array): void {
    const { topic, queue, publishQueue, hasSubscribers } = this.#init
    const key = keyOf(id)
    // A block that was imported into the chain directly has not passed intake's size check.
    if (this.#bridgedKeys.has(key) || item.byteLength > queue.maxItemBytes) return
    const pendingMessage = this.#pendingMessages.get(key)
    if (pendingMessage !== undefined) this.#resolveMessage(pendingMessage, 'accept')
    else if (hasSubscribers()) publishQueue.add(topic, key, item)
    else return
    this.#bridgedKeys.set(key, true)
  }

  /** Stops the item from being published. If it was still queued, it can be bridged when it is accepted again. */
  withdrawItem(id: Uint8Array): void {
    const key = keyOf(id)
    if (this.#init.publishQueue.delete(this.#init.topic, key)) this.#bridgedKeys.delete(key)
  }

  async validateMessage(peer: string, item: Uint8Array): Promise<GossipResult> {
    const { topic, queue, publishQueue } = this.#init
    const id = queue.id(item)
    const key = keyOf(id)
    // Gossipsub has now seen the item, and with content-based ids would reject the queued publication as a duplicate.
    if (publishQueue.delete(topic, key)) return 'accept'
    return new Promise(resolve => {
      const message = { id, key, item, resolve }
      if (!this.#pendingMessages.has(key)) this.#pendingMessages.set(key, message)
      const batch = this.#batches.get(peer)
      if (batch !== undefined) {
        batch.messages.push(message)
      } else {
        const messages = [message]
        this.#batches.set(peer, { messages, completion: this.#submitMessages(peer, messages) })
      }
    })
  }

  /**
   * Resolves once intake has returned verdicts for all messages from `peer`. Deferred messages are not awaited, as
   * their dependency may be the peer's next message.
   */
  async waitForVerdicts(peer: string): Promise<void> {
    await this.#batches.get(peer)?.completion
  }

  stop(): void {
    for (const message of this.#pendingMessages.values()) this.#resolveMessage(message, 'ignore')
  }

  async #submitMessages(peer: string, queuedMessages: PendingMessage[]): Promise<void> {
    const { queue, clock } = this.#init
    // Yields, so that the messages of one read form one batch.
    await sleep(clock, 0)
    while (queuedMessages.length > 0) {
      const messages = queuedMessages.splice(0)
      // A port exception is a local failure, which intake has already emitted.
      const verdicts = await queue
        .submit(
          messages.map(({ item }) => item),
          { via: 'gossip', peer },
          messages.map(({ id }) => id)
        )
        .catch(() => undefined)
      messages.forEach((message, index) => {
        this.#applyResult(message, verdicts === undefined ? 'ignore' : RESULT_BY_OUTCOME[verdicts[index]!.outcome])
      })
    }
    this.#batches.delete(peer)
  }

  /**
   * Gossipsub neither forwards nor publishes the id of an ignored message, so one that may still be accepted is
   * deferred for `holdMs`.
   */
  #applyResult(message: PendingMessage, result: GossipResult | 'defer'): void {
    const { clock, holdMs } = this.#init
    if (result !== 'defer') this.#resolveMessage(message, result)
    else if (this.#pendingMessages.get(message.key) !== message) this.#resolveMessage(message, 'ignore')
    else
      message.cancelTimer = clock.after(holdMs, () => {
        this.#resolveMessage(message, 'ignore')
      })
  }

  /** Only the first result takes effect. */
  #resolveMessage(message: PendingMessage, result: GossipResult): void {
    if (this.#pendingMessages.get(message.key) === message) this.#pendingMessages.delete(message.key)
    message.cancelTimer?.()
    message.resolve(result)
  }
}
