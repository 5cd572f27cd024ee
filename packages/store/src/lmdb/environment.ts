/**
 * Opens the LMDB environment of a chain or a queue, under a lock and after validating its data file. The lock file also
 * records that the directory has been used, so that a deleted data file is not mistaken for a first start.
 */
import { constants, existsSync, mkdirSync, mkdtempSync, rmSync, statSync, symlinkSync, writeFileSync } from 'node:fs'
import { copyFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join, resolve } from 'node:path'
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { open } from 'lmdb'
import { COMMIT_OPTIONS } from './commit.js'
import { findFatalError } from './fatal-error.js'
import { LOCK_FILE, tryLockExclusive, tryLockShared } from '../lock.js'
import { inspectDataFile } from './data-file.js'
import type { RootDatabase, RootDatabaseOptions } from 'lmdb'
import type { Unlock } from '../lock.js'
import type { DataFileStatus } from './data-file.js'

const DATA_FILE = 'data.mdb'
const LMDB_LOCK_FILE = 'lock.mdb'

/** The lock file's content, with its format version. It is empty until the data file exists. */
const USED_MARKER = '{"version":1}\n'

export interface EnvironmentLayout {
  /** For error messages, such as "the chain in data/chain". */
  description: string
  /** Recovery instructions for the operator, appended to `STORE_DAMAGED` messages. */
  recovery: string
  dataDirectory: string
  lockDirectory: string
  options: RootDatabaseOptions
}

export interface LmdbEnvironment {
  root: RootDatabase
  /** Also releases the lock. */
  close(): Promise<void>
}

/** Creates missing files and directories. Throws `DIRECTORY_LOCKED`, `STORE_DAMAGED` or `BAD_DIRECTORY`. */
export function openEnvironment(layout: EnvironmentLayout): LmdbEnvironment {
  const { dataDirectory, lockDirectory, options } = layout
  const lockFile = join(lockDirectory, LOCK_FILE)
  let unlock: Unlock | undefined
  try {
    // Locking creates the lock file, and nothing may be added to a damaged directory.
    const hadLockFile = existsSync(lockFile)
    if (!hadLockFile) checkFiles(layout, false)
    mkdirSync(lockDirectory, { recursive: true })
    unlock = requireLock(layout, tryLockExclusive(lockDirectory))
    if (hadLockFile) checkFiles(layout, false)
    const root = open({ path: dataDirectory, noSubdir: false, ...COMMIT_OPTIONS, ...options })
    markUsed(lockFile)
    return {
      root,
      // After a fatal error, the lock is kept until the process exits.
      close: async () => (findFatalError(root) === undefined ? root.close().finally(unlock) : undefined)
    }
  } catch (cause) {
    unlock?.()
    throw toOpenError(layout, cause)
  }
}

/**
 * Changes and creates nothing in the directory. Resolves with `undefined` if it is unused.
 * With `scanPages`, every B-tree page is checked first.
 */
export async function openEnvironmentReadOnly(
  layout: EnvironmentLayout,
  scanPages: boolean
): Promise<LmdbEnvironment | undefined> {
  const resources = new DisposableStack()
  try {
    resources.defer(requireLock(layout, tryLockShared(layout.lockDirectory)))
    const status = checkFiles(layout, scanPages)
    if (status === undefined) {
      resources.dispose()
      return undefined
    }
    // Even a reader writes to the `lock.mdb` beside the data file, so LMDB is given a link in a temporary directory.
    const path = mkdtempSync(join(tmpdir(), 'chainmesh-read-'))
    resources.defer(() => {
      rmSync(path, { recursive: true, force: true })
    })
    const [source, target] = [resolve(layout.dataDirectory, DATA_FILE), join(path, DATA_FILE)]
    // Only a writer rolls back an unflushed commit, so the rollback runs on a copy.
    if (status.needsRollback) await copyFile(source, target, constants.COPYFILE_FICLONE)
    else symlinkSync(source, target)
    if (status.needsRollback) await open({ path, noSubdir: false }).close()
    const root = open({ path, noSubdir: false, ...layout.options, readOnly: true })
    return {
      root,
      close: async () =>
        root.close().finally(() => {
          resources.dispose()
        })
    }
  } catch (cause) {
    resources.dispose()
    throw toOpenError(layout, cause)
  }
}

export function createDamageError(layout: EnvironmentLayout, damage: string): ChainmeshError<'STORE_DAMAGED'> {
  const dataFile = join(layout.dataDirectory, DATA_FILE)
  return new ChainmeshError('STORE_DAMAGED', `${dataFile} is damaged: ${damage}. ${layout.recovery}`)
}

export function toOpenError({ description }: EnvironmentLayout, cause: unknown): ChainmeshError {
  if (cause instanceof ChainmeshError) return cause
  return new ChainmeshError('BAD_DIRECTORY', `cannot open ${description}: ${asError(cause).message}`, { cause })
}

function requireLock({ description }: EnvironmentLayout, unlock: Unlock | undefined): Unlock {
  if (unlock === undefined) throw new ChainmeshError('DIRECTORY_LOCKED', `${description} is already open`)
  return unlock
}

/** Returns `undefined` for a directory that is unused, or whose first opening was interrupted. */
function checkFiles(layout: EnvironmentLayout, scanPages: boolean): DataFileStatus | undefined {
  const { dataDirectory, lockDirectory } = layout
  const dataFile = join(dataDirectory, DATA_FILE)
  const [dataBytes, markerBytes] = [dataFile, join(lockDirectory, LOCK_FILE)].map(getFileSize)
  if (markerBytes === 0 && (dataBytes ?? 0) === 0) return undefined
  if (dataBytes === undefined) {
    const hasLmdbLock = [dataDirectory, lockDirectory].some(directory => existsSync(join(directory, LMDB_LOCK_FILE)))
    if (markerBytes === undefined && !hasLmdbLock) return undefined
    throw createDamageError(layout, 'the file is missing from a previously used directory')
  }
  const status = inspectDataFile(dataFile, scanPages)
  if (status.damage !== undefined) throw createDamageError(layout, status.damage)
  return status
}

function getFileSize(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.size
}

function markUsed(lockFile: string): void {
  try {
    if (getFileSize(lockFile) === 0) writeFileSync(lockFile, USED_MARKER, { flag: 'r+', flush: true })
  } catch {
    // A full disk must not prevent reading the data. The next opening writes the marker.
  }
}
