/** The RPC methods of a chain that has snapshots. */
import { ChainmeshError, toHex } from '@chainmesh/core'
import { formatParam } from './params.js'
import type { MethodWithContext } from './dispatch.js'
import type { SnapshotResult } from './messages.js'
import type { ChainSnapshots, SnapshotInfo } from '@chainmesh/core'

export function createSnapshotMethods(snapshots: ChainSnapshots): Record<string, MethodWithContext> {
  let pendingCreation: Promise<SnapshotResult> | undefined
  const createSnapshot = async (): Promise<SnapshotResult> => toSnapshotResult(await snapshots.create!())

  const createMethod: MethodWithContext = async (params, context) => {
    context.requireAdmin()
    // An ignored `height` would return a snapshot of another block than the caller expects.
    const [paramName] = Object.keys(params)
    if (paramName !== undefined) {
      throw new ChainmeshError(
        'BAD_PARAMS',
        `unknown parameter ${formatParam(paramName)}; snapshot_create has none, and takes a snapshot at the head`
      )
    }
    return (pendingCreation ??= createSnapshot().finally(() => {
      pendingCreation = undefined
    }))
  }

  return {
    snapshot_list: () => snapshots.list().map(toSnapshotResult),
    ...(snapshots.create !== undefined && { snapshot_create: createMethod })
  }
}

export function toSnapshotResult({ id, height, hash, bytes }: SnapshotInfo): SnapshotResult {
  return { id: toHex(id), height, hash: toHex(hash), bytes }
}
