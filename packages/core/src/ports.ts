/**
 * The two ports, `Mempool` and `Chain`, through which a chain supplies its rules and storage.
 *
 * They take batches, so that one await, commit or worker round trip serves many items. Arguments may be views of a
 * larger frame: copy any that you retain. An exception is a local failure, and penalises no peer. Bytes that do not
 * decode get an `invalid` verdict, not an exception.
 */
import type { Emits } from './events.js'
import type { ChainSnapshots } from './snapshot-port.js'
import type { Verdict } from './verdict.js'

export type MaybePromise<T> = T | Promise<T>

export interface AddedTx {
  id: Uint8Array
  tx: Uint8Array
  /** The dependency keys that it provides, for which an `early` transaction may be waiting. */
  provides?: readonly Uint8Array[]
}

export interface RemovedTx {
  id: Uint8Array
  cause: 'confirmed' | 'replaced' | 'evicted' | 'obsolete'
  /**
   * Whether it was dropped for its age, so that it must not be fetched again. If absent, mempool sync infers this from
   * the events around the removal.
   */
  expired?: boolean
  /**
   * The id of the pooled or confirmed transaction that conflicts with this one, or with one of its ancestors. What that
   * transaction spends is not free again.
   */
  replacedBy?: Uint8Array
}

/** What a transaction pays, and the size by which its fee rate is computed. */
export interface TxFee {
  fee: bigint | number
  size: number
}

export interface MempoolEvents {
  /** Emitted for each transaction that may now be forwarded. Emit it before `add` returns the verdict. */
  added: [txs: AddedTx[]]
  removed: [txs: RemovedTx[]]
}

/** The unconfirmed transactions. */
export interface Mempool extends Emits<MempoolEvents> {
  /** Returns a hash of all bytes, including signatures, of at least 8 bytes. It must not throw on malformed input. */
  id(tx: Uint8Array): Uint8Array
  /** Validates `txs` in order, and returns one verdict for each. `ids`, if given, avoids hashing them again. */
  add(txs: Uint8Array[], ids?: Uint8Array[]): MaybePromise<Verdict[]>
  get(ids: Uint8Array[]): MaybePromise<Array<Uint8Array | undefined>>
  ids(): Iterable<Uint8Array>
  readonly size: number
  /**
   * While the pool is full, the priority that a new transaction must exceed; otherwise `undefined`. Peers whose pools
   * have `getPriority` then send nothing at or below it. All nodes must compute priorities alike.
   */
  getMinPriority?(): number | undefined
  /** The priority, such as the fee, of the pooled transaction with this `id`. */
  getPriority?(id: Uint8Array): number | undefined
  /** The fee of a pooled transaction, or, during a `head` event, of a transaction in its `connected` blocks. */
  getFee?(id: Uint8Array): TxFee | undefined
  /**
   * Reports the dependency keys that no `added` or `head` event lists, such as those of a transaction first seen in a
   * block. Returns a function that unsubscribes.
   */
  subscribeProvided?(listener: (keys: Uint8Array[]) => void): () => void
}

export interface BlockLink {
  hash: Uint8Array
  parent: Uint8Array
}

/** The tip of a node's best branch, and the range of blocks that the node stores. The genesis is at height 0. */
export interface Head {
  height: number
  hash: Uint8Array
  /** The cumulative weight of the branch. Fork choice selects the highest. */
  weight: bigint
  /** No reorganisation disconnects the block at this height. */
  finalized: number
  /** The lowest height that `read` still serves. */
  lowest: number
}

/** A block that was connected to or disconnected from the best branch. */
export interface ChainBlock extends BlockLink {
  height: number
  block: Uint8Array
  txs: readonly Uint8Array[]
  /** The ids of `txs`, if the chain has already computed them. */
  txIds?: readonly Uint8Array[]
}

export interface HeadChange {
  head: Head
  /** In descending order of height. */
  disconnected: ChainBlock[]
  /** In ascending order of height. */
  connected: ChainBlock[]
  /** The dependency keys that the change provides to `early` items. The hashes of `connected` need not be listed. */
  provides?: readonly Uint8Array[]
}

export interface ChainEvents {
  head: [change: HeadChange]
}

