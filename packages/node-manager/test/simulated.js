/** Node managers and mock peers in the simulator. No real dial or DNS lookup occurs. */
import { Channel } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { makeBranch, MemoryChain } from '@chainmesh/testkit'
import { generateKeyPairFromSeed } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import { multiaddr } from '@multiformats/multiaddr'
import { Addresses } from '../dist/pb/peers.js'

export const MINUTE = 60_000

export function createMemoryStorage() {
  const storage = {
    load: () => storage.bytes,
    save: bytes => {
      storage.bytes = bytes
    }
  }
  return storage
}

/** `init` is read at each start, so a test may change it between starts. */
export async function addNode(
  simulation,
  { ip, listens, isFirewalled, clockOffsetMs, bytesPerSecond, components, services, names = {}, ...options } = {}
) {
  const init = { chain: new MemoryChain(), lookup: async name => names[name] ?? [], ...options }
  const host = await simulation.addHost({
    ip,
    listens,
    isFirewalled,
    clockOffsetMs,
    bytesPerSecond,
    components,
    services: environment => ({ nodeManager: nodeManager({ ...init, ...environment }), ...services })
  })
  const describe = () => host.services.nodeManager.describe()
  return Object.assign(host, {
    init,
    describe,
    hasPeer: remoteNode => host.services.nodeManager.get(remoteNode.id) !== undefined,
    countPeers: direction =>
      describe().peers.filter(peer => direction === undefined || peer.direction === direction).length,
    report: (remoteNode, report) => host.services.nodeManager.report(remoteNode.id, report),
    findDrop: remoteNode => describe().drops.find(({ peer }) => peer === remoteNode.id),
    getDialledHosts: () =>
      simulation.dials.filter(({ from }) => from === host).map(({ address }) => address.getComponents()[0].value),
    appendBlock: async () => init.chain.import(makeBranch(init.chain.status().hash, 1))
  })
}

/** Adds a node that dials only its configured addresses. */
export const addPassiveNode = async (simulation, init) => addNode(simulation, { minPeers: 0, ...init })

export const addBootstrapNode = async (simulation, init) => addNode(simulation, { chain: undefined, ...init })

export async function repeatAsync(itemCount, createItem) {
  const results = []
  while (results.length < itemCount) results.push(await createItem(results.length))
  return results
}

export async function restartNode(simulation, node, changes = {}) {
  node.crash()
  await simulation.run(1000)
  Object.assign(node.init, changes)
  await node.start()
}

/** Creates a validly signed record of a node that does not exist. */
export async function forgeRecord(simulation, addresses) {
  const key = await generateKeyPairFromSeed(
    'Ed25519',
    Uint8Array.from({ length: 32 }, () => simulation.random() * 256)
  )
  const record = new PeerRecord({
    peerId: peerIdFromPrivateKey(key),
    multiaddrs: addresses.map(address => multiaddr(address)),
    seqNumber: 1n
  })
  return (await RecordEnvelope.seal(record, key)).marshal()
}

/** Creates a service that replaces the handler of `protocol`. */
export const createMockService =
  (protocol, handleChannel) =>
  ({ registrar, nodeManager: { clock } }) => ({
    start() {},
    stop() {},
    afterStart: async () =>
      registrar.handle(`/chainmesh/${protocol}/1.0.0`, async stream =>
        handleChannel(new Channel(stream, { clock, maxMessageBytes: 1e6 }))
      )
  })

/** Adds a node that responds to each address request with the result of `getRecords`. */
export const addMockAddressSource = async (simulation, getRecords, init) =>
  addPassiveNode(simulation, {
    ...init,
    services: {
      mockPeers: createMockService('peers', async channel => {
        await channel.write(Addresses.encode({ records: await getRecords() }))
        await channel.read()
        await channel.close()
      })
    }
  })

/** Creates host components that advertise `addresses`. */
export const createAddressComponents = addresses => ({
  addressManager: { getAddresses: () => addresses.map(address => multiaddr(address)) }
})

/** Adds a host without a node manager, which dials `node`, opens a status channel and sends `firstMessage`. */
export async function addMockStatusPeer(simulation, node, firstMessage) {
  const host = await simulation.addHost({ services: () => ({ probe: components => ({ components }) }) })
  const { connectionManager } = host.services.probe.components
  const connection = await simulation.settle(connectionManager.openConnection(multiaddr(node.address)))
  const stream = await simulation.settle(connection.newStream('/chainmesh/status/1.0.0'))
  const channel = new Channel(stream, { clock: simulation.clock, maxMessageBytes: 1e6 })
  const sendStatus = async bytes => {
    await simulation.settle(channel.write(bytes))
    await simulation.run(1000)
  }
  await sendStatus(firstMessage)
  return { id: host.id, sendStatus }
}
