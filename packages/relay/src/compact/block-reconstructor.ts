import {
  ChainmeshError,
  equalBytes,
  keyOf,
  protocolViolation,
  sha256,
  sleep,
  toHex,
  unpackItems
} from '@chainmesh/core'
import { compactBytes, PeerRateLimiter } from '@chainmesh/core/internal'
import { LRUCache } from 'lru-cache'
import { MIN_TRANSFER_BYTES_PER_MS } from '../transfer-progress.js'
import { MAX_TXS } from '../block-envelope.js'
import { getPooledTxs } from './pool-lookup.js'
import type { TransferProgress } from '../transfer-progress.js'
import type { ChainRelayComponents } from '../types.js'
import type { PartialBlock } from '../block-envelope.js'
import type { PartExchange } from './part-exchange.js'
import type { PortGate } from '@chainmesh/core/internal'

// How long a second copy waits for the fetch of the first, which bounds the delay that an unresponsive peer can cause.
const CONCURRENT_FETCH_WAIT_MS = 500

// A small envelope can cause a scan of every pooled id. This allows each peer a few blocks per second with the largest
// default pool.
const IDS_PER_SECOND = 1_000_000
const BURST_SECONDS = 4

// The number of bytes whose joining and hashing costs about as much CPU time as matching one id.
const BYTES_PER_ID = 64

// The copies of a block arrive close together, so a small cache suffices.
const BLOCK_CACHE_SIZE = 16

interface BlockFetch {
  progress: TransferProgress
  /** Resolves to `undefined` if the fetch fails. */
  block: Promise<Uint8Array | undefined>
}

/**
 * Reconstructs a compact block from the pool. It requests missing transactions from the sender, and falls back to the
 * full block.
 */
export class BlockReconstructor {
  readonly #components: ChainRelayComponents
  readonly #partExchange: PartExchange
  readonly #gate: PortGate
  readonly #workLimiter: PeerRateLimiter
  readonly #activeFetches = new Map<string, BlockFetch>()
  /** Serves later copies, as importing a block removes its transactions from the pool. */
  readonly #blockCache: LRUCache<string, Uint8Array>

