import { ChainmeshError, packItems, protocolViolation, unpackItems } from '@chainmesh/core'
import { encodeBytesField, decodeFromPeer, sumByteLengths } from '@chainmesh/core/internal'
import * as varint from 'uint8-varint'
import { Query, Reply } from './pb/block-sync.js'
import type { ReplyStatus } from './pb/block-sync.js'
import type { Body, ExchangeInit } from '@chainmesh/core'

export type Checkpoint = Query.Checkpoint

/**
 * The maximum number of blocks or hashes in a reply, as in the `.proto` file. It bounds how long a reply blocks the
 * event loop.
 */
export const MAX_ITEMS = 8192

/** The maximum number of `ends` in a query, as in the `.proto` file. */
export const MAX_ENDS = 256

/** The maximum size of a reply with several blocks. A larger one is no faster, and delays the queries behind it. */
export const MAX_REPLY_BYTES: number = 4 * 1024 * 1024

/** The maximum hash length: twice the longest digest in common use. */
export const MAX_HASH_BYTES = 128

// The query size limit, which allows `MAX_ITEMS` heights, or `MAX_ENDS` hashes of `MAX_HASH_BYTES`.
const MAX_QUERY_BYTES = 96 * 1024

// The length prefixes of `MAX_ITEMS` items, and the enclosing fields.
const REPLY_OVERHEAD_BYTES = 5 * MAX_ITEMS

const ITEMS_FIELD = 2

// Each part of a message costs a socket write, so smaller items are cheaper to copy into one.
const MIN_UNCOPIED_BYTES = 64 * 1024

export const NOT_HELD: Uint8Array = Reply.encode({ status: Reply.Status.NOT_HELD })
export const OVER_LIMIT: Uint8Array = Reply.encode({ status: Reply.Status.OVER_LIMIT })
export const TOO_LARGE: Uint8Array = Reply.encode({ status: Reply.Status.TOO_LARGE })

/** Queries are served one at a time, so that replies are in order and a peer's rate can be measured from them. */
export function getExchangeLimits(maxBlockBytes: number): Omit<ExchangeInit, 'handler'> {
  return {
    name: 'block-sync',
    concurrency: 1,
    maxRequestBytes: MAX_QUERY_BYTES,
    maxResponseBytes: Math.max(maxBlockBytes, MAX_REPLY_BYTES) + REPLY_OVERHEAD_BYTES
  }
}

export function encodeItems(items: readonly Uint8Array[]): Body {
  const hasLargeItems = sumByteLengths(items) >= items.length * MIN_UNCOPIED_BYTES
  return encodeBytesField(
    ITEMS_FIELD,
    hasLargeItems ? items.flatMap(item => [varint.encode(item.byteLength), item]) : [packItems(items)]
  )
}

/** Throws `PROTOCOL_VIOLATION`, or `REMOTE_FAILURE` for a status that a later release may have defined. */
export function decodeReply(body: Uint8Array): { status: ReplyStatus; items: Uint8Array[] } {
  const { status, items } = decodeFromPeer('reply', () => Reply.decode(body))
  if (!(status in Reply.Status)) throw new ChainmeshError('REMOTE_FAILURE', `unknown Reply.status ${status}`)
  return { status, items: unpackItems(items, MAX_ITEMS) }
}

/** Throws `PROTOCOL_VIOLATION`, or `UNSUPPORTED` for a kind of query that a later release may have defined. */
export function decodeQuery(body: Uint8Array): Query {
  const query = decodeFromPeer('query', () => Query.decode(body))
  const { hashes, blocks, genesis } = query
  const kindCount = [hashes, blocks, genesis].filter(Boolean).length
  if (kindCount === 0) throw new ChainmeshError('UNSUPPORTED', 'Query sets none of hashes, blocks, genesis')
  if (kindCount > 1)
    throw protocolViolation(`Query must set exactly one of hashes, blocks, genesis, but sets ${kindCount}`)
  if (hashes !== undefined && hashes.heights.length > MAX_ITEMS)
    throw protocolViolation(`Query.hashes has ${hashes.heights.length} heights, above the limit of ${MAX_ITEMS}`)
  if (hashes?.heights.every(Number.isSafeInteger) === false)
    throw protocolViolation(`Query.hashes has a height above ${Number.MAX_SAFE_INTEGER}`)
  if (blocks !== undefined) {
    const { from, ends } = blocks
    if (ends.length > MAX_ENDS)
      throw protocolViolation(`Query.blocks has ${ends.length} ends, above the limit of ${MAX_ENDS}`)
    const lastHeight = ends.at(-1)?.height ?? NaN
    const isAscending = ends.every(({ height }, index) => height > (ends[index - 1]?.height ?? from - 1))
    if (!isAscending || !Number.isSafeInteger(lastHeight) || lastHeight - from >= MAX_ITEMS) {
      throw protocolViolation(`Query.blocks.ends must ascend from height ${from}, and span at most ${MAX_ITEMS} blocks`)
    }
  }
  return query
}
