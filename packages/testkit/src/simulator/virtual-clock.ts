import TinyQueue from 'tinyqueue'
import type { Cancel, Clock } from '@chainmesh/core'

// An arbitrary realistic date, so that floating-point precision matches a real process.
const START_TIME = Date.UTC(2030, 0, 1)

// More tasks than this at one instant indicate a livelock.
const MAX_TASKS_PER_INSTANT = 1_000_000

interface VirtualTimer {
  at: number
  order: number
  task: (() => void) | undefined
}

/** A clock that advances from one timer to the next. Timers that are due together run in order of creation. */
export class VirtualClock implements Clock {
  readonly #timers = new TinyQueue<VirtualTimer>([], (a, b) => a.at - b.at || a.order - b.order)
  #now: number = START_TIME
  #timerCount: number = 0
  #instantTaskCount: number = 0

  get elapsedMs(): number {
    return this.#now - START_TIME
  }

  now(): number {
    return this.#now
  }

  /** In whole milliseconds, as the system's timers are. */
  after(delayMs: number, task: () => void): Cancel {
    return this.scheduleAt(this.#now + Math.ceil(delayMs), task)
  }

  scheduleAt(time: number, task: () => void): Cancel {
    const timer: VirtualTimer = { at: Math.max(time, this.#now), order: this.#timerCount++, task }
    this.#timers.push(timer)
    return () => {
      timer.task = undefined
    }
  }

  /** Runs the next timer. If none is due by `deadline`, advances to it and returns false. */
  runNextTimer(deadline: number): boolean {
    while ((this.#timers.peek()?.at ?? Infinity) <= deadline) {
      const { at, task } = this.#timers.pop()!
      if (task === undefined) continue
      this.#instantTaskCount = at === this.#now ? this.#instantTaskCount + 1 : 0
      if (this.#instantTaskCount > MAX_TASKS_PER_INSTANT)
        throw new Error(`livelock: over ${MAX_TASKS_PER_INSTANT} timers fired at one virtual instant`)
      this.#now = at
      task()
      return true
    }
    this.#now = Math.max(this.#now, deadline)
    return false
  }
}
