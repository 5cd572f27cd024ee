/** A step's position among the steps that became due at the same time. */
export interface SendTicket {
  /** Resolves once every earlier step has started or skipped its broadcast. */
  readonly whenReady: Promise<unknown> | undefined
  release(): void
}

/** Lookups finish in any order. This makes the subsequent broadcasts start in the order of their steps. */
export class SendOrder {
  #dueAt: number | undefined
  #lastReleased: Promise<unknown> | undefined

  /** Only steps with the same `dueAt` wait for each other, so a slow lookup delays no other step. */
  createTicket(dueAt: number): SendTicket {
    const whenReady = dueAt === this.#dueAt ? this.#lastReleased : undefined
    const { promise, resolve } = Promise.withResolvers<unknown>()
    this.#dueAt = dueAt
    this.#lastReleased = promise
    return {
      whenReady,
      release: () => {
        resolve(whenReady)
      }
    }
  }
}
