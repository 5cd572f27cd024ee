import { Buffer } from 'node:buffer'
import { finished } from 'node:stream'
import type { HttpRejection } from './access-control.js'
import type { IncomingMessage } from 'node:http'

// The budget in multiples of `maxBodyBytes`, so that a client can keep a few maximal batches in flight.
const MAX_BUFFERED_BODIES = 4

const BUSY: HttpRejection = {
  status: 503,
  code: 'BUSY',
  reason: `request bodies in progress exceed ${MAX_BUFFERED_BODIES} times maxBodyBytes; no call was run`
}
const TRUNCATED_BODY: HttpRejection = { status: 400, code: 'BAD_REQUEST', reason: 'request body was truncated' }

/**
 * Reads request bodies within one shared byte budget. Bytes are counted on arrival, so unfinished uploads cannot
 * exhaust memory.
 */
export class RequestBodyReader {
  readonly #maxBytes: number
  readonly #tooLargeRejection: HttpRejection
  #bufferedBytes = 0

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes
    this.#tooLargeRejection = {
      status: 413,
      code: 'BODY_TOO_LARGE',
      reason: `request body exceeds maxBodyBytes (${maxBytes} bytes); no call was run`
    }
  }

  /** The body counts against the budget until `release` is called. */
  async read(request: IncomingMessage): Promise<Uint8Array | HttpRejection> {
    const capacity = Number(request.headers['content-length'] ?? this.#maxBytes)
    if (capacity > this.#maxBytes) return this.#tooLargeRejection
    const { promise, resolve } = Promise.withResolvers<Uint8Array | HttpRejection>()
    // Uses one buffer, because a chunk may be a single byte with about a hundred bytes of overhead.
    let buffer: Buffer = Buffer.alloc(0)
    let receivedBytes = 0

    // After a rejection the remaining body is drained. Otherwise a client that is still sending would get a reset
    // instead of the error.
    const finishRead = (rejection?: HttpRejection): void => {
      request.off('data', onData)
      removeEndListeners()
      if (rejection !== undefined) this.#bufferedBytes -= receivedBytes
      resolve(rejection ?? buffer.subarray(0, receivedBytes))
    }
    const onData = (chunk: Uint8Array): void => {
      if (receivedBytes + chunk.byteLength > capacity) return finishRead(this.#tooLargeRejection)
      if (receivedBytes + chunk.byteLength > buffer.byteLength) {
        const grownBuffer = Buffer.allocUnsafeSlow(Math.min(2 * (receivedBytes + chunk.byteLength), capacity))
        buffer.copy(grownBuffer, 0, 0, receivedBytes)
        buffer = grownBuffer
      }
      buffer.set(chunk, receivedBytes)
      receivedBytes += chunk.byteLength
      this.#bufferedBytes += chunk.byteLength
      if (this.#bufferedBytes > MAX_BUFFERED_BODIES * this.#maxBytes) finishRead(BUSY)
    }
    const removeEndListeners = finished(request, error => {
      finishRead(error ? TRUNCATED_BODY : undefined)
    })
    request.on('data', onData)
    return promise
  }

  release(body: Uint8Array): void {
    this.#bufferedBytes -= body.byteLength
  }
}
