import { setImmediate as waitForImmediate } from 'node:timers/promises'
import { systemClock } from '@chainmesh/core'
import type { Cancel, Clock } from '@chainmesh/core'

// An arbitrary date other than 0, which services may use to mean "never".
const START_TIME = Date.UTC(2030, 0, 1)

export interface ManualClockInit {
  /**
   * Runs a task with no delay on the next event loop iteration, as real hosts need.
   *
   * @default false
   */
  realImmediates?: boolean
}

/** A clock that jumps on request, as after a pause of the process. `VirtualClock` instead stops at each timer. */
export class ManualClock implements Clock {
  readonly #timers = new Set<{ at: number; task: () => void }>()
  readonly #realImmediates: boolean
  #now: number = START_TIME

  constructor({ realImmediates = false }: ManualClockInit = {}) {
    this.#realImmediates = realImmediates
  }

  /** The number of timers that have neither run nor been cancelled. */
  get pending(): number {
    return this.#timers.size
  }

  now(): number {
    return this.#now
  }

  after(delayMs: number, task: () => void): Cancel {
    if (delayMs <= 0 && this.#realImmediates) return systemClock.after(0, task)
    const timer = { at: this.#now + delayMs, task }
    this.#timers.add(timer)
    return () => {
      this.#timers.delete(timer)
    }
  }

  /** Advances the time without running timers, as slow synchronous work does. */
  skip(ms: number): void {
    this.#now += ms
  }

  /** Advances the time, and runs the due timers in order of creation. */
  advance(ms: number): void {
    this.skip(ms)
    while (this.#runNextTimer());
  }

  /** Like `advance`, but lets promises settle around each timer. */
  async run(ms: number = 0): Promise<void> {
    this.skip(ms)
    do await waitForImmediate()
    while (this.#runNextTimer())
  }

  #runNextTimer(): boolean {
    const dueTimer = [...this.#timers].find(({ at }) => at <= this.#now)
    if (dueTimer === undefined) return false
    this.#timers.delete(dueTimer)
    dueTimer.task()
    return true
  }
}
