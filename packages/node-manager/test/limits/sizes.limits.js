/** The capacities and rate limits of the node manager, and the connection limits of the host. */
import { once } from 'node:events'
import { connect } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import { Channel } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { loopbackHost, MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { AdmissionPolicy } from '../../dist/admission/admission-policy.js'
import { BanEvidenceStore } from '../../dist/admission/ban-evidence.js'
import { AddressBook } from '../../dist/discovery/address-book.js'
import { decodeAddresses, verifyRecord } from '../../dist/discovery/peer-records.js'
import { Status } from '../../dist/pb/status.js'
import { decodeStatus, encodeStatus } from '../../dist/status/messages.js'
import {
  addMockAddressSource,
  addBootstrapNode,
  addNode,
  addPassiveNode,
  forgeRecord,
  repeatAsync
} from '../simulated.js'
import { createNumberedBytes } from '../../../../test/limits/fixtures.js'
import { testUpperBound, ZERO_DELAY_LINK, padMessage, createArray } from '../../../../test/support/limits.js'

const createAddress = subnet => `/ip4/${20 + (subnet >> 8)}.${subnet & 255}.0.1/tcp/1`
const createOrigin = subnet => ({ isLocal: false, subnet: `subnet ${subnet}` })
const createRecord = peer => ({ peer, sequence: 1n, addresses: [createAddress(0)], bytes: new Uint8Array(200) })

for (const [description, capacity, subnetCapacity, addEntry] of [
  [
    'proven addresses',
    4096,
    32,
    (addressBook, peer, subnet) => addressBook.recordDialSuccess(peer, createAddress(subnet))
  ],
  [
    'addresses in the met tier',
    16_384,
    64,
    (addressBook, peer, subnet) => addressBook.addDirectRecord(createRecord(peer), createOrigin(subnet), 'network', 0)
  ],
  [
    'addresses in the hearsay tier',
    1024,
    64,
    (addressBook, peer, subnet) =>
      addressBook.addRelayedRecord(createRecord(peer), { peer: 'source', origin: createOrigin(subnet) }, false)
  ]
]) {
  const retainsAll = (addressCount, getSubnet, t) => {
    const addressBook = new AddressBook()
    const peers = createArray(addressCount, String)
    for (const [index, peer] of peers.entries()) addEntry(addressBook, peer, getSubnet(index))
    t.true(
      peers.slice(1).every(peer => addressBook.get(peer) !== undefined),
      'only the oldest entry may be evicted'
    )
    return addressBook.get(peers[0]) !== undefined
  }
  testUpperBound(description, capacity, (addressCount, t) => retainsAll(addressCount, index => index >> 4, t))
  testUpperBound(`${description} in one subnet`, subnetCapacity, (addressCount, t) =>
    retainsAll(addressCount, () => 0, t)
  )
}

testUpperBound('peers proven good', 4096, peerCount => {
  const admissionPolicy = new AdmissionPolicy({ trusted: [] }, () => {})
  for (let index = 0; index < peerCount; index++) admissionPolicy.markProven(`${index}`, createOrigin(index), 0)
  return admissionPolicy.isProven('0')
})

testUpperBound('stats of disconnected peers', 1024, async peerCount =>
  simulate(1, async simulation => {
    const { nodeManager } = (await addPassiveNode(simulation)).services
    for (const peer of createArray(peerCount, String))
      nodeManager.report(peer, { type: 'error', reason: 'test reason' })
    return nodeManager.expectedMs('0', 1) > nodeManager.expectedMs('unknown peer', 1)
  })
)

testUpperBound('inbound bootstrap nodes', 8, async nodeCount =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation)
    const bootstrapNodes = await repeatAsync(nodeCount, async () =>
      addBootstrapNode(simulation, { bootstrap: [node.address] })
    )
    await simulation.run(5000)
    return bootstrapNodes.every(bootstrapNode => bootstrapNode.findDrop(node)?.code !== 'FULL')
  })
)

testUpperBound('bytes in a peer record', 3072, async (bytes, t) =>
  simulate(1, async simulation => {
    const record = padMessage(await forgeRecord(simulation, ['/ip4/77.0.0.1/tcp/1']), bytes)
    const addressSource = await addMockAddressSource(simulation, () => createArray(32, () => record))
    const node = await addNode(simulation, { bootstrap: [addressSource.address] })
    await simulation.run(2000)
    const isAccepted = node.getDialledHosts().includes('77.0.0.1')
    t.is(node.describe().peers[0].errors === 0, isAccepted)
    return isAccepted
  })
)

