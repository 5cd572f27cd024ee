import { asError, ChainmeshError, decodeFromPeer, protocolViolation } from '../errors.js'
import { Request, Response } from '../pb/exchange.js'
import { encodeBytesField } from '../protobuf.js'
import { BODY_FIELD, MAX_PENDING_REQUESTS } from './envelope.js'
import type { Channel } from '../channel/channel.js'

/** Sends requests to one peer on one channel. */
export class RequestClient {
  readonly #channel: Promise<Channel>
  readonly #pendingRequests = new Map<number, PromiseWithResolvers<Uint8Array>>()
  #nextId: number = 0
  /**
   * Counted separately from `#pendingRequests`, as a peer can guess ids and respond to requests that it never reads.
   */
  #unwrittenCount: number = 0

  constructor(channel: Promise<Channel>) {
    this.#channel = channel
  }

  async sendRequest(body: readonly Uint8Array[], signal?: AbortSignal): Promise<Uint8Array> {
    if (this.#pendingRequests.size === MAX_PENDING_REQUESTS || this.#unwrittenCount >= MAX_PENDING_REQUESTS) {
      throw new ChainmeshError('BUSY', `the limit of ${MAX_PENDING_REQUESTS} pending requests to this peer is reached`)
    }
    const id = (this.#nextId = (this.#nextId + 1) >>> 0)
    const response = Promise.withResolvers<Uint8Array>()
    const cancelRequest = (): void => {
      response.reject(signal?.reason)
      void this.#writeMessage(response, Request.encode({ id, cancel: true }))
    }
    this.#pendingRequests.set(id, response)
    this.#unwrittenCount++
    void this.#writeMessage(response, Request.encode({ id }), ...encodeBytesField(BODY_FIELD, body)).then(
      () => this.#unwrittenCount--
    )
    signal?.addEventListener('abort', cancelRequest)
    try {
      return await response.promise
    } finally {
      signal?.removeEventListener('abort', cancelRequest)
    }
  }

  /** Matches responses to requests. It ends only by throwing the error that closed the channel. */
  async readResponses(): Promise<never> {
    for await (const message of await this.#channel) {
      const { id, status, body } = decodeFromPeer('response', () => Response.decode(message))
      const response = this.#pendingRequests.get(id)
      if (response === undefined) throw protocolViolation(`response id ${id} matches no request`)
      this.#pendingRequests.delete(id)
      if (status === Response.Status.OK) response.resolve(body)
      else if (status === Response.Status.BUSY) response.reject(new ChainmeshError('BUSY', 'the peer is busy'))
      else if (status === Response.Status.UNSUPPORTED)
        response.reject(new ChainmeshError('UNSUPPORTED', `the peer does not implement the kind of request ${id}`))
      else response.reject(new ChainmeshError('REMOTE_FAILURE', "the peer's request handler failed"))
    }
    throw new ChainmeshError('CHANNEL_CLOSED', 'the peer closed the channel')
  }

  rejectPending(error: unknown): void {
    for (const response of this.#pendingRequests.values()) response.reject(asError(error))
    this.#pendingRequests.clear()
  }

  async #writeMessage(response: PromiseWithResolvers<Uint8Array>, ...parts: Uint8Array[]): Promise<void> {
    await this.#channel.then(async channel => channel.write(...parts)).catch(response.reject)
  }
}
