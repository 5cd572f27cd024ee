/** Queues each message for its subscribers separately, so that a slow subscriber does not affect the others. */
import { SubscriberConnection } from './subscriber-connection.js'
import { encodeMessage } from './zmtp.js'
import type { ZmqDrop, ZmqTopic } from '../types.js'
import type { SubscriberConnectionListener, QueuedMessage } from './subscriber-connection.js'
import type { SocketEvent, SocketSettings } from './worker-messages.js'
import type { Socket } from 'node:net'

// Far above the expected number of explorers and mining pools per node. Excess connections are closed immediately, and
// ZMQ reconnects automatically.
const MAX_CONNECTIONS = 256

// The memory of a queued frame beyond its bytes: the heap objects, and the allocator's metadata.
const MESSAGE_OVERHEAD_BYTES = 384

const DROP_REASONS = {
  SUBSCRIBER_BEHIND: 'a subscriber is highWaterMark messages behind',
  NOT_SENT: 'a subscriber was disconnected before the message was written'
}

export class MessageDistributor implements SubscriberConnectionListener {
  readonly #settings: SocketSettings
  readonly #emitEvent: (event: SocketEvent) => void
  readonly #connections = new Set<SubscriberConnection>()
  /** Aggregated, and reported at the end of the event loop iteration, because drops occur in bursts. */
  readonly #drops = new Map<string, { drop: ZmqDrop; count: number }>()
  #subscribedTopics: ZmqTopic[] = []
  #backlogBytes = 0
  #reportImmediate: NodeJS.Immediate | undefined

  constructor(settings: SocketSettings, emitEvent: (event: SocketEvent) => void) {
    this.#settings = settings
    this.#emitEvent = emitEvent
  }

  acceptSocket(socket: Socket): void {
    if (this.#connections.size >= MAX_CONNECTIONS) socket.destroy()
    else this.#connections.add(new SubscriberConnection(socket, this.#settings, this))
  }

  /** Call `flush` afterwards. */
  distributeMessage(text: string): void {
    // Checked before the message is added, so that a subscriber with an empty queue receives a message of any size.
    this.#enforceBacklogLimit()
    const topic = this.#settings.topics.find(candidate => text.startsWith(candidate))!
    const frame = encodeMessage(text)
    const message = { topic, frame, memoryBytes: frame.length + MESSAGE_OVERHEAD_BYTES, referenceCount: 0 }
    for (const connection of this.#connections) {
      if (!connection.subscriptions.matchesMessage(topic, text)) continue
      if (!connection.enqueue(message)) this.#countDrop(topic, 'SUBSCRIBER_BEHIND')
    }
    if (message.referenceCount > 0) this.#backlogBytes += message.memoryBytes
  }

  flush(): void {
    for (const connection of this.#connections) connection.flush()
  }

  /** Allows `lingerMs` for the queued messages to be written, and then closes every connection. */
  end(lingerMs: number): void {
    for (const connection of this.#connections) connection.end()
    setTimeout(() => {
      for (const connection of this.#connections) connection.close()
    }, lingerMs).unref()
  }

  onSubscriptionsChanged(): void {
    this.#scheduleReport()
  }

  onReleased(message: QueuedMessage, isWritten: boolean): void {
    if (message.referenceCount === 0) this.#backlogBytes -= message.memoryBytes
    if (!isWritten) this.#countDrop(message.topic, 'NOT_SENT')
  }

  onClosed(connection: SubscriberConnection): void {
    this.#connections.delete(connection)
    this.#scheduleReport()
  }

  #enforceBacklogLimit(): void {
    while (this.#backlogBytes > this.#settings.maxBacklogBytes) {
      this.#emitEvent({ type: 'overrun', backlogBytes: this.#backlogBytes })
      const [slowestConnection] = [...this.#connections].sort((a, b) => b.queuedBytes - a.queuedBytes)
      slowestConnection!.close()
    }
  }

  #countDrop(topic: ZmqTopic, code: keyof typeof DROP_REASONS): void {
    this.#drops.getOrInsert(`${topic} ${code}`, { drop: { topic, code, reason: DROP_REASONS[code] }, count: 0 }).count++
    this.#scheduleReport()
  }

  #scheduleReport(): void {
    if (this.#reportImmediate !== undefined) return
    this.#reportImmediate = setImmediate(() => {
      this.#reportImmediate = undefined
      for (const dropSummary of this.#drops.values()) this.#emitEvent({ type: 'dropped', ...dropSummary })
      this.#drops.clear()
      const connections = [...this.#connections]
      const topics = this.#settings.topics.filter(topic =>
        connections.some(connection => connection.subscriptions.isSubscribed(topic))
      )
      if (topics.join() !== this.#subscribedTopics.join()) this.#emitEvent({ type: 'topicsChanged', topics })
      this.#subscribedTopics = topics
    })
  }
}
