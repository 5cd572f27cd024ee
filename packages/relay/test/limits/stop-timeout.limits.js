import { addMockPeer, createSignedTxs } from '../simulated-network.js'
import { addNode } from '../../../../test/simulation/nodes.js'
import { testUpperBound } from '../../../../test/support/limits.js'
import { withSimulation } from '../../../../test/support/timing.js'

testUpperBound(
  'ms for which a stopping relay waits for a peer that does not read',
  2999,
  withSimulation(async (simulation, delayMs) => {
    const node = await addNode(simulation)
    await addMockPeer(simulation, node, { isReading: false })
    await simulation.run(1000)
    const { txRelay } = node.host.services
    await simulation.settle(txRelay.publish(createSignedTxs('unread', 10_000, 250)))
    let isWaiting = true
    void txRelay.beforeStop().then(() => {
      isWaiting = false
    })
    await simulation.run(delayMs)
    return isWaiting
  })
)
