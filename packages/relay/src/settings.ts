import { ChainmeshError } from '@chainmesh/core'

export interface RelaySettings {
  /**
   * How long an announcement is delayed, to be batched with others. While a node's routes work, it allows all
   * peers but one a longer delay, of up to a second. 0 disables both.
   *
   * @default 50, and 0 for blocks
   */
  announceDelayMs: number
  /**
   * A larger item is never pushed, only announced.
   *
   * @default 16 KiB, and 256 KiB for blocks
   */
  maxPushBytes: number
  /**
   * The first item from a new entry point is pushed to all peers, to find the fastest routes, unless it is larger.
   *
   * @default 2 KiB, and 0 for blocks
   */
  maxFloodBytes: number
  /**
   * How long a peer has to respond to a pull before the next announcer is tried.
   *
   * @default 2000
   */
  pullTimeoutMs: number
  /**
   * The number of duplicate bodies per item that is tolerated to reduce latency.
   *
   * @default 0.1, and 1 for blocks
   */
  spareCopies: number
  /**
   * How many bytes of accepted items are retained, for up to a minute, to serve pulls.
   *
   * @default 128 MiB
   */
  maxRetainedBytes: number
  /**
   * The rate limit per peer for bodies that are not accepted, such as duplicates. The burst is 16 times this value.
   *
   * @default 1 MiB, and 16 MiB for blocks
   */
  maxWastedBytesPerSecond: number
  /**
   * How long `stop` waits for peers to receive the queued items.
   *
   * @default 3000
   */
  flushTimeoutMs: number
}

export const ITEM_DEFAULTS: RelaySettings = {
  announceDelayMs: 50,
  maxPushBytes: 16 * 1024,
  maxFloodBytes: 2 * 1024,
  pullTimeoutMs: 2000,
  spareCopies: 0.1,
  maxRetainedBytes: 128 * 1024 * 1024,
  maxWastedBytesPerSecond: 1024 * 1024,
  flushTimeoutMs: 3000
}

/** Blocks are infrequent and latency-critical, so more bandwidth is spent on them. */
export const BLOCK_DEFAULTS: RelaySettings = {
  ...ITEM_DEFAULTS,
  announceDelayMs: 0,
  maxPushBytes: 256 * 1024,
  maxFloodBytes: 0,
  spareCopies: 1,
  maxWastedBytesPerSecond: 16 * 1024 * 1024
}

export function resolveRelaySettings(defaults: RelaySettings, overrides: Partial<RelaySettings>): RelaySettings {
  const settings = { ...defaults }
  for (const name of Object.keys(defaults) as Array<keyof RelaySettings>) {
    const value = (settings[name] = overrides[name] ?? defaults[name])
    const minValue = name === 'pullTimeoutMs' || name === 'maxWastedBytesPerSecond' ? 1 : 0
    if (!(Number.isFinite(value) && value >= minValue)) {
      throw new ChainmeshError(
        'BAD_OPTION',
        `${name} must be a finite number of at least ${minValue}, got ${String(value)}`
      )
    }
  }
  return settings
}
