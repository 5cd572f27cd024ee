/**
 * A channel's bytes are frames. Each starts with a varint, `length * 4 + kind`:
 *
 * - WHOLE: a message of `length` bytes follows.
 * - BEGIN: a message of `length` bytes will follow in parts.
 * - PART: its next `length` bytes follow.
 * - CREDIT: the other side may send `length` more bytes.
 */
import * as varint from 'uint8-varint'
import { allocateUnpooled, allocateZeroed, asBuffer } from '#platform'
import { createBufferAllocator } from '../bytes.js'
import { protocolViolation } from '../errors.js'

export const WHOLE = 0
export const BEGIN = 1
export const PART = 2
export const CREDIT = 3

/** The credit that a message costs in addition to its length, which bounds a flood of empty messages. */
export const MESSAGE_COST = 64

// Lengths up to 8 GiB.
const MAX_HEADER_BYTES = 5

// Each decoder has its own slabs, so that unread messages are contiguous and retain no unrelated memory.
const SLAB_BYTES = 8 * 1024

const EMPTY = allocateZeroed(0)

export function encodeFrameHeader(frameType: number, length: number): Uint8Array {
  return varint.encode(length * 4 + frameType)
}

export interface FrameSink {
  /** Called before memory is allocated for the bytes. It rejects them by throwing. */
  consumeCredit(credit: number, isPart: boolean): void
  onMessage(onMessage: Uint8Array): void
  onCredit(bytes: number): void
}

/** Decodes a byte stream, split at any offsets, into messages and credit. Throws `PROTOCOL_VIOLATION`. */
export class FrameDecoder {
  readonly #maxMessageBytes: number
  readonly #sink: FrameSink
  readonly #allocator = createBufferAllocator(SLAB_BYTES)
  #header: number = 0
  #headerBytes: number = 0
  #remainingFrameBytes: number = 0
  /** The length of the message that is being received. */
  #messageLength: number | undefined
  #message: Uint8Array | undefined
  #receivedBytes: number = 0

  constructor(maxMessageBytes: number, sink: FrameSink) {
    this.#maxMessageBytes = maxMessageBytes
    this.#sink = sink
  }

  get isMidMessage(): boolean {
    return this.#messageLength !== undefined || this.#headerBytes > 0
  }

  /** Returns the number of payload bytes in `chunk`, excluding headers. */
  push(chunk: Uint8Array): number {
    let offset = 0
    let messageBytes = 0
    while (offset < chunk.byteLength) {
      if (this.#messageLength !== undefined && this.#remainingFrameBytes > 0) {
        const length = Math.min(this.#remainingFrameBytes, chunk.byteLength - offset)
        const payload = chunk.subarray(offset, (offset += length))
        // A view avoids a copy but retains the chunk's whole buffer, so it is used only if it covers half of that
        // buffer.
        if (length === this.#messageLength && 2 * length >= chunk.buffer.byteLength) this.#message = asBuffer(payload)
        else (this.#message ??= this.#allocateMessage(this.#messageLength)).set(payload, this.#receivedBytes)
        messageBytes += length
        this.#receivedBytes += length
        this.#remainingFrameBytes -= length
      } else {
        this.#readHeaderByte(chunk[offset++]!)
      }
      if (this.#messageLength === this.#receivedBytes) {
        const message = this.#message ?? EMPTY
        this.#messageLength = this.#message = undefined
        this.#sink.onMessage(message)
      }
    }
    return messageBytes
  }

  #allocateMessage(byteLength: number): Uint8Array {
    // The slab allocator would zero-fill a large message first.
    return byteLength > SLAB_BYTES ? allocateUnpooled(byteLength) : this.#allocator.allocate(byteLength)
  }

  #readHeaderByte(byte: number): void {
    this.#header += (byte & 0x7f) * (1 << (7 * this.#headerBytes++))
    if (byte >= 0x80) {
      if (this.#headerBytes === MAX_HEADER_BYTES)
        throw protocolViolation(`frame header is longer than ${MAX_HEADER_BYTES} bytes`)
      return
    }
    const frameType = this.#header % 4
    const length = (this.#header - frameType) / 4
    this.#header = this.#headerBytes = 0

    if (frameType === CREDIT) this.#sink.onCredit(length)
    if (frameType === WHOLE || frameType === BEGIN) this.#beginMessage(length)
    if (
      frameType === PART &&
      (length === 0 || this.#messageLength === undefined || length > this.#messageLength - this.#receivedBytes)
    ) {
      throw protocolViolation(`PART frame of ${length} bytes is empty, exceeds its message, or follows no BEGIN frame`)
    }
    if (frameType === WHOLE || frameType === PART) {
      this.#sink.consumeCredit(length, frameType === PART)
      this.#remainingFrameBytes = length
    }
  }

  #beginMessage(length: number): void {
    if (this.#messageLength !== undefined)
      throw protocolViolation(`message of ${length} bytes begins before the previous message is complete`)
    if (length > this.#maxMessageBytes) {
      throw protocolViolation(
        `message of ${length} bytes is over the limit of ${this.#maxMessageBytes} (maxMessageBytes)`
      )
    }
    this.#sink.consumeCredit(MESSAGE_COST, false)
    this.#messageLength = length
    this.#receivedBytes = 0
  }
}
