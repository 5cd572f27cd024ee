import { EventEmitter } from 'node:events'
import { asError, ChainmeshError, emitGuarded, printable } from '@chainmesh/core'
import { isIpv6, parseEndpoint } from './endpoint.js'
import { decodeNotification } from './messages/decode.js'
import { TOPICS } from './messages/notification.js'
import { decodeSequence, SEQUENCE_PREFIX } from './sequence.js'
import { KEEPALIVE_OPTIONS, requireSocketOptions } from './settings.js'
import { canPrefixMatch } from './subscriptions.js'
import { emitWarning } from './emit-warning.js'
import type { FullBodies, MoneroBodies, Notification } from './messages/notification.js'
import type { SequenceNotification } from './sequence.js'
import type { Emits } from '@chainmesh/core'
import type { Subscriber } from 'zeromq'

// Several times the largest block in hex, and half of Node's maximum string length.
const MAX_MESSAGE_BYTES = 256 * 1024 * 1024

// The maximum reconnect delay. ZMQ's delay starts at 100 ms and doubles.
const MAX_RETRY_MS = 1000

export interface ZmqSubscriberInit {
  /** `tcp://HOST:PORT` or `ipc://PATH`. The publisher does not have to be listening yet. */
  endpoint: string
  /**
   * Topics, or prefixes of them.
   *
   * @default [''], which is all
   */
  topics?: readonly string[]
  /** Ends the iteration, as `close` does. */
  signal?: AbortSignal
  /**
   * A longer message closes the connection, which is then reopened.
   *
   * @default 256 MiB
   */
  maxMessageBytes?: number
}

export interface ZmqSubscriberEvents {
  connected: []
  /** The subscriber keeps reconnecting. Messages that are published meanwhile are lost. */
  disconnected: []
  /** A frame was skipped. */
  undecodable: [error: Error]
}

/** It can be iterated once: leaving the loop closes it. */
export interface ZmqSubscriber<Bodies extends FullBodies = MoneroBodies>
  extends Emits<ZmqSubscriberEvents>, AsyncIterable<Notification<Bodies> | SequenceNotification> {
  close(): void
}

/**
 * Subscribes to a Chainmesh node or a monerod, from when iteration begins. `Bodies` gives the types of a chain's own
 * full bodies. Throws `BAD_OPTION`.
 */
export function zmqSubscriber<Bodies extends FullBodies = MoneroBodies>(
  init: ZmqSubscriberInit
): ZmqSubscriber<Bodies> {
  const { topics = [''], signal, maxMessageBytes = MAX_MESSAGE_BYTES } = init
  requireSocketOptions({ maxMessageBytes })
  if (!Array.isArray(topics) || topics.length === 0)
    throw new ChainmeshError('BAD_OPTION', 'topics must list at least one topic or prefix')
  const knownTopics = [...TOPICS, 'sequence'] as const
  for (const prefix of topics) {
    if (typeof prefix !== 'string' || !knownTopics.some(topic => canPrefixMatch(prefix, topic))) {
      throw new ChainmeshError(
        'BAD_OPTION',
        `no topic begins with "${printable(String(prefix))}": the topics are ${knownTopics.join(', ')}`
      )
    }
  }
  return new SubscriberService({ endpoint: parseEndpoint(init.endpoint, 'connect'), topics, signal, maxMessageBytes })
}

type SubscriberSettings = Required<Omit<ZmqSubscriberInit, 'signal'>> & Pick<ZmqSubscriberInit, 'signal'>

class SubscriberService<Bodies extends FullBodies>
  extends EventEmitter<ZmqSubscriberEvents>
  implements ZmqSubscriber<Bodies>
{
  readonly #settings: SubscriberSettings
  readonly #notifications = this.#readNotifications()
  #socket: Subscriber | undefined
  #isClosed: boolean = false
  #reconnectTimer: NodeJS.Timeout | undefined

  constructor(settings: SubscriberSettings) {
    super()
    this.#settings = settings
  }

  [Symbol.asyncIterator](): AsyncIterator<Notification<Bodies> | SequenceNotification> {
    return this.#notifications
  }

  readonly close = (): void => {
    this.#isClosed = true
    this.#settings.signal?.removeEventListener('abort', this.close)
    clearTimeout(this.#reconnectTimer)
    this.#socket?.close()
  }

  async *#readNotifications(): AsyncGenerator<Notification<Bodies> | SequenceNotification> {
    const { endpoint, topics, signal, maxMessageBytes } = this.#settings
    const { Subscriber } = await import('zeromq')
    if (this.#isClosed || signal?.aborted === true) return
    signal?.addEventListener('abort', this.close)
    const socket = new Subscriber({
      ...KEEPALIVE_OPTIONS,
      linger: 0,
      maxMessageSize: maxMessageBytes,
      reconnectMaxInterval: MAX_RETRY_MS,
      ipv6: isIpv6(endpoint)
    })
    this.#socket = socket
    try {
      this.#watchConnection(socket)
      socket.subscribe(...topics)
      socket.connect(endpoint)
      for await (const [frame] of socket) {
        const notification = this.#decodeFrame(frame!)
        if (notification !== undefined) yield notification
      }
    } finally {
      this.close()
    }
  }

  #decodeFrame(frame: Buffer): Notification<Bodies> | SequenceNotification | undefined {
    try {
      return SEQUENCE_PREFIX.equals(frame.subarray(0, SEQUENCE_PREFIX.length))
        ? decodeSequence(frame)
        : decodeNotification<Bodies>(frame)
    } catch (error) {
      this.#emitEvent('undecodable', asError(error))
      return undefined
    }
  }

  #watchConnection(socket: Subscriber): void {
    let isConnected = false
    socket.events.on('handshake', () => {
      isConnected = true
      this.#emitEvent('connected')
    })
    socket.events.on('connect:retry', () => {
      clearTimeout(this.#reconnectTimer)
    })
    socket.events.on('disconnect', () => {
      if (this.#isClosed) return
      // After a protocol error, such as an oversized message, ZMQ does not reconnect by itself.
      clearTimeout(this.#reconnectTimer)
      this.#reconnectTimer = setTimeout(() => {
        socket.disconnect(this.#settings.endpoint)
        socket.connect(this.#settings.endpoint)
      }, MAX_RETRY_MS)
      if (isConnected) this.#emitEvent('disconnected')
      isConnected = false
    })
  }

  #emitEvent<Name extends keyof ZmqSubscriberEvents>(name: Name, ...args: ZmqSubscriberEvents[Name]): void {
    if (!this.#isClosed) emitGuarded<ZmqSubscriberEvents, Name>(this, name, args, emitWarning)
  }
}
