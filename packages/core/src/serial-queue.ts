/** An asynchronous mutex: runs tasks one at a time, in call order. A task that throws does not affect later ones. */
export class SerialQueue {
  /** Never rejects, and does not retain the task's result. */
  #lastTask: Promise<void> = Promise.resolve()

  async run<Result>(task: () => Result | Promise<Result>): Promise<Result> {
    return this.runWithInput(undefined, task)
  }

  /** Like `run`, but `task` also waits for `pendingInput`. The inputs of different tasks are computed concurrently. */
  async runWithInput<Input, Result>(
    pendingInput: Input | Promise<Input>,
    task: (input: Input) => Result | Promise<Result>
  ): Promise<Result> {
    // `allSettled`, so that an input that rejects early does not let the next task start before the previous one ends.
    const result = Promise.allSettled([pendingInput, this.#lastTask]).then(async () => task(await pendingInput))
    this.#lastTask = result.then(
      () => {},
      () => {}
    )
    return result
  }

  /** Resolves when all tasks that were queued before the call have settled. */
  async drain(): Promise<void> {
    await this.#lastTask
  }
}
