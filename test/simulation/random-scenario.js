import { simulate } from '@chainmesh/testkit'
import { createRng } from './rng.js'
import { endFaults, EVENTS, MAX_EVENTS } from './events.js'
import { INVARIANTS } from './invariants.js'
import { runLargeBlockScenario } from './large-blocks/scenario.js'
import { runMessageTypeScenario } from './message-type-scenario.js'
import { runOrdinaryScenario } from './ordinary/scenario.js'
import { createRandomNetwork } from './random-network.js'
import { runRetentionScenario } from './retention-scenario.js'
import { runSnapshotScenario } from './snapshot-scenario.js'

// That scenario has few variations, so a quarter of the seeds covers them.
const MESSAGE_TYPE_SEED_INTERVAL = 4

/**
 * Runs a small network under attack, a larger one in ordinary operation, one that relays large blocks, one with
 * snapshots and pruning, and one with named message types. Throws, with the seed, if an invariant is violated.
 */
export async function runRandomScenario(seed) {
  const runSeeded = async runScenario =>
    simulate(seed, async simulation => runScenario(simulation, createRng(simulation)))
  for (const runScenario of [runAdversarialScenario, runOrdinaryScenario, runLargeBlockScenario])
    await runSeeded(runScenario)
  if (seed % MESSAGE_TYPE_SEED_INTERVAL === 0) await runSeeded(runMessageTypeScenario)
  if (seed % MESSAGE_TYPE_SEED_INTERVAL === 1) await runSeeded(runRetentionScenario)
  await runSeeded(runSnapshotScenario)
}

/** Builds a network, applies random events, and ends the faults. */
async function runAdversarialScenario(simulation, rng) {
  const scenario = { simulation, rng, proposedHashes: new Set(), nodes: await createRandomNetwork(simulation, rng) }
  const finalChecks = INVARIANTS.map(invariant => invariant(scenario))
  for (let remainingCount = rng.nextInt(2, MAX_EVENTS); remainingCount > 0; remainingCount--) {
    await simulation.run(rng.nextLogUniform(100, 40_000))
    await rng.pickElement(EVENTS)(scenario)
  }
  await endFaults(scenario)
  for (const finalCheck of finalChecks) await finalCheck?.()
}
