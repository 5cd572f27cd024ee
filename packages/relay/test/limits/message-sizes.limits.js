/** The default size limits of the messages on the relay's channels. */
import { Channel } from '@chainmesh/core'
import { Demand, Offer } from '../../dist/pb/relay.js'
import { addPassiveNode, createMockService } from '../../../node-manager/test/simulated.js'
import { addNode } from '../../../../test/simulation/nodes.js'
import { KIB, MIB, padMessage, testUpperBound } from '../../../../test/support/limits.js'
import { SECOND, waitForever, withSimulation } from '../../../../test/support/timing.js'

/** Returns whether the node has reported no fault. Asserts that each reported fault is an oversized message. */
function hasNoFaults({ faults }, t) {
  t.deepEqual(
    faults.filter(({ type, reason }) => type !== 'error' || !reason.includes('over the limit')),
    []
  )
  return faults.length === 0
}

// The envelope of a block adds 8 bytes.
for (const [protocolName, itemBytes] of [
  ['tx-relay', MIB],
  ['block-relay', 16 * MIB + 8]
]) {
  testUpperBound(
    `bytes in an offer on ${protocolName}`,
    itemBytes + 320 * KIB,
    withSimulation(async (simulation, bytes, t) => {
      const node = await addNode(simulation)
      const peer = await addPassiveNode(simulation, {
        bootstrap: [node.address],
        services: { relay: createMockService(protocolName, waitForever) }
      })
      await simulation.run(SECOND)
      const stream = await simulation.settle(
        peer.services.nodeManager.openStream(node.id, `/chainmesh/${protocolName}/1.0.0`)
      )
      const channel = new Channel(stream, { clock: simulation.clock, maxMessageBytes: MIB })
      const isSent = await simulation.settle(channel.write(padMessage(Offer.encode({ salt: 1 }), bytes))).then(
        () => true,
        () => false
      )
      await simulation.run(SECOND)
      return hasNoFaults(node, t) && isSent
    })
  )
}

testUpperBound(
  'bytes in a demand',
  33_024,
  withSimulation(async (simulation, bytes, t) => {
    const node = await addNode(simulation)
    const relay = createMockService('tx-relay', async channel =>
      channel.write(padMessage(Demand.encode({}), bytes)).then(waitForever)
    )
    await addPassiveNode(simulation, { bootstrap: [node.address], services: { relay } })
    await simulation.run(2 * SECOND)
    return hasNoFaults(node, t)
  })
)
