/**
 * Transactions a second on `json-minimal-txpool_add`, until a subscriber in another process has parsed all of them. The
 * pool emits them individually, 64 in each event loop iteration; `alone` has one in each iteration, so that none shares
 * a message. The baseline is a bare loop that awaits one `JSON.stringify` message for each.
 */
import { fork } from 'node:child_process'
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { setImmediate as waitForImmediate } from 'node:timers/promises'
import { sha256, toHex } from '@chainmesh/core'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { zmqPublisher } from '@chainmesh/zmq'
import { XPublisher } from 'zeromq'
import { runInterleaved } from '../benchmark.ts'
import type { Benchmark } from '../benchmark.ts'

const TOPIC = 'json-minimal-txpool_add'
const ANY_PORT = 'tcp://127.0.0.1:0'
const TX_BYTES = 250
const TXS_PER_ITERATION = 64

// About two seconds of the baseline, after a warm-up for the JIT compiler.
const WARM_UP_COUNT = 20_000
const MEASURED_COUNT = 200_000
const TOTAL_COUNT = WARM_UP_COUNT + MEASURED_COUNT

// Without it, the reader would wait indefinitely if the last messages were lost.
const TIMEOUT_MS = 60_000

interface Tx {
  id: Uint8Array
  tx: Buffer
}

interface Measurement {
  perSecond: number
  txsPerMessage: number
}

/** A transaction's fee is its index in the run. */
const getFee = (tx: Uint8Array): number => (tx as Buffer).readUInt32BE()

function createTxs(): Tx[] {
  const bytes = randomBytes(TOTAL_COUNT * TX_BYTES)
  return Array.from({ length: TOTAL_COUNT }, (_, index) => {
    const tx = bytes.subarray(index * TX_BYTES, (index + 1) * TX_BYTES)
    tx.writeUInt32BE(index)
    return { id: sha256(tx), tx }
  })
}

async function measureRun(
  txs: Tx[],
  endpoint: string,
  subscriptionPromise: Promise<unknown>,
  send: (txs: Tx[]) => Promise<void>
): Promise<Measurement> {
  const reader = fork(new URL('reader.ts', import.meta.url), [endpoint, String(WARM_UP_COUNT), String(TOTAL_COUNT)], {
    timeout: TIMEOUT_MS
  })
  const exitPromise = once(reader, 'exit')
  const exitFailure = exitPromise.then(() => {
    throw new Error('the subscriber exited before it received every transaction')
  })
  const deliverTxs = async (batch: Tx[]): Promise<number> => {
    const [[messages]] = await Promise.race([exitFailure, Promise.all([once(reader, 'message'), send(batch)])])
    return messages as number
  }
  try {
    await Promise.race([exitFailure, subscriptionPromise])
    const warmupMessageCount = await deliverTxs(txs.slice(0, WARM_UP_COUNT))
    const measuredTxs = txs.slice(WARM_UP_COUNT)
    const startedAt = performance.now()
    const totalMessageCount = await deliverTxs(measuredTxs)
    return {
      perSecond: (MEASURED_COUNT / (performance.now() - startedAt)) * 1000,
      txsPerMessage: MEASURED_COUNT / (totalMessageCount - warmupMessageCount)
    }
  } finally {
    reader.kill()
    await exitPromise
  }
}

async function measureChainmesh(txs: Tx[], txsPerIteration: number): Promise<Measurement> {
  const mempool = new MemoryPool()
  const publisher = zmqPublisher({
    bind: ANY_PORT,
    chain: new MemoryChain(),
    mempool,
    bodies: { txSummary: tx => ({ fee: getFee(tx) }) },
    highWaterMark: TOTAL_COUNT
  })()
  await publisher.start()
  const subscriptionPromise = new Promise(resolve => {
    publisher.on('wanted', resolve)
  })
  return measureRun(txs, publisher.endpoints[0]!, subscriptionPromise, async batch => {
    for (const [index, tx] of batch.entries()) {
      mempool.emit('added', [tx])
      if ((index + 1) % txsPerIteration === 0) await waitForImmediate()
    }
  }).finally(async () => publisher.stop())
}

async function measureBareSocket(txs: Tx[]): Promise<Measurement> {
  const socket = new XPublisher({ linger: 0, sendHighWaterMark: TOTAL_COUNT })
  await socket.bind(ANY_PORT)
  return measureRun(txs, socket.lastEndpoint!, socket.receive(), async batch => {
    for (const { id, tx } of batch) {
      await socket.send(
        `${TOPIC}:${JSON.stringify([{ id: toHex(id), blob_size: tx.byteLength, weight: tx.byteLength, fee: getFee(tx) }])}`
      )
    }
  }).finally(() => {
    socket.close()
  })
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const txs = createTxs()
  const { busy, alone, bare } = await runInterleaved(runs, {
    busy: async () => measureChainmesh(txs, TXS_PER_ITERATION),
    alone: async () => measureChainmesh(txs, 1),
    bare: async () => measureBareSocket(txs)
  })
  return {
    txsPerSecond: busy.perSecond,
    txsPerMessage: busy.txsPerMessage,
    aloneTxsPerSecond: alone.perSecond,
    bareSocketTxsPerSecond: bare.perSecond,
    vsBareSocket: busy.perSecond / bare.perSecond,
    vsBareSocketAlone: alone.perSecond / bare.perSecond
  }
}
