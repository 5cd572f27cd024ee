/** Estimates how far the local wall clock is from the peers'. */
import type { ClockOffset } from '@chainmesh/core'

/** One peer's wall clock, relative to the local monotonic clock, so that a jump of the local wall clock shows at once. */
export class RemoteClock {
  /** The bounds of the peer's wall time minus the local monotonic time. */
  #bounds: { minMs: number; maxMs: number } | undefined

  /**
   * The peer read `remoteTime` between the monotonic times `sentAt` and `receivedAt`. A delayed response, as after a
   * pause of either process, gives wide bounds and never a false offset.
   */
  recordSample(remoteTime: number, sentAt: number, receivedAt: number): void {
    const sample = { minMs: remoteTime - receivedAt, maxMs: remoteTime - sentAt }
    const minMs = Math.max(sample.minMs, this.#bounds?.minMs ?? -Infinity)
    const maxMs = Math.min(sample.maxMs, this.#bounds?.maxMs ?? Infinity)
    // Disjoint bounds mean that a clock has jumped or drifted.
    this.#bounds = minMs <= maxMs ? { minMs, maxMs } : sample
  }

  /** Local wall time minus the peer's: the value nearest to zero that the samples allow. */
  getOffsetMs(now: number, wallTime: number): number | undefined {
    if (this.#bounds === undefined) return undefined
    const { minMs, maxMs } = this.#bounds
    return Math.round(selectNearestToZero(wallTime - now - maxMs, wallTime - now - minMs)) || 0
  }
}

export function getMajorityOffset(offsetsMs: readonly number[]): ClockOffset | undefined {
  if (offsetsMs.length === 0) return undefined
  const sortedOffsets = offsetsMs.toSorted((a, b) => a - b)
  const majorityCount = Math.floor(offsetsMs.length / 2) + 1
  return {
    offsetMs: selectNearestToZero(sortedOffsets.at(-majorityCount)!, sortedOffsets[majorityCount - 1]!),
    peerCount: offsetsMs.length,
    agreeingPeerCount: majorityCount
  }
}

function selectNearestToZero(min: number, max: number): number {
  return Math.min(Math.max(0, min), max)
}
