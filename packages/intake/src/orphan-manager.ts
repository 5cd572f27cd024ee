import { Alarm, keyOf, refused } from '@chainmesh/core'
import { BatchSizer, TIME_SLICE_MS } from './batch-sizer.js'
import { PORT_BACKOFF_MS } from './item-validator.js'
import { OrphanPool } from './orphan-pool.js'
import { createJob } from './validation-job.js'
import type { WaitingLimits } from './orphan-pool.js'
import type { ValidationJob } from './validation-job.js'
import type { Clock, Early, Peers, Verdict } from '@chainmesh/core'

// All local submitters share one quota.
const LOCAL_OWNER = ''

const POOL_FULL = refused('TOO_MANY_EARLY', 'the item is early, and the orphan pool is at maxBytesPerPeer or maxBytes')
const NEEDS_NOTHING = refused('NEEDS_NOTHING', "verdict 'early' requires a non-empty needs")

/** The keys provided during one port call. An `early` verdict of that call may still list them in `needs`. */
export interface ProvidedKeys extends Disposable {
  has(key: string): boolean
}

type RetryJobs = (jobs: ValidationJob[], batchSizer: BatchSizer) => Promise<void>

/**
 * Adds `early` items to the orphan pool, expires them, and retries them once their dependency keys have been provided.
 */
export class OrphanManager {
  readonly #components: { nodeManager: Peers }
  readonly #timeoutMs: number
  readonly #retryJobs: RetryJobs
  readonly #pool: OrphanPool<ValidationJob>
  /** One list for each port call in flight. */
  readonly #providedKeyLists = new Set<Array<readonly Uint8Array[]>>()
  readonly #batchSizer = new BatchSizer()
  #timer: Alarm | undefined
  #isRetrying: boolean = false
  /** Halved on each port exception, to isolate the item that causes it. */
  #maxBatchSize: number = Infinity

  constructor(components: { nodeManager: Peers }, limits: WaitingLimits, retryJobs: RetryJobs) {
    this.#components = components
    this.#timeoutMs = limits.timeoutMs
    this.#retryJobs = retryJobs
    this.#pool = new OrphanPool(limits)
  }

  get size(): number {
    return this.#pool.size
  }

  get #clock(): Clock {
    return this.#components.nodeManager.clock
  }

  start(): void {
    this.#timer = new Alarm(this.#clock, () => void this.#retryReadyJobs())
  }

  stop(): void {
    this.#timer?.clear()
    this.#timer = undefined
    this.#isRetrying = false
    this.#pool.expire(Infinity)
  }

  /** Returns an `early` verdict with the missing dependency keys, if the item is in the pool. */
  getVerdict(key: string): Early | undefined {
    const missingKeys = this.#pool.getNeeds(key)
    return missingKeys && { outcome: 'early', needs: missingKeys }
  }

  /** Returns `verdict`, or a refusal if the job was not added. */
  add(job: ValidationJob, verdict: Early, providedKeys: ProvidedKeys): Verdict {
    // With an empty `needs`, the item would be retried in an infinite loop.
    if (verdict.needs.length === 0) return NEEDS_NOTHING
    const missingKeys = verdict.needs.map(keyOf).filter(dependencyKey => !providedKeys.has(dependencyKey))
    if (!this.#storeJob(job, missingKeys)) return POOL_FULL
    this.#scheduleRetry()
    return verdict
  }

  delete(key: string): void {
    this.#pool.delete(key)
  }

  /**
   * Counts accepted items as progress for the orphans that may follow them. For a peer, only its own former orphans
   * count. Local orphans may follow a long sequence that enters through other nodes, so every item counts for them.
   */
  recordAccepted(jobs: readonly ValidationJob[]): void {
    if (this.#pool.size === 0 || jobs.length === 0) return
    const now = this.#clock.now()
    this.#pool.recordProgress(LOCAL_OWNER, now)
    for (const { source, retryUntil } of jobs) {
      if (retryUntil !== undefined && source.peer !== undefined) this.#pool.recordProgress(source.peer, now)
    }
  }

  provideKeys(keys: readonly Uint8Array[]): void {
    for (const keyList of this.#providedKeyLists) keyList.push(keys)
    this.#pool.provide(keys)
    this.#scheduleRetry()
  }

  /** Records the keys that are provided from now until the first call of `has`. */
  trackProvidedKeys(): ProvidedKeys {
    const keyList: Array<readonly Uint8Array[]> = []
    let keySet: Set<string> | undefined
    this.#providedKeyLists.add(keyList)
    return {
      has: key => (keySet ??= new Set(keyList.flat().map(keyOf))).has(key),
      [Symbol.dispose]: () => void this.#providedKeyLists.delete(keyList)
    }
  }

  #storeJob({ id, item, source, key, retryUntil }: ValidationJob, missingKeys: string[]): boolean {
    if (this.#timer === undefined) return false
    const now = this.#clock.now()
    // Copies `id` and `item`, as a view would retain its whole frame without counting towards the limits.
    const orphan = createJob(new Uint8Array(id), key, new Uint8Array(item), source)
    orphan.retryUntil = missingKeys.length === 0 && retryUntil !== undefined ? retryUntil : now + this.#timeoutMs
    return this.#pool.add(
      key,
      orphan,
      { owner: source.peer ?? LOCAL_OWNER, bytes: item.byteLength, needs: missingKeys },
      now
    )
  }

  #scheduleRetry(): void {
    if (this.#isRetrying || this.#pool.size === 0) return
    this.#timer?.scheduleBy(this.#pool.hasReady ? 0 : this.#pool.nextExpiry)
  }

  /** Runs for at most one time slice, and schedules the next. */
  async #retryReadyJobs(): Promise<void> {
    const clock = this.#clock
    const sliceEndsAt = clock.now() + TIME_SLICE_MS
    let jobs: ValidationJob[] = []
    this.#isRetrying = true
    this.#pool.expire(clock.now())
    try {
      while (this.#pool.hasReady && clock.now() < sliceEndsAt) {
        jobs = this.#pool.takeReady(Math.min(this.#batchSizer.batchSize, this.#maxBatchSize))
        await this.#retryJobs(jobs, this.#batchSizer)
      }
      if (!this.#pool.hasReady) this.#maxBatchSize = Infinity
      this.#isRetrying = false
      this.#scheduleRetry()
    } catch {
      // `failure` has been emitted. The items may be valid, so they are retried until `retryUntil`.
      for (const job of jobs) {
        if (job.verdict === undefined && !job.isPromoted && clock.now() < job.retryUntil!) this.#storeJob(job, [])
      }
      this.#maxBatchSize = Math.ceil(jobs.length / 2)
      this.#timer?.scheduleBy(clock.now() + PORT_BACKOFF_MS)
    }
  }
}