  constructor(components: ChainRelayComponents, partExchange: PartExchange, gate: PortGate) {
    this.#workLimiter = new PeerRateLimiter(components.nodeManager.clock, {
      perSecond: IDS_PER_SECOND,
      burst: IDS_PER_SECOND * BURST_SECONDS
    })
    this.#gate = gate
    this.#components = components
    this.#partExchange = partExchange
    this.#blockCache = new LRUCache({
      max: BLOCK_CACHE_SIZE,
      maxSize: components.intake.blocks.maxItemBytes,
      sizeCalculation: block => block.length
    })
  }

  /**
   * Returns a block whose hash is `partialBlock.id`, or `undefined` if the pool is insufficient and `shouldFetch`
   * returns false. Throws `PROTOCOL_VIOLATION` if the peer's full block does not match.
   */
  async reconstructBlock(
    partialBlock: PartialBlock,
    peer: string,
    progress: TransferProgress,
    shouldFetch: (missingBytes: number) => boolean
  ): Promise<Uint8Array | undefined> {
    const key = keyOf(partialBlock.id)
    // Yields to the event loop, so that other peers' input is handled before each pool scan.
    await sleep(this.#components.nodeManager.clock, 0)
    this.#gate.requireOpen()
    const cachedBlock = this.#blockCache.get(key)
    if (cachedBlock !== undefined) return cachedBlock

    const isPoolUsable = await this.#fillFromPool(partialBlock, peer)
    const isComplete = isPoolUsable && partialBlock.missingBitmap === undefined
    const missingBytes = isPoolUsable ? partialBlock.size - partialBlock.foundBytes : partialBlock.size
    const joinedBlock = isComplete ? this.#joinBlock(partialBlock) : undefined
    if (joinedBlock === undefined && !shouldFetch(isComplete ? partialBlock.size : missingBytes)) return undefined
    const block =
      joinedBlock ??
      (await this.#waitForActiveFetch(key, missingBytes)) ??
      (await this.#fetchFromPeer(
        key,
        partialBlock,
        peer,
        isPoolUsable ? partialBlock.missingBitmap : undefined,
        progress
      ))
    this.#blockCache.set(key, compactBytes(block))
    return block
  }

  /** Returns false if the pool cannot be used, so that the full block must be fetched. */
  async #fillFromPool(partialBlock: PartialBlock, peer: string): Promise<boolean> {
    const {
      nodeManager: { clock, random },
      intake: { chain, mempool },
      logger
    } = this.#components
    if (chain.compact === undefined || mempool === undefined || this.#workLimiter.getTokenCount(peer) < 0) return false
    try {
      this.#workLimiter.charge(peer, mempool.size + partialBlock.txs.length + partialBlock.size / BYTES_PER_ID)
      const matches = partialBlock.matchTxIds(mempool.ids(), random)
      const pooledTxs = await getPooledTxs(mempool, [...matches.values()], this.#gate, clock)
      Array.from(matches.keys()).forEach((txIndex, index) => {
        partialBlock.txs[txIndex] = pooledTxs[index]
      })
      return true
    } catch (error) {
      logger.forComponent('chainmesh:block-relay').error('mempool lookup failed, fetching the full block - %e', error)
      return false
    }
  }

  /**
   * The deadline depends on the local `missingBytes`, so that the other peer cannot extend it by claiming a large size.
   */
  async #waitForActiveFetch(key: string, missingBytes: number): Promise<Uint8Array | undefined> {
    const { clock } = this.#components.nodeManager
    const activeFetch = this.#activeFetches.get(key)
    const deadline = clock.now() + missingBytes / MIN_TRANSFER_BYTES_PER_MS
    while (activeFetch !== undefined) {
      const bytesBefore = activeFetch.progress.receivedBytes
      const result = await sleep(
        clock,
        CONCURRENT_FETCH_WAIT_MS,
        activeFetch.block.then(block => ({ block }))
      )
      if (result !== undefined) return result.block ?? this.#blockCache.get(key)
      if (
        activeFetch.progress.receivedBytes - bytesBefore < CONCURRENT_FETCH_WAIT_MS * MIN_TRANSFER_BYTES_PER_MS ||
        clock.now() >= deadline
      )
        break
    }
    return this.#blockCache.get(key)
  }

  async #fetchFromPeer(
    key: string,
    partialBlock: PartialBlock,
    peer: string,
    missingBitmap: Uint8Array | undefined,
    progress: TransferProgress
  ): Promise<Uint8Array> {
    const { promise, resolve } = Promise.withResolvers<Uint8Array | undefined>()
    const blockFetch: BlockFetch = { progress, block: promise }
    this.#activeFetches.set(key, blockFetch)
    let block: Uint8Array | undefined
    try {
      if (missingBitmap !== undefined) {
        partialBlock.fillMissingTxs(
          unpackItems(
            await this.#partExchange.requestParts(peer, { id: partialBlock.id, wanted: missingBitmap }, progress),
            MAX_TXS
          )
        )
        block = this.#joinBlock(partialBlock)
      }
      // A mismatch may be due to a collision, the local port or the peer. The full block resolves all three cases.
      return (block ??= await this.#fetchFullBlock(partialBlock, peer, progress))
    } finally {
      resolve(block)
      if (this.#activeFetches.get(key) === blockFetch) this.#activeFetches.delete(key)
    }
  }

  async #fetchFullBlock(partialBlock: PartialBlock, peer: string, progress: TransferProgress): Promise<Uint8Array> {
    const block = await this.#partExchange.requestParts(peer, { id: partialBlock.id }, progress)
    if (block.length === 0)
      throw new ChainmeshError(
        'NOT_HELD',
        `the peer no longer stores block ${toHex(partialBlock.id)}, which it sent in compact form`
      )
    if (!matchesIdAndSize(partialBlock, block))
      throw protocolViolation(
        `the full block does not match the id ${toHex(partialBlock.id)} and size ${partialBlock.size} of its compact form`
      )
    return block
  }

  #joinBlock(partialBlock: PartialBlock): Uint8Array | undefined {
    this.#gate.requireOpen()
    // A small envelope can repeat the short id of the largest pooled transaction, so the size is checked first.
    if (partialBlock.foundBytes > partialBlock.size || partialBlock.txs.includes(undefined)) return undefined
    try {
      const block = this.#components.intake.chain.compact?.join(partialBlock.shell, partialBlock.txs as Uint8Array[])
      return block !== undefined && matchesIdAndSize(partialBlock, block) ? block : undefined
    } catch {
      return undefined
    }
  }
}

function matchesIdAndSize({ id, size }: PartialBlock, block: Uint8Array): boolean {
  return block.length === size && equalBytes(sha256(block), id)
}
