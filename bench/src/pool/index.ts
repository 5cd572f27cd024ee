/**
 * The store's pool with 300,000 transactions, of which a third have unconfirmed parents, and with the first tenth of
 * them. The baseline has the same transactions and dependencies, with `priority` instead of `fee`. Work that the pool
 * defers until its first selection counts as admission.
 */
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { createMempool, openChain } from '@chainmesh/store'
import { temporaryFolder } from '@chainmesh/testkit/cluster'
import { getPercentile, runInterleaved } from '../benchmark.ts'
import { createRules, createWorkload, encodeBlock, TX_BYTES } from './workload.ts'
import type { Benchmark } from '../benchmark.ts'
import type { RulesName, Workload } from './workload.ts'
import type { StoreChain, StoreMempool } from '@chainmesh/store'

const LARGE_COUNT = 300_000
const SMALL_COUNT = LARGE_COUNT / 10

// The small pool is filled repeatedly, because one fill is too short to time reliably.
const SMALL_REPEAT_COUNT = 5

// As a busy node's intake.
const BATCH_SIZE = 500

// A block of 1 MB.
const BLOCK_TX_COUNT = 4000

// Each selection follows new transactions, so that none can reuse the previous result.
const SELECTION_COUNT = 15
const TXS_BETWEEN_SELECTIONS = 20

// Offered to the full pool, after as many that make sure that it is full.
const OVERFLOW_COUNT = 20_000

// The large pool's `maxBytes` exceeds its estimated size by this, so that nothing is evicted until the overflow.
const CAPACITY_MARGIN = 1.03

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc') as () => void

interface Measurement {
  /** For each transaction, including deferred work. */
  admitMicroseconds: number
  firstSelectMs: number
  selectMs: number
  bytesPerTx: number
}

interface Fixture {
  chain: StoreChain
  pool: StoreMempool
  workload: Workload
}

async function measureMs(operation: () => unknown): Promise<number> {
  const startedAt = performance.now()
  await operation()
  return performance.now() - startedAt
}

async function withPool<Result>(
  workload: Workload,
  rulesName: RulesName,
  maxBytes: number,
  measure: (fixture: Fixture) => Promise<Result>
): Promise<Result> {
  const directory = await temporaryFolder('chainmesh-bench')
  const rules = createRules(rulesName)
  try {
    const chain = await openChain({ directory: directory.path, genesis: workload.genesis, rules: rules.chain })
    collectGarbage()
    return await measure({ chain, pool: createMempool({ chain, rules: rules.pool, maxBytes }), workload }).finally(
      async () => chain.close()
    )
  } finally {
    await directory.release()
  }
}

async function addTxs({ pool, workload: { txs, ids } }: Fixture, firstIndex: number, txCount: number): Promise<void> {
  for (let start = firstIndex; start < firstIndex + txCount; start += BATCH_SIZE) {
    const end = Math.min(start + BATCH_SIZE, firstIndex + txCount)
    await pool.add(txs.slice(start, end), ids.slice(start, end))
  }
}

function selectBlock(pool: StoreMempool): Uint8Array[] {
  const txs = pool.select({ maxBytes: BLOCK_TX_COUNT * TX_BYTES })
  if (txs.length !== BLOCK_TX_COUNT) throw new Error(`selected ${txs.length} transactions, expected ${BLOCK_TX_COUNT}`)
  return txs
}

async function measureFill(fixture: Fixture, txCount: number): Promise<Measurement> {
  const { pool } = fixture
  const fillMs = await measureMs(async () => addTxs(fixture, 0, txCount))
  if (pool.size !== txCount) throw new Error(`the pool has ${pool.size} transactions, expected ${txCount}`)
  const bytesPerTx = pool.bytes / txCount
  const firstSelectMs = await measureMs(() => selectBlock(pool))
  const selectionsMs: number[] = []
  for (let round = 0; round < SELECTION_COUNT; round++) {
    await addTxs(fixture, txCount + round * TXS_BETWEEN_SELECTIONS, TXS_BETWEEN_SELECTIONS)
    selectionsMs.push(await measureMs(() => selectBlock(pool)))
  }
  const selectMs = getPercentile(selectionsMs, 0.5)
  const deferredMs = Math.max(0, firstSelectMs - selectMs)
  return { admitMicroseconds: ((fillMs + deferredMs) / txCount) * 1000, firstSelectMs, selectMs, bytesPerTx }
}

