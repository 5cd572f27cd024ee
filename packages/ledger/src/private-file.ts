import { readFile } from 'node:fs/promises'
import { writeFileAtomically, type AtomicWriteOptions } from '@chainmesh/core/internal/atomic-file'
import { decodeSecretJson } from '@chainmesh/core/internal/json'
import { encodeSecret } from '@chainmesh/core/internal/secrets'

const VERSION = 1

/** Writes a versioned JSON file atomically, with mode 0o600. */
export async function writePrivateFile(path: string, fields: object, options?: AtomicWriteOptions): Promise<void> {
  using contents = encodeSecret(`${JSON.stringify({ version: VERSION, ...fields }, undefined, 2)}\n`)
  await writeFileAtomically(path, contents, options)
}

/**
 * Passes the file's fields to `decode`, which throws if they are invalid. No error quotes the file, which may contain a
 * secret.
 */
export async function readPrivateFile<T>(path: string, decode: (fields: Record<string, unknown>) => T): Promise<T> {
  return decodeSecretJson(await readFile(path), VERSION, decode)
}
