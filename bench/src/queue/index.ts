/**
 * Durable enqueues a second, from 64 callers that each wait for an acknowledgement. The baseline is BullMQ's `add`,
 * with no worker, on a Redis that syncs every write, over a Unix socket. Both use the same disk. For equal work,
 * `DurableQueue`'s broadcaster never resolves; `sending` is the rate when it does. Each store is then reopened and
 * counted.
 */
import { randomBytes } from 'node:crypto'
import { DurableQueue } from '@chainmesh/broadcast-queue/durable'
import { RedisServer, temporaryFolder } from '@chainmesh/testkit/cluster'
import { Queue } from 'bullmq'
import { getPercentile, runInterleaved } from '../benchmark.ts'
import type { Benchmark } from '../benchmark.ts'
import type { Broadcaster } from '@chainmesh/broadcast-queue'

const CALLER_COUNT = 64
const TX_BYTES = 250
const SENDER_COUNT = 1000

// A few seconds of the baseline, after a warm-up for the JIT compiler.
const WARM_UP_COUNT = 4000
const MEASURED_COUNT = 30_000

interface Payload {
  txid: string
  tx: Buffer
  orderKey: string
}

interface Measurement {
  perSecond: number
  p99Ms: number
}

async function measureEnqueues(
  enqueueCount: number,
  enqueue: (payload: Payload) => Promise<unknown>
): Promise<Measurement> {
  const payloads = Array.from({ length: enqueueCount }, (_, index) => {
    return {
      txid: randomBytes(32).toString('hex'),
      tx: randomBytes(TX_BYTES),
      orderKey: `sender-${index % SENDER_COUNT}`
    }
  }).values()
  const latenciesMs: number[] = []
  const startedAt = performance.now()
  await Promise.all(
    Array.from({ length: CALLER_COUNT }, async () => {
      for (const payload of payloads) {
        const calledAt = performance.now()
        await enqueue(payload)
        latenciesMs.push(performance.now() - calledAt)
      }
    })
  )
  return { perSecond: (enqueueCount / (performance.now() - startedAt)) * 1000, p99Ms: getPercentile(latenciesMs, 0.99) }
}

async function measureRun(enqueue: (payload: Payload) => Promise<unknown>): Promise<Measurement> {
  await measureEnqueues(WARM_UP_COUNT, enqueue)
  return measureEnqueues(MEASURED_COUNT, enqueue)
}

function assertAllStored(name: string, storedCount: number): void {
  if (storedCount !== WARM_UP_COUNT + MEASURED_COUNT)
    throw new Error(`${name} stored ${storedCount} entries, expected ${WARM_UP_COUNT + MEASURED_COUNT}`)
}

async function measureDurableQueue(broadcast: Broadcaster): Promise<Measurement> {
  const directory = await temporaryFolder('chainmesh-bench')
  try {
    const queue = new DurableQueue({ path: directory.path, broadcast })
    const measurement = await measureRun(async payload => queue.enqueue(payload)).finally(async () => queue.close())
    const reopenedQueue = new DurableQueue({ path: directory.path, broadcast })
    const storedCount = reopenedQueue.size
    await reopenedQueue.close()
    assertAllStored('DurableQueue', storedCount)
    return measurement
  } finally {
    await directory.release()
  }
}

async function measureBullmq(): Promise<Measurement> {
  const server = await RedisServer.create()
  const withQueue = async <Result>(callback: (queue: Queue) => Promise<Result>): Promise<Result> => {
    const queue = new Queue('bench', { connection: { path: server.socket } })
    return callback(queue).finally(async () => queue.close())
  }
  try {
    const measurement = await withQueue(async queue =>
      measureRun(async ({ txid, tx, orderKey }) =>
        queue.add('tx', { tx: tx.toString('base64'), orderKey }, { jobId: txid })
      )
    )
    await server.kill()
    await server.start()
    assertAllStored('BullMQ', await withQueue(async queue => queue.getWaitingCount()))
    return measurement
  } finally {
    await server.close()
  }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  if (!RedisServer.isInstalled()) {
    console.error('The queue benchmark needs redis-server on the PATH for its baseline, BullMQ.')
    process.exit(1)
  }
  const results = await runInterleaved(runs, {
    durable: async () => measureDurableQueue(async () => new Promise(() => {})),
    sending: async () => measureDurableQueue(async () => {}),
    bullmq: measureBullmq
  })
  return {
    enqueuesPerSecond: results.durable.perSecond,
    p99Ms: results.durable.p99Ms,
    sendingEnqueuesPerSecond: results.sending.perSecond,
    bullmqEnqueuesPerSecond: results.bullmq.perSecond,
    bullmqP99Ms: results.bullmq.p99Ms,
    vsBullmq: results.durable.perSecond / results.bullmq.perSecond,
    vsBullmqWhileSending: results.sending.perSecond / results.bullmq.perSecond
  }
}
