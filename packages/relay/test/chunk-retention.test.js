import { makeBlock, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode, waitForHead } from '../../../test/simulation/nodes.js'

test('a block whose upload takes over a minute is retained until the peer has it', async t => {
  await simulate(1, async simulation => {
    const without = ['blockSync', 'mempoolSync', 'chainmeshMetrics']
    const sender = await addNode(simulation, { without, bytesPerSecond: 50_000 })
    const receiver = await addNode(simulation, { without, peers: [sender] })
    await simulation.run(2000)
    const block = makeBlock(sender.chain.network, { txs: [Buffer.alloc(4_000_000, 'a')] })
    void sender.host.services.blockRelay.publish([block])
    await waitForHead(simulation, receiver, [block], 100_000)
    t.deepEqual(receiver.faults, [])
  })
})
