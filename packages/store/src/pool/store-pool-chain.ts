import { keyOf } from '@chainmesh/core'
import { decodeWrites } from '../chain/state-overlay.js'
import { STORE_CHAIN_BRAND } from './pool-chain.js'
import type { BranchDelta } from '../chain/best-branch.js'
import type { LmdbChain } from '../chain/lmdb-chain.js'
import type { StateReader } from '../state.js'
import type { PoolChain, PoolDelta } from './pool-chain.js'

/** As `instanceof LmdbChain`, which would load LMDB. */
export function isStoreChain(chain: unknown): chain is LmdbChain {
  return STORE_CHAIN_BRAND in Object(chain)
}

export function createStorePoolChain(chain: LmdbChain): PoolChain {
  const verifyTxs: PoolChain['verifyTxs'] = async (txs, keys) => chain.verifier.verifyTxs(txs, keys)
  return {
    isStore: true,
    state: chain.state,
    onError: chain.onError,
    getTxId: tx => chain.decoder.getTxId(tx),
    isConfirmed: key => chain.isConfirmed(key),
    getVerifiedValue: (tx, id) => chain.verifier.getVerifiedValue(tx, id),
    verifyTxs,
    screenTxs: verifyTxs,
    subscribe: listener => {
      chain.headSubscribers.push(delta => listener(toPoolDelta(delta, chain.state)))
    }
  }
}

/** For each state key, its value before each block that wrote it, in descending order of height. */
type ValueHistory = Map<string, Array<{ height: number; value: Uint8Array | undefined }>>

function toPoolDelta(delta: BranchDelta, headState: StateReader): PoolDelta {
  const { connected, disconnected, stateKeys, isStateReplaced } = delta
  // Most rules read no state in `describe`, so the undo records are decoded on the first read.
  let history: ValueHistory | undefined
  const getStateBefore = (blockIndex: number): StateReader => ({
    get(key) {
      const values = (history ??= decodeHistory(delta)).get(keyOf(key)) ?? []
      while (values.length > 0 && values.at(-1)!.height < connected[blockIndex]!.height) values.pop()
      return values.length > 0 ? values.at(-1)!.value : headState.get(key)
    }
  })
  return { connected, disconnected, stateKeys, isStateReplaced, getStateBefore }
}

function decodeHistory({ connected, undoRecords }: BranchDelta): ValueHistory {
  const history: ValueHistory = new Map()
  for (const { height } of connected.toReversed()) {
    const undoRecord = undoRecords.get(height)
    for (const [key, value] of undoRecord === undefined ? [] : decodeWrites(undoRecord))
      history.getOrInsertComputed(key, () => []).push({ height, value })
  }
  return history
}
