import { simulate } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { getOrigin } from '../dist/address-origin.js'
import { isVerifiablyPublic, resolveHostnames } from '../dist/discovery/dns.js'
import { getConnectionOrigin } from '../dist/host/connection-origin.js'
import {
  addBootstrapNode,
  addMockAddressSource,
  addNode,
  addPassiveNode,
  createAddressComponents,
  forgeRecord,
  MINUTE,
  repeatAsync
} from './simulated.js'

const PAGE_INIT = {
  listens: false,
  components: {
    transportManager: { dialTransportForMultiaddr: address => (String(address).endsWith('/ws') ? {} : undefined) }
  }
}

test('among 100 nodes with only TCP, a page is at once offered the one with a WebSocket address', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const bootstrap = [bootstrapNode.address]
    // Its WebSocket address comes after more than a record's limit of others.
    const addresses = [
      ...Array.from({ length: 9 }, (_, port) => `/ip4/77.0.0.1/tcp/${port + 1}`),
      '/ip4/77.0.0.1/tcp/80/ws'
    ]
    await addPassiveNode(simulation, { bootstrap, components: createAddressComponents(addresses) })
    await repeatAsync(100, async () => addPassiveNode(simulation, { bootstrap }))
    await simulation.run(2000)
    const pages = await repeatAsync(8, async () => addNode(simulation, { ...PAGE_INIT, bootstrap }))
    await simulation.run(1200)
    for (const page of pages) t.deepEqual([...new Set(page.getDialledHosts())], [bootstrapNode.ip, '77.0.0.1'])
  }))

test('a page dials no TCP address that an older node offers it', async t =>
  simulate(1, async simulation => {
    const addresses = ['/ip4/77.0.0.1/tcp/1', '/ip4/78.0.0.1/tcp/1/ws', '/dns4/outside.test/tcp/443/tls/ws']
    const records = await Promise.all(addresses.map(async address => forgeRecord(simulation, [address])))
    const source = await addMockAddressSource(simulation, () => records)
    const names = { 'outside.test': ['79.0.0.1'] }
    const page = await addNode(simulation, { ...PAGE_INIT, names, bootstrap: [source.address] })
    await simulation.run(MINUTE)
    t.deepEqual(new Set(page.getDialledHosts()), new Set([source.ip, '78.0.0.1', 'outside.test']))
  }))

test("a public peer's WebSocket name cannot lead to a private address", async t => {
  const names = { 'public.test': ['77.0.0.1'], 'mixed.test': ['77.0.0.1', '10.0.0.5'] }
  const resolveAddress = async (address, allowsPrivate = false) =>
    resolveHostnames([multiaddr(address)], async name => names[name], allowsPrivate).then(String, ({ code }) => code)
  t.is(await resolveAddress('/dns4/public.test/tcp/443/wss'), '/dns4/public.test/tcp/443/wss')
  t.is(await resolveAddress('/dns4/mixed.test/tcp/443/tls/ws'), 'BAD_MULTIADDR')
  t.is(await resolveAddress('/dns4/mixed.test/tcp/80/ws'), '/ip4/77.0.0.1/tcp/80/ws')
  t.is(await resolveAddress('/dns4/mixed.test/tcp/80/ws', true), '/dns4/mixed.test/tcp/80/ws')
  t.is(await resolveAddress('/ip4/77.0.0.1/tcp/443/tls/sni/mixed.test/ws'), 'BAD_MULTIADDR')
  for (const address of ['/dns4/a.b.Public.test./tcp/443/wss', '/ip4/77.0.0.1/tcp/443/tls/sni/a.public.test/ws'])
    t.is(getOrigin(multiaddr(address)).subnet, 'public.test')
  const misleadingAddresses = [
    '/ip4/77.0.0.1/tcp/443/tls/sni/localhost/ws',
    '/dns4/127.0.0.1#.public.test/tcp/443/wss',
    '/dns4/10.0.0.5/tcp/80/ws',
    '/ip4/77.0.0.1/udp/80/ws'
  ]
  t.deepEqual(
    misleadingAddresses.filter(address => isVerifiablyPublic(multiaddr(address))),
    []
  )
})

test('a WebSocket from loopback is not local on a host that announces a public one', t => {
  const isLocal = (announcedAddress, remoteAddress) =>
    getConnectionOrigin(
      { remoteAddr: multiaddr(remoteAddress), direction: 'inbound' },
      createAddressComponents([announcedAddress])
    ).isLocal
  t.false(isLocal('/dns4/public.test/tcp/443/tls/ws', '/ip4/127.0.0.1/tcp/1/ws'))
  t.true(isLocal('/dns4/public.test/tcp/443/tls/ws', '/ip4/127.0.0.1/tcp/1'))
  t.true(isLocal('/dns4/localhost/tcp/443/tls/ws', '/ip4/127.0.0.1/tcp/1/ws'))
})
