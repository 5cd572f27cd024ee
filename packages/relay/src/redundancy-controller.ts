// The fraction of races that a label must win to be pushed. The minimum lets up to three peers share a close race.
const MIN_WIN_THRESHOLD = 0.3
const MAX_WIN_THRESHOLD = 0.85
const THRESHOLD_STEP = 0.05

// A pushed body rarely arrives more than the minimum delay after another peer's announcement.
export const MIN_PULL_DELAY_MS = 20
const MAX_PULL_DELAY_MS = 1000

// The tolerated fraction of items that are pulled and then also pushed.
const MAX_WASTED_PULL_RATIO = 0.03

// The cost of a pull's round trip, expressed as a number of duplicates.
const COPIES_PER_PULL = 5

const ADJUST_INTERVAL_MS = 100
const MIN_SAMPLE_ITEMS = 32

/**
 * Trades duplicates against latency. While duplicates are within the budget, several peers push in a close race and
 * late bodies are pulled early. Above it, as under heavy load, `winThreshold` and `pullDelayMs` rise.
 */
export class RedundancyController {
  winThreshold: number = MIN_WIN_THRESHOLD
  pullDelayMs: number = MIN_PULL_DELAY_MS
  readonly #spareCopies: number
  #adjustedAt: number = -Infinity
  #itemCount: number = 0
  #pullCount: number = 0
  #duplicatePushCount: number = 0
  #wastedPullCount: number = 0
  #meanPullMs: number = MIN_PULL_DELAY_MS

  constructor(spareCopies: number) {
    this.#spareCopies = spareCopies
  }

  /** The number of peers that push the labels without a score. */
  get defaultPusherCount(): number {
    return this.winThreshold > MIN_WIN_THRESHOLD ? 1 : 2
  }

  /**
   * The lead that an announcement needs over a body to win. It covers link jitter and the rounding of the stated delay.
   */
  get marginMs(): number {
    return 3 + ((this.winThreshold - MIN_WIN_THRESHOLD) / (MAX_WIN_THRESHOLD - MIN_WIN_THRESHOLD)) * this.pullDelayMs
  }

  recordNewItem(wasPulled: boolean): void {
    this.#itemCount++
    this.#pullCount += Number(wasPulled)
  }

  recordDuplicate(wasPulled: boolean): void {
    if (wasPulled) this.#wastedPullCount++
    else this.#duplicatePushCount++
  }

  recordPullDuration(durationMs: number): void {
    this.#meanPullMs += (durationMs - this.#meanPullMs) / 16
  }

  adjustParameters(now: number): void {
    if (this.#itemCount < MIN_SAMPLE_ITEMS || now - this.#adjustedAt < ADJUST_INTERVAL_MS) return
    const duplicateBudget =
      this.#itemCount * this.#spareCopies + Math.max(0, this.#pullCount - this.#wastedPullCount) * COPIES_PER_PULL
    const thresholdStep = this.#duplicatePushCount > duplicateBudget ? THRESHOLD_STEP : -THRESHOLD_STEP / 4
    const delayFactor = this.#wastedPullCount > this.#itemCount * MAX_WASTED_PULL_RATIO ? 1.5 : 0.9
    this.winThreshold = Math.min(MAX_WIN_THRESHOLD, Math.max(MIN_WIN_THRESHOLD, this.winThreshold + thresholdStep))
    // A delay above the pull duration would increase the latency to the next hop.
    this.pullDelayMs = Math.max(
      MIN_PULL_DELAY_MS,
      Math.min(this.pullDelayMs * delayFactor, this.#meanPullMs, MAX_PULL_DELAY_MS)
    )
    this.#adjustedAt = now
    this.#itemCount = this.#pullCount = this.#duplicatePushCount = this.#wastedPullCount = 0
  }
}
