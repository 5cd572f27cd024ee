import { ChainmeshError, equalBytes, protocolViolation } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { wordsToBytes, bytesToWords } from './tx-names.js'
import { FetchReplyBuilder } from './fetch-reply-builder.js'
import { Reply } from './pb/mempool-sync.js'
import { runInTimeSlices, waitForDelay } from './time-slicing.js'
import { countQueryKinds, decodeQuery, getMinSymbolTotal, PAGE_NAMES } from './wire.js'
import type { OpenQuery, Query } from './pb/mempool-sync.js'
import type { SymbolEncoder } from './rateless-iblt.js'
import type { MempoolSyncContext } from './types.js'

// The total for all peers, which get equal shares: a few percent of a core.
const ENCODED_IDS_PER_SECOND = 200_000

// A query byte costs more than a reply byte, because each name is looked up. An empty query has a fixed cost.
const SERVED_BYTES_PER_SECOND = 16 * 1024 * 1024
const QUERY_BYTE_COST = 8
const QUERY_COST = 16 * 1024

// 48 MB, or ten snapshots of a pool of 200,000 transactions.
const MAX_SNAPSHOT_IDS = 2_000_000

// A round needs its snapshot for about twenty round trips. If it is evicted, the round continues with `list`.
const MIN_SNAPSHOT_AGE_MS = 5000
const SNAPSHOT_TTL_MS = 20_000

// The cost of a byte that is read from the pool but not sent, relative to one that is.
const SKIPPED_BYTE_COST = 1 / 16

type DigestListener = (peer: string, digest: Uint8Array, query: Pick<Query, 'missed' | 'expired'>) => void

/** Serves peers' queries, within per-peer rate limits. */
export class QueryHandler {
  readonly #context: MempoolSyncContext
  readonly #onDigest: DigestListener
  readonly #fetchReplyBuilder: FetchReplyBuilder
  readonly #encodingLimiter: PeerRateLimiter
  readonly #byteLimiter: PeerRateLimiter
  /** The settled set at the time that each peer opened its round, oldest first. */
  readonly #snapshots = new Map<string, { encoder: SymbolEncoder; openedAt: number; isInUse: boolean }>()

  constructor(context: MempoolSyncContext, onDigest: DigestListener) {
    this.#fetchReplyBuilder = new FetchReplyBuilder(context)
    this.#context = context
    this.#onDigest = onDigest
    const { clock } = context.peers
    this.#encodingLimiter = new PeerRateLimiter(clock, {
      perSecond: ENCODED_IDS_PER_SECOND,
      burst: ENCODED_IDS_PER_SECOND
    })
    this.#byteLimiter = new PeerRateLimiter(clock, {
      perSecond: SERVED_BYTES_PER_SECOND,
      burst: SERVED_BYTES_PER_SECOND
    })
  }

  /** Deletes expired snapshots, and returns the next expiry time. */
  expireSnapshots(now: number): number {
    for (const [peer, { openedAt }] of this.#snapshots) {
      if (openedAt + SNAPSHOT_TTL_MS > now) return openedAt + SNAPSHOT_TTL_MS
      this.#snapshots.delete(peer)
    }
    return Infinity
  }

  async handleQuery(peer: string, request: Uint8Array, signal: AbortSignal): Promise<Uint8Array> {
    const { clock } = this.#context.peers
    await waitForDelay(clock, this.#byteLimiter.getDelayMs(peer), signal)
    this.#byteLimiter.charge(peer, QUERY_COST + QUERY_BYTE_COST * request.length)
    const reply = Reply.encode(await this.#createReply(peer, decodeQuery(request), signal))
    this.#byteLimiter.charge(peer, reply.length)
    return reply
  }

  async #createReply(peer: string, query: Query, signal: AbortSignal): Promise<Partial<Reply>> {
    const { index, peers } = this.#context
    if (countQueryKinds(query) === 0)
      throw new ChainmeshError('UNSUPPORTED', 'Query sets none of digest, open, symbols, list, order, fetch')
    if (query.digest !== undefined) {
      // Copied, because a view would retain the whole frame.
      this.#onDigest(peer, new Uint8Array(query.digest), query)
      return {}
    }
    if (query.symbols !== undefined) return { data: await this.#encodeSymbols(peer, query.symbols, signal) }
    this.#snapshots.delete(peer)
    index.advanceTo(peers.clock.now())
    if (query.open !== undefined) return this.#openRound(peer, query.open)
    if (query.order !== undefined) return { data: index.getPooledNames(bytesToWords(query.order)) }
    if (query.fetch !== undefined) {
      const { reply, skippedBytes } = await this.#fetchReplyBuilder.createReply(peer, query)
      this.#byteLimiter.charge(peer, skippedBytes * SKIPPED_BYTE_COST)
      return reply
    }
    const { names, cursor } = index.getPage(query.list!, PAGE_NAMES)
    return { data: names, cursor }
  }

  #openRound(peer: string, { key, digest, head }: OpenQuery): Partial<Reply> {
    const { index, intake, peers } = this.#context
    if (head.length > 0 && intake.chain !== undefined && !equalBytes(head, intake.chain.status().hash)) return {}
    if (!equalBytes(digest, index.digest)) {
      const now = peers.clock.now()
      if (this.#encodingLimiter.getTokenCount(peer) < 0 || !this.#tryFreeCapacity(index.settledCount, now))
        throw new ChainmeshError('BUSY', `no encoding tokens or snapshot capacity for ${index.settledCount} ids`)
      this.#encodingLimiter.charge(peer, index.settledCount * peers.list().length)
      this.#snapshots.set(peer, { encoder: index.createEncoder(key), openedAt: now, isInUse: false })
    }
    return { data: index.digest }
  }

  #tryFreeCapacity(idCount: number, now: number): boolean {
    for (const { encoder } of this.#snapshots.values()) idCount += encoder.size
    for (const [peer, { encoder, openedAt }] of this.#snapshots) {
      if (idCount <= MAX_SNAPSHOT_IDS) break
      if (now < openedAt + MIN_SNAPSHOT_AGE_MS) return false
      this.#snapshots.delete(peer)
      idCount -= encoder.size
    }
    return true
  }

  async #encodeSymbols(peer: string, totalCount: number, signal: AbortSignal): Promise<Uint8Array> {
    const snapshot = this.#snapshots.get(peer)
    if (snapshot === undefined || snapshot.isInUse)
      throw new ChainmeshError('BUSY', `no idle snapshot for peer ${peer}: send open first`)
    if (totalCount < getMinSymbolTotal(snapshot.encoder.symbolCount))
      throw protocolViolation(
        `Query.symbols is ${totalCount}, below the minimum of ${getMinSymbolTotal(snapshot.encoder.symbolCount)}`
      )
    // If the query is cancelled, the encoder's state is inconsistent, so the snapshot stays marked as in use.
    snapshot.isInUse = true
    const symbols = await runInTimeSlices(
      snapshot.encoder.produceSymbols(totalCount),
      this.#context.peers.clock,
      signal
    )
    snapshot.isInUse = false
    return wordsToBytes(symbols)
  }
}
