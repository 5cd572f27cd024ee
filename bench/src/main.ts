import { readdirSync } from 'node:fs'
import { Argument, Command } from 'commander'
import { roundFigures } from './benchmark.ts'
import type { Benchmark, BenchmarkOptions } from './benchmark.ts'

// Every subdirectory is a benchmark.
const names = readdirSync(import.meta.dirname, { withFileTypes: true })
  .filter(entry => entry.isDirectory())
  .map(entry => entry.name)

const command = new Command('npm run bench --')
  .description('Runs Chainmesh and its baselines side by side, and prints medians')
  .addArgument(new Argument('<name>', 'the benchmark').choices(names))
  .option('--runs <count>', 'runs of each contender', Number, 3)
  .option('--only <text>', 'for growth, only the features with this in their name', '')
  .option('--blocks <count>', 'for evm, the length of the chain', Number, 2000)
  .option('--scale <factor>', 'for snapshot, the factor on its accounts and transfers', Number, 1)
  .option('--json', 'end with the figures as one line of JSON')
  .parse()

const { runs, only, blocks, scale, json } = command.opts<BenchmarkOptions & { json?: boolean }>()
if (!Number.isInteger(runs) || runs < 1) command.error(`--runs must be a positive integer, got ${runs}`)
if (!Number.isInteger(blocks) || blocks < 1) command.error(`--blocks must be a positive integer, got ${blocks}`)
if (!Number.isFinite(scale) || scale < 0.001) command.error(`--scale must be at least 0.001, got ${scale}`)

const { runBenchmark } = (await import(`./${command.args[0]}/index.ts`)) as { runBenchmark: Benchmark }
const figures = roundFigures(await runBenchmark({ runs, only, blocks, scale }))

console.log(`\n${command.args[0]}: medians of ${runs} runs on Node ${process.version}`)
console.table(figures)
if (json === true) console.log(JSON.stringify(figures))
