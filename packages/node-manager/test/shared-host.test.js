/** The node manager beside an application's own protocols, on real hosts. */
import { once } from 'node:events'
import { requestResponse } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, makeGenesis, ManualClock, MemoryChain } from '@chainmesh/testkit'
import { kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { ping } from '@libp2p/ping'
import test from 'ava'
import { repeatAsync } from './simulated.js'

const { network } = new MemoryChain()
const otherNetwork = new MemoryChain({ genesis: makeGenesis('other') }).network

// The application's protocol may share Chainmesh's prefix.
const ECHO_PROTOCOL = '/chainmesh/app-echo/1.0.0'

async function startHost(t, services, options) {
  const host = await loopbackHost(services, options)
  t.teardown(async () => host.stop())
  return Object.assign(host, { id: host.peerId.toString(), manager: host.services.nodeManager })
}

async function startNode(t, init, services, options) {
  const clock = new ManualClock({ realImmediates: true })
  const manager = nodeManager({ network, minPeers: 0, clock, ...init })
  return Object.assign(await startHost(t, { nodeManager: manager, ...services }, options), { clock })
}

async function startEchoNode(t, init, ...otherArguments) {
  const node = await startNode(t, init, ...otherArguments)
  await node.handle(ECHO_PROTOCOL, stream => stream.addEventListener('message', ({ data }) => stream.send(data)))
  return node
}

async function callEcho(connection) {
  const stream = await connection.newStream(ECHO_PROTOCOL)
  stream.send(Uint8Array.of(7))
  const [{ data }] = await once(stream, 'message')
  stream.abort(new Error('the call is complete'))
  return data.subarray()[0]
}

const waitForRejections = async nodes => Promise.all(nodes.map(async ({ manager }) => once(manager, 'turnedAway')))

/** Lets the goodbye and the grace period after it pass. */
async function advanceClocks(nodes) {
  for (let stepCount = 0; stepCount < 4; stepCount++) {
    await new Promise(setImmediate)
    for (const { clock } of nodes) clock.advance(5000)
  }
}

for (const [description, clientInit, rejectClient] of [
  ['a full node', {}, async (t, server) => connect(await startNode(t), server)],
  ['a node of another network', { network: otherNetwork }, () => {}],
  ['dropPeer', {}, (t, server) => server.manager.once('join', ({ id }) => server.manager.dropPeer(id))]
]) {
  test.serial(
    `after a rejection by ${description}, the application's protocol works on the same connection`,
    async t => {
      const [server, client] = await Promise.all([startEchoNode(t, { maxPeers: 1 }), startEchoNode(t, clientInit)])
      await rejectClient(t, server)
      const [connection] = await Promise.all([client.dial(server.getMultiaddrs()), waitForRejections([server, client])])
      await advanceClocks([server, client])
      t.deepEqual([await callEcho(connection), await callEcho(server.getConnections(client.peerId)[0])], [7, 7])
    }
  )
}

test.serial('a rejected node joins later on the connection that stayed open', async t => {
  const [server, client, otherPeer] = await Promise.all([
    startEchoNode(t, { maxPeers: 1 }),
    startEchoNode(t),
    startNode(t)
  ])
  await connect(otherPeer, server)
  await t.throwsAsync(client.manager.addPeer(server.getMultiaddrs()[0]), { code: 'FULL' })
  const connections = [...client.getConnections()]
  server.manager.dropPeer(otherPeer.id)
  t.is((await client.manager.addPeer(server.getMultiaddrs()[0])).id, server.id)
  t.deepEqual(
    client.getConnections().map(({ id }) => id),
    connections.map(({ id }) => id)
  )
})

test.serial('the DHT works between hosts of different networks', async t => {
  const createDhtServices = () => ({
    ping: ping(),
    dht: kadDHT({
      protocol: '/app/kad/1.0.0',
      clientMode: false,
      peerInfoMapper: passthroughMapper,
      allowQueryWithZeroPeers: true,
      initialQuerySelfInterval: 1
    })
  })
  const nodes = await Promise.all(
    [network, otherNetwork].map(async id => startNode(t, { network: id }, createDhtServices()))
  )
  const [server, client] = nodes
  const { routingTable } = client.services.dht
  const [connection] = await Promise.all([
    client.dial(server.getMultiaddrs()),
    once(routingTable, 'peer:add'),
    waitForRejections(nodes)
  ])
  await advanceClocks(nodes)
  const events = await Array.fromAsync(client.services.dht.getClosestPeers(Uint8Array.of(1)))
  t.true(events.some(({ name, from }) => name === 'PEER_RESPONSE' && from.equals(server.peerId)))
  t.is(connection.status, 'open')
})

test.serial('a host that serves only Chainmesh closes the connection of a node that it rejected', async t => {
  const [server, client] = await Promise.all([startNode(t), startEchoNode(t, { network: otherNetwork })])
  await Promise.all([client.dial(server.getMultiaddrs()), waitForRejections([server, client])])
  await Promise.all([once(server, 'peer:disconnect'), advanceClocks([server])])
  t.deepEqual(server.getConnections(), [])
})

test.serial('a ban disconnects a host that does not run Chainmesh, and isBanned serves a connection gater', async t => {
  const connectionGater = { denyInboundEncryptedConnection: peerId => server.manager.isBanned(peerId) }
  const server = await startEchoNode(t, {}, {}, { connectionGater })
  const client = await startHost(t, {})
  t.is(await callEcho(await client.dial(server.getMultiaddrs())), 7)
  const disconnected = once(client, 'peer:disconnect')
  server.manager.ban(client.id, 'test reason')
  await disconnected
  await t.throwsAsync(async () => callEcho(await client.dial(server.getMultiaddrs())))
})

test.serial('connections that send no status are evicted for peers, unless the application uses them', async t => {
  const server = await startEchoNode(
    t,
    {},
    {},
    { connectionManager: { maxConnections: 8, inboundConnectionThreshold: 100 } }
  )
  const client = await startHost(t, {})
  const dialServer = async () =>
    (await Promise.all([client.dial(server.getMultiaddrs(), { force: true }), once(server, 'connection:open')]))[0]
  const usedConnection = await dialServer()
  const stream = await usedConnection.newStream(ECHO_PROTOCOL)
  await repeatAsync(10, dialServer)
  await connect(await startNode(t), server)
  t.deepEqual([server.manager.list().length, stream.status], [1, 'open'])
})

test.serial('a limited connection is skipped, with the reason', async t => {
  const [server, client] = await Promise.all([startNode(t), startNode(t)])
  client.addEventListener('connection:open', ({ detail }) => Object.assign(detail, { limits: { seconds: 120 } }))
  await t.throwsAsync(client.manager.addPeer(server.getMultiaddrs()[0]), { code: 'LIMITED_CONNECTION' })
  t.like(client.manager.describe().drops, [{ peer: server.id, code: 'LIMITED_CONNECTION' }])
})

test.serial('pick considers only the peers that serve a protocol, by its name or id, as soon as they join', async t => {
  const query = requestResponse({ name: 'query', handler: request => request })
  const [node, queryPeer, echoPeer] = await Promise.all([startNode(t), startNode(t, {}, { query }), startEchoNode(t)])
  await Promise.all([connect(queryPeer, node), connect(echoPeer, node)])
  const pickPeer = (protocol, filter) => node.manager.pick({ protocol, filter })?.id
  t.deepEqual(
    [
      pickPeer('query'),
      pickPeer('/chainmesh/query/1.0.0'),
      pickPeer(ECHO_PROTOCOL),
      pickPeer('/late/1'),
      pickPeer('query', () => false)
    ],
    [queryPeer.id, queryPeer.id, echoPeer.id, undefined, undefined]
  )
  await echoPeer.handle('/late/1', () => {})
  while (pickPeer('/late/1') === undefined) await new Promise(setImmediate)
  t.is(pickPeer('/late/1'), echoPeer.id)
})
