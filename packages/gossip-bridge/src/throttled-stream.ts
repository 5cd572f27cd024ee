import { asError, protocolViolation } from '@chainmesh/core'
import { AbstractStream } from '@libp2p/utils'
import { decode, encodingLength } from 'uint8-varint'
import { Uint8ArrayList } from 'uint8arraylist'
import type { Connection, Stream, StreamMessageEvent } from '@libp2p/interface'
import type { SendResult } from '@libp2p/utils'

// The frame limit per chunk. Gossipsub handles a chunk synchronously, and verifying its signatures takes about one of
// intake's time slices.
const MAX_CHUNK_FRAMES = 64
const MAX_CHUNK_BYTES = 64 * 1024

// Yamux's initial window size. Pausing the stream with fewer buffered bytes would have no effect.
const PAUSE_BYTES = 256 * 1024

// A paused stream still receives the remainder of its window, which yamux grows up to 16 MiB.
const MAX_PAUSED_BYTES = 17 * 1024 * 1024

// The longest varint of an acceptable frame length.
const MAX_PREFIX_BYTES = 5

export interface ThrottledStreamInit {
  maxFrameBytes: number
  /** Resolves when the peer may be read again. `lastBytes` is the size of its previous chunk. */
  waitForReadPermit(lastBytes: number): Promise<void>
  onViolation(error: Error): void
}

/**
 * Wraps a peer's inbound stream for gossipsub, which reads without backpressure and marks a message as seen even if it
 * cannot be validated. This passes on one chunk of whole frames per permit, and pauses the source.
 */
export class ThrottledStream extends AbstractStream {
  /** Resolves once all data from the peer has been forwarded or discarded. */
  readonly completion: Promise<void>
  receivedBytes: number = 0
  readonly #source: Stream
  readonly #init: ThrottledStreamInit
  readonly #readBuffer = new Uint8ArrayList()
  #wakeReader: (() => void) | undefined

  constructor(source: Stream, init: ThrottledStreamInit) {
    super({ id: source.id, protocol: source.protocol, direction: 'inbound', log: source.log })
    this.#source = source
    this.#init = init
    source.maxReadBufferLength = MAX_PAUSED_BYTES
    source.addEventListener('message', this.#onMessage)
    source.addEventListener('end', () => {
      this.#wakeReader?.()
    })
    this.completion = this.#forwardFrames().catch((error: unknown) => {
      this.abort(asError(error))
      init.onViolation(asError(error))
    })
  }

  isCarriedBy({ streams }: Connection): boolean {
    return streams.includes(this.#source)
  }

  readonly #onMessage = ({ data }: StreamMessageEvent): void => {
    this.#readBuffer.append(data)
    this.receivedBytes += data.byteLength
    if (this.#wakeReader !== undefined) this.#wakeReader()
    else if (this.#readBuffer.byteLength > PAUSE_BYTES && this.#source.readStatus === 'readable') this.#source.pause()
  }

  async #forwardFrames(): Promise<void> {
    await this.#init.waitForReadPermit(0)
    while (this.status === 'open') {
      const chunkBytes = this.#getChunkLength()
      if (chunkBytes > 0) {
        const chunk = this.#readBuffer.sublist(0, chunkBytes)
        this.#readBuffer.consume(chunkBytes)
        this.onData(chunk)
        await this.#init.waitForReadPermit(chunkBytes)
      } else if (this.#source.readableEnded) {
        this.onTransportClosed()
        this.#source.close().catch((error: unknown) => {
          this.#source.abort(asError(error))
        })
      } else {
        await new Promise<void>(resolve => {
          this.#wakeReader = resolve
          if (this.#source.readStatus === 'paused') this.#source.resume()
        })
        this.#wakeReader = undefined
      }
    }
  }

  /** Returns the total length of the whole frames in the next chunk. */
  #getChunkLength(): number {
    let endOffset = 0
    for (let frameCount = 0; frameCount < MAX_CHUNK_FRAMES && endOffset < MAX_CHUNK_BYTES; frameCount++) {
      const prefix = this.#readBuffer.subarray(
        endOffset,
        Math.min(endOffset + MAX_PREFIX_BYTES, this.#readBuffer.byteLength)
      )
      const prefixBytes = prefix.findIndex(byte => byte < 0x80) + 1
      if (prefixBytes === 0 && prefix.byteLength < MAX_PREFIX_BYTES) break
      const frameBytes = prefixBytes === 0 ? Infinity : decode(prefix)
      if (frameBytes > this.#init.maxFrameBytes)
        throw protocolViolation(`a frame of ${frameBytes} bytes exceeds maxMessageBytes (${this.#init.maxFrameBytes})`)
      // With a non-canonical varint, gossipsub would compute different frame boundaries.
      if (prefixBytes !== encodingLength(frameBytes))
        throw protocolViolation(
          `the frame length ${frameBytes} is encoded in ${prefixBytes} bytes, expected ${encodingLength(frameBytes)}`
        )
      if (endOffset + prefixBytes + frameBytes > this.#readBuffer.byteLength) break
      endOffset += prefixBytes + frameBytes
    }
    return endOffset
  }

  /** Gossipsub closes an inbound stream that it no longer reads, and never writes to it. */
  override async close(): Promise<void> {
    this.abort(new Error('gossipsub closed the inbound stream'))
  }

  sendReset(error: Error): void {
    this.#source.abort(error)
    this.#wakeReader?.()
  }

  sendData(): SendResult {
    throw new Error('an inbound gossipsub stream is read-only')
  }

  sendPause(): void {}
  sendResume(): void {}
  async sendCloseWrite(): Promise<void> {}
  async sendCloseRead(): Promise<void> {}
}
