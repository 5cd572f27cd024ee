import { mix32 } from '@chainmesh/core/internal'
import Denque from 'denque'
import { IdLog, NOT_REMOVED } from './id-log.js'
import { wordsToBytes, hashName, NAME_WORDS, getNameWord } from './tx-names.js'
import { SymbolEncoder } from './rateless-iblt.js'
import type { TxName } from './tx-names.js'
import type { Random } from '@chainmesh/core'

// A removed transaction is not fetched again for this time, by which peers have received the block or the replacement
// too.
const REMOVED_TTL_MS = 10_000
const MAX_REMOVED = 131_072

// Names are sharded over several logs, so that compacting one takes 1 to 2 ms instead of tens.
const LOG_BITS = 5
const LOG_COUNT = 2 ** LOG_BITS
const MIN_CAPACITY = 16
const EMPTY_LOG = new IdLog(0, 0, 0)

// Transactions that arrive within this time share one entry in the settle queue.
const TIME_RESOLUTION_MS = 10

// Below this length, looking up each id is faster than visiting every log.
const MIN_RANGE_LENGTH = 8

// How an entry entered the pool. A fetched copy of an old transaction must not look like a new submission.
const [SUBMITTED, FETCHED, RESUBMITTED] = [0, 1, 2]

/**
 * The pool's ids in insertion order, which puts parents first. An id is settled after `settleMs`, when relay should
 * have delivered it, and only settled ids are advertised. This is the only code of mempool sync that runs per
 * transaction.
 */
export class PoolIndex {
  readonly #settleMs: number
  readonly #hashKey: number
  /** From the time `at`, every entry with a serial below `endSerial` is settled. */
  readonly #settleQueue = new Denque<{ at: number; endSerial: number }>()
  /** The settled count, followed by the sums of the settled names' words. */
  readonly #digest = new Int32Array(1 + NAME_WORDS)
  readonly #nameBuffer = new Int32Array(NAME_WORDS)
  readonly #logs: IdLog[] = Array.from({ length: LOG_COUNT }, () => EMPTY_LOG)
  #lastSupplier = { peer: '', tag: 0 }
  #idBytes: number = 0
  #nextSerial: number = 0
  #settledBelow: number = 0

  constructor(settleMs: number, random: Random) {
    this.#settleMs = settleMs
    this.#hashKey = (random() * 2 ** 32) | 0
  }

  /** When the next transaction settles. */
  get nextSettleAt(): number {
    return this.#settleQueue.peekFront()?.at ?? Infinity
  }

  /** `isResubmitted` if the transaction had expired, so that it is known to have been submitted again. */
  add(id: Uint8Array, now: number, isResubmitted: boolean = false): void {
    const name = this.#computeName(id)
    const logIndex = this.#getLogIndex(name[0]!, name[1]!, name[2]!)
    const log = this.#logs[logIndex]!
    if (log.isPooled(log.find(name[0]!, name[1]!, name[2]!))) return
    this.#idBytes = Math.max(this.#idBytes, id.length)
    if (!log.hasCapacityFor(id)) this.#compactLog(logIndex, now)
    this.#logs[logIndex]!.append(id, name, this.#nextSerial++, now, isResubmitted ? RESUBMITTED : SUBMITTED)
    const settleAt = now + this.#settleMs
    const lastBatch = this.#settleQueue.peekBack()
    if (lastBatch !== undefined && lastBatch.at >= settleAt) lastBatch.endSerial = this.#nextSerial
    else this.#settleQueue.push({ at: settleAt + TIME_RESOLUTION_MS, endSerial: this.#nextSerial })
  }

