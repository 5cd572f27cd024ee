import type { Chain, MaybePromise, Mempool, TxFee } from '@chainmesh/core'

export interface PortsUnderTest {
  chain: Chain
  /** Without one, the pool's rules are skipped. */
  mempool?: Mempool | undefined
  close?(): MaybePromise<void>
}

/** A pool's members beyond the port. The suite checks those that are present. */
export interface PoolUnderTest extends Mempool {
  getSpender?(key: Uint8Array): MaybePromise<Uint8Array | undefined>
  /** Without a chain: removes the transactions as `confirmed`. */
  confirm?(ids: Uint8Array[]): MaybePromise<unknown>
  /** Resolves once the pool has caught up with the chain's head. */
  waitForUpdates?(): Promise<void>
}

/** A chain's members beyond the port, with the store's meaning. The suite checks those that are present. */
export interface HeadDecisions {
  setHead?(hash: Uint8Array): MaybePromise<unknown>
  invalidate?(hash: Uint8Array): MaybePromise<unknown>
  reconsider?(hash: Uint8Array): MaybePromise<unknown>
}

/** The parameters of a block that the fixture must create. */
export interface BlockOrder {
  /** The parent's bytes. The chain may not have seen it. */
  parent: Uint8Array
  parentHash: Uint8Array
  height: number
  /** The block must contain these, in order. It may contain others, such as a coinbase. */
  txs: Uint8Array[]
  /** Counts a check's blocks from 1. Include it in the block, as a slot or nonce, so that siblings differ. */
  serial: number
}

/** The suite's interface to a chain. A rule that needs an absent optional member is skipped. */
export interface ConformanceFixture {
  /** Returns new ports that contain only the genesis. It is called once for each check, or twice for snapshots. */
  open(): MaybePromise<PortsUnderTest>
  /** Returns `count` distinct transactions, at most 3, that are valid on the genesis in this order. */
  txs(count: number): MaybePromise<Uint8Array[]>
  /** Returns an invalid transaction, such as one with a bad signature. */
  invalidTx(): MaybePromise<Uint8Array>
  /** A valid block. All should weigh about the same, so that the longer branch wins. */
  block(order: BlockOrder): MaybePromise<Uint8Array>
  /** Returns an invalid block that links to its parent. */
  invalidBlock(order: BlockOrder): MaybePromise<Uint8Array>
  /** Two transactions, of which the second is valid only after the first. */
  dependentTxs?(): MaybePromise<[Uint8Array, Uint8Array]>
  /** Two transactions that are each valid on the genesis, but not together. */
  conflictingTxs?(): MaybePromise<[Uint8Array, Uint8Array]>
  /** A parent, its child, and a transaction that conflicts with the parent and pays enough to replace both. */
  replacementTxs?(): MaybePromise<[Uint8Array, Uint8Array, Uint8Array]>
  /** What the pool's `getFee` must return for one of the fixture's valid transactions. */
  getTxFee?(tx: Uint8Array): MaybePromise<TxFee>
  /** The key, as `getSpender` takes it, that both of `conflictingTxs` spend. */
  getConflictKey?(tx: Uint8Array): MaybePromise<Uint8Array>
  /** Returns an invalid copy with the same hash, for a chain whose block hash omits some bytes. */
  mutatedBlock?(block: Uint8Array): MaybePromise<Uint8Array>
  /** Returns a block that fails only when it is applied, such as one that overspends. */
  unappliableBlock?(order: BlockOrder): MaybePromise<Uint8Array>
  /** Returns a block whose header alone shows it to be invalid, such as by its difficulty or time. */
  invalidHeaderBlock?(order: BlockOrder): MaybePromise<Uint8Array>
  /**
   * How long one check may take, once the ports are open.
   *
   * @default 10000
   */
  timeoutMs?: number
}

/** The suite's interface to a pool without a chain. The rules that need blocks are skipped. */
export interface PoolFixture extends Omit<
  ConformanceFixture,
  'open' | 'block' | 'invalidBlock' | 'mutatedBlock' | 'unappliableBlock' | 'invalidHeaderBlock'
> {
  /** Returns a new, empty pool. It is called once for each check. */
  open(): MaybePromise<{ chain?: undefined; mempool: Mempool; close?(): MaybePromise<void> }>
}
