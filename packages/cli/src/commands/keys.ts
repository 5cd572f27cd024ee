/** Both commands generate a key locally if none exists, and print only its public part. They are idempotent. */
import { loadIdentity } from '@chainmesh/node'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { ensureAuthorityKey } from '../authority-key.js'
import { DataDirectory } from '../data-directory.js'
import { BOOTSTRAP_DIRECTORY, NODE_DIRECTORY } from '../defaults.js'
import { printFields } from '../output.js'
import type { Role } from '../data-directory.js'
import type { OutputOptions } from '../output.js'

export async function runAuthority(options: OutputOptions & { dataDir: string }): Promise<void> {
  const directory = new DataDirectory(options.dataDir, 'node')
  await directory.create()
  using key = await ensureAuthorityKey(directory)
  printFields(options, { authority: key.address })
}

export async function runIdentity(options: OutputOptions & { dataDir?: string; role: Role }): Promise<void> {
  const directory = new DataDirectory(
    options.dataDir ?? (options.role === 'node' ? NODE_DIRECTORY : BOOTSTRAP_DIRECTORY),
    options.role
  )
  await directory.create()
  directory.keepIdentity()
  printFields(options, { peerId: peerIdFromPrivateKey(await loadIdentity(directory.identityFile)).toString() })
}
