import { flipBit, hasBit } from './bitmap.js'
import { LABEL_COUNT, ROUTES_BYTES } from './wire.js'

// The score reflects about the last five races, so a route recovers from churn within a few items.
const LEARNING_RATE = 0.2

// One race win is sufficient to enable a new label.
const FIRST_WIN_SCORE = 0.55

// A route that a pull has enabled stays enabled for a few losses.
const GRAFT_SCORE = 0.6

// A route stays enabled down to this fraction of the threshold, to prevent flapping.
const HYSTERESIS = 0.7

// The items of one frame arrive together, so they count as one race.
const RACE_GAP_MS = 1

// An upper bound on the time until the peer has received a route change.
const ROUTE_PROPAGATION_MS = 2000

/**
 * Scores how often each label of one peer delivers an item first (wins a race), and selects the labels that it should
 * push.
 */
export class RouteTable {
  readonly #bitmap = new Uint8Array(ROUTES_BYTES)
  #changedAt: number = Infinity
  #winCount: number = 0
  readonly #scores = new Float32Array(LABEL_COUNT)
  readonly #racedAt = new Float64Array(LABEL_COUNT).fill(-Infinity)
  readonly #enabledAt = new Float64Array(LABEL_COUNT)

  /** The time of the oldest change that has not been sent to the peer, or `Infinity`. */
  get changedAt(): number {
    return this.#changedAt
  }

  /** The recent wins under any label. It ranks peers for the labels that have no score. */
  get winCount(): number {
    return this.#winCount
  }

  /** Returns the wire bitmap if it has changed since the last call. */
  takeChangedBitmap(): Uint8Array | undefined {
    if (this.#changedAt === Infinity) return undefined
    this.#changedAt = Infinity
    return this.#bitmap
  }

  markChanged(now: number): void {
    this.#changedAt = now
  }

  decayWinCount(factor: number): void {
    this.#winCount *= factor
  }

  recordRace(label: number, hasWon: boolean, winThreshold: number, now: number): void {
    const racedAt = this.#racedAt[label]!
    if (now - racedAt < RACE_GAP_MS) return
    const score =
      racedAt === -Infinity
        ? Number(hasWon) * FIRST_WIN_SCORE
        : this.#scores[label]! + (Number(hasWon) - this.#scores[label]!) * LEARNING_RATE
    this.#scores[label] = score
    this.#racedAt[label] = now
    this.#winCount += Number(hasWon)
    this.#setRoute(label, score > (hasBit(this.#bitmap, label) ? winThreshold * HYSTERESIS : winThreshold), now)
  }

  /** Enables `label` after a pull, which shows that no other route covers this path. */
  graftRoute(label: number, now: number): void {
    this.#scores[label] = Math.max(this.#scores[label]!, GRAFT_SCORE)
    this.#racedAt[label] = now
    this.#setRoute(label, true, now)
  }

  hasScore(label: number): boolean {
    return this.#racedAt[label] !== -Infinity
  }

  /** Whether the peer should have pushed `label`. If so, its announcement cannot win a race. */
  isPushExpected(label: number, now: number): boolean {
    return hasBit(this.#bitmap, label) && now - this.#enabledAt[label]! > ROUTE_PROPAGATION_MS
  }

  /** Enables or disables the labels that have no score yet. */
  setDefaultRoutes(isEnabled: boolean, now: number): void {
    for (let label = 0; label < LABEL_COUNT; label++) {
      if (this.#racedAt[label] === -Infinity) this.#setRoute(label, isEnabled, now)
    }
  }

  #setRoute(label: number, isEnabled: boolean, now: number): void {
    if (hasBit(this.#bitmap, label) === isEnabled) return
    flipBit(this.#bitmap, label)
    this.#enabledAt[label] = now
    this.#changedAt = Math.min(this.#changedAt, now)
  }
}
