// A peer rejects an oversized item as soon as it reads the offer, which takes a few seconds on a saturated link.
const REJECTION_WINDOW_MS = 10_000

// No chain has a lower limit, so a reset after smaller items has another cause.
const MIN_INFERRED_BYTES = 1024

/**
 * The largest item to offer to one peer. Release 0.1.0 advertises no limit: it resets the channel on an oversized item,
 * and disconnects after a few. Its limit is therefore inferred from a reset, conservatively, as it can still fetch the
 * larger items by sync.
 */
export class PeerSizeLimit {
  maxBytes: number = Infinity
  readonly #maxPushBytes: number
  #isAdvertised: boolean = false
  /** The largest size that caused no reset within `REJECTION_WINDOW_MS`. */
  #toleratedBytes: number = MIN_INFERRED_BYTES
  #largestBytes: number = 0
  #largestOfferedAt: number = -Infinity

  constructor(maxPushBytes: number) {
    this.#maxPushBytes = maxPushBytes
  }

  setAdvertised(maxBytes: number): void {
    this.#isAdvertised = true
    this.maxBytes = maxBytes
  }

  /** Call it for each item whose size the peer learns. */
  recordOffer(itemBytes: number, now: number): void {
    if (itemBytes <= this.#largestBytes) return
    this.#updateToleratedBytes(now)
    this.#largestBytes = itemBytes
    this.#largestOfferedAt = now
  }

  recordReset(now: number): void {
    this.#updateToleratedBytes(now)
    if (this.#isAdvertised || this.#largestBytes <= this.#toleratedBytes) return
    this.maxBytes = Math.max(this.#toleratedBytes, Math.min(this.#maxPushBytes, Math.floor(this.#largestBytes / 4)))
    this.#largestBytes = this.#toleratedBytes
  }

  #updateToleratedBytes(now: number): void {
    if (now - this.#largestOfferedAt < REJECTION_WINDOW_MS) return
    this.#toleratedBytes = Math.max(this.#toleratedBytes, this.#largestBytes)
  }
}
