/**
 * An operating-system lock on a directory. It belongs to one open file description (`F_OFD_SETLK` on Linux), so it ends
 * with its process, survives the closing of other descriptors of the file, and involves no process id.
 */
import { closeSync, constants, mkdirSync, openSync } from 'node:fs'
import { join } from 'node:path'
import { asError, ChainmeshError } from '@chainmesh/core/internal/errors'
import { tryLock as tryLockRange } from 'fs-native-extensions'

export const LOCK_FILE = 'chainmesh.lock'

/** Beyond the file's content, because Windows denies reads of a locked range, which would fail a backup. */
const LOCKED_BYTE_OFFSET = 2 ** 30

/** Releases a lock. Further calls do nothing. */
export type Unlock = () => void

/** Takes the exclusive lock of an existing `directory`. Returns `undefined` if it is held. */
export function tryLockExclusive(directory: string): Unlock | undefined {
  const unlock = tryLockByte(join(directory, LOCK_FILE), constants.O_RDWR | constants.O_CREAT, LOCKED_BYTE_OFFSET)
  return unlock && releaseIfLmdbIsOpen(directory, unlock)
}

/** Excludes writers, and creates no file. Returns `undefined` if the exclusive lock of `directory` is held. */
export function tryLockShared(directory: string): Unlock | undefined {
  const unlock = tryLockByte(join(directory, LOCK_FILE), constants.O_RDONLY, LOCKED_BYTE_OFFSET)
  return unlock && releaseIfLmdbIsOpen(directory, unlock)
}

/** Creates and locks `directory`. Resolves with a function that unlocks it, or with `undefined` if it is held. */
export async function tryLock(directory: string): Promise<(() => Promise<void>) | undefined> {
  try {
    mkdirSync(directory, { recursive: true })
    const unlock = tryLockExclusive(directory)
    return (
      unlock &&
      (async () => {
        unlock()
      })
    )
  } catch (cause) {
    throw new ChainmeshError('BAD_DIRECTORY', `cannot create a lock in ${directory}: ${asError(cause).message}`, {
      cause
    })
  }
}

/**
 * Returns `unlock`, or releases the lock if a process has an LMDB environment open in `directory`. A process that does
 * not use `LOCK_FILE`, such as release 0.1.0, still holds LMDB's shared lock on the first byte of `lock.mdb`.
 */
function releaseIfLmdbIsOpen(directory: string, unlock: Unlock): Unlock | undefined {
  let unlockProbe: Unlock | undefined
  try {
    unlockProbe = tryLockByte(join(directory, 'lock.mdb'), constants.O_RDWR, 0)
    return unlockProbe && unlock
  } finally {
    ;(unlockProbe ?? unlock)()
  }
}

/** The lock is shared if `flags` is read-only. Without `O_CREAT`, a file that cannot be opened counts as unlocked. */
function tryLockByte(path: string, flags: number, offset: number): Unlock | undefined {
  let descriptor: number | undefined
  const unlock = (): void => {
    if (descriptor !== undefined) closeSync(descriptor)
    descriptor = undefined
  }
  try {
    descriptor = openSync(path, flags)
    if (tryLockRange(descriptor, offset, 1, { shared: flags === constants.O_RDONLY })) return unlock
  } catch (error) {
    unlock()
    const { code } = error as NodeJS.ErrnoException
    const isReadOnly = code === 'EROFS' || (code === 'EACCES' && flags === constants.O_RDWR)
    if ((code === 'ENOENT' || isReadOnly) && (flags & constants.O_CREAT) === 0) return unlock
    throw error
  }
  unlock()
  return undefined
}
