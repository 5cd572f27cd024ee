import { existsSync } from 'node:fs'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { generateKey, loadAuthorityKey, saveAuthorityKey } from '@chainmesh/ledger'
import type { DataDirectory } from './data-directory.js'
import type { KeyPair } from '@chainmesh/ledger'

export async function ensureAuthorityKey({ authorityFile }: DataDirectory): Promise<KeyPair> {
  if (!existsSync(authorityFile)) {
    using key = generateKey()
    await saveAuthorityKey(authorityFile, key)
  }
  return loadAuthorityKey(authorityFile)
}

export async function requireAuthorityKey({ path, authorityFile }: DataDirectory): Promise<KeyPair> {
  if (existsSync(authorityFile)) return loadAuthorityKey(authorityFile)
  throw new ChainmeshError(
    'NO_KEY',
    `--propose needs an authority key, and ${path} has none: chainmesh init creates a network with one, and chainmesh authority a key for a genesis to name`
  )
}
