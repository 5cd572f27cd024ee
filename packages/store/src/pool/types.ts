import type { EventEmitter } from 'node:events'
import type {
  Chain,
  Clock,
  Early,
  Invalid,
  MaybePromise,
  Mempool,
  MempoolEvents,
  Rejection,
  TxFee,
  Verdict
} from '@chainmesh/core'
import type { StateReader } from '../state.js'
import type { VerifiedValue } from '../verify/types.js'

/** The pool's metadata for a transaction. Only `fee`, `size` and `priority` may depend on more than its bytes. */
export interface TxTerms {
  /**
   * What the transaction pays. With it, the pool ranks by the fee rate of a transaction with its unconfirmed ancestors,
   * and ignores `priority`. Give it for every valid transaction, or for none.
   */
  fee?: number | bigint | undefined
  /**
   * What `fee` pays for, such as a virtual size or gas.
   * @default the byte length
   */
  size?: number | undefined
  /**
   * Without `fee`, it decides replacement, eviction and the order of `select`. Among equals the oldest ranks first.
   * @default 0
   */
  priority?: number | bigint
  /** Conflict keys, such as outpoints. A transaction replaces those that share one, if it pays enough. */
  spends?: readonly Uint8Array[]
  /**
   * Keys, such as its outputs, by which `PoolReader.provider` finds it and for which an `early` transaction may wait.
   */
  provides?: readonly Uint8Array[]
  /**
   * On an account chain: the paying account, the nonce and the total cost. The pool keeps each account's transactions
   * in nonce order, with no gap and within its confirmed balance. Two with the same nonce conflict. Requires
   * `PoolRules.account`.
   */
  sender?: { account: Uint8Array; nonce: bigint; cost?: bigint }
  /**
   * The recipients and amounts. The pool only sums these, as `PendingAccount.credited`: they cannot be spent until
   * confirmed.
   */
  credits?: ReadonlyArray<{ account: Uint8Array; amount: bigint }>
}

export interface ConfirmedAccount {
  /** The nonce that the account's next transaction must carry. */
  nonce: bigint
  /** @default 0n */
  balance?: bigint
}

/** An account's state after all pooled transactions are confirmed. */
export interface PendingAccount {
  /** The next free nonce. */
  nonce: bigint
  /** The confirmed balance, less `spent`, plus `credited`. */
  balance: bigint
  spent: bigint
  credited: bigint
}

/** Read access to the pool. Each method takes constant time. */
export interface PoolReader<Account = PendingAccount> {
  /** The pooled transaction that provides a key. One that a rule finds becomes a parent of the one being validated. */
  provider(key: Uint8Array): Uint8Array | undefined
  /** The pooled transaction whose `spends` has a key. */
  getSpender(key: Uint8Array): Uint8Array | undefined
  /** Outside the store, it knows only the most recent confirmations. */
  isConfirmed(id: Uint8Array): boolean
  pending(account: Uint8Array): Account
}

/** The state, as a rule sees it. */
export interface RuleState extends StateReader {
  /**
   * Declares that the rule's result depends on `key`. Outside the store, a rule runs again at every head, unless it
   * calls this: then it runs when `HeadChange.provides` has one of its keys.
   */
  watch(key: Uint8Array): void
}

type CheckResult = Early | Rejection | undefined | void

/** These rules are called only for transactions that passed `verifyTx`. `verified` is the value that it returned. */
export interface PoolRules {
  /**
   * If it throws or returns `undefined`, the transaction is `invalid`. It is also called for a connected block's
   * transactions that were not pooled: on the store, with the state before that block, and with the block's earlier
   * transactions as the providers.
   */
  describe?(
    tx: Uint8Array,
    id: Uint8Array,
    state: RuleState,
    pool: PoolReader,
    verified: unknown
  ): TxTerms | Early | Rejection | undefined
  /** Reads an account from the confirmed state. It runs again when a key that it read changes. */
  account?(account: Uint8Array, state: RuleState): ConfirmedAccount
  /**
   * Further validation, such as a minimum fee, or that inputs exist. Return `undefined` to accept. It runs again, after
   * `describe`, when a state key that either read changes or a parent is confirmed, so leave nonces and balances to
   * `account`, which runs once for a whole queue. An `early` verdict may name keys of `TxTerms.provides`, and state keys.
   */
  check?(tx: Uint8Array, state: RuleState, pool: PoolReader, verified: unknown): CheckResult
}

type AsyncPoolReader = PoolReader<MaybePromise<PendingAccount>>

