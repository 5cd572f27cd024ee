import { simulate } from '@chainmesh/testkit'
import { TypedEventEmitter } from '@libp2p/interface'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import {
  addMockAddressSource,
  addBootstrapNode,
  addNode,
  addPassiveNode,
  createAddressComponents,
  forgeRecord,
  createMemoryStorage,
  MINUTE,
  restartNode,
  repeatAsync
} from './simulated.js'

const INVALID_REPORT = { type: 'invalid', reason: 'invalid block' }
const PRIVATE_ADDRESSES = [
  '/ip4/127.0.0.1',
  '/ip4/0.0.0.0',
  '/ip4/10.0.0.5',
  '/ip4/192.168.1.1',
  '/ip4/169.254.1.1',
  '/ip4/100.64.0.1',
  '/ip6/::1',
  '/ip6/::ffff:10.0.0.5',
  '/ip6/fd00::1',
  '/ip6/64:ff9b::a00:5',
  '/dns4/localhost',
  '/dns4/inside.test',
  '/dnsaddr/inside.test'
].map(host => `${host}/tcp/80`)
const names = { localhost: ['127.0.0.1'], 'inside.test': ['10.0.0.5'], 'outside.test': ['10.0.0.5', '77.1.0.1'] }

test('inbound peers cannot occupy the outbound slots or prevent outbound dials', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const node = await addNode(simulation, { minPeers: 3, maxPeers: 7, bootstrap: [bootstrapNode.address] })
    await repeatAsync(8, async () => addPassiveNode(simulation, { listens: false, bootstrap: [node.address] }))
    await simulation.run(20_000)
    t.is(node.countPeers('inbound'), 4)
    await repeatAsync(5, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
    await simulation.run(2 * MINUTE)
    t.deepEqual([node.countPeers('inbound'), node.countPeers('outbound')], [4, 3])
  }))

for (const [location, getIp, inboundCount, outboundCount] of [
  ['one public address', () => '50.1.0.1', 4, 2],
  ['one public subnet', index => `50.1.${index}.1`, 8, 2],
  ['one IPv6 /64', index => `2a00:1:0:1::${index + 1}`, 4, 2],
  ['loopback', () => '127.0.0.1', 10, 8],
  ['a private network', index => `192.168.0.${index + 1}`, 10, 8]
]) {
  test(`ten nodes on ${location} get ${inboundCount} inbound and ${outboundCount} outbound slots`, async t =>
    simulate(1, async simulation => {
      const ip = inboundCount === 10 ? getIp(20) : undefined
      const bootstrapNode = await addBootstrapNode(simulation, { ip })
      const target = await addPassiveNode(simulation, { ip })
      await repeatAsync(10, async index =>
        addPassiveNode(simulation, { ip: getIp(index), bootstrap: [bootstrapNode.address, target.address] })
      )
      await simulation.run(5000)
      const node = await addNode(simulation, {
        ip,
        bootstrap: [bootstrapNode.address],
        allowedPeers: simulation.hosts.filter(host => host !== target).map(({ id }) => id)
      })
      await simulation.run(20_000)
      t.deepEqual([target.countPeers(), node.countPeers()], [inboundCount, outboundCount])
    }))
}

test('a new peer evicts from the largest subnet, never a block source, and not when subnets are diverse', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, { maxPeers: 3 })
    const addInboundPeer = async ip => {
      const peer = await addPassiveNode(simulation, { ip, bootstrap: [node.address] })
      await simulation.run(2000)
      return peer
    }
    const sameSubnetPeers = await repeatAsync(3, async index => addInboundPeer(`50.1.0.${index + 1}`))
    node.report(sameSubnetPeers[2], { type: 'progress' })
    const otherPeers = await repeatAsync(3, async () => addInboundPeer())
    await simulation.run(2 * MINUTE)
    t.deepEqual([...sameSubnetPeers, ...otherPeers].map(node.hasPeer), [false, false, true, true, true, false])
    t.deepEqual(
      node
        .describe()
        .drops.filter(({ code }) => code === 'EVICTED')
        .map(({ peer }) => peer),
      [sameSubnetPeers[0].id, sameSubnetPeers[1].id]
    )
    t.is(otherPeers[2].findDrop(node).code, 'FULL')
  }))

