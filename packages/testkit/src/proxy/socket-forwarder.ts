import Denque from 'denque'
import type { LinkShaper } from './link-shaper.js'
import type { Socket } from 'node:net'

/** The bytes that one direction may buffer, mostly in flight: enough for 300 MB/s at a delay of 200 ms. */
const MAX_BUFFERED_BYTES = 64 * 1024 * 1024

interface Segment {
  arrivesAt: number
  /** The sender's half-close and close are delayed like its bytes. */
  content: Buffer | 'end' | 'close'
}

/** Forwards one direction of one connection. It reads only as fast as the shaper and the receiver allow. */
export class SocketForwarder {
  readonly #sourceSocket: Socket
  readonly #destinationSocket: Socket
  readonly #shaper: LinkShaper
  readonly #inFlight = new Denque<Segment>()
  /** Read from the source, and not yet scheduled. */
  #unscheduledBytes: Buffer | null = null
  #bufferedBytes: number = 0
  #isFrozen: boolean = false
  #timer: NodeJS.Timeout | undefined

  constructor(sourceSocket: Socket, destinationSocket: Socket, shaper: LinkShaper) {
    this.#sourceSocket = sourceSocket
    this.#destinationSocket = destinationSocket
    this.#shaper = shaper
    sourceSocket.on('readable', this.#forwardBytes)
    sourceSocket.on('end', () => {
      this.#enqueueEvent('end')
    })
    sourceSocket.on('close', () => {
      this.#enqueueEvent('close')
    })
    destinationSocket.on('drain', this.#forwardBytes)
    destinationSocket.on('close', this.#forwardBytes)
  }

  setFrozen(isFrozen: boolean): void {
    this.#isFrozen = isFrozen
    this.#forwardBytes()
  }

  #enqueueEvent(content: 'end' | 'close'): void {
    const now = performance.now()
    while (this.#unscheduledBytes !== null) this.#scheduleSegment(this.#unscheduledBytes, now)
    this.#inFlight.push({ arrivesAt: this.#shaper.scheduleBytes(0, now), content })
    this.#forwardBytes()
  }

  readonly #forwardBytes = (): void => {
    clearTimeout(this.#timer)
    if (this.#isFrozen || this.#destinationSocket.destroyed) return
    const now = performance.now()
    this.#deliverSegments(now)
    this.#readFromSource(now)
    const arrivalMs = (this.#inFlight.peekFront()?.arrivesAt ?? Infinity) - now
    const capacityDelayMs =
      this.#unscheduledBytes !== null && this.#canBufferMore ? this.#shaper.getCapacityDelayMs(now) : Infinity
    const waitMs = Math.min(arrivalMs, capacityDelayMs)
    if (waitMs < Infinity) this.#timer = setTimeout(this.#forwardBytes, Math.max(1, Math.ceil(waitMs)))
  }

  get #canBufferMore(): boolean {
    return this.#bufferedBytes < MAX_BUFFERED_BYTES && !this.#destinationSocket.writableNeedDrain
  }

  #readFromSource(now: number): void {
    while (this.#canBufferMore) {
      this.#unscheduledBytes ??= this.#sourceSocket.read() as Buffer | null
      if (this.#unscheduledBytes === null) return
      // A connection with nothing in flight always schedules one segment, so that a busy one cannot starve it.
      if (this.#shaper.getCapacityDelayMs(now) > 0 && !this.#inFlight.isEmpty()) return
      this.#scheduleSegment(this.#unscheduledBytes, now)
      if (this.#inFlight.peekFront()!.arrivesAt <= now) this.#deliverSegments(now)
    }
  }

  #scheduleSegment(chunk: Buffer, now: number): void {
    const content = chunk.subarray(0, this.#shaper.segmentBytes)
    this.#unscheduledBytes = content.byteLength < chunk.byteLength ? chunk.subarray(content.byteLength) : null
    this.#bufferedBytes += content.byteLength
    this.#inFlight.push({ arrivesAt: this.#shaper.scheduleBytes(content.byteLength, now), content })
  }

  #deliverSegments(now: number): void {
    this.#destinationSocket.cork()
    while ((this.#inFlight.peekFront()?.arrivesAt ?? Infinity) <= now) {
      const { content } = this.#inFlight.shift()!
      if (content === 'end') this.#destinationSocket.end()
      else if (content === 'close') this.#destinationSocket.destroySoon()
      else {
        this.#bufferedBytes -= content.byteLength
        this.#shaper.bytes += content.byteLength
        this.#destinationSocket.write(content)
      }
    }
    this.#destinationSocket.uncork()
  }
}
