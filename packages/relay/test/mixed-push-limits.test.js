import { makeBlock, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode, waitForHead } from '../../../test/simulation/nodes.js'

test('a block that is small for its sender is served in chunks to a peer with a lower maxPushBytes', async t => {
  await simulate(1, async simulation => {
    const without = ['blockSync', 'mempoolSync', 'txRelay', 'chainmeshMetrics']
    const sender = await addNode(simulation, { without })
    const receiver = await addNode(simulation, { without, peers: [sender], blockRelay: { maxPushBytes: 8192 } })
    await simulation.run(2000)
    // Only the sender's pool has them, so the block is sent in compact form and cannot be rebuilt.
    const txs = ['a', 'b', 'c'].map(label => Buffer.alloc(20_000, label))
    sender.mempool.add(txs)
    const block = makeBlock(sender.chain.network, { txs })
    void sender.host.services.blockRelay.publish([block])
    await waitForHead(simulation, receiver, [block], 5000)
    t.deepEqual(receiver.faults, [])
  })
})
