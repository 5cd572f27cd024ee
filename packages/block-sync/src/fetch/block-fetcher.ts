import { Alarm, ChainmeshError, Exchange, toHex } from '@chainmesh/core'
import { compactBytes, MAX_TIMER_MS, requirePositive, Timeout } from '@chainmesh/core/internal'
import { reportBadReply, reportFailedRequest } from '../report-error.js'
import { guardChainRead } from '../serve.js'
import { getExchangeLimits, MAX_HASH_BYTES } from '../wire.js'
import { FetchSchedule } from './fetch-schedule.js'
import { BLOCK_FETCH, parseBlockReply, serveBlock } from './fetch-wire.js'
import type { SyncContext } from '../sync-context.js'
import type { FetchBlockOptions } from '../types.js'

// Enough for a block of 16 MiB at 5 Mbit/s.
const DEFAULT_TIMEOUT_MS = 30_000

// A peer's messages can make an application call `fetchBlock`, so the calls in progress are bounded.
const MAX_PENDING_FETCHES = 1024

// The response size for ranking peers: a typical block.
const RANKING_BYTES = 64 * 1024

interface PendingFetch {
  hash: Uint8Array
  options: FetchBlockOptions
  schedule: FetchSchedule
  timeout: Timeout
  timer: Alarm
  requestControllers: Map<string, AbortController>
  result: PromiseWithResolvers<Uint8Array>
  /** Whether the local copy is being read, or has been rejected. */
  skipsLocalCopy: boolean
}

/** Fetches and serves single blocks by hash. Its exchange is separate, so that it does not queue behind a download. */
export class BlockFetcher {
  readonly exchange: Exchange
  readonly #context: SyncContext
  readonly #fetches = new Set<PendingFetch>()

  constructor(context: SyncContext) {
    const { components, chain, maxBlockBytes, rateLimiter } = context
    this.#context = context
    this.exchange = new Exchange(components, {
      ...getExchangeLimits(maxBlockBytes),
      name: BLOCK_FETCH,
      maxRequestBytes: MAX_HASH_BYTES,
      handler: async (hash, { peer }) => {
        const peerMaxBytes = components.nodeManager.get(peer)?.limits.maxBlockBytes ?? Infinity
        return rateLimiter.serveWithinLimit(peer, hash, async () =>
          serveBlock(chain, hash, Math.min(maxBlockBytes, peerMaxBytes))
        )
      },
      onProgress: (peer, bytes) => {
        for (const { schedule } of this.#fetches) schedule.recordBytes(peer, bytes)
      }
    })
  }

  abortFetches(): void {
    for (const { timeout } of this.#fetches) timeout.abort(new ChainmeshError('STOPPED', 'block sync has stopped'))
  }

  async fetchBlock(hash: Uint8Array, options: FetchBlockOptions): Promise<Uint8Array> {
    const { signal, timeoutMs = DEFAULT_TIMEOUT_MS } = options
    if (!(hash instanceof Uint8Array) || hash.byteLength === 0 || hash.byteLength > MAX_HASH_BYTES)
      throw new ChainmeshError('BAD_OPTION', `hash must be a Uint8Array of 1 to ${MAX_HASH_BYTES} bytes`)
    requirePositive({ timeoutMs })
    signal?.throwIfAborted()
    if (this.#fetches.size >= MAX_PENDING_FETCHES)
      throw new ChainmeshError('BUSY', `${MAX_PENDING_FETCHES} calls of fetchBlock are already in progress`)
    const { clock } = this.#context.components.nodeManager
    const createError = (): Error =>
      new ChainmeshError('TIMEOUT', `no peer supplied block ${toHex(hash)} within ${timeoutMs} ms`)
    using timeout = new Timeout(clock, Math.min(timeoutMs, MAX_TIMER_MS), { signal, createError })
    const fetch: PendingFetch = {
      hash,
      options,
      timeout,
      schedule: new FetchSchedule(),
      timer: new Alarm(clock, () => void this.#advanceFetch(fetch).catch(fetch.result.reject)),
      requestControllers: new Map(),
      result: Promise.withResolvers(),
      skipsLocalCopy: false
    }
    this.#fetches.add(fetch)
    this.#advanceFetch(fetch).catch(fetch.result.reject)
    try {
      return await timeout.race(fetch.result.promise)
    } finally {
      this.#fetches.delete(fetch)
      fetch.timer.clear()
      for (const controller of fetch.requestControllers.values()) controller.abort()
    }
  }

  /** The local chain is read each time, as the block may arrive by another route. */
  async #advanceFetch(fetch: PendingFetch): Promise<void> {
    if (!this.#fetches.has(fetch)) return
    if (!fetch.skipsLocalCopy) {
      fetch.skipsLocalCopy = true
      const block = await guardChainRead(async () => this.#context.chain.get(fetch.hash))
      if (block === undefined) fetch.skipsLocalCopy = false
      else if ((await fetch.options.accept?.(block, undefined)) ?? true) return fetch.result.resolve(block)
      if (!this.#fetches.has(fetch)) return
    }
    const now = this.#context.components.nodeManager.clock.now()
    const { cancel, request } = fetch.schedule.getNextStep(this.#rankPeers(fetch.options.peer), now)
    if (cancel !== undefined) fetch.requestControllers.get(cancel)?.abort()
    if (request !== undefined) this.#tryPeer(fetch, request).catch(fetch.result.reject)
    fetch.timer.scheduleBy(fetch.schedule.getNextStepAt(now))
  }

  #rankPeers(preferredPeer: string | undefined): string[] {
    const { nodeManager } = this.#context.components
    return nodeManager
      .list()
      .filter(({ capabilities }) => capabilities.has(BLOCK_FETCH))
      .map(({ id }) => ({ id, rank: id === preferredPeer ? -1 : nodeManager.expectedMs(id, RANKING_BYTES) }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ id }) => id)
  }

  async #tryPeer(fetch: PendingFetch, peer: string): Promise<void> {
    const { clock } = this.#context.components.nodeManager
    const controller = new AbortController()
    fetch.requestControllers.set(peer, controller)
    const block = await this.#requestBlock(peer, fetch.hash, controller.signal)
    if (controller.signal.aborted) return
    if (block === undefined) fetch.schedule.recordFailure(peer, clock.now())
    else if (await this.#checkCopy(fetch, block, peer)) return fetch.result.resolve(block)
    else fetch.schedule.recordRejection(peer, clock.now())
    fetch.requestControllers.delete(peer)
    if (this.#fetches.has(fetch)) fetch.timer.scheduleBy(clock.now())
  }

  async #requestBlock(peer: string, hash: Uint8Array, signal: AbortSignal): Promise<Uint8Array | undefined> {
    const { components, chain, maxBlockBytes } = this.#context
    const body = await this.exchange.request(peer, hash, { signal }).catch((error: unknown) => {
      if (!signal.aborted) reportFailedRequest(components.nodeManager, peer, error)
    })
    try {
      const block = body === undefined ? undefined : parseBlockReply(body, hash, chain, maxBlockBytes)
      return block && compactBytes(block)
    } catch (error) {
      reportBadReply(components.nodeManager, peer, error)
      return undefined
    }
  }

  /** A hash may cover only the header, so the chain's precheck and the caller can each reject a mutated body. */
  async #checkCopy({ options }: PendingFetch, block: Uint8Array, peer: string): Promise<boolean> {
    const { blocks } = this.#context.components.intake
    return (await blocks.precheckCopy(block, peer)) && ((await options.accept?.(block, peer)) ?? true)
  }
}
