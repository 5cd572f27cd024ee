import { hasCode, keyOf } from '@chainmesh/core'
import { SNAPSHOT_ANCESTORS } from '@chainmesh/core/internal'
import { encodeHeaderRecord, MAX_ANCESTORS } from './header-reader.js'
import { getPositionKey } from './position-record.js'
import type { HeaderBranchContext } from './header-branch.js'
import type { PrunedTxIds } from './pruned-tx-ids.js'
import type { Head } from '@chainmesh/core'

/** With its commit, a step blocks the event loop for about twice this long. */
const STEP_MS = 10
const MAX_STEP_BLOCKS = 4096

/** A step is a commit of its own, so it waits for a tenth of `retainBlocks`, but for no more than this many blocks. */
const MAX_STEP_INTERVAL = 64

export interface BlockPrunerInit extends HeaderBranchContext {
  prunedTxIds: PrunedTxIds
  getHead(): Head
  getLowestSnapshotHeight(): number
  /** Called as each commit becomes visible. */
  onPruned(lowest: number): void
}

/**
 * Deletes the oldest blocks with their index entries. The genesis stays, and so do the hashes and headers that the rules
 * can read from the remaining blocks. Only the chain's writer may call it, with no writes staged.
 */
export class BlockPruner {
  readonly #init: BlockPrunerInit

  constructor(init: BlockPrunerInit) {
    this.#init = init
  }

  get isDue(): boolean {
    const { retainBlocks } = this.#init.settings
    const minStepBlocks = Math.min(Math.ceil(retainBlocks / 10), MAX_STEP_INTERVAL)
    return (
      retainBlocks < Infinity && this.#getTargetHeight() - Math.max(this.#init.getHead().lowest, 1) >= minStepBlocks
    )
  }

  /** Returns false if no more blocks can be pruned. */
  async runStep(): Promise<boolean> {
    const { db, rules, prunedTxIds, onPruned } = this.#init
    const firstHeight = Math.max(this.#init.getHead().lowest, 1)
    const targetHeight = this.#getTargetHeight()
    if (targetHeight <= firstHeight) return false
    const endsAt = performance.now() + STEP_MS
    const txKeys: string[] = []
    let lowest = firstHeight
    do this.#unindexBlock(lowest++, txKeys)
    while (lowest < Math.min(targetHeight, firstHeight + MAX_STEP_BLOCKS) && performance.now() < endsAt)

    const oldFirstPosition = Math.max(db.meta.get('firstPosition') ?? 0, 1)
    const firstPosition = Math.max(lowest - (rules.header ? MAX_ANCESTORS : SNAPSHOT_ANCESTORS), oldFirstPosition)
    db.blocks.removeRange(firstHeight, lowest)
    db.positions.removeRange(oldFirstPosition, firstPosition)
    for (let height = oldFirstPosition; height < firstPosition; height++) db.blockHeaders.set(height, undefined)
    db.stageLowest(lowest, firstPosition)
    const publishTxIds = prunedTxIds.stageKeys(firstHeight, txKeys)
    await db.commit(() => {
      publishTxIds()
      onPruned(lowest)
    })
    return lowest < targetHeight
  }

  #getTargetHeight(): number {
    const { height, finalized } = this.#init.getHead()
    return Math.min(height - this.#init.settings.retainBlocks + 1, finalized, this.#init.getLowestSnapshotHeight())
  }

  /** Adds the keys of the block's transactions to `txKeys`. */
  #unindexBlock(height: number, txKeys: string[]): void {
    const { db, decoder, headerReader, reader, rules } = this.#init
    try {
      // Until now the header could be read from the block.
      if (rules.header !== undefined) {
        const key = getPositionKey(db.positions.get(height))
        db.blockHeaders.set(height, encodeHeaderRecord(key, headerReader.readBestHeader(height, 'get', key)))
      }
      for (const tx of rules.txs === undefined ? [] : decoder.decodeStoredTxs(reader.readPublishedBlock(height))) {
        const key = keyOf(decoder.getTxId(tx))
        if (db.txs.get(key)?.[0] !== height) continue
        db.txs.set(key, undefined)
        txKeys.push(key)
      }
    } catch (error) {
      // The damage has been reported. It must not stop pruning, so this block's index entries stay, and are ignored.
      if (!hasCode(error, 'STORE_DAMAGED')) throw error
    }
  }
}
