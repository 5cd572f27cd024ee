// Several import batches, or one large block on a slow link.
const MAX_NO_PROGRESS_MS = 15_000

// Shorter than `MAX_NO_PROGRESS_MS`, so that the lags from before a rise in the network's height expire before they can
// make the node appear stuck.
const LAG_WINDOW_MS = 10_000

// A constant lag varies by a block or two, so a node that has stopped catching up must gain more to resume.
const MIN_RESUMING_GAIN = 3

/** Detects whether the distance to the network's height is shrinking. */
export class LagTracker {
  /** Ascending in time and in `blockCount`, so the first is the minimum of the window. */
  #samples: Array<{ at: number; blockCount: number }> = []
  /** The latest series of new minimums: its total gain in blocks, and the time of its last. */
  #series: { gain: number; at: number } | undefined
  #isCatchingUp: boolean = true

  /** Records the current lag, and returns whether the node is catching up. */
  recordLag(blockCount: number, now: number): boolean {
    // The latest sample is kept regardless of its age, as it held until now.
    const samples = this.#samples.filter(
      ({ at }, index) => now - at < LAG_WINDOW_MS || index === this.#samples.length - 1
    )
    const gain = (samples[0]?.blockCount ?? blockCount) - blockCount
    this.#samples = [...samples.filter(sample => sample.blockCount < blockCount), { at: now, blockCount }]
    this.#series ??= { gain: 0, at: now }
    if (now - this.#series.at >= MAX_NO_PROGRESS_MS) [this.#series.gain, this.#isCatchingUp] = [0, false]
    if (gain > 0) this.#series = { gain: this.#series.gain + gain, at: now }
    return (this.#isCatchingUp ||= this.#series.gain >= MIN_RESUMING_GAIN)
  }
}
