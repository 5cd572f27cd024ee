/** Checks a stopped chain in batches. The replayed state is kept in a temporary directory, so memory is bounded. */
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setImmediate } from 'node:timers/promises'
import { hasCode, keyOf } from '@chainmesh/core'
import { copyBytes } from '../copy-bytes.js'
import { requireOptions } from '../rule-validation.js'
import { openSnapshotFiles } from '../snapshot/offline-access.js'
import { StatelessVerifier } from '../verify/stateless-verifier.js'
import { ChainAuditor, CorruptionError, readOrThrowCorruption } from './chain-auditor.js'
import { BlockReader } from './block-reader.js'
import { ChainDatabase } from './database.js'
import { BlockDecoder } from './block-decoder.js'
import { HeaderReader } from './header-reader.js'
import { identifyChain, createNoGenesisError, readGenesis } from './identity.js'
import { verifyBatch } from './verify-batch.js'
import type { ChainContext } from './tip-block.js'
import type { DecodedBlock } from './block-decoder.js'
import type { VerifyChainInit, VerifyChainResult } from './types.js'

/** The size of block sync's batches, which is enough to saturate the worker threads. */
const BATCH_BLOCKS = 4096
const BATCH_BYTES = 4 * 1024 * 1024

/** The replayed state is committed to disk when its staged writes exceed this size. */
const MAX_STAGED_BYTES = 16 * 1024 * 1024

/** Checking this many table records blocks the event loop for about 10 ms. */
const RECORDS_PER_TIME_SLICE = 4096

/**
 * Checks a chain that is not open, and changes nothing in its directory. Corruption is a result with `ok: false`.
 * It rejects if the check cannot be made: with an `OpenChainErrorCode`, a rule's exception, or the signal's reason.
 */
export async function verifyChain(init: VerifyChainInit): Promise<VerifyChainResult> {
  requireOptions('verifyChain', init).signal?.throwIfAborted()
  await using resources = new AsyncDisposableStack()
  try {
    const db = await ChainDatabase.openReadOnly(init.directory, true)
    if (db === undefined) throw createNoGenesisError(init.directory)
    resources.defer(async () => db.close())
    return await checkDatabase(init, db, resources)
  } catch (error) {
    if (hasCode(error, 'STORE_DAMAGED')) return { ok: false, height: undefined, reason: error.message }
    if (error instanceof CorruptionError) return { ok: false, height: error.height, reason: error.message }
    throw error
  }
}

async function checkDatabase(
  init: VerifyChainInit,
  db: ChainDatabase,
  resources: AsyncDisposableStack
): Promise<VerifyChainResult> {
  readOrThrowCorruption(0, () => readGenesis(db))
  const { rules } = identifyChain(init, db)
  const verifier = await StatelessVerifier.open(rules.verify, rules)
  resources.defer(async () => verifier.close())
  const decoder = new BlockDecoder(rules)
  const reader = new BlockReader(db, decoder, verifier, () => {})
  const context = { db, decoder, verifier, rules, reader, headerReader: new HeaderReader({ db, decoder, reader }) }
  const [headHeight, finalized] = readOrThrowCorruption(undefined, () => readHeights(db))

  const directory = mkdtempSync(join(tmpdir(), 'chainmesh-verify-'))
  resources.defer(() => {
    rmSync(directory, { recursive: true, force: true })
  })
  const replayDb = resources.adopt(await ChainDatabase.open(directory), async openedDb => openedDb.close())
  const lowest = db.meta.getPublishedValue('lowest') ?? 0
  const replayedHeight = lowest === 0 ? -1 : await loadOldestSnapshot(init, db, replayDb)
  const auditor = new ChainAuditor(context, replayDb.state, replayedHeight, finalized)

  let head!: DecodedBlock
  for (let height = 0; height <= headHeight;) {
    const batch = readBatch(context, height, height === 0 ? 0 : headHeight)
    // The genesis is trusted, and skips `verify`.
    const { blocks, failure } = height === 0 ? { ...batch, failure: undefined } : await verifyBatch(verifier, batch)
    for (head of blocks) {
      if (height > 0 && height === lowest) readOrThrowCorruption(height, () => auditor.skipTo(head, height))
      await auditor.checkBlock(head, height++)
      if (replayDb.stagedBytes > MAX_STAGED_BYTES) await replayDb.commit(() => {})
    }
    if (failure !== undefined)
      throw new CorruptionError(`the block is invalid: ${failure.code}: ${failure.reason}`, height)
    if (batch.corruption !== undefined) throw batch.corruption
    init.onProgress?.({ height: height - 1, headHeight })
    await yieldToEventLoop(init.signal)
    height = Math.max(height, lowest)
  }

  await replayDb.commit(() => {})
  const tableChecks = auditor.checkTables(headHeight)
  for (let recordCount = 1; readOrThrowCorruption(undefined, () => tableChecks.next().done) !== true; recordCount++) {
    if (recordCount % RECORDS_PER_TIME_SLICE === 0) await yieldToEventLoop(init.signal)
  }
  const { weight, txCount } = auditor
  const pruning = lowest > 0 && { lowest, ...(replayedHeight < Infinity && { replayedFrom: replayedHeight }) }
  return { ok: true, height: headHeight, hash: copyBytes(head.hash), weight, finalized, txCount, ...pruning }
}

