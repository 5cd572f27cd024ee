/**
 * Tracks each acknowledged transfer until it, or another with its nonce, is final. A durable queue resubmits a transfer
 * whenever it has its nonce reserved and is in neither the pool nor the chain.
 */
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { asError, ChainmeshError, equalBytes, isRejection, parseHex, toHex } from '@chainmesh/core'
import { batchCalls, requirePositive } from '@chainmesh/core/internal'
import { decodeTransfer, getTransferId } from '../transfer.js'
import { Archiver } from './archiver.js'
import { ConfirmationRecord, isNonceUsed, isRestoredHead } from './confirmations.js'
import type { QueueView, UnpooledStatus } from '../rpc-results.js'
import type { Transfer } from '../transfer.js'
import type { OutboxContext } from './admission.js'
import type { SenderReservations } from './reservations.js'
import type { BlockReference, Broadcaster, BroadcastPayload, QueueCounts, Sighting } from '@chainmesh/broadcast-queue'
import type { DurableQueueInit } from '@chainmesh/broadcast-queue/durable'
import type { AddedTx, Head, HeadChange, RemovedTx, Verdict } from '@chainmesh/core'

export type OutboxLimits = Pick<
  DurableQueueInit,
  | 'maxEntries'
  | 'maxRemembered'
  | 'retentionMs'
  | 'maxAttempts'
  | 'retryDelayMs'
  | 'maxRetryDelayMs'
  | 'followIntervalMs'
>

export interface TrackerInit {
  path: string
  limits: OutboxLimits
  publish: (txs: Uint8Array[]) => Promise<Verdict[]>
  onError: (error: Error) => void
}

export interface TrackedTransfer {
  tx: Uint8Array
  view: QueueView
}

export type UnpooledState =
  | {
      status: UnpooledStatus
      /** The id of the transfer that has reserved its nonce, if this node tracks that one. */
      replacedBy?: string | undefined
    }
  /** Its block is pruned. `block` is `undefined` for an entry that release 0.1.0 finished. */
  | { status: 'confirmed'; block: BlockReference | undefined }

// About the capacity of the default pool.
const DEFAULT_MAX_ENTRIES = 250_000

const DEFAULT_MAX_REMEMBERED = 100_000

const DEFAULT_LIMITS: OutboxLimits = {
  // The pool and the chain emit their changes, so polling only has to detect finality.
  followIntervalMs: 60_000,
  // An attempt is a cheap call to the local pool. Together the attempts last about an hour.
  maxRetryDelayMs: 30_000,
  maxAttempts: 160
}

const PENDING: Sighting = { state: 'pending' }

export class TransferTracker {
  readonly #context: OutboxContext
  readonly #path: string
  readonly #queue: DurableQueue
  readonly #archiver: Archiver
  readonly #confirmations: ConfirmationRecord
  /**
   * Capacity that new transfers cannot use, so that archived transfers fit after a reorganisation even if the queue is
   * full.
   */
  readonly #reservedCapacity: number
  readonly #onError: (error: Error) => void
  /** The head at which another transfer was first seen to have used this one's nonce. */
  readonly #replacedAt = new WeakMap<BroadcastPayload, Head>()
  /** The ids for which `resume` is in progress. */
  readonly #resumingIds = new Set<string>()
  #lowest = 0
  #isClosed = false

