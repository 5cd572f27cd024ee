import { readdir, readFile, rename, rm } from 'node:fs/promises'
import { basename, dirname, join, resolve } from 'node:path'
import { ChainmeshError, printable } from '@chainmesh/core'
import { guardErrorReporter } from '@chainmesh/core/internal'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import type { PeerStorage } from './peer-storage.js'

/**
 * Stores one node's peers in a file with mode 0o600, which is replaced atomically. A corrupt file is renamed to
 * `<path>.damaged`, and reported to `onWarning`, which defaults to `process.emitWarning`.
 */
export function fileStorage(path: string, options: { onWarning?: (warning: Error) => void } = {}): PeerStorage {
  if (typeof path !== 'string' || path.trim() === '')
    throw new ChainmeshError(
      'BAD_OPTION',
      `the peers file path must be a non-empty string, not "${printable(String(path))}"`
    )
  const filePath = resolve(path)
  const reportWarning = guardErrorReporter(
    options.onWarning?.bind(options) ?? (warning => process.emitWarning(warning))
  )
  return {
    name: filePath,
    async load() {
      // A failed cleanup only wastes disk space, and a directory that is not writable is reported by `save`.
      await deleteTemporaryFiles(filePath).catch(() => {})
      return readFile(filePath).catch((error: NodeJS.ErrnoException) => {
        if (error.code !== 'ENOENT') throw error
        return undefined
      })
    },
    save: async bytes => writeFileAtomically(filePath, bytes, { overwrite: true }),
    async quarantine(cause) {
      await rename(filePath, `${filePath}.damaged`)
      const message = `renamed ${filePath} to ${filePath}.damaged, and will learn peers again: ${cause.message}`
      reportWarning(new ChainmeshError('PEERS_FILE_DAMAGED', printable(message, 1000), { cause }))
    }
  }
}

/** Deletes the temporary files of saves that a crash interrupted, which would otherwise accumulate. */
async function deleteTemporaryFiles(filePath: string): Promise<void> {
  const pattern = new RegExp(`^${RegExp.escape(basename(filePath))}\\.[0-9a-f-]{36}\\.tmp$`)
  const directory = dirname(filePath)
  for (const name of await readdir(directory)) if (pattern.test(name)) await rm(join(directory, name))
}
