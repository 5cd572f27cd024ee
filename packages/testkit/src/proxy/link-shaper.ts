import { ChainmeshError } from '@chainmesh/core/internal/errors'
import Denque from 'denque'
import type { HostLink } from '../simulator/pipe.js'

/** One direction of a link. */
export interface DirectionShape {
  /** One way, so a round trip takes both directions' delays. @default 0 */
  delayMs?: number
  /** Shared by all of the proxy's connections. @default Infinity */
  bytesPerSecond?: number
}

/** The transmission time of one segment: short enough for a steady rate, and long enough to be cheap. */
const SEGMENT_MS = 5

/** How far ahead bytes are scheduled. The link stays busy through a shorter pause of this process. */
const MAX_BACKLOG_MS = 200

/** The most that one proxy queues on a shared link. Busy proxies have equal queues, and so equal shares of its rate. */
const MAX_SHARED_SEGMENTS = 6

/** Schedules one direction: bytes are transmitted sequentially at its rate, and then delayed by its latency. */
export class LinkShaper {
  /** Delivered so far. */
  bytes: number = 0
  #delayMs: number = 0
  #bytesPerMs: number = Infinity
  #freeAt: number = 0
  readonly #hostLinks: HostLink[]
  /** The segments that are queued on `#hostLinks`, with the time at which each will have been transmitted. */
  readonly #sharedQueue = new Denque<{ bytes: number; sentAt: number }>()
  #sharedQueueBytes: number = 0

  /** The bytes also cross `hostLinks`, which other shapers share. */
  constructor(hostLinks: Array<HostLink | undefined>) {
    this.#hostLinks = hostLinks.filter(hostLink => hostLink !== undefined)
  }

  /** Bytes that are already scheduled keep their arrival time. */
  reshape({ delayMs = 0, bytesPerSecond = Infinity }: DirectionShape): void {
    if (!(Number.isFinite(delayMs) && delayMs >= 0))
      throw new ChainmeshError('BAD_OPTION', `delayMs must be zero or more, not ${delayMs}`)
    if (!(bytesPerSecond > 0))
      throw new ChainmeshError('BAD_OPTION', `bytesPerSecond must be above zero, not ${bytesPerSecond}`)
    this.#delayMs = delayMs
    this.#bytesPerMs = bytesPerSecond / 1000
  }

  get segmentBytes(): number {
    const bytesPerMs = Math.min(this.#bytesPerMs, ...this.#hostLinks.map(({ bytesPerSecond }) => bytesPerSecond / 1000))
    return Math.ceil(bytesPerMs * SEGMENT_MS)
  }

  /** Queues `bytes` for transmission, and returns their arrival time. */
  scheduleBytes(bytes: number, now: number): number {
    this.#freeAt = Math.max(this.#freeAt, now) + bytes / this.#bytesPerMs
    if (this.#hostLinks.length === 0) return this.#freeAt + this.#delayMs
    const sentAt = Math.max(...this.#hostLinks.map(hostLink => hostLink.transmitBytes(bytes, now)))
    this.#sharedQueue.push({ bytes, sentAt })
    this.#sharedQueueBytes += bytes
    return Math.max(this.#freeAt, sentAt) + this.#delayMs
  }

  /** How long to wait before scheduling more bytes, or 0. */
  getCapacityDelayMs(now: number): number {
    const queue = this.#sharedQueue
    while ((queue.peekFront()?.sentAt ?? Infinity) <= now) this.#sharedQueueBytes -= queue.shift()!.bytes
    if (this.#sharedQueueBytes >= MAX_SHARED_SEGMENTS * this.segmentBytes) return queue.peekFront()!.sentAt - now
    const excessMs = this.#freeAt - now - MAX_BACKLOG_MS
    return excessMs > 0 ? Math.max(excessMs, MAX_BACKLOG_MS / 4) : 0
  }
}
