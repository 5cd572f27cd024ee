/**
 * Follows the local pool, and makes an expired transaction leave the network.
 *
 * Pools that admitted a transaction at different times would pass it back and forth, and on to each new node, for ever.
 * So a node that drops one keeps a tombstone, and notifies its peers. A peer that got the transaction from this node
 * stops offering it too, and passes the notice on. Only the supplier's notice counts, as the supplier could as well have
 * withheld the transaction, and no notice removes anything from a pool. A later submission overrides the tombstones.
 */
import { Alarm, refused } from '@chainmesh/core'
import { guardListener } from '@chainmesh/core/internal'
import { RemovalClassifier } from './removal-classifier.js'
import { getTxName, NAME_BYTES } from './tx-names.js'
import type { FetchTracker } from './fetch-tracker.js'
import type { Removal } from './removal-classifier.js'
import type { MempoolSyncContext } from './types.js'
import type { AddedTx, HeadChange, RemovedTx, Verdict } from '@chainmesh/core'
import type { Arrival } from '@chainmesh/intake'

const EXPIRED = refused('EXPIRED', 'the transaction has just expired from the pool')

export interface PoolObserverInit {
  fetchTracker: FetchTracker
  onAdded(): void
  /** The index has lost entries, and there may be new notices. */
  onRemoved(): void
  /** Transactions that were not fetched or not accepted may be accepted now: certainly if `isUrgent`. */
  onRetryable(isUrgent: boolean): void
}

export class PoolObserver {
  readonly #context: MempoolSyncContext
  readonly #init: PoolObserverInit
  readonly #classifier = new RemovalClassifier()
  readonly #classifyTimer: Alarm
  readonly #holdDownTimer: Alarm
  readonly #pendingRemovals: Removal[] = []
  #finalized = 0

  constructor(context: MempoolSyncContext, init: PoolObserverInit) {
    this.#context = context
    this.#init = init
    this.#classifyTimer = new Alarm(context.peers.clock, () => this.#classifyRemovals())
    this.#holdDownTimer = new Alarm(context.peers.clock, () => init.onRetryable(true))
  }

  start(): void {
    this.#setListeners('on')
    this.#context.intake.txs.addFilter(this.#filterSubmission)
  }

  stop(): void {
    this.#setListeners('off')
    this.#context.intake.txs.removeFilter(this.#filterSubmission)
    this.#classifyTimer.clear()
    this.#holdDownTimer.clear()
  }

  /** Stops offering the transactions among `names` that `peer` supplied. */
  handleNotices(peer: string, names: Uint8Array): void {
    const { index, peers } = this.#context
    const now = peers.clock.now()
    for (let offset = 0; offset < names.length; offset += NAME_BYTES) {
      const nameBytes = names.subarray(offset, offset + NAME_BYTES)
      if (!index.isSuppliedBy(nameBytes, peer)) continue
      this.#init.fetchTracker.expiredTxs.add(getTxName(nameBytes), now - index.remove(nameBytes, now)!, true, now)
      this.#init.onRemoved()
    }
  }

