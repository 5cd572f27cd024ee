// Runs the random scenario for a range of seeds, on every core, and prints each seed that fails.
import { availableParallelism } from 'node:os'
import { Command } from 'commander'
import { Piscina } from 'piscina'
import { parsePositiveInteger } from './option-values.js'

const PROGRESS_SEEDS = 250

const { seeds, from } = new Command('npm run simulate --')
  .option('--seeds <count>', 'how many seeds to run', parsePositiveInteger, 200)
  .option('--from <seed>', 'the first of them', parsePositiveInteger, 1)
  .parse()
  .opts()

const threadCount = Math.min(availableParallelism(), seeds)
const filename = new URL('../test/simulation/random-scenario.js', import.meta.url).href
const pool = new Piscina({ filename, name: 'runRandomScenario', minThreads: threadCount, maxThreads: threadCount })
const failedSeeds = []
let [startedCount, finishedCount] = [0, 0]

await Promise.all(
  Array.from({ length: threadCount }, async () => {
    while (startedCount < seeds) {
      const seed = from + startedCount++
      await pool.run(seed).catch(error => {
        failedSeeds.push(seed)
        console.log(seeds === 1 ? error : error.message)
      })
      if (++finishedCount % PROGRESS_SEEDS === 0) console.error(`${finishedCount} of ${seeds}`)
    }
  })
)
await pool.destroy()

console.log(`${seeds - failedSeeds.length} of ${seeds} seeds passed`)
if (failedSeeds.length > 0) {
  console.log(
    `Failed: ${failedSeeds.sort((a, b) => a - b).join(' ')}\nReplay one with: npm run simulate -- --seeds 1 --from ${failedSeeds[0]}`
  )
  process.exitCode = 1
}