/** Loads the oldest snapshot whose later blocks are all stored. Returns its height, or `Infinity` if there is none. */
async function loadOldestSnapshot(init: VerifyChainInit, db: ChainDatabase, replayDb: ChainDatabase): Promise<number> {
  const file = (await openSnapshotFiles(init.directory)).findLast(({ manifest: { height, hash } }) => {
    return height >= db.meta.getPublishedValue('lowest')! && db.heights.getPublishedValue(keyOf(hash)) === height
  })
  if (file === undefined) return Infinity
  try {
    for await (const [key, value] of file.getEntries(init.signal)) {
      replayDb.state.set(keyOf(key), value)
      if (replayDb.stagedBytes > MAX_STAGED_BYTES) await replayDb.commit(() => {})
    }
  } catch (error) {
    throw hasCode(error, 'BAD_SNAPSHOT') ? new CorruptionError(`${error.message}. Delete that file`) : error
  }
  return file.manifest.height
}

function readHeights(db: ChainDatabase): [headHeight: number, finalized: number] {
  const [headHeight = NaN, finalized = 0] = [
    db.meta.getPublishedValue('height'),
    db.meta.getPublishedValue('finalized')
  ]
  if (!Number.isInteger(headHeight) || !(finalized >= 0 && finalized <= headHeight)) {
    throw new CorruptionError(`the stored head has height ${headHeight} and finalized height ${finalized}`)
  }
  db.loadHashIndex()
  return [headHeight, finalized]
}

/** A block that cannot be read ends the batch. It is reported last, because an earlier block may also be invalid. */
function readBatch(
  { decoder, reader }: ChainContext,
  fromHeight: number,
  maxHeight: number
): { blocks: DecodedBlock[]; corruption?: CorruptionError } {
  const blocks: DecodedBlock[] = []
  let totalBytes = 0
  try {
    for (const block of reader.readRange(fromHeight, Math.min(maxHeight, fromHeight + BATCH_BLOCKS - 1))) {
      const decodedBlock = decoder.decode(block)
      if ('outcome' in decodedBlock) {
        return { blocks, corruption: new CorruptionError(decodedBlock.reason, fromHeight + blocks.length) }
      }
      blocks.push(decodedBlock)
      if ((totalBytes += block.byteLength) >= BATCH_BYTES) break
    }
  } catch (error) {
    if (!hasCode(error, 'STORE_DAMAGED')) throw error
    return { blocks, corruption: new CorruptionError(error.message, fromHeight + blocks.length) }
  }
  return { blocks }
}

async function yieldToEventLoop(signal: AbortSignal | undefined): Promise<void> {
  await setImmediate()
  signal?.throwIfAborted()
}
