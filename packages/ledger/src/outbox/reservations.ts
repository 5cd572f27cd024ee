/**
 * The nonces reserved by acknowledged transfers, whether or not the pool has capacity for them. The pool already sums
 * its own transfers, so the sums here cover only the reservations from the pool's next nonce up.
 */
import { fromKey, keyOf } from '@chainmesh/core'
import { getSenderKey } from '../transfer.js'
import type { Account } from '../rules/accounts.js'
import type { Transfer } from '../transfer.js'
import type { PendingAccount } from '@chainmesh/store'

export interface Reservation {
  /** The transfer's id, in hex. */
  readonly txid: string
  readonly sender: SenderReservations
  readonly nonce: bigint
  readonly recipientKey: string
  readonly amount: bigint
  readonly fee: bigint
  /** The acknowledged transfer that previously reserved this nonce. */
  replaced: Reservation | undefined
  /** Not acknowledged yet, so it may still be released. */
  isTentative: boolean
}

export interface SenderReservations {
  readonly key: string
  readonly byNonce: Map<bigint, Reservation>
  /** The pool's next nonce for this sender, at the last `synchronize`. */
  poolNonce: bigint
  /** The amounts and fees of the reservations from `poolNonce` up. */
  unpooledCost: bigint
  unpooledCount: number
  /** Every nonce from `poolNonce` up to this one, exclusive, is acknowledged. It caches the scan in `getPending`. */
  scannedNonce: bigint
}

export class NonceReservations {
  readonly #getPooled: (account: Uint8Array) => PendingAccount
  readonly #senders = new Map<string, SenderReservations>()
  /** By recipient: the total amount of the reservations that are not pooled. */
  readonly #unpooledCredits = new Map<string, bigint>()

  constructor(getPooled: (account: Uint8Array) => PendingAccount) {
    this.#getPooled = getPooled
  }

  get isEmpty(): boolean {
    return this.#senders.size === 0
  }

  getSenders(): Iterable<SenderReservations> {
    return this.#senders.values()
  }

  getSender(account: Uint8Array): SenderReservations | undefined {
    return this.#senders.get(keyOf(account))
  }

  /** `tx` must be a transfer. It is not decoded, as this runs for every transfer of every block. */
  findSenderOf(tx: Uint8Array): SenderReservations | undefined {
    return this.#senders.get(getSenderKey(tx))
  }

  get({ from, nonce }: Transfer): Reservation | undefined {
    return this.getSender(from)?.byNonce.get(nonce)
  }

