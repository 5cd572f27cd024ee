import { existsSync } from 'node:fs'
import { ChainmeshError, equalBytes, toHex } from '@chainmesh/core'
import { genesisHash, storedGenesis } from '@chainmesh/ledger'
import { readGenesis } from './genesis-file.js'
import type { DataDirectory } from './data-directory.js'
import type { Genesis } from '@chainmesh/ledger'

/** Returns the genesis in `directory`, if it has one. Throws `FOREIGN_DIRECTORY` if that is not `network`'s. */
export async function findLocalGenesis(
  directory: DataDirectory,
  network: Uint8Array | undefined
): Promise<Genesis | undefined> {
  const genesis = existsSync(directory.genesisFile)
    ? await readGenesis(directory.genesisFile)
    : await storedGenesis(directory.chainDirectory)
  if (genesis === undefined || network === undefined || equalBytes(network, genesisHash(genesis))) return genesis
  throw new ChainmeshError(
    'FOREIGN_DIRECTORY',
    `${directory.path} belongs to the network ${toHex(genesisHash(genesis))}, not to ${toHex(network)}`
  )
}