  /** Opens the queue. Call `restore` in the same tick. */
  constructor(context: OutboxContext, { path, limits, publish, onError }: TrackerInit) {
    this.#context = context
    this.#onError = onError
    const broadcast = createBroadcaster(publish)
    const { maxEntries = DEFAULT_MAX_ENTRIES, maxRemembered = DEFAULT_MAX_REMEMBERED } = limits
    requirePositive({ maxEntries, maxRemembered })
    this.#reservedCapacity = Math.min(maxEntries + maxRemembered, Number.MAX_SAFE_INTEGER)
    this.#queue = new DurableQueue({
      ...DEFAULT_LIMITS,
      ...limits,
      maxEntries: maxEntries + this.#reservedCapacity,
      maxRemembered,
      path,
      broadcast,
      lookup: payload => this.#lookUpTransfer(payload),
      onError
    })
    this.#archiver = new Archiver(context, this.#queue, { path, maxEntries, maxRemembered })
    this.#confirmations = new ConfirmationRecord(context.chain, this.#queue)
    this.#path = path
  }

  get counts(): QueueCounts {
    return this.#queue.tally
  }

  /** Restores the reservations, and refills the pool as far as it has capacity. Fails with `STORE_DAMAGED`. */
  async restore(): Promise<void> {
    const { mempool, reservations } = this.#context
    const unfinishedEntries = this.#queue
      .entries()
      .filter(({ result }) => !result.finished)
      .map(({ payload }) => ({ txid: payload.txid, transfer: decodeStoredTransfer(payload, this.#path) }))
      .toArray()
    // Of the transfers with one nonce, the one with the highest fee replaced the others.
    unfinishedEntries.sort((a, b) => Number(a.transfer.fee - b.transfer.fee))
    for (const { txid, transfer } of unfinishedEntries) reservations.reserve(txid, transfer, false)
    this.#queue.recheck(this.#confirmations.recordGap(isRestoredHead(this.#context.chain)))
    this.#setListeners('on')

    await this.#archiver.update()
    const txs = Iterator.from(reservations.getSenders())
      .flatMap(sender => {
        const { nonce: poolNonce } = reservations.synchronize(sender)
        const unpooledReservations = sender.byNonce
          .values()
          .filter(({ nonce }) => nonce >= poolNonce)
          .toArray()
        return unpooledReservations
          .sort((a, b) => Number(a.nonce - b.nonce))
          .map(({ txid }) => this.#queue.peek(txid)!.payload.tx)
      })
      .toArray()
    if (txs.length > 0) await mempool.add(txs)
  }

  async close(): Promise<void> {
    this.#isClosed = true
    this.#setListeners('off')
    await this.#archiver.drain()
    await this.#queue.close().finally(() => {
      this.#context.reservations.clear()
    })
  }

  find(txid: string): TrackedTransfer | undefined {
    const entry = this.#queue.peek(txid)
    if (entry === undefined) return undefined
    const { txid: _txid, ...view } = entry.result
    return { tx: entry.payload.tx, view }
  }

  /** For a transfer that is in neither the pool nor the chain. */
  getUnpooledState(txid: string, { tx, view: { status, finished } }: TrackedTransfer): UnpooledState {
    const transfer = decodeTransfer(tx)!
    const holderId = this.#context.reservations.get(transfer)?.txid ?? txid
    if (isNonceUsed(this.#context.chain, transfer)) {
      const outcome = this.#confirmations.getOutcome(txid)
      if (typeof outcome === 'object') return { status: 'confirmed', block: outcome }
      if (outcome === 'replaced') return { status: outcome }
      return status === 'confirmed' && finished ? { status, block: undefined } : { status: 'needsAttention' }
    }
    if (status === 'failed') return { status }
    if (holderId !== txid) return { status: 'replaced', replacedBy: holderId }
    return { status: status === 'needsAttention' ? status : 'queued' }
  }

  /** Whether a tracked transfer is confirmed in a pruned block. */
  isConfirmedAndPruned(txid: string): boolean {
    const transfer = this.find(txid)
    return transfer !== undefined && this.getUnpooledState(txid, transfer).status === 'confirmed'
  }

  /** An entry that has failed is deleted here, so that the same transfer can be submitted again. */
  isTracked(txid: string): boolean {
    const status = this.#queue.peek(txid)?.result.status
    if (status === 'failed') this.#queue.forget(txid)
    return status !== undefined && status !== 'failed'
  }

  /** Resolves once they are on the disk. They count as pooled until `recheck`. */
  async store(transfers: ReadonlyArray<{ txid: string; tx: Uint8Array }>): Promise<void> {
    await this.#queue.enqueueAll(
      transfers.map(({ txid, tx }) => ({ txid, tx, alreadySent: true })),
      PENDING
    )
  }

  /** Resolves once the deletion is on disk. */
  async delete(txids: string[]): Promise<void> {
    for (const txid of txids) this.#queue.forget(txid)
    await this.#queue.flush()
  }

  recheck(txid: string): void {
    this.#queue.recheck([txid])
  }

  /** Restarts the attempts of a transfer that needs attention. */
  resume(txid: string): void {
    if (this.#queue.peek(txid)?.result.status !== 'needsAttention' || this.#resumingIds.has(txid)) return
    this.#resumingIds.add(txid)
    void this.#queue
      .retry(txid)
      .catch(this.#reportError)
      .finally(() => this.#resumingIds.delete(txid))
  }

  /**
   * Returns the free capacity. If that is below `entryCount`, it first archives confirmed transfers. Then it fails
   * those that need attention, oldest first and except `exemptIds`, so that nonce gaps cannot fill the queue
   * permanently.
   */
  async freeCapacity(entryCount: number, exemptIds: { has(txid: string): boolean }): Promise<number> {
    const queue = this.#queue
    const requiredCapacity = entryCount + this.#reservedCapacity
    if (requiredCapacity > queue.room) await this.#archiver.freeCapacity(requiredCapacity)
    if (entryCount > 0 && requiredCapacity > queue.room && queue.tally.needsAttention > 0) {
      const txids = queue.list('needsAttention').filter(txid => !exemptIds.has(txid) && !this.#resumingIds.has(txid))
      await Promise.all(
        txids
          .take(requiredCapacity - queue.room)
          .toArray()
          .map(async txid => this.#abandonTransfer(txid))
      )
    }
    return Math.max(queue.room - this.#reservedCapacity, 0)
  }

  async #abandonTransfer(txid: string): Promise<void> {
    const { reservations } = this.#context
    const transfer = decodeTransfer(this.#queue.peek(txid)!.payload.tx)!
    const holder = reservations.get(transfer)
    // The transfers that it replaced fail first, or one would reserve the nonce again after a restart.
    for (
      let olderReservation = holder?.txid === txid ? holder.replaced : undefined;
      olderReservation !== undefined;
      olderReservation = olderReservation.replaced
    ) {
      if (this.#queue.peek(olderReservation.txid) !== undefined) await this.#queue.abandon(olderReservation.txid)
    }
    const { status } = await this.#queue.abandon(txid)
    if (status === 'failed' && holder?.txid === txid) reservations.delete(transfer)
  }

  #lookUpTransfer(payload: BroadcastPayload): Sighting {
    const { chain, mempool, reservations } = this.#context
    const id = parseHex(payload.txid, 'txid')
    if (mempool.has(id)) return PENDING
    const transfer = decodeTransfer(payload.tx)!
    if (isNonceUsed(chain, transfer)) return this.#lookUpUsedNonce(payload, id, transfer)
    if (reservations.get(transfer)?.txid !== payload.txid) return { state: 'replaced', final: false }
    // Only a missing nonce or missing funds stop the attempts. A full pool does not.
    const { nonce, balance, credited } = mempool.pending(transfer.from)
    if (transfer.nonce <= nonce && transfer.amount + transfer.fee <= balance - credited) this.resume(payload.txid)
    return { state: 'absent' }
  }

  #lookUpUsedNonce(payload: BroadcastPayload, id: Uint8Array, transfer: Transfer): Sighting {
    const { chain, reservations } = this.#context
    const { finalized, lowest } = chain.status()
    const location = chain.findTx(id)
    const outcome = location
      ? { height: location.height, hash: toHex(location.block) }
      : this.#confirmations.getOutcome(payload.txid)
    const isFinal = (typeof outcome === 'object' ? outcome.height : this.#getReplacementHeight(payload)) <= finalized
    if (isFinal) reservations.delete(transfer)
    if (outcome === 'unknown') return { state: 'pruned', lowest }
    return outcome === 'replaced'
      ? { state: outcome, final: isFinal }
      : { state: 'confirmed', final: isFinal, block: outcome }
  }

  /** Nothing records which block used the nonce, but it is at or below any head at which the nonce is used. */
  #getReplacementHeight(payload: BroadcastPayload): number {
    const { chain } = this.#context
    const head = this.#replacedAt.get(payload)
    const currentHash = head && chain.hashAt(head.height)
    if (currentHash !== undefined && equalBytes(currentHash, head!.hash)) return head!.height
    this.#replacedAt.set(payload, chain.status())
    return chain.status().height
  }

  #setListeners(method: 'on' | 'off'): void {
    const { chain, mempool } = this.#context
    mempool[method]('added', this.#onAdded)
    mempool[method]('removed', this.#onRemoved)
    chain[method]('head', this.#onHead)
  }

  readonly #onAdded = (addedTxs: AddedTx[]): void => {
    const { reservations } = this.#context
    if (reservations.isEmpty) return
    const senders = new Set<SenderReservations>()
    for (const { id, tx } of addedTxs) {
      const sender = reservations.findSenderOf(tx)
      if (sender === undefined) continue
      senders.add(sender)
      const transfer = decodeTransfer(tx)!
      const holderId = sender.byNonce.get(transfer.nonce)?.txid
      if (holderId !== undefined && holderId !== toHex(id)) this.#adoptReplacement(toHex(id), tx, transfer)
    }
    this.#advanceSenders(senders)
  }

  /** A replacement from another node is stored too, or a restart would restore the transfer that it replaced. */
  #adoptReplacement(txid: string, tx: Uint8Array, transfer: Transfer): void {
    const reservation = this.#context.reservations.reserve(txid, transfer, false)
    this.recheck(reservation.replaced!.txid)
    if (this.isTracked(txid)) return
    this.store([{ txid, tx }]).catch((error: unknown) => {
      this.#context.reservations.release(reservation)
      this.#reportError(error)
    })
  }

  readonly #onRemoved = (removedTxs: RemovedTx[]): void => {
    const txids = removedTxs.filter(({ cause }) => cause !== 'confirmed').map(({ id }) => toHex(id))
    this.#queue.recheck(txids)
    this.#advanceSenders(this.#findSenders(txids.flatMap(txid => this.#queue.peek(txid)?.payload.tx ?? [])))
  }

  /** A block may confirm a transfer that is not in the local pool. */
  readonly #onHead = ({ head, connected, disconnected }: HeadChange): void => {
    const queue = this.#queue
    const { confirmed, replaced } = queue.tally
    this.#archiver.update().catch(this.#reportError)
    if (head.height > 0 && head.lowest === head.height) {
      // Only a snapshot connects the lowest block. The skipped blocks may have used or funded any nonce.
      queue.recheck(this.#confirmations.recordGap(true))
      this.#advanceSenders([...this.#context.reservations.getSenders()])
    }
    // The queue defers the write of a confirmation, which after a crash could not be found in a pruned block.
    if (head.lowest > this.#lowest && confirmed > 0) queue.flush().catch(this.#reportError)
    this.#lowest = head.lowest
    // Looking up every transfer would slow the sync of a node that tracks none.
    if (queue.size === (disconnected.length === 0 ? confirmed : 0)) return
    // Finality is left to `#lookUpTransfer`, which also frees the reservation.
    for (const { txIds } of disconnected) this.#confirmations.recordBlock(txIds!.map(toHex), undefined)
    for (const { height, hash, txIds } of connected) {
      const [txids, block] = [txIds!.map(toHex), { height, hash: toHex(hash) }]
      this.#confirmations.recordBlock(txids, block)
      queue.sighted(txids, { state: 'confirmed', final: false, block })
    }
    for (const { txIds } of disconnected) queue.recheck(txIds!.map(toHex))
    if (disconnected.length > 0 && replaced > 0) queue.recheck(queue.list('replaced'))
    const senders = this.#findSenders([...connected, ...disconnected].flatMap(({ txs }) => txs)).values()
    // Confirmation changes no sum of a sender whose transfers were all pooled.
    this.#advanceSenders(senders.filter(({ unpooledCount }) => unpooledCount > 0 || disconnected.length > 0))
  }

  #findSenders(txs: readonly Uint8Array[]): Set<SenderReservations> {
    const { reservations } = this.#context
    return new Set(txs.map(tx => reservations.findSenderOf(tx)).filter(sender => sender !== undefined))
  }

  /** Updates the senders' sums, and resubmits each one's next transfer without waiting for its back-off. */
  #advanceSenders(senders: Iterable<SenderReservations>): void {
    for (const sender of senders) {
      const nextReservation = sender.byNonce.get(this.#context.reservations.synchronize(sender).nonce)
      if (nextReservation?.isTentative === false) this.recheck(nextReservation.txid)
    }
  }

  readonly #reportError = (error: unknown): void => {
    if (!this.#isClosed) this.#onError(asError(error))
  }
}

/** No rejection by the pool is definite: only `lookup`, which reads the chain and the reservations, ends an entry. */
function createBroadcaster(publish: TrackerInit['publish']): Broadcaster {
  const publishOne = batchCalls(publish)
  return async ({ tx }) => {
    const verdict = await publishOne(tx)
    if (isRejection(verdict)) throw new Error(verdict.reason)
    return verdict.outcome === 'early' ? 'unproven' : undefined
  }
}

/** Throws `STORE_DAMAGED` if the bytes of an entry of the queue in `path` have changed. */
export function decodeStoredTransfer({ txid, tx }: BroadcastPayload, path: string): Transfer {
  const transfer = decodeTransfer(tx)
  if (transfer !== undefined && toHex(getTransferId(tx)) === txid) return transfer
  const recovery = 'Restore that directory from a backup, or remove it, which discards its unconfirmed transfers'
  throw new ChainmeshError(
    'STORE_DAMAGED',
    `the queue in ${path} is damaged: a transfer does not match its id. ${recovery}`
  )
}
