/**
 * The steps of `tx_send`: verify, admit, store, and only then publish. A transfer that the pool then rejects is deleted
 * from disk before the response. So a rejected transfer is never paid, and an acknowledged one survives a crash.
 */
import { asError, isRejection, KNOWN, obsolete, refused, STORED, toHex } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { readAccount } from '../rules/accounts.js'
import { decodeTransfer } from '../transfer.js'
import { checkAdmission } from './admission.js'
import type { TransferCandidate, OutboxContext, PooledBySender } from './admission.js'
import type { Reservation } from './reservations.js'
import type { TransferTracker } from './tracker.js'
import type { Invalid, Verdict } from '@chainmesh/core'

export interface SubmitOptions {
  /** With false, a transfer whose nonce is pending is rejected with `NONCE_PENDING`, whatever its fee. */
  replace?: boolean | undefined
}

/** `replaced` is the id, in hex, of the pending transfer whose nonce it took. */
export type SubmitVerdict = Verdict & { replaced?: string }

export type PublishTxs = (txs: Uint8Array[], ids: Uint8Array[]) => Promise<Verdict[]>

interface Submission extends TransferCandidate {
  txid: string
  tx: Uint8Array
  verdict: SubmitVerdict | undefined
}

interface ReservedSubmission {
  submission: Submission
  reservation: Reservation
  foreignConflictId: string | undefined
}

const QUEUE_FULL = refused(
  'QUEUE_FULL',
  'the node has reached its limit of unconfirmed transfers (maxEntries): retry once some have confirmed'
)

/** Batches are verified concurrently and committed one at a time. Those that wait for a commit share the next one. */
export class SubmissionPipeline {
  readonly #context: OutboxContext
  readonly #tracker: TransferTracker
  readonly #publish: PublishTxs
  readonly #onError: (error: Error) => void
  /** Batches join a commit in the order of the calls, whichever is verified first. */
  readonly #joinQueue = new SerialQueue()
  readonly #commitQueue = new SerialQueue()
  #nextCommit: { batches: Submission[][]; committed: Promise<void> } | undefined

  constructor(context: OutboxContext, tracker: TransferTracker, publish: PublishTxs, onError: (error: Error) => void) {
    this.#context = context
    this.#tracker = tracker
    this.#publish = publish
    this.#onError = onError
  }

