import type { Random } from '@chainmesh/core'

export interface BucketedPeer {
  readonly peer: string
  /** The bucket key. It must not change while the item is in a table. */
  readonly group: string
}

/** A bounded table of peers. At capacity it evicts from the largest bucket, so a flood evicts only its own entries. */
export class BucketedPeerTable<Item extends BucketedPeer> {
  readonly #capacity: number
  readonly #bucketCapacity: number
  readonly #items = new Map<string, Item>()
  readonly #buckets = new Map<string, Set<string>>()

  constructor(capacity: number, bucketCapacity: number = capacity) {
    this.#capacity = capacity
    this.#bucketCapacity = bucketCapacity
  }

  get(peer: string): Item | undefined {
    return this.#items.get(peer)
  }

  /** Oldest first. */
  list(): Item[] {
    return [...this.#items.values()]
  }

  /** Adds the item, or makes it the newest. */
  put(item: Item): void {
    this.delete(item.peer)
    const bucket = this.#buckets.get(item.group) ?? new Set()
    this.#buckets.set(item.group, bucket.add(item.peer))
    this.#items.set(item.peer, item)
    if (bucket.size > this.#bucketCapacity) this.#deleteOldest(bucket)
    if (this.#items.size > this.#capacity)
      this.#deleteOldest([...this.#buckets.values()].reduce((a, b) => (b.size > a.size ? b : a)))
  }

  delete(peer: string): void {
    const item = this.#items.get(peer)
    if (item === undefined) return
    const bucket = this.#buckets.get(item.group)!
    this.#items.delete(peer)
    bucket.delete(peer)
    if (bucket.size === 0) this.#buckets.delete(item.group)
  }

  #deleteOldest([oldestPeer]: Set<string>): void {
    this.delete(oldestPeer!)
  }
}

/** Yields the items in random order, round-robin over their buckets, so that a large bucket has no advantage. */
export function* sampleAcrossBuckets<Item extends Pick<BucketedPeer, 'group'>>(
  items: Item[],
  random: Random
): Generator<Item, undefined> {
  const buckets = Map.groupBy(items, item => item.group)
  while (buckets.size > 0) {
    for (const remainingBuckets = [...buckets.values()]; remainingBuckets.length > 0;) {
      const bucket = removeRandom(remainingBuckets, random)
      const item = removeRandom(bucket, random)
      if (bucket.length === 0) buckets.delete(item.group)
      yield item
    }
  }
}

function removeRandom<Item>(items: Item[], random: Random): Item {
  return items.splice(Math.floor(random() * items.length), 1)[0]!
}
