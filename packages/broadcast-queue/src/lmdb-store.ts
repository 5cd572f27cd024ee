import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import { commitBatch, openEnvironment, openEnvironmentReadOnly, toOpenError } from '@chainmesh/store/internal'
import { decodeEntry, encodeEntry } from './entry-codec.js'
import type { EnvironmentLayout, LmdbEnvironment } from '@chainmesh/store/internal'
import type { RootDatabase } from 'lmdb'
import type { QueueEntry } from './entry.js'
import type { QueueStore, StoreChange } from './store.js'
import type { BroadcastPayload } from './types.js'

/**
 * Entries by sequence, so that a commit of new entries modifies only the last pages. Each value includes its format
 * version. LMDB commits all writes of one event loop iteration together, on its write thread.
 */
export class LmdbStore implements QueueStore {
  readonly durable: boolean = true
  readonly #db: RootDatabase<Uint8Array, number>
  readonly #environment: LmdbEnvironment

  /**
   * Checks the files and every entry of a queue that is not open, and changes nothing. Resolves with the entry count.
   * Rejects with `STORE_DAMAGED`, `CORRUPT_ENTRY`, `NEWER_FORMAT`, `DIRECTORY_LOCKED` or `BAD_DIRECTORY`,
   * or with what `checkPayload` throws.
   */
  static async verify(path: string, checkPayload?: (payload: BroadcastPayload) => void): Promise<number> {
    const environment = await openEnvironmentReadOnly(getLayout(path), true)
    let entryCount = 0
    try {
      for (const { value } of environment?.root.getRange() ?? []) {
        const { payload } = decodeEntry(value as Uint8Array)
        checkPayload?.(payload)
        entryCount++
      }
    } finally {
      await environment?.close()
    }
    return entryCount
  }

  /** Creates the directory if it is missing. Fails with `DIRECTORY_LOCKED`, `STORE_DAMAGED` or `BAD_DIRECTORY`. */
  constructor(path: string) {
    const layout = getLayout(path)
    try {
      mkdirSync(path, { recursive: true, mode: 0o700 })
    } catch (cause) {
      throw toOpenError(layout, cause)
    }
    this.#environment = openEnvironment(layout)
    this.#db = this.#environment.root as RootDatabase<Uint8Array, number>
  }

  *load(): Generator<[number, QueueEntry]> {
    for (const { key, value } of this.#db.getRange()) yield [key, decodeEntry(value)]
  }

  /** Without `overlappingSync`, a commit resolves only after it is flushed to disk. */
  async write(changes: StoreChange[]): Promise<void> {
    await commitBatch(this.#db, 'the broadcast queue', () => {
      for (const [sequence, entry] of changes)
        void (entry === undefined ? this.#db.remove(sequence) : this.#db.put(sequence, encodeEntry(entry)))
    })
  }

  async close(): Promise<void> {
    await this.#environment.close()
  }
}

function getLayout(path: string): EnvironmentLayout {
  return {
    description: `the queue in ${path}`,
    recovery: `Restore ${path} from a backup, or remove that directory, which discards its unconfirmed transactions`,
    dataDirectory: join(path, 'entries'),
    lockDirectory: join(path, 'lock'),
    options: { encoding: 'binary', overlappingSync: false }
  }
}
