import { Uint8ArrayList } from 'uint8arraylist'
import { systemClock } from '../clock.js'
import { asError, ChainmeshError } from '../errors.js'
import { BackgroundFlow } from './background-flow.js'
import { BEGIN, CREDIT, FrameDecoder, encodeFrameHeader, MESSAGE_COST, PART, WHOLE } from './frames.js'
import { openMuxerWindow } from './yamux-window-patch.js'
import { INITIAL_CREDIT, ReceiveWindow } from './receive-window.js'
import type { Clock } from '../clock.js'
import type { AbortOptions, Stream } from '@libp2p/interface'

// Saturates a link of 20 MB/s with a round-trip time of 200 ms.
const DEFAULT_MAX_WINDOW_BYTES = 4 * 1024 * 1024

// Well below the connection's ping timeout, and above any realistic round-trip time.
const DEFAULT_WINDOW_MS = 2000

export interface ChannelOptions {
  /** The maximum size of a message from the remote side. */
  maxMessageBytes: number
  /**
   * The maximum bytes in flight or unread, excluding the message that is being received.
   *
   * @default 4 MiB
   */
  maxWindowBytes?: number
  /**
   * The window as a duration at the link's measured rate. Other streams of the connection queue behind that much data.
   *
   * @default 2000
   */
  windowMs?: number
  /**
   * For responses that must not wait a round trip for credit: the window starts at this size, and each write
   * replenishes the remote side's credit up to the window.
   */
  replyWindowBytes?: number
  /**
   * For bulk data that must not delay blocks: the window also shrinks so that the incoming data queues for only about
   * 100 ms on the path. `replyWindowBytes` does not apply.
   *
   * @default false
   */
  isBackground?: boolean
  /** Called as message bytes arrive, to distinguish a slow transfer from a stalled one. */
  onProgress?: (bytes: number) => void
  clock?: Clock
}

interface OutgoingMessage {
  unsentBytes: Uint8ArrayList
  hasBegun: boolean
  sent: PromiseWithResolvers<void>
}

/**
 * Messages over a libp2p stream, with backpressure in both directions. A raw stream has none for reads, and pausing one
 * on a fast link aborts it, so the reader grants byte credit to the writer.
 */
export class Channel implements AsyncIterable<Uint8Array> {
  onProgress: ChannelOptions['onProgress']
  readonly #stream: Stream
  readonly #clock: Clock
  readonly #window: ReceiveWindow
  readonly #backgroundFlow: BackgroundFlow | undefined
  readonly #replenishesOnWrite: boolean
  readonly #decoder: FrameDecoder
  readonly #sendQueue: OutgoingMessage[] = []
  readonly #closedResolvers: PromiseWithResolvers<void> = Promise.withResolvers()
  #receiveQueue: Uint8Array[] = []
  #readIndex: number = 0
  #wakeReader: (() => void) | undefined
  #credit: number = INITIAL_CREDIT
  #isClosing: boolean = false
  #error: Error | undefined

