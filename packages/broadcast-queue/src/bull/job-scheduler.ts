import { DelayedError, Queue, Worker } from './libraries.js'
import type { RedisConnection } from './redis-connection.js'
import type { JobRequest } from './redis-entry-store.js'
import type { Job, Queue as BullMqQueue, Worker as BullMqWorker } from 'bullmq'
import type { Redis } from 'ioredis'

/** Part of the Redis key layout. */
const QUEUE_NAME = 'turns'

/** Only the status machine may end an entry, so BullMQ's limits on attempts and stalls are disabled. */
const UNLIMITED = Number.MAX_SAFE_INTEGER

/** The retry delay after a Redis failure. BullMQ's default of 15 s is longer than most restarts. */
const RECOVERY_DELAY_MS = 1000

/** BullMQ packs a delayed job's time into 41 bits. A job that returns before its entry is due is delayed again. */
const MAX_DELAY_MS = 24 * 60 * 60 * 1000

export interface JobSchedulerInit {
  prefix: string
  concurrency: number
  leaseMs: number
  /** Resolves with the delay until the entry's next step, or `undefined` if it needs none. Never rejects. */
  processEntry: (jobRequest: JobRequest) => Promise<number | undefined>
  /** Whether a job has been requested for the entry since `processEntry` began. Never rejects. */
  hasNewRequest: (jobRequest: JobRequest) => Promise<boolean>
  onError: (error: Error) => void
}

/**
 * Schedules entries with BullMQ: one job for each runnable entry. A job is delayed between steps, is distributed among
 * the workers, and is recovered from a worker that dies.
 */
export class JobScheduler {
  readonly #queue: BullMqQueue<JobRequest>
  readonly #worker: BullMqWorker<JobRequest>
  readonly #connection: Redis

  constructor(
    { client }: RedisConnection,
    { prefix, concurrency, leaseMs, processEntry, hasNewRequest, onError }: JobSchedulerInit
  ) {
    // The worker's connection retries indefinitely. `RedisConnection` reports the outage.
    this.#connection = client
      .duplicate({ lazyConnect: false, commandTimeout: undefined, maxRetriesPerRequest: null })
      .on('error', () => {})
    this.#queue = new Queue<JobRequest>(QUEUE_NAME, { connection: client, prefix }).on('error', () => {})

    const processJob = async (job: Job<JobRequest>, token?: string): Promise<void> => {
      const waitMs = await processEntry(job.data)
      if (waitMs === undefined) return
      await job.moveToDelayed(Date.now() + Math.ceil(Math.min(Math.max(waitMs, 0), MAX_DELAY_MS)), token)
      // BullMQ reschedules only a delayed job, so it ignored any `add` while this job was active.
      if (await hasNewRequest(job.data)) await this.add([job.data]).catch(onError)
      throw new DelayedError()
    }
    this.#worker = new Worker<JobRequest>(QUEUE_NAME, processJob, {
      connection: this.#connection,
      prefix,
      concurrency,
      lockDuration: leaseMs,
      stalledInterval: Math.ceil(leaseMs / 2),
      maxStalledCount: UNLIMITED,
      runRetryDelay: RECOVERY_DELAY_MS
    }).on('error', error => {
      // `RedisConnection` reports an outage. The worker's own socket can fail before `#connection` has left `ready`.
      if (this.#connection.status === 'ready' && !('syscall' in error)) onError(error)
    })
  }

  /** BullMQ initialises its connection only once. If that fails, it rejects every later job. */
  async waitUntilReady(): Promise<void> {
    await this.#queue.waitUntilReady()
  }

  /** Creates a job for each request, or reschedules the entry's existing job to run now. */
  async add(requests: JobRequest[]): Promise<void> {
    await this.#queue.addBulk(
      requests.map(data => ({
        name: QUEUE_NAME,
        data,
        opts: {
          deduplication: { id: `entry-${data.sequence}`, reschedule: true },
          attempts: UNLIMITED,
          backoff: RECOVERY_DELAY_MS,
          stackTraceLimit: 1,
          removeOnComplete: true
        }
      }))
    )
  }

  /** Stops fetching jobs, and releases the active jobs if Redis is connected. */
  async stop(): Promise<void> {
    await Promise.all([this.#worker.close(this.#connection.status !== 'ready'), this.#queue.close()])
  }

  disconnect(): void {
    this.#connection.disconnect()
  }
}