const retainsAddresses = async addresses =>
  simulate(1, async simulation => {
    const record = await verifyRecord(await forgeRecord(simulation, addresses), () => true)
    return record.addresses.length === addresses.length
  })
testUpperBound('addresses in a record', 8, async addressCount =>
  retainsAddresses(createArray(addressCount, createAddress))
)
// The two protocol codes, the name's length prefix and the port take 6 bytes.
testUpperBound("bytes in a record's address", 200, async bytes =>
  retainsAddresses([`/dns4/${'a'.repeat(bytes - 6)}/tcp/1`])
)

/** Runs `scenario` with a node and a mock peer that sends raw status messages. */
const withMockPeer = async scenario =>
  simulate(1, async simulation => {
    const { clock } = simulation
    const chain = new MemoryChain()
    const node = await addPassiveNode(simulation, { chain, bytesPerSecond: Infinity })
    node.latencyMs = 0
    const { components } = (
      await simulation.addHost({
        ...ZERO_DELAY_LINK,
        services: () => ({ mockPeer: hostComponents => ({ components: hostComponents }) })
      })
    ).services.mockPeer

    async function connectMockPeer() {
      const connection = await simulation.settle(components.connectionManager.openConnection(multiaddr(node.address)))
      const openChannel = async name =>
        new Channel(await simulation.settle(connection.newStream(`/chainmesh/${name}/1.0.0`)), {
          clock,
          maxMessageBytes: 1e6
        })
      const status = await openChannel('status')
      /** Returns whether the peer is still connected afterwards. */
      const sendMessages = async messages => {
        for (const message of messages) status.write(message).catch(() => {})
        await simulation.run(0)
        return node.countPeers() === 1
      }
      await sendMessages([encodeStatus({ hello: { network: chain.network, run: 1 }, head: chain.status() })])
      // Refills the token that the hello consumed.
      await simulation.run(1000)
      return { connection, openChannel, sendMessages }
    }
    return scenario({ simulation, node, components, connectMockPeer })
  })

testUpperBound('connections of one peer', 4, async (connectionCount, t) =>
  withMockPeer(async ({ simulation, connectMockPeer }) => {
    const [oldestPeer, ...otherPeers] = await repeatAsync(connectionCount, connectMockPeer)
    await simulation.run(3000)
    t.true(otherPeers.every(({ connection }) => connection.status === 'open'))
    return oldestPeer.connection.status === 'open'
  })
)

const PONG = encodeStatus({ pong: 1 })
const createPongs = messageCount => createArray(messageCount, () => PONG)

/** Whether the peer is still connected after `scenario`. If not, the drop must be a `PROTOCOL_VIOLATION`. */
const staysConnected = async (t, scenario) =>
  withMockPeer(async context => {
    const isConnected = await scenario({ ...context, ...(await context.connectMockPeer()) })
    t.deepEqual(
      context.node.describe().drops.map(({ code }) => code),
      isConnected ? [] : ['PROTOCOL_VIOLATION']
    )
    return isConnected
  })

testUpperBound('bytes in a status message', 102_496, async (bytes, t) =>
  staysConnected(t, async ({ sendMessages }) => sendMessages([padMessage(PONG, bytes)]))
)
testUpperBound('status messages in a burst', 2000, async (messageCount, t) =>
  staysConnected(t, async ({ sendMessages }) => sendMessages(createPongs(messageCount)))
)

testUpperBound('status messages in the second after a burst', 50, async (messageCount, t) =>
  staysConnected(t, async ({ simulation, sendMessages }) => {
    await sendMessages(createPongs(2000))
    await simulation.run(1000)
    return sendMessages(createPongs(messageCount))
  })
)

testUpperBound('status messages with a record in a burst', 2000 / 25, async (messageCount, t) =>
  staysConnected(t, async ({ components: { peerId, privateKey }, sendMessages }) => {
    const record = (
      await RecordEnvelope.seal(new PeerRecord({ peerId, multiaddrs: [], seqNumber: 1n }), privateKey)
    ).marshal()
    return sendMessages(createArray(messageCount, () => encodeStatus({ record })))
  })
)

