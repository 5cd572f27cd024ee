import { Alarm } from '../clock.js'
import { CongestionWindow } from './congestion-window.js'
import { INITIAL_CREDIT } from './receive-window.js'
import type { Clock } from '../clock.js'
import type { ReceiveWindow } from './receive-window.js'

// A round trip waits for about this many event loop iterations, which on a busy node would look like a queue.
const LAG_ITERATIONS = 4

// A congested window is granted in this many parts. An encrypted record is delivered only when complete, so a window
// that is sent as one would leave the link idle for a round trip.
const GRANTS_PER_WINDOW = 4

/** A grant whose first byte is awaited. */
interface Probe {
  grantedAt: number
  /** The earlier credit that the sender has not used. */
  precedingCredit: number
  deliveredBytes: number
  localLagMs: number | undefined
  /** Set once the first byte has arrived. A sender that was not blocked may have been idle. */
  outcome: 'blocked' | 'unblocked' | undefined
}

/** Times the grants of a background channel for its `CongestionWindow`, and limits and paces them by that window. */
export class BackgroundFlow {
  readonly #window: ReceiveWindow
  readonly #congestion: CongestionWindow
  readonly #clock: Clock
  readonly #pacingTimer: Alarm
  #probe: Probe | undefined
  #nextGrantAt: number = 0

  /** `onGrantDue` is called when a grant that was deferred is due. */
  constructor(window: ReceiveWindow, maxWindowBytes: number, clock: Clock, onGrantDue: () => void) {
    this.#window = window
    this.#congestion = new CongestionWindow(INITIAL_CREDIT, maxWindowBytes)
    this.#clock = clock
    this.#pacingTimer = new Alarm(clock, onGrantDue)
  }

  recordRoundTrip(roundTripMs: number): void {
    this.#congestion.recordRoundTrip(roundTripMs)
  }

  /** A PART frame that starts exactly where the earlier credit ends was waiting for the grant. */
  recordFrame(credit: number, isPart: boolean): void {
    const probe = this.#probe
    if (probe === undefined || probe.outcome !== undefined) return
    if (credit <= probe.precedingCredit) probe.precedingCredit -= credit
    else probe.outcome = isPart && probe.precedingCredit === 0 ? 'blocked' : 'unblocked'
  }

  recordArrival(bytes: number, now: number): void {
    const probe = this.#probe
    if (probe === undefined) return
    probe.deliveredBytes += bytes
    if (probe.outcome === undefined) return
    this.#probe = undefined
    const roundTripMs = now - probe.grantedAt
    const { deliveredBytes, localLagMs = roundTripMs } = probe
    if (probe.outcome === 'blocked') this.#congestion.recordSample({ roundTripMs, localLagMs, deliveredBytes }, now)
    else this.#congestion.recordRoundTrip(roundTripMs)
  }

  /** Returns the credit to send now, or 0. */
  grantCredit(): number {
    const window = this.#window
    const { bytes, isCongested, baseRoundTripMs } = this.#congestion
    const windowBytes = Math.min(window.bytes, bytes)
    const grantableBytes = window.getGrantableBytes(windowBytes)
    const partBytes = Math.floor(windowBytes / (isCongested ? GRANTS_PER_WINDOW : 2))
    if (grantableBytes < partBytes) return 0
    const now = this.#clock.now()
    if (now < this.#nextGrantAt) {
      this.#pacingTimer.scheduleBy(this.#nextGrantAt)
      return 0
    }
    // At twice the window's own rate, pacing never limits the throughput.
    if (isCongested) this.#nextGrantAt = now + baseRoundTripMs / (2 * GRANTS_PER_WINDOW)
    if (this.#probe === undefined) this.#startProbe(now)
    return window.addCredit(isCongested && grantableBytes >= 2 * partBytes ? partBytes : grantableBytes)
  }

  stop(): void {
    this.#pacingTimer.clear()
  }

  #startProbe(now: number): void {
    const probe: Probe = {
      grantedAt: now,
      precedingCredit: this.#window.credit,
      deliveredBytes: 0,
      localLagMs: undefined,
      outcome: undefined
    }
    this.#probe = probe
    let iterationCount = 0
    const countIteration = (): void => {
      if (iterationCount++ === LAG_ITERATIONS) probe.localLagMs = this.#clock.now() - now
      else if (probe === this.#probe) this.#clock.after(0, countIteration)
    }
    countIteration()
  }
}
