/** The method `chain_changes`: the path from a client's last block to the head. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { ChainmeshError, equalBytes, toHex } from '@chainmesh/core'
import { getBulkReader } from './bulk-reader.js'
import { HeadWaiter } from './head-waiter.js'
import { formatParam, parseHexParam, parseIntegerParam } from './params.js'
import { createPrunedError } from './pruning.js'
import type { MethodWithContext, RequestContext } from './dispatch.js'
import type { ChainChangesResult, ChangedBlock } from './messages.js'
import type { Chain } from '@chainmesh/core'

const PARAM_NAMES = ['hash', 'height', 'limit', 'waitMs']

// A page of either size is encoded in about 10 ms.
const MAX_PAGE_BLOCKS = 1000
const MAX_PAGE_BYTES = 2 * 1024 * 1024

// Half of the usual idle timeout of a client or a proxy.
const MAX_WAIT_MS = 30_000

// The search for a fork point reads blocks beyond the page only if it cannot rely on the cursor's height.
const MAX_SEARCHED_BLOCKS = 100_000
const MAX_SEARCHED_BYTES = 256 * 1024 * 1024

interface ClientPosition {
  hash: Uint8Array
  height: number | undefined
}

type Page = Pick<ChainChangesResult, 'undo' | 'apply'>

/** `isSyncing` says whether the node may lack blocks of the network's best branch. */
export function createChainChangesMethod(chain: Chain, isSyncing: () => boolean): MethodWithContext {
  const headWaiter = new HeadWaiter(chain)
  return async (params, context): Promise<ChainChangesResult> => {
    const cursor = parseCursor(chain, params)
    const limit = Math.min(parseIntegerParam(params, 'limit', 1) ?? Infinity, MAX_PAGE_BLOCKS)
    const deadline = performance.now() + Math.min(parseIntegerParam(params, 'waitMs', 0) ?? 0, MAX_WAIT_MS)
    for (;;) {
      const { hash, height, finalized } = chain.status()
      const page = await getBulkReader(context).runRead(async () =>
        new PageReader(chain, limit, context, isSyncing).readPage(cursor)
      )
      const hasHeadMoved = !equalBytes(hash, chain.status().hash)
      const remainingMs = deadline - performance.now()
      if (page.undo.length + page.apply.length > 0 || remainingMs <= 0 || context.waitSignal.aborted)
        return { ...page, head: { hash: toHex(hash), height }, finalized }
      if (!hasHeadMoved) await headWaiter.waitForHead(remainingMs, context.waitSignal)
    }
  }
}

function parseCursor(chain: Chain, params: Record<string, unknown>): ClientPosition | undefined {
  // A misspelt cursor would start at the genesis again.
  const unknownName = Object.keys(params).find(name => !PARAM_NAMES.includes(name))
  if (unknownName !== undefined) {
    const message = `unknown parameter ${formatParam(unknownName)}; expected ${PARAM_NAMES.join(', ')}`
    throw new ChainmeshError('BAD_PARAMS', message)
  }
  const height = parseIntegerParam(params, 'height', 0)
  if ((params.hash ?? height) === undefined) return undefined
  const hash = parseHexParam(params, 'hash')
  if (height === undefined && chain.heightOf === undefined)
    throw new ChainmeshError('BAD_PARAMS', '"height" is required with "hash", as this chain has no heightOf')
  return { hash, height }
}

/** The head may move between its reads. Each block links to the one before, so a page is still a valid path. */
class PageReader {
  readonly #chain: Chain
  readonly #limit: number
  readonly #context: RequestContext
  readonly #isSyncing: () => boolean
  readonly #undoneBlocks: Array<Omit<ChangedBlock, 'height'>> = []
  #pageBytes: number = 0

  constructor(chain: Chain, limit: number, context: RequestContext, isSyncing: () => boolean) {
    this.#chain = chain
    this.#limit = limit
    this.#context = context
    this.#isSyncing = isSyncing
  }

