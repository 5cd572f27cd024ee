import Denque from 'denque'
import type { VirtualClock } from './virtual-clock.js'

// A slow link delivers a large write in segments of this duration, each at least one TCP segment long.
const SEGMENT_MS = 20
const MIN_SEGMENT_BYTES = 1400

/** One direction of a host's link, which all its connections share. */
export class HostLink {
  bytesPerSecond: number
  /** The total bytes transmitted. */
  bytes: number = 0
  #freeAt: number = 0

  constructor(bytesPerSecond: number) {
    this.bytesPerSecond = bytesPerSecond
  }

  /** Queues `bytes`, and returns the time at which their transmission ends. */
  transmitBytes(bytes: number, now: number): number {
    this.bytes += bytes
    return (this.#freeAt = Math.max(this.#freeAt, now) + (bytes * 1000) / this.bytesPerSecond)
  }
}

export interface NetworkPath {
  clock: VirtualClock
  hostLinks: HostLink[]
  getLatencyMs(): number
  /** False during a partition. `retry` is then called when the partition changes. */
  isOpen(retry: () => void): boolean
  /** Runs `onArrival` in the receiving process, which may be paused. */
  deliver(onArrival: () => void): void
}

interface PendingWrite {
  bytes: Uint8Array
  onArrival: (segment: Uint8Array) => void
}

/** One direction of a connection. As with TCP, writes arrive in order, and are delayed by a partition. */
export class Pipe {
  readonly #path: NetworkPath
  readonly #writes = new Denque<PendingWrite>()
  #isSending: boolean = false
  #lastArrivalAt: number = 0

  constructor(path: NetworkPath) {
    this.#path = path
  }

  write(bytes: Uint8Array, onArrival: PendingWrite['onArrival']): void {
    this.#writes.push({ bytes, onArrival })
    if (!this.#isSending) this.#sendNextSegment()
  }

  /** Sends a control event, which is ordered with the data but has no size. */
  writeControl(onArrival: () => void): void {
    this.write(new Uint8Array(0), onArrival)
  }

  dropUnsent(): void {
    this.#writes.clear()
  }

  readonly #sendNextSegment = (): void => {
    const { clock, hostLinks } = this.#path
    const write = this.#writes.peekFront()
    this.#isSending = write !== undefined
    if (write === undefined || !this.#path.isOpen(this.#sendNextSegment)) return
    const segmentBytes = Math.max(
      MIN_SEGMENT_BYTES,
      (Math.min(...hostLinks.map(hostLink => hostLink.bytesPerSecond)) * SEGMENT_MS) / 1000
    )
    const segment = write.bytes.subarray(0, segmentBytes)
    write.bytes = write.bytes.subarray(segment.length)
    if (write.bytes.length === 0) this.#writes.shift()

    const sentAt = Math.max(...hostLinks.map(hostLink => hostLink.transmitBytes(segment.length, clock.now())))
    this.#lastArrivalAt = Math.max(this.#lastArrivalAt, sentAt + this.#path.getLatencyMs())
    clock.scheduleAt(this.#lastArrivalAt, () => {
      this.#path.deliver(() => write.onArrival(segment))
    })
    // One segment at a time, so that a host's connections are interleaved on its link.
    clock.scheduleAt(sentAt, this.#sendNextSegment)
  }
}
