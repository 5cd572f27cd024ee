import { ChainmeshError, hasCode } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { NAME_BYTES } from './tx-names.js'
import { Query } from './pb/mempool-sync.js'
import { waitForDelay } from './time-slicing.js'
import { decodeReply } from './wire.js'
import type { Reply } from './pb/mempool-sync.js'
import type { TxName } from './tx-names.js'
import type { MempoolSyncContext } from './types.js'
import type { Exchange } from '@chainmesh/core'
import type { PeerRateLimiter } from '@chainmesh/core/internal'

// The base timeout of a reply. Each transferred byte extends it, at the rate of a very slow connection.
const REPLY_TIMEOUT_MS = 10_000
const MIN_BYTES_PER_MS = 5

// A round in which no transaction is accepted for this time is aborted, even if the peer keeps responding.
const STALL_TIMEOUT_MS = 60_000

// An oversized transaction is not validated, and only release 0.1.0 sends one, once. With the default limit, such bytes
// get the relay's rate.
const OVERSIZED_BYTE_COST = 1 / 4

// A fixed cost per query, so that a stream of empty replies is rate-limited too.
const QUERY_COST = 4096

/**
 * Sends one round's queries to one peer. Enforces their timeouts, and the rate limit on bytes that add nothing to the
 * pool.
 */
export class RoundSession {
  readonly peer: string
  /** Whether the peer honours `max_ages`. */
  supportsFilters: boolean = false
  /** The names that the peer has reported as over the local size limit, in all rounds of this connection. */
  oversizedNames: Set<TxName> = new Set()
  /** The number of fetched transactions that the pool has accepted. */
  acceptedCount: number = 0
  /** The peer has a snapshot of its pool for this round, which any other query would delete. */
  isReconciling: boolean = false
  readonly #context: MempoolSyncContext
  readonly #exchange: Exchange
  readonly #wasteLimiter: PeerRateLimiter
  readonly #abortController = new AbortController()
  #lastAcceptedAt: number
  #pendingReply: { timeout: Timeout; deadline: number } | undefined
  #exchangeError: unknown

  constructor(context: MempoolSyncContext, exchange: Exchange, peer: string, wasteLimiter: PeerRateLimiter) {
    this.peer = peer
    this.#context = context
    this.#exchange = exchange
    this.#wasteLimiter = wasteLimiter
    this.#lastAcceptedAt = context.peers.clock.now()
  }

  get signal(): AbortSignal {
    return this.#abortController.signal
  }

  abort(): void {
    this.#abortController.abort(new ChainmeshError('STOPPED', 'mempool sync round aborted'))
  }

  /** Whether `error` is a violation that the exchange has not already reported. */
  isUnreportedViolation(error: unknown): error is ChainmeshError {
    return hasCode(error, 'PROTOCOL_VIOLATION') && error !== this.#exchangeError
  }

  extendDeadline(bytes: number): void {
    if (this.#pendingReply === undefined) return
    this.#pendingReply.deadline += bytes / MIN_BYTES_PER_MS
    this.#pendingReply.timeout.restart(this.#pendingReply.deadline - this.#context.peers.clock.now())
  }

  recordAccepted(tx: Uint8Array): void {
    this.acceptedCount++
    this.#lastAcceptedAt = this.#context.peers.clock.now()
    // Refunds the bytes of the transaction and of its name in the query.
    this.#wasteLimiter.charge(this.peer, -tx.length - NAME_BYTES)
  }

  recordOversized(tx: Uint8Array): void {
    this.#wasteLimiter.charge(this.peer, -tx.length * (1 - OVERSIZED_BYTE_COST))
  }

  /** Waits for `delayMs`. Throws if the round is aborted or has stalled. */
  async waitWhileActive(delayMs: number): Promise<void> {
    const { clock } = this.#context.peers
    await waitForDelay(clock, delayMs, this.signal)
    if (clock.now() > this.#lastAcceptedAt + STALL_TIMEOUT_MS)
      throw new ChainmeshError('TIMEOUT', `no transaction was accepted within ${STALL_TIMEOUT_MS} ms`)
  }

  async sendQuery(query: Parameters<typeof Query.encode>[0]): Promise<Reply> {
    const {
      peers: { clock },
      counts
    } = this.#context
    await this.waitWhileActive(this.#wasteLimiter.getDelayMs(this.peer))
    const request = Query.encode(query)
    this.isReconciling = query.open !== undefined || query.symbols !== undefined
    const timeoutMs = REPLY_TIMEOUT_MS + request.length / MIN_BYTES_PER_MS
    using timeout = new Timeout(clock, timeoutMs, {
      createError: () =>
        new ChainmeshError(
          'TIMEOUT',
          `reply timed out after ${REPLY_TIMEOUT_MS} ms, plus 1 ms per ${MIN_BYTES_PER_MS} bytes transferred`
        )
    })
    timeout.signal.addEventListener('abort', () => this.#abortController.abort(timeout.signal.reason))
    this.#pendingReply = { timeout, deadline: clock.now() + timeoutMs }
    try {
      const response = await this.#exchange
        .request(this.peer, request, this.#abortController)
        .catch((error: unknown) => {
          throw (this.#exchangeError = error)
        })
      this.#wasteLimiter.charge(this.peer, QUERY_COST + request.length + response.length)
      counts.overheadBytes += request.length + (query.fetch === undefined ? response.length : 0)
      return decodeReply(response)
    } finally {
      this.#pendingReply = undefined
    }
  }
}
