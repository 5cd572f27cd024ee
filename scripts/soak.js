// Keeps one ledger node under load and peer churn, and fails if its memory, handles, timers or listeners grow.
import { Command } from 'commander'
import { parsePositiveNumber } from './option-values.js'
import { checkGrowth } from './soak/leak-check.js'
import { startNetwork } from './soak/network.js'

const SAMPLE_MS = 15_000

/** More than the 1,024 disconnected peers for which the node manager and each rate limiter keep state. */
const WARMUP_IDENTITY_COUNT = 1100

/** The capacity of the relay's cache of sent blocks. Those from the warm-up are smaller, and must have been evicted. */
const WARMUP_BLOCK_COUNT = 1024

const { minutes } = new Command('npm run soak --')
  .option('--minutes <count>', 'how long to run', parsePositiveNumber, 20)
  .parse()
  .opts()

const network = await startNetwork()
const startedAt = Date.now()
const endAt = startedAt + minutes * 60_000
const phases = { warmup: [], newIdentities: [], reusedIdentities: [] }
let phase = 'warmup'
let halfwayAt

try {
  while (Date.now() < endAt) {
    await network.runPeerChurn({ durationMs: SAMPLE_MS, phase })
    const sample = { seconds: Math.round((Date.now() - startedAt) / 1000), ...(await network.takeSample()) }
    if (phases.warmup.length === 0) printRow('phase', Object.keys(sample))
    printRow(phase, Object.values(sample))
    phases[phase].push(sample)
    if (phase === 'warmup' && areCachesFull(sample)) {
      phase = 'newIdentities'
      halfwayAt = (Date.now() + endAt) / 2
    } else if (Date.now() >= halfwayAt) {
      phase = 'reusedIdentities'
    }
  }
  await network.checkAllConfirmed()
} finally {
  await network.stop()
}

const findings = ['newIdentities', 'reusedIdentities'].flatMap(name =>
  checkGrowth(phases[name]).map(finding => ({ name, ...finding }))
)
for (const { name, passed, text } of findings) console.log(`${passed ? 'ok  ' : 'FAIL'} ${name}: ${text}`)
if (!findings.every(({ passed }) => passed)) process.exitCode = 1

function areCachesFull({ height, finalized, identities }) {
  const steadyHeight = phases.warmup.find(({ remainingIds }) => remainingIds === 0)?.height ?? Infinity
  return height >= steadyHeight + WARMUP_BLOCK_COUNT && identities >= WARMUP_IDENTITY_COUNT && finalized > 0
}

function printRow(label, cells) {
  console.log(label.padEnd(16), ...cells.map(cell => String(cell).padStart(10)))
}
