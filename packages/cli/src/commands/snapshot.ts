/** `snapshot create` and `snapshot list`, which use a running node, or else a stopped node's directory. */
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { ChainmeshError, hasCode } from '@chainmesh/core/internal/errors'
import { callAsLocalAdmin, callLocalNode } from '../cookie-client.js'
import { DataDirectory } from '../data-directory.js'
import { NODE_DIRECTORY } from '../defaults.js'
import { printFields, printHint, printResult } from '../output.js'
import type { ClientOptions } from './queries.js'
import type { SnapshotResult } from '@chainmesh/node/rpc-client'

export async function runSnapshotCreate(options: ClientOptions): Promise<void> {
  const snapshot = await useNodeOrDirectory<SnapshotResult>(
    options,
    async () => callAsLocalAdmin(options, 'snapshot_create'),
    async directory => (await import('./snapshot-files.js')).createInDirectory(directory, options)
  )
  printFields(options, { ...snapshot })
}

export async function runSnapshotList(options: ClientOptions): Promise<void> {
  const snapshots = await useNodeOrDirectory<SnapshotResult[]>(
    options,
    async () => callLocalNode(options, 'snapshot_list'),
    async directory => (await import('./snapshot-files.js')).listInDirectory(directory, options)
  )
  if (snapshots.length === 0 && options.json !== true)
    return printHint('There is no snapshot yet. Take one with: chainmesh snapshot create')
  const rows = snapshots.map(({ id, height, hash, bytes }) => [id, height, hash, bytes])
  printResult(options, snapshots, [['id', 'height', 'hash', 'bytes'], ...rows])
}

async function useNodeOrDirectory<Result>(
  options: ClientOptions,
  callNode: () => Promise<Result>,
  useDirectory: (directory: DataDirectory) => Promise<Result>
): Promise<Result> {
  const callSnapshotMethod = async (): Promise<Result> =>
    callNode().catch((cause: unknown) => {
      if (!hasCode(cause, 'UNKNOWN_METHOD')) throw cause
      const reason = 'it is a bootstrap node, an older release, or a chain without snapshots'
      throw new ChainmeshError(cause.code, `the node has no snapshot methods: ${reason}`, { cause })
    })
  if (options.isRpcExplicit === true) return callSnapshotMethod()

  const directory = new DataDirectory(options.dataDir, 'node')
  if (existsSync(directory.cookieFile)) {
    try {
      return await callSnapshotMethod()
    } catch (error) {
      // A node that was killed leaves its cookie.
      const isRefused =
        hasCode(error, 'RPC_UNREACHABLE') && (error.cause as NodeJS.ErrnoException).code === 'ECONNREFUSED'
      if (!isRefused && !hasCode(error, 'STALE_COOKIE')) throw error
    }
  }
  const hasNetwork = existsSync(directory.chainDirectory) || existsSync(directory.genesisFile)
  const isOtherDirectory = resolve(options.dataDir) !== NODE_DIRECTORY && !options.hasRpcHost && !options.hasRpcPort
  return hasNetwork || isOtherDirectory ? useDirectory(directory) : callSnapshotMethod()
}
