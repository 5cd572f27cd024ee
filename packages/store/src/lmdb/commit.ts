/**
 * Writes to LMDB so that a failed commit, as on a full disk, rejects the caller's promise and does not crash the
 * process.
 */
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { requireWritable } from './fatal-error.js'
import type { RootDatabase } from 'lmdb'

/**
 * Options for `open`. LMDB's automatic batch for each event loop iteration has an inaccessible promise, whose rejection
 * would crash the process. Without it, the batches of one iteration still share a commit, up to `txnStartThreshold`
 * writes.
 */
export const COMMIT_OPTIONS = { eventTurnBatching: false, txnStartThreshold: 1000 }

/** Commits the puts and removes of `addWrites` atomically. Rejects with `STORE_FAILED`. */
export async function commitBatch(
  root: RootDatabase<unknown>,
  description: string,
  addWrites: () => void
): Promise<void> {
  await runCommit(root, description, async () => root.batch(addWrites))
}

/** Like `commitBatch`, but `write` runs inside the transaction. If it throws, its earlier writes are still committed. */
export async function commitTransaction(
  root: RootDatabase<unknown>,
  description: string,
  write: () => void
): Promise<void> {
  await runCommit(root, description, async () => root.transaction(write))
}

async function runCommit(
  root: RootDatabase<unknown>,
  description: string,
  commit: () => Promise<unknown>
): Promise<void> {
  requireWritable(root, description)
  try {
    await commit()
  } catch (error) {
    if (error instanceof ChainmeshError) throw error
    // LMDB reports the cause as a second rejected promise, which would crash the process if left unhandled.
    const cause =
      (await (error as { commitError?: Promise<never> }).commitError?.catch((reason: unknown) => reason)) ?? error
    throw new ChainmeshError('STORE_FAILED', `cannot write to ${description}: ${asError(cause).message}`, { cause })
  }
}
