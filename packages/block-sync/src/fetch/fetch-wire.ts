/** The `block-fetch` exchange. A request is a block's hash, and a response is a `Reply` with that block. */
import { ChainmeshError, equalBytes, protocolViolation } from '@chainmesh/core'
import { Reply } from '../pb/block-sync.js'
import { guardChainRead } from '../serve.js'
import { decodeReply, encodeItems, MAX_HASH_BYTES, NOT_HELD, OVER_LIMIT } from '../wire.js'
import type { Body, Chain } from '@chainmesh/core'

/** The name of the protocol, and of its capability. */
export const BLOCK_FETCH = 'block-fetch'

export async function serveBlock(chain: Pick<Chain, 'get'>, hash: Uint8Array, maxBlockBytes: number): Promise<Body> {
  if (hash.byteLength === 0 || hash.byteLength > MAX_HASH_BYTES)
    throw protocolViolation(`expected a hash of 1 to ${MAX_HASH_BYTES} bytes, got ${hash.byteLength}`)
  const block = await guardChainRead(async () => chain.get(hash))
  if (block === undefined) return NOT_HELD
  return block.byteLength > maxBlockBytes ? OVER_LIMIT : encodeItems([block])
}

/** Returns `undefined` if the peer has no block within `maxBlockBytes`. Throws `PROTOCOL_VIOLATION` or `WRONG_BLOCKS`. */
export function parseBlockReply(
  body: Uint8Array,
  hash: Uint8Array,
  chain: Pick<Chain, 'link'>,
  maxBlockBytes: number
): Uint8Array | undefined {
  const { status, items } = decodeReply(body)
  if (status !== Reply.Status.OK) return undefined
  if (items.length !== 1) throw protocolViolation(`expected 1 block, got ${items.length}`)
  const block = items[0]!
  if (block.byteLength > maxBlockBytes) return undefined
  const link = chain.link(block)
  if (link === undefined || !equalBytes(link.hash, hash))
    throw new ChainmeshError('WRONG_BLOCKS', 'the block does not have the requested hash')
  return block
}
