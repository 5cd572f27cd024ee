/**
 * @packageDocumentation
 *
 * Fetches the transactions that relay missed. Peers exchange digests of their pools and, if those differ, find the
 * difference at a cost proportional to its size. Fetched transactions go through intake.
 *
 * @example
 *
 * ```ts
 * const host = await createLibp2p({
 *   services: {
 *     identify: identify(),
 *     nodeManager: nodeManager({ chain }),
 *     intake: intake({ chain, mempool }),
 *     mempoolSync: mempoolSync()
 *   }
 * })
 * ```
 */
import { requirePositive } from '@chainmesh/core/internal'
import { checkTypeName, registerService } from '@chainmesh/intake/internal'
import { MempoolSyncService } from './mempool-sync-service.js'
import type { MempoolSync, MempoolSyncComponents, MempoolSyncInit } from './types.js'

export type { MempoolSync, MempoolSyncComponents, MempoolSyncCounts, MempoolSyncInit } from './types.js'

export function mempoolSync(init: MempoolSyncInit = {}): (components: MempoolSyncComponents) => MempoolSync {
  const { name, intervalMs = 2000, settleMs = 3000, maxWastedBytesPerSecond = 256 * 1024 } = init
  const settings = { intervalMs, settleMs, maxWastedBytesPerSecond }
  requirePositive(settings)
  checkTypeName(name)
  return components =>
    registerService(components, 'mempoolSync', name, new MempoolSyncService(components, settings, name))
}
