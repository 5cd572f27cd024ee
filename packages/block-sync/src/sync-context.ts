import type { ServeRateLimiter } from './serve-rate-limiter.js'
import type { ChainReader } from './serve.js'
import type { BlockSyncComponents } from './types.js'
import type { PortGate } from '@chainmesh/core/internal'

/** What the parts of block sync share between `start` and `stop`. */
export interface SyncContext {
  components: BlockSyncComponents
  /** The chain guarded by `gate`, for reads that may still be pending after `stop`. */
  chain: ChainReader
  gate: PortGate
  maxBlockBytes: number
  rateLimiter: ServeRateLimiter
}
