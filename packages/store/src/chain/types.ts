import type { EventEmitter } from 'node:events'
import type {
  BlockLink,
  Chain,
  ChainBlock,
  ChainEvents,
  ForwardingRules,
  Invalid,
  MaybePromise,
  Refused,
  SnapshotInfo
} from '@chainmesh/core'
import type { SnapshotRules, StoreSnapshots } from '../snapshot/types.js'
import type { ConfirmedState, StateWriter } from '../state.js'
import type { Verifier, VerifierModule } from '../verify/types.js'

/** A block that is about to be connected to the best branch. */
export interface AppliedBlock extends ChainBlock {
  /** In the order of `txs`. */
  txIds: readonly Uint8Array[]
  /** The parent's bytes. The genesis has none. */
  readonly parentBlock: Uint8Array | undefined
  /** What `verifyTx` returned for each of `txs`. */
  readonly verified: readonly unknown[]
  /** The hash of this block's ancestor at `height`, up to 256 blocks below it. */
  hashAt(height: number): Uint8Array | undefined
}

type ApplyResult = MaybePromise<Invalid | Refused | undefined | void>

/**
 * State that the chain keeps outside the store. The store makes one call at a time, and each must change that state
 * atomically, together with the hash that `getHead` returns. An exception is a local failure.
 */
export interface ExternalState {
  /** The hash of the last connected block, or `undefined` before the genesis. */
  getHead(): MaybePromise<Uint8Array | undefined>
  /** Executes a child of the last connected block. With a verdict it must change nothing. */
  connect(block: AppliedBlock): ApplyResult
  /** Reverts the last connected block. */
  disconnect(block: ChainBlock): MaybePromise<unknown>
}

/** The position of a header that is being checked. */
export interface HeaderContext {
  /** At least 1: the genesis is trusted. */
  height: number
  /** The header of the ancestor at `height`, on the checked header's own branch, up to 4,096 blocks below it. */
  getHeader(this: void, height: number): Uint8Array
}

/** A block that the best branch must contain. */
export interface ChainCheckpoint {
  height: number
  hash: Uint8Array
}

/** Converts between a block and its shell, which is the block without its transactions. */
export interface ShellRules {
  /** `txs` is the result of the `txs` rule. If this returns `undefined`, the full block is relayed. */
  shell(block: Uint8Array, txs: readonly Uint8Array[]): Uint8Array | undefined
  /**
   * The exact inverse of `shell`. Its arguments come from a peer: return `undefined` or throw if they are malformed.
   */
  join(shell: Uint8Array, txs: readonly Uint8Array[]): Uint8Array | undefined
}

/**
 * The chain-specific rules. If `link` or `txs` throws, the block is `invalid`. Only `apply`, `externalState` and the
 * `ForwardingRules` may return a promise. The chain exposes the last to the relay, and `import` does not call them.
 */
export interface ChainRules extends ForwardingRules, SnapshotRules {
  /**
   * Hashes are 1 to 64 bytes long. By default the hash is the SHA-256 of the block, whose first 32 bytes are the
   * parent's hash.
   */
  link?(block: Uint8Array): BlockLink | undefined
  /**
   * A block's transactions, or `undefined` if it does not decode. By default it has none. Views of `block` make
   * `findTx` faster than copies do.
   */
  txs?(block: Uint8Array): Uint8Array[] | undefined
  /** A hash of every byte, signatures included, 8 to 64 bytes long. It must not throw. By default, SHA-256. */
  txId?(tx: Uint8Array): Uint8Array
  /**
   * With this, a block is relayed as its shell and the short ids of its transactions. `TRAILING_TXS` fits many formats.
   */
  compact?: ShellRules
  /** The weight that a verified block adds to its branch, at least 1. By default 1, so that the longest branch wins. */
  weight?(block: Uint8Array, height: number): bigint
  /**
   * A block's header, or `undefined` if it does not decode. `link` and `weight` must give the same for it as for its
   * block. With this and `checkHeader`, sync proves a branch's weight before it fetches any block.
   */
  header?(block: Uint8Array): Uint8Array | undefined
  /**
   * Checks all that a header proves, such as its work, difficulty and time, before its block is fetched or stored. Use
   * `refused` for a header that may pass later. An exception is a local failure. With `verifyBlock`, it is the default
   * `precheckBlock`.
   */
  checkHeader?(header: Uint8Array, context: HeaderContext): Invalid | Refused | undefined | void
  /** The stateless checks, inline or on worker threads. The genesis is trusted, and skips them. */
  verify?: Verifier | VerifierModule
  /**
   * Validates a verified block against its parent's state, and writes the new state. It runs in order from the genesis,
   * and again whenever a reorganisation reconnects the block, so it must change nothing but `state`. Its writes are
   * committed with the block, and are discarded if it returns a verdict or throws. An exception is a local failure.
   * If it returns a promise, `state` can be used until that settles.
   */
  apply?(block: AppliedBlock, state: StateWriter): ApplyResult
  /** It follows the best branch, after `apply` if there is one, and is brought back in step after a crash. */
  externalState?: ExternalState
}

export interface RulesFromGenesis {
  (genesis: Uint8Array): ChainRules
  /**
   * Shadows `Function.prototype.apply`, which would prevent TypeScript from inferring the parameters of the `apply`
   * rule.
   */
  apply?: object
}

