import type { FinalityConflict } from './schedule/actions.js'
import type { Emits, MaybePromise, Peers, ProtocolComponents } from '@chainmesh/core'
import type { Intake } from '@chainmesh/intake'
import type { AbortOptions } from '@libp2p/interface'

export interface BlockSyncInit {
  /**
   * The limit on bytes downloaded and not yet imported. A larger block is buffered alone.
   *
   * @default 64 MiB
   */
  maxBufferBytes?: number
  /**
   * The largest block that can be fetched or served. Intake's limit applies too, so this can only lower it.
   *
   * @default intake's `maxBlockBytes`, and 16 MiB for `genesisFetcher`
   */
  maxBlockBytes?: number
  /**
   * How long a peer may send less than 1 KiB before its request times out. It doubles on each timeout.
   *
   * @default 5000
   */
  timeoutMs?: number
  /**
   * How long the relay has to deliver newly announced blocks before block sync downloads them.
   *
   * @default 1000
   */
  relayGraceMs?: number
  /**
   * The rate limit for serving one peer. Above it, requests get `BUSY`.
   *
   * @default 256 MiB
   */
  maxServeBytesPerSecond?: number
  /**
   * How far above the local height a branch must have outweighed the head and reached `chain.minimumWeight`. It ends an
   * endless stream of headers.
   *
   * @default 32,000,000, which is a year of one block a second
   */
  maxProofHeaders?: number
}

export interface SyncProgress {
  syncing: boolean
  /** The height of the local head. */
  height: number
  /** The claimed height that is being synced to, or the local height if there is none. */
  target: number
  /** The import rate over the last three seconds. */
  blocksPerSecond: number
  bytesPerSecond: number
  /** The number of peers with requests in flight. */
  peers: number
  /** The bytes downloaded and not yet imported. */
  bufferedBytes: number
}

export interface BlockSyncEvents {
  /** Emitted when `syncing` becomes true. */
  syncing: [progress: SyncProgress]
  /** Emitted four times per second while `syncing` is true. */
  progress: [progress: SyncProgress]
  /** Emitted when `syncing` becomes false. */
  synced: [progress: SyncProgress]
  /** Emitted once for each peer that supplies a longer branch which forks below the finalized height. */
  conflict: [conflict: FinalityConflict]
}

export interface BlockSync extends Emits<BlockSyncEvents> {
  /**
   * Whether the local head appears stale, so that a proposer should wait. Unless blocks confirm them, claims count only if most peers make them, and only briefly.
   */
  readonly syncing: boolean
  progress(): SyncProgress
  /**
   * Returns the block with `hash`, on any branch: the local one, or else a peer's, which is not imported. A peer's copy
   * has that hash, and `chain.precheckBlock` has not found it invalid. Rejects with the signal's reason, with an error
   * that `accept` throws, or with the code `TIMEOUT`, `STOPPED`, `BUSY`, `BAD_OPTION` or `PORT_FAILURE`.
   */
  fetchBlock(hash: Uint8Array, options?: FetchBlockOptions): Promise<Uint8Array>
}

export interface FetchBlockOptions {
  signal?: AbortSignal | undefined
  /** The peer to ask first, such as the one that named the hash. */
  peer?: string | undefined
  /** @default 30000 */
  timeoutMs?: number | undefined
  /**
   * Checks what the hash does not cover. After `false`, the fetch continues with the other peers, and none is penalised.
   * `peer` is undefined for the local copy.
   */
  accept?: ((block: Uint8Array, peer: string | undefined) => MaybePromise<boolean>) | undefined
}

export interface BlockSyncComponents extends ProtocolComponents {
  /** A replacement for the node manager may lack `announceHead`. */
  nodeManager: Peers & { announceHead?(): void }
  intake: Intake
}

export type GenesisFetcherInit = Pick<BlockSyncInit, 'maxBlockBytes'>

export type GenesisCheck = (block: Uint8Array) => MaybePromise<boolean>

export interface GenesisFetcher {
  /**
   * Requests the genesis from peers as they join, until `accept` returns true for one. Rejects with the signal's
   * reason, with an error that `accept` throws, or with the code `STOPPED` or `TOO_LARGE`.
   */
  fetch(accept: GenesisCheck, options?: AbortOptions): Promise<Uint8Array>
}
