/**
 * Replaces a chain's contents with a snapshot. The state is loaded into a spare table, in many commits. One more swaps
 * the two state tables, and replaces everything else.
 */
import { keyOf, obsolete } from '@chainmesh/core'
import { getTxLocation } from '../chain/best-branch.js'
import { createFinalityConflict, INVALIDATED } from '../chain/fork-verdicts.js'
import { encodeHeaderRecord } from '../chain/header-reader.js'
import { encodePosition } from '../chain/position-record.js'
import type { CheckedAnchor } from './anchor.js'
import type { SnapshotEntries } from './types.js'
import type { ChainContext } from '../chain/tip-block.js'
import type { ChainDatabase } from '../chain/database.js'
import type { Chain, Head, SnapshotManifest, Verdict } from '@chainmesh/core'

/** Why the snapshot cannot replace the chain's present contents. */
export function findObstacle(
  db: ChainDatabase,
  chain: { status: Chain['status']; hashAt(height: number): Uint8Array | undefined },
  manifest: SnapshotManifest,
  { block, ancestors }: CheckedAnchor
): Verdict | undefined {
  const { height, weight, finalized } = chain.status()
  if (height >= manifest.height || weight >= manifest.weight)
    return obsolete(
      'OLD_SNAPSHOT',
      `the snapshot at height ${manifest.height} is not above the head, at height ${height}`
    )
  if ([block, ...ancestors].some(({ key }) => db.overrides.getPublishedValue(key) === 'invalid')) return INVALIDATED
  const finalKey = ancestors[manifest.height - 1 - finalized]?.key
  const isConflict = finalKey !== undefined && finalKey !== keyOf(chain.hashAt(finalized)!)
  return isConflict ? createFinalityConflict(finalized - 1, finalized) : undefined
}

/** No reader sees the spare table. If this fails, the next call or opening clears it. */
export async function loadSpareState(db: ChainDatabase, entries: SnapshotEntries, signal: AbortSignal): Promise<void> {
  db.spareState.clear()
  await db.commit(() => {})
  for await (const batch of entries.readBatches()) {
    signal.throwIfAborted()
    await db.writeSpareState(batch)
  }
}

/** Stages the last commit, and returns the head that it gives. */
export function stageRestoredChain(
  { db, decoder, reader }: ChainContext,
  { height, hash, weight }: SnapshotManifest,
  { block, ancestors }: CheckedAnchor
): Head {
  const genesis = decoder.decodeStoredBlock(reader.readPublishedBlock(0))
  const positions = [{ key: block.key, height, weight, header: block.header }, ...ancestors]
  const genesisPosition = db.positions.getPublishedValue(0)!
  db.stageReplacement()
  db.positions.setSingle(0, genesisPosition)
  for (const position of positions) {
    db.positions.setSingle(position.height, encodePosition(position.key, position.weight))
    if (position.header) db.blockHeaders.set(position.height, encodeHeaderRecord(position.key, position.header))
  }
  // In descending order, so that the index keeps the first occurrence of a transaction.
  for (const [blockHeight, storedBlock] of [
    [height, block],
    [0, genesis]
  ] as const) {
    db.blocks.setSingle(blockHeight, storedBlock.block)
    for (let index = storedBlock.txKeys.length - 1; index >= 0; index--)
      db.txs.set(storedBlock.txKeys[index]!, getTxLocation(storedBlock, blockHeight, index))
  }
  for (const { key, value } of db.overrides.getPublishedRange())
    if (value === 'pinned') db.overrides.set(key, undefined)
  db.meta.set('height', height)
  db.meta.set('finalized', height)
  db.meta.set('restoredAt', height)
  db.stageLowest(height, positions.at(-1)!.height)
  return { height, hash: Uint8Array.from(hash), weight, finalized: height, lowest: height }
}
