import { endFaults } from '../events.js'
import { LARGE_BLOCK_EVENTS } from './events.js'
import { LARGE_BLOCK_INVARIANTS } from './invariants.js'
import { createLargeBlockNetwork } from './network.js'

const MAX_EVENTS = 5

/** Publishes large blocks amid faults. Events are often so close together that downloads overlap and compete. */
export async function runLargeBlockScenario(simulation, rng) {
  const network = await createLargeBlockNetwork(simulation, rng)
  const finalChecks = LARGE_BLOCK_INVARIANTS.map(invariant => invariant(network))
  await simulation.run(rng.nextLogUniform(200, 5000))
  for (let remainingCount = rng.nextInt(2, MAX_EVENTS); remainingCount > 0; remainingCount--) {
    await rng.pickElement(LARGE_BLOCK_EVENTS)(network)
    await simulation.run(rng.nextLogUniform(10, 10_000))
  }
  await endFaults(network)
  for (const finalCheck of finalChecks) await finalCheck?.()
}
