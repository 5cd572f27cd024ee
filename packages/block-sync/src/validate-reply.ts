import { ChainmeshError, equalBytes, protocolViolation } from '@chainmesh/core'
import { sumByteLengths } from '@chainmesh/core/internal'
import { Reply } from './pb/block-sync.js'
import { decodeReply, MAX_HASH_BYTES } from './wire.js'
import type { Query } from './pb/block-sync.js'
import type { BlockLink, Chain } from '@chainmesh/core'

export type BlocksReply =
  /** Consecutive blocks from the start of the range. The last one's hash is one of the query's `ends`. */
  | { type: 'blocks'; blocks: Uint8Array[]; links: BlockLink[] }
  | { type: 'not-held' }
  | { type: 'too-large' }
  | { type: 'over-limit' }

/** Returns one hash for each height, empty where the peer has none. Throws `PROTOCOL_VIOLATION`. */
export function parseHashesReply(body: Uint8Array, { heights }: Query.Hashes): Uint8Array[] {
  const { items } = decodeReply(body)
  if (items.length !== heights.length) throw protocolViolation(`expected ${heights.length} hashes, got ${items.length}`)
  if (items.some(hash => hash.byteLength > MAX_HASH_BYTES))
    throw protocolViolation(`a hash in Reply.items exceeds the limit of ${MAX_HASH_BYTES} bytes`)
  return items
}

/**
 * Validates a reply against its query only. The sender could have replied `NOT_HELD`, so blocks that do not link to a
 * requested hash are its fault, whichever peer supplied that hash: they throw `WRONG_BLOCKS`. A malformed reply throws
 * `PROTOCOL_VIOLATION`. Block contents that the hash does not cover are validated at import.
 */
export function parseBlocksReply(
  body: Uint8Array,
  { from, ends, maxBytes }: Query.Blocks,
  chain: Pick<Chain, 'link'>
): BlocksReply {
  const { status, items: blocks } = decodeReply(body)
  if (status === Reply.Status.NOT_HELD) return { type: 'not-held' }
  if (status === Reply.Status.OVER_LIMIT) return { type: 'over-limit' }
  if (status === Reply.Status.TOO_LARGE) {
    if (ends[0]!.height === from)
      throw protocolViolation(`status TOO_LARGE is not allowed for the single block at height ${from}`)
    return { type: 'too-large' }
  }

  const rangeEnd = ends.find(({ height }) => height === from + blocks.length - 1)
  if (rangeEnd === undefined)
    throw protocolViolation(`${blocks.length} blocks from height ${from} do not end at any of the requested ends`)
  if (blocks.length > 1 && sumByteLengths(blocks) > maxBytes)
    throw protocolViolation(
      `the reply has ${sumByteLengths(blocks)} bytes, above the requested maxBytes of ${maxBytes}`
    )

  const links: BlockLink[] = []
  for (const block of blocks) {
    const link = chain.link(block)
    const previousLink = links.at(-1)
    if (link === undefined) throw createWrongBlockError(from + links.length, 'does not decode')
    if (previousLink !== undefined && !equalBytes(link.parent, previousLink.hash))
      throw createWrongBlockError(from + links.length, 'does not link to the previous block')
    links.push(link)
  }
  if (!equalBytes(links.at(-1)!.hash, rangeEnd.hash))
    throw createWrongBlockError(rangeEnd.height, 'does not have the requested hash')
  return { type: 'blocks', blocks, links }
}

function createWrongBlockError(height: number, problem: string): ChainmeshError<'WRONG_BLOCKS'> {
  return new ChainmeshError('WRONG_BLOCKS', `the block at height ${height} ${problem}`)
}
