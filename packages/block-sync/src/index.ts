/**
 * @packageDocumentation
 *
 * Keeps a chain in sync with its peers. When a peer claims a heavier head, block sync downloads that branch by height
 * from every peer that has it, and imports it in order. It also serves the local blocks and the genesis.
 *
 * @example
 *
 * ```ts
 * const host = await createLibp2p({
 *   services: {
 *     identify: identify(),
 *     nodeManager: nodeManager({ chain }),
 *     intake: intake({ chain }),
 *     blockSync: blockSync()
 *   }
 * })
 * host.services.blockSync.on('progress', ({ height, target }) => { console.log(`${height} of ${target}`) })
 * ```
 */
import { DEFAULT_MAX_BLOCK_BYTES, requirePositive } from '@chainmesh/core/internal'
import { BlockSyncService } from './block-sync-service.js'
import { GenesisFetcherService } from './genesis-fetcher.js'
import type { BlockSync, BlockSyncComponents, BlockSyncInit, GenesisFetcher, GenesisFetcherInit } from './types.js'
import type { ProtocolComponents } from '@chainmesh/core'

export type { FinalityConflict } from './schedule/actions.js'
export type {
  BlockSync,
  BlockSyncComponents,
  BlockSyncEvents,
  BlockSyncInit,
  FetchBlockOptions,
  GenesisCheck,
  GenesisFetcher,
  GenesisFetcherInit,
  SyncProgress
} from './types.js'

export function blockSync(init: BlockSyncInit = {}): (components: BlockSyncComponents) => BlockSync {
  const { maxBufferBytes = 64 * 1024 * 1024, maxBlockBytes = Infinity, timeoutMs = 5000, relayGraceMs = 1000 } = init
  const { maxServeBytesPerSecond = 256 * 1024 * 1024, maxProofHeaders = 32_000_000 } = init
  const settings = { maxBufferBytes, maxBlockBytes, timeoutMs, relayGraceMs, maxServeBytesPerSecond, maxProofHeaders }
  requirePositive(settings)
  return components => new BlockSyncService(components, settings)
}

/** Replaces `blockSync` on a host that has a node manager but no chain yet. */
export function genesisFetcher(init: GenesisFetcherInit = {}): (components: ProtocolComponents) => GenesisFetcher {
  const { maxBlockBytes = DEFAULT_MAX_BLOCK_BYTES } = init
  requirePositive({ maxBlockBytes })
  return components => new GenesisFetcherService(components, maxBlockBytes)
}