  /** Returns the time at which the entry was added, or `undefined` if there is none. `id` may be a name's bytes. */
  remove(id: Uint8Array, now: number): number | undefined {
    const { log, entry } = this.#findEntry(id)
    if (!log.isPooled(entry)) return undefined
    log.removedAt[entry] = now
    if (log.serials[entry]! < this.#settledBelow) this.#updateDigest(log, entry, -1)
    return log.addedAt[entry]
  }

  /** Records that `peer` supplied the transaction: in a round if `isFetched`, and otherwise by relay. */
  setSupplier(id: Uint8Array, peer: string, isFetched: boolean): void {
    const { log, entry } = this.#findEntry(id)
    if (log.isPooled(entry)) markSupplied(log, entry, this.#getSupplierTag(peer), isFetched)
  }

  /** Like `setSupplier` for each of `txs`, but with two lookups if they are the newest entries, as is usual. */
  setBatchSupplier(txs: ReadonlyArray<{ id: Uint8Array }>, peer: string, isFetched: boolean): void {
    const startSerial = this.#nextSerial - txs.length
    const hasSerial = (txIndex: number): boolean => {
      const { log, entry } = this.#findEntry(txs[txIndex]!.id)
      return log.serials[entry] === startSerial + txIndex
    }
    if (txs.length < MIN_RANGE_LENGTH || !hasSerial(0) || !hasSerial(txs.length - 1)) {
      for (const { id } of txs) this.setSupplier(id, peer, isFetched)
      return
    }
    const tag = this.#getSupplierTag(peer)
    for (const log of this.#logs) {
      for (let entry = log.length - 1; entry >= 0 && log.serials[entry]! >= startSerial; entry--)
        markSupplied(log, entry, tag, isFetched)
    }
  }

  isSuppliedBy(nameBytes: Uint8Array, peer: string): boolean {
    const { log, entry } = this.#findEntry(nameBytes)
    return log.isPooled(entry) && log.suppliers[entry] === this.#getSupplierTag(peer)
  }

  /** The time at which the pooled transaction was last submitted to the network, or `-Infinity` if that is unknown. */
  getSubmittedAt(nameBytes: Uint8Array): number {
    const { log, entry } = this.#findEntry(nameBytes)
    return log.isPooled(entry) && log.origins[entry] !== FETCHED ? log.addedAt[entry]! : -Infinity
  }

  /** Settles the entries that are due at `now`. The other methods describe the settled set as of the last call. */
  advanceTo(now: number): void {
    const previousSerial = this.#settledBelow
    while (this.#settleQueue.length > 0 && this.nextSettleAt <= now)
      this.#settledBelow = this.#settleQueue.shift()!.endSerial
    if (previousSerial === this.#settledBelow) return
    for (const log of this.#logs) {
      for (
        let entry = log.findBySerial(previousSerial), endEntry = log.findBySerial(this.#settledBelow);
        entry < endEntry;
        entry++
      ) {
        if (log.isPooled(entry)) this.#updateDigest(log, entry, 1)
      }
    }
  }

  get settledCount(): number {
    return this.#digest[0]!
  }

  get digest(): Uint8Array {
    // A copy, as one is retained for each peer, and a pooled buffer would retain its whole slab.
    return new Uint8Array(wordsToBytes(this.#digest))
  }

  /** Creates an encoder with a snapshot of the settled set. */
  createEncoder(key: Uint8Array): SymbolEncoder {
    const encoder = new SymbolEncoder(key, this.settledCount)
    for (const log of this.#logs) addPooledNames(log, log.findBySerial(this.#settledBelow), encoder)
    return encoder
  }

  /** Settled names, oldest first, and the cursor for the next page, which is 0 if there is none. */
  getPage(cursor: number, maxCount: number): { names: Uint8Array; cursor: number } {
    const words: number[] = []
    const entries = this.#logs.map(log => log.findNextPooled(log.findBySerial(cursor)))
    const getSerial = (logIndex: number): number => this.#logs[logIndex]!.serials[entries[logIndex]!] ?? Infinity
    const serials = Float64Array.from(entries, (_, logIndex) => getSerial(logIndex))
    for (;;) {
      let oldestIndex = 0
      for (let logIndex = 1; logIndex < LOG_COUNT; logIndex++)
        if (serials[logIndex]! < serials[oldestIndex]!) oldestIndex = logIndex
      if (serials[oldestIndex]! >= this.#settledBelow) return { names: wordsToBytes(words), cursor: 0 }
      if (words.length === maxCount * NAME_WORDS) return { names: wordsToBytes(words), cursor: serials[oldestIndex]! }
      const log = this.#logs[oldestIndex]!
      log.pushName(entries[oldestIndex]!, words)
      entries[oldestIndex] = log.findNextPooled(entries[oldestIndex]! + 1)
      serials[oldestIndex] = getSerial(oldestIndex)
    }
  }

  /** Whether the transaction is pooled, settled or not, or was removed within `REMOVED_TTL_MS`. */
  isKnown(name: TxName, now: number): boolean {
    return this.#getRemovedAt(name) > now - REMOVED_TTL_MS
  }

  isPooled(name: TxName): boolean {
    return this.#getRemovedAt(name) === NOT_REMOVED
  }

  #getRemovedAt(name: TxName): number {
    const nameWord0 = getNameWord(name, 0)
    const nameWord1 = getNameWord(name, 1)
    const nameWord2 = getNameWord(name, 2)
    const log = this.#logs[this.#getLogIndex(nameWord0, nameWord1, nameWord2)]!
    const entry = log.find(nameWord0, nameWord1, nameWord2)
    return entry >= 0 ? log.removedAt[entry]! : -Infinity
  }

  /** The pooled subset of `names`, oldest first. */
  getPooledNames(names: Int32Array): Uint8Array {
    const words: number[] = []
    this.#visitInOrder(names, (log, entry) => {
      log.pushName(entry, words)
    })
    return wordsToBytes(words)
  }

  getPooledIds(names: Int32Array): Uint8Array[] {
    const ids: Uint8Array[] = []
    this.#visitInOrder(names, (log, entry) => {
      ids.push(log.getId(entry))
    })
    return ids
  }

  #findEntry(id: Uint8Array): { log: IdLog; entry: number } {
    const name = this.#computeName(id)
    const log = this.#logs[this.#getLogIndex(name[0]!, name[1]!, name[2]!)]!
    return { log, entry: log.find(name[0]!, name[1]!, name[2]!) }
  }

  /** A keyed hash of `peer` that is never 0, so that an entry needs no reference to a string. */
  #getSupplierTag(peer: string): number {
    if (peer !== this.#lastSupplier.peer) {
      let tag = this.#hashKey
      for (let offset = 0; offset < peer.length; offset++) tag = mix32(tag ^ peer.charCodeAt(offset))
      this.#lastSupplier = { peer, tag: tag | 1 }
    }
    return this.#lastSupplier.tag
  }

  /** Like `getTxName`, but returns words in a buffer that the next call overwrites. */
  #computeName(id: Uint8Array): Int32Array {
    const name = this.#nameBuffer
    name[0] = name[1] = name[2] = 0
    for (let offset = 0; offset < id.length; offset++)
      name[(offset >> 2) % NAME_WORDS]! ^= id[offset]! << (8 * (offset & 3))
    return name
  }

  /** Uses the high bits of the hash, because a log's hash table uses the low bits. */
  #getLogIndex(nameWord0: number, nameWord1: number, nameWord2: number): number {
    return hashName(this.#hashKey, nameWord0, nameWord1, nameWord2) >>> (32 - LOG_BITS)
  }

  #updateDigest(log: IdLog, entry: number, sign: number): void {
    this.#digest[0]! += sign
    for (let wordIndex = 0; wordIndex < NAME_WORDS; wordIndex++)
      this.#digest[1 + wordIndex]! += sign * log.names[entry * NAME_WORDS + wordIndex]!
  }