  constructor(stream: Stream, options: ChannelOptions) {
    this.#stream = stream
    this.#clock = options.clock ?? systemClock
    this.onProgress = options.onProgress
    const { maxWindowBytes = DEFAULT_MAX_WINDOW_BYTES, windowMs = DEFAULT_WINDOW_MS, replyWindowBytes } = options
    this.#window = new ReceiveWindow(maxWindowBytes, windowMs, this.#clock.now(), replyWindowBytes)
    if (options.isBackground === true)
      this.#backgroundFlow = new BackgroundFlow(this.#window, maxWindowBytes, this.#clock, () => this.#flushFrames())
    this.#replenishesOnWrite = replyWindowBytes !== undefined
    this.#decoder = new FrameDecoder(options.maxMessageBytes, {
      consumeCredit: (credit, isPart) => {
        this.#window.consumeCredit(credit)
        this.#backgroundFlow?.recordFrame(credit, isPart)
      },
      onCredit: bytes => {
        this.#credit += bytes
      },
      onMessage: message => {
        this.#window.recordQueued(message.byteLength + MESSAGE_COST)
        this.#receiveQueue.push(message)
      }
    })

    stream.addEventListener('message', ({ data }) => {
      this.#handleData(data)
    })
    stream.addEventListener('drain', () => {
      queueMicrotask(() => {
        this.#flushFrames()
      })
    })
    stream.addEventListener('end', () => {
      this.#wakeReader?.()
      this.#flushFrames()
    })
    stream.addEventListener('close', ({ error }) => {
      this.#error ??= error
      this.#backgroundFlow?.stop()
      this.#closedResolvers.resolve()
      this.#wakeReader?.()
      this.#flushFrames()
    })
    if (stream.status !== 'open' && stream.status !== 'closing') this.#closedResolvers.resolve()
    openMuxerWindow(stream, maxWindowBytes)
  }

  /** Whether the stream is open, and every written byte has been passed to the connection. */
  get isFlushed(): boolean {
    return this.#stream.status === 'open' && this.#sendQueue.length === 0 && !(this.#stream.writeBufferLength > 0)
  }

  /** Resolves once both directions have closed or failed, whether or not there is a reader. */
  get closed(): Promise<void> {
    return this.#closedResolvers.promise
  }

  /** Gives a background channel a round-trip time of its connection, measured before its data could form a queue. */
  recordRoundTrip(roundTripMs: number): void {
    this.#backgroundFlow?.recordRoundTrip(roundTripMs)
  }

  /**
   * Sends `parts` as one message, and resolves once it has been passed to the stream. Await it to apply backpressure.
   * The bytes must not be modified afterwards.
   */
  async write(...parts: Uint8Array[]): Promise<void> {
    if (this.#isClosing) throw this.#getClosedError()
    const sentResolvers = Promise.withResolvers<void>()
    this.#sendQueue.push({ unsentBytes: new Uint8ArrayList(...parts), hasBegun: false, sent: sentResolvers })
    this.#flushFrames()
    return sentResolvers.promise
  }

  /** Returns the next message, or `undefined` once the remote side has closed. Supports one reader at a time. */
  async read(): Promise<Uint8Array | undefined> {
    while (this.#readIndex === this.#receiveQueue.length) {
      if (this.#error !== undefined) throw this.#error
      if (this.#stream.readableEnded) {
        if (this.#decoder.isMidMessage || this.#stream.status === 'reset' || this.#stream.status === 'aborted')
          throw this.#getClosedError()
        return undefined
      }
      await new Promise<void>(resolve => {
        this.#wakeReader = resolve
      })
    }
    const message = this.#receiveQueue[this.#readIndex++]!
    if (this.#readIndex * 2 >= this.#receiveQueue.length) {
      this.#receiveQueue = this.#receiveQueue.slice(this.#readIndex)
      this.#readIndex = 0
    }
    this.#window.recordRead(message.byteLength + MESSAGE_COST)
    this.#flushFrames()
    return message
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Uint8Array> {
    for (let message = await this.read(); message !== undefined; message = await this.read()) yield message
  }

  /**
   * Flushes pending writes, then closes the local side. The remote side receives no more credit afterwards, so close
   * only when no large message is expected. `signal` aborts the channel.
   */
  async close({ signal }: AbortOptions = {}): Promise<void> {
    const onAbort = (): void => {
      this.abort(asError(signal?.reason))
    }
    if (signal?.aborted === true) onAbort()
    signal?.throwIfAborted()
    this.#isClosing = true
    signal?.addEventListener('abort', onAbort)
    try {
      await this.#sendQueue.at(-1)?.sent.promise
      await this.#stream.close({ signal })
    } finally {
      signal?.removeEventListener('abort', onAbort)
    }
  }

  /** Discards unsent and unread messages. Pending reads and writes reject with `error`. */
  abort(error: Error): void {
    this.#error ??= error
    this.#receiveQueue = []
    this.#readIndex = 0
    this.#stream.abort(error)
    this.#wakeReader?.()
    this.#flushFrames()
  }

  #handleData(data: Uint8Array | Uint8ArrayList): void {
    if (this.#error !== undefined) return
    try {
      const wasMidMessage = this.#decoder.isMidMessage
      let bytes = 0
      for (const chunk of data instanceof Uint8Array ? [data] : data) bytes += this.#decoder.push(chunk)
      // Credit frames are free to send, so they count neither towards the measured rate nor as progress.
      if (bytes > 0) {
        const now = this.#clock.now()
        this.#window.recordArrival(bytes, wasMidMessage, now)
        this.#backgroundFlow?.recordArrival(bytes, now)
        this.onProgress?.(bytes)
      }
    } catch (error) {
      this.abort(asError(error))
    }
    if (this.#readIndex < this.#receiveQueue.length) this.#wakeReader?.()
    this.#flushFrames()
  }

  #flushFrames(): void {
    const stream = this.#stream
    while (this.#error === undefined && stream.writeStatus === 'writable' && !stream.writableNeedsDrain) {
      const frames = new Uint8ArrayList()
      const grantedCredit =
        this.#backgroundFlow?.grantCredit() ??
        this.#window.grantCredit(this.#replenishesOnWrite && this.#sendQueue.length > 0)
      if (grantedCredit > 0) frames.append(encodeFrameHeader(CREDIT, grantedCredit))
      const completedMessage = this.#appendNextFrames(frames)
      if (frames.byteLength === 0) break
      try {
        stream.send(frames)
        completedMessage?.sent.resolve()
      } catch (error) {
        completedMessage?.sent.reject(error)
        this.abort(asError(error))
      }
    }
    const isCreditUnreachable = stream.readableEnded && !stream.writableNeedsDrain
    if (this.#error !== undefined || stream.writeStatus !== 'writable' || isCreditUnreachable) {
      for (const { sent } of this.#sendQueue.splice(0)) sent.reject(this.#getClosedError())
    }
  }

  /** Appends frames of the oldest message up to the available credit. Returns the message if it is now complete. */
  #appendNextFrames(frames: Uint8ArrayList): OutgoingMessage | undefined {
    const message = this.#sendQueue[0]
    if (message === undefined || this.#credit <= MESSAGE_COST) return undefined
    const { unsentBytes, hasBegun } = message
    if (!hasBegun) this.#credit -= MESSAGE_COST
    const length = Math.min(unsentBytes.byteLength, this.#credit)
    const isLastPart = length === unsentBytes.byteLength
    this.#credit -= length

    if (!hasBegun && !isLastPart) frames.append(encodeFrameHeader(BEGIN, unsentBytes.byteLength))
    frames.append(
      encodeFrameHeader(!hasBegun && isLastPart ? WHOLE : PART, length),
      isLastPart ? unsentBytes : unsentBytes.sublist(0, length)
    )
    if (isLastPart) return this.#sendQueue.shift()
    message.hasBegun = true
    unsentBytes.consume(length)
    return undefined
  }

  #getClosedError(): Error {
    return this.#error ?? new ChainmeshError('CHANNEL_CLOSED', 'the channel is closed')
  }
}
