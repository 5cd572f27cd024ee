import { equalBytes } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { HeadersQuery, Query } from '../pb/block-sync.js'
import { reportBadReply, reportFailedRequest } from '../report-error.js'
import { parseBlocksReply, parseHashesReply } from '../validate-reply.js'
import { BLOCK_HEADERS, getHeaders, parseHeadersReply } from './headers-wire.js'
import type { SyncContext } from '../sync-context.js'
import type { HeaderBatch } from './headers-wire.js'
import type { BlockLink, ChainHeaders, Exchange } from '@chainmesh/core'

// Bounds how long the verification of one reply blocks the event loop.
const MAX_BATCH_HEADERS = 4096

// The first reply fits a slow link. The size then follows the duration of the replies.
const REPLY_BYTES = { min: 4 * 1024, initial: 64 * 1024, max: 1024 * 1024, factor: 4 }
const REPLY_MS = { fast: 1000, slow: 5000 }

// A reply's deadline, in multiples of `timeoutMs`, as for a reply with blocks.
const DEADLINE_TIMEOUTS = 6

export interface HeaderClientContext extends SyncContext {
  /** Undefined if the chain has no `headers`. Only `requestHashes` can then be called. */
  rules: ChainHeaders | undefined
  headersExchange: Exchange | undefined
  blocksExchange: Exchange
}

/** Reads the hashes and headers of one peer's best branch. Without the capability, it takes the headers from blocks. */
export class HeaderClient {
  readonly #sources: HeaderClientContext
  readonly #peer: string
  readonly #timeoutMs: number
  readonly #signal: AbortSignal
  #maxBytes: number = REPLY_BYTES.initial

  constructor(sources: HeaderClientContext, peer: string, timeoutMs: number, signal: AbortSignal) {
    this.#sources = sources
    this.#peer = peer
    this.#timeoutMs = timeoutMs
    this.#signal = signal
  }

  async requestHashes(heights: number[]): Promise<Uint8Array[]> {
    const query = Query.encode({ hashes: { heights } })
    return this.#sendRequest(this.#sources.blocksExchange, query, body => parseHashesReply(body, { heights }))
  }

  /** Returns up to `maxCount` headers from height `from`, or none if the peer lacks the first. */
  async requestHeaders(from: number, maxCount: number): Promise<HeaderBatch> {
    const { components, headersExchange, rules } = this.#sources
    const { clock } = components.nodeManager
    const query = { from, count: Math.min(maxCount, MAX_BATCH_HEADERS), maxBytes: this.#maxBytes }
    const startedAt = clock.now()
    const batch = components.nodeManager.supports(this.#peer, BLOCK_HEADERS)
      ? await this.#sendRequest(headersExchange!, HeadersQuery.encode(query), body =>
          parseHeadersReply(body, query, rules!)
        )
      : await this.#requestBlockHeaders(query)
    const elapsedMs = clock.now() - startedAt
    if (elapsedMs < REPLY_MS.fast) this.#maxBytes = Math.min(this.#maxBytes * REPLY_BYTES.factor, REPLY_BYTES.max)
    if (elapsedMs > REPLY_MS.slow) this.#maxBytes = Math.max(this.#maxBytes / REPLY_BYTES.factor, REPLY_BYTES.min)
    return batch
  }

  /** The block size is unknown, so the query's ends double in distance, and the peer selects the last that fits. */
  async #requestBlockHeaders({ from, count, maxBytes }: HeadersQuery): Promise<HeaderBatch> {
    const { blocksExchange, chain, rules } = this.#sources
    const heights: number[] = []
    for (let length = 1; length < count; length *= 2) heights.push(from + length - 1)
    heights.push(from + count - 1)
    const hashes = await this.requestHashes(heights)
    const ends = heights
      .map((height, index) => ({ height, hash: hashes[index]! }))
      .filter(({ hash }) => hash.length > 0)
    if (ends.length === 0) return { headers: [], links: [] }
    const query = { from, ends, maxBytes }
    return this.#sendRequest(blocksExchange, Query.encode({ blocks: query }), body => {
      const reply = parseBlocksReply(body, query, chain)
      if (reply.type !== 'blocks') return { headers: [], links: [] }
      const headers = getHeaders(rules!, reply.blocks)
      return { headers, links: reply.links.slice(0, headers.length) }
    })
  }

  async #sendRequest<Result>(
    exchange: Exchange,
    query: Uint8Array,
    parseReply: (body: Uint8Array) => Result
  ): Promise<Result> {
    const { nodeManager } = this.#sources.components
    const deadlineMs = DEADLINE_TIMEOUTS * this.#timeoutMs
    using timeout = new Timeout(nodeManager.clock, deadlineMs, { signal: this.#signal })
    const body = await exchange.request(this.#peer, query, timeout).catch((error: unknown) => {
      const reason = `block-sync: reply incomplete after ${deadlineMs} ms`
      if (timeout.hasExpired) nodeManager.report(this.#peer, { type: 'timeout', reason })
      else if (!this.#signal.aborted) reportFailedRequest(nodeManager, this.#peer, error)
      throw error
    })
    this.#signal.throwIfAborted()
    try {
      return parseReply(body)
    } catch (error) {
      reportBadReply(nodeManager, this.#peer, error)
      throw error
    }
  }
}

/** Whether each of `links` is the child of the one before it, and the first is the child of `parentHash`. */
export function areLinked(parentHash: Uint8Array, links: readonly BlockLink[]): boolean {
  return links.every(({ parent }, index) => equalBytes(parent, index === 0 ? parentHash : links[index - 1]!.hash))
}