async function measureSmallPool(workload: Workload, rulesName: RulesName): Promise<Measurement> {
  const measurements: Measurement[] = []
  for (let index = 0; index < SMALL_REPEAT_COUNT; index++)
    measurements.push(
      await withPool(workload, rulesName, Number.MAX_SAFE_INTEGER, async fixture => measureFill(fixture, SMALL_COUNT))
    )
  const getMedian = (key: keyof Measurement): number =>
    getPercentile(
      measurements.map(measurement => measurement[key]),
      0.5
    )
  return {
    admitMicroseconds: getMedian('admitMicroseconds'),
    firstSelectMs: getMedian('firstSelectMs'),
    selectMs: getMedian('selectMs'),
    bytesPerTx: getMedian('bytesPerTx')
  }
}

/** Fills the pool, offers more than fits, and confirms a block. */
async function measureLargePool(
  fixture: Fixture
): Promise<Measurement & { fullMicroseconds: number; headUpdateMs: number }> {
  const { chain, pool } = fixture
  const measurement = await measureFill(fixture, LARGE_COUNT)
  await addTxs(fixture, LARGE_COUNT, OVERFLOW_COUNT)
  let evictedCount = 0
  pool.on('removed', txs => (evictedCount += txs.length))
  const fullMs = await measureMs(async () => addTxs(fixture, LARGE_COUNT + OVERFLOW_COUNT, OVERFLOW_COUNT))
  if (evictedCount < OVERFLOW_COUNT / 2)
    throw new Error(`the full pool evicted ${evictedCount} for ${OVERFLOW_COUNT} new transactions`)

  const block = encodeBlock(chain.network, selectBlock(pool))
  const expectedSize = pool.size - BLOCK_TX_COUNT
  const headUpdateMs = await measureMs(async () => {
    await chain.import([block])
    selectBlock(pool)
  })
  if (pool.size !== expectedSize) throw new Error(`the block left ${pool.size} transactions, expected ${expectedSize}`)
  return { ...measurement, fullMicroseconds: (fullMs / OVERFLOW_COUNT) * 1000, headUpdateMs }
}

export const runBenchmark: Benchmark = async ({ runs }) => {
  const workload = createWorkload(LARGE_COUNT + 2 * OVERFLOW_COUNT, LARGE_COUNT)
  /** Its small fill sizes the pool, and is the warm-up for the JIT compiler. */
  const prepareLargePool = async (rulesName: RulesName): Promise<() => ReturnType<typeof measureLargePool>> => {
    const { bytesPerTx } = await withPool(workload, rulesName, Number.MAX_SAFE_INTEGER, async fixture =>
      measureFill(fixture, SMALL_COUNT)
    )
    return async () =>
      withPool(workload, rulesName, Math.ceil(bytesPerTx * LARGE_COUNT * CAPACITY_MARGIN), measureLargePool)
  }
  const { priority, fee, smallFee } = await runInterleaved(runs, {
    priority: await prepareLargePool('priority'),
    fee: await prepareLargePool('fee'),
    smallFee: async () => ({ ...(await measureSmallPool(workload, 'fee')), fullMicroseconds: 0, headUpdateMs: 0 })
  })
  // Last, so that other rules do not change how V8 has compiled the pool for the comparison.
  const { utxo } = await runInterleaved(runs, { utxo: await prepareLargePool('utxo') })
  return {
    feeVsPriority: priority.admitMicroseconds / fee.admitMicroseconds,
    admitGrowth: fee.admitMicroseconds / smallFee.admitMicroseconds,
    selectGrowth: fee.selectMs / smallFee.selectMs,
    ...Object.fromEntries(
      Object.entries({ priority, fee, utxo }).flatMap(([name, result]) => [
        [`${name}AdmitsPerSecond`, 1e6 / result.admitMicroseconds],
        [`${name}FullAdmitsPerSecond`, 1e6 / result.fullMicroseconds],
        [`${name}FirstSelectMs`, result.firstSelectMs],
        [`${name}SelectMs`, result.selectMs],
        [`${name}HeadUpdateMs`, result.headUpdateMs]
      ])
    ),
    smallFeeAdmitsPerSecond: 1e6 / smallFee.admitMicroseconds,
    smallFeeSelectMs: smallFee.selectMs
  }
}
