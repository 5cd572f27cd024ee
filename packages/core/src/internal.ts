/**
 * Helpers that the Chainmesh packages share. They are not public API. `@chainmesh/core/internal/<module>` loads a
 * single module, for those that are not listed here or where startup time matters.
 */
export {
  allocatePooled,
  allocateUnpooled,
  allocateZeroed,
  concatPooled,
  getUtf8Length,
  readLatin1,
  writeLatin1
} from '#platform'
export * from './backoff.js'
export * from './batch-calls.js'
export { compactBytes, concatBytes, createBufferAllocator, sumByteLengths, toDataView } from './bytes.js'
export { createNotConnectedError } from './channel/peer-channels.js'
export { getWallTime, MAX_TIMER_MS, unreferencedClock } from './clock.js'
export { decodeFromPeer, requirePositive } from './errors.js'
export { guardErrorReporter, guardListener, reportListenerFailure } from './events.js'
export * from './integer-hash.js'
export * from './limits.js'
export * from './options.js'
export { getPackedLength } from './packing.js'
export * from './peer-rate-limiter.js'
export { NODE_MANAGER_CAPABILITY } from './peers.js'
export * from './port-gate.js'
export * from './protobuf.js'
export * from './round-trip.js'
export * from './serial-queue.js'
export * from './slab-allocator.js'
export * from './thenable.js'
export * from './timeout.js'
export { isVerdict } from './verdict.js'
export { TransientMap } from './transient-map.js'
export * from './snapshot-manifest.js'
