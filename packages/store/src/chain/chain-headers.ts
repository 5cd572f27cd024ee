import { early, keyOf, refused } from '@chainmesh/core'
import { createMalformedVerdict } from '../verify/run-checks.js'
import { isHashLength } from './block-decoder.js'
import { findPublishedBlock, StoreHeaderBranch } from './header-branch.js'
import { takeWithinBytes } from './take-within-bytes.js'
import type { BlockLink, ChainHeaders, Head, Verdict } from '@chainmesh/core'
import type { HeaderBranchContext } from './header-branch.js'

/** An old or cheap branch is cheap to extend, however valid its headers are. */
const NOT_HEAVIEST = refused('NOT_HEAVIEST', 'the block is lighter than minimumWeight, or no heavier than the head')

/** The `headers` member of a chain with the rules `header` and `checkHeader`. */
export class StoreHeaders implements ChainHeaders {
  readonly #context: HeaderBranchContext
  readonly #getHead: () => Head

  constructor(context: HeaderBranchContext, getHead: () => Head) {
    this.#context = context
    this.#getHead = getHead
  }

  getHeader(block: Uint8Array): Uint8Array | undefined {
    return this.#context.decoder.decodeHeader(block)
  }

  link(header: Uint8Array): BlockLink | undefined {
    return this.#context.decoder.decodeLink(header)
  }

  read(from: number, count: number, maxBytes: number): Uint8Array[] {
    if (!Number.isInteger(from) || from < this.#getHead().lowest) return []
    return takeWithinBytes(this.#readRange(from, Math.min(from + count, this.#getHead().height + 1)), maxBytes)
  }

  openBranch(hash: Uint8Array): StoreHeaderBranch | undefined {
    const base = isHashLength(hash.byteLength) ? findPublishedBlock(this.#context.db, keyOf(hash)) : undefined
    return base && new StoreHeaderBranch(this.#context, base)
  }

  /** The default `precheckBlock`: the header is valid and would become the head, and `verifyBlock` binds the body to it. */
  async precheckBlock(block: Uint8Array): Promise<Verdict | undefined> {
    const header = this.getHeader(block)
    const link = this.#context.decoder.decodeLink(block)
    if (header === undefined || link === undefined) return createMalformedVerdict('block')
    const branch = this.openBranch(link.parent)
    if (branch === undefined) return early(link.parent)
    const verdict = branch.extend([header], [link])
    if (verdict !== undefined) return verdict
    const { weight } = branch.tip
    if (weight <= this.#getHead().weight || weight < (this.#context.settings.minimumWeight ?? 0n)) return NOT_HEAVIEST
    const [failure] = await this.#context.verifier.verifyBlocks([block])
    return failure?.[1]
  }

  *#readRange(fromHeight: number, endHeight: number): Generator<Uint8Array> {
    for (let height = fromHeight; height < endHeight; height++)
      yield this.#context.headerReader.readBestHeader(height, 'getPublishedValue')
  }
}
