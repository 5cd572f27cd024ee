import { ChainmeshError, hasCode } from '@chainmesh/core'
import { createNotConnectedError, requirePositive, Timeout } from '@chainmesh/core/internal'
import { MessageQuery } from '../pb/messages.js'
import { decodeMessageReply, MAX_BATCH_BYTES, MESSAGES_CAPABILITY } from './message-wire.js'
import type { DecodedReply } from './message-wire.js'
import type { Exchange, Peers, RequestOptions, Verdict } from '@chainmesh/core'

// As for `requestResponse`.
const DEFAULT_TIMEOUT_MS = 10_000

/** The requesting end of `<name>/messages`. */
export class MessageClient {
  readonly #peers: Peers
  readonly #exchange: Exchange
  readonly #name: string

  constructor(peers: Peers, exchange: Exchange, name: string) {
    this.#peers = peers
    this.#exchange = exchange
    this.#name = name
  }

  async sendQuery(
    peer: string,
    query: Parameters<typeof MessageQuery.encode>[0],
    entryCount: number,
    signal?: AbortSignal
  ): Promise<DecodedReply> {
    const response = await this.#exchange.request(peer, MessageQuery.encode(query), { signal })
    try {
      return decodeMessageReply(response, entryCount)
    } catch (error) {
      if (hasCode(error, 'PROTOCOL_VIOLATION'))
        this.#peers.report(peer, { type: 'error', reason: `${this.#name}: ${error.message}` })
      throw error
    }
  }

  async sendDirect(peer: string, item: Uint8Array, options: RequestOptions): Promise<Verdict['outcome']> {
    const { signal, timeoutMs = DEFAULT_TIMEOUT_MS } = options
    requirePositive({ timeoutMs })
    signal?.throwIfAborted()
    if (this.#peers.get(peer) === undefined) throw createNotConnectedError(peer)
    if (!this.#peers.supports(peer, MESSAGES_CAPABILITY))
      throw new ChainmeshError('UNSUPPORTED_PROTOCOL', `peer ${peer} lacks the capability ${MESSAGES_CAPABILITY}`)
    using timeout = new Timeout(this.#peers.clock, timeoutMs, {
      signal,
      createError: () => new ChainmeshError('TIMEOUT', `${this.#name}: no response within ${timeoutMs} ms`)
    })
    const requireWithinLimit = ({ maxItemBytes }: DecodedReply): void => {
      if (item.length > maxItemBytes)
        throw new ChainmeshError('TOO_LARGE', `${item.length} bytes exceed the peer's maxItemBytes (${maxItemBytes})`)
    }
    // A request above both limits would be a protocol violation.
    if (item.length > MAX_BATCH_BYTES) requireWithinLimit(await this.sendQuery(peer, {}, 0, timeout.signal))
    const reply = await this.sendQuery(peer, { direct: item }, 1, timeout.signal)
    requireWithinLimit(reply)
    const status = reply.statuses[0]!
    if (status !== 'requested') return status
    throw new ChainmeshError('UNSUPPORTED_PROTOCOL', `peer ${peer} has no listener for 'direct' on ${this.#name}`)
  }
}
