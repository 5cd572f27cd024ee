import { ORDINARY_EVENTS } from './events.js'
import { ORDINARY_INVARIANTS } from './invariants.js'
import { createOrdinaryNetwork } from './network.js'

const MAX_EVENTS = 6

// A simulation's cost grows with its link count and its duration, so the longest faults occur in small networks.
const MAX_FAULT_LINK_MS = 6 * 3_600_000

const estimateLinkCount = nodes =>
  nodes.reduce((sum, { peerSet }) => sum + Math.min(peerSet.minPeers + 1, (nodes.length + 1) / 2), 0)

/** Applies overlapping events of ordinary operation to a network, and checks that it recovers after the last has ended. */
export async function runOrdinaryScenario(simulation, rng) {
  const network = await createOrdinaryNetwork(simulation, rng)
  const finalChecks = ORDINARY_INVARIANTS.map(invariant => invariant(network))
  const endings = []
  const runEndings = async deadline => {
    endings.sort((a, b) => a.at - b.at)
    while (endings[0]?.at <= deadline) {
      const { at, end } = endings.shift()
      await simulation.run(at - simulation.clock.now())
      await end?.()
    }
  }
  for (let remainingCount = rng.nextInt(2, MAX_EVENTS); remainingCount > 0; remainingCount--) {
    const startsAt = simulation.clock.now() + rng.nextLogUniform(1000, 60_000)
    await runEndings(startsAt)
    await simulation.run(startsAt - simulation.clock.now())
    const { apply, maxMs } = rng.pickElement(ORDINARY_EVENTS)
    const durationMs = rng.nextLogUniform(
      maxMs / 60,
      Math.min(maxMs, MAX_FAULT_LINK_MS / estimateLinkCount(network.nodes))
    )
    endings.push({ at: startsAt + durationMs, end: await apply(network, durationMs) })
  }
  await runEndings(Infinity)
  for (const finalCheck of finalChecks) await finalCheck?.()
}
