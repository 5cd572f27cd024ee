import { sleep } from '@chainmesh/core'
import { PORT_BACKOFF_MS } from '@chainmesh/intake/internal'
import { decodeOffer, EMPTY_OFFER, MAX_ENTRIES } from './wire.js'
import type { InboundLimiter } from './inbound-limiter.js'
import type { BodyBatch, OfferReceiver, ReceivedOffer } from './offer-receiver.js'
import type { Router } from './router.js'
import type { DecodedItem, WireCodec } from './wire-codec.js'
import type { DecodedOffer } from './wire.js'
import type { Channel, Clock } from '@chainmesh/core'
import type { ValidationQueue } from '@chainmesh/intake'

// With this many of a peer's bytes pending validation, reading pauses, and the peer exhausts the channel's credit.
const MAX_PENDING_BYTES = 1024 * 1024

// The minimum charge per body, for the fixed cost of hashing and validation.
const MIN_BODY_COST_BYTES = 64

export interface OfferReaderInit {
  readonly router: Pick<Router, 'recordVerdicts'>
  readonly queue: Pick<ValidationQueue, 'submit'>
  readonly codec: Pick<WireCodec, 'decode' | 'getSource'> | undefined
  readonly limiter: InboundLimiter
  readonly clock: Clock
  /** Aborted when the relay stops. */
  readonly stopSignal: AbortSignal
  /** Called with the bodies from `peer` whose validation threw. */
  onValidationFailed?: ((bodies: Uint8Array[], peer: string) => void) | undefined
  /** Called after each offer, which may have made frames due: at `dueAt`, or by default immediately. */
  scheduleWrite(dueAt?: number): void
}

/** Reads one inbound channel, and submits its bodies. Those that arrive during a submission form the next batch. */
export class OfferReader {
  readonly #receiver: OfferReceiver
  readonly #init: OfferReaderInit
  /**
   * Unset while no body is pending. An empty batch would reach the old generation while it waits, and then keep its
   * bodies and their frames alive until a major collection.
   */
  #pendingBatch: BodyBatch | undefined
  #pendingBytes: number = 0
  #isClosed: boolean = false
  #interruptDelay: (() => void) | undefined

  constructor(receiver: OfferReceiver, init: OfferReaderInit) {
    this.#receiver = receiver
    this.#init = init
  }

  get #shouldPause(): boolean {
    return (
      this.#pendingBytes >= MAX_PENDING_BYTES ||
      (this.#pendingBatch?.bodies.length ?? 0) >= MAX_ENTRIES ||
      this.#init.limiter.wastedBytes.getTokenCount(this.#receiver.peer) < 0
    )
  }

