/**
 * A failed write of a meta page is fatal to an LMDB environment. Its writer then never settles another commit, flush or
 * close, so each of those is preceded by a check.
 */
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import type { RootDatabase } from 'lmdb'

const MDB_PANIC = -30_795

const fatalErrors = new WeakMap<object, Error>()

/** Only a new transaction reports the error. LMDB reuses an open one if nothing has been committed since. */
export function findFatalError(root: RootDatabase<unknown>): Error | undefined {
  if (fatalErrors.has(root)) return fatalErrors.get(root)
  try {
    root.resetReadTxn()
    root.useReadTransaction().done()
  } catch (error) {
    if ((error as { code?: unknown }).code === MDB_PANIC) fatalErrors.set(root, asError(error))
  }
  return fatalErrors.get(root)
}

/** Returns `STORE_FAILED` after a fatal error. */
export function findStoreFailure(root: RootDatabase<unknown>, description: string): ChainmeshError | undefined {
  const cause = findFatalError(root)
  if (cause === undefined) return undefined
  const message = `cannot write to ${description}: ${cause.message}. Check the disk, and restart the process`
  return new ChainmeshError('STORE_FAILED', message, { cause })
}

export function requireWritable(root: RootDatabase<unknown>, description: string): void {
  const failure = findStoreFailure(root, description)
  if (failure !== undefined) throw failure
}
