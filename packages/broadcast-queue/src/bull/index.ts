/**
 * A queue that several processes share. The entries are in Redis (`RedisEntryStore`), and BullMQ assigns each
 * processing step to a worker (`JobScheduler`). The two cannot be updated atomically, so every script that makes an
 * entry runnable also records a job request, which any worker converts to a job. A lease prevents concurrent steps for
 * one entry.
 */
import { randomUUID } from 'node:crypto'
import { EventEmitter } from 'node:events'
import { Alarm, asError, ChainmeshError, printable, sleep } from '@chainmesh/core'
import { MAX_TIMER_MS, requirePositive } from '@chainmesh/core/internal'
import { wakeDependants } from '../dependencies.js'
import { decodeEntry } from '../entry-codec.js'
import { EntryProcessor } from '../entry-processor.js'
import { createEntry, normalizeTxid, toResult } from '../entry.js'
import { createNotFoundError, createQueueClosedError } from '../errors.js'
import { DEFAULT_MAX_REMEMBERED } from '../settings.js'
import { isFinished } from '../status-machine.js'
import { JobScheduler } from './job-scheduler.js'
import { RecheckSender } from './recheck-sender.js'
import { RedisConnection } from './redis-connection.js'
import { RedisEntryStore } from './redis-entry-store.js'
import type { OrderIndex } from '../dependencies.js'
import type { EntryOperation } from '../step-context.js'
import type { QueueEntry } from '../entry.js'
import type { EntryTableInit } from '../settings.js'
import type {
  BroadcastPayload,
  BroadcastQueue,
  BroadcastResult,
  QueueCounts,
  QueueEvents,
  QueueInit
} from '../types.js'
import type { RedisConnectionInit } from './redis-connection.js'
import type { EntryLease, JobRequest } from './redis-entry-store.js'

/**
 * The maximum delay of pruning, of dispatching a dead worker's job requests, and of detecting changed Redis settings.
 */
const SWEEP_INTERVAL_MS = 1000

/** Much shorter than the interval between two steps, so that `retry` and `abandon` can acquire the lease. */
const CLAIM_INTERVAL_MS = 25

/**
 * The time allowed for returning jobs to a responsive Redis. Remaining jobs become available when their leases expire.
 */
const CLOSE_GRACE_MS = 5000

export interface BullQueueInit<Context = unknown> extends QueueInit<Context>, RedisConnectionInit, EntryTableInit {
  /** Instances with the same name on the same Redis share a queue. @default 'broadcast' */
  name?: string | undefined
  /** The maximum number of entries that this worker processes concurrently. @default 64 */
  concurrency?: number | undefined
  /** The time without a lease renewal after which other workers take over a worker's entries. @default 30000 */
  leaseMs?: number | undefined
}

