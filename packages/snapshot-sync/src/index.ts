/**
 * @packageDocumentation
 *
 * Serves the snapshots of `chain.snapshots`, and starts a node from one that the operator has pinned or the chain's
 * rules authenticate. Block sync continues from there.
 *
 * @example
 *
 * ```ts
 * const host = await createLibp2p({ services: chainmesh({ chain, mempool, bootstrap, snapshotSync: { id } }) })
 * host.services.snapshotSync?.on('progress', ({ reason }) => { console.log(reason) })
 * ```
 */
import { resolveSettings } from './settings.js'
import { SnapshotSyncService } from './snapshot-sync-service.js'
import type { SnapshotSync, SnapshotSyncComponents, SnapshotSyncInit } from './types.js'

export type * from './types.js'

/** Throws `BAD_OPTION`. */
export function snapshotSync(init: SnapshotSyncInit = {}): (components: SnapshotSyncComponents) => SnapshotSync {
  const settings = resolveSettings(init)
  return components => new SnapshotSyncService(components, settings)
}
