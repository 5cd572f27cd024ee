import { ChainmeshError } from '@chainmesh/core'
import { PeerRateLimiter, sumByteLengths } from '@chainmesh/core/internal'
import type { Body, Clock } from '@chainmesh/core'

// A query costs about as much as sending this multiple of its size, as every few bytes of it can cause a lookup.
const QUERY_COST_FACTOR = 16

// The cost of the smallest query, in equivalent bytes sent.
const MIN_COST_BYTES = 16 * 1024

/** Limits the bytes served to each peer, across reconnects. Above the limit, a query gets `BUSY`, without a penalty. */
export class ServeRateLimiter {
  readonly #bytesPerSecond: number
  readonly #limiter: PeerRateLimiter

  constructor(clock: Pick<Clock, 'now'>, bytesPerSecond: number) {
    this.#bytesPerSecond = bytesPerSecond
    this.#limiter = new PeerRateLimiter(clock, { perSecond: bytesPerSecond, burst: bytesPerSecond })
  }

  /** Charges work that the size of the reply does not show. */
  charge(peer: string, bytes: number): void {
    this.#limiter.charge(peer, bytes)
  }

  /**
   * The reply is charged afterwards, so that a block larger than the burst can still be served. A query that fails,
   * such as an unsupported one, is charged too. Throws `BUSY`.
   */
  async serveWithinLimit(peer: string, query: Uint8Array, createReply: () => Promise<Body>): Promise<Body> {
    if (this.#limiter.getTokenCount(peer) <= 0) {
      throw new ChainmeshError('BUSY', `peer ${peer} exceeds maxServeBytesPerSecond (${this.#bytesPerSecond})`)
    }
    let reply: Body = []
    try {
      return (reply = await createReply())
    } finally {
      const replyBytes = sumByteLengths([reply].flat())
      this.#limiter.charge(peer, Math.max(replyBytes, QUERY_COST_FACTOR * query.byteLength, MIN_COST_BYTES))
    }
  }
}
