import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import {
  addBootstrapNode,
  addNode,
  addPassiveNode,
  createAddressComponents,
  MINUTE,
  repeatAsync,
  restartNode
} from './simulated.js'
import { addNetwork, measureHealingMs, pollUntil } from './topologies.js'

test('two halves that each have enough peers reunite after a partition', async t =>
  simulate(1, async simulation => {
    const options = { nodeCount: 10, init: { minPeers: 1 }, partitionMs: MINUTE, producerCount: 2 }
    t.true((await measureHealingMs(simulation, options)) <= 5 * MINUTE)
  }))

test('probes in a stable network cause no join, leave, drop or open connection on either side', async t =>
  simulate(1, async simulation => {
    const { nodes } = await addNetwork(simulation, 6, index => ({ minPeers: index < 3 ? 0 : 1 }))
    const events = []
    for (const { services } of nodes)
      for (const name of ['join', 'leave', 'turnedAway', 'unreachable'])
        services.nodeManager.on(name, () => events.push(name))
    const initialDialCount = simulation.dials.length
    await simulation.run(5 * MINUTE)
    t.true(simulation.dials.length - initialDialCount >= 9)
    t.deepEqual([events, nodes.flatMap(node => node.describe().drops)], [[], []])
    const hasNoIdleConnection = node => node.connections.length === node.countPeers() + 1
    t.true((await pollUntil(simulation, () => nodes.every(hasNoIdleConnection), 20_000)) < Infinity)
  }))

for (const [description, listenerCount, init] of [
  ['from a node that holds several', 2, { maxPeers: 8, minPeers: 2, outboundPeers: 1 }],
  ['that is reserved for outbound peers, if none can be dialled', 1, { maxPeers: 10, minPeers: 5 }]
]) {
  test(`a node with no peers gets a slot ${description}`, async t =>
    simulate(1, async simulation => {
      const { nodes } = await addNetwork(simulation, listenerCount + 10, index => ({
        ...init,
        listens: index < listenerCount
      }))
      await simulation.run(MINUTE)
      t.deepEqual(nodes.filter(node => node.countPeers() === 0).length, 0)
    }))
}

for (const [description, clockOffsetMs] of [
  ['the right time', 0],
  ['a clock that was a year ahead', 365 * 24 * 60 * MINUTE]
]) {
  test(`a node that restarts at a new address, after running with ${description}, is found again`, async t =>
    simulate(1, async simulation => {
      const bootstrapNode = await addBootstrapNode(simulation)
      const bootstrap = [bootstrapNode.address]
      const addresses = []
      const movingNode = await addPassiveNode(simulation, {
        clockOffsetMs,
        bootstrap,
        components: createAddressComponents(addresses)
      })
      addresses.push(movingNode.address)
      await simulation.run(1000)
      const node = await addNode(simulation, { bootstrap })
      await simulation.until(() => node.hasPeer(movingNode))
      Object.assign(movingNode, {
        ip: '77.0.0.1',
        address: movingNode.address.replace(movingNode.ip, '77.0.0.1'),
        clockOffsetMs: 0
      })
      addresses[0] = movingNode.address
      await restartNode(simulation, movingNode)
      await simulation.until(() => node.getDialledHosts().includes('77.0.0.1'), 2 * MINUTE)
      await simulation.until(() => node.hasPeer(movingNode), 2000)
      t.regex(node.describe().peers[0].address, /77\.0\.0\.1/)
    }))
}

test('every host of a bootstrap name is dialled', async t =>
  simulate(1, async simulation => {
    const hosts = await repeatAsync(5, async () => addPassiveNode(simulation))
    hosts[4].port = hosts[3].port
    const records = {
      '_dnsaddr.seed.test': [hosts[0].address, '/unknown-protocol/1', '/dnsaddr/nested.test', '/dnsaddr/missing.test'],
      '_dnsaddr.nested.test': [hosts[1].address, hosts[2].address, '/dnsaddr/seed.test']
    }
    const dns = { query: async name => ({ Answer: records[name].map(address => ({ data: `"dnsaddr=${address}"` })) }) }
    const node = await addPassiveNode(simulation, {
      components: { dns },
      names: { 'hosts.test': [hosts[3].ip, hosts[4].ip] },
      bootstrap: ['/dnsaddr/seed.test', `/dns4/hosts.test/tcp/${hosts[3].port}`]
    })
    await simulation.run(5000)
    t.deepEqual(hosts.map(node.hasPeer), [true, true, true, true, true])
  }))

test('a record with an address of an unknown protocol is accepted and shared, and its other address is dialled', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const getAddresses = () => {
      const [address] = createAddressComponents([newerNode.address]).addressManager.getAddresses()
      // 0x3fff is an unassigned protocol code.
      const bytes = Uint8Array.of(...address.bytes.subarray(0, 8), 0xff, 0x7f)
      const tcpAddress = address.decapsulateCode(421)
      const unknownAddress = { bytes, getComponents: () => tcpAddress.getComponents(), toString: () => 'unknown' }
      return [unknownAddress, address]
    }
    const newerNode = await addPassiveNode(simulation, {
      bootstrap: [bootstrapNode.address],
      components: { addressManager: { getAddresses } }
    })
    await simulation.run(2000)
    const node = await addNode(simulation, { bootstrap: [bootstrapNode.address] })
    await simulation.run(5000)
    t.deepEqual([bootstrapNode.hasPeer(newerNode), node.hasPeer(newerNode)], [true, true])
  }))
