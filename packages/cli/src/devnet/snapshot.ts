/** Takes the snapshot from which the devnet's late joiner starts. */
import { readFile } from 'node:fs/promises'
import { join } from 'node:path'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { COOKIE_FILE } from '../defaults.js'
import { pollUntil } from './step.js'
import type { DevnetNode } from './cluster.js'
import type { BlockResult, NodeStatus, SnapshotResult } from '@chainmesh/node/rpc-client'

/** Two blocks of each authority. The joiner treats the snapshot's block as final, so no branch may replace it. */
const CONFIRMATION_BLOCKS = 4

/** Takes a snapshot at the first node's head, and repeats that if a reorganisation drops its block. */
export async function takeConfirmedSnapshot(nodes: DevnetNode[], signal: AbortSignal): Promise<SnapshotResult> {
  const adminClient = RpcClient.fromCookie(await readFile(join(nodes[0]!.details.dataDir, COOKIE_FILE), 'utf8'))
  for (;;) {
    const snapshot = await adminClient.call('snapshot_create', undefined, { signal })
    const { height } = snapshot
    const hashes = await Promise.all(
      nodes.map(async ({ client }) => {
        await pollUntil(signal, async () => {
          const status = await client.call<NodeStatus>('node_status', undefined, { signal })
          return status.height >= height + CONFIRMATION_BLOCKS
        })
        return (await client.call<BlockResult>('block_get', { height }, { signal })).hash
      })
    )
    if (hashes.every(hash => hash === snapshot.hash)) return snapshot
  }
}
