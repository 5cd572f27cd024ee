import { ChainmeshError, emitGuarded, EventEmitter, keyOf, KNOWN } from '@chainmesh/core'
import { reportListenerFailure, TransientMap } from '@chainmesh/core/internal'
import { ItemValidator } from './item-validator.js'
import { OrphanManager } from './orphan-manager.js'
import { TimeSliceScheduler } from './time-slice-scheduler.js'
import { createJob } from './validation-job.js'
import type { BatchSizer } from './batch-sizer.js'
import type { ItemValidatorInit, ValidationPort } from './item-validator.js'
import type { ProvidedKeys } from './orphan-manager.js'
import type { WaitingLimits } from './orphan-pool.js'
import type { Arrival, Source } from './source.js'
import type { ValidationJob } from './validation-job.js'
import type { MaybePromise, Peers, Verdict } from '@chainmesh/core'

const POOL_SOURCE: Source = { via: 'pool' }

export interface ValidationQueueInit extends ItemValidatorInit {
  /** If `validate` returns fewer verdicts than items, it is called again with the remaining items. */
  port: ValidationPort<Arrival>
  /** Returns whether the port stores the item with this id. */
  hasItem?: (id: Uint8Array) => MaybePromise<boolean>
  /** For a port that does not detect duplicates. If it returns true for `keyOf(id)`, the verdict is `known`. */
  isKnown?: (key: string) => boolean
  orphanLimits: WaitingLimits
  /** While `priorityQueue` is validating, peers' items wait in this queue. */
  priorityQueue?: ValidationQueue
  /** Called with each batch from a peer, before validation. */
  onReceived?: (arrivals: Arrival[]) => void
}

/** Sees every submitted item before the port. A returned verdict replaces the port's. */
export type SubmissionFilter = (arrival: Arrival) => Verdict | undefined

export interface ValidationQueueEvents {
  /** Emitted once for each submitted or promoted item, also if it was in the orphan pool first. */
  accepted: [arrivals: Arrival[]]
  /** The items have the verdict `early`, as a dependency is missing. */
  early: [arrivals: Arrival[]]
  /** The port threw (`PORT_FAILURE`), or a listener did (`LISTENER_FAILURE`). */
  failure: [error: Error]
  /** The item with this id must no longer be sent to peers. */
  withdrawn: [id: Uint8Array]
}

/** Validates one kind of item. It deduplicates submissions, and emits the results. */
export class ValidationQueue extends EventEmitter<ValidationQueueEvents> {
  readonly id: (item: Uint8Array) => Uint8Array
  readonly maxItemBytes: number
  protected readonly validator: ItemValidator
  readonly #init: ValidationQueueInit
  readonly #scheduler: TimeSliceScheduler
  readonly #orphans: OrphanManager
  /** The jobs without a verdict, by key. */
  readonly #pendingJobs = new TransientMap<string, ValidationJob>()
  #filters: SubmissionFilter[] = []

