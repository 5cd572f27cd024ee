/** The snapshot commands that work on a data directory and on exported files. */
import { existsSync, lstatSync, statSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { ChainmeshError, equalBytes, parseHex, toHex } from '@chainmesh/core'
import { decodeGenesis, genesisHash, openLedger } from '@chainmesh/ledger'
import { toSnapshotResult } from '@chainmesh/node/internal/rpc/snapshot-methods'
import { exportSnapshot, listSnapshots, readSnapshotFile } from '@chainmesh/store'
import { DataDirectory } from '../data-directory.js'
import { writeGenesis } from '../genesis-file.js'
import { findLocalGenesis } from '../local-genesis.js'
import { printFields, printHint, quoteShellArgument } from '../output.js'
import { recordPinnedSnapshot } from '../snapshot-pin.js'
import type { OutputOptions } from '../output.js'
import type { SnapshotInfo } from '@chainmesh/core'
import type { Genesis, Ledger } from '@chainmesh/ledger'
import type { SnapshotResult } from '@chainmesh/node/rpc-client'
import type { SnapshotFileInfo } from '@chainmesh/store'

interface DirectoryOptions extends OutputOptions {
  dataDir: string
  network?: string | undefined
}

export interface ImportOptions extends DirectoryOptions {
  snapshot?: string
}

export async function listInDirectory(directory: DataDirectory, options: DirectoryOptions): Promise<SnapshotResult[]> {
  return (await readSnapshots(directory, options)).map(toSnapshotResult)
}

export async function createInDirectory(directory: DataDirectory, options: DirectoryOptions): Promise<SnapshotResult> {
  if (!existsSync(directory.chainDirectory)) throw createNoChainError(directory)
  return directory.withLock(async () => {
    const genesis = await findLocalGenesis(directory, parseNetwork(options))
    return useLedger(directory, genesis, async ({ chain }) => toSnapshotResult(await chain.snapshots!.create()))
  })
}

/** With one argument, that is the file, and the newest snapshot is exported. */
export async function runSnapshotExport(
  [idText, outputFile]: [id: string | undefined, file: string],
  options: DirectoryOptions
): Promise<void> {
  const requestedId = idText === undefined ? undefined : parseHex(idText, 'the snapshot id', 32)
  const file = resolve(outputFile)
  if (lstatSync(file, { throwIfNoEntry: false }) !== undefined)
    throw new ChainmeshError('BAD_FILE', `${file} already exists, and was not modified: name a new file`)
  if (statSync(dirname(file), { throwIfNoEntry: false })?.isDirectory() !== true)
    throw new ChainmeshError('BAD_FILE', `cannot write ${file}: there is no directory ${dirname(file)}`)
  const directory = new DataDirectory(options.dataDir, 'node')
  const snapshot = (await readSnapshots(directory, options)).find(
    ({ id }) => requestedId === undefined || equalBytes(id, requestedId)
  )
  if (snapshot === undefined) {
    const description =
      requestedId === undefined
        ? ': take one with chainmesh snapshot create'
        : ` ${toHex(requestedId)}: see chainmesh snapshot list`
    throw new ChainmeshError('NOT_FOUND', `${directory.path} has no snapshot${description}`)
  }
  await exportSnapshot(directory.chainDirectory, snapshot.id, file)
  printFields(options, { ...toSnapshotResult(snapshot), file })
}

export async function runSnapshotImport(file: string, options: ImportOptions, signal: AbortSignal): Promise<void> {
  const directory = new DataDirectory(options.dataDir, 'node')
  const { snapshot, genesis } = await readExpectedSnapshot(resolve(file), options)
  // Also checked before the lock is taken, which adds a file.
  if (existsSync(directory.genesisFile)) await findLocalGenesis(directory, snapshot.network)
  try {
    await directory.withLock(async commit => {
      await findLocalGenesis(directory, snapshot.network)
      await useLedger(directory, genesis, async ({ chain }) => {
        const { height, hash, lowest } = chain.status()
        // An earlier run was killed after its commit.
        if (
          lowest === height &&
          equalBytes(hash, snapshot.hash) &&
          chain.snapshots!.list().some(({ id }) => equalBytes(id, snapshot.id))
        )
          return
        if (height >= snapshot.height) {
          throw new ChainmeshError(
            'SNAPSHOT_REJECTED',
            `${directory.path} is at height ${height}, which is not below the snapshot's height ${snapshot.height}`
          )
        }
        await chain.snapshots!.importFile(resolve(file), { id: snapshot.id, signal })
      })
      if (!existsSync(directory.genesisFile)) await writeGenesis(directory.genesisFile, genesis)
      await recordPinnedSnapshot(directory, snapshot)
      commit()
    })
  } catch (error) {
    throw signal.aborted ? new ChainmeshError('INTERRUPTED', 'the import was interrupted') : error
  }
  printFields(options, { ...toSnapshotResult(snapshot), network: toHex(snapshot.network) })
  if (options.json === true) return
  const command = `chainmesh node --data-dir ${quoteShellArgument(options.dataDir)} --bootstrap ADDRESS`
  const warning =
    "The state is only as trustworthy as the file: compare this id with your network's, or give --snapshot."
  printHint('', ...(options.snapshot === undefined ? [warning] : []), `Start the node with: ${command}`)
}

/** Checks the file's header against the options, before the data directory is touched. */
async function readExpectedSnapshot(
  file: string,
  options: ImportOptions
): Promise<{ snapshot: SnapshotFileInfo; genesis: Genesis }> {
  const expectedId = options.snapshot === undefined ? undefined : parseHex(options.snapshot, 'the snapshot id', 32)
  const expectedNetwork = parseNetwork(options)
  const stats = statSync(file, { throwIfNoEntry: false })
  if (stats?.isFile() !== true) {
    const reason = stats === undefined ? 'there is no such file' : 'it is not a regular file'
    throw new ChainmeshError('BAD_FILE', `cannot read the snapshot ${file}: ${reason}`)
  }
  const snapshot = await readSnapshotFile(file)
  if (expectedNetwork !== undefined && !equalBytes(expectedNetwork, snapshot.network)) {
    throw new ChainmeshError(
      'FOREIGN_NETWORK',
      `${file} is a snapshot of the network ${toHex(snapshot.network)}, not of ${toHex(expectedNetwork)}`
    )
  }
  if (expectedId !== undefined && !equalBytes(expectedId, snapshot.id))
    throw new ChainmeshError('BAD_SNAPSHOT', `${file} is the snapshot ${toHex(snapshot.id)}, not ${toHex(expectedId)}`)
  if (!equalBytes(genesisHash(snapshot.genesis), snapshot.network))
    throw new ChainmeshError(
      'BAD_SNAPSHOT',
      `${file} is damaged, or not a ledger's: its genesis does not match its network`
    )
  return { snapshot, genesis: decodeGenesis(snapshot.genesis) }
}

async function readSnapshots(directory: DataDirectory, options: DirectoryOptions): Promise<SnapshotInfo[]> {
  const hasChain = existsSync(directory.chainDirectory)
  if (!hasChain && !existsSync(directory.genesisFile)) throw createNoChainError(directory)
  if (options.network !== undefined) await findLocalGenesis(directory, parseNetwork(options))
  return hasChain ? listSnapshots(directory.chainDirectory) : []
}

/** The node's own retention settings are unknown here, so nothing is pruned and no snapshot is deleted. */
async function useLedger<Result>(
  { chainDirectory: path }: DataDirectory,
  genesis: Genesis | undefined,
  task: (ledger: Ledger) => Promise<Result>
): Promise<Result> {
  const ledger = await openLedger({
    path,
    genesis,
    workers: 1,
    snapshotInterval: 0,
    retainSnapshots: Number.MAX_SAFE_INTEGER
  })
  return task(ledger).finally(ledger.close)
}

function parseNetwork({ network }: DirectoryOptions): Uint8Array | undefined {
  return network === undefined ? undefined : parseHex(network, 'the network hash', 32)
}

function createNoChainError({ path }: DataDirectory): ChainmeshError {
  return new ChainmeshError('NO_GENESIS', `${path} contains no chain database: give a node's --data-dir, or --rpc`)
}
