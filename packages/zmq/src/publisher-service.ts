import { EventEmitter } from 'node:events'
import { asError, emitGuarded, printable } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { EventPublisher } from './event-publisher.js'
import { formatNotification } from './messages/encode.js'
import { formatFrame } from './messages/frame.js'
import { TOPICS } from './messages/notification.js'
import { PubSocket } from './socket/pub-socket.js'
import { requireSynchronous } from './require-synchronous.js'
import { emitWarning } from './emit-warning.js'
import type { FullBodies, Notification, Topic } from './messages/notification.js'
import type { PublisherSettings } from './settings.js'
import type { SequencePosition, ZmqCounts, ZmqDrop, ZmqPublisher, ZmqPublisherEvents, ZmqTopic } from './types.js'
import type { Mempool } from '@chainmesh/core'

export class PublisherService extends EventEmitter<ZmqPublisherEvents> implements ZmqPublisher {
  readonly [Symbol.toStringTag]: string = '@chainmesh/zmq'
  readonly counts: ZmqCounts = { sent: 0, dropped: 0 }
  endpoints: readonly string[] = []
  readonly #settings: PublisherSettings
  readonly #eventPublisher: EventPublisher
  #subscribedTopics: ZmqTopic[] = []
  #socket: PubSocket | undefined
  /** Runs `start` and `stop` one at a time, so that a stop during a start leaves no socket open. */
  readonly #lifecycleQueue = new SerialQueue()

  constructor(settings: PublisherSettings) {
    super()
    this.#settings = settings
    this.#eventPublisher = new EventPublisher(settings, {
      isSubscribed: topic => this.wants(topic),
      publishMessage: (topic, body) => {
        this.#publishMessage(topic, body)
      },
      publishEntries: (topic, entries) => {
        this.#publishEntries(topic, entries)
      },
      reportFailure: (topic, error) => {
        this.#reportFailure(topic, error)
      }
    })
  }

  async start(): Promise<void> {
    await this.#lifecycleQueue.run(async () => {
      if (this.#socket !== undefined) return
      const socket = this.#createSocket()
      this.endpoints = await socket.boundEndpoints.catch(async (error: unknown) => {
        await socket.close()
        throw error
      })
      this.#socket = socket
      this.#eventPublisher.start()
    })
  }

  async stop(): Promise<void> {
    await this.#lifecycleQueue.run(async () => {
      const socket = this.#socket
      if (socket === undefined) return
      this.#eventPublisher.stop()
      this.#socket = undefined
      this.endpoints = []
      if (this.#subscribedTopics.length > 0) this.#setSubscribedTopics([])
      await socket.close()
    })
  }

  wants(topic: ZmqTopic): boolean {
    return this.#subscribedTopics.includes(topic)
  }

  getSequencePosition(mempool?: Mempool): SequencePosition | undefined {
    const { sequence, mempool: defaultPool, mempools } = this.#settings
    const isPublished = mempool === undefined || mempool === defaultPool || Object.values(mempools).includes(mempool)
    return sequence && isPublished && this.#socket !== undefined ? this.#eventPublisher.position : undefined
  }

  notify(topic: Topic, body: () => object): void {
    if (!TOPICS.includes(topic)) {
      this.#reportFailure(topic, `"${String(topic)}" is not one of the five topics`)
    } else if (this.wants(topic)) {
      this.#eventPublisher.flush()
      this.#publishMessage(topic, body)
    }
  }

  #createSocket(): PubSocket {
    const { endpoints, sequence, highWaterMark, maxBacklogBytes, stallTimeoutMs, maxQueuedBytes } = this.#settings
    const topics: readonly ZmqTopic[] = sequence ? [...TOPICS, 'sequence'] : TOPICS
    return new PubSocket({ endpoints, topics, highWaterMark, maxBacklogBytes, stallTimeoutMs }, maxQueuedBytes, {
      onTopicsChanged: subscribedTopics => {
        if (this.#socket !== undefined) this.#setSubscribedTopics(subscribedTopics)
      },
      onDropped: drop => {
        this.#recordDrop(drop)
      },
      onOverrun: backlogBytes => {
        emitGuarded<ZmqPublisherEvents, 'overrun'>(this, 'overrun', [backlogBytes], emitWarning)
      },
      onFailure: error => {
        emitWarning(error)
        this.stop().catch(emitWarning)
      }
    })
  }

  #setSubscribedTopics(topics: ZmqTopic[]): void {
    this.#subscribedTopics = topics
    this.#eventPublisher.onTopicsChanged()
    emitGuarded<ZmqPublisherEvents, 'wanted'>(this, 'wanted', [[...topics]], emitWarning)
  }

  #publishMessage(topic: ZmqTopic, createBody: () => object | undefined): void {
    if (!this.wants(topic)) return
    try {
      const body = requireSynchronous(createBody())
      if (body !== undefined) this.#sendMessage(topic, body)
    } catch (error) {
      this.#reportFailure(topic, error)
    }
  }

  /** If an entry cannot be encoded, the other entries are published individually. */
  #publishEntries(topic: ZmqTopic, entries: object[]): void {
    try {
      this.#sendMessage(topic, entries)
    } catch {
      for (const entry of entries) this.#publishMessage(topic, () => [entry])
    }
  }

  #sendMessage(topic: ZmqTopic, body: object): void {
    const text =
      topic === 'sequence' ? formatFrame(topic, body) : formatNotification({ topic, body } as Notification<FullBodies>)
    if (this.#socket!.send(topic, text)) this.counts.sent++
  }

  #reportFailure(topic: ZmqTopic, error: unknown): void {
    this.#recordDrop({ topic, code: 'NOT_ENCODED', reason: printable(asError(error).message) })
  }

  #recordDrop(drop: ZmqDrop): void {
    this.counts.dropped++
    emitGuarded<ZmqPublisherEvents, 'dropped'>(this, 'dropped', [drop], emitWarning)
  }
}