  constructor(components: { nodeManager: Peers }, init: ValidationQueueInit) {
    super()
    this.id = init.id
    this.maxItemBytes = init.maxItemBytes
    this.validator = new ItemValidator(components, init, error => {
      emitGuarded<ValidationQueueEvents, 'failure'>(this, 'failure', [error])
    })
    this.#init = init
    this.#scheduler = new TimeSliceScheduler(components, init.priorityQueue && init.priorityQueue.#scheduler)
    this.#orphans = new OrphanManager(components, init.orphanLimits, async (jobs, batchSizer) =>
      this.#processJobs(jobs, batchSizer)
    )
  }

  /** The number of items in the orphan pool. */
  get waiting(): number {
    return this.#orphans.size
  }

  start(): void {
    this.validator.start()
    this.#orphans.start()
    this.#scheduler.start()
  }

  /** After it resolves, the port is neither called nor awaited. Pending submissions reject with `STOPPED`. */
  async stop(): Promise<void> {
    this.#scheduler.stop()
    this.#orphans.stop()
    await this.validator.stop()
  }

  /**
   * Returns one verdict for each item. Rejects with `PORT_FAILURE` if the port throws, and with `STOPPED` after `stop`.
   * `ids`, if given, avoids hashing the items again.
   */
  async submit(items: readonly Uint8Array[], source: Source, ids?: readonly Uint8Array[]): Promise<Verdict[]> {
    this.validator.gate.requireOpen()
    const jobs = this.#createJobs(items, source, ids)
    if (source.peer !== undefined) this.#init.onReceived?.(jobs)
    await this.#processJobs(jobs, this.#scheduler.getBatchSizer(source.peer))
    return jobs.map(job => job.verdict!)
  }

  addFilter(filter: SubmissionFilter): void {
    this.#filters.push(filter)
  }

  removeFilter(filter: SubmissionFilter): void {
    this.#filters = this.#filters.filter(otherFilter => otherFilter !== filter)
  }

  /** Retries the orphans whose last missing dependency keys are among `keys`. */
  provide(keys: readonly Uint8Array[]): void {
    this.#orphans.provideKeys(keys)
  }

  /** Returns whether the port stores the item. */
  async has(id: Uint8Array): Promise<boolean> {
    return this.validator.gate.call(() => this.#init.hasItem?.(id) ?? false)
  }

  /**
   * Deletes an item from the orphan pool and emits `withdrawn`, after waiting for a pending verdict on it. Returns
   * false, and changes nothing, if the port then stores the item.
   */
  async withdraw(id: Uint8Array): Promise<boolean> {
    const key = keyOf(id)
    for (;;) {
      while (this.#pendingJobs.has(key)) await Promise.allSettled([this.#pendingJobs.get(key)!.completion])
      // An orphan is not in the port. It is deleted synchronously, so that no retry can start first.
      if (this.#orphans.getVerdict(key) !== undefined) break
      if (await this.has(id)) return false
      if (!this.#pendingJobs.has(key)) break
    }
    this.#orphans.delete(key)
    emitGuarded<ValidationQueueEvents, 'withdrawn'>(this, 'withdrawn', [id])
    return true
  }

  /**
   * Emits `accepted` for items that the port added without a submission: from its own queue, or after a reorganisation.
   * Items that fail the precheck are omitted, as peers would penalise this node for relaying them.
   */
  promote(items: ReadonlyArray<{ id: Uint8Array; item: Uint8Array }>): void {
    const acceptedJobs: ValidationJob[] = []
    for (const { id, item } of items) {
      const key = keyOf(id)
      const pendingJob = this.#pendingJobs.get(key)
      if (pendingJob !== undefined) {
        pendingJob.isPromoted = true
        continue
      }
      this.#orphans.delete(key)
      const job = createJob(id, key, item, POOL_SOURCE)
      if (this.#precheckJob(job) === undefined) acceptedJobs.push(job)
    }
    this.#emitArrivals(
      'accepted',
      acceptedJobs.map(({ id, item, source }) => ({ id, item, source }))
    )
  }

  #createJobs(items: readonly Uint8Array[], source: Source, ids: readonly Uint8Array[] | undefined): ValidationJob[] {
    if (!Array.isArray(items) || !items.every(item => item instanceof Uint8Array)) {
      throw new ChainmeshError('BAD_PARAMS', 'items must be an array of Uint8Arrays')
    }
    try {
      return items.map((item, index) => {
        const id = ids?.[index] ?? this.id(item)
        return createJob(id, keyOf(id), item, source)
      })
    } catch (cause) {
      throw this.validator.reportFailure('PORT_FAILURE', 'id computation', cause)
    }
  }

  #precheckJob(job: ValidationJob): Verdict | undefined {
    if (this.#init.isKnown?.(job.key) === true) return KNOWN
    return this.validator.precheck(job) ?? this.#orphans.getVerdict(job.key)
  }

  /** Sets the verdict of each job, for a submission or a retry of orphans. */
  async #processJobs(jobs: ValidationJob[], batchSizer: BatchSizer | undefined): Promise<void> {
    for (const job of jobs) {
      job.verdict = this.#precheckJob(job)
      for (const filter of this.#filters) job.verdict ??= filter(job)
    }
    const newJobs: ValidationJob[] = []
    const duplicates: Array<[duplicateJob: ValidationJob, originalJob: ValidationJob]> = []
    for (const job of jobs) {
      if (job.verdict !== undefined) continue
      const originalJob = this.#pendingJobs.getOrInsert(job.key, job)
      if (originalJob === job) newJobs.push(job)
      else duplicates.push([job, originalJob])
    }

    const completion = this.#validateJobs(newJobs, batchSizer)
    for (const job of newJobs) job.completion = completion
    await completion
    for (const [job, originalJob] of duplicates) {
      await originalJob.completion
      job.verdict = originalJob.verdict?.outcome === 'accepted' ? KNOWN : originalJob.verdict
      this.validator.penalizeSender(job, job.verdict)
    }
  }

  async #validateJobs(jobs: ValidationJob[], batchSizer: BatchSizer | undefined): Promise<void> {
    try {
      await this.#scheduler.runJobs(jobs, batchSizer, async batch => this.#validateBatch(batch))
    } catch (error) {
      const failedJobs = jobs.filter(({ verdict }) => verdict === undefined)
      for (const { key } of failedJobs) this.#pendingJobs.delete(key)
      // The port added these items before throwing, so a later submission would return `known`.
      this.#emitArrivals(
        'accepted',
        failedJobs.filter(({ isPromoted }) => isPromoted)
      )
      throw error
    }
  }

  /** Returns the number of jobs that got a verdict. */
  async #validateBatch(jobs: ValidationJob[]): Promise<number> {
    using providedKeys = this.#orphans.trackProvidedKeys()
    const { length } = await this.validator.validate(jobs, this.#init.port, verdicts => {
      this.#applyVerdicts(jobs, verdicts, providedKeys)
    })
    return length
  }

  #applyVerdicts(jobs: ValidationJob[], verdicts: Verdict[], providedKeys: ProvidedKeys): void {
    const acceptedJobs: ValidationJob[] = []
    const earlyJobs: ValidationJob[] = []
    verdicts.forEach((verdict, index) => {
      const job = jobs[index]!
      this.#pendingJobs.delete(job.key)
      job.verdict = verdict
      if (verdict.outcome === 'accepted' || job.isPromoted) {
        acceptedJobs.push(job)
      } else if (verdict.outcome === 'early') {
        job.verdict = this.#orphans.add(job, verdict, providedKeys)
        earlyJobs.push(job)
      }
    })
    this.#orphans.recordAccepted(acceptedJobs)
    this.#emitArrivals('early', earlyJobs)
    this.#emitArrivals('accepted', acceptedJobs)
  }

  #emitArrivals(event: 'accepted' | 'early', arrivals: Arrival[]): void {
    if (arrivals.length === 0) return
    emitGuarded<ValidationQueueEvents, typeof event>(this, event, [arrivals], cause => {
      reportListenerFailure(this, event, cause)
      this.validator.reportFailure('LISTENER_FAILURE', `'${event}' listener`, cause)
    })
  }
}
