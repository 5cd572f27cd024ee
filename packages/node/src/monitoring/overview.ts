/** The contents of `/status.json`, which the status page displays. Times are the node's Unix time in milliseconds. */
import type { ChainlessStatus, NodeStatus } from '../rpc/messages.js'
import type { SyncProgress } from '@chainmesh/block-sync'
import type { PeersDescription } from '@chainmesh/node-manager'

export interface Readiness {
  ready: boolean
  /** Set if `ready` is false. */
  reason?: 'starting' | 'syncing' | 'behind' | 'stalled' | 'too few peers'
  /** Set with `reason`, except on a bootstrap node. */
  state?: NodeStatus['state']
}

/** Cumulative counts since the node started. */
export interface Sample {
  at: number
  /** Blocks connected to the best branch. */
  blocks: number
  /** Transactions accepted and forwarded, of all message types. */
  txs: number
  /** Transaction bodies that the relay received, including duplicates. */
  bodies: number
  duplicates: number
}

export interface RecentBlock {
  height: number
  hash: string
  /** `at`, `txs` and `bytes` are set only for blocks imported since the node started. */
  at?: number
  txs?: number
  bytes?: number
}

export interface Overview extends PeersDescription {
  now: number
  startedAt: number
  /** False while the node waits for its genesis, and on a node without blocks, whose `status` has no `height`. */
  hasChain: boolean
  readiness: Readiness
  status: NodeStatus | ChainlessStatus
  /** Undefined on a node without blocks. */
  sync: SyncProgress | undefined
  /** Oldest first. */
  samples: Sample[]
  /** Highest first. */
  blocks: RecentBlock[]
  /** Entries by status, if the node has a queue. */
  queue?: Record<string, number> | undefined
}
