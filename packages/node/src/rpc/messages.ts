/** The JSON-RPC message types. Hashes, ids and bodies are in hex. */
import type { SnapshotProgress } from '@chainmesh/snapshot-sync'
import type { NodeStateName } from '@chainmesh/node-state'

export type RpcId = string | number | null

export interface RpcFailure {
  code: number
  message: string
  /** `code` is the `ChainmeshError`'s. */
  data?: { code: string } & Record<string, unknown>
}

export type RpcResponse = { jsonrpc: '2.0'; id: RpcId } & ({ result: unknown } | { error: RpcFailure })

/** The report of the `nodeState` service. All text is safe to print. */
export interface StateFields {
  state: NodeStateName
  /** The cause, for people. */
  stateReason: string
  /** When `state` began, as Unix time in milliseconds. */
  stateSince: number
  blocksBehind: number
  headAgeMs: number
  /** The local clock minus the peers'. `null` if no peer has sent its time. */
  clockOffsetMs: number | null
  warnings: ReadonlyArray<{ code: string; message: string }>
}

export interface NodeStatus extends StateFields {
  network: string
  height: number
  head: string
  /** A decimal string, because it may exceed the precision of a JSON number. */
  weight: string
  finalized: number
  /** The lowest height whose block the node has, apart from the genesis. It is above 0 after pruning or a snapshot. */
  lowest: number
  /** The head is stale, so make no blocks. */
  syncing: boolean
  /** Present while the node searches for a snapshot or restores one. */
  snapshot?: SnapshotProgress
  /** The number of peers that have completed the handshake. */
  peers: number
  /** The number of transactions in the pool. */
  mempool: number
  /** The number of messages in each named pool, if the node has any. */
  mempools?: Record<string, number>
  peerId: string
  addresses: string[]
  /** The ZMQ endpoints, if the publisher is enabled. */
  zmq?: string[]
  /** The fields that `statusFields` returns. */
  [field: string]: unknown
}

/** The status of a node without a chain, which has no head. */
export interface ChainlessStatus
  extends
    StateFields,
    Pick<NodeStatus, 'network' | 'syncing' | 'peers' | 'mempool' | 'mempools' | 'peerId' | 'addresses' | 'zmq'> {
  height?: undefined
  head?: undefined
  weight?: undefined
  finalized?: undefined
  lowest?: undefined
  snapshot?: undefined
  /** The fields that `statusFields` returns. */
  [field: string]: unknown
}

/** A bootstrap node's `node_status`. */
export interface BootstrapNodeStatus extends Pick<NodeStatus, 'peers' | 'peerId' | 'addresses'> {
  role: 'bootstrap'
}

export interface PeerAddResult {
  peer: string
}

export interface PeerDropResult {
  peer: string
  /** False if the peer was not connected. */
  dropped: boolean
}

/** Describes the ban in force, which is an earlier one if that ends later. */
export interface PeerBanResult {
  peer: string
  /** Unix time in milliseconds. Like `reason`, it is `null` for an earlier ban that `node_peers` does not list. */
  until: number | null
  reason: string | null
}

export interface PeerUnbanResult {
  peer: string
  /** False if the peer was not banned. */
  unbanned: boolean
}

/** A rejected transaction gets an error response instead. */
export interface TxSendResult {
  id: string
  outcome: 'accepted' | 'known' | 'stored' | 'early'
  /** With an outbox: the id of the pending transaction that this one replaced. */
  replaced?: string | undefined
}

export interface TxStatusResult {
  id: string
  status: 'pending' | 'confirmed' | 'unknown'
  /** The block's hash. This and the following fields are set if a block has confirmed it. */
  block?: string
  height?: number
  /** 1 in the head block. */
  confirmations?: number
  /** No reorganisation can undo it. */
  final?: boolean
  /** Set if no block was found and the chain is pruned: the search went back to this height. */
  lowest?: number
}

export type TxGetParams = {
  id: string
  /** The name of a named pool. */
  name?: string | undefined
}

export interface TxGetResult {
  id: string
  tx: string
  status: 'pending' | 'confirmed'
  /** The block's hash. This and `height` are set if `status` is `confirmed`. */
  block?: string
  height?: number
}

export type MempoolListParams = {
  /** The name of a named pool. */
  name?: string | undefined
  /** From the previous page. */
  cursor?: string | undefined
  /** The most ids to return, up to the default of 10,000. With 0, the result has only `size`, `epoch` and `seq`. */
  limit?: number | undefined
}

/** All pages of a listing show the pool as it was at the first. */
export interface MempoolListResult {
  ids: string[]
  /** The number of ids in all pages. */
  size: number
  /** Absent from the last page. */
  cursor?: string | undefined
  /** The last event of ZMQ's `sequence` topic that the listing reflects, or -1. Absent if the topic is not enabled. */
  seq?: number | undefined
  /** Changes when the node restarts. A `seq` has meaning only within its epoch. */
  epoch?: string | undefined
}

export interface BlockResult {
  hash: string
  parent: string
  /** On the best branch, when the block was requested by height or the chain has `heightOf`. */
  height?: number
  block: string
}

/** A position in a chain. */
export interface ChainCursor {
  hash: string
  height: number
}

export type ChainChangesParams = {
  /** The last block that the client has applied. Without it, the result is the genesis. */
  hash?: string | undefined
  height?: number | undefined
  /** The most blocks to return, up to the default of 1,000. */
  limit?: number | undefined
  /** How long to wait if the client is at the head, up to 30,000. @default 0 */
  waitMs?: number | undefined
}

export type ChangedBlock = Required<BlockResult>

export interface ChainChangesResult {
  /** In descending order of height, from the client's block. Process them first. */
  undo: ChangedBlock[]
  /** In ascending order of height. */
  apply: ChangedBlock[]
  head: ChainCursor
  finalized: number
}

/** The result of `snapshot_create`, and an item of `snapshot_list`. */
export interface SnapshotResult {
  id: string
  /** The height and hash of the block whose state it holds. */
  height: number
  hash: string
  /** The total size of its chunks. */
  bytes: number
}
