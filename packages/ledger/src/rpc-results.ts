/** The results of the ledger's RPC methods. Hashes and ids are hex, and 64-bit numbers are decimal strings. */
import type { BroadcastResult, QueueCounts } from '@chainmesh/broadcast-queue'

export interface AccountView {
  balance: string
  /** The nonce that the account's next transfer must carry. */
  nonce: string
}

/** `account_get {address}` */
export interface AccountResult {
  address: string
  confirmed: AccountView
  /** As it will be once all that this node has pooled or acknowledged is confirmed. Sign with this nonce. */
  pending: AccountView
}

export interface TransferView {
  from: string
  to: string
  amount: string
  fee: string
  nonce: string
}

/** A transfer's entry in the broadcast queue of the node that acknowledged it. */
export type QueueView = Pick<BroadcastResult, 'status' | 'finished' | 'attempts' | 'error'>

/** Of a transfer that is in the queue, but in neither the pool nor the chain. */
export type UnpooledStatus = 'queued' | 'replaced' | 'failed' | 'needsAttention'

/** `tx_status {id}` */
export type TransferStatusResult = {
  id: string
  /** It is confirmed, in a block that no reorganisation can undo. It is absent if the status is `unknown`. */
  final?: boolean
  queue?: QueueView
  /** Set if no block was found and the chain is pruned: the search went back to this height. */
  lowest?: number
} & (
  | { status: 'unknown' }
  | { status: 'pending' | UnpooledStatus; transfer: TransferView; replacedBy?: string | undefined }
  | { status: 'confirmed'; transfer: TransferView; height: number; block: string; confirmations: number }
)

/** `block_get {height | hash}` */
export interface LedgerBlockResult {
  hash: string
  parent: string
  height: number
  /** False for a block on a side branch. */
  best: boolean
  /** The genesis has no slot, time or authority. */
  slot?: number
  /** When the slot began, in ISO 8601. */
  time?: string
  authority?: string
  /** The ids of its transfers, in order. */
  txs: string[]
  /** Its bytes. */
  block: string
}

/** The ledger's additional fields in `node_status`. */
export type LedgerStatusFields = {
  stateHash: string
  /** The broadcast queue's entries by status, while a node runs. */
  queue: QueueCounts | undefined
  /** The lowest fee that this node's pool takes. */
  minFee: string
  /** How many times since the start an authority was found to have signed two blocks for one slot. */
  equivocations: number
  /** The reason why the node's nonces and balances may be stale. Absent while they are current. */
  behind: string | undefined
}
