import type { PoolIndex } from './pool-index.js'
import type { Mempool, Peers, ProtocolComponents } from '@chainmesh/core'
import type { PortGate } from '@chainmesh/core/internal'
import type { PoolIntake } from '@chainmesh/intake'

export interface MempoolSyncInit {
  /** The message type, as given to its `intake`. The protocol's id is then `/<prefix>/mempool-sync/<name>/1.0.0`. */
  name?: string
  /**
   * The minimum interval between two digests to one peer, and between two rounds with it.
   *
   * @default 2000
   */
  intervalMs?: number
  /**
   * How long a new transaction is left to relay before it is included in digests. Nodes with different values exchange
   * more bytes.
   *
   * @default 3000
   */
  settleMs?: number
  /**
   * The rate limit, per peer, on the bytes of rounds that add nothing to the pool. The burst is 16 times this.
   *
   * @default 256 KiB
   */
  maxWastedBytesPerSecond?: number
}

/** Totals for the rounds that this node initiated. */
export interface MempoolSyncCounts {
  /** The rounds that have ended, with any outcome. */
  rounds: number
  /** The bytes of queries and replies, excluding transactions. */
  overheadBytes: number
  fetched: number
  /** The fetched transactions that the pool accepted immediately. */
  accepted: number
}

export interface MempoolSync {
  readonly counts: Readonly<MempoolSyncCounts>
}

export interface MempoolSyncComponents extends ProtocolComponents {
  /** The intake of the service's message type may have any key. */
  intake?: PoolIntake
}

export type MempoolSyncSettings = Required<Omit<MempoolSyncInit, 'name'>>

/** The state that the components of a running service share. */
export interface MempoolSyncContext {
  peers: Peers
  intake: PoolIntake
  mempool: Mempool
  index: PoolIndex
  counts: MempoolSyncCounts
  /** Guards the pool calls that may still be pending at `stop`. */
  portGate: PortGate
}
