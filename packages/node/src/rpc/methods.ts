/** The RPC methods that every node has. */
import { ChainmeshError, printable, toHex } from '@chainmesh/core'
import { getBulkReader } from './bulk-reader.js'
import { createChainChangesMethod } from './chain-changes.js'
import { parseHexParam, parseIntegerParam } from './params.js'
import { createPeerMethods } from './peer-methods.js'
import { createPoolMethods } from './pool-methods.js'
import { createSnapshotMethods } from './snapshot-methods.js'
import { createNotFoundError, createPrunedError, findLowest } from './pruning.js'
import type { AnyNode, Outbox } from '../types.js'
import type { MethodWithContext } from './dispatch.js'
import type { BlockResult } from './messages.js'
import type { Chain } from '@chainmesh/core'

export function createBuiltInMethods(
  node: Omit<AnyNode, 'host'>,
  outbox: Outbox | undefined
): Record<string, MethodWithContext> {
  const { chain, services } = node
  return {
    node_status: () => node.status(),
    ...createPeerMethods(
      () => services.nodeManager,
      () => node.peerId
    ),
    ...createPoolMethods(node, outbox),
    ...(chain?.snapshots && createSnapshotMethods(chain.snapshots)),
    ...(chain && {
      block_get: createBlockGetMethod(chain),
      chain_changes: createChainChangesMethod(chain, () => services.blockSync!.syncing)
    })
  }
}

type BlockQuery = { height: number; hash?: undefined } | { height?: undefined; hash: Uint8Array }

function createBlockGetMethod(chain: Chain): MethodWithContext {
  return async (params, context): Promise<BlockResult> => {
    const query = parseBlockQuery(params)
    const reader = getBulkReader(context)
    return reader.runRead(async () => {
      const result = await readBlock(chain, query)
      reader.countBytes(result.block.length / 2)
      return result
    })
  }
}

async function readBlock(chain: Chain, query: BlockQuery): Promise<BlockResult> {
  const requestedHash = query.hash ?? (await chain.hashAt(query.height))
  const block = requestedHash === undefined ? undefined : await chain.get(requestedHash)
  const height = query.height ?? (await chain.heightOf?.(query.hash))
  if (block === undefined) {
    const lowest = findLowest(chain)
    if (height !== undefined && lowest !== undefined && height < lowest)
      throw createPrunedError(`the block at height ${height}`, lowest)
    throw query.hash === undefined
      ? new ChainmeshError('NOT_FOUND', `no block at height ${query.height}; the head is at ${chain.status().height}`)
      : createNotFoundError(`no block with hash ${printable(toHex(query.hash), 128)}`, lowest)
  }
  const { hash, parent } = chain.link(block)!
  return { hash: toHex(hash), parent: toHex(parent), height, block: toHex(block) }
}

function parseBlockQuery(params: Record<string, unknown>): BlockQuery {
  const height = parseIntegerParam(params, 'height', 0)
  if ((height === undefined) === (params.hash === undefined))
    throw new ChainmeshError('BAD_PARAMS', 'exactly one of "height" and "hash" is required')
  return height === undefined ? { hash: parseHexParam(params, 'hash') } : { height }
}
