import Denque from 'denque'
import { RETENTION_MS } from './item-log.js'
import { PrefixMap } from './prefix-map.js'
import type { RelayItem } from './relay-item.js'
import type { Random } from '@chainmesh/core'

// An early eviction costs only a second pull.
const MAX_REJECTED_ITEMS = 64 * 1024

/**
 * The items that have no verdict yet, or a recent one other than `accepted`. They are separate from the log, so that a
 * flood cannot evict accepted items.
 */
export class UnacceptedItems {
  readonly #itemsByPrefix: PrefixMap<RelayItem>
  readonly #rejectedItems = new Denque<RelayItem>()

  constructor(random: Random) {
    this.#itemsByPrefix = new PrefixMap(random)
  }

  get nextExpiry(): number {
    return (this.#rejectedItems.peekFront()?.rejectedAt ?? Infinity) + RETENTION_MS
  }

  findByShortId(prefix: number, checksum: number, salt: number): RelayItem | undefined {
    let item = this.#itemsByPrefix.get(prefix)
    while (item !== undefined && item.getChecksum(salt) !== checksum) item = item.nextWithPrefix
    return item
  }

  /** Returns the stored item with the same id. */
  findItem({ prefix, idWord0, idWord1, idWord2 }: RelayItem): RelayItem | undefined {
    let item = this.#itemsByPrefix.get(prefix)
    while (item !== undefined && (item.idWord0 !== idWord0 || item.idWord1 !== idWord1 || item.idWord2 !== idWord2))
      item = item.nextWithPrefix
    return item
  }

  add(item: RelayItem): void {
    item.nextWithPrefix = this.#itemsByPrefix.get(item.prefix)
    this.#itemsByPrefix.set(item.prefix, item)
  }

  /** Announcements of `item` are ignored for `retryDelayMs`. */
  markRejected(item: RelayItem, retryDelayMs: number, now: number): void {
    item.retryAt = now + retryDelayMs
    if (item.rejectedAt !== Infinity) return
    item.rejectedAt = now
    if (this.#rejectedItems.push(item) > MAX_REJECTED_ITEMS) this.delete(this.#rejectedItems.shift()!)
  }

  delete(item: RelayItem): void {
    let previousItem = this.#itemsByPrefix.get(item.prefix)
    if (previousItem === item) {
      this.#itemsByPrefix.set(item.prefix, item.nextWithPrefix)
    } else {
      while (previousItem !== undefined && previousItem.nextWithPrefix !== item)
        previousItem = previousItem.nextWithPrefix
      if (previousItem !== undefined) previousItem.nextWithPrefix = item.nextWithPrefix
    }
    item.nextWithPrefix = undefined
  }

  expire(now: number): void {
    while (this.nextExpiry <= now) this.delete(this.#rejectedItems.shift()!)
  }
}