test('a ban applies to new ids at a public address, but not to connected or proven peers', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, { storage: createMemoryStorage() })
    const addPeerAtSameIp = async () => addPassiveNode(simulation, { ip: '50.1.0.1', bootstrap: [node.address] })
    const longLivedPeer = await addPeerAtSameIp()
    await simulation.run(11 * MINUTE)
    const [blockSource, connectedPeer, maliciousPeer] = await repeatAsync(3, addPeerAtSameIp)
    await simulation.until(() => node.countPeers() === 4)
    node.report(blockSource, { type: 'progress' })
    maliciousPeer.crash()
    await simulation.until(() => !node.hasPeer(maliciousPeer))
    node.report(maliciousPeer, INVALID_REPORT)
    const newPeer = await addPeerAtSameIp()
    await simulation.run(10_000)
    t.deepEqual([longLivedPeer, blockSource, connectedPeer, newPeer].map(node.hasPeer), [true, true, true, false])
    t.regex(newPeer.findDrop(node).reason, /^address 50.1.0.1 is banned for \d+ s: invalid block$/)

    await restartNode(simulation, node)
    await simulation.run(2 * MINUTE)
    t.deepEqual([longLivedPeer, blockSource, newPeer].map(node.hasPeer), [true, true, false])
    t.deepEqual(
      node.describe().bans.map(({ peer, address }) => [peer, address]),
      [[maliciousPeer.id, '50.1.0.1']]
    )
  }))

test('a ban on loopback or a private network covers one id', async t =>
  simulate(1, async simulation => {
    for (const ip of ['127.0.0.1', '10.0.0.1']) {
      const node = await addPassiveNode(simulation, { ip })
      const maliciousPeer = await addPassiveNode(simulation, { ip, bootstrap: [node.address] })
      await simulation.until(() => node.hasPeer(maliciousPeer))
      node.report(maliciousPeer, INVALID_REPORT)
      const sameIpPeer = await addPassiveNode(simulation, { ip, bootstrap: [node.address] })
      await simulation.run(5000)
      t.deepEqual([node.hasPeer(maliciousPeer), node.hasPeer(sameIpPeer)], [false, true])
    }
  }))

test('a public peer cannot cause a dial of a private address through a relayed record, a host name or its own record', async t =>
  simulate(1, async simulation => {
    const lists = [
      ...PRIVATE_ADDRESSES.map(address => [address]),
      ['/ip4/10.0.0.5/tcp/80', '/ip4/77.0.0.1/tcp/80'],
      ['/dns/outside.test/tcp/80']
    ]
    const records = await repeatAsync(lists.length, async index => forgeRecord(simulation, lists[index]))
    const addressSource = await addMockAddressSource(simulation, () => records, { ip: '60.0.0.1' })
    const node = await addNode(simulation, {
      names: { ...names, 'seed.test': [addressSource.ip] },
      bootstrap: [`/dns4/seed.test/tcp/${addressSource.port}`]
    })
    const mockPeer = await addPassiveNode(simulation, {
      bootstrap: [node.address],
      components: createAddressComponents(PRIVATE_ADDRESSES)
    })
    await simulation.until(() => node.hasPeer(mockPeer))
    mockPeer.crash()
    await simulation.run(2 * MINUTE)
    t.deepEqual([...new Set(node.getDialledHosts())].toSorted(), ['60.0.0.1', '77.0.0.1', '77.1.0.1'])
  }))

test('private addresses in the peer store are dialled only if the application added them', async t =>
  simulate(1, async simulation => {
    const events = new TypedEventEmitter()
    const node = await addNode(simulation, { components: { events } })
    const [remotePeer, configuredPeer] = await repeatAsync(2, async () => addPassiveNode(simulation))
    const emitPeerUpdate = ({ peerId: id }, address) => {
      events.safeDispatchEvent('peer:update', {
        detail: { peer: { id, protocols: [], addresses: [{ multiaddr: multiaddr(address) }] } }
      })
    }
    events.safeDispatchEvent('connection:open', {
      detail: { remotePeer: remotePeer.peerId, remoteAddr: multiaddr(remotePeer.address) }
    })
    emitPeerUpdate(remotePeer, '/ip4/10.0.0.5/tcp/80')
    emitPeerUpdate(configuredPeer, '/ip4/10.0.0.6/tcp/80')
    await simulation.run(MINUTE)
    t.deepEqual([...new Set(node.getDialledHosts())], ['10.0.0.6'])
  }))

