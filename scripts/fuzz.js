// Feeds mutated input to every decoder of peer or client data, and stops at the first crash, hang or slow input.
import { randomInt } from 'node:crypto'
import { mkdtemp, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Command } from 'commander'
import { runFuzzer } from '../test/fuzz/fuzzer.js'
import { parsePositiveNumber, parsePositiveInteger } from './option-values.js'

const MAX_PRINTED_BYTES = 512

const { minutes, seed, only } = new Command('npm run fuzz --')
  .option('--minutes <count>', 'the CPU time for each target', parsePositiveNumber, 10)
  .option('--seed <seed>', 'which inputs to try', parsePositiveInteger, randomInt(1, 1e9))
  .option('--only <text>', 'only the targets with this in their name')
  .parse()
  .opts()

console.log(`seed ${seed}`)
try {
  const targetStats = Object.entries(await runFuzzer({ seed, nameFilter: only, maxCpuMs: minutes * 60_000 }))
  if (targetStats.length === 0) console.error(`no target has "${only}" in its name`)
  else
    console.table(
      Object.fromEntries(
        targetStats.map(([name, stats]) => [
          name,
          Object.fromEntries(Object.entries(stats).map(([key, value]) => [key, Math.round(value)]))
        ])
      )
    )
  process.exitCode = targetStats.length === 0 ? 1 : 0
} catch ({ message, cause, targetName, input }) {
  const file = join(await mkdtemp(join(tmpdir(), 'chainmesh-fuzz-')), 'input')
  await writeFile(file, input)
  console.log(message, '\n', cause)
  console.log(`Its ${input.length} bytes are in ${file}, and begin: ${input.toString('hex', 0, MAX_PRINTED_BYTES)}`)
  console.log(`Replay it with: npm run fuzz -- --seed ${seed} --only "${targetName}"`)
  process.exitCode = 1
}
