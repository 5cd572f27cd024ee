/** The `block-headers` exchange. A request is a `HeadersQuery`, and a response is a `Reply` with the headers. */
import { ChainmeshError, protocolViolation } from '@chainmesh/core'
import { decodeFromPeer, sumByteLengths } from '@chainmesh/core/internal'
import { HeadersQuery, Reply } from '../pb/block-sync.js'
import { guardChainRead } from '../serve.js'
import { decodeReply, encodeItems, MAX_HASH_BYTES, MAX_ITEMS, MAX_REPLY_BYTES, NOT_HELD } from '../wire.js'
import type { BlockLink, Body, Chain, ChainHeaders } from '@chainmesh/core'

/** The name of the protocol, and of its capability. */
export const BLOCK_HEADERS = 'block-headers'

export interface HeaderBatch {
  headers: Uint8Array[]
  links: BlockLink[]
}

/** `onBlocksRead` receives the size of the blocks that were read for their headers, which the reply does not show. */
export async function serveHeaders(
  chain: Pick<Chain, 'read'>,
  rules: ChainHeaders,
  request: Uint8Array,
  onBlocksRead?: (bytes: number) => void
): Promise<Body> {
  const query = decodeFromPeer('query', () => HeadersQuery.decode(request))
  const { from, count } = query
  if (count < 1 || count > MAX_ITEMS || !Number.isSafeInteger(from + count))
    throw protocolViolation(`HeadersQuery must have a count of 1 to ${MAX_ITEMS}, and heights below 2^53`)
  const maxBytes = Math.min(query.maxBytes, MAX_REPLY_BYTES)
  const headers = await guardChainRead(async () => {
    if (rules.read !== undefined) return rules.read(from, count, maxBytes)
    const blocks = await chain.read(from, count, MAX_REPLY_BYTES)
    onBlocksRead?.(sumByteLengths(blocks))
    let bytes = 0
    return getHeaders(rules, blocks).filter((header, index) => (bytes += header.byteLength) <= maxBytes || index === 0)
  })
  return headers.length === 0 ? NOT_HELD : encodeItems(headers)
}

/** Returns the headers of `blocks`, up to the first that does not decode. */
export function getHeaders(rules: Pick<ChainHeaders, 'getHeader'>, blocks: Uint8Array[]): Uint8Array[] {
  const headers = blocks.map(block => rules.getHeader(block))
  const endIndex = headers.indexOf(undefined)
  return (endIndex < 0 ? headers : headers.slice(0, endIndex)) as Uint8Array[]
}

/** The batch is empty if the peer has no header at `from`. Throws `PROTOCOL_VIOLATION` or `WRONG_BLOCKS`. */
export function parseHeadersReply(
  body: Uint8Array,
  { from, count, maxBytes }: HeadersQuery,
  rules: Pick<ChainHeaders, 'link'>
): HeaderBatch {
  const { status, items } = decodeReply(body)
  const headers = status === Reply.Status.OK ? items : []
  if (headers.length > count) throw protocolViolation(`expected at most ${count} headers, got ${headers.length}`)
  if (headers.length > 1 && sumByteLengths(headers) > maxBytes)
    throw protocolViolation(`the headers exceed the requested maxBytes of ${maxBytes}`)
  const links = headers.map((header, index) => {
    const link = rules.link(header)
    if (link !== undefined && link.hash.byteLength <= MAX_HASH_BYTES) return link
    throw new ChainmeshError('WRONG_BLOCKS', `the header at height ${from + index} does not decode`)
  })
  return { headers, links }
}