  get #isFull(): boolean {
    return this.#undoneBlocks.length >= this.#limit || this.#pageBytes >= MAX_PAGE_BYTES
  }

  async readPage(cursor: ClientPosition | undefined): Promise<Page> {
    if (cursor === undefined) {
      this.#requireBlock(1)
      return { undo: [], apply: [{ ...this.#encodeBlock((await this.#chain.get(this.#chain.network))!), height: 0 }] }
    }
    const { cursorHeight, fork } = await this.#findFork(cursor)
    const undo = this.#undoneBlocks.map((block, depth) => ({ ...block, height: cursorHeight - depth }))
    return { undo, apply: fork === undefined || this.#isFull ? [] : await this.#readBlocksAfter(fork) }
  }

  /** Follows the cursor's branch down to the best branch, and collects the blocks to undo that fit the page. */
  async #findFork(
    cursor: ClientPosition
  ): Promise<{ cursorHeight: number; fork?: ClientPosition & { height: number } }> {
    const chain = this.#chain
    let [hash, searchedBytes, bytesAtYield] = [cursor.hash, 0, 0]
    for (let depth = 0; depth < MAX_SEARCHED_BLOCKS && searchedBytes < MAX_SEARCHED_BYTES; depth++) {
      const claimedHeight = cursor.height === undefined ? undefined : cursor.height - depth
      const height = await this.#findBestHeight(hash, claimedHeight)
      if (height !== undefined && (claimedHeight ?? height) === height)
        return { cursorHeight: height + depth, fork: { hash, height } }
      if (height !== undefined || (depth > 0 && claimedHeight === 0) || equalBytes(hash, chain.network))
        throw new ChainmeshError('BAD_PARAMS', `"height" is ${cursor.height}, which is not the height of "hash"`)
      if (this.#isFull && cursor.height !== undefined && chain.heightOf !== undefined)
        return { cursorHeight: cursor.height }
      const block = (await chain.get(hash)) ?? (await chain.getDisconnected?.(hash))
      if (block === undefined) throw this.#createMissingBlockError(hash, claimedHeight)
      if (!this.#isFull) this.#undoneBlocks.push(this.#encodeBlock(block))
      hash = chain.link(block)!.parent
      searchedBytes += block.byteLength
      if (depth % MAX_PAGE_BLOCKS === MAX_PAGE_BLOCKS - 1 || searchedBytes - bytesAtYield > MAX_PAGE_BYTES) {
        bytesAtYield = searchedBytes
        await yieldToEventLoop()
        this.#context.requireCapacity()
      }
    }
    throw new ChainmeshError('BAD_PARAMS', '"hash" is too far from the best branch: give its correct "height"')
  }

  async #findBestHeight(hash: Uint8Array, claimedHeight: number | undefined): Promise<number | undefined> {
    if (this.#chain.heightOf !== undefined) return this.#chain.heightOf(hash)
    const bestHash = await this.#chain.hashAt(claimedHeight!)
    return bestHash !== undefined && equalBytes(bestHash, hash) ? claimedHeight : undefined
  }

  async #readBlocksAfter(fork: ClientPosition & { height: number }): Promise<ChangedBlock[]> {
    const firstHeight = fork.height + 1
    if (firstHeight > this.#chain.status().height) return []
    const maxCount = this.#limit - this.#undoneBlocks.length
    const blocks = await this.#chain.read(firstHeight, maxCount, MAX_PAGE_BYTES - this.#pageBytes)
    if (blocks.length === 0) this.#requireBlock(firstHeight)
    const changedBlocks = blocks.map((block, index) => ({ ...this.#encodeBlock(block), height: firstHeight + index }))
    const breakIndex = changedBlocks.findIndex(
      ({ parent }, index) => parent !== (changedBlocks[index - 1]?.hash ?? toHex(fork.hash))
    )
    return breakIndex === -1 ? changedBlocks : changedBlocks.slice(0, breakIndex)
  }

  #encodeBlock(block: Uint8Array): Omit<ChangedBlock, 'height'> {
    const { hash, parent } = this.#chain.link(block)!
    this.#pageBytes += block.byteLength
    getBulkReader(this.#context).countBytes(block.byteLength)
    return { hash: toHex(hash), parent: toHex(parent), block: toHex(block) }
  }

  #requireBlock(height: number): void {
    const { lowest } = this.#chain.status()
    if (height < lowest) throw createPrunedError(`the block at height ${height}`, lowest)
  }

  #createMissingBlockError(hash: Uint8Array, height: number | undefined): ChainmeshError {
    if (height !== undefined) this.#requireBlock(height + 1)
    const headHeight = this.#chain.status().height
    const problem = `this node, at height ${headHeight}, has no block ${toHex(hash.subarray(0, 64))}`
    if (this.#isSyncing() || (height ?? 0) > headHeight)
      return new ChainmeshError('NODE_BEHIND', `${problem} yet; retry later`)
    return new ChainmeshError(
      'UNKNOWN_BLOCK',
      `${problem}, so it cannot say what to undo: use the node that sent it, or start from an earlier block`
    )
  }
}