/** Each instance both accepts and processes entries, and keeps the process alive until it is closed. */
export class BullQueue<Context = unknown>
  extends EventEmitter<QueueEvents<Context>>
  implements BroadcastQueue<Context>
{
  readonly isAsync: boolean = true
  readonly #processor: EntryProcessor<Context>
  readonly #connection: RedisConnection
  readonly #entries: RedisEntryStore<Context>
  readonly #options: { prefix: string; concurrency: number; leaseMs: number; maxRemembered: number }
  readonly #sweepTimer: Alarm
  readonly #rechecks: RecheckSender
  /** Resolves in the tick after `open`, once its caller has added listeners. */
  readonly #whenOpened = Promise.withResolvers<void>()
  readonly #pendingRequests = new Set<Promise<unknown>>()
  /**
   * The errors reported since the last successful maintenance run, so that an outage is reported once, not per entry.
   */
  readonly #reportedMessages = new Set<string>()
  readonly #index: OrderIndex<Context> = {
    getPredecessor: async key => this.#entries.getNeighbour(key, 'predecessor'),
    getSuccessor: async key => this.#entries.getNeighbour(key, 'successor'),
    wakeEntry: async key => {
      await this.#entries.wakeEntry(key)
    }
  }

  #jobs: JobScheduler | undefined
  #dispatchState: 'idle' | 'running' | 'rerunRequested' = 'idle'
  #closePromise: Promise<void> | undefined

  /** Fails with `BAD_OPTION`, `REDIS_UNREACHABLE`, `UNSAFE_REDIS`, `NEWER_FORMAT` or `STORE_FAILED`. */
  static async open<Context = unknown>(init: BullQueueInit<Context>): Promise<BullQueue<Context>> {
    const queue = new BullQueue(init)
    try {
      await queue.#startWorker()
    } catch (error) {
      await queue.close()
      throw error
    }
    setImmediate(queue.#whenOpened.resolve)
    return queue
  }

  private constructor(init: BullQueueInit<Context>) {
    super()
    // The default `leaseMs` is BullMQ's default lock duration, which exceeds long pauses of a busy process.
    const {
      name = 'broadcast',
      concurrency = 64,
      leaseMs = 30_000,
      maxRemembered = DEFAULT_MAX_REMEMBERED,
      redisTimeoutMs
    } = init
    requirePositive({ concurrency, leaseMs, maxRemembered, redisTimeoutMs })
    if (!Number.isInteger(concurrency) || !Number.isInteger(leaseMs))
      throw new ChainmeshError(
        'BAD_OPTION',
        `concurrency and leaseMs must be integers, got ${concurrency} and ${leaseMs}`
      )
    if (leaseMs > MAX_TIMER_MS) {
      throw new ChainmeshError('BAD_OPTION', `leaseMs must be at most ${MAX_TIMER_MS}, not ${leaseMs}`)
    }
    if (typeof name !== 'string' || !/^[\w.-]+$/.test(name))
      throw new ChainmeshError(
        'BAD_OPTION',
        `"name" must be a string of letters, digits, ".", "_" and "-", got "${printable(String(name))}"`
      )
    if ('store' in init && init.store !== undefined)
      throw new ChainmeshError(
        'BAD_OPTION',
        'a BullQueue stores its entries in Redis, and does not accept the option "store"'
      )
    this.#options = { prefix: `chainmesh:${name}`, concurrency, leaseMs, maxRemembered }
    this.#processor = new EntryProcessor(init, {
      isAsync: true,
      isShared: true,
      emitter: this,
      getEntry: async key => this.#entries.get(key),
      recheck: keys => this.#rechecks.addKeys(keys)
    })
    this.#processor.requireBroadcaster()
    this.#connection = new RedisConnection(init)
    this.#entries = new RedisEntryStore(this.#connection, this.#options.prefix)
    this.#rechecks = new RecheckSender({
      wakeEntry: async key => this.#entries.wakeEntry(key),
      onFinished: key => this.#processor.watcher?.deleteWatch(key),
      onSent: () => void this.#dispatchJobRequests(),
      onError: error => this.#reportError(error)
    })
    this.#sweepTimer = new Alarm(this.#processor.settings.clock, () => {
      void this.#runMaintenance()
    })
  }

  /** After `STORE_FAILED` the entry may or may not be stored: enqueue it again. */
  async enqueue(payload: BroadcastPayload<Context>): Promise<BroadcastResult> {
    return this.#trackRequest(async () => {
      const { maxEntries } = this.#processor.settings
      const entry = await this.#entries.add(
        createEntry(payload, this.#getTime()),
        maxEntries,
        this.#options.maxRemembered
      )
      void this.#dispatchJobRequests()
      return toResult(entry)
    })
  }

  async status(txid: string): Promise<BroadcastResult | undefined> {
    const entry = await this.#trackRequest(async () => this.#entries.get(normalizeTxid(txid)))
    return entry && toResult(entry)
  }

  async retry(txid: string): Promise<BroadcastResult> {
    return this.#trackRequest(async () =>
      this.#runExclusively(txid, isWaitingForPredecessor => async (entry, context) => {
        return isWaitingForPredecessor
          ? entry
          : this.#processor.processEntry(this.#processor.resetAttempts(entry), context)
      })
    )
  }

  async abandon(txid: string): Promise<BroadcastResult> {
    return this.#trackRequest(async () =>
      this.#runExclusively(
        txid,
        () =>
          async (...args) =>
            this.#processor.abandonEntry(...args)
      )
    )
  }

  async counts(): Promise<QueueCounts> {
    return this.#trackRequest(async () => this.#entries.getCounts())
  }

  /** Stops this worker. Other workers continue to process the queue. */
  async close(): Promise<void> {
    this.#closePromise ??= this.#stopWorker()
    await this.#closePromise
  }

  async #startWorker(): Promise<void> {
    const onError = (error: Error): void => {
      this.#reportError(error)
    }
    await this.#connection.connect(onError)
    await this.#entries.requireLayout()
    await this.#entries.migrateChains()
    await this.#watchStoredEntries()
    const jobs = (this.#jobs = new JobScheduler(this.#connection, {
      ...this.#options,
      onError,
      processEntry: async jobRequest => this.#processJob(jobRequest),
      // A redundant job is a no-op, because the entry is not due.
      hasNewRequest: async ({ key }) => this.#entries.hasNewRequest(key).catch(() => true)
    }))
    await this.#connection.read(async () => jobs.waitUntilReady())
    this.#sweepTimer.scheduleBy(this.#getTime())
  }

  /** The chain may have changed while no worker was running. */
  async #watchStoredEntries(): Promise<void> {
    const { watcher } = this.#processor
    if (watcher === undefined) return
    watcher.start()
    for await (const entries of this.#entries.scanEntries()) {
      const unfinishedEntries = entries.filter(({ progress }) => !progress.isTerminal)
      this.#rechecks.addKeys(unfinishedEntries.map(entry => watcher.watchEntry(entry).key))
    }
  }

  async #stopWorker(): Promise<void> {
    this.#whenOpened.resolve()
    this.#sweepTimer.clear()
    this.#processor.stop()
    const shutdown = Promise.allSettled([
      this.#jobs?.stop(),
      ...(this.#connection.isConnected ? this.#pendingRequests : [])
    ])
    await sleep(this.#processor.settings.clock, CLOSE_GRACE_MS, shutdown)
    this.#jobs?.disconnect()
    this.#connection.client.disconnect()
  }

  async #trackRequest<Result>(sendRequest: () => Promise<Result>): Promise<Result> {
    if (this.#closePromise !== undefined) throw createQueueClosedError()
    const request = sendRequest()
    this.#pendingRequests.add(request)
    return request.finally(() => this.#pendingRequests.delete(request))
  }

  /** Resolves with the delay until the entry's next step, or `undefined` if it needs none. */
  async #processJob({ key, sequence }: JobRequest): Promise<number | undefined> {
    const { retryDelayMs } = this.#processor.settings
    await this.#whenOpened.promise
    try {
      const lease = { key, holder: randomUUID() }
      const claim = await this.#entries.claimEntry(lease, this.#options.leaseMs, { sequence, now: this.#getTime() })
      if (claim.outcome === 'missing' || claim.outcome === 'finished') return undefined
      if (claim.outcome === 'busy') return retryDelayMs
      if (claim.outcome === 'early') return claim.dueAt - this.#getTime()
      const { progress } = await this.#runWithLease(
        lease,
        claim.bytes,
        async (...args) => this.#processor.processEntry(...args),
        { shouldRequestJob: false }
      )
      return isFinished(progress) ? undefined : progress.dueAt - this.#getTime()
    } catch (error) {
      this.#reportError(error)
      return retryDelayMs
    }
  }

  /** Waits for the entry's lease, which any worker may hold, and runs the operation in this process. */
  async #runExclusively(
    txid: string,
    createOperation: (isWaitingForPredecessor: boolean) => EntryOperation<Context>
  ): Promise<BroadcastResult> {
    const lease = { key: normalizeTxid(txid), holder: randomUUID() }
    while (this.#closePromise === undefined) {
      const claim = await this.#entries.claimEntry(lease, this.#options.leaseMs)
      if (claim.outcome === 'missing') throw createNotFoundError(txid)
      if (claim.outcome === 'finished') return toResult(decodeEntry(claim.bytes))
      if (claim.outcome === 'claimed' || claim.outcome === 'waiting') {
        return toResult(
          await this.#runWithLease(lease, claim.bytes, createOperation(claim.outcome === 'waiting'), {
            shouldRequestJob: true
          })
        )
      }
      await sleep(this.#processor.settings.clock, CLAIM_INTERVAL_MS)
    }
    throw createQueueClosedError()
  }

  async #runWithLease(
    lease: EntryLease,
    bytes: Uint8Array,
    operation: EntryOperation<Context>,
    options: { shouldRequestJob: boolean }
  ): Promise<QueueEntry<Context>> {
    const stopRenewing = this.#startLeaseRenewal(lease)
    try {
      const writeCheckpoint = async (partialEntry: QueueEntry<Context>): Promise<void> =>
        this.#entries.writeCheckpoint(lease, partialEntry)
      const entry = await operation(decodeEntry(bytes), { writeCheckpoint, index: this.#index }).finally(stopRenewing)
      await this.#entries.commitEntry(lease, entry, options)
      this.#processor.watcher?.updateWatch(entry)
      // If this fails, the dependants are still processed at their own `dueAt`.
      if (entry.payload.orderKey !== undefined) {
        await wakeDependants(entry, this.#index).catch(error => {
          this.#reportError(error)
        })
      }
      if (options.shouldRequestJob || entry.payload.orderKey !== undefined) void this.#dispatchJobRequests()
      return entry
    } catch (error) {
      stopRenewing()
      // If the release fails, the lease expires after `leaseMs`.
      if (this.#connection.isConnected) await this.#entries.extendLease(lease, 0).catch(() => {})
      throw error
    }
  }

  /** Renews every third of `leaseMs`, so that one late renewal does not lose the lease. */
  #startLeaseRenewal(lease: EntryLease): () => void {
    const { leaseMs } = this.#options
    const renewalTimer = new Alarm(this.#processor.settings.clock, () => {
      if (this.#closePromise !== undefined) return
      if (this.#connection.isConnected)
        this.#entries.extendLease(lease, leaseMs).catch(error => {
          this.#reportError(error)
        })
      renewalTimer.scheduleBy(this.#getTime() + leaseMs / 3)
    })
    renewalTimer.scheduleBy(this.#getTime() + leaseMs / 3)
    return () => {
      renewalTimer.clear()
    }
  }

  /** Runs one pass at a time, so that the job requests of a burst are sent to BullMQ in one batch. */
  async #dispatchJobRequests(): Promise<void> {
    if (this.#jobs === undefined) return
    const isRunning = this.#dispatchState !== 'idle'
    this.#dispatchState = 'rerunRequested'
    if (isRunning) return
    while (this.#dispatchState === 'rerunRequested' && this.#closePromise === undefined) {
      this.#dispatchState = 'running'
      await this.#entries
        .drainJobRequests(async requests => this.#jobs!.add(requests))
        .catch(error => {
          this.#reportError(error)
        })
    }
    this.#dispatchState = 'idle'
  }

  async #runMaintenance(): Promise<void> {
    try {
      if (!this.#connection.isConnected) return
      await this.#connection.checkSettings()
      void this.#rechecks.sendPending()
      void this.#dispatchJobRequests()
      await this.#entries.pruneEntries(this.#getTime(), this.#options.maxRemembered)
      this.#reportedMessages.clear()
    } catch (error) {
      this.#reportError(error)
    } finally {
      if (this.#closePromise === undefined) this.#sweepTimer.scheduleBy(this.#getTime() + SWEEP_INTERVAL_MS)
    }
  }

  #reportError(cause: unknown): void {
    const error = asError(cause)
    if (this.#closePromise !== undefined || this.#reportedMessages.has(error.message)) return
    this.#reportedMessages.add(error.message)
    this.#processor.settings.onError(error)
  }

  #getTime(): number {
    return this.#processor.settings.clock.now()
  }
}
