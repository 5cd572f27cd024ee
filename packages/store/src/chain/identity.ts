/** Resolves the genesis, the network id and the rules of the chain in a directory. */
import { ChainmeshError, equalBytes, fromKey, toHex } from '@chainmesh/core'
import { copyBytes } from '../copy-bytes.js'
import { requireChainRules } from '../rule-validation.js'
import { ChainDatabase } from './database.js'
import { BlockDecoder } from './block-decoder.js'
import { getPositionKey } from './position-record.js'
import type { ChainInit, ChainRules } from './types.js'

export interface ChainIdentity {
  genesis: Uint8Array
  network: Uint8Array
  rules: ChainRules
}

/**
 * Reads the genesis of a closed chain, or `undefined` if `directory` contains no chain. It modifies and creates no
 * file. Rejects with `DIRECTORY_LOCKED`, `STORE_DAMAGED`, `NEWER_FORMAT` or `BAD_DIRECTORY`.
 */
export async function readStoredGenesis(directory: string): Promise<Uint8Array | undefined> {
  const db = await ChainDatabase.openReadOnly(directory, false)
  try {
    return db && readGenesis(db)
  } finally {
    await db?.close()
  }
}

/** Throws `NO_GENESIS`, `BAD_GENESIS`, `BAD_RULES`, `FOREIGN_NETWORK`, or `STORE_DAMAGED` for a damaged genesis. */
export function identifyChain(
  init: Pick<ChainInit, 'directory' | 'genesis' | 'network' | 'rules'>,
  db: ChainDatabase
): ChainIdentity {
  const storedGenesis = readGenesis(db)
  const genesis = storedGenesis ?? (init.genesis && copyBytes(init.genesis))
  if (genesis === undefined) throw createNoGenesisError(init.directory)
  const rules = requireChainRules(typeof init.rules === 'function' ? init.rules(genesis) : (init.rules ?? {}))
  const decoder = new BlockDecoder(rules)
  const getHash = (block: Uint8Array): Uint8Array => {
    const link = decoder.decodeLink(block)
    if (link === undefined) throw createBadGenesisError('the link rule returned undefined for the genesis block')
    return link.hash
  }

  const network = copyBytes(
    storedGenesis === undefined ? getHash(genesis) : fromKey(getPositionKey(db.positions.getPublishedValue(0)!))
  )
  for (const expectedNetwork of [init.network, init.genesis && getHash(init.genesis)]) {
    if (expectedNetwork === undefined || equalBytes(expectedNetwork, network)) continue
    const subject = storedGenesis === undefined ? 'the genesis' : `the chain in ${init.directory}`
    throw new ChainmeshError(
      'FOREIGN_NETWORK',
      `${subject} belongs to network ${toHex(network)}, expected ${toHex(expectedNetwork)}`
    )
  }
  return { genesis, network, rules }
}

export function createNoGenesisError(directory: string): ChainmeshError<'NO_GENESIS'> {
  return new ChainmeshError('NO_GENESIS', `directory ${directory} contains no chain, so the option genesis is required`)
}

export function createBadGenesisError(reason: string, cause?: Error): ChainmeshError<'BAD_GENESIS'> {
  return new ChainmeshError('BAD_GENESIS', `invalid genesis block: ${reason}`, { cause })
}

/** The genesis is committed separately, so its record contains only that block. */
export function readGenesis(db: ChainDatabase): Uint8Array | undefined {
  const record = db.blocks.getPublishedRecord(0)
  if (record === undefined && db.meta.getPublishedValue('height') === undefined) return undefined
  if (
    record === undefined ||
    db.positions.getPublishedValue(0) === undefined ||
    db.checksums.verifyRecord(record) === false
  ) {
    throw db.createDamageError('the block at height 0 does not match its hash')
  }
  return record.bytes
}
