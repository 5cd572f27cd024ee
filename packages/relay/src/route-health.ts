// This many items without a failure show that the routes cover the current entry points.
const STABLE_ITEM_COUNT = 32

// After a failure, the routes that replace it need a few round trips.
const MIN_REPAIR_MS = 2000

/**
 * Whether a node's routes deliver its items. While they do, announcements are only a safeguard, and most are deferred.
 * After a failure, they are prompt in both directions on every link.
 */
export class RouteHealth {
  #isStable: boolean = false
  #itemCount: number = 0
  #failedAt: number = -Infinity

  get isStable(): boolean {
    return this.#isStable
  }

  recordItem(now: number): void {
    if (!this.#isStable)
      this.#isStable = ++this.#itemCount >= STABLE_ITEM_COUNT && now >= this.#failedAt + MIN_REPAIR_MS
  }

  /** Call it when an item that could have been pushed is pulled, or an inbound channel closes. */
  recordFailure(now: number): void {
    this.#isStable = false
    this.#itemCount = 0
    this.#failedAt = now
  }
}
