import { equalBytes, keyOf } from '@chainmesh/core'
import { guardListener, PortGate, sumByteLengths } from '@chainmesh/core/internal'
import { encodeCompactEnvelope, MAX_TXS, SALT_BYTES } from '../block-envelope.js'
import { BlockReconstructor } from './block-reconstructor.js'
import { PartExchange } from './part-exchange.js'
import { PartServer } from './part-server.js'
import { getPooledTxs } from './pool-lookup.js'
import type { PartialBlock } from '../block-envelope.js'
import type { TransferProgress } from '../transfer-progress.js'
import type { ChainRelayComponents } from '../types.js'
import type { BlockParts, Mempool, Peer, RemovedTx } from '@chainmesh/core'

// The pool removes a block's transactions just before the block is forwarded, in one or a few `removed` events.
const MAX_RECENT_REMOVALS = 8

export interface EncodedBlock {
  envelope: Uint8Array
  /** Whether the part of the block that it contains in full exceeds `maxPushBytes`, so that it goes in chunks. */
  isLarge: boolean
}

/** Sends a block as its shell and short ids, if the chain can split it and the result is smaller. */
export class CompactBlockTransfer {
  readonly #components: ChainRelayComponents
  readonly #maxPushBytes: number
  readonly #server: PartServer
  readonly #partExchange: PartExchange
  readonly #reconstructor: BlockReconstructor
  readonly #gate = new PortGate()
  #recentRemovals: RemovedTx[][] = []

  constructor(components: ChainRelayComponents, maxPushBytes: number) {
    this.#maxPushBytes = maxPushBytes
    const maxBlockBytes = components.intake.blocks.maxItemBytes
    this.#components = components
    this.#server = new PartServer(maxBlockBytes, components.nodeManager.clock)
    this.#partExchange = new PartExchange(components, this.#server, maxBlockBytes)
    this.#reconstructor = new BlockReconstructor(components, this.#partExchange, this.#gate)
  }

  async start(): Promise<void> {
    const { intake, nodeManager } = this.#components
    intake.mempool?.on('removed', this.#onRemoved)
    nodeManager.on('join', this.#onJoin)
    await this.#partExchange.start()
    nodeManager.list().forEach(this.#onJoin)
  }

  async stop(): Promise<void> {
    const { intake, nodeManager } = this.#components
    intake.mempool?.off('removed', this.#onRemoved)
    nodeManager.off('join', this.#onJoin)
    await Promise.all([this.#partExchange.stop(), this.#gate.close(nodeManager.clock)])
  }

  /** Returns the compact envelope, or `undefined` if there is none that is smaller than `block`. */
  async encodeBlock(id: Uint8Array, block: Uint8Array): Promise<EncodedBlock | undefined> {
    const { chain, mempool } = this.#components.intake
    this.#gate.requireOpen()
    const parts = chain.compact?.split(block)
    if (parts === undefined || mempool === undefined || parts.txs.length > MAX_TXS) return undefined
    const txIds = getTxIds(parts, mempool)
    const prefillFlags = await this.#getPrefillFlags(txIds, mempool)
    // A random salt at each hop keeps a collision from repeating. A chunked envelope must be equal on all nodes instead.
    const isLarge =
      parts.shell.length + sumByteLengths(parts.txs.filter((_, txIndex) => prefillFlags[txIndex])) > this.#maxPushBytes
    const salt = id.subarray(0, SALT_BYTES).map(byte => (isLarge ? byte : this.#components.nodeManager.random() * 256))
    const envelope = encodeCompactEnvelope({ ...parts, id, size: block.length, txIds }, prefillFlags, salt)
    if (envelope.length >= block.length) return undefined
    this.#server.addBlock(id, { block, txs: parts.txs })
    return { envelope, isLarge }
  }

  /** Serves the transactions of a block whose compact envelope another node has made. */
  serveParts(id: Uint8Array, block: Uint8Array): void {
    let txs: readonly Uint8Array[] = []
    try {
      txs = this.#components.intake.chain.compact?.split(block)?.txs ?? []
    } catch (error) {
      this.#components.logger.forComponent('chainmesh:block-relay').error('split failed, serving no parts - %e', error)
    }
    this.#server.addBlock(id, { block, txs })
  }

  /** See `BlockReconstructor.reconstructBlock`. */
  async fetchBlock(
    partialBlock: PartialBlock,
    peer: string,
    progress: TransferProgress,
    shouldFetch: (missingBytes: number) => boolean
  ): Promise<Uint8Array | undefined> {
    return (
      this.#server.getBlock(partialBlock.id) ??
      this.#reconstructor.reconstructBlock(partialBlock, peer, progress, shouldFetch)
    )
  }

  /**
   * Flags the transactions that the local pool lacked when the block arrived, as peers' pools probably lack them too.
   */
  async #getPrefillFlags(txIds: Uint8Array[], mempool: Mempool): Promise<boolean[]> {
    const pooledTxs = await getPooledTxs(mempool, txIds, this.#gate, this.#components.nodeManager.clock)
    const unpooledKeys = new Set(txIds.filter((_, txIndex) => pooledTxs[txIndex] === undefined).map(keyOf))
    for (const removedTxs of this.#recentRemovals) {
      if (unpooledKeys.size === 0) break
      for (const { id } of removedTxs) unpooledKeys.delete(keyOf(id))
    }
    return txIds.map(txId => unpooledKeys.size > 0 && unpooledKeys.has(keyOf(txId)))
  }

  readonly #onJoin = ({ id }: Peer): void => {
    if (this.#components.intake.chain.compact !== undefined) this.#partExchange.openChannel(id)
  }

  readonly #onRemoved = guardListener('removed', (removedTxs: RemovedTx[]): void => {
    if (!removedTxs.some(({ cause }) => cause === 'confirmed')) return
    this.#recentRemovals = [removedTxs, ...this.#recentRemovals].slice(0, MAX_RECENT_REMOVALS)
  })
}

/** Verifies the first of `txIds`, in case the chain and the pool compute ids differently. */
function getTxIds({ txs, txIds }: BlockParts, mempool: Mempool): Uint8Array[] {
  const hasPoolIds = txIds?.[0] !== undefined && equalBytes(txIds[0], mempool.id(txs[0]!))
  return hasPoolIds ? [...txIds] : txs.map(tx => mempool.id(tx))
}
