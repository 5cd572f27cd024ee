/**
 * The pool's operations are generators that yield only when a rule returns a promise. So one implementation serves
 * both kinds of rules, and with synchronous rules an operation completes before the call that started it returns.
 */
import { isThenable } from '@chainmesh/core/internal'
import type { MaybePromise } from '@chainmesh/core'

export type Task<Result = void> = Generator<PromiseLike<unknown>, Result, unknown>

/** Hides a database's latency, without exhausting its connections. */
const MAX_CONCURRENT_EVALUATIONS = 64

/** The `await` of a task. */
export function* waitFor<Value>(value: MaybePromise<Value>): Task<Value> {
  return isThenable(value) ? ((yield value) as Value) : value
}

interface EvaluationSteps<Item, Result> {
  /** Changes nothing, and neither throws nor rejects. */
  evaluate: (item: Item) => MaybePromise<Result>
  /** Whether the pool has changed in a way that could change `result`. */
  isStale?: (result: Result) => boolean
  commit: (item: Item, result: Result) => void
}

/**
 * Evaluates and commits each item in order. Asynchronous evaluations run concurrently, and one that an earlier commit
 * has made stale is repeated. `commit` may append to `items`.
 */
export function* commitInOrder<Item, Result>(
  items: readonly Item[],
  { evaluate, isStale, commit }: EvaluationSteps<Item, Result>
): Task {
  for (let index = 0; index < items.length;) {
    const firstResult = evaluate(items[index]!)
    if (!isThenable(firstResult)) {
      commit(items[index++]!, firstResult)
      continue
    }
    const batch = items.slice(index, index + MAX_CONCURRENT_EVALUATIONS)
    const results: Result[] = yield* waitFor(Promise.all([firstResult, ...batch.slice(1).map(item => evaluate(item))]))
    for (const [offset, item] of batch.entries()) {
      let result = results[offset]!
      while (isStale?.(result) === true) result = (yield* waitFor(evaluate(item)))!
      commit(item, result)
    }
    index += batch.length
  }
}

/** Runs tasks one at a time, in call order. If none is running, a task starts synchronously. */
export class TaskRunner {
  readonly #afterStep: () => void
  readonly #jobs: Array<() => Promise<void> | undefined> = []

  /** `afterStep` is called whenever a task yields, returns or throws. */
  constructor(afterStep: () => void) {
    this.#afterStep = afterStep
  }

  async run<Result>(task: Task<Result>): Promise<Result> {
    const { promise, resolve, reject } = Promise.withResolvers<Result>()
    const resume = (input?: unknown): Promise<void> | undefined => {
      try {
        const step = task.next(input)
        if (step.done !== true) return Promise.resolve(step.value).then(resume, reject)
        resolve(step.value)
      } catch (error) {
        reject(error)
      } finally {
        this.#afterStep()
      }
      return undefined
    }
    if (this.#jobs.push(resume) === 1) void this.#runJobs()
    return promise
  }

  /** Resolves when the tasks that were queued before the call have ended. */
  async drain(): Promise<void> {
    if (this.#jobs.length > 0) await new Promise<void>(resolve => this.#jobs.push(() => void resolve()))
  }

  async #runJobs(): Promise<void> {
    for (; this.#jobs.length > 0; this.#jobs.shift()) {
      const completion = this.#jobs[0]!()
      if (completion !== undefined) await completion
    }
  }
}
