/** Moves confirmed transfers between the queue and the archive, one operation at a time. */
import { toHex } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { decodeTransfer, getTransferId } from '../transfer.js'
import { ConfirmedArchive, isOnBestBranch } from './archive.js'
import { isNonceUsed, isPruned } from './confirmations.js'
import type { OutboxContext } from './admission.js'
import type { ArchiveSegment } from './archive.js'
import type { DurableQueue } from '@chainmesh/broadcast-queue/durable'

// Under 8 MB. A segment is also at most a fifth of `maxEntries`, so that it fits back into the queue.
const MAX_SEGMENT_TRANSFERS = 50_000

export interface ArchiverInit {
  path: string
  maxEntries: number
  maxRemembered: number
}

export class Archiver {
  readonly #context: OutboxContext
  readonly #queue: DurableQueue
  readonly #archive: ConfirmedArchive
  readonly #maxRemembered: number
  readonly #segmentTransfers: number
  readonly #operations = new SerialQueue()
  #isUpdateScheduled = false
  /** The queue had nothing to archive, and will have nothing until the head changes. */
  #isExhausted = false

  constructor(context: OutboxContext, queue: DurableQueue, { path, maxEntries, maxRemembered }: ArchiverInit) {
    this.#context = context
    this.#queue = queue
    this.#archive = new ConfirmedArchive(path)
    this.#maxRemembered = maxRemembered
    this.#segmentTransfers = Math.min(MAX_SEGMENT_TRANSFERS, Math.ceil(maxEntries / 5))
  }

  /** Archives until `entryCount` more entries fit in the queue, or no confirmed transfer takes up capacity. */
  async freeCapacity(entryCount: number): Promise<void> {
    await this.#operations.run(async () => this.#freeCapacity(entryCount))
  }

  /** Call it when the head changes. It deletes final segments, and returns disconnected ones to the queue. */
  async update(): Promise<void> {
    this.#isExhausted = false
    if (this.#isUpdateScheduled || this.#archive.getSegments().length === 0) return
    this.#isUpdateScheduled = true
    await this.#operations.run(async () => {
      this.#isUpdateScheduled = false
      const { chain } = this.#context
      for (const segment of this.#archive.getSegments().sort((a, b) => a.height - b.height)) {
        if (!isOnBestBranch(chain, segment)) await this.#restoreSegment(segment)
        else if (segment.height <= chain.status().finalized) await this.#archive.delete(segment)
      }
    })
  }

  async drain(): Promise<void> {
    await this.#operations.drain()
  }

  async #freeCapacity(entryCount: number): Promise<void> {
    const { chain, reservations } = this.#context
    while (entryCount > this.#queue.room && !this.#isExhausted) {
      const confirmedEntries = this.#queue
        .entries()
        .filter(({ result }) => result.status === 'confirmed' && !result.finished)
        .take(this.#maxRemembered + this.#segmentTransfers)
        .toArray()
      // Up to `maxRemembered` of them take no capacity. The status of one may lag behind a reorganisation.
      const entries = confirmedEntries
        .slice(0, confirmedEntries.length > this.#maxRemembered ? this.#segmentTransfers : 0)
        .map(({ payload }) => ({ ...payload, transfer: decodeTransfer(payload.tx)! }))
        .filter(({ transfer }) => isNonceUsed(chain, transfer))
      this.#isExhausted = entries.length === 0
      if (this.#isExhausted) return
      const segment = await this.#archive.write(
        chain.status(),
        entries.map(({ tx }) => tx)
      )
      if (!isOnBestBranch(chain, segment)) return this.#archive.delete(segment)
      for (const { txid, transfer } of entries) {
        if (this.#queue.peek(txid) !== undefined) this.#queue.forget(txid)
        reservations.delete(transfer)
      }
    }
  }

  /** Its block is disconnected or pruned. If the queue has no capacity for it yet, the segment stays for the next head. */
  async #restoreSegment(segment: ArchiveSegment): Promise<void> {
    const { chain, reservations } = this.#context
    // Such a transfer may be confirmed in a pruned block, and could be neither sent nor found.
    const mayBePruned = (tx: Uint8Array): boolean =>
      isPruned(chain) && isNonceUsed(chain, decodeTransfer(tx)!) && chain.findTx(getTransferId(tx)) === undefined
    const payloads = (await this.#archive.read(segment))
      .filter(tx => !mayBePruned(tx))
      .map(tx => ({ txid: toHex(getTransferId(tx)), tx, alreadySent: true }))
    await this.#freeCapacity(payloads.length)
    if (payloads.length > this.#queue.room) return
    for (const { txid, tx } of payloads) {
      const transfer = decodeTransfer(tx)!
      if (transfer.fee > (reservations.get(transfer)?.fee ?? -1n)) reservations.reserve(txid, transfer, false)
    }
    await this.#queue.enqueueAll(payloads)
    await this.#archive.delete(segment)
  }
}
