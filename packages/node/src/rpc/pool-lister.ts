/** `mempool_list` for one pool. The pool has an index only while clients list it, so an unused method costs nothing. */
import { ChainmeshError, fromKey, toHex } from '@chainmesh/core'
import { getBulkReader } from './bulk-reader.js'
import { formatParam } from './params.js'
import { ListingIndex } from './listing-index.js'
import type { RequestContext } from './dispatch.js'
import type { MempoolListResult } from './messages.js'
import type { SetVersion } from './versioned-id-set.js'
import type { Mempool } from '@chainmesh/core'
import type { SequencePosition } from '@chainmesh/zmq'

// About 670 kB of JSON, which takes a few milliseconds to encode.
const MAX_PAGE_SIZE = 10_000

// Long enough for a client to fetch and store one page's transactions.
const IDLE_TIMEOUT_MS = 120_000

// A page may scan every tombstone, which costs about as much as encoding this much. It bounds a batch of small pages.
const PAGE_OVERHEAD_BYTES = 64 * 1024

// The index's id, then the four numbers of `Cursor`.
const CURSOR_PATTERN = /^([\da-f-]{36}):(\d{1,15}):(\d{1,15}):(\d{1,15}):(-1|\d{1,15})$/

interface Cursor extends SetVersion {
  indexId: string
  startIndex: number
  seq: number
}

export class PoolLister {
  readonly #mempool: Mempool
  readonly #getPosition: () => SequencePosition | undefined
  #open:
    | { index: ListingIndex; position: SequencePosition | undefined; idleTimer: NodeJS.Timeout; signal: AbortSignal }
    | undefined

  constructor(mempool: Mempool, getPosition: () => SequencePosition | undefined) {
    this.#mempool = mempool
    this.#getPosition = getPosition
  }

  async listPage(params: Record<string, unknown>, context: RequestContext): Promise<MempoolListResult> {
    const limit = parseLimit(params)
    const cursor = parseCursor(params)
    if (limit === 0 && cursor === undefined) return { ids: [], size: this.#mempool.size, ...this.#getPosition() }
    const reader = getBulkReader(context)
    return reader.runRead(async () => {
      const page = this.#readPage(cursor ?? (await this.#startListing(context.signal)), limit)
      reader.countBytes(PAGE_OVERHEAD_BYTES + page.ids.length * (page.ids[0]?.length ?? 0))
      return page
    })
  }

  async #startListing(signal: AbortSignal): Promise<Cursor> {
    if (this.#open?.position?.epoch !== this.#getPosition()?.epoch) this.#closeIndex()
    const { index } = (this.#open ??= {
      index: new ListingIndex(this.#mempool),
      position: this.#getPosition(),
      idleTimer: setTimeout(this.#closeIndex, IDLE_TIMEOUT_MS).unref(),
      signal
    })
    signal.addEventListener('abort', this.#closeIndex)
    await index.load().catch((error: unknown) => {
      this.#closeIndex()
      throw error
    })
    // The index and the publisher have now received the same events.
    return { indexId: index.id, ...index.ids.version, startIndex: 0, seq: this.#getPosition()?.seq ?? -1 }
  }

  #readPage(cursor: Cursor, limit: number): MempoolListResult {
    const { indexId, additionCount, removalCount, startIndex, seq } = cursor
    const open = this.#open?.index.id === indexId ? this.#open : undefined
    const page = open?.index.ids.readPage(cursor, startIndex, limit)
    if (open === undefined || page === undefined) {
      throw new ChainmeshError(
        'CURSOR_EXPIRED',
        'the listing is too old, or of another pool, or the node has restarted; list again without "cursor"'
      )
    }
    open.idleTimer.refresh()
    return {
      ids: page.keys.map(key => toHex(fromKey(key))),
      size: additionCount - removalCount,
      cursor:
        page.nextIndex === undefined
          ? undefined
          : [indexId, additionCount, removalCount, page.nextIndex, seq].join(':'),
      ...(open.position && { epoch: open.position.epoch, seq })
    }
  }

  readonly #closeIndex = (): void => {
    if (this.#open === undefined) return
    const { index, idleTimer, signal } = this.#open
    this.#open = undefined
    clearTimeout(idleTimer)
    signal.removeEventListener('abort', this.#closeIndex)
    index.close()
  }
}

/** A larger limit is lowered, because the client must follow the cursor in any case. */
function parseLimit({ limit }: Record<string, unknown>): number {
  if (limit === undefined || limit === null) return MAX_PAGE_SIZE
  if (typeof limit === 'number' && Number.isInteger(limit) && limit >= 0) return Math.min(limit, MAX_PAGE_SIZE)
  throw new ChainmeshError('BAD_PARAMS', `"limit" must be a non-negative integer, not ${formatParam(limit)}`)
}

function parseCursor({ cursor }: Record<string, unknown>): Cursor | undefined {
  if (cursor === undefined || cursor === null) return undefined
  const match = typeof cursor === 'string' ? CURSOR_PATTERN.exec(cursor) : null
  if (match === null)
    throw new ChainmeshError('BAD_PARAMS', `"cursor" must come from the previous page, not ${formatParam(cursor)}`)
  const [additionCount, removalCount, startIndex, seq] = match.slice(2).map(Number) as [number, number, number, number]
  return { indexId: match[1]!, additionCount, removalCount, startIndex, seq }
}
