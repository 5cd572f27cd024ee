import { warnOfMemoryStore } from '#platform'
import type { QueueEntry } from './entry.js'

/** An entry by its sequence number. An `entry` of `undefined` deletes it. */
export type StoreChange = [sequence: number, entry: QueueEntry | undefined]

/** The storage of an `InlineQueue` or a `DurableQueue`. One queue uses it at a time. */
export interface QueueStore {
  /** Whether written entries survive a restart of the process. */
  readonly durable: boolean
  /** Lowest sequence first. */
  load(): Iterable<[sequence: number, entry: QueueEntry]>
  /** Applied in the order of the calls. Resolves once the changes are flushed. */
  write(changes: StoreChange[]): Promise<void>
  close(): Promise<void>
}

export interface MemoryStoreInit {
  /** Suppresses the warning in production, as does `CHAINMESH_ALLOW_MEMORY_STORE=1`. */
  silent?: boolean
}

/** For tests: all entries are lost when the process exits. */
export class MemoryStore implements QueueStore {
  readonly durable: boolean = false
  readonly #entries = new Map<number, QueueEntry>()

  constructor({ silent = false }: MemoryStoreInit = {}) {
    if (!silent) warnOfMemoryStore()
  }

  load(): Iterable<[number, QueueEntry]> {
    return [...this.#entries]
  }

  async write(changes: StoreChange[]): Promise<void> {
    for (const [sequence, entry] of changes) {
      if (entry === undefined) this.#entries.delete(sequence)
      else this.#entries.set(sequence, entry)
    }
  }

  async close(): Promise<void> {}
}
