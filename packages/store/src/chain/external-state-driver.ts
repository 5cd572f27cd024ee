/**
 * Keeps a chain's external state on the best branch. That state is written before the store's own commit, so after a
 * crash it may be on blocks that the store has lost. The journal is flushed first, and supplies them to `disconnect`.
 */
import { asError, ChainmeshError, fromKey, keyOf, toHex } from '@chainmesh/core'
import { parseRuleResult } from '../rule-results.js'
import { TipBlock } from './tip-block.js'
import type { Invalid, Refused } from '@chainmesh/core'
import type { DecodedBlock } from './block-decoder.js'
import type { ApplyFailure, ChainContext } from './tip-block.js'
import type { ExternalState } from './types.js'

/** The key of the head of a state that has no block. */
const NO_BLOCK = ''

export class ExternalStateDriver {
  readonly #context: ChainContext
  readonly #hooks: ExternalState
  /** Unknown at the start and after a failure. */
  #headKey: string | undefined

  constructor(context: ChainContext, hooks: ExternalState) {
    this.#context = context
    this.#hooks = hooks
  }

  /** Stages `blocks` as the journal's only contents. The external state must be on the committed best branch. */
  stageJournal(blocks: readonly DecodedBlock[]): void {
    const { journal } = this.#context.db
    for (const { key } of journal.getPublishedRange()) journal.set(key, undefined)
    for (const { key, block } of blocks) journal.set(key, block)
  }

  /** Connects a child of the staged tip. `wasConnected` makes a verdict a local failure, so that the block is kept. */
  async connectBlock(block: TipBlock, wasConnected: boolean): Promise<ApplyFailure | undefined> {
    try {
      await this.moveTo({ key: keyOf(block.parent), height: block.height - 1 })
      const verdict = await this.#runConnect(block)
      return verdict !== undefined && wasConnected ? createRejectionError(block, verdict) : verdict
    } catch (error) {
      return asError(error)
    }
  }

  /** Disconnects the blocks that are not on the staged best branch, and connects that branch up to its `tip`. */
  async moveTo(tip: { key: string; height: number }): Promise<void> {
    const { db, decoder, reader } = this.#context
    this.#headKey ??= await this.#readHeadKey()
    if (this.#headKey === tip.key) return
    const detachedKeys: string[] = []
    let forkKey = this.#headKey
    for (
      ;
      forkKey !== NO_BLOCK && db.heights.get(forkKey) === undefined;
      forkKey = this.#readDetachedBlock(forkKey).parentKey
    )
      detachedKeys.push(forkKey)
    const forkHeight = forkKey === NO_BLOCK ? -1 : db.heights.get(forkKey)!

    const lowest = db.meta.get('lowest') ?? 0
    if (lowest > 0 && forkHeight < lowest) {
      const problem = `the external state is at height ${forkHeight}, and the blocks below ${lowest} are pruned`
      throw new ChainmeshError('STATE_MISMATCH', `${problem}. Restore it from a backup, or sync into a new directory`)
    }

    for (const [index, key] of detachedKeys.entries()) {
      const { block, hash, parent, parentKey, txs, txIds } = this.#readDetachedBlock(key)
      this.#headKey = undefined
      await this.#hooks.disconnect({
        block,
        hash,
        parent,
        txs,
        txIds,
        height: forkHeight + detachedKeys.length - index
      })
      this.#headKey = parentKey
    }
    for (let height = forkHeight + 1; height <= tip.height; height++) {
      const block = new TipBlock(decoder.decodeStoredBlock(reader.readStagedBlock(height)), height, this.#context)
      const verdict = await this.#runConnect(block)
      if (verdict !== undefined) throw createRejectionError(block, verdict)
    }
  }

  async #readHeadKey(): Promise<string> {
    const hash = await this.#hooks.getHead()
    if (hash === undefined || hash instanceof Uint8Array) return hash === undefined ? NO_BLOCK : keyOf(hash)
    throw new ChainmeshError(
      'BAD_RULES',
      `externalState.getHead must return a Uint8Array or undefined, not ${hash === null ? 'null' : typeof hash}`
    )
  }

  async #runConnect(block: TipBlock): Promise<Invalid | Refused | undefined> {
    const parentKey = this.#headKey
    this.#headKey = undefined
    const verdict = parseRuleResult('externalState.connect', await this.#hooks.connect(block), ['invalid', 'refused'])
    this.#headKey = verdict === undefined ? keyOf(block.hash) : parentKey
    return verdict
  }

  #readDetachedBlock(key: string): DecodedBlock {
    const { db, decoder, reader } = this.#context
    const block =
      reader.readSideBlock(key, 'get') ?? reader.readSideBlock(key, 'getPublishedValue') ?? db.journal.get(key)
    if (block !== undefined) return decoder.decodeStoredBlock(block)
    throw new ChainmeshError(
      'STATE_MISMATCH',
      `the external state is on the block ${toHex(fromKey(key))}, which this chain does not store. ` +
        'Restore both from one backup, or empty the external state, which is then rebuilt from the genesis'
    )
  }
}

function createRejectionError({ height }: TipBlock, { code, reason }: Invalid | Refused): ChainmeshError {
  const message = `externalState.connect rejects the block at height ${height}, which was valid before: ${code}: ${reason}`
  return new ChainmeshError('STATE_MISMATCH', message)
}
