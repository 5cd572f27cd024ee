import { Alarm, PeerChannels, sleep } from '@chainmesh/core'
import { SerialQueue } from '@chainmesh/core/internal'
import { createFrameWriter } from './frame-writer.js'
import { InboundLimiter } from './inbound-limiter.js'
import { OfferReader } from './offer-reader.js'
import { OutboundChannel } from './outbound-channel.js'
import { Router } from './router.js'
import { getMaxOfferBytes, OFFER_BODY_BYTES } from './wire.js'
import type { FrameWriter } from './frame-writer.js'
import type { OfferReaderInit } from './offer-reader.js'
import type { OutboundChannelInit } from './outbound-channel.js'
import type { OfferChannels } from './push-probe.js'
import type { RouterInit } from './router.js'
import type { RelaySettings } from './settings.js'
import type { RelayCounts } from './types.js'
import type { EncodedItem, WireCodec } from './wire-codec.js'
import type { Channel, Peer, Peers, ProtocolComponents } from '@chainmesh/core'
import type { Arrival, ValidationQueue } from '@chainmesh/intake'

const WINDOW_BYTES = 2 * 1024 * 1024

// Half of a channel's default limit, so that less data is queued ahead of a block on a saturated link.
const WINDOW_MS = 1000

// The transfer time of the largest pushed block at the lowest rate that does not time out.
const MAX_INDIRECT_WAIT_MS = 10_000

/** What differs between the kinds of relay. */
export interface RelayHooks extends Pick<RouterInit, 'getPriority'>, Pick<OfferReaderInit, 'onValidationFailed'> {
  /** The peer's item limit, if its hello has one for this kind of item. Otherwise its first demand has. */
  getPeerLimit?: (peer: Peer) => number | undefined
}

export interface RelaySessionInit extends RelaySettings, RelayHooks {
  name: string
  queue: ValidationQueue
  codec: WireCodec | undefined
  onAccepted(arrivals: Arrival[]): void
  onMissed(peer: string): void
}

/** One run of a relay, from start to stop. It connects a router to the peers' channels and to a validation queue. */
export class RelaySession implements OfferChannels {
  readonly #peers: Peers
  readonly #init: RelaySessionInit
  readonly #channels: PeerChannels
  readonly #router: Router
  readonly #writeTimer: Alarm
  readonly #stopController = new AbortController()
  readonly #readerInit: OfferReaderInit
  readonly #outboundInit: OutboundChannelInit
  readonly #outboundChannels = new Map<string, OutboundChannel>()
  /** Passes encoded items to the router in the order in which they were accepted. */
  readonly #forwardQueue = new SerialQueue()
  #isStopping: boolean = false