export interface ChainInit {
  /** Created if it is missing. One process may have it open at a time. */
  directory: string
  /** Required for a new directory. An existing directory with a different genesis is rejected. */
  genesis?: Uint8Array
  /** The expected hash of the genesis. An existing directory with a different one is rejected. */
  network?: Uint8Array
  /** The rules, or a function that creates them from the given or stored genesis. */
  rules?: ChainRules | RulesFromGenesis
  /**
   * A block is final once it has this many descendants on the best branch. By default only `finalize` finalizes blocks.
   */
  finalityDepth?: number
  /**
   * A cumulative weight that the network's best branch is known to have. Sync fetches no lighter branch, and below it
   * the node is not in sync and `finalityDepth` finalizes nothing.
   */
  minimumWeight?: bigint
  /**
   * Any other block at one of these heights is `invalid`. A checkpoint is final once the head reaches it, and below the
   * last one `finalityDepth` finalizes nothing.
   */
  checkpoints?: readonly ChainCheckpoint[]
  /** A snapshot is taken at each multiple of this height, once it is final. By default, or with 0, none is. */
  snapshotInterval?: number
  /** For a chain that never finalizes: a snapshot is also due once its block has this many descendants. */
  snapshotDepth?: number
  /** How many snapshots are kept, highest first. @default 2 */
  retainSnapshots?: number
  /** Called for each snapshot that this node has taken. */
  onSnapshot?(snapshot: SnapshotInfo): unknown
  /** Older blocks are deleted, once they are final and below every kept snapshot. By default none is. */
  retainBlocks?: number
  /**
   * How many pruned transactions the pool still knows as confirmed. Give 0 if your rules reject a replay, as by nonces.
   *
   * @default 1,000,000, which take 6 MB of disk and about 40 MB of memory
   */
  maxPrunedTxIds?: number
  /** The disk space for side branches. Beyond it, the least recently extended branches are evicted. */
  maxSideBytes?: number
  /** The maximum number of side blocks. */
  maxSideBlocks?: number
  /**
   * The approximate memory limit of a reorganisation. A larger one is split into several commits, with a `head` event
   * for each.
   */
  maxReorgBytes?: number
  /**
   * Receives errors that cannot reject a call, such as a listener's exception, and errors that need an operator, such
   * as damage.
   */
  onError?(error: Error): unknown
}

/** The codes of the `ChainmeshError`s that `openChain` throws. */
export type OpenChainErrorCode =
  | 'NO_GENESIS'
  | 'BAD_GENESIS'
  | 'FOREIGN_NETWORK'
  | 'NEWER_FORMAT'
  | 'DIRECTORY_LOCKED'
  | 'BAD_DIRECTORY'
  | 'BAD_OPTION'
  | 'BAD_RULES'
  | 'CHECKPOINT_MISMATCH'
  | 'STATE_MISMATCH'
  | 'STORE_DAMAGED'
  | 'STORE_FAILED'

export interface VerifyChainInit extends Pick<ChainInit, 'network' | 'rules'> {
  /** The directory of a chain that is not open. */
  directory: string
  /** Called after each batch of blocks, with the highest `height` that has passed. */
  onProgress?(progress: { height: number; headHeight: number }): void
  signal?: AbortSignal
}

export type VerifyChainResult =
  /** The head. `txCount` is the number of distinct transactions on the best branch. */
  | {
      ok: true
      height: number
      hash: Uint8Array
      weight: bigint
      finalized: number
      txCount: number
      /** Set if the chain is pruned: the first block above the genesis that was checked. */
      lowest?: number
      /** On a pruned chain, the height of the snapshot from which the state was replayed. Absent if it was not checked. */
      replayedFrom?: number
    }
  /** `height` is the first invalid height, or `undefined` if the failure has none, as for a truncated file. */
  | { ok: false; height: number | undefined; reason: string }

export interface ConfirmedTx {
  tx: Uint8Array
  /** The hash of the block that contains the transaction. */
  block: Uint8Array
  height: number
  /** The transaction's index in that block. */
  index: number
}

/**
 * A `Chain` on disk. Every read is synchronous, and consistent with `status()`. Reading a damaged block throws
 * `STORE_DAMAGED`.
 */
export interface StoreChain extends Omit<Chain, 'on' | 'off'>, EventEmitter<ChainEvents> {
  readonly genesis: Uint8Array
  readonly state: ConfirmedState
  /** Absent with `externalState`. */
  readonly snapshots: StoreSnapshots | undefined
  hashAt(height: number): Uint8Array | undefined
  get(hash: Uint8Array): Uint8Array | undefined
  read(from: number, count: number, maxBytes: number): Uint8Array[]
  /** The height of a block of the best branch. */
  heightOf(hash: Uint8Array): number | undefined
  /** One of the latest 256 MiB of blocks that were on the best branch, and have been dropped from a side branch. */
  getDisconnected(hash: Uint8Array): Uint8Array | undefined
  /** Finds a transaction on the best branch. */
  findTx(id: Uint8Array): ConfirmedTx | undefined
  /** Makes a block of the best branch final. Rejects with `NOT_ON_BEST_BRANCH` for any other. */
  finalize(hash: Uint8Array): Promise<void>
  /**
   * Makes a stored block the head, whatever its weight. Until the next call, no import disconnects it. Rejects with
   * `NOT_FOUND`, `CONFLICTS_WITH_FINALITY`, `INVALIDATED`, or `BLOCK_REJECTED` if the rules reject a block on the way.
   */
  setHead(hash: Uint8Array): Promise<void>
  /**
   * Excludes a block, stored or not, and its descendants, and moves to the heaviest remaining branch. Rejects with
   * `CONFLICTS_WITH_FINALITY` for a final block.
   */
  invalidate(hash: Uint8Array): Promise<void>
  /** Undoes each `invalidate` or `setHead` that excludes this block, and moves to the heaviest branch. */
  reconsider(hash: Uint8Array): Promise<void>
  /**
   * Resolves once all imported blocks would survive a power failure. They survive a process crash as soon as `import`
   * resolves.
   */
  flush(): Promise<void>
  /** Waits for pending imports, then unlocks the directory and stops the worker threads. */
  close(): Promise<void>
}
