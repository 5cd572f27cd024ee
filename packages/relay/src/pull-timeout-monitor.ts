import { createTransferProgress, MIN_TRANSFER_BYTES_PER_MS } from './transfer-progress.js'
import type { TransferProgress } from './transfer-progress.js'

// Pulls also time out on a slow local link, so a peer is reported only after this many timeouts without any bytes.
const SILENT_TIMEOUTS = 2

/**
 * Tracks the activity of one inbound channel, and decides when a pull has timed out and whether the peer is at fault.
 */
export class PullTimeoutMonitor {
  readonly #pullTimeoutMs: number
  #lastReceivedAt: number = -Infinity
  /** The bytes received since the last offer without a pull response. An honest peer sends responses first. */
  #responseBytes: number = 0
  #isReadPaused: boolean = false
  /** Set while the codec decodes one of the peer's bodies, during which the channel is not read. */
  #transfer: TransferProgress | undefined
  #hasDeferredTimeout: boolean = false

  constructor(pullTimeoutMs: number) {
    this.#pullTimeoutMs = pullTimeoutMs
  }

  get hasResponseBytes(): boolean {
    return this.#responseBytes > 0
  }

  get isTransferring(): boolean {
    return this.#transfer !== undefined
  }

  /** Whether pulls timed out during the current transfer. */
  get hasDeferredTimeout(): boolean {
    return this.#hasDeferredTimeout
  }

  recordBytes(byteCount: number, now: number): void {
    this.#lastReceivedAt = now
    this.#responseBytes += byteCount
  }

  resetResponseBytes(): void {
    this.#responseBytes = 0
  }

  get isReadPaused(): boolean {
    return this.#isReadPaused
  }

  /** The time for which reading is paused locally does not count as the peer's silence. */
  setReadPaused(isPaused: boolean, now: number): void {
    this.#isReadPaused = isPaused
    this.#lastReceivedAt = now
  }

  /** Pulls still time out during a transfer, as the size of an encoded item is only the sender's claim. */
  startTransfer(): TransferProgress {
    return (this.#transfer = createTransferProgress())
  }

  /** Returns true if a deferred timeout counts against the peer, because the transfer was too slow. */
  finishTransfer(now: number): boolean {
    const hasTimedOut = this.#hasDeferredTimeout && !this.#isTransferOnSchedule(now)
    this.#transfer = undefined
    this.#hasDeferredTimeout = false
    return hasTimedOut
  }

  /** Returns true if a timeout is deferred until `finishTransfer`, because a transfer is making progress. */
  tryDeferTimeout(now: number): boolean {
    return (this.#hasDeferredTimeout = this.#isTransferOnSchedule(now))
  }

  /**
   * The timeout is extended by the lower of `announcedBytes` and the bytes received, so that neither a false size nor
   * unrelated traffic can extend it.
   */
  hasTimedOut(pulledAt: number, announcedBytes: number, now: number): boolean {
    const timeoutMs = this.#pullTimeoutMs
    if (now - pulledAt < timeoutMs) return false
    const extensionMs = Math.min(this.#responseBytes, announcedBytes) / MIN_TRANSFER_BYTES_PER_MS
    return now - this.#lastReceivedAt >= timeoutMs || now - pulledAt >= timeoutMs + extensionMs
  }

  /** Whether a body is partly received, and its bytes are still arriving. */
  isProgressing(now: number): boolean {
    const isMidBody = this.hasResponseBytes && now - this.#lastReceivedAt < this.#pullTimeoutMs / 2
    return (
      isMidBody || (this.#transfer !== undefined && this.#transfer.receivedBytes > 0 && this.#isTransferOnSchedule(now))
    )
  }

  /** Returns true at most once for each period of `SILENT_TIMEOUTS` without bytes. */
  detectSilence(now: number): boolean {
    if (this.#isReadPaused || now - this.#lastReceivedAt < SILENT_TIMEOUTS * this.#pullTimeoutMs) return false
    this.#lastReceivedAt = now
    return true
  }

  #isTransferOnSchedule(now: number): boolean {
    if (this.#transfer === undefined) return false
    const { requestedAt, receivedBytes } = this.#transfer
    return now - requestedAt < this.#pullTimeoutMs + receivedBytes / MIN_TRANSFER_BYTES_PER_MS
  }
}