/** A rejected promise is a local failure. On the store, `txId` and `verifyTx` are the chain's. */
export interface AsyncPoolRules {
  /** A hash of every byte, 8 to 64 bytes long. It must not throw. By default, SHA-256. */
  txId?(tx: Uint8Array): Uint8Array
  /** The checks that depend only on the bytes, such as a signature's. They do not run again at a new head. */
  verifyTx?(tx: Uint8Array): MaybePromise<Invalid | VerifiedValue | undefined | void>
  describe?(
    tx: Uint8Array,
    id: Uint8Array,
    state: RuleState,
    pool: AsyncPoolReader,
    verified: unknown
  ): MaybePromise<TxTerms | Early | Rejection | undefined>
  account?(account: Uint8Array, state: RuleState): MaybePromise<ConfirmedAccount>
  check?(tx: Uint8Array, state: RuleState, pool: AsyncPoolReader, verified: unknown): MaybePromise<CheckResult>
}

/** The policy for transactions that have a `fee`. Each count is at most 1,000. */
export interface FeeLimits {
  /**
   * The most pooled transactions that one may depend on, itself included.
   * @default 100
   */
  maxAncestors: number
  /**
   * The most pooled transactions that may depend on one, itself included.
   * @default 100
   */
  maxDescendants: number
  /**
   * The most transactions that one replacement may remove.
   * @default 200
   */
  maxReplacedTxs: number
  /**
   * What a replacement pays for each unit of its `size`, above the fees of all that it removes.
   * @default 1
   */
  incrementalFeeRate: number
}

export interface MempoolInit<Rules = PoolRules> extends Partial<FeeLimits> {
  /**
   * The pool follows this chain's head. A chain from `openChain` also shares its state, its `txId`, its `verifyTx` and
   * its cache of verified transactions. Without a chain, call `confirm`.
   */
  chain?: Chain | undefined
  /** Outside the store, what the rules read with `state.get`. */
  state?: StateReader
  rules?: Rules
  /** Counts each transaction's bytes and its index overhead. */
  maxBytes?: number
  /**
   * The time to live. An older transaction is removed with its dependants, as `evicted` with `expired` set. `Infinity`
   * disables it.
   *
   * @default 24 hours
   */
  ttlMs?: number
  /** The time source of `ttlMs`, for simulations. */
  clock?: Clock
  /** Receives the errors of listeners, and of rules that throw on a new head. By default, the store's or `console.error`. */
  onError?(error: Error): unknown
}

export interface SelectLimits {
  /** The total byte length of the selected transactions. */
  maxBytes?: number
  /** The total of their `size` terms. */
  maxSize?: number
  maxCount?: number
}

/** An in-memory `Mempool`. With synchronous rules on the store, it is updated before `head`. It does not need to be closed. */
export interface StoreMempool<Account = PendingAccount>
  extends Omit<Mempool, 'on' | 'off'>, EventEmitter<MempoolEvents>, PoolReader<Account> {
  /** The size that counts against `maxBytes`. */
  readonly bytes: number
  /** Calls take effect in the order in which they were made. */
  add(txs: Uint8Array[], ids?: Uint8Array[]): Promise<Verdict[]>
  /** Runs `verifyTx` alone, and pools nothing. On the store, a transaction that passes is not verified again by `add`. */
  verify(txs: Uint8Array[], ids?: Uint8Array[]): Promise<Array<Invalid | undefined>>
  get(ids: Uint8Array[]): Array<Uint8Array | undefined>
  has(id: Uint8Array): boolean
  getMinPriority(): number | undefined
  /** With `fee`, its fee rate, or that of a descendant with its ancestors if higher. */
  getPriority(id: Uint8Array): number | undefined
  getFee(id: Uint8Array): TxFee | undefined
  /**
   * What `verifyTx` returned for `tx`, such as one from `select`. With an asynchronous `verifyTx` it may be a promise.
   */
  getVerified(tx: Uint8Array): unknown
  /** The pooled transaction of `account` that has `nonce`. */
  getByNonce(account: Uint8Array, nonce: bigint): Uint8Array | undefined
  /**
   * The transactions for a block on the present head: by rank and then oldest first, each after its parents and its
   * sender's earlier nonces.
   */
  select(limits?: SelectLimits): Uint8Array[]
  /**
   * For a pool without a chain: removes these transactions as `confirmed`, and remembers their ids, pooled or not. It
   * counts as a head change that provides `changedKeys`, and resolves as `waitForUpdates` does.
   */
  confirm(ids: Iterable<Uint8Array>, changedKeys?: readonly Uint8Array[]): Promise<void>
  /** Resolves once the rules have run for every head so far. Outside the store or with asynchronous rules, await it before `select`. */
  waitForUpdates(): Promise<void>
}
