import { ACCEPTED, Alarm, KNOWN } from '@chainmesh/core'
import { DEFAULT_MAX_TX_BYTES } from '@chainmesh/core/internal'
import { decodeOffer, Demand, ITEM_DEFAULTS, Router } from '@chainmesh/relay/internal'
import { VirtualClock } from '@chainmesh/testkit'
import * as varint from 'uint8-varint'
import { getSerial } from '../relay/traffic.ts'
import type { Random, Verdict } from '@chainmesh/core'
import type { BodyBatch, RelayLink, FrameWriter } from '@chainmesh/relay/internal'

const [MIN_DELAY_MS, MAX_DELAY_MS] = [5, 150]
const JITTER_MS = 2

// Noise's length and tag, and yamux's header. The channel's header is added separately.
export const HEADER_BYTES = 2 + 16 + 12

// The transactions are random, so a slice of their bytes serves as the id, which avoids the cost of hashing.
const getItemId = (tx: Uint8Array): Uint8Array => tx.subarray(4, 36)

/** The real `Router`, on a separate virtual clock. */
export class ScaleNode {
  readonly clock: VirtualClock = new VirtualClock()
  readonly router: Router
  /** If true, the node announces immediately, to win races, and never sends a body. */
  readonly isWithholding: boolean
  readonly #alarm: Alarm = new Alarm(this.clock, () => {
    this.#alarm.scheduleBy(this.router.writeDueFrames(this.clock.now()))
  })
  readonly #hasReceived: boolean[] = []
  readonly #onDelivered: (serial: number, timeMs: number) => void

  constructor(isWithholding: boolean, random: Random, onDelivered: (serial: number, timeMs: number) => void) {
    const announceDelayMs = isWithholding ? 0 : ITEM_DEFAULTS.announceDelayMs
    this.router = new Router({
      ...ITEM_DEFAULTS,
      announceDelayMs,
      id: getItemId,
      maxItemBytes: DEFAULT_MAX_TX_BYTES,
      random,
      onMissed() {},
      onSilent() {}
    })
    this.isWithholding = isWithholding
    this.#onDelivered = onDelivered
  }

  acceptTx(tx: Uint8Array): Verdict {
    const serial = getSerial(tx)
    if (this.#hasReceived[serial] === true) return KNOWN
    this.#hasReceived[serial] = true
    this.router.forwardItem(getItemId(tx), tx, this.clock.now())
    this.#onDelivered(serial, this.clock.now())
    this.scheduleWrite()
    return ACCEPTED
  }

  scheduleWrite(): void {
    this.#alarm.scheduleBy(0)
  }
}

/** Routers joined by links that have a delay and carry their real frames. */
export class ScaleNetwork {
  wireBytes: number = 0
  readonly #nodes: ScaleNode[]
  readonly #random: Random

  constructor(nodes: ScaleNode[], links: Array<[number, number]>, random: Random) {
    this.#nodes = nodes
    this.#random = random
    for (const [a, b] of links) {
      const delayMs = MIN_DELAY_MS + random() * (MAX_DELAY_MS - MIN_DELAY_MS)
      const [linkToB, linkToA] = [nodes[a]!.router.addPeer(String(b)), nodes[b]!.router.addPeer(String(a))]
      this.#openChannel([nodes[a]!, linkToB], [nodes[b]!, linkToA], delayMs)
      this.#openChannel([nodes[b]!, linkToA], [nodes[a]!, linkToB], delayMs)
    }
  }

  get now(): number {
    return this.#nodes[0]!.clock.now()
  }

  /**
   * No frame arrives within `MIN_DELAY_MS`, so each node runs alone for that long, which improves CPU cache locality.
   */
  advanceTime(durationMs: number): void {
    for (const endMs = this.now + durationMs; this.now < endMs;) {
      const sliceEndMs = this.now + MIN_DELAY_MS
      for (const { clock } of this.#nodes) while (clock.runNextTimer(sliceEndMs));
    }
  }

  #openChannel(
    [sourceNode, outboundLink]: [ScaleNode, RelayLink],
    [destinationNode, inboundLink]: [ScaleNode, RelayLink],
    delayMs: number
  ): void {
    const receiver = destinationNode.router.openReceiver(
      inboundLink,
      this.#createFrameWriter(destinationNode, sourceNode, delayMs, frame => {
        outboundLink.sender.handleDemand(
          sourceNode.isWithholding ? Demand.encode({ settled: Demand.decode(frame).settled }) : frame
        )
      }),
      this.now
    )
    outboundLink.openSender(
      this.#createFrameWriter(sourceNode, destinationNode, delayMs, frame => {
        const delivery: BodyBatch = { bodies: [], ids: [], items: [] }
        receiver.handleOffer(decodeOffer(frame), delivery, destinationNode.clock.now())
        destinationNode.router.recordVerdicts(
          delivery,
          delivery.bodies.map(tx => destinationNode.acceptTx(tx)),
          destinationNode.clock.now()
        )
      })
    )
    sourceNode.scheduleWrite()
  }

  #createFrameWriter(
    sourceNode: ScaleNode,
    destinationNode: ScaleNode,
    delayMs: number,
    deliverFrame: (frame: Uint8Array) => void
  ): FrameWriter {
    let arrivalMs = 0
    return {
      isBusy: false,
      close() {},
      write: frame => {
        this.wireBytes += HEADER_BYTES + varint.encodingLength(4 * frame.length) + frame.length
        arrivalMs = Math.max(arrivalMs, sourceNode.clock.now() + delayMs + this.#random() * JITTER_MS)
        destinationNode.clock.scheduleAt(arrivalMs, () => {
          deliverFrame(frame)
          destinationNode.scheduleWrite()
        })
      }
    }
  }
}