for (const [location, ip, expectedHosts] of [
  ['a public', undefined, ['77.0.0.1']],
  ['a local', '10.0.0.1', ['10.0.0.5', '77.0.0.1']]
]) {
  test(`of the nodes that ${location} DHT server lists, only ${expectedHosts.join(' and ')} are dialled`, async t =>
    simulate(1, async simulation => {
      const events = new TypedEventEmitter()
      const node = await addNode(simulation, { components: { events } })
      const [server, privatePeer, publicPeer] = await repeatAsync(3, async index =>
        addPassiveNode(simulation, index === 0 ? { ip } : {})
      )
      const emitPeerUpdate = ({ peerId: id }, address, protocols = []) => {
        events.safeDispatchEvent('peer:update', {
          detail: { peer: { id, protocols, addresses: [{ multiaddr: multiaddr(address) }] } }
        })
      }
      events.safeDispatchEvent('connection:open', {
        detail: { remotePeer: server.peerId, remoteAddr: multiaddr(server.address) }
      })
      emitPeerUpdate(server, server.address, ['/ipfs/kad/1.0.0'])
      emitPeerUpdate(privatePeer, '/ip4/10.0.0.5/tcp/80')
      emitPeerUpdate(publicPeer, '/ip4/77.0.0.1/tcp/80')
      await simulation.run(MINUTE)
      t.deepEqual([...new Set(node.getDialledHosts())].toSorted(), expectedHosts)
    }))
}

test('private addresses that a local peer relays are dialled only for signers that are local too', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation, { ip: '10.0.0.1' })
    await addPassiveNode(simulation, {
      bootstrap: [bootstrapNode.address],
      components: createAddressComponents(['/ip4/77.0.0.1/tcp/80', '/ip4/10.0.0.5/tcp/80'])
    })
    const localPeer = await addPassiveNode(simulation, { ip: '10.0.0.2', bootstrap: [bootstrapNode.address] })
    const node = await addNode(simulation, {
      ip: '10.0.0.3',
      names: { bootstrap: [bootstrapNode.ip] },
      bootstrap: [`/dns4/bootstrap/tcp/${bootstrapNode.port}`]
    })
    await simulation.run(MINUTE)
    t.true(node.hasPeer(localPeer))
    t.deepEqual([...new Set(node.getDialledHosts())].toSorted(), ['10.0.0.1', '10.0.0.2', '77.0.0.1'])
  }))

test("an address flood fills only its source's bucket, and honest nodes are still dialled", async t =>
  simulate(1, async simulation => {
    let forgedCount = 0
    const forgeRecords = async () =>
      repeatAsync(32, async () =>
        forgeRecord(simulation, [`/ip4/${70 + (++forgedCount >> 8)}.${forgedCount & 255}.0.1/tcp/1`])
      )
    const maliciousPeers = await repeatAsync(2, async index =>
      addMockAddressSource(simulation, forgeRecords, { ip: `60.0.0.${index + 1}` })
    )
    const bootstrapNode = await addBootstrapNode(simulation)
    const storage = createMemoryStorage()
    const node = await addNode(simulation, {
      storage,
      bootstrap: [bootstrapNode, ...maliciousPeers].map(({ address }) => address)
    })
    await simulation.run(20_000)
    const honestPeers = await repeatAsync(4, async () =>
      addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] })
    )
    await simulation.until(() => honestPeers.every(node.hasPeer), 2 * MINUTE)
    t.true(forgedCount > 300)
    t.true(
      JSON.parse(storage.bytes).addresses.filter(({ tier }) => tier === 'hearsay').length <= 64 + honestPeers.length
    )

    bootstrapNode.crash()
    await restartNode(simulation, node)
    await simulation.until(() => honestPeers.every(node.hasPeer), MINUTE)
  }))
