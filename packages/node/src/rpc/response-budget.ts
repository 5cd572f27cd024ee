/** One byte budget for the responses of all clients, from when a request is parsed until its response is written. */
const MIB = 1024 * 1024

// Reserved for each call before any runs: its parsed form, and an error or a short result.
const RESERVED_CALL_BYTES = 256

// The budget exceeds one largest response by this, which covers the reservation of the largest default batch.
const SHARED_MARGIN_BYTES = 32 * MIB

// Reserved for small responses above the budget, so that clients that do not read cannot block the others.
const SMALL_RESPONSES_BYTES = 64 * MIB
const SMALL_RESPONSE_BYTES = 64 * 1024

export type OverflowCode = 'RESPONSE_TOO_LARGE' | 'BUSY'

export class ResponseBudget {
  readonly maxResponseBytes: number
  pendingBytes = 0

  constructor(maxResponseBytes: number) {
    this.maxResponseBytes = maxResponseBytes
  }

  admitsResponse(byteLength: number): boolean {
    return this.#excessBytes < (byteLength <= SMALL_RESPONSE_BYTES ? SMALL_RESPONSES_BYTES : 0)
  }

  /** A large batch may use half of `SMALL_RESPONSES_BYTES`, because its calls may be transactions. */
  admitsReservation(byteLength: number): boolean {
    const allowedExcessBytes = byteLength <= SMALL_RESPONSE_BYTES ? SMALL_RESPONSES_BYTES : SMALL_RESPONSES_BYTES / 2
    return this.pendingBytes === 0 || this.#excessBytes + byteLength < allowedExcessBytes
  }

  get #excessBytes(): number {
    return this.pendingBytes - this.maxResponseBytes - SHARED_MARGIN_BYTES
  }
}

/** One response's share of the budget. */
export class ResponseLease {
  readonly #budget: ResponseBudget
  #chargedBytes = 0
  #resultBytes = 0
  /** Stays set, so that the remaining calls of a batch are not executed and then discarded. */
  #isBusy = false

  constructor(budget: ResponseBudget) {
    this.#budget = budget
  }

  /** Returns false if the calls must not run. */
  reserve(callCount: number): boolean {
    const bytes = callCount * RESERVED_CALL_BYTES
    if (!this.#budget.admitsReservation(bytes)) return false
    this.#chargeBytes(bytes)
    return true
  }

  /** The error code if a result of `byteLength` cannot be added. The last result that is added may exceed a limit. */
  findOverflow(byteLength: number = 0): OverflowCode | undefined {
    if (this.#resultBytes >= this.#budget.maxResponseBytes) return 'RESPONSE_TOO_LARGE'
    this.#isBusy ||= !this.#budget.admitsResponse(this.#resultBytes + byteLength)
    return this.#isBusy ? 'BUSY' : undefined
  }

  addResult(byteLength: number): void {
    this.#resultBytes += byteLength
  }

  /** Charges for the text of one call's response, which has a reservation already. */
  retain(text: string): string {
    if (text.length > RESERVED_CALL_BYTES) this.#chargeBytes(text.length - RESERVED_CALL_BYTES)
    return text
  }

  release(): void {
    this.#chargeBytes(-this.#chargedBytes)
  }

  #chargeBytes(bytes: number): void {
    this.#chargedBytes += bytes
    this.#budget.pendingBytes += bytes
  }
}
