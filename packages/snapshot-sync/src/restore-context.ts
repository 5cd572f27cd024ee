import type { SnapshotSyncSettings } from './settings.js'
import type { SnapshotClient } from './snapshot-client.js'
import type { Chain, ChainSnapshots, Peers } from '@chainmesh/core'

/** What the parts of a restore share. */
export interface RestoreContext {
  nodeManager: Peers
  chain: Pick<Chain, 'status'>
  snapshots: ChainSnapshots
  settings: SnapshotSyncSettings
  /** For offers and chunks. */
  chunkClient: SnapshotClient
  /** For manifests and anchors. */
  metadataClient: SnapshotClient
}
