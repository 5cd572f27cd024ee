import { existsSync } from 'node:fs'
import { ChainmeshError, hasCode, toHex } from '@chainmesh/core'
import { genesisHash, verifyLedger } from '@chainmesh/ledger'
import { DataDirectory } from '../data-directory.js'
import { readGenesis } from '../genesis-file.js'
import { printResult } from '../output.js'
import { showProgress } from '../progress.js'
import type { OutputOptions } from '../output.js'
import type { ProgressDisplay } from '../progress.js'
import type { VerifyLedgerResult } from '@chainmesh/ledger'

export async function runVerify(options: OutputOptions & { dataDir: string }, signal: AbortSignal): Promise<void> {
  const result = await verifyDirectory(new DataDirectory(options.dataDir, 'node'), signal)
  if (result.ok) {
    const { height, hash, finalized, txCount, queuedCount } = result
    const fields = { height, head: toHex(hash), finalized, transfers: txCount, queued: queuedCount }
    const scope = result.lowest !== undefined && { lowest: result.lowest, replayedFrom: result.replayedFrom ?? null }
    const rows = [['result', 'ok'], ...Object.entries(fields), ...describeScope(result)]
    return printResult(options, { ok: true, ...fields, ...scope }, rows)
  }
  const { height, reason } = result
  if (options.json === true) printResult(options, { ok: false, height: height ?? null, reason }, [])
  throw new ChainmeshError('CORRUPT', height === undefined ? reason : `the first bad height is ${height}: ${reason}`)
}

/** States what was not checked, for a directory that was pruned or restored from a snapshot. */
function describeScope({ height, lowest, replayedFrom }: Extract<VerifyLedgerResult, { ok: true }>): string[][] {
  if (lowest === undefined) return []
  return [
    ['blocks', `checked from height ${lowest} to ${height}; earlier ones are pruned or were never downloaded`],
    [
      'state',
      replayedFrom === undefined
        ? 'not checked: no kept snapshot can be replayed to the head'
        : `replayed from the snapshot at height ${replayedFrom}, whose own state is trusted`
    ]
  ]
}

async function verifyDirectory(directory: DataDirectory, signal: AbortSignal): Promise<VerifyLedgerResult> {
  const network = existsSync(directory.genesisFile) ? genesisHash(await readGenesis(directory.genesisFile)) : undefined
  let progress: ProgressDisplay | undefined
  try {
    return await verifyLedger({
      path: directory.chainDirectory,
      network,
      signal,
      onProgress: ({ height, headHeight }) => {
        ;(progress ??= showProgress('verifying blocks', headHeight)).update(height)
      }
    })
  } catch (error) {
    if (signal.aborted) throw new ChainmeshError('INTERRUPTED', 'verification was interrupted')
    if (hasCode(error, 'DIRECTORY_LOCKED'))
      throw new ChainmeshError(error.code, `${directory.path} is in use: stop its node first`)
    if (hasCode(error, 'NO_GENESIS'))
      throw new ChainmeshError(error.code, `${directory.path} contains no chain database`)
    throw error
  } finally {
    progress?.stop()
  }
}
