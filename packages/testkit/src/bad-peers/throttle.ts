import { Alarm } from '@chainmesh/core'
import { Uint8ArrayList } from 'uint8arraylist'
import type { Clock } from '@chainmesh/core'
import type { Stream } from '@libp2p/interface'

// The minimum interval between writes, which avoids one timer for each byte.
const MIN_INTERVAL_MS = 100

export interface ThrottleInit {
  /** The bytes sent at full speed, over all streams together. */
  afterBytes: number
  /** For each stream. With 0, nothing more is sent, even within a message. */
  bytesPerSecond: number
}

/** Delays writes to streams, below the framing layer. */
export class Throttle {
  /** Bytes are neither counted nor delayed until this is set. */
  limit: ThrottleInit | undefined
  readonly #clock: Clock
  #passedBytes: number = 0

  constructor(clock: Clock) {
    this.#clock = clock
  }

  attachStream(stream: Stream): void {
    const sendUnthrottled = stream.send.bind(stream)
    // Bounded by the reader's credit.
    const bufferedBytes = new Uint8ArrayList()
    const releaseBytes = (bytes: number): void => {
      const chunk = bufferedBytes.sublist(0, Math.min(bytes, bufferedBytes.byteLength))
      bufferedBytes.consume(chunk.byteLength)
      this.#passedBytes += chunk.byteLength
      if (chunk.byteLength > 0) sendUnthrottled(chunk)
      if (bufferedBytes.byteLength > 0)
        alarm.scheduleBy(this.#clock.now() + Math.max(1000 / this.limit!.bytesPerSecond, MIN_INTERVAL_MS))
    }
    const alarm = new Alarm(this.#clock, () => {
      if (stream.writeStatus === 'writable')
        releaseBytes(Math.ceil((this.limit!.bytesPerSecond * MIN_INTERVAL_MS) / 1000))
    })
    stream.addEventListener('close', () => {
      alarm.clear()
    })
    stream.send = data => {
      if (this.limit === undefined) return sendUnthrottled(data)
      bufferedBytes.append(data)
      releaseBytes(Math.max(this.limit.afterBytes - this.#passedBytes, 0))
      return !stream.writableNeedsDrain
    }
  }
}
