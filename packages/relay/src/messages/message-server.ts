import { keyOf, sleep } from '@chainmesh/core'
import { PeerRateLimiter } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { getWastedBytesLimit } from '../inbound-limiter.js'
import { decodeMessageQuery, encodeMessageReply } from './message-wire.js'
import type { MessageQueue } from './message-queue.js'
import type { DecodedQuery, MessageStatus } from './message-wire.js'
import type { Clock, Verdict } from '@chainmesh/core'

// The minimum charge for a request or a body, for the fixed cost of hashing and validation.
const MIN_COST_BYTES = 64

// It holds a peer's default retention. An eviction costs only a second transfer. The overhead is the heap cost of an entry.
const DEFERRED_CACHE_BYTES = 33 * 1024 * 1024
const ENTRY_OVERHEAD_BYTES = 256

export interface MessageServerInit {
  readonly clock: Clock
  readonly queue: MessageQueue
  maxWastedBytesPerSecond: number
  isKnown(key: string): boolean
  hasDirectListener(): boolean
  onDirect(item: Uint8Array, peer: string): Promise<Verdict>
}

/** The responding end of `<name>/messages`. It bypasses the router, whose record of rejected items would hide a replay. */
export class MessageServer {
  readonly #init: MessageServerInit
  readonly #wastedBytes: PeerRateLimiter
  /** Separate, so that a refused replay does not delay a direct message. */
  readonly #wastedDirectBytes: PeerRateLimiter
  /** Replayed bodies that were `early` or `refused`, so that the next offer needs no transfer. */
  readonly #deferredItems = new LRUCache<string, Uint8Array>({
    maxSize: DEFERRED_CACHE_BYTES,
    sizeCalculation: item => item.length + ENTRY_OVERHEAD_BYTES
  })

  constructor(init: MessageServerInit) {
    this.#init = init
    const limit = getWastedBytesLimit(init.maxWastedBytesPerSecond, init.queue.maxItemBytes)
    this.#wastedBytes = new PeerRateLimiter(init.clock, limit)
    this.#wastedDirectBytes = new PeerRateLimiter(init.clock, limit)
  }

  /** A peer above its rate limit is delayed, and never penalised. */
  async handleRequest(request: Uint8Array, peer: string, signal: AbortSignal): Promise<Uint8Array> {
    const query = decodeMessageQuery(request)
    const isReplay = query.offered.length + query.retained.length > 0
    const limiter = isReplay ? this.#wastedBytes : this.#wastedDirectBytes
    const delayMs = limiter.getDelayMs(peer)
    if (delayMs > 0) await sleep(this.#init.clock, delayMs, signal)
    const bodyBytes = query.direct?.length ?? query.retained.reduce((sum, { length }) => sum + length, 0)
    limiter.charge(peer, Math.max(request.length - bodyBytes, MIN_COST_BYTES))
    const statuses = await this.#handleQuery(query, peer)
    return encodeMessageReply({ statuses, maxItemBytes: this.#init.queue.maxItemBytes })
  }

  async #handleQuery({ offered, retained, direct }: DecodedQuery, peer: string): Promise<MessageStatus[]> {
    if (direct !== undefined && !this.#init.hasDirectListener()) {
      this.#wastedDirectBytes.charge(peer, direct.length)
      return ['requested']
    }
    if (direct !== undefined)
      return meterValidation(this.#wastedDirectBytes, [direct], peer, async () => [
        await this.#init.onDirect(direct, peer)
      ])
    if (retained.length > 0) return this.#submitRetained(retained, peer)
    const keys = offered.map(keyOf)
    const deferredKeys = [...new Set(keys)].filter(key => !this.#init.isKnown(key) && this.#deferredItems.has(key))
    const deferredItems = deferredKeys.map(key => this.#deferredItems.get(key)!)
    const statuses = deferredItems.length > 0 ? await this.#submitRetained(deferredItems, peer) : []
    const statusByKey = new Map(deferredKeys.map((key, index) => [key, statuses[index]!]))
    return keys.map(key => statusByKey.get(key) ?? (this.#init.isKnown(key) ? 'known' : 'requested'))
  }

  async #submitRetained(items: Uint8Array[], peer: string): Promise<MessageStatus[]> {
    const { queue } = this.#init
    const ids = items.map(item => queue.id(item))
    const submit = async (): Promise<Verdict[]> => queue.submit(items, { via: 'relay', peer }, ids)
    // The queue has reported a local failure. Some messages may be the cause, so each is then tried separately.
    const statuses = await meterValidation(this.#wastedBytes, items, peer, submit).catch(async () => {
      if (items.length === 1) return ['refused' as const]
      const separateStatuses: MessageStatus[] = []
      for (const item of items) separateStatuses.push(...(await this.#submitRetained([item], peer)))
      return separateStatuses
    })
    statuses.forEach((status, index) => {
      const key = keyOf(ids[index]!)
      if (status !== 'early' && status !== 'refused') this.#deferredItems.delete(key)
      else if (!this.#deferredItems.has(key)) this.#deferredItems.set(key, new Uint8Array(items[index]!))
    })
    return statuses
  }
}

/** Charges `peer` for `items`, and refunds the accepted ones. */
async function meterValidation(
  limiter: PeerRateLimiter,
  items: Uint8Array[],
  peer: string,
  validate: () => Promise<Verdict[]>
): Promise<MessageStatus[]> {
  limiter.charge(peer, getCostBytes(items))
  const outcomes = (await validate()).map(({ outcome }) => outcome)
  limiter.charge(peer, -getCostBytes(items.filter((_, index) => outcomes[index] === 'accepted')))
  return outcomes
}

function getCostBytes(items: Uint8Array[]): number {
  return items.reduce((sum, { length }) => sum + Math.max(length, MIN_COST_BYTES), 0)
}
