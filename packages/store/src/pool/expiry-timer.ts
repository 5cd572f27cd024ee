import type { Clock } from '@chainmesh/core'

// Transactions that expire within this time are removed in one event.
const MIN_DELAY_MS = 100

// Well below the limit of `setTimeout`, above which a timer fires immediately.
const MAX_DELAY_MS = 60 * 60_000

/** Calls `removeExpired` when the oldest transaction is due. It references that function weakly. */
export class ExpiryTimer {
  readonly #clock: Clock
  readonly #removeExpired: WeakRef<() => void>
  #isScheduled: boolean = false

  constructor(clock: Clock, removeExpired: () => void) {
    this.#clock = clock
    this.#removeExpired = new WeakRef(removeExpired)
  }

  get isScheduled(): boolean {
    return this.#isScheduled
  }

  schedule(delayMs: number): void {
    if (delayMs === Infinity) return
    this.#isScheduled = true
    this.#clock.after(Math.min(Math.max(delayMs, MIN_DELAY_MS), MAX_DELAY_MS), () => {
      this.#isScheduled = false
      this.#removeExpired.deref()?.()
    })
  }
}
