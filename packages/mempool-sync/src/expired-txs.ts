import Denque from 'denque'
import { LRUCache } from 'lru-cache'
import { MAX_SYMBOLS } from './wire.js'
import type { TxName } from './tx-names.js'

// Above the default pool capacity. After an eviction, the transaction may be fetched once more.
const MAX_TOMBSTONES = 300_000

// A tombstone must outlast the copies that other pools admitted later, so it lasts twice the time in the local pool.
const MIN_TOMBSTONE_MS = 60 * 60_000
const MAX_TOMBSTONE_MS = 7 * 24 * 60 * 60_000

// Peers' copies are refused until the notice has reached every holder. A short time to live shortens this.
const MIN_HOLD_DOWN_MS = 1000
const MAX_HOLD_DOWN_MS = 10_000

// A sender resubmits as soon as its own pool drops the transaction, which may be this much earlier than here.
const MAX_EXPIRY_SKEW_MS = 10_000

interface Tombstone {
  /** Until this time, every copy from a peer is refused. */
  holdDownUntil: number
  /** Only a copy that was submitted after this time is fetched. */
  submittedAfter: number
  deleteAt: number
  /** The transaction expired at its supplier, and the local pool still has it. */
  isPooled: boolean
}

/** The tombstones of expired transactions, and the notices of them that each peer has yet to receive. */
export class ExpiredTxs {
  readonly #tombstones = new LRUCache<TxName, Tombstone>({ maxSize: MAX_TOMBSTONES, sizeCalculation: () => 1 })
  readonly #notices = new Denque<TxName>()
  /** The serial of each peer's next notice. */
  readonly #cursors = new Map<string, number>()
  #endSerial: number = 0

  get isEmpty(): boolean {
    return this.#tombstones.size === 0
  }

  add(name: TxName, residenceMs: number, isPooled: boolean, now: number): void {
    this.#tombstones.set(name, {
      holdDownUntil: now + Math.min(Math.max(residenceMs / 4, MIN_HOLD_DOWN_MS), MAX_HOLD_DOWN_MS),
      submittedAfter: now - Math.min(MAX_EXPIRY_SKEW_MS, residenceMs / 4),
      deleteAt: now + Math.min(Math.max(2 * residenceMs, MIN_TOMBSTONE_MS), MAX_TOMBSTONE_MS),
      isPooled
    })
    if (this.#cursors.size === 0) return
    this.#endSerial++
    if (this.#notices.push(name) > MAX_TOMBSTONES) this.#notices.shift()
  }

  get(name: TxName, now: number): Tombstone | undefined {
    const tombstone = this.#tombstones.peek(name)
    if (tombstone === undefined || tombstone.deleteAt > now) return tombstone
    this.#tombstones.delete(name)
    return undefined
  }

  /** Returns whether there was a tombstone. */
  delete(name: TxName, now: number): boolean {
    return this.get(name, now) !== undefined && this.#tombstones.delete(name)
  }

  addPeer(peer: string): void {
    this.#cursors.set(peer, this.#endSerial)
  }

  removePeer(peer: string): void {
    this.#cursors.delete(peer)
  }

  /** The peers with pending notices. */
  listPendingPeers(): string[] {
    if (this.#notices.length === 0) return []
    const peers = [...this.#cursors.keys()].filter(peer => this.#cursors.get(peer)! < this.#endSerial)
    if (peers.length === 0) this.#notices.clear()
    return peers
  }

  /** Returns the next notices for `peer`, except those of transactions that have been resubmitted since. */
  takeNotices(peer: string): TxName[] {
    const startSerial = this.#endSerial - this.#notices.length
    const names: TxName[] = []
    let serial = Math.max(this.#cursors.get(peer)!, startSerial)
    for (; serial < this.#endSerial && names.length < MAX_SYMBOLS; serial++) {
      const name = this.#notices.peekAt(serial - startSerial)!
      if (this.#tombstones.has(name)) names.push(name)
    }
    this.#cursors.set(peer, serial)
    return names
  }
}
