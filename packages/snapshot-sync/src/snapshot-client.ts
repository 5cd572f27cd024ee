import { asError, Exchange, hasCode } from '@chainmesh/core'
import { Timeout } from '@chainmesh/core/internal'
import { decodeResponse, encodeQuery, MAX_QUERY_BYTES, STATUS_BYTES } from './wire.js'
import type { Query } from './wire.js'
import type { Peers, ProtocolComponents, RequestHandler } from '@chainmesh/core'

// Fewer bytes do not restart the timeout, so that a peer cannot keep a request alive at no cost.
const MIN_PROGRESS_BYTES = 1024

// A timer that fires later than this shows that the local process was paused or blocked, and could not read a response.
const MAX_TIMER_DELAY_MS = 1000

export interface SnapshotClientInit {
  name: string
  maxPayloadBytes: number
  timeoutMs: number
  handler: RequestHandler
}

/** The pending requests to one peer. They share a timeout, as each waits behind the earlier ones. */
interface PendingRequests {
  timeout: Timeout
  count: number
  progressBytes: number
  progressAt: number
  respondedAt: number
}

/** One background exchange, with timeouts and reports to the node manager. */
export class SnapshotClient {
  readonly exchange: Exchange
  /** Called as response bytes arrive. */
  onBytesReceived: ((byteCount: number) => void) | undefined
  readonly #nodeManager: Peers
  readonly #timeoutMs: number
  readonly #pendingByPeer = new Map<string, PendingRequests>()

  constructor(components: ProtocolComponents, { name, maxPayloadBytes, timeoutMs, handler }: SnapshotClientInit) {
    this.#nodeManager = components.nodeManager
    this.#timeoutMs = timeoutMs
    this.exchange = new Exchange(components, {
      name,
      handler,
      maxRequestBytes: MAX_QUERY_BYTES,
      maxResponseBytes: maxPayloadBytes + STATUS_BYTES,
      concurrency: 1,
      isBackground: true,
      onProgress: (peer, byteCount) => {
        const pending = this.#pendingByPeer.get(peer)
        if (pending === undefined) return
        this.onBytesReceived?.(byteCount)
        pending.progressBytes += byteCount
        if (pending.progressBytes >= MIN_PROGRESS_BYTES) this.#restartTimeout(pending)
      }
    })
  }

  /** Returns `undefined` if the peer lacks the snapshot, or if the request failed, which has then been reported. */
  async request(peer: string, query: Query, signal: AbortSignal): Promise<Uint8Array | undefined> {
    const nodeManager = this.#nodeManager
    const { clock } = nodeManager
    const pending = this.#getPendingRequests(peer)
    pending.count++
    nodeManager.report(peer, { type: 'asked' })
    try {
      const options = { signal: AbortSignal.any([signal, pending.timeout.signal]) }
      const response = await this.exchange.request(peer, encodeQuery(query), options)
      const elapsedMs = clock.now() - pending.respondedAt
      pending.respondedAt = clock.now()
      this.#restartTimeout(pending)
      const payload = this.parseResponse(peer, () => decodeResponse(response))
      if (payload !== undefined) nodeManager.report(peer, { type: 'delivered', bytes: payload.byteLength, elapsedMs })
      return payload
    } catch (error) {
      if (!signal.aborted) this.#reportFailure(peer, pending, error)
      return undefined
    } finally {
      if (--pending.count === 0) {
        pending.timeout[Symbol.dispose]()
        if (this.#pendingByPeer.get(peer) === pending) this.#pendingByPeer.delete(peer)
      }
    }
  }

  /** If `decode` throws, this penalises `peer` and returns `undefined`. */
  parseResponse<Result>(peer: string, decode: () => Result): Result | undefined {
    try {
      return decode()
    } catch (error) {
      this.#nodeManager.report(peer, { type: 'error', reason: `snapshot-sync: ${asError(error).message}` })
      return undefined
    }
  }

  #getPendingRequests(peer: string): PendingRequests {
    const { clock } = this.#nodeManager
    if (this.#pendingByPeer.get(peer)?.timeout.hasExpired === true) this.#pendingByPeer.delete(peer)
    return this.#pendingByPeer.getOrInsertComputed(peer, () => ({
      timeout: new Timeout(clock, this.#timeoutMs),
      count: 0,
      progressBytes: 0,
      progressAt: clock.now(),
      respondedAt: clock.now()
    }))
  }

  #restartTimeout(pending: PendingRequests): void {
    pending.progressBytes = 0
    pending.progressAt = this.#nodeManager.clock.now()
    pending.timeout.restart()
  }

  #reportFailure(peer: string, { timeout, count, progressAt }: PendingRequests, error: unknown): void {
    const nodeManager = this.#nodeManager
    // The exchange has reported a violation. Requests that time out together count once.
    if (nodeManager.get(peer) === undefined || hasCode(error, 'PROTOCOL_VIOLATION')) return
    if (timeout.hasExpired && count > 1) return
    const reason = `snapshot-sync: ${asError(error).message}`
    const isTimerOnTime = nodeManager.clock.now() - progressAt <= this.#timeoutMs + MAX_TIMER_DELAY_MS
    if (timeout.hasExpired && isTimerOnTime) nodeManager.report(peer, { type: 'timeout', reason })
    else nodeManager.report(peer, hasCode(error, 'BUSY') ? { type: 'busy' } : { type: 'failure', reason })
  }
}
