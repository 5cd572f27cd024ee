import { getBackoffMs } from '@chainmesh/core/internal'
import { MAX_QUERY_ENTRIES } from './message-wire.js'
import type { RetainedMessage } from './retention-store.js'

// The limit is about a consensus round, so that a peer gets a message soon after it can accept it.
const RETRY_BACKOFF = { initialMs: 250, maxMs: 2000 }

// An offer includes the messages that are due this soon, so that a stream of messages shares requests.
const BATCH_WINDOW_MS = 200

/** The retained messages that one connection of a peer has not confirmed, and when each is next offered. */
export class ReplaySchedule {
  readonly #entries = new Map<RetainedMessage, { dueAt: number; retryCount: number }>()

  get dueAt(): number {
    return this.#entries.values().reduce((earliest, { dueAt }) => Math.min(earliest, dueAt), Infinity)
  }

  addMessage(message: RetainedMessage, dueAt: number): void {
    this.#entries.set(message, { dueAt, retryCount: 0 })
  }

  deleteMessage(message: RetainedMessage): void {
    this.#entries.delete(message)
  }

  /** Returns the next offer. Its messages are due again after a back-off, unless they are deleted. */
  takeOffer(now: number): RetainedMessage[] {
    // The longest overdue go first, so that messages which are always refused cannot starve the others.
    const dueEntries = [...this.#entries]
      .filter(([, { dueAt }]) => dueAt <= now + BATCH_WINDOW_MS)
      .sort(([, a], [, b]) => a.dueAt - b.dueAt)
      .slice(0, MAX_QUERY_ENTRIES)
    for (const [, entry] of dueEntries) entry.dueAt = now + getBackoffMs(RETRY_BACKOFF, ++entry.retryCount)
    return dueEntries.map(([message]) => message)
  }
}
