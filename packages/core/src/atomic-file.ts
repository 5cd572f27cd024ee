// This module needs a file system, so no entry point that a browser loads imports it.
import { randomUUID } from 'node:crypto'
import { link, mkdir, open, rename, rm, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'

export interface AtomicWriteOptions {
  /** Without it, the write fails with `EEXIST` if `path` exists, even if another process has only just created it. */
  overwrite?: boolean
  /** @default 0o600 */
  mode?: number
}

/**
 * Writes a file atomically and durably, through the temporary file `<path>.<uuid>.tmp`. Missing directories are created
 * with mode 0o700.
 */
export async function writeFileAtomically(
  path: string,
  contents: Uint8Array | string,
  { overwrite = false, mode = 0o600 }: AtomicWriteOptions = {}
): Promise<void> {
  const temporaryPath = `${path}.${randomUUID()}.tmp`
  await mkdir(dirname(path), { recursive: true, mode: 0o700 })
  try {
    await writeFile(temporaryPath, contents, { mode, flush: true })
    await (overwrite ? rename : link)(temporaryPath, path)
  } finally {
    await rm(temporaryPath, { force: true })
  }
  // The new directory entry is durable only after an fsync of the directory, which Windows does not support.
  if (process.platform === 'win32') return
  await using directory = await open(dirname(path))
  await directory.sync()
}
