/**
 * Prints what becomes of the public address of hosts that listen on 0.0.0.0. It must run in its own network namespace,
 * where it gives that address to one end of a veth pair, so no packet leaves the namespace.
 */
import { execFileSync } from 'node:child_process'
import { networkInterfaces } from 'node:os'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import { nodeManager } from '@chainmesh/node-manager'
import { loopbackHost, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'

if (Object.keys(networkInterfaces()).join() !== 'lo')
  throw new Error('this script requires a network namespace whose only interface is lo')

const PUBLIC_IP = '77.0.0.1'
const listen = ['/ip4/0.0.0.0/tcp/0']
for (const command of [
  'link add public type veth peer name other',
  `address add ${PUBLIC_IP}/24 dev public`,
  'link set public up',
  'link set other up'
])
  execFileSync('ip', command.split(' '))
// An interface is listed once its carrier is up.
while (networkInterfaces().public === undefined) await new Promise(setImmediate)

const bootstrapNode = await createBootstrapNode({ listen: [`/ip4/${PUBLIC_IP}/tcp/4001`] })
const bootstrap = [`/ip4/${PUBLIC_IP}/tcp/4001`]
const createPorts = () => ({ chain: new MemoryChain(), mempool: new MemoryPool() })
const startPluginHost = async announceFilter =>
  loopbackHost(
    { nodeManager: nodeManager({ chain: new MemoryChain(), minPeers: 0, bootstrap }) },
    { addresses: { listen, announceFilter } }
  )
const server = await createNode({ ...createPorts(), listen, bootstrap, nodeManager: { minPeers: 0 } })
const pluginHost = await startPluginHost()
const filteredHost = await startPluginHost(() => [])
const bootstrapManager = bootstrapNode.services.nodeManager
await until(bootstrapManager, 'join', () => bootstrapManager.list().length === 3)

// It reaches the bootstrap node at a public address, so it ignores the private addresses in that node's referrals.
const client = await createNode({ ...createPorts(), listen: [], bootstrap })
const clientManager = client.services.nodeManager
await until(
  clientManager,
  'join',
  () => clientManager.list().length >= 2 && !clientManager.getDiscoveryStatus().knownNodeCount
)
const getDialledIp = id =>
  clientManager
    .describe()
    .peers.find(peer => peer.id === id)
    ?.address.split('/')[2] ?? null
console.log(
  JSON.stringify({
    isListed: [server, bootstrapNode].every(({ addresses }) => addresses.some(address => address.includes(PUBLIC_IP))),
    dialledIps: [server.peerId, pluginHost.peerId, filteredHost.peerId].map(String).map(getDialledIp)
  })
)
await Promise.all([client, server, pluginHost, filteredHost, bootstrapNode].map(async host => host.stop()))
