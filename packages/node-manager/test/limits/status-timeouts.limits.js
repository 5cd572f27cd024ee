/** The handshake and idle timeouts of a status stream. */
import { Channel } from '@chainmesh/core'
import { multiaddr } from '@multiformats/multiaddr'
import { encodeStatus } from '../../dist/status/messages.js'
import { addPassiveNode } from '../simulated.js'
import { testUpperBound, ZERO_DELAY_LINK } from '../../../../test/support/limits.js'
import { withSimulation } from '../../../../test/support/timing.js'

/** Returns whether a status stream is still open after its dialler has been idle for `idleMs`. */
const isOpenAfterIdle = withSimulation(async (simulation, idleMs, { shouldSendHello }) => {
  const node = Object.assign(await addPassiveNode(simulation, { bytesPerSecond: Infinity }), { latencyMs: 0 })
  const peer = await simulation.addHost({
    ...ZERO_DELAY_LINK,
    services: () => ({ dialler: components => ({ components }) })
  })
  const { connectionManager } = peer.services.dialler.components
  const connection = await simulation.settle(connectionManager.openConnection(multiaddr(node.address)))
  const stream = await simulation.settle(connection.newStream('/chainmesh/status/1.0.0'))
  const { chain } = node.init
  const channel = new Channel(stream, { clock: simulation.clock, maxMessageBytes: 1e6 })
  if (shouldSendHello)
    await channel.write(encodeStatus({ hello: { network: chain.network, run: 1 }, head: chain.status() }))
  await simulation.run(idleMs)
  return stream.status === 'open'
})

testUpperBound('ms for a status handshake', 29_999, async idleMs => isOpenAfterIdle(idleMs, { shouldSendHello: false }))
testUpperBound('ms for which a peer may be idle', 19_999, async idleMs =>
  isOpenAfterIdle(idleMs, { shouldSendHello: true })
)
