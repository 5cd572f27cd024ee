import { equalBytes } from '@chainmesh/core'

/** The parameters of a `Schedule`, which can be sent to a worker thread. */
export interface ScheduleInit {
  /** Public keys, in round-robin order. */
  authorities: readonly Uint8Array[]
  intervalMs: number
}

/** Divides Unix time into slots of `intervalMs`, which are assigned to the authorities in round-robin order. */
export class Schedule implements ScheduleInit {
  readonly authorities: readonly Uint8Array[]
  readonly intervalMs: number

  constructor({ authorities, intervalMs }: ScheduleInit) {
    this.authorities = authorities
    this.intervalMs = intervalMs
  }

  getSlot(time: number): number {
    return Math.floor(time / this.intervalMs)
  }

  getStartTime(slot: number): number {
    return slot * this.intervalMs
  }

  getAuthority(slot: number): Uint8Array {
    return this.authorities[slot % this.authorities.length]!
  }

  /** Returns the authority's first slot at or after `from`, or `undefined` if `publicKey` is not an authority. */
  findNextSlot(publicKey: Uint8Array, from: number): number | undefined {
    for (let slot = from; slot < from + this.authorities.length; slot++) {
      if (equalBytes(this.getAuthority(slot), publicKey)) return slot
    }
    return undefined
  }
}
