import { fromKey, keyOf } from '@chainmesh/core'
import { requirePositive, toPlainOptions } from '@chainmesh/core/internal'

// The memory overhead of an entry and of each of its dependency keys, which bounds the number of small items.
const ITEM_OVERHEAD_BYTES = 256
const NEED_OVERHEAD_BYTES = 64

// A sequence whose items alternate between nodes advances by one item per relay latency. With the default timeout this
// allows an hour, enough for a full quota at 100 ms each.
const MAX_TIMEOUT_PERIODS = 30

export interface WaitingLimits {
  /**
   * The limit for the buffered items of one peer, or of all local submitters together.
   *
   * @default 16 MiB, or twice the largest item if that is more
   */
  maxBytesPerPeer: number
  /**
   * The limit for all buffered items. Above it, the oldest item of the peer with the most bytes is evicted.
   *
   * @default four times `maxBytesPerPeer`
   */
  maxBytes: number
  /**
   * How long an item stays buffered. It is renewed, for up to 30 periods in all, while its source's items progress.
   *
   * @default 120000
   */
  timeoutMs: number
}

export function resolveOrphanLimits(maxItemBytes: number, overrides: Partial<WaitingLimits> = {}): WaitingLimits {
  requirePositive(toPlainOptions(overrides))
  const {
    maxBytesPerPeer = Math.max(16 * 1024 * 1024, 2 * maxItemBytes),
    maxBytes = 4 * maxBytesPerPeer,
    timeoutMs = 120_000
  } = overrides
  return { maxBytesPerPeer, maxBytes, timeoutMs }
}

interface OrphanOwner<Item> {
  name: string
  bytes: number
  entries: Set<OrphanEntry<Item>>
  progressedAt: number
}

interface OrphanEntry<Item> {
  key: string
  item: Item
  owner: OrphanOwner<Item>
  bytes: number
  needs: Set<string>
  expiresAt: number
  periodCount: number
}

/** Buffers items with the verdict `early` until all their dependency keys (`needs`) have been provided. */
export class OrphanPool<Item> {
  readonly #limits: WaitingLimits
  /** In expiry order. */
  readonly #entries = new Map<string, OrphanEntry<Item>>()
  readonly #entriesByDependency = new Map<string, Set<OrphanEntry<Item>>>()
  readonly #owners = new Map<string, OrphanOwner<Item>>()
  readonly #readyEntries = new Set<OrphanEntry<Item>>()
  #totalBytes: number = 0

  constructor(limits: WaitingLimits) {
    this.#limits = limits
  }

  get size(): number {
    return this.#entries.size
  }

  get bytes(): number {
    return this.#totalBytes
  }

  get hasReady(): boolean {
    return this.#readyEntries.size > 0
  }

  get nextExpiry(): number {
    return this.#entries.values().next().value?.expiresAt ?? Infinity
  }

  /** Returns the item's missing dependency keys, or `undefined` if it is not in the pool. */
  getNeeds(key: string): Uint8Array[] | undefined {
    const entry = this.#entries.get(key)
    return entry && Array.from(entry.needs, fromKey)
  }

  /** Returns false if the item exceeds the capacity. With empty `needs`, it is ready immediately. */
  add(
    key: string,
    item: Item,
    details: { owner: string; bytes: number; needs: readonly string[] },
    now: number
  ): boolean {
    this.delete(key)
    const owner = this.#owners.get(details.owner) ?? {
      name: details.owner,
      bytes: 0,
      entries: new Set(),
      progressedAt: -Infinity
    }
    const bytes = details.needs.reduce(
      (sum, dependencyKey) => sum + dependencyKey.length + NEED_OVERHEAD_BYTES,
      details.bytes + ITEM_OVERHEAD_BYTES
    )
    if (owner.bytes + bytes > this.#limits.maxBytesPerPeer || !this.#evictToFit(bytes, owner.bytes + bytes))
      return false

    const entry = {
      key,
      item,
      owner,
      bytes,
      needs: new Set(details.needs),
      expiresAt: now + this.#limits.timeoutMs,
      periodCount: 1
    }
    this.#entries.set(key, entry)
    this.#owners.set(owner.name, owner)
    owner.entries.add(entry)
    owner.bytes += bytes
    this.#totalBytes += bytes
    for (const dependencyKey of entry.needs)
      this.#entriesByDependency.getOrInsertComputed(dependencyKey, () => new Set()).add(entry)
    if (entry.needs.size === 0) this.#readyEntries.add(entry)
    return true
  }

  provide(keys: readonly Uint8Array[]): void {
    if (this.#entriesByDependency.size === 0) return
    for (const dependencyKey of keys.map(keyOf)) {
      for (const entry of this.#entriesByDependency.get(dependencyKey) ?? []) {
        entry.needs.delete(dependencyKey)
        if (entry.needs.size === 0) this.#readyEntries.add(entry)
      }
      this.#entriesByDependency.delete(dependencyKey)
    }
  }

  /** Removes and returns up to `maxCount` items whose dependency keys have all been provided. */
  takeReady(maxCount: number): Item[] {
    const readyItems: Item[] = []
    for (const entry of this.#readyEntries) {
      if (readyItems.length === maxCount) break
      readyItems.push(entry.item)
      this.delete(entry.key)
    }
    return readyItems
  }

  /** Renews the timeout of the items that `ownerName` has in the pool now. */
  recordProgress(ownerName: string, now: number): void {
    const owner = this.#owners.get(ownerName)
    if (owner !== undefined) owner.progressedAt = now
  }

  /** With a `now` of `Infinity`, it deletes all items. */
  expire(now: number): void {
    const { timeoutMs } = this.#limits
    for (const entry of this.#entries.values()) {
      if (entry.expiresAt > now) break
      const hasProgressed = entry.owner.progressedAt > entry.expiresAt - timeoutMs
      if (hasProgressed && entry.periodCount++ < MAX_TIMEOUT_PERIODS && now !== Infinity) {
        entry.expiresAt = now + timeoutMs
        this.#entries.delete(entry.key)
        this.#entries.set(entry.key, entry)
      } else {
        this.delete(entry.key)
      }
    }
  }

  delete(key: string): void {
    const entry = this.#entries.get(key)
    if (entry === undefined) return
    this.#entries.delete(key)
    this.#readyEntries.delete(entry)
    for (const dependencyKey of entry.needs) {
      const dependents = this.#entriesByDependency.get(dependencyKey)!
      dependents.delete(entry)
      if (dependents.size === 0) this.#entriesByDependency.delete(dependencyKey)
    }
    this.#totalBytes -= entry.bytes
    entry.owner.bytes -= entry.bytes
    entry.owner.entries.delete(entry)
    if (entry.owner.entries.size === 0) this.#owners.delete(entry.owner.name)
  }

  /**
   * Evicts only from owners with more than `newOwnerBytes`, so that a flooding peer never evicts a smaller owner's
   * items.
   */
  #evictToFit(bytes: number, newOwnerBytes: number): boolean {
    while (this.#totalBytes + bytes > this.#limits.maxBytes) {
      let largestOwner: OrphanOwner<Item> | undefined
      for (const owner of this.#owners.values()) {
        if (owner.bytes > (largestOwner?.bytes ?? newOwnerBytes)) largestOwner = owner
      }
      if (largestOwner === undefined) return false
      this.delete(largestOwner.entries.values().next().value!.key)
    }
    return true
  }
}
