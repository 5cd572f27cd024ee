import { join } from 'node:path'
import { LmdbStore } from '@chainmesh/broadcast-queue/durable'
import { ChainmeshError, hasCode } from '@chainmesh/core'
import { toPlainOptions } from '@chainmesh/core/internal'
import { verifyChain } from '@chainmesh/store'
import { genesisHash } from './genesis.js'
import { ConfirmedArchive } from './outbox/archive.js'
import { QUEUE_DIRECTORY } from './outbox/outbox.js'
import { decodeStoredTransfer } from './outbox/tracker.js'
import { createChainRules } from './rules/chain-rules.js'
import { verifyTransfer } from './transfer.js'
import type { ChainRules, VerifyChainInit, VerifyChainResult } from '@chainmesh/store'

export interface VerifyLedgerInit extends Pick<VerifyChainInit, 'network' | 'onProgress' | 'signal'> {
  /** The directory of a ledger that is not open. */
  path: string
}

export type VerifyLedgerResult =
  | (Extract<VerifyChainResult, { ok: true }> & { queuedCount: number })
  | Extract<VerifyChainResult, { ok: false }>

/** Checks the chain as `verifyChain` does, and then every acknowledged transfer. It changes nothing. */
export async function verifyLedger(options: VerifyLedgerInit): Promise<VerifyLedgerResult> {
  const { path, network, onProgress, signal } = toPlainOptions(options)
  let storedNetwork!: Uint8Array
  const createRules = (genesisBytes: Uint8Array): ChainRules => {
    storedNetwork = genesisHash(genesisBytes)
    const verifiedCount = new BigUint64Array(new SharedArrayBuffer(BigUint64Array.BYTES_PER_ELEMENT))
    // A stored block is valid even if the local clock is now behind its slot.
    return createChainRules(genesisBytes, { verifiedCount, readWallTime: () => Infinity }).rules
  }
  try {
    const result = await verifyChain({ directory: path, network, rules: createRules, onProgress, signal })
    return result.ok
      ? { ...result, queuedCount: await verifyQueue(join(path, QUEUE_DIRECTORY), storedNetwork) }
      : result
  } catch (error) {
    if (hasCode(error, 'BAD_GENESIS')) return { ok: false, height: 0, reason: error.message }
    if (!hasCode(error, 'STORE_DAMAGED') && !hasCode(error, 'CORRUPT_ENTRY')) throw error
    return { ok: false, height: undefined, reason: error.message }
  }
}

/** Returns how many transfers it has checked. */
async function verifyQueue(path: string, network: Uint8Array): Promise<number> {
  let transferCount = await LmdbStore.verify(path, payload => {
    decodeStoredTransfer(payload, path)
  })
  const archive = new ConfirmedArchive(path)
  for (const segment of archive.getSegments()) {
    const txs = await archive.read(segment)
    if (txs.some(tx => verifyTransfer(tx, network) !== undefined)) {
      throw new ChainmeshError(
        'STORE_DAMAGED',
        `${segment.path} contains an invalid transfer: restore it from a backup, or delete it`
      )
    }
    transferCount += txs.length
  }
  return transferCount
}
