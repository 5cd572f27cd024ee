import { raceSignal } from 'race-signal'
import { scheduleImmediate, setUnreferencedTimeout } from '#platform'

export type Cancel = () => void

/** The time source of every service, so that a simulator can inject its own. */
export interface Clock {
  /** Monotonic time in milliseconds, for durations and deadlines. It starts at the Unix time of the process start. */
  now(): number
  /**
   * Unix time in milliseconds, for timestamps that are stored or compared with another node's. It jumps when the system
   * time is set or the machine resumes. A clock without this method has one time, `now()`.
   */
  wallTime?(): number
  /** Runs `task` once. With a `delayMs` of 0 it runs after the I/O events that are already pending. */
  after(delayMs: number, task: () => void): Cancel
}

/** Returns a uniformly distributed number in [0, 1). */
export type Random = () => number

/** Node fires a timer with a longer delay immediately. */
export const MAX_TIMER_MS: number = 2 ** 31 - 1

const timeOrigin = performance.timeOrigin

export const systemClock: Clock = {
  now: (): number => timeOrigin + performance.now(),
  wallTime: (): number => Date.now(),

  after(delayMs: number, task: () => void): Cancel {
    if (delayMs <= 0) return scheduleImmediate(task)
    const timer = setTimeout(task, Math.min(Math.ceil(delayMs), MAX_TIMER_MS))
    return () => {
      clearTimeout(timer)
    }
  }
}

/** Its timers do not keep the process alive, for an object that need not be closed. */
export const unreferencedClock: Clock = {
  now: (): number => systemClock.now(),
  after(delayMs: number, task: () => void): Cancel {
    const timer = setUnreferencedTimeout(task, delayMs)
    return () => clearTimeout(timer)
  }
}

export function getWallTime(clock: Pick<Clock, 'now' | 'wallTime'>): number {
  return clock.wallTime?.() ?? clock.now()
}

/**
 * Waits for `delayMs`. If `interrupt` is a promise that settles first, returns its result. If it is a signal that
 * aborts first, throws its reason. The timer is cancelled in both cases.
 */
export async function sleep<Value = never>(
  clock: Clock,
  delayMs: number,
  interrupt?: Promise<Value> | AbortSignal
): Promise<Value | undefined> {
  const { promise, resolve, reject } = Promise.withResolvers<Value | undefined>()
  const cancel = clock.after(delayMs, () => resolve(undefined))
  if (interrupt instanceof AbortSignal) return raceSignal(promise, interrupt).finally(cancel)
  interrupt?.then(resolve, reject)
  return promise.finally(cancel)
}

/** A single reusable timer, for a state machine that computes its next deadline. */
export class Alarm {
  readonly #clock: Clock
  readonly #callback: () => void
  #dueAt: number = Infinity
  #cancel: Cancel | undefined

  constructor(clock: Clock, callback: () => void) {
    this.#clock = clock
    this.#callback = callback
  }

  /** Schedules the callback for `deadline`, unless it is already scheduled earlier. */
  scheduleBy(deadline: number): void {
    if (deadline >= this.#dueAt) return
    this.clear()
    this.#dueAt = deadline
    this.#cancel = this.#clock.after(deadline - this.#clock.now(), () => {
      this.#dueAt = Infinity
      this.#callback()
    })
  }

  clear(): void {
    this.#cancel?.()
    this.#dueAt = Infinity
  }
}
