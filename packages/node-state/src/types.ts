import type { Emits } from '@chainmesh/core'

export type NodeStateName = 'starting' | 'no-peers' | 'syncing' | 'behind' | 'in-sync' | 'stalled'

export const NODE_STATES: readonly NodeStateName[] = ['starting', 'no-peers', 'syncing', 'behind', 'in-sync', 'stalled']

/** A local problem that an operator should fix, in any state. */
export interface NodeWarning {
  code: 'CLOCK_BEHIND' | 'CLOCK_AHEAD' | 'RULES_SUSPECT'
  message: string
}

/** Plain data. All text is safe to print. */
export interface NodeStateReport {
  state: NodeStateName
  /** The cause of the state, for people. */
  reason: string
  /** The Unix time in milliseconds at which the state began. */
  since: number
  /** Whether the head is stale, so that no block should be made. Equal to `blockSync.syncing`. */
  syncing: boolean
  /** The distance to the peers' height while the state is `syncing` or `behind`, else 0. */
  blocksBehind: number
  /** The time since the head last changed, or since the node started. 0 without a chain. */
  headAgeMs: number
  /** The local wall time minus that of most peers, or `null` if none has sent its time. */
  clockOffsetMs: number | null
  warnings: NodeWarning[]
}

/** Block sync's evaluation of the peers' claims. */
export interface SyncReport {
  /** The number of peers whose claims it covers. */
  claimCount: number
  /** Whether the head is stale, so that no block should be made. */
  syncing: boolean
  /** The height of the network, if there is enough evidence that it is ahead of the local head. */
  networkHeight: number | undefined
  /** Whether no progress is possible at present, as when imports fail. */
  isBlocked: boolean
  /** What limits the progress to `networkHeight`. Without one, why a peer's branch was rejected, or empty. Safe to print. */
  bottleneck: string
}

/** Why the node imports no blocks at present, as while it restores a snapshot. */
export interface ImportPause {
  /** Safe to print. */
  reason: string
  /** Whether no progress is possible at present. */
  isBlocked: boolean
}

export interface NodeStateEvents {
  /** Emitted when `state` changes. */
  change: [report: NodeStateReport]
  /** Emitted when a warning begins to apply. */
  warning: [warning: NodeWarning]
}

export interface NodeState extends Emits<NodeStateEvents> {
  get(): NodeStateReport
  /** Called by block sync, or its replacement, and with `undefined` when it stops. */
  setSyncReport(report: SyncReport | undefined): void
}