  /** The account once all that is pooled or acknowledged has confirmed. Its `nonce` is the lowest that is free. */
  getPending(account: Uint8Array): Account {
    const key = keyOf(account)
    const sender = this.#senders.get(key)
    const { nonce, balance } = sender === undefined ? this.#getPooled(account) : this.synchronize(sender)
    const pendingBalance = balance - (sender?.unpooledCost ?? 0n) + (this.#unpooledCredits.get(key) ?? 0n)
    if (sender === undefined) return { nonce, balance: pendingBalance }
    // A nonce above a tentative reservation is not returned, as a release would leave a gap below it.
    while (isAcknowledged(sender.byNonce.get(sender.scannedNonce))) sender.scannedNonce++
    // A reorganisation can remove the funds of an acknowledged transfer.
    return { nonce: sender.scannedNonce, balance: pendingBalance > 0n ? pendingBalance : 0n }
  }

  /** Brings the sender's sums up to date with the pool, and returns the pool's view of that account. */
  synchronize(sender: SenderReservations): PendingAccount {
    const pooledAccount = this.#getPooled(fromKey(sender.key))
    const isRewound = pooledAccount.nonce < sender.poolNonce
    const [start, end] = isRewound ? [pooledAccount.nonce, sender.poolNonce] : [sender.poolNonce, pooledAccount.nonce]
    for (const reservation of getRange(sender, start, end)) this.#addToSums(reservation, isRewound ? 1 : -1)
    if (isRewound || sender.scannedNonce < pooledAccount.nonce) sender.scannedNonce = pooledAccount.nonce
    sender.poolNonce = pooledAccount.nonce
    return pooledAccount
  }

  /** The transfer takes its nonce from any reservation that holds it. */
  reserve(txid: string, { from, to, amount, fee, nonce }: Transfer, isTentative: boolean): Reservation {
    const sender = this.#senders.getOrInsertComputed(keyOf(from), createSender)
    const replaced = sender.byNonce.get(nonce)
    const reservation = { txid, sender, nonce, recipientKey: keyOf(to), amount, fee, replaced, isTentative }
    this.#setHolder(sender, nonce, reservation)
    return reservation
  }

  /** Undoes `reserve`: the nonce returns to the reservation that this one replaced. */
  release(reservation: Reservation): void {
    const { sender, nonce, replaced } = reservation
    let successor = sender.byNonce.get(nonce)
    if (successor === reservation) return this.#setHolder(sender, nonce, replaced)
    while (successor !== undefined && successor.replaced !== reservation) successor = successor.replaced
    if (successor !== undefined) successor.replaced = replaced
  }

  /** Frees the nonce of this transfer, and of all that it replaced. */
  delete({ from, nonce }: Transfer): void {
    const sender = this.getSender(from)
    if (sender !== undefined) this.#setHolder(sender, nonce, undefined)
  }

  clear(): void {
    this.#senders.clear()
    this.#unpooledCredits.clear()
  }

  #setHolder(sender: SenderReservations, nonce: bigint, holder: Reservation | undefined): void {
    if (nonce >= sender.poolNonce) {
      const previousHolder = sender.byNonce.get(nonce)
      if (previousHolder !== undefined) this.#addToSums(previousHolder, -1)
      if (holder !== undefined) this.#addToSums(holder, 1)
      if (nonce < sender.scannedNonce && !isAcknowledged(holder)) sender.scannedNonce = nonce
    }
    if (holder === undefined) sender.byNonce.delete(nonce)
    else sender.byNonce.set(nonce, holder)
    if (sender.byNonce.size === 0) this.#senders.delete(sender.key)
  }

  #addToSums({ sender, recipientKey, amount, fee }: Reservation, sign: 1 | -1): void {
    sender.unpooledCost += sign === 1 ? amount + fee : -amount - fee
    sender.unpooledCount += sign
    const credit = (this.#unpooledCredits.get(recipientKey) ?? 0n) + (sign === 1 ? amount : -amount)
    if (credit === 0n) this.#unpooledCredits.delete(recipientKey)
    else this.#unpooledCredits.set(recipientKey, credit)
  }
}

/** Whether the transfer is the reserved payment, whatever its signature. */
export function isSamePayment(reservation: Reservation, { to, amount, fee }: Transfer): boolean {
  return reservation.fee === fee && reservation.amount === amount && reservation.recipientKey === keyOf(to)
}

function createSender(key: string): SenderReservations {
  return { key, byNonce: new Map(), poolNonce: 0n, unpooledCost: 0n, unpooledCount: 0, scannedNonce: 0n }
}

function isAcknowledged(reservation: Reservation | undefined): boolean {
  return reservation !== undefined && (!reservation.isTentative || isAcknowledged(reservation.replaced))
}

/** The reservations with `start <= nonce < end`, in no more steps than the sender has reservations. */
function* getRange({ byNonce }: SenderReservations, startNonce: bigint, endNonce: bigint): Generator<Reservation> {
  if (endNonce - startNonce > byNonce.size)
    return yield* byNonce.values().filter(({ nonce }) => nonce >= startNonce && nonce < endNonce)
  for (let nonce = startNonce; nonce < endNonce; nonce++) {
    const reservation = byNonce.get(nonce)
    if (reservation !== undefined) yield reservation
  }
}
