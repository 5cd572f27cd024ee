import { sumByteLengths } from '../bytes.js'
import { asError, ChainmeshError, decodeFromPeer, hasCode, protocolViolation } from '../errors.js'
import { Request, Response } from '../pb/exchange.js'
import { encodeBytesField } from '../protobuf.js'
import { BODY_FIELD, MAX_PENDING_REQUESTS, toBodyParts } from './envelope.js'
import type { Channel } from '../channel/channel.js'
import type { MaybePromise } from '../ports.js'
import type { Body } from './envelope.js'
import type { Logger } from '@libp2p/interface'

// Above this, reading pauses and the client runs out of credit. Below it, reading continues, so that cancellations are
// received.
const MAX_QUEUED_BYTES = 1024 * 1024

/**
 * Handles one request. Throw a `ChainmeshError` with the code `BUSY` or `UNSUPPORTED` to decline it without a penalty,
 * or `PROTOCOL_VIOLATION` to penalise the client. Any other error is a local failure, of which the client receives no
 * detail. `signal` aborts when the request is cancelled.
 */
export type RequestHandler = (request: Uint8Array, context: { peer: string; signal: AbortSignal }) => MaybePromise<Body>

export interface RequestServerInit {
  handler: RequestHandler
  concurrency: number
  maxResponseBytes: number
  log: Logger
}

/** One peer's running handlers. They may outlive their channel, so a new channel does not reset the count. */
export interface WorkerPool {
  workerCount: number
  /** Starts workers for the peer's newest channel. */
  onWorkerExit?(): void
}

/** Serves one peer's requests on one channel. */
export class RequestServer {
  readonly #channel: Channel
  readonly #peer: string
  readonly #init: RequestServerInit
  readonly #workers: WorkerPool
  readonly #queue: Array<{ request: Request; bytes: number }> = []
  readonly #pendingRequests = new Map<number, AbortController>()
  #queuedBytes: number = 0
  #isAborted: boolean = false
  #wakeReader: (() => void) | undefined

  constructor(channel: Channel, peer: string, init: RequestServerInit, workers: WorkerPool = { workerCount: 0 }) {
    this.#workers = workers
    this.#channel = channel
    this.#peer = peer
    this.#init = init
  }

  async serve(): Promise<void> {
    // The read loop cannot observe the channel closing while it waits for queue capacity.
    void this.#channel.closed.then(() => {
      this.#abortRequests()
    })
    try {
      for await (const message of this.#channel) {
        if (!this.#isAborted) this.#handleMessage(message)
        while (this.#queuedBytes >= MAX_QUEUED_BYTES || this.#queue.length > MAX_PENDING_REQUESTS) {
          await new Promise<void>(resolve => {
            this.#wakeReader = resolve
          })
        }
      }
    } finally {
      this.#abortRequests()
    }
  }

  #abortRequests(): void {
    this.#isAborted = true
    this.#queue.length = this.#queuedBytes = 0
    for (const controller of this.#pendingRequests.values()) controller.abort()
    this.#wakeReader?.()
  }

  #handleMessage(message: Uint8Array): void {
    const request = decodeFromPeer('request', () => Request.decode(message))
    if (request.cancel) {
      this.#pendingRequests.get(request.id)?.abort()
      return
    }
    if (this.#pendingRequests.has(request.id)) throw protocolViolation(`request id ${request.id} is still in use`)
    this.#pendingRequests.set(request.id, new AbortController())
    this.#queue.push({ request, bytes: message.byteLength })
    this.#queuedBytes += message.byteLength
    this.startWorker()
  }

  startWorker(): void {
    if (this.#queue.length > 0 && this.#workers.workerCount < this.#init.concurrency) void this.#runWorker()
  }

  async #runWorker(): Promise<void> {
    this.#workers.workerCount++
    try {
      while (this.#queue.length > 0) {
        const { request, bytes } = this.#queue.shift()!
        this.#queuedBytes -= bytes
        this.#wakeReader?.()
        const response = await this.#createResponse(request, this.#pendingRequests.get(request.id)!.signal)
        this.#pendingRequests.delete(request.id)
        await this.#channel.write(...response)
      }
    } catch (error) {
      this.#channel.abort(asError(error))
      this.#abortRequests()
    } finally {
      this.#workers.workerCount--
      this.#workers.onWorkerExit?.()
    }
  }

  async #createResponse({ id, body }: Request, signal: AbortSignal): Promise<Uint8Array[]> {
    const { handler, maxResponseBytes, log } = this.#init
    try {
      signal.throwIfAborted()
      const parts = toBodyParts(await handler(body, { peer: this.#peer, signal }))
      signal.throwIfAborted()
      if (sumByteLengths(parts) > maxResponseBytes) {
        throw new ChainmeshError(
          'TOO_LARGE',
          `a response of ${sumByteLengths(parts)} bytes is over maxResponseBytes (${maxResponseBytes})`
        )
      }
      return [Response.encode({ id }), ...encodeBytesField(BODY_FIELD, parts)]
    } catch (error) {
      if (hasCode(error, 'PROTOCOL_VIOLATION')) throw error
      if (hasCode(error, 'BUSY')) return [Response.encode({ id, status: Response.Status.BUSY })]
      if (hasCode(error, 'UNSUPPORTED')) return [Response.encode({ id, status: Response.Status.UNSUPPORTED })]
      if (!signal.aborted) log.error('failed to handle a request from %s - %e', this.#peer, error)
      return [Response.encode({ id, status: Response.Status.FAILED })]
    }
  }
}
