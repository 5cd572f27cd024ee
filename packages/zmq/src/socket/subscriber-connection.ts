/** One subscriber's connection: its subscriptions and its send queue. */
import { Buffer } from 'node:buffer'
import { protocolViolation } from '@chainmesh/core/internal/errors'
import Denque from 'denque'
import { SUBSCRIBE, SubscriptionSet, UNSUBSCRIBE } from '../subscriptions.js'
import { encodeCommand, ZmtpFrameDecoder, HANDSHAKE } from './zmtp.js'
import type { ZmqTopic } from '../types.js'
import type { SocketSettings } from './worker-messages.js'
import type { ZmtpFrame } from './zmtp.js'
import type { Socket } from 'node:net'

// Each completed write confirms that the subscriber is reading. Larger writes do not increase throughput.
const WRITE_BYTES = 128 * 1024

// Many times the duration of a handshake on any link.
const HANDSHAKE_TIMEOUT_MS = 10_000

// The prefix limit per subscriber, far above what the six topics require.
const MAX_PREFIX_COUNT = 64

// With Node's ten probes at intervals of 1 s, a dead peer on an idle connection is detected after 40 s.
const KEEPALIVE_DELAY_MS = 30_000

// A PING has a time to live, and then a context for the PONG to echo.
const [PING_CONTEXT_START, PING_CONTEXT_END] = [2, 18]

/** One frame, shared by the queues of all its subscribers. */
export interface QueuedMessage {
  topic: ZmqTopic
  frame: Buffer
  /** The frame's length plus its memory overhead. */
  memoryBytes: number
  referenceCount: number
}

export interface SubscriberConnectionListener {
  onSubscriptionsChanged(): void
  /** The message has left the connection's queue, whether or not it was written. */
  onReleased(message: QueuedMessage, isWritten: boolean): void
  onClosed(connection: SubscriberConnection): void
}

export class SubscriberConnection {
  readonly subscriptions: SubscriptionSet
  queuedBytes = 0
  readonly #socket: Socket
  readonly #settings: SocketSettings
  readonly #listener: SubscriberConnectionListener
  readonly #decoder = new ZmtpFrameDecoder()
  readonly #queue = new Denque<QueuedMessage>()
  /** The number of bytes of the first queued frame that have been written. */
  #writeOffset = 0
  #isReady = false
  #isWriting = false
  #isEnding = false
  #isClosed = false
  /** The handshake timeout, and afterwards the stall timeout of each write. */
  #timer: NodeJS.Timeout

  constructor(socket: Socket, settings: SocketSettings, listener: SubscriberConnectionListener) {
    this.#socket = socket
    this.#settings = settings
    this.#listener = listener
    this.subscriptions = new SubscriptionSet(settings.topics)
    this.#timer = setTimeout(this.close, HANDSHAKE_TIMEOUT_MS)
    socket.setNoDelay().setKeepAlive(true, KEEPALIVE_DELAY_MS)
    socket.on('error', this.close).on('close', this.close).on('data', this.#onData).write(HANDSHAKE)
  }

  /** Returns false if the subscriber is `highWaterMark` messages behind. Call `flush` afterwards. */
  enqueue(message: QueuedMessage): boolean {
    if (this.#queue.length >= this.#settings.highWaterMark) return false
    this.#queue.push(message)
    this.queuedBytes += message.memoryBytes
    message.referenceCount++
    return true
  }

  flush(): void {
    if (this.#isWriting || this.#isClosed) return
    if (this.#queue.isEmpty()) {
      if (this.#isEnding) this.close()
      return
    }
    const chunks: Buffer[] = []
    let completeCount = 0
    for (let remainingBytes = WRITE_BYTES; remainingBytes > 0 && completeCount < this.#queue.length;) {
      const { frame } = this.#queue.peekAt(completeCount)!
      const chunk =
        this.#writeOffset === 0 && frame.length <= remainingBytes
          ? frame
          : frame.subarray(this.#writeOffset, this.#writeOffset + remainingBytes)
      chunks.push(chunk)
      remainingBytes -= chunk.length
      this.#writeOffset = (this.#writeOffset + chunk.length) % frame.length
      if (this.#writeOffset === 0) completeCount++
    }
    this.#isWriting = true
    this.#timer.refresh()
    this.#socket.write(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks), error => {
      if (error) return this.close()
      this.#isWriting = false
      this.#releaseMessages(completeCount, true)
      this.flush()
    })
  }

  /** Closes the connection once its queue is empty. */
  end(): void {
    this.#isEnding = true
    this.flush()
  }

  readonly close = (): void => {
    if (this.#isClosed) return
    this.#isClosed = true
    clearTimeout(this.#timer)
    this.#socket.destroy()
    this.#releaseMessages(this.#queue.length, false)
    this.#listener.onClosed(this)
  }

  #releaseMessages(messageCount: number, isWritten: boolean): void {
    for (let releasedCount = 0; releasedCount < messageCount && !this.#queue.isEmpty(); releasedCount++) {
      const message = this.#queue.shift()!
      this.queuedBytes -= message.memoryBytes
      message.referenceCount--
      this.#listener.onReleased(message, isWritten)
    }
  }

  readonly #onData = (chunk: Buffer): void => {
    try {
      for (const frame of this.#decoder.decode(chunk)) this.#handleFrame(frame)
    } catch {
      this.close()
    }
  }

  #handleFrame({ command, data }: ZmtpFrame): void {
    if (!this.#isReady) {
      if (command !== 'READY')
        throw protocolViolation(
          `expected the READY command as the first frame, got ${command === undefined ? 'a message' : 'another command'}`
        )
      this.#isReady = true
      clearTimeout(this.#timer)
      this.#timer = setTimeout(() => {
        if (this.#isWriting) this.close()
      }, this.#settings.stallTimeoutMs)
    } else if (command === undefined) {
      // ZMTP 3.0 sends subscriptions as messages.
      this.#updateSubscriptions(data)
    } else if (command === 'SUBSCRIBE' || command === 'CANCEL') {
      this.#updateSubscriptions(Buffer.of(command === 'SUBSCRIBE' ? SUBSCRIBE : UNSUBSCRIBE, ...data))
    } else if (command === 'PING' && !this.#isWriting && this.#socket.writableLength === 0) {
      // During a write no PONG is sent: the messages show liveness, and a PONG could be interleaved with a frame.
      this.#socket.write(encodeCommand('PONG', data.subarray(PING_CONTEXT_START, PING_CONTEXT_END)))
    }
  }

  #updateSubscriptions(frame: Buffer): void {
    if (this.subscriptions.applyFrame(frame)) this.#listener.onSubscriptionsChanged()
    if (this.subscriptions.prefixCount > MAX_PREFIX_COUNT)
      throw protocolViolation(
        `subscriber has ${this.subscriptions.prefixCount} prefixes, expected at most ${MAX_PREFIX_COUNT}`
      )
  }
}
