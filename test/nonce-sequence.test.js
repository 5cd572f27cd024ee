/** Early items wait as long as their sequence progresses, and no longer. */
import test from 'ava'
import { DISTRIBUTIONS, spreadNonces } from './support/nonce-sequence.js'
import { addStoreNode, getPenalties, runSimulated } from './support/tx-nodes.js'

const intake = { earlyTxs: { timeoutMs: 500 } }
const createTransfer = (sender, nonce) => Buffer.from(`${sender} ${nonce} 1 1`)

for (const distribution of Object.keys(DISTRIBUTIONS)) {
  test(
    `a sequence that outlasts the early timeout reaches every pool, ${distribution}`,
    runSimulated,
    async (t, simulation) => {
      const nodes = await spreadNonces(t, simulation, { distribution, txCount: 150, entryCount: 3, intake })
      t.deepEqual(getPenalties(nodes), [])
    }
  )
}

test(
  "a peer's early items are renewed only by its own progress, and at most 30 times",
  runSimulated,
  async (t, simulation) => {
    const { txs } = (await addStoreNode(t, simulation, { intake })).intake
    const submit = async (peer, ...transfers) => simulation.settle(txs.submit(transfers, { via: 'relay', peer }))
    await submit('idle', createTransfer('x', 5))
    await submit('busy', createTransfer('y', 5))
    const waitingCounts = []
    for (let step = 0; step < 40; step++) {
      await submit('busy', createTransfer('a', 2 * step + 1))
      await submit('idle', createTransfer('a', 2 * step))
      await simulation.run(499)
      waitingCounts.push(txs.waiting)
    }
    t.deepEqual(waitingCounts, [2, ...Array(29).fill(1), ...Array(10).fill(0)])
  }
)
