import { Alarm, ChainmeshError, Exchange } from '@chainmesh/core'
import { PartsQuery } from '../pb/compact.js'
import { MAX_TXS } from '../block-envelope.js'
import type { TransferProgress } from '../transfer-progress.js'
import type { PartServer } from './part-server.js'
import type { ProtocolComponents } from '@chainmesh/core'

const PROTOCOL_NAME = 'block-parts'

// An id and the largest bitmap, with their field tags.
const MAX_QUERY_BYTES = 64 + MAX_TXS / 8

// The maximum size of a packed transaction's length prefix.
const LENGTH_BYTES = 4

// The size is over a tenth of a full Bitcoin block, but a 50 kB/s link transfers it within libp2p's 5 s ping timeout.
const REPLY_WINDOW_BYTES = 192 * 1024

// A response times out if under `MIN_PROGRESS_BYTES` arrive in one period. It delays only the blocks of its own peer.
const STALL_TIMEOUT_MS = 5000
const MIN_PROGRESS_BYTES = 1024

// Far above the lag of a busy event loop.
const MAX_TIMER_LAG_MS = 1000

/** The client and server of the `block-parts` protocol. */
export class PartExchange {
  readonly #components: ProtocolComponents
  readonly #exchange: Exchange
  /** The peer of each pending request. A peer responds in order, so its bytes count for all its requests. */
  readonly #peerByProgress = new Map<TransferProgress, string>()

  constructor(components: ProtocolComponents, server: PartServer, maxBlockBytes: number) {
    this.#components = components
    this.#exchange = new Exchange(components, {
      name: PROTOCOL_NAME,
      handler: async (request, { peer }) => server.handleRequest(request, peer),
      maxRequestBytes: MAX_QUERY_BYTES,
      maxResponseBytes: maxBlockBytes + LENGTH_BYTES * MAX_TXS,
      replyWindowBytes: REPLY_WINDOW_BYTES,
      concurrency: 1,
      onProgress: (peer, bytes) => {
        for (const [progress, requestPeer] of this.#peerByProgress)
          if (requestPeer === peer) progress.receivedBytes += bytes
      }
    })
  }

  async start(): Promise<void> {
    await this.#exchange.start()
  }

  async stop(): Promise<void> {
    await this.#exchange.stop()
  }

  openChannel(peer: string): void {
    this.#exchange.prepare(peer)
  }

  /** Adds the received bytes to `progress`. Rejects with `TIMEOUT` on a stall, or as `Exchange.request` does. */
  async requestParts(peer: string, query: Partial<PartsQuery>, progress: TransferProgress): Promise<Uint8Array> {
    const { nodeManager } = this.#components
    const { clock } = nodeManager
    const controller = new AbortController()
    let checkedBytes = progress.receivedBytes
    let checkedAt = clock.now()
    const stallTimer = new Alarm(clock, () => {
      const periodBytes = progress.receivedBytes - checkedBytes
      checkedBytes = progress.receivedBytes
      // A late timer means that the local event loop was blocked, so the response may be unread.
      const isLate = clock.now() - checkedAt > STALL_TIMEOUT_MS + MAX_TIMER_LAG_MS
      checkedAt = clock.now()
      if (periodBytes >= MIN_PROGRESS_BYTES || isLate) return stallTimer.scheduleBy(clock.now() + STALL_TIMEOUT_MS)
      const reason = `${PROTOCOL_NAME}: response stalled: ${periodBytes} bytes in ${STALL_TIMEOUT_MS} ms`
      controller.abort(new ChainmeshError('TIMEOUT', reason))
      nodeManager.report(peer, { type: 'timeout', reason })
    })
    progress.requestedAt = Math.min(progress.requestedAt, clock.now())
    stallTimer.scheduleBy(clock.now() + STALL_TIMEOUT_MS)
    this.#peerByProgress.set(progress, peer)
    try {
      return await this.#exchange.request(peer, PartsQuery.encode(query), controller)
    } finally {
      stallTimer.clear()
      this.#peerByProgress.delete(progress)
    }
  }
}
