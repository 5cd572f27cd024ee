import Denque from 'denque'
import type { Cancel, Clock } from '@chainmesh/core'

/** Defers a host's tasks while it is paused. Afterwards, expired timers run before I/O events, as they do in Node. */
export class PausableEventLoop {
  readonly #clock: Clock
  readonly #timerTasks = new Denque<() => void>()
  readonly #ioTasks = new Denque<() => void>()
  #resumeAt: number = -Infinity
  /** True from the start of a pause until its deferred tasks have run. */
  #isDeferring: boolean = false

  constructor(clock: Clock) {
    this.#clock = clock
  }

  get isPaused(): boolean {
    return this.#clock.now() < this.#resumeAt
  }

  pause(durationMs: number): void {
    this.#resumeAt = Math.max(this.#resumeAt, this.#clock.now() + durationMs)
    if (!this.#isDeferring) this.#clock.after(durationMs, this.#runDeferredTask)
    this.#isDeferring = true
  }

  setTimer(delayMs: number, task: () => void): Cancel {
    let isCancelled = false
    const cancelTimer = this.#clock.after(delayMs, () => {
      if (!this.#isDeferring) return task()
      this.#timerTasks.push(() => {
        if (!isCancelled) task()
      })
    })
    return () => {
      isCancelled = true
      cancelTimer()
    }
  }

  runIoTask(task: () => void): void {
    if (this.#isDeferring) this.#ioTasks.push(task)
    else task()
  }

  /** One task per timer, so that microtasks run between them. */
  readonly #runDeferredTask = (): void => {
    if (!this.isPaused) {
      const task = this.#timerTasks.shift() ?? this.#ioTasks.shift()
      this.#isDeferring = task !== undefined
      if (task === undefined) return
      task()
    }
    this.#clock.after(Math.max(this.#resumeAt - this.#clock.now(), 0), this.#runDeferredTask)
  }
}
