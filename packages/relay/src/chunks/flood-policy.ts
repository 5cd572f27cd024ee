import type { BlockDownload } from './block-download.js'

// An honest block gains a chunk in each round trip, so one without any for this long is probably never completed.
const INACTIVE_MS = 1000

// An evicted download counts as stalled for this long, and up to this many do for one peer.
const EVICTED_TTL_MS = 60_000
const MAX_EVICTED_COUNT = 32

/** Keeps downloads that are never completed from taking an honest block's memory or bandwidth. */
export class FloodPolicy {
  /** The times at which downloads were evicted, by their first announcer. */
  readonly #evictedTimes = new Map<string, number[]>()
  #uploadedAt: number = -Infinity

  recordEvicted({ group }: BlockDownload, now: number): void {
    this.#evictedTimes.set(group, [...(this.#evictedTimes.get(group) ?? []), now].slice(-MAX_EVICTED_COUNT))
  }

  /** A chunk of a validated block has been sent. */
  recordUpload(now: number): void {
    this.#uploadedAt = now
  }

  /**
   * Reorders the downloads that no announcer has validated, by how many stalled ones their first announcer has started.
   * They are suspended while a validated block is being uploaded, or a peer with fewer has an active download, so a
   * malicious producer's neighbours stop its chunks at the source. Of a peer with any, the newest goes first, as the
   * others are the backlog of a flood. `downloads` is in order of age. Returns whether any is suspended.
   */
  prioritizeDownloads(downloads: BlockDownload[], now: number): boolean {
    for (const [peer, times] of this.#evictedTimes)
      if (now - times.at(-1)! >= EVICTED_TTL_MS) this.#evictedTimes.delete(peer)
    const isActive = ({ progressAt, isSuspended }: BlockDownload): boolean =>
      !isSuspended && now - progressAt < INACTIVE_MS
    const isStalled = (download: BlockDownload): boolean =>
      !isActive(download) && !download.isSuspended && download.block.storedBytes > 0
    const incompleteDownloads = downloads.filter(({ isComplete }) => !isComplete)
    const groups = Array.from(
      Map.groupBy(incompleteDownloads, ({ group }) => group),
      ([peer, members]) => ({
        members,
        stalledCount: members.filter(isStalled).length + (this.#evictedTimes.get(peer)?.length ?? 0)
      })
    )
    const activeCounts = groups.filter(({ members }) => members.some(isActive)).map(({ stalledCount }) => stalledCount)
    const minStalledCount = now - this.#uploadedAt < INACTIVE_MS ? 0 : Math.min(...activeCounts)
    for (const { members, stalledCount } of groups) {
      for (const download of members) {
        download.isSuspended = !download.hasValidator && !isStalled(download) && stalledCount > minStalledCount
        download.isUrgent = download.hasValidator || (stalledCount > 0 && download === members.at(-1))
      }
    }
    return incompleteDownloads.some(({ isSuspended }) => isSuspended)
  }
}

/**
 * Selects the download whose chunks are dropped when memory is full: the least active one if it has stalled, and
 * otherwise the least active of the peer that has started the most bytes. At least one must have chunks and no verdict
 * pending.
 */
export function selectVictim(downloads: BlockDownload[], now: number): BlockDownload {
  const candidates = downloads
    .filter(({ isSubmitted, block }) => !isSubmitted && block.storedBytes > 0)
    .sort((a, b) => a.progressAt - b.progressAt)
  if (now - candidates[0]!.progressAt >= INACTIVE_MS) return candidates[0]!
  const groups = [...Map.groupBy(candidates, ({ group }) => group).values()]
  return groups.reduce((a, b) => (sumStoredBytes(b) > sumStoredBytes(a) ? b : a))[0]!
}

function sumStoredBytes(downloads: BlockDownload[]): number {
  return downloads.reduce((sum, { block }) => sum + block.storedBytes, 0)
}