  #setListeners(method: 'on' | 'off'): void {
    const { intake, mempool } = this.#context
    intake.chain?.[method]('head', this.#onHead)
    intake.txs[method]('accepted', this.#onAccepted)
    mempool[method]('added', this.#onAdded)
    mempool[method]('removed', this.#onRemoved)
  }

  readonly #filterSubmission = ({ id, source }: Arrival): Verdict | undefined => {
    const { expiredTxs } = this.#init.fetchTracker
    if (expiredTxs.isEmpty) return undefined
    const now = this.#context.peers.clock.now()
    const tombstone = expiredTxs.get(getTxName(id), now)
    if (tombstone === undefined) return undefined
    if (source.peer !== undefined && now < tombstone.holdDownUntil) {
      // If this was a resubmission, a round fetches it afterwards.
      this.#holdDownTimer.scheduleBy(tombstone.holdDownUntil)
      return EXPIRED
    }
    if (tombstone.isPooled) {
      // The pool emits no `added` for a transaction that it still has.
      this.#indexTx(id, now)
      if (source.peer !== undefined) this.#context.index.setSupplier(id, source.peer, false)
      this.#init.onAdded()
    }
    return undefined
  }

  #indexTx(id: Uint8Array, now: number): void {
    const { expiredTxs } = this.#init.fetchTracker
    this.#context.index.add(id, now, !expiredTxs.isEmpty && expiredTxs.delete(getTxName(id), now))
  }

  readonly #onHead = guardListener('head', ({ head, disconnected }: HeadChange): void => {
    // A snapshot drops the earlier blocks without disconnecting them, and they may have been on another branch.
    const isSnapshot = head.lowest === head.height && head.lowest > this.#finalized + 1
    this.#finalized = head.finalized
    this.#classifier.recordHeadChange(this.#context.peers.clock.now())
    this.#init.fetchTracker.recordChange(disconnected.length > 0 || isSnapshot)
    this.#init.fetchTracker.recordRelease()
    this.#init.onRetryable(false)
  })

  readonly #onAccepted = (arrivals: Arrival[]): void => {
    // Only a batch of former orphans has several sources.
    const hasOneSource = arrivals.every(({ source }) => source === arrivals[0]!.source)
    for (const batch of hasOneSource ? [arrivals] : arrivals.map(arrival => [arrival])) {
      const { peer, via } = batch[0]!.source
      if (peer !== undefined) this.#context.index.setBatchSupplier(batch, peer, via === 'mempool-sync')
    }
  }

  readonly #onAdded = guardListener('added', (addedTxs: AddedTx[]): void => {
    const now = this.#context.peers.clock.now()
    const { maxItemBytes } = this.#context.intake.txs
    this.#init.fetchTracker.recordChange(false)
    this.#classifier.recordAdded(now)
    // A reorganisation can add a transaction that is too large to serve, which peers would request indefinitely.
    for (const { id, tx } of addedTxs) if (tx.byteLength <= maxItemBytes) this.#indexTx(id, now)
    this.#init.onAdded()
  })

  readonly #onRemoved = guardListener('removed', (removedTxs: RemovedTx[]): void => {
    const { index, peers } = this.#context
    const { fetchTracker } = this.#init
    const now = peers.clock.now()
    fetchTracker.recordChange(removedTxs.some(({ cause }) => cause !== 'confirmed'))
    for (const { id, cause, expired } of removedTxs) {
      const addedAt = index.remove(id, now)
      if (cause === 'confirmed') fetchTracker.recordConfirmed(id)
      if (addedAt === undefined) {
        const tombstone = fetchTracker.expiredTxs.isEmpty ? undefined : fetchTracker.expiredTxs.get(getTxName(id), now)
        if (tombstone !== undefined) tombstone.isPooled = false
      } else if (cause === 'evicted' || cause === 'obsolete') {
        this.#pendingRemovals.push({ name: getTxName(id), cause, expired, removedAt: now, residenceMs: now - addedAt })
      }
    }
    this.#classifyTimer.scheduleBy(0)
    this.#init.onRemoved()
  })

  #classifyRemovals(): void {
    const { index, mempool, peers } = this.#context
    const { fetchTracker } = this.#init
    const now = peers.clock.now()
    if (fetchTracker.recordPoolSize(mempool.size)) this.#init.onRetryable(true)
    for (const removal of this.#pendingRemovals.splice(0)) {
      const { name, cause, residenceMs } = removal
      if (index.isPooled(name)) continue
      if (this.#classifier.isExpiry(removal)) fetchTracker.expiredTxs.add(name, residenceMs, false, now)
      else if (cause === 'evicted') fetchTracker.recordPoolFull(name, mempool.size, now)
    }
  }
}
