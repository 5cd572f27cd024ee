import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { KeyPair } from '@chainmesh/ledger/client'

const createKey = byte => new KeyPair(Buffer.alloc(32, byte))

export const [alice, bob, carol] = [1, 2, 3].map(createKey)

/** In round-robin order: `authorities[slot % count]` signs, for the first `count` of them. */
export const authorities = [11, 12, 13].map(createKey).sort((a, b) => (a.address < b.address ? -1 : 1))

export async function createTempDirectory(t) {
  const directory = await mkdtemp(join(tmpdir(), 'chainmesh-ledger-'))
  t.teardown(() => rm(directory, { recursive: true, force: true }))
  return directory
}

export function flipBit(bytes, offset) {
  const copy = Buffer.from(bytes)
  copy[offset] ^= 1
  return copy
}