  #visitInOrder(names: Int32Array, visitEntry: (log: IdLog, entry: number) => void): void {
    // Packs a serial and a log index into one number, because a typed array sorts much faster.
    const sortKeys: number[] = []
    for (let offset = 0; offset < names.length; offset += NAME_WORDS) {
      const logIndex = this.#getLogIndex(names[offset]!, names[offset + 1]!, names[offset + 2]!)
      const log = this.#logs[logIndex]!
      const entry = log.find(names[offset]!, names[offset + 1]!, names[offset + 2]!)
      if (log.isPooled(entry)) sortKeys.push(log.serials[entry]! * LOG_COUNT + logIndex)
    }
    let previousKey = -1
    for (const sortKey of new Float64Array(sortKeys).sort()) {
      const log = this.#logs[sortKey % LOG_COUNT]!
      if (sortKey !== previousKey) visitEntry(log, log.findBySerial(Math.floor(sortKey / LOG_COUNT)))
      previousKey = sortKey
    }
  }

  /** Copies the pooled and the recently removed entries to a new log with spare capacity. */
  #compactLog(logIndex: number, now: number): void {
    const oldLog = this.#logs[logIndex]!
    const retainedEntries: number[] = []
    for (let entry = oldLog.length - 1, removedCount = 0; entry >= 0; entry--) {
      const removedAt = oldLog.removedAt[entry]!
      if (removedAt === NOT_REMOVED || (removedAt > now - REMOVED_TTL_MS && removedCount++ < MAX_REMOVED / LOG_COUNT))
        retainedEntries.push(entry)
    }
    // The growth factor differs between logs, so that they do not all need compaction at the same time.
    const capacity = MIN_CAPACITY + Math.ceil(retainedEntries.length * (1.5 + logIndex / LOG_COUNT))
    const log = (this.#logs[logIndex] = new IdLog(capacity, this.#idBytes, this.#hashKey))
    for (const entry of retainedEntries.reverse()) log.copyEntry(oldLog, entry)
  }
}

function markSupplied(log: IdLog, entry: number, supplierTag: number, isFetched: boolean): void {
  log.suppliers[entry] = supplierTag
  if (isFetched && log.origins[entry] === SUBMITTED) log.origins[entry] = FETCHED
}

function addPooledNames({ names, removedAt }: IdLog, endEntry: number, encoder: SymbolEncoder): void {
  for (let entry = 0; entry < endEntry; entry++) {
    const offset = entry * NAME_WORDS
    if (removedAt[entry] === NOT_REMOVED) encoder.add(names[offset]!, names[offset + 1]!, names[offset + 2]!)
  }
}
