import type { Emits, Peers, ProtocolComponents, SnapshotInfo } from '@chainmesh/core'
import type { Intake } from '@chainmesh/intake'

export interface SnapshotSyncInit {
  /**
   * The id of the snapshot to start from, as bytes or hex. The node imports no block until it has restored it, unless
   * its head is already there.
   */
  id?: Uint8Array | string | undefined
  /**
   * The limit on bytes that are requested or waiting for the disk. At least one chunk is always allowed.
   *
   * @default 16 MiB
   */
  maxBufferBytes?: number
  /**
   * The largest snapshot that is downloaded without `id`.
   *
   * @default 16 GiB
   */
  maxSnapshotBytes?: number
  /**
   * How long a peer may send less than 1 KiB before its request times out.
   *
   * @default 10000
   */
  timeoutMs?: number
  /**
   * The rate limit for serving one peer. Above it, responses are delayed.
   *
   * @default 64 MiB
   */
  maxServeBytesPerSecond?: number
}

/** Plain data, which is safe to print. */
export interface SnapshotProgress {
  phase: 'searching' | 'downloading' | 'importing'
  /** In hex. Absent while the node searches without a pinned id. */
  id?: string
  /** Absent until a manifest is known. */
  height?: number
  /** The bytes of the chunks that are stored. */
  bytes: number
  /** 0 until a manifest is known. */
  totalBytes: number
  /** What the node is doing or waiting for, for people. */
  reason: string
}

export interface SnapshotSyncEvents {
  /** Emitted when the phase or the cause of a wait changes, and up to four times per second during a download. */
  progress: [progress: SnapshotProgress]
  /** Emitted when a snapshot has become the node's state. */
  restored: [snapshot: SnapshotInfo]
  /** The chain's `snapshots` port threw, and is retried; or its rules rejected the pinned snapshot. */
  failure: [error: Error]
}

export interface SnapshotSync extends Emits<SnapshotSyncEvents> {
  /** Undefined unless the node is searching for a snapshot or restoring one. */
  readonly progress: SnapshotProgress | undefined
}

export interface SnapshotSyncComponents extends ProtocolComponents {
  /** A replacement for the node manager may lack `setPeerSearch`. */
  nodeManager: Peers & { setPeerSearch?(isSearching: boolean): void }
  intake: Intake
}
