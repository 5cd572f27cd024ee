import type { ClockOffset } from '@chainmesh/core'

// Peers refuse a block until its slot is near, and the signer then signs nothing before that slot. Below this offset,
// that costs a few seconds.
const MAX_CLOCK_LEAD_MS = 5000

// A single node may be wrong or malicious. It delays signing only if a mistake would cost more than a minute, and only
// for this long without a block.
const SINGLE_PEER = { maxLeadMs: 60_000, timeoutMs: 10 * 60_000 }

export interface ClockEvidence {
  clockOffset: ClockOffset | undefined
  /** The time since the head last changed, or since the node started. */
  headAgeMs: number
  /** Whether the head is stale by the local clock, and older than `minAgeMs`. */
  isHeadStale: (minAgeMs: number) => boolean
}

/** Returns how far the local clock is ahead, if it is too far for signing. */
export function findClockLeadMs({ clockOffset, headAgeMs, isHeadStale }: ClockEvidence): number | undefined {
  if (clockOffset === undefined) return undefined
  const { offsetMs, agreeingPeerCount } = clockOffset
  const isCredible =
    agreeingPeerCount > 1
      ? offsetMs > MAX_CLOCK_LEAD_MS
      : offsetMs > SINGLE_PEER.maxLeadMs && headAgeMs < SINGLE_PEER.timeoutMs
  // A fresh head confirms the local clock, and so does one that is in the future by the peers' clocks.
  return isCredible && isHeadStale(offsetMs - MAX_CLOCK_LEAD_MS) ? offsetMs : undefined
}
