import { sha256, toHex } from '@chainmesh/core'
import { sumByteLengths } from '@chainmesh/core/internal'
import { nip77 } from 'nostr-tools'
import type { Pools } from './pools.ts'

export function getIdListBytes({ remote }: Pools): number {
  return sumByteLengths(remote.map(sha256))
}

function createSealedStorage(txs: Uint8Array[]): nip77.NegentropyStorageVector {
  const storage = new nip77.NegentropyStorageVector()
  // Pools share no timestamps, so the order is by id alone.
  for (const tx of txs) storage.insert(0, toHex(sha256(tx)))
  storage.seal()
  return storage
}

/**
 * Negentropy from nostr-tools, with no frame limit, counted in bytes and not in Nostr's hex. The library implements
 * only the client role, which does not respond to a list of ids. So the server is charged only for the ids that the
 * client lacks, though a real one would send its whole range. Unlike Chainmesh, the client is not charged for
 * requesting the transactions.
 */
export function measureNegentropyBytes({ local, remote, missingCount }: Pools): number {
  const client = new nip77.Negentropy(createSealedStorage(local), Infinity)
  const server = new nip77.Negentropy(createSealedStorage(remote), Infinity)
  const missingIds = new Set<string>()
  let bytes = 0
  for (let message: string | null = client.initiate(); message !== null;) {
    bytes += message.length / 2
    message = server.reconcile(message, id => {
      missingIds.add(id)
      bytes += id.length / 2
    })
    if (message === null) break
    bytes += message.length / 2
    message = client.reconcile(message, undefined, id => missingIds.add(id))
  }
  if (missingIds.size !== missingCount)
    throw new Error(`negentropy found ${missingIds.size} missing ids, expected ${missingCount}`)
  return bytes
}
