import { keyOf, packItems, sleep } from '@chainmesh/core'
import { decodeFromPeer, PeerRateLimiter } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { hasBit } from '../bitmap.js'
import { PartsQuery } from '../pb/compact.js'
import { MAX_TXS } from '../block-envelope.js'
import type { Clock } from '@chainmesh/core'

// The approximate V8 heap cost of a typed-array view, and of a cache entry.
const TX_OVERHEAD_BYTES = 128
const BLOCK_OVERHEAD_BYTES = 1024

// A peer requests parts within one or two round trips, so older blocks are not needed.
const MAX_BLOCKS = 1024

// An honest peer fetches each block at most twice, so this rate limit suffices for any chain within the link's
// bandwidth.
const MIN_BYTES_PER_SECOND = 16 * 1024 * 1024
const BURST_SECONDS = 2

// The minimum cost of a query, which limits a peer to a few thousand queries per second.
const MIN_QUERY_BYTES = 4096

interface SentBlock {
  block: Uint8Array
  txs: readonly Uint8Array[]
}

/** Caches the blocks recently sent in compact form, and serves their transactions to peers. */
export class PartServer {
  readonly #sentBlocks: LRUCache<string, SentBlock>
  readonly #rateLimiter: PeerRateLimiter
  readonly #clock: Clock

  constructor(maxBlockBytes: number, clock: Clock) {
    this.#sentBlocks = new LRUCache({
      max: MAX_BLOCKS,
      // The cache has capacity for at least one block of any valid size.
      maxSize: 2 * maxBlockBytes + MAX_TXS * TX_OVERHEAD_BYTES,
      sizeCalculation: ({ block, txs }) => block.length + txs.length * TX_OVERHEAD_BYTES + BLOCK_OVERHEAD_BYTES
    })
    const perSecond = Math.max(MIN_BYTES_PER_SECOND, maxBlockBytes)
    this.#rateLimiter = new PeerRateLimiter(clock, { perSecond, burst: perSecond * BURST_SECONDS })
    this.#clock = clock
  }

  addBlock(id: Uint8Array, sentBlock: SentBlock): void {
    this.#sentBlocks.set(keyOf(id), sentBlock)
  }

  getBlock(id: Uint8Array): Uint8Array | undefined {
    return this.#sentBlocks.peek(keyOf(id))?.block
  }

  /**
   * Delays a peer that is over its rate limit, as a rejection would make an honest peer lose the block. Throws
   * `PROTOCOL_VIOLATION`.
   */
  async handleRequest(request: Uint8Array, peer: string): Promise<Uint8Array> {
    const { id, wanted: requestedBitmap } = decodeFromPeer('parts query', () => PartsQuery.decode(request))
    const delayMs = this.#rateLimiter.getDelayMs(peer)
    if (delayMs > 0) await sleep(this.#clock, delayMs)
    const { block, txs } = this.#sentBlocks.peek(keyOf(id)) ?? { block: new Uint8Array(0), txs: [] }
    const response =
      requestedBitmap.length === 0 ? block : packItems(txs.filter((_, txIndex) => hasBit(requestedBitmap, txIndex)))
    this.#rateLimiter.charge(peer, Math.max(response.length + txs.length, MIN_QUERY_BYTES))
    return response
  }
}