/** Block storage and fork choice. */
export interface Chain extends Emits<ChainEvents>, ForwardingRules {
  /** The hash of the genesis. */
  readonly network: Uint8Array
  status(): Head
  /** Returns the hash and parent hash of `block`, or `undefined` if it does not decode. */
  link(block: Uint8Array): BlockLink | undefined
  /** Returns the hash of the best branch's block at `height`. */
  hashAt(height: number): MaybePromise<Uint8Array | undefined>
  /** Returns the block with `hash`, from any branch. */
  get(hash: Uint8Array): MaybePromise<Uint8Array | undefined>
  /**
   * Returns up to `count` blocks of the best branch, within `maxBytes`, but at least one if height `from` is stored.
   */
  read(from: number, count: number, maxBytes: number): MaybePromise<Uint8Array[]>
  /**
   * Validates and stores `blocks` in order, and emits `head` before it resolves. A block with an unknown parent is
   * `early`, and needs the parent's hash. The verdicts may stop after the first that is not `accepted`, `known` or
   * `stored`. `links`, if given, avoids hashing the blocks again. Once `signal` has aborted, they may stop anywhere.
   */
  import(blocks: Uint8Array[], links?: BlockLink[], options?: { signal?: AbortSignal }): Promise<Verdict[]>
  /** If set, a block is relayed as its shell and the short ids of its transactions. */
  readonly compact?: CompactRules | undefined
  /**
   * Finds the best branch's block that contains the transaction with this pool `id`. It lets `tx_status` report
   * `confirmed`, and `tx` lets `tx_get` answer without reading the block.
   */
  findTx?(id: Uint8Array): MaybePromise<{ block: Uint8Array; height: number; tx?: Uint8Array } | undefined>
  /** Returns the height of `hash` on the best branch. It lets `block_get` report the height for a hash. */
  heightOf?(hash: Uint8Array): MaybePromise<number | undefined>
  /**
   * Returns a block that was once on the best branch, and that `get` no longer has. It lets `chain_changes` undo that
   * block for an indexer that was stopped meanwhile.
   */
  getDisconnected?(hash: Uint8Array): MaybePromise<Uint8Array | undefined>
  /** If set, sync proves a branch's weight from its headers before it fetches any of its blocks. */
  readonly headers?: ChainHeaders | undefined
  /**
   * A cumulative weight that the network's best branch is known to have. Sync fetches no lighter branch, and a node
   * whose head is lighter is never in sync.
   */
  readonly minimumWeight?: bigint | undefined
  /** If set, the node serves snapshots of its state, and can start from one. */
  readonly snapshots?: ChainSnapshots | undefined
}

/** The headers of a chain's blocks. A header determines its block's hash, parent and weight. */
export interface ChainHeaders {
  /** Returns the header of `block`, or `undefined` if it does not decode. */
  getHeader(block: Uint8Array): Uint8Array | undefined
  /** Returns what `Chain.link` returns for the header's block, or `undefined` if `header` does not decode. */
  link(header: Uint8Array): BlockLink | undefined
  /** Like `Chain.read`, for headers. Without it, a node reads whole blocks to serve their headers. */
  read?(from: number, count: number, maxBytes: number): MaybePromise<Uint8Array[]>
  /** Starts a branch at the stored block `hash`, on any branch. Returns `undefined` if that block is not stored. */
  openBranch(hash: Uint8Array): MaybePromise<HeaderBranch | undefined>
}

/** Validates a branch of any length from its headers, in bounded memory. It stores nothing, and needs no closing. */
export interface HeaderBranch {
  /** The last valid header, or at first the block at which the branch was opened. */
  readonly tip: Pick<Head, 'height' | 'hash' | 'weight'>
  /**
   * Checks `headers` in order against their ancestors, and advances `tip`. Returns nothing if all pass, or else the
   * verdict on the first that fails: `invalid`, `refused` or `obsolete`, or `early` if its parent is not `tip` or if
   * the block at which the branch was opened is no longer stored. `links`, if given, avoids hashing the headers again.
   */
  extend(headers: Uint8Array[], links?: BlockLink[]): MaybePromise<Verdict | undefined>
}

/** Optional rules that let a node forward a block before it has executed it. */
export interface ForwardingRules {
  /**
   * A cheap check before execution. Returns nothing if `block` is costly to forge, as by its proof of work or signature,
   * and that proof covers all its bytes. The block is then forwarded at once, and if it fails execution no peer is
   * penalised. `invalid` rejects it and penalises its sender; after any other verdict it is forwarded once accepted.
   */
  precheckBlock?(block: Uint8Array): MaybePromise<Verdict | undefined>
  /**
   * Called once for a large block that this node publishes. Returns up to 4 KiB that authenticate `manifestId`, such as
   * the slot and the producer's signature, or nothing to send the block unsigned.
   */
  signManifest?(block: Uint8Array, manifestId: Uint8Array): MaybePromise<Uint8Array | undefined>
  /**
   * Returns nothing if `signature` authenticates `manifestId`. Each chunk of the block is then forwarded as it arrives.
   * After a verdict no chunk is requested, and `invalid` penalises the sender. Use `refused` or `obsolete` to take only
   * one or two manifests for each slot.
   */
  verifyManifest?(manifestId: Uint8Array, signature: Uint8Array): MaybePromise<Verdict | undefined>
}

export interface BlockParts {
  /** The block without its transactions. */
  shell: Uint8Array
  txs: readonly Uint8Array[]
  /** The pool's ids for `txs`. If given, they avoid hashing again. */
  txIds?: readonly Uint8Array[] | undefined
}

/** Converts between a block and its `BlockParts`. */
export interface CompactRules {
  /** Called for accepted or prechecked blocks only. If it returns `undefined`, the full block is relayed. */
  split(block: Uint8Array): BlockParts | undefined
  /**
   * The exact inverse of `split`. The arguments come from a peer; if they form no block, return `undefined` or throw.
   */
  join(shell: Uint8Array, txs: readonly Uint8Array[]): Uint8Array | undefined
}