  async readChannel(channel: Channel): Promise<void> {
    const { clock, codec } = this.#init
    const { monitor } = this.#receiver
    channel.onProgress = byteCount => monitor.recordBytes(byteCount, clock.now())
    void channel.closed.then(() => {
      this.#isClosed = true
      this.#interruptDelay?.()
    })
    // The peer's previous channel may have left pending bodies or a negative token count.
    if (!(await this.#pauseReading())) return
    // At a light load most of the cost is per frame, so the loop avoids asynchronous iterators where it can.
    for (let frame = await channel.read(); frame !== undefined; frame = await channel.read()) {
      const wireOffer = decodeOffer(frame)
      if (wireOffer.pulled.length === 0) monitor.resetResponseBytes()
      const decodedOffers = codec && this.#decodeBodies(wireOffer)
      let offer: ReceivedOffer | undefined = decodedOffers ? (await decodedOffers.next()).value : wireOffer
      while (offer !== undefined) {
        if (this.#receiver.isClosed) return
        this.#handleOffer(offer, frame.byteLength)
        if (this.#shouldPause && !(await this.#pauseReading())) return
        offer = decodedOffers && (await decodedOffers.next()).value
      }
    }
  }

  /** Yields one body at a time, as a small frame can expand to many large items. */
  async *#decodeBodies(offer: DecodedOffer): AsyncGenerator<ReceivedOffer, undefined> {
    const { pulled, pushed, labels, last } = offer
    yield { ...offer, pulled: [], pushed: [], last: false }
    for (const body of pulled) {
      const { item, id } = await this.#decodeBody(body)
      if (item === undefined) this.#receiver.discardResponse(id!, this.#init.clock.now())
      yield item === undefined ? EMPTY_OFFER : { ...EMPTY_OFFER, pulled: [item], id }
    }
    for (const [index, body] of pushed.entries()) {
      const { item, id } = await this.#decodeBody(body)
      const label = labels.subarray(index, index + 1)
      yield item === undefined ? EMPTY_OFFER : { ...EMPTY_OFFER, pushed: [item], labels: label, id }
    }
    if (last) yield { ...EMPTY_OFFER, last }
  }

  /** A rejection closes the channel, and a deferred pull timeout then counts against the peer. */
  async #decodeBody(body: Uint8Array): Promise<DecodedItem> {
    const receiver = this.#receiver
    const decodedItem = await this.#init.codec!.decode(body, receiver.peer, receiver.monitor.startTransfer())
    receiver.finishTransfer(this.#init.clock.now())
    if (decodedItem.item === undefined) this.#init.limiter.wastedBytes.charge(receiver.peer, getCostBytes([body]))
    return decodedItem
  }

  #handleOffer(offer: ReceivedOffer, frameBytes: number): void {
    const { clock, limiter } = this.#init
    const { peer } = this.#receiver
    const costBytes = getCostBytes(offer.pushed) + getCostBytes(offer.pulled)
    if (costBytes > 0) limiter.wastedBytes.charge(peer, costBytes)
    const batch = this.#pendingBatch ?? { bodies: [], ids: [], items: [] }
    try {
      this.#receiver.handleOffer(offer, batch, clock.now())
    } finally {
      // This also runs after a protocol violation, as the router needs a verdict for every body in the batch.
      // Announcements affect only this channel's demands, and most are of known items, which need none.
      const affectsOtherLinks = costBytes > 0 || offer.missing.length > 0 || offer.announced.length === 0
      this.#init.scheduleWrite(affectsOtherLinks || offer.last ? 0 : this.#receiver.getDueAt(clock.now()))
      if (batch.bodies.length > 0) {
        this.#pendingBatch = batch
        // A body is a view, which retains its whole frame.
        if (costBytes > 0) this.#pendingBytes += Math.max(costBytes, frameBytes)
        if (limiter.getValidation(peer) === undefined) limiter.setValidation(peer, this.#validateBatches())
      }
    }
  }

  /**
   * Waits until the peer's bodies are validated and its token count is not negative. Returns false if the channel
   * closes before that count has recovered.
   */
  async #pauseReading(): Promise<boolean> {
    const { clock, limiter } = this.#init
    const { peer } = this.#receiver
    this.#receiver.setReadPaused(true, clock.now())
    await limiter.getValidation(peer)
    const delayMs = limiter.wastedBytes.getDelayMs(peer)
    if (delayMs > 0 && !this.#isClosed) {
      const { promise, resolve } = Promise.withResolvers<void>()
      this.#interruptDelay = resolve
      await sleep(clock, delayMs, promise)
    }
    this.#receiver.setReadPaused(false, clock.now())
    return delayMs === 0 || !this.#isClosed
  }

  async #validateBatches(): Promise<void> {
    const { router, queue, limiter, clock, stopSignal } = this.#init
    const { peer } = this.#receiver
    const source = this.#init.codec?.getSource(peer) ?? { via: 'relay', peer }
    do {
      const batch = this.#pendingBatch!
      this.#pendingBatch = undefined
      this.#pendingBytes = 0
      const verdicts = await queue.submit(batch.bodies, source, batch.ids).catch(() => undefined)
      router.recordVerdicts(batch, verdicts, clock.now())
      // A local port failure refunds the whole batch.
      const refundedBodies = batch.bodies.filter(
        (_, index) => (verdicts?.[index]!.outcome ?? 'accepted') === 'accepted'
      )
      limiter.wastedBytes.charge(peer, -getCostBytes(refundedBodies))
      if (verdicts !== undefined || stopSignal.aborted) continue
      this.#init.onValidationFailed?.(batch.bodies, peer)
      await sleep(clock, PORT_BACKOFF_MS)
    } while (this.#pendingBatch !== undefined && !stopSignal.aborted)
    limiter.deleteValidation(peer)
  }
}

function getCostBytes(bodies: Uint8Array[]): number {
  return bodies.reduce((sum, body) => sum + Math.max(body.length, MIN_BODY_COST_BYTES), 0)
}
