/** Long nonce sequences with the default limits. */
import test from 'ava'
import { spreadNonces } from '../support/nonce-sequence.js'
import { getPenalties, runSimulated } from '../support/tx-nodes.js'

for (const [txCount, entryCount, distribution] of [
  [5000, 4, 'shuffled'],
  [20_000, 2, 'interleaved']
]) {
  test.serial(
    `${txCount} nonces, ${distribution} over ${entryCount} nodes, reach every pool`,
    runSimulated,
    async (t, simulation) => {
      const nodes = await spreadNonces(t, simulation, { distribution, txCount, entryCount, latencyMs: 30 })
      t.deepEqual(getPenalties(nodes), [])
    }
  )
}