  constructor(components: ProtocolComponents, init: RelaySessionInit) {
    const { name, queue, codec, onMissed } = init
    const { clock, random } = components.nodeManager
    const { maxItemBytes } = queue
    const overheadBytes = codec?.overheadBytes ?? 0
    this.#peers = components.nodeManager
    this.#init = init
    this.#channels = new PeerChannels(components, {
      name,
      inbound: {
        maxMessageBytes: getMaxOfferBytes(maxItemBytes + overheadBytes),
        maxWindowBytes: WINDOW_BYTES,
        windowMs: WINDOW_MS,
        // Only blocks have a codec, and they go ahead of all other items.
        isBackground: codec === undefined
      },
      serve: async (channel, peer) => this.#readInboundChannel(peer, channel)
    })
    const reason = `${name}: pulls of announced items timed out after ${init.pullTimeoutMs} ms`
    const onSilent = (peer: string): void => this.#peers.report(peer, { type: 'timeout', reason })
    this.#router = new Router({ ...init, id: queue.id, maxItemBytes, overheadBytes, random, onSilent })
    this.#writeTimer = new Alarm(clock, () => this.#writeDueFrames())
    this.#readerInit = {
      router: this.#router,
      queue,
      codec,
      limiter: new InboundLimiter(clock, init.maxWastedBytesPerSecond, queue.maxItemBytes),
      clock,
      onValidationFailed: init.onValidationFailed,
      stopSignal: this.#stopController.signal,
      scheduleWrite: this.#scheduleWrite
    }
    this.#outboundInit = {
      channels: this.#channels,
      clock,
      createWriter: channel => this.#createWriter(channel),
      scheduleWrite: this.#scheduleWrite,
      onMissed,
      onUnsupported: id => this.#onLeave({ id })
    }
  }

  get counts(): RelayCounts {
    return { ...this.#router.counts }
  }

  get isStopping(): boolean {
    return this.#isStopping
  }

  get #isStopped(): boolean {
    return this.#stopController.signal.aborted
  }

  async start(): Promise<void> {
    this.#setListeners('on')
    await Promise.all([this.#channels.start(), this.#init.codec?.start()])
    this.#peers.list().forEach(this.#onJoin)
  }

  /** Offers the queued items, and waits up to `flushTimeoutMs` for peers to close their channels. */
  async flush(): Promise<void> {
    this.#isStopping = true
    for (const outboundChannel of this.#outboundChannels.values()) outboundChannel.disableReopen()
    // The timeout also covers the codec, whose calls to the pool may never settle.
    await sleep(this.#peers.clock, this.#init.flushTimeoutMs, this.#drainChannels())
  }

  async stop(): Promise<void> {
    this.#setListeners('off')
    for (const id of this.#outboundChannels.keys()) this.#onLeave({ id })
    this.#writeTimer.clear()
    this.#stopController.abort()
    await Promise.all([this.#channels.stop(), this.#init.codec?.stop()])
  }

  setReceiving(isReceiving: boolean): void {
    this.#router.setReceiving(isReceiving, this.#peers.clock.now())
    this.#scheduleWrite()
  }

  setMinPriority(minPriority: number): void {
    this.#router.setMinPriority(minPriority, this.#peers.clock.now())
    this.#scheduleWrite()
  }

  /** Withdraws the item if it was accepted at least `minAgeMs` ago. */
  withdrawItem(id: Uint8Array, minAgeMs: number): void {
    this.#router.withdrawItem(id, this.#peers.clock.now() - minAgeMs)
  }

  /** Resolves once the router has the items. */
  async forwardEncoded(arrivals: Arrival[], encode: (arrival: Arrival) => Promise<EncodedItem>): Promise<void> {
    const encodedItems = Promise.all(arrivals.map(async arrival => ({ ...arrival, ...(await encode(arrival)) })))
    await this.#forwardQueue.runWithInput(encodedItems, items => this.#forwardItems(items))
  }

  /**
   * Whether `peer` is sending a body, or has offered one while another peer is sending. The other peer may be slow on
   * purpose, so the second case ends `MAX_INDIRECT_WAIT_MS` after `dueAt`.
   */
  isDelivering(peer: string, dueAt: number): boolean {
    const now = this.#peers.clock.now()
    const isProgressing = ({ link }: OutboundChannel): boolean => link.receiver?.monitor.isProgressing(now) === true
    const outboundChannel = this.#outboundChannels.get(peer)
    const receiver = outboundChannel?.link.receiver
    if (receiver === undefined) return false
    const isWaiting =
      (receiver.unsettledCount > 0 || receiver.monitor.isTransferring) && now - dueAt < MAX_INDIRECT_WAIT_MS
    return isProgressing(outboundChannel!) || (isWaiting && this.#outboundChannels.values().some(isProgressing))
  }

  getMaxItemBytes(peer: string): number {
    return this.#outboundChannels.get(peer)?.link.sender.sizeLimit.maxBytes ?? 0
  }

  listPeers(): Iterable<string> {
    return this.#outboundChannels.keys()
  }

  getChannel(peer: string): Channel | undefined {
    return this.#outboundChannels.get(peer)?.readyChannel
  }

  #setListeners(method: 'on' | 'off'): void {
    this.#init.queue[method]('accepted', this.#onAccepted)
    this.#init.queue[method]('withdrawn', this.#onWithdrawn)
    this.#peers[method]('join', this.#onJoin)
    this.#peers[method]('leave', this.#onLeave)
  }

  async #drainChannels(): Promise<void> {
    await this.#forwardQueue.drain()
    const outboundChannels = [...this.#outboundChannels.values()]
    for (const { link } of outboundChannels) link.sender.beginShutdown()
    this.#scheduleWrite()
    await Promise.all([this.#init.codec?.flush(), ...outboundChannels.map(async channel => channel.waitForClose())])
  }

  readonly #onWithdrawn = (id: Uint8Array): void => this.#router.withdrawItem(id)

  readonly #onAccepted = (arrivals: Arrival[]): void => {
    const { codec } = this.#init
    if (codec === undefined) this.#forwardItems(arrivals)
    else void this.forwardEncoded(arrivals, async arrival => codec.encode(arrival))
    this.#init.onAccepted(arrivals)
  }

  #forwardItems(items: Array<Pick<Arrival, 'id' | 'item'> & Partial<EncodedItem>>): void {
    const now = this.#peers.clock.now()
    for (const { id, item, body = item, recipients } of items)
      this.#router.forwardItem(id, body, now, item.length, recipients)
    this.#scheduleWrite()
  }

  readonly #onJoin = ({ id }: Pick<Peer, 'id'>): void => {
    if (this.#isStopped || this.#outboundChannels.has(id)) return
    const outboundChannel = new OutboundChannel(this.#router.addPeer(id), this.#outboundInit)
    this.#outboundChannels.set(id, outboundChannel)
    const peer = this.#peers.get(id)
    const maxItemBytes = peer && this.#init.getPeerLimit?.(peer)
    if (maxItemBytes !== undefined) outboundChannel.link.sender.sizeLimit.setAdvertised(maxItemBytes)
    if (this.#isStopping) outboundChannel.disableReopen()
    outboundChannel.open()
  }

  readonly #onLeave = ({ id }: Pick<Peer, 'id'>): void => {
    const outboundChannel = this.#outboundChannels.get(id)
    if (outboundChannel === undefined) return
    this.#outboundChannels.delete(id)
    outboundChannel.stop()
    this.#router.removePeer(outboundChannel.link, this.#peers.clock.now())
    this.#scheduleWrite()
  }

  async #readInboundChannel(peer: string, channel: Channel): Promise<void> {
    const { clock } = this.#peers
    this.#onJoin({ id: peer })
    const { link } = this.#outboundChannels.get(peer)!
    const receiver = this.#router.openReceiver(link, this.#createWriter(channel), clock.now())
    this.#scheduleWrite()
    try {
      await new OfferReader(receiver, this.#readerInit).readChannel(channel)
    } finally {
      if (!receiver.isClosed) this.#router.closeReceiver(link, clock.now())
      this.#scheduleWrite()
    }
  }

  #createWriter(channel: Channel): FrameWriter {
    return createFrameWriter(channel, frameBytes => {
      // More data is queued behind a full frame, and one frame per event loop iteration would cap the throughput.
      if (frameBytes >= OFFER_BODY_BYTES) this.#writeDueFrames()
      else this.#scheduleWrite()
    })
  }

  #writeDueFrames(): void {
    if (!this.#isStopped) this.#writeTimer.scheduleBy(this.#router.writeDueFrames(this.#peers.clock.now()))
  }

  /** Defers the write until the buffered input has been read, so that frames fill up under load. */
  readonly #scheduleWrite = (dueAt: number = 0): void => {
    if (!this.#isStopped) this.#writeTimer.scheduleBy(dueAt)
  }
}
