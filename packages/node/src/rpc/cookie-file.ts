import { readFile, rm } from 'node:fs/promises'
import { asError, ChainmeshError, printable } from '@chainmesh/core'
import { writeFileAtomically } from '@chainmesh/core/internal/atomic-file'
import { encodeSecret } from '@chainmesh/core/internal/secrets'

const DISK_FULL_CODES = new Set(['ENOSPC', 'EDQUOT', 'EFBIG'])

/**
 * Replaces the file at `path`, with mode 0o600. A failure is `CANNOT_WRITE_COOKIE`. It is thrown, except that a full
 * disk is passed to `onError`: the node can still serve its chain.
 */
export async function writeCookieFile(path: string, cookie: string, onError: (error: Error) => void): Promise<void> {
  using contents = encodeSecret(cookie)
  try {
    await writeFileAtomically(path, contents, { overwrite: true })
  } catch (cause) {
    const message = printable(`cannot write the cookie file ${path}: ${asError(cause).message}`, 1000)
    const error = new ChainmeshError('CANNOT_WRITE_COOKIE', message, { cause })
    if (!DISK_FULL_CODES.has((cause as NodeJS.ErrnoException).code ?? '')) throw error
    onError(error)
  }
}

/** Keeps a file that no longer contains `cookie`, because it belongs to another node. */
export async function removeCookieFile(path: string, cookie: string): Promise<void> {
  const contents = await readFile(path, 'utf8').catch(() => undefined)
  if (contents === cookie) await rm(path, { force: true })
}
