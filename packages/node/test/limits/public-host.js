/** Prints the connection limits of a host that listens on 0.0.0.0. It must run in its own network namespace. */
import { once } from 'node:events'
import { connect } from 'node:net'
import { networkInterfaces } from 'node:os'
import { mock } from 'node:test'
import { createNode } from '@chainmesh/node'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'

if (Object.keys(networkInterfaces()).join() !== 'lo')
  throw new Error('this script requires a network namespace whose only interface is lo')

async function startPublicNode() {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), listen: ['/ip4/0.0.0.0/tcp/0'] })
  return { node, port: Number(/tcp\/(\d+)/.exec(node.listening[0])[1]) }
}

async function measureHandshakeTimeoutMs() {
  const { node, port } = await startPublicNode()
  const startedAt = performance.now()
  await new Promise(resolve =>
    connect(port, '127.0.0.1')
      .on('error', () => {})
      .on('close', resolve)
      .resume()
  )
  const elapsedMs = performance.now() - startedAt
  await node.stop()
  return elapsedMs
}

/** Opens `connectionCount` connections, each from `getSourceAddress(index)`, and counts those that receive a response. */
async function countAcceptedConnections(connectionCount, getSourceAddress) {
  const { node, port } = await startPublicNode()
  // Freezes the clock, so that all connections arrive within one second even on a loaded machine.
  mock.timers.enable({ apis: ['Date', 'setTimeout'], now: Date.now() })
  const sockets = Array.from({ length: connectionCount }, (_, index) =>
    connect({ port, host: '127.0.0.1', localAddress: getSourceAddress(index) })
  )
  const hasResponseFlags = await Promise.all(
    sockets.map(async socket => {
      socket.write('\x13/multistream/1.0.0\n')
      return Promise.race([once(socket, 'data').then(() => true), once(socket, 'close').then(() => false)]).catch(
        () => false
      )
    })
  )
  mock.timers.reset()
  for (const socket of sockets) socket.destroy()
  await node.stop()
  return hasResponseFlags.filter(Boolean).length
}

console.log(
  JSON.stringify({
    handshakeMs: await measureHandshakeTimeoutMs(),
    fromOneAddress: await countAcceptedConnections(11, () => '127.0.0.2'),
    fromManyAddresses: await countAcceptedConnections(257, index => `127.0.1.${1 + (index >> 3)}`)
  })
)
