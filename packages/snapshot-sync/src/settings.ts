import { ChainmeshError, printable } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import type { SnapshotSyncInit } from './types.js'

export interface SnapshotSyncSettings extends Required<Omit<SnapshotSyncInit, 'id'>> {
  /** In lower-case hex. */
  pinnedId: string | undefined
}

/** Throws `BAD_OPTION`. */
export function resolveSettings(init: SnapshotSyncInit): SnapshotSyncSettings {
  const { maxBufferBytes = 16 * 2 ** 20, maxSnapshotBytes = 16 * 2 ** 30 } = init
  const { timeoutMs = 10_000, maxServeBytesPerSecond = 64 * 2 ** 20 } = init
  const limits = { maxBufferBytes, maxSnapshotBytes, timeoutMs, maxServeBytesPerSecond }
  requirePositive(limits)
  return { ...limits, pinnedId: init.id === undefined ? undefined : parseSnapshotId(init.id) }
}

function parseSnapshotId(id: unknown): string {
  const text = id instanceof Uint8Array ? id.toHex() : String(id)
  const hex = /^(?:0x)?([\da-f]{64})$/i.exec(text.trim())?.[1]
  if (hex !== undefined) return hex.toLowerCase()
  throw new ChainmeshError('BAD_OPTION', `a snapshot id must be 32 bytes or 64 hex digits, not "${printable(text)}"`)
}
