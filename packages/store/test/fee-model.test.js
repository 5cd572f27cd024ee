import test from 'ava'
import { openAsyncPool, openStorePool } from './fee-model/ledger.js'
import { FeeScenario } from './fee-model/scenario.js'

// Set FEE_MODEL_SEEDS for a longer search.
const SEED_COUNT = Number(process.env.FEE_MODEL_SEEDS ?? 12)

const EXPECTED_CASES = [
  'replaced',
  'evicted',
  'confirmed',
  'blockConflict',
  'readmission',
  'packagedQueue',
  'longQueue',
  'OUTRANKED',
  'POOL_FULL',
  'TOO_MANY_ANCESTORS',
  'TOO_MANY_DESCENDANTS',
  'TOO_MANY_REPLACEMENTS',
  'defaultAncestorLimit',
  'defaultDescendantLimit'
]

for (const [name, openPool] of Object.entries({
  'the store': openStorePool,
  'another chain, with asynchronous rules': openAsyncPool
})) {
  test.serial(
    `on ${name}, selections are valid and pay as much as the reference, and no replacement lowers the total fee`,
    async t => {
      const counts = {}
      const failures = []
      for (let seed = 1; seed <= SEED_COUNT; seed++)
        await FeeScenario.run(t, openPool, seed, counts).catch(error => failures.push(error.message))
      t.deepEqual(failures, [])
      t.deepEqual(
        EXPECTED_CASES.filter(caseName => counts[caseName] === undefined),
        [],
        'cases that never occurred'
      )
    }
  )
}
