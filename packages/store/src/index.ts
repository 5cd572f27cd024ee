/**
 * @packageDocumentation
 *
 * The default ports: a chain on LMDB and a bounded pool, both around rules that you supply.
 *
 * @example A registry of names, where the first claim wins
 *
 * ```ts
 * // A block is its parent's hash, then the names that it claims.
 * const chain = await openChain({
 *   directory: 'data/chain',
 *   genesis: new Uint8Array(32),
 *   rules: {
 *     txs: block => unpackItems(block.subarray(32), 10_000),
 *     verify: { verifyTx: name => (name.length <= 64 ? undefined : invalid('BAD_NAME', 'a name is over 64 bytes')) },
 *     apply ({ txs, hash }, state) {
 *       for (const name of txs) {
 *         if (state.get(name) !== undefined) return invalid('TAKEN', 'the name is taken')
 *         state.put(name, hash)
 *       }
 *       return undefined
 *     }
 *   }
 * })
 * const mempool = createMempool({ chain })
 * await mempool.add([Buffer.from('example')])
 * await chain.import([Buffer.concat([chain.status().hash, packItems(mempool.select({ maxCount: 10_000 }))])])
 * ```
 */
import { LmdbChain } from './chain/lmdb-chain.js'
import { requireOptions } from './rule-validation.js'
import { SnapshotDirectory } from './snapshot/snapshot-directory.js'
import type { SnapshotDirectoryInit } from './snapshot/types.js'
import type { ChainInit, StoreChain } from './chain/types.js'

export { TRAILING_TXS } from './chain/compact-block-codec.js'
export { readStoredGenesis } from './chain/identity.js'
export type {
  AppliedBlock,
  ChainInit,
  ChainRules,
  ChainCheckpoint,
  ConfirmedTx,
  ExternalState,
  HeaderContext,
  OpenChainErrorCode,
  RulesFromGenesis,
  ShellRules,
  StoreChain,
  VerifyChainInit,
  VerifyChainResult
} from './chain/types.js'
export { verifyChain } from './chain/verify-chain.js'
export * from './pool/index.js'
export { exportSnapshot, listSnapshots, readSnapshotFile } from './snapshot/offline-access.js'
export type { SnapshotDirectory } from './snapshot/snapshot-directory.js'
export type {
  OfferedSnapshot,
  SnapshotDirectoryInit,
  SnapshotEntries,
  SnapshotFileInfo,
  SnapshotRules,
  SnapshotSource,
  StateEntry,
  StoreSnapshots
} from './snapshot/types.js'
export type { ConfirmedState, StateReader, StateWriter } from './state.js'
export { getOutpointKey } from './utxo/output-set.js'
export type { Outpoint, TxOutput, UnspentOutput, UtxoInit, UtxoRules, UtxoTx } from './utxo/types.js'
export { createUtxoRules } from './utxo/utxo-rules.js'
export type { VerifiedValue, Verifier, VerifierFactory, VerifierModule } from './verify/types.js'

/** Opens or creates a chain on disk. Rejects with a `ChainmeshError` whose code is an `OpenChainErrorCode`. */
export async function openChain(init: ChainInit): Promise<StoreChain> {
  return LmdbChain.open(requireOptions('openChain', init))
}

/** Gives a chain outside the store its `snapshots` port. The chain supplies its state to `write`. */
export async function openSnapshotDirectory(init: SnapshotDirectoryInit): Promise<SnapshotDirectory> {
  return SnapshotDirectory.open(init)
}
