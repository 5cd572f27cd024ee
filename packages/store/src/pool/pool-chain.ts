import type { Invalid, Verdict } from '@chainmesh/core'
import type { StateReader } from '../state.js'

/**
 * The dependency key that every head change provides. No byte string contains this character, so it cannot collide
 * with a state key.
 */
export const NEXT_HEAD = '\u0100'

/** A member of the prototype of the store's own chain. */
export const STORE_CHAIN_BRAND: unique symbol = Symbol('store chain')

export interface PoolBlock {
  txs: readonly Uint8Array[]
  txIds: readonly Uint8Array[]
  txKeys: readonly string[]
}

/** A head change, as the pool needs it. */
export interface PoolDelta {
  /** In descending order of height. */
  disconnected: readonly PoolBlock[]
  connected: readonly PoolBlock[]
  stateKeys: Iterable<string>
  /** Set if any key may have changed. */
  isStateReplaced?: boolean | undefined
  /** The state before `connected[blockIndex]`, if the chain knows it. Call it with ascending indexes. */
  getStateBefore(blockIndex: number): StateReader
}

/** What the pool needs from the store, from another chain, or from an application that has none. */
export interface PoolChain {
  /** On the store, a head change lists every state key that it wrote. */
  readonly isStore: boolean
  readonly state: StateReader
  readonly onError: (error: Error) => void
  getTxId(tx: Uint8Array): Uint8Array
  isConfirmed(key: string): boolean
  /** What `verifyTx` returned for `tx`, or a promise of it. */
  getVerifiedValue(tx: Uint8Array, id: Uint8Array): unknown
  /** Returns the failures of `verifyTx`, by key. */
  verifyTxs(txs: readonly Uint8Array[], keys: readonly string[]): Promise<Map<string, Invalid>>
  /** As `verifyTxs`, and `known` for a confirmed transaction that `isConfirmed` could miss. */
  screenTxs(txs: readonly Uint8Array[], keys: readonly string[]): Promise<Map<string, Verdict>>
  /** `listener` returns the keys that the connected transactions provide. */
  subscribe(listener: (delta: PoolDelta) => Uint8Array[]): void
}
