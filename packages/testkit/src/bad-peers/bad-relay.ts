import { Buffer } from 'node:buffer'
import { keyOf, packItems, PeerChannels, sha256 } from '@chainmesh/core'
import { DEFAULT_MAX_BLOCK_BYTES } from '@chainmesh/core/internal'
import {
  ANNOUNCEMENT_BYTES,
  ANNOUNCEMENT_CREDIT,
  decodeDemand,
  decodeOffer,
  Demand,
  RelayItem,
  LABEL_OFFSET,
  LARGE_ANNOUNCEMENT_BYTES,
  MAX_DEMAND_BYTES,
  MAX_ENTRIES,
  getMaxOfferBytes,
  Offer,
  decodeEnvelope,
  RecordWriter,
  ROUTES_BYTES,
  SHORT_ID_BYTES,
  SIZE_OFFSET,
  DELAY_OFFSET
} from '@chainmesh/relay/internal'
import type { Channel, Peer, ProtocolComponents } from '@chainmesh/core'

const SALT = 1
const ALL_ROUTES = new Uint8Array(ROUTES_BYTES).fill(0xff)
const MAX_WAIT_STEPS = 255

/** The peer pulls every item, and announces each immediately with the maximum wait time. It never sends a body. */
export interface RelayScript {
  /** Responds to a pull with `missing`, instead of not responding. */
  denies?: boolean
  /** The number of fake ids announced after each real one. */
  madeUpIds?: number
  /** Returns a forged copy of a transaction, which is pushed to every peer. */
  forge?: (tx: Uint8Array) => Uint8Array
  /**
   * The pool's id of a transaction.
   *
   * @default SHA-256
   */
  txId?: (tx: Uint8Array) => Uint8Array
}

interface Victim {
  channel: Channel
  credit: number
}

/** One relay of a malicious peer. It sends only well-formed messages, so that only its behaviour reveals it. */
export class BadRelay {
  readonly #components: ProtocolComponents
  readonly #itemKind: 'tx' | 'block'
  readonly #script: RelayScript
  readonly #channels: PeerChannels
  readonly #victims = new Set<Victim>()
  readonly #seenIds = new Set<string>()

  constructor(components: ProtocolComponents, kind: 'tx' | 'block', script: RelayScript) {
    this.#components = components
    this.#itemKind = kind
    this.#script = script
    this.#channels = new PeerChannels(components, {
      name: `${kind}-relay`,
      inbound: { maxMessageBytes: getMaxOfferBytes(DEFAULT_MAX_BLOCK_BYTES) },
      serve: async channel => this.#pullAllItems(channel)
    })
  }

  async start(): Promise<void> {
    this.#components.nodeManager.on('join', this.#onJoin)
    await this.#channels.start()
  }

  async stop(): Promise<void> {
    this.#components.nodeManager.off('join', this.#onJoin)
    await this.#channels.stop()
  }

  // A channel fails whenever its peer disconnects.
  readonly #onJoin = ({ id }: Peer): void => {
    this.#servePeer(id).catch(() => {})
  }

  async #servePeer(peer: string): Promise<void> {
    const channel = await this.#channels.open(peer, { maxMessageBytes: MAX_DEMAND_BYTES })
    const victim = { channel, credit: ANNOUNCEMENT_CREDIT }
    sendOffer(channel, { salt: SALT })
    this.#victims.add(victim)
    try {
      for await (const frame of channel) {
        const { pulls, settled } = decodeDemand(frame)
        victim.credit += settled
        if (this.#script.denies === true && pulls.length > 0) sendOffer(channel, { missing: pulls })
      }
    } finally {
      this.#victims.delete(victim)
    }
  }

  async #pullAllItems(channel: Channel): Promise<void> {
    await channel.write(Demand.encode({ routes: ALL_ROUTES }))
    for await (const frame of channel) {
      const { pushed, pulled, announced, announcedLarge } = decodeOffer(frame)
      for (const body of [...pushed, ...pulled]) this.#onBody(body)
      for (const [records, recordBytes] of [
        [announced, ANNOUNCEMENT_BYTES],
        [announcedLarge, LARGE_ANNOUNCEMENT_BYTES]
      ] as const) {
        const settled = records.length / recordBytes
        const shortIds = Array.from({ length: settled }, (_, index) =>
          records.subarray(index * recordBytes, index * recordBytes + SHORT_ID_BYTES)
        )
        if (settled > 0) await channel.write(Demand.encode({ pulls: Buffer.concat(shortIds), settled }))
      }
    }
  }

  #onBody(body: Uint8Array): void {
    const id = this.#getItemId(body)
    if (this.#seenIds.has(keyOf(id))) return
    this.#seenIds.add(keyOf(id))
    const forgedTx = this.#itemKind === 'tx' ? this.#script.forge?.(body) : undefined
    for (const victim of this.#victims) {
      if (forgedTx !== undefined) sendOffer(victim.channel, { pushed: packItems([forgedTx]), labels: Uint8Array.of(0) })
      this.#announceItem(victim, new RelayItem(id), body.length)
    }
  }

  #announceItem(victim: Victim, item: RelayItem, size: number): void {
    const { random } = this.#components.nodeManager
    const announcementCount = Math.min(1 + (this.#script.madeUpIds ?? 0), MAX_ENTRIES, victim.credit - 1)
    if (announcementCount < 1) return
    victim.credit -= announcementCount + 1
    // A small announcement competes for a route, and a large one is pulled without a delay.
    const smallRecords = new RecordWriter(ANNOUNCEMENT_BYTES, announcementCount)
    const largeRecords = new RecordWriter(LARGE_ANNOUNCEMENT_BYTES, 1)
    for (const records of [smallRecords, largeRecords]) addAnnouncement(records, item.prefix, item.getChecksum(SALT))
    largeRecords.setWord(SIZE_OFFSET, size)
    for (let remainingCount = announcementCount - 1; remainingCount > 0; remainingCount--)
      addAnnouncement(smallRecords, (random() * 2 ** 32) | 0, 0)
    sendOffer(victim.channel, { announced: smallRecords.bytes, announcedLarge: largeRecords.bytes })
  }

  #getItemId(body: Uint8Array): Uint8Array {
    if (this.#itemKind === 'tx') return (this.#script.txId ?? sha256)(body)
    const envelope = decodeEnvelope(body)
    return envelope instanceof Uint8Array ? sha256(envelope) : envelope.id
  }
}

function addAnnouncement(records: RecordWriter, prefix: number, checkWord: number): void {
  records.add(prefix, checkWord)
  records.setByte(LABEL_OFFSET, 0)
  records.setByte(DELAY_OFFSET, MAX_WAIT_STEPS)
}

/** A write error is ignored, as the channel's reader also receives it. */
function sendOffer(channel: Channel, offer: Partial<Offer>): void {
  channel.write(Offer.encode(offer)).catch(() => {})
}
