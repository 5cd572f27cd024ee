import type { Invalid } from '@chainmesh/core'
import type { AppliedBlock } from '../chain/types.js'
import type { PoolRules } from '../pool/types.js'
import type { ConfirmedState, StateReader, StateWriter } from '../state.js'

/** Names an output. */
export interface Outpoint {
  /** The `UtxoTx.id` of the transaction that created it. */
  txId: Uint8Array
  index: number
}

export interface TxOutput {
  amount: bigint
  /** Who may spend it, such as a public key or a script. The rules only store it. */
  owner: Uint8Array
}

/** A transaction, as the UTXO rules need it. */
export interface UtxoTx {
  /** None for a coinbase. */
  inputs: readonly Outpoint[]
  outputs: readonly TxOutput[]
  /**
   * The id by which inputs name its outputs, of at most 64 bytes, such as a hash that omits the signatures.
   * @default the pool's id
   */
  id?: Uint8Array
  /**
   * What its fee pays for.
   * @default its byte length
   */
  size?: number
}

export interface UnspentOutput extends Outpoint, TxOutput {
  /** The height of the block that created it, or `undefined` if its transaction is pooled. */
  height: number | undefined
  isCoinbase: boolean
}

export interface UtxoInit {
  /** If it throws or returns `undefined`, the transaction is `invalid`. */
  decodeTx(tx: Uint8Array): UtxoTx | undefined
  /**
   * Returns nothing if the transaction may spend `spentOutputs`, which are in the order of its inputs. It may run several
   * times for one transaction, so check signatures in `verifyTx`, and here only that the signers are the owners.
   */
  authorize(tx: Uint8Array, spentOutputs: readonly UnspentOutput[]): Invalid | undefined | void
  /**
   * What a block's coinbase may create above the block's fees.
   * @default 0n
   */
  getSubsidy?(height: number): bigint
  /**
   * The output of a coinbase at height `h` can be spent from height `h + coinbaseMaturity`. The genesis is exempt.
   * @default 0
   */
  coinbaseMaturity?: number
}

export interface UtxoRules {
  /** For the chain's rules. */
  apply: (block: Pick<AppliedBlock, 'txs' | 'txIds' | 'height'>, state: StateWriter) => Invalid | undefined
  /** For `createMempool`. */
  pool: PoolRules
  /** A confirmed output that no block has spent. */
  getOutput(state: StateReader, outpoint: Outpoint): UnspentOutput | undefined
  /** The confirmed outputs of `owner` that no block has spent. Do not use the iterator across an `await`. */
  listOutputs(state: Pick<ConfirmedState, 'get' | 'entries'>, owner: Uint8Array): Iterable<UnspentOutput>
}
