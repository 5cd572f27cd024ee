import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ChainmeshError } from '@chainmesh/core'
import type { RequestContext } from './dispatch.js'

// Prevents one small request from reading the whole chain.
const MAX_BYTES_PER_BATCH = 64 * 1024 * 1024

// Encoding this much takes a few milliseconds, after which a batch yields to the event loop.
const BYTES_PER_SLICE = 512 * 1024

const readers = new WeakMap<RequestContext, BulkReader>()

export function getBulkReader(context: RequestContext): BulkReader {
  return readers.getOrInsertComputed(context, () => new BulkReader(context))
}

/** Runs one request's large reads sequentially, so that each one sees the bytes that the earlier ones have read. */
export class BulkReader {
  readonly #context: RequestContext
  #lastRead: Promise<unknown> = Promise.resolve()
  #byteCount = 0
  #byteCountAtYield = 0

  constructor(context: RequestContext) {
    this.#context = context
  }

  countBytes(byteLength: number): void {
    this.#byteCount += byteLength
  }

  /** `read` must call `countBytes`. */
  runRead<Result>(read: () => Promise<Result>): Promise<Result> {
    const pendingRead = this.#lastRead.then(async () => {
      if (this.#byteCount - this.#byteCountAtYield >= BYTES_PER_SLICE) {
        this.#byteCountAtYield = this.#byteCount
        await yieldToEventLoop()
      }
      this.#context.requireCapacity()
      if (this.#byteCount >= MAX_BYTES_PER_BATCH) {
        const reason = `batch has read the limit of ${MAX_BYTES_PER_BATCH} bytes; repeat this call in another batch`
        throw new ChainmeshError('RESPONSE_TOO_LARGE', reason)
      }
      return read()
    })
    this.#lastRead = Promise.allSettled([pendingRead]).then(() => {})
    return pendingRead
  }
}
