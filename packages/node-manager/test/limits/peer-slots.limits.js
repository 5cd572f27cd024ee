import test from 'ava'
import { addBootstrapNode, addNode, addPassiveNode, repeatAsync } from '../simulated.js'
import { MINUTE, SECOND, withSimulation } from '../../../../test/support/timing.js'

test(
  '42 of 43 inbound peers get a slot, and the other 8 slots go to 8 of 9 outbound candidates',
  withSimulation(async (simulation, t) => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const node = await addNode(simulation, { bootstrap: [bootstrapNode.address] })
    await repeatAsync(43, async () => addPassiveNode(simulation, { listens: false, bootstrap: [node.address] }))
    await simulation.run(5 * SECOND)
    t.deepEqual([node.countPeers('inbound'), node.countPeers('outbound')], [42, 0])
    await repeatAsync(9, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
    await simulation.run(MINUTE)
    t.deepEqual([node.countPeers('inbound'), node.countPeers('outbound')], [42, 8])
  })
)
