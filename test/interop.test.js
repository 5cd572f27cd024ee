import { bootstrap } from '@libp2p/bootstrap'
import { kadDHT, passthroughMapper } from '@libp2p/kad-dht'
import { ping } from '@libp2p/ping'
import { webSockets } from '@libp2p/websockets'
import test from 'ava'
import { chainmesh } from 'chainmesh/plugins'
import { loopbackHost, makeBlock, makeBranch, MemoryChain, MemoryPool, until } from 'chainmesh/testkit'

const WEB_SOCKETS = { addresses: { listen: ['/ip4/127.0.0.1/tcp/0/ws'] }, transports: [webSockets()] }
const HISTORY = makeBranch(new MemoryChain().network, 120)

const getAddresses = host => host.getMultiaddrs().map(String)
const getPeerIds = ({ host }) => host.services.nodeManager.list().map(({ id }) => id)
const getPeerId = ({ host }) => host.peerId.toString()
const createDiscoveryOptions = host => ({ peerDiscovery: [bootstrap({ list: getAddresses(host), timeout: 0 })] })

/** By default the DHT filters out private addresses, and stays in client mode until it has a public one. */
const createDhtServices = () => ({
  ping: ping(),
  dht: kadDHT({
    protocol: '/interop/kad/1.0.0',
    clientMode: false,
    peerInfoMapper: passthroughMapper,
    initialQuerySelfInterval: 1
  })
})

async function startHost(t, services, options) {
  const host = await loopbackHost(services, options)
  t.teardown(async () => host.stop())
  return host
}

async function startNode(t, { blocks, services, options, ...init }) {
  const chain = new MemoryChain({ blocks })
  const mempool = new MemoryPool({ chain })
  return {
    chain,
    mempool,
    host: await startHost(t, { ...chainmesh({ chain, mempool, ...init }), ...services }, options)
  }
}

/** `newNode` syncs the chain and an earlier transaction. It then relays a transaction, and receives a relayed block. */
async function syncAndRelay(t, sourceNode, newNode) {
  await until(newNode.chain, 'head', () => newNode.chain.status().height === sourceNode.chain.status().height)
  await until(newNode.mempool, 'added', () => newNode.mempool.size === 1)

  const txs = [Buffer.from('new transaction')]
  await newNode.host.services.txRelay.publish(txs)
  await until(sourceNode.mempool, 'added', () => sourceNode.mempool.size === 2)

  const block = makeBlock(sourceNode.chain.status().hash, { txs })
  await sourceNode.host.services.blockRelay.publish([block])
  await until(newNode.mempool, 'removed', () => newNode.mempool.size === 1)
  t.deepEqual(Buffer.from(newNode.chain.get(newNode.chain.status().hash)), block)
  t.deepEqual(newNode.host.services.nodeManager.describe().bans, [])
}

async function startSourceNode(t, init) {
  const sourceNode = await startNode(t, { blocks: HISTORY, ...init })
  sourceNode.mempool.add([Buffer.from('earlier transaction')])
  return sourceNode
}

test("over WebSockets, a node syncs blocks larger than the socket's buffer, and relays", async t => {
  const largeBlocks = makeBranch(new MemoryChain({ blocks: HISTORY }).status().hash, 2, { blockBytes: 6 * 1024 * 1024 })
  const sourceNode = await startSourceNode(t, { blocks: [...HISTORY, ...largeBlocks], options: WEB_SOCKETS })
  const newNode = await startNode(t, { bootstrap: getAddresses(sourceNode.host), options: WEB_SOCKETS })
  await syncAndRelay(t, sourceNode, newNode)
  t.regex(newNode.host.services.nodeManager.describe().peers[0].address, /\/ws\b/)
  t.deepEqual(newNode.host.services.nodeManager.describe().drops, [])
})

test('nodes exchange their WebSocket addresses', async t => {
  const seedNode = await startNode(t, { options: WEB_SOCKETS })
  const [nodeA, nodeB] = await Promise.all(
    [1, 2].map(async () => startNode(t, { bootstrap: getAddresses(seedNode.host), options: WEB_SOCKETS }))
  )
  await until(nodeA.host.services.nodeManager, 'join', () => getPeerIds(nodeA).length === 2)
  t.deepEqual(getPeerIds(nodeA).sort(), [getPeerId(seedNode), getPeerId(nodeB)].sort())
})

test('a peer found only by @libp2p/bootstrap is synced from and relayed to', async t => {
  const sourceNode = await startSourceNode(t)
  await syncAndRelay(t, sourceNode, await startNode(t, { options: createDiscoveryOptions(sourceNode.host) }))
})

test('a peer found only through a plain DHT server is synced from and relayed to', async t => {
  const server = await startHost(t, createDhtServices())
  const peerAdded = new Promise(resolve => {
    server.services.dht.routingTable.addEventListener('peer:add', resolve)
  })
  const sourceNode = await startSourceNode(t, {
    services: createDhtServices(),
    options: createDiscoveryOptions(server)
  })
  await peerAdded

  const newNode = await startNode(t, { services: createDhtServices(), options: createDiscoveryOptions(server) })
  await syncAndRelay(t, sourceNode, newNode)
  t.deepEqual(getPeerIds(newNode), [getPeerId(sourceNode)])
  t.not(newNode.host.getConnections(server.peerId).length, 0, 'the DHT keeps its connection')
})
