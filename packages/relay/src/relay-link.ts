import { OfferReceiver } from './offer-receiver.js'
import { OfferSender } from './offer-sender.js'
import { PeerSuspicion } from './peer-suspicion.js'
import type { FrameWriter } from './frame-writer.js'
import type { OfferReceiverInit } from './offer-receiver.js'
import type { OfferSenderInit } from './offer-sender.js'

export interface RelayLinkInit extends OfferSenderInit, OfferReceiverInit {
  /** Called when `peer` may have missed items. */
  onMissed(peer: string): void
  /** Called when pulls from `peer` time out and it sends no other data. */
  onSilent(peer: string): void
}

/** The sender and the receiver for one peer, each with the writer of its channel. */
export class RelayLink {
  readonly peer: string
  readonly sender: OfferSender
  readonly suspicion: PeerSuspicion
  readonly #init: RelayLinkInit
  #offerWriter: FrameWriter | undefined
  #inbound: { receiver: OfferReceiver; demandWriter: FrameWriter } | undefined

  constructor(peer: string, init: RelayLinkInit) {
    this.peer = peer
    this.sender = new OfferSender(init)
    this.suspicion = new PeerSuspicion(init.pullTimeoutMs)
    this.#init = init
  }

  /** Set while the peer has an inbound channel. */
  get receiver(): OfferReceiver | undefined {
    return this.#inbound?.receiver
  }

  openSender(offerWriter: FrameWriter): void {
    this.#offerWriter = offerWriter
    this.sender.open((this.#init.random() * 2 ** 32) | 0)
  }

  closeSender(): void {
    this.#offerWriter = undefined
    this.sender.close()
  }

  /** Closes and replaces the current receiver. */
  openReceiver(demandWriter: FrameWriter, isEnabled: boolean, now: number): OfferReceiver {
    this.closeReceiver(now)
    this.#inbound = { receiver: new OfferReceiver(this, this.#init, isEnabled), demandWriter }
    return this.#inbound.receiver
  }

  closeReceiver(now: number): void {
    this.receiver?.close(now)
    this.#inbound = undefined
  }

  expirePulls(now: number): void {
    if (this.receiver?.expirePulls(now) === true) this.#init.onSilent(this.peer)
  }

  /** Writes an offer if one is due, and returns the time at which the next is due. */
  writeOffer(now: number): number {
    const { sender } = this
    const writer = this.#offerWriter
    if (writer === undefined) return Infinity
    if (!writer.isBusy) {
      const frame = sender.takeOffer(now)
      if (frame !== undefined) writer.write(frame)
    }
    const { dueAt } = sender
    if (dueAt > now && sender.takeMissedCount() > 0) this.#init.onMissed(this.peer)
    if (dueAt > now || !writer.isBusy) return dueAt
    writer.isAwaited = true
    return Infinity
  }

  /** Writes a demand if one is due, and returns the time at which the next demand or timeout check is due. */
  writeDemand(now: number): number {
    if (this.#inbound === undefined) return Infinity
    const { receiver, demandWriter } = this.#inbound
    const frame = demandWriter.isBusy ? undefined : receiver.takeDemand(now)
    if (frame !== undefined) demandWriter.write(frame)
    if (receiver.isDrained && !demandWriter.isBusy) demandWriter.close()
    if (!demandWriter.isBusy) return receiver.getDueAt(now)
    demandWriter.isAwaited = true
    return receiver.timeoutCheckAt
  }
}