  /** If it rejects, any of the transfers may be on the disk, and so may still be paid. */
  async submit(txs: Uint8Array[], ids: Uint8Array[], options: readonly SubmitOptions[]): Promise<SubmitVerdict[]> {
    const verification = this.#context.mempool.verify(txs, ids)
    const joinPromise = this.#joinQueue.runWithInput(verification, rejections => {
      const batch = txs.map((tx, index) => createSubmission(tx, ids[index]!, options[index], rejections[index]))
      return { batch, committed: this.#joinCommit(batch) }
    })
    const { batch, committed } = await joinPromise
    await committed
    return batch.map(({ verdict }) => verdict!)
  }

  /** Resolves once every batch so far has its verdicts. */
  async drain(): Promise<void> {
    await this.#joinQueue.drain()
    await this.#commitQueue.drain()
  }

  #joinCommit(batch: Submission[]): Promise<void> {
    if (this.#nextCommit === undefined) {
      const batches: Submission[][] = []
      const committed = this.#commitQueue.run(async () => {
        this.#nextCommit = undefined
        await this.#commitSubmissions(batches.flat().filter(({ verdict }) => verdict === undefined))
      })
      committed.catch((error: unknown) => {
        this.#onError(asError(error))
      })
      this.#nextCommit = { batches, committed }
    }
    this.#nextCommit.batches.push(batch)
    return this.#nextCommit.committed
  }

  async #commitSubmissions(submissions: Submission[]): Promise<void> {
    const originals = new Map<string, Submission>()
    const reservedSubmissions: ReservedSubmission[] = []
    const pooledBySender: PooledBySender = new Map()
    try {
      for (const submission of submissions) {
        const isOriginal = originals.getOrInsert(submission.txid, submission) === submission
        if (isOriginal) this.#admitSubmission(submission, reservedSubmissions, pooledBySender)
      }
      const capacity = await this.#tracker.freeCapacity(reservedSubmissions.length, originals)
      for (const { submission, reservation } of reservedSubmissions.splice(capacity)) {
        this.#context.reservations.release(reservation)
        submission.verdict = QUEUE_FULL
      }
      await this.#tracker.store(reservedSubmissions.map(({ submission }) => submission))
    } catch (error) {
      for (const { reservation } of reservedSubmissions) this.#context.reservations.release(reservation)
      throw error
    }
    if (reservedSubmissions.length > 0) await this.#publishStored(reservedSubmissions)
    for (const duplicate of submissions.filter(({ verdict }) => verdict === undefined)) {
      const { verdict } = originals.get(duplicate.txid)!
      duplicate.verdict = isRejection(verdict!) ? verdict : KNOWN
    }
  }

  /** Sets the submission's verdict, or else reserves its nonce and appends it to `reservedSubmissions`. */
  #admitSubmission(
    submission: Submission,
    reservedSubmissions: ReservedSubmission[],
    pooledBySender: PooledBySender
  ): void {
    const { reservations } = this.#context
    const { txid, tx, transfer } = submission
    const sender = reservations.findSenderOf(tx)
    if (sender?.byNonce.get(transfer.nonce)?.txid === txid) {
      this.#tracker.resume(txid)
      submission.verdict = KNOWN
      return
    }
    const decision = checkAdmission(this.#context, submission, sender, pooledBySender)
    if (decision.outcome !== 'admitted') {
      submission.verdict = this.#tracker.isConfirmedAndPruned(txid) ? KNOWN : decision
    } else if (this.#tracker.isTracked(txid)) {
      submission.verdict = KNOWN
    } else {
      const reservation = reservations.reserve(txid, transfer, true)
      reservedSubmissions.push({ submission, reservation, foreignConflictId: decision.foreignConflictId })
    }
  }

  async #publishStored(reservedSubmissions: ReservedSubmission[]): Promise<void> {
    const { chain, mempool, reservations, proposals } = this.#context
    const submissions = reservedSubmissions.map(({ submission }) => submission)
    // A local block may already contain the transfer that is being replaced. The pool then rejects the replacement.
    const isReplacing = reservedSubmissions.some(
      ({ reservation, foreignConflictId }) => reservation.replaced ?? foreignConflictId
    )
    while (isReplacing && proposals.size > 0) await Promise.allSettled(proposals)
    // A failed relay has reported its error. The transfers are on disk, and the tracker resubmits them.
    const verdicts = await this.#publish(
      submissions.map(({ tx }) => tx),
      submissions.map(({ id }) => id)
    ).catch(() => submissions.map(() => STORED))

    // A proposal may also have selected the original while the replacement was on its way to the pool.
    if (isReplacing) await Promise.allSettled(proposals)

    const rejectedIds: string[] = []
    reservedSubmissions.forEach(({ submission, reservation }, index) => {
      const {
        txid,
        transfer: { from, nonce }
      } = submission
      // Intake may have no capacity for a transfer that waits for an earlier nonce, but the tracker stores it anyway.
      const isWaiting = verdicts[index]!.outcome === 'refused' && nonce > mempool.pending(from).nonce
      const hasLost = isReplacing && nonce < readAccount(from, chain.state).nonce && !mempool.isConfirmed(submission.id)
      if (hasLost) submission.verdict = obsolete('NONCE_USED', `nonce ${nonce} was confirmed with another transfer`)
      else submission.verdict = isWaiting ? STORED : verdicts[index]!
      reservation.isTentative = false
      if (!isRejection(submission.verdict)) return
      reservations.release(reservation)
      rejectedIds.push(txid)
    })
    for (const { submission, reservation, foreignConflictId } of reservedSubmissions) {
      if (isRejection(submission.verdict!)) continue
      const replaced = reservation.replaced?.txid ?? foreignConflictId
      if (replaced !== undefined) submission.verdict = { ...submission.verdict!, replaced }
      if (reservation.replaced !== undefined) this.#tracker.recheck(reservation.replaced.txid)
      if (!mempool.has(submission.id)) this.#tracker.recheck(submission.txid)
    }
    if (rejectedIds.length > 0) await this.#tracker.delete(rejectedIds)
  }
}

function createSubmission(
  tx: Uint8Array,
  id: Uint8Array,
  options: SubmitOptions | undefined,
  rejection: Invalid | undefined
): Submission {
  // Undecodable bytes have a `rejection`, so `transfer` is never read.
  return {
    tx,
    id,
    txid: toHex(id),
    transfer: decodeTransfer(tx)!,
    canReplace: options?.replace !== false,
    verdict: rejection
  }
}
