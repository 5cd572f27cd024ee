import { Buffer } from 'node:buffer'
import { sumByteLengths } from '@chainmesh/core/internal'
import type { BlockParts, CompactRules } from '@chainmesh/core'
import type { BlockDecoder } from './block-decoder.js'
import type { AppliedBlock, ShellRules } from './types.js'

/** A block is relayed as soon as it is connected, and few blocks are connected at once. */
const CACHED_BLOCK_COUNT = 4

/** Compact rules for a block that ends in its concatenated transactions, as in Bitcoin. */
export const TRAILING_TXS: ShellRules = {
  shell: (block, txs) => block.subarray(0, block.byteLength - sumByteLengths(txs)),
  join: (shell, txs) => Buffer.concat([shell, ...txs])
}

type CachedBlock = Pick<AppliedBlock, 'block' | 'txs' | 'txIds'>

/** Implements `Chain.compact`. Recently connected blocks are cached, so that they are not decoded or hashed again. */
export class CompactBlockCodec implements CompactRules {
  readonly #rules: ShellRules
  readonly #decoder: BlockDecoder
  #cachedBlocks: readonly CachedBlock[] = []

  constructor(rules: ShellRules, decoder: BlockDecoder) {
    this.#rules = rules
    this.#decoder = decoder
  }

  cacheBlocks(connectedBlocks: readonly CachedBlock[]): void {
    this.#cachedBlocks = connectedBlocks.slice(-CACHED_BLOCK_COUNT)
  }

  split(block: Uint8Array): BlockParts | undefined {
    const cachedBlock = this.#cachedBlocks.find(candidate => candidate.block === block)
    const txs = cachedBlock?.txs ?? this.#decoder.decodeTxs(block)
    if ('outcome' in txs) return undefined
    const shell = this.#rules.shell(block, txs)
    return shell && { shell, txs, txIds: cachedBlock?.txIds }
  }

  join(shell: Uint8Array, txs: readonly Uint8Array[]): Uint8Array | undefined {
    return this.#rules.join(shell, txs)
  }
}
