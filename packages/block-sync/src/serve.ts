import { asError, ChainmeshError, equalBytes, hasCode } from '@chainmesh/core'
import { decodeQuery, encodeItems, MAX_REPLY_BYTES, NOT_HELD, OVER_LIMIT, TOO_LARGE } from './wire.js'
import type { Query } from './pb/block-sync.js'
import type { Checkpoint } from './wire.js'
import type { Body, Chain } from '@chainmesh/core'

const NO_HASH = new Uint8Array()

/** The methods of the chain that block sync calls itself. Imports go through intake. */
export const CHAIN_READ_METHODS = ['status', 'link', 'hashAt', 'get', 'read'] as const

export type ChainReader = Pick<Chain, 'network' | (typeof CHAIN_READ_METHODS)[number]>

/**
 * Returns the reply to one query. The requester penalises an inconsistent reply, so one that a reorganisation may have
 * affected is never sent. A block above `maxBlockBytes` counts as not stored, and one above `peerMaxBlockBytes` is not sent.
 */
export async function serveQuery(
  chain: ChainReader,
  request: Uint8Array,
  maxBlockBytes: number = Infinity,
  peerMaxBlockBytes: number = Infinity
): Promise<Body> {
  const query = decodeQuery(request)
  return guardChainRead(async () => createReply(chain, query, maxBlockBytes, peerMaxBlockBytes))
}

/** Serves a query on a host that has no chain yet. */
export function serveWithoutChain(request: Uint8Array): Body {
  decodeQuery(request)
  return NOT_HELD
}

/**
 * A chain that decodes its records with core's helpers can throw `PROTOCOL_VIOLATION`, which must not penalise a peer.
 */
export async function guardChainRead<Result>(readChain: () => Promise<Result>): Promise<Result> {
  try {
    return await readChain()
  } catch (cause) {
    throw hasCode(cause, 'BUSY')
      ? cause
      : new ChainmeshError('PORT_FAILURE', `chain read failed: ${asError(cause).message}`, { cause })
  }
}

async function createReply(
  chain: ChainReader,
  { hashes, blocks }: Query,
  maxBlockBytes: number,
  peerMaxBlockBytes: number
): Promise<Body> {
  if (hashes !== undefined) return serveHashes(chain, hashes)
  if (blocks !== undefined) return serveBlocks(chain, blocks, maxBlockBytes, peerMaxBlockBytes)
  const genesis = await chain.get(chain.network)
  return genesis === undefined || genesis.byteLength > maxBlockBytes ? NOT_HELD : encodeItems([genesis])
}

/** Returns the best branch's hashes, with an empty one for each height that it lacks. */
export async function getHashes(chain: ChainReader, heights: readonly number[]): Promise<Uint8Array[]> {
  const hashes = await Promise.all(heights.map(height => chain.hashAt(height)))
  return hashes.map(hash => hash ?? NO_HASH)
}

async function serveHashes(chain: ChainReader, { heights }: Query.Hashes): Promise<Body> {
  const head = chain.status()
  const hashes = await getHashes(chain, heights)
  if (!(await isOnBestBranch(chain, head))) throw createReorganisationError()
  return encodeItems(hashes.map((hash, index) => (heights[index]! <= head.height ? hash : NO_HASH)))
}

async function serveBlocks(
  chain: ChainReader,
  query: Query.Blocks,
  maxBlockBytes: number,
  peerMaxBlockBytes: number
): Promise<Body> {
  const { from, ends, maxBytes } = query
  let endCount = ends.length
  while (endCount > 0 && !(await isOnBestBranch(chain, ends[endCount - 1]!))) endCount--
  if (endCount === 0) return NOT_HELD

  const blocks = await chain.read(from, ends[endCount - 1]!.height - from + 1, Math.min(maxBytes, MAX_REPLY_BYTES))
  const oversizedIndex = blocks.findIndex(block => block.byteLength > Math.min(maxBlockBytes, peerMaxBlockBytes))
  const blockCount = oversizedIndex === -1 ? blocks.length : oversizedIndex
  if (blockCount === 0) return (blocks[0]?.byteLength ?? 0) > peerMaxBlockBytes ? OVER_LIMIT : NOT_HELD
  const rangeEnd = ends.findLast(({ height }) => height < from + blockCount)
  if (rangeEnd === undefined) return TOO_LARGE

  const range = blocks.slice(0, rangeEnd.height - from + 1)
  const lastHash = chain.link(range.at(-1)!)?.hash ?? NO_HASH
  // A mismatch means that the chain has just reorganised, or that the requested `ends` are not on one branch.
  return equalBytes(lastHash, rangeEnd.hash) ? encodeItems(range) : NOT_HELD
}

async function isOnBestBranch(chain: ChainReader, { height, hash }: Checkpoint): Promise<boolean> {
  const localHash = await chain.hashAt(height)
  return localHash !== undefined && equalBytes(localHash, hash)
}

function createReorganisationError(): ChainmeshError {
  return new ChainmeshError('BUSY', 'the chain reorganised while the reply was being read')
}
