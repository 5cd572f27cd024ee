import { availableParallelism } from 'node:os'
import { Piscina } from 'piscina'

const SEEDS_PER_TEST = 10

/** Declares the tests of the random scenario for the seeds from `firstSeed` to `lastSeed`. */
export function testSeeds(test, firstSeed, lastSeed) {
  // The seeds take minutes on one thread.
  const pool = new Piscina({
    filename: new URL('random-scenario.js', import.meta.url).href,
    name: 'runRandomScenario',
    maxThreads: Math.min(availableParallelism(), 4),
    idleTimeout: 10_000
  })
  test.after.always(async () => pool.destroy())

  for (let from = firstSeed; from <= lastSeed; from += SEEDS_PER_TEST) {
    test.serial(`random networks satisfy every invariant, from seed ${from}`, async t => {
      const results = await Promise.allSettled(
        Array.from({ length: SEEDS_PER_TEST }, async (_, index) => pool.run(from + index))
      )
      t.deepEqual(
        results.flatMap(({ reason }) => reason?.message ?? []),
        []
      )
    })
  }
}