/** Whether every address request, each sent after one of `delaysMs`, gets a non-empty response. */
const receivesAddressesAfter = async delaysMs =>
  withMockPeer(async ({ simulation, node, connectMockPeer }) => {
    const otherNode = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => node.hasPeer(otherNode))
    const { openChannel } = await connectMockPeer()
    for (const delayMs of delaysMs) {
      await simulation.run(delayMs)
      const channel = await openChannel('peers')
      const { remote } = decodeAddresses(await simulation.settle(channel.read()))
      await simulation.settle(channel.close())
      if (remote.length === 0) return false
    }
    return true
  })
testUpperBound('address requests in a burst', 8, async requestCount =>
  receivesAddressesAfter(createArray(requestCount, () => 0))
)
testUpperBound(
  'ms until an address request after a burst',
  10_000,
  async delayMs => receivesAddressesAfter([...createArray(8, () => 0), delayMs]),
  -1
)

async function withNode(scenario) {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool() })
  return scenario(node).finally(node.stop)
}

testUpperBound('handshakes in progress on loopback', 500, async handshakeCount =>
  withNode(async ({ addresses }) => {
    const port = Number(/tcp\/(\d+)/.exec(addresses[0])[1])
    const sockets = []
    const startHandshake = async () => {
      const socket = connect(port, '127.0.0.1')
      sockets.push(socket)
      socket.write('\x13/multistream/1.0.0\n')
      return Promise.race([once(socket, 'data').then(() => true), once(socket, 'close').then(() => false)]).catch(
        () => false
      )
    }
    const results = await Promise.all(createArray(handshakeCount - 1, startHandshake))
    // Avoids the limit on new connections per second.
    await delay(1100)
    results.push(await startHandshake())
    for (const socket of sockets) socket.destroy()
    return results.every(Boolean)
  })
)

test('a host keeps 16 of its 300 connections free of nodes that send no status, so a peer can still join', async t =>
  withNode(async ({ host, services }) => {
    // Two clients, because each has the same connection limit.
    const clients = await repeatAsync(2, async () => loopbackHost({}))
    t.teardown(async () => Promise.all(clients.map(async mockPeer => mockPeer.stop())))
    const dialHost = async index => clients[index % 2].dial(host.getMultiaddrs(), { force: true })
    await repeatAsync(320, async index => Promise.all([once(host, 'connection:open'), dialHost(index)]))
    await withNode(async peer => {
      await peer.services.nodeManager.addPeer(host.getMultiaddrs()[0])
      t.deepEqual([services.nodeManager.list().length, host.getConnections().length], [1, 284])
    })
  }))

const retainsEvidence = (itemCount, itemBytes, senderCount = 1) => {
  const store = new BanEvidenceStore()
  for (let index = 0; index < itemCount * senderCount; index++)
    store.add(`${index}`, { kind: 'block', bytes: createNumberedBytes(index % itemCount, itemBytes) })
  return store.retainPeers(() => true).flatMap(({ peers }) => peers).length === itemCount * senderCount
}
testUpperBound('bytes of one item of ban evidence', 2 * 2 ** 20, bytes => retainsEvidence(1, bytes))
testUpperBound('MiB of ban evidence', 4, itemCount => retainsEvidence(itemCount, 2 ** 20))
testUpperBound('items of ban evidence', 256, itemCount => retainsEvidence(itemCount, 8))
testUpperBound('senders of one item of ban evidence', 256, senderCount => retainsEvidence(1, 8, senderCount))

const retainsProtocols = ids => decodeStatus(Status.encode({ protocols: { ids } })).protocols !== undefined
testUpperBound('protocols in a status message', 64, idCount => retainsProtocols(createArray(idCount, String)))
testUpperBound('characters in a protocol id', 128, length => retainsProtocols(['a'.repeat(length)]))

testUpperBound('connections that dials leave open on a shared host', 32, async dialCount =>
  simulate(1, async simulation => {
    const application = ({ registrar }) => ({ start: async () => registrar.handle('/app/1', () => {}), stop() {} })
    const node = await addPassiveNode(simulation, { services: { application } })
    await repeatAsync(dialCount, async () => {
      const address = (await addPassiveNode(simulation, { allowedPeers: [], services: { application } })).address
      await simulation.settle(node.services.nodeManager.addPeer(address).catch(() => {}))
    })
    await simulation.run(10_000)
    return node.connections.length === dialCount
  })
)
