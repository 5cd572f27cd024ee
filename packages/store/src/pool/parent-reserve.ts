import { fromKey } from '@chainmesh/core'
import { MultiMap } from '../multi-map.js'
import type { PoolEntry } from './entry.js'

/** About 3,500 small transactions: several batches of mempool sync, so that a child in a later batch finds its parent. */
const MAX_RESERVE_BYTES = 4 * 1024 * 1024

/**
 * Valid transactions that a full pool has just refused or evicted for their fee rate. The rules find them as providers, so that a
 * child can pay for their admission. They are not checked again, so a head change clears them.
 */
export class ParentReserve {
  /** Oldest first. */
  readonly #entries = new Map<string, PoolEntry>()
  readonly #providers = new MultiMap<string, PoolEntry>()
  #totalBytes = 0

  hasEntry(entry: PoolEntry): boolean {
    return this.#entries.get(entry.key) === entry
  }

  findProvider(key: string): PoolEntry | undefined {
    if (this.#entries.size === 0) return undefined
    const [provider] = this.#providers.get(key)
    return provider
  }

  getProvidedKeys(txKey: string): Uint8Array[] {
    return this.#entries.get(txKey)?.provides.map(fromKey) ?? []
  }

  /** Ignores an entry that no child can pay for. */
  add(entry: PoolEntry): void {
    if (entry.fee === undefined || entry.queue !== undefined || entry.provides.length === 0) return
    this.delete(entry.key)
    this.#entries.set(entry.key, entry)
    for (const key of entry.provides) this.#providers.add(key, entry)
    this.#totalBytes += entry.bytes
    // Frees half at once, because each new iterator must skip the deleted slots of the map.
    if (this.#totalBytes > MAX_RESERVE_BYTES) this.shrinkTo(MAX_RESERVE_BYTES / 2)
  }

  delete(key: string): void {
    const entry = this.#entries.size === 0 ? undefined : this.#entries.get(key)
    if (entry === undefined) return
    this.#entries.delete(key)
    for (const providedKey of entry.provides) this.#providers.delete(providedKey, entry)
    this.#totalBytes -= entry.bytes
  }

  shrinkTo(maxBytes: number): void {
    for (const key of this.#entries.keys()) {
      if (this.#totalBytes <= maxBytes) return
      this.delete(key)
    }
  }
}
