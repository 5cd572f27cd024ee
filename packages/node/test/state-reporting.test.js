import { toHex } from '@chainmesh/core'
import { chainmesh, createBootstrapNode, createNode, createStartupServer, fetchGenesis } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { connect, linkBlock, loopbackHost, makeBranch, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { identify } from '@libp2p/identify'
import test from 'ava'
import { createSkewedClock } from '../../../test/support/skewed-clock.js'

const createPorts = () => ({ chain: new MemoryChain(), mempool: new MemoryPool() })

async function startNode(t, init) {
  const node = await createNode({ ...createPorts(), ...init })
  t.teardown(node.stop)
  return node
}

async function fetchJson({ rpcUrl }, path, token) {
  const response = await fetch(rpcUrl + path, { headers: token && { authorization: `Bearer ${token}` } })
  return { status: response.status, ...(await response.json()) }
}

async function fetchMetrics({ rpcUrl }, token) {
  const text = await (await fetch(`${rpcUrl}/metrics`, { headers: { authorization: `Bearer ${token}` } })).text()
  return Object.fromEntries(text.matchAll(/^(\w.*) (\S+)$/gm).map(([, name, value]) => [name, Number(value)]))
}

test('node_status, /ready and the metrics report a stalled chain, and its recovery', async t => {
  const clock = createSkewedClock()
  const [node, peer] = await Promise.all([
    startNode(t, { rpc: {}, blockIntervalMs: 1000, nodeManager: { clock } }),
    startNode(t, { nodeManager: { clock } })
  ])
  t.deepEqual(await fetchJson(node, '/ready'), { status: 200, ready: true })
  await connect(node.host, peer.host)
  await until(node.services.nodeState, 'change', () => node.status().state === 'in-sync')

  // A jump far past the next evaluation would count as a pause of the process.
  clock.elapsedOffsetMs = 11_000 - node.services.nodeState.get().headAgeMs
  const { state, reason, since } = node.services.nodeState.get()
  t.is(state, 'stalled')
  t.like(await new RpcClient(node.rpcUrl).call('node_status'), {
    state,
    stateSince: since,
    syncing: false,
    warnings: []
  })
  t.regex(reason, /stopped/)
  t.like(await fetchJson(node, '/ready'), { status: 503, ready: false, reason: 'stalled', state })
  const metrics = await fetchMetrics(node)
  t.like(metrics, { 'chainmesh_state{state="stalled"}': 1, 'chainmesh_state{state="in-sync"}': 0 })
  t.true(metrics.chainmesh_head_age_seconds >= 11)

  await node.chain.import(makeBranch(node.chain.network, 1))
  t.deepEqual(await fetchJson(node, '/ready'), { status: 200, ready: true })
})

test('node_status and the metrics report a wrong clock, and bans', async t => {
  const clock = createSkewedClock()
  const [node, peer] = await Promise.all([startNode(t, { rpc: {}, nodeManager: { clock } }), startNode(t)])
  await node.services.nodeManager.addPeer(peer.addresses[0])
  clock.wallOffsetMs = -60_000
  t.like(node.status(), { warnings: [{ code: 'CLOCK_BEHIND' }] })
  t.true(node.status().clockOffsetMs < -50_000)
  const metrics = await fetchMetrics(node)
  t.is(metrics['chainmesh_warning{code="CLOCK_BEHIND"}'], 1)
  t.true(metrics.chainmesh_clock_offset_seconds < -50)

  node.services.nodeManager.ban(peer.peerId, 'test')
  t.like(await fetchMetrics(node), { chainmesh_bans: 1, 'chainmesh_warning{code="CLOCK_BEHIND"}': 0 })
})

test('a startup server reports the wait for the genesis, and becomes the server of the node', async t => {
  const bootstrapNode = await createBootstrapNode()
  t.teardown(bootstrapNode.stop)
  const { network } = new MemoryChain()
  const token = 'sesame'
  const startupServer = await createStartupServer({ network, rpc: { token } })
  t.teardown(startupServer.stop)
  const searchStarted = Promise.withResolvers()
  const genesisPromise = fetchGenesis({
    network,
    bootstrap: bootstrapNode.addresses,
    hashOf: block => linkBlock(block).hash,
    startupServer,
    onStart: searchStarted.resolve
  })
  const nodeManager = await searchStarted.promise

  const client = new RpcClient(startupServer.rpcUrl, { token })
  const status = await client.call('node_status')
  t.like(status, { state: 'starting', syncing: true, network: toHex(network) })
  t.regex(status.stateReason, /waiting for a peer that has the genesis/)
  t.like(await fetchJson(startupServer, '/ready'), { status: 503, reason: 'starting', state: 'starting' })
  t.deepEqual(await fetchJson(startupServer, '/health'), { status: 200, healthy: true })
  t.like(await fetchMetrics(startupServer, token), { 'chainmesh_state{state="starting"}': 1 })
  for (const path of ['/status.json', '/metrics']) t.is((await fetchJson(startupServer, path)).status, 401)
  await t.throwsAsync(client.call('tx_send', { tx: '01' }), { code: 'STARTING', message: /genesis/ })

  await nodeManager.addPeer((await startNode(t)).addresses[0])
  await genesisPromise
  t.regex((await client.call('node_status')).stateReason, /opening the chain/)
  await t.throwsAsync(startNode(t, { startupServer, rpc: {} }), { code: 'BAD_OPTION' })
  const node = await startNode(t, { startupServer })
  t.is(node.rpcUrl, startupServer.rpcUrl)
  t.like(await client.call('tx_send', { tx: '01' }), { outcome: 'accepted' })
  t.like(await fetchMetrics(node, token), { chainmesh_mempool_transactions: 1 })
  t.is((await fetchJson(node, '/metrics')).status, 401)
  await node.stop()
  await t.throwsAsync(client.call('node_status'), { code: 'RPC_UNREACHABLE' })
})

test('a bootstrap node serves metrics and probes only if it has the rpc option', async t => {
  const [defaultNode, bootstrapNode] = await Promise.all([
    createBootstrapNode(),
    createBootstrapNode({ rpc: { token: 'sesame' } })
  ])
  t.teardown(async () => Promise.all([defaultNode.stop(), bootstrapNode.stop()]))
  t.is(defaultNode.rpcUrl, undefined)
  t.deepEqual(await fetchJson(bootstrapNode, '/ready'), { status: 200, ready: true })
  t.deepEqual(await fetchJson(bootstrapNode, '/health'), { status: 200, healthy: true })
  t.is((await fetchJson(bootstrapNode, '/metrics')).status, 401)

  const { nodeManager } = bootstrapNode.services
  await startNode(t, { bootstrap: bootstrapNode.addresses })
  await until(nodeManager, 'join', () => nodeManager.list().length === 1)
  t.like(await fetchMetrics(bootstrapNode, 'sesame'), { 'chainmesh_peers{direction="inbound"}': 1, chainmesh_bans: 0 })
})

test("with identify: false, a host keeps the application's identify in either order, and syncs", async t => {
  const ownServices = { identify: identify({ protocolPrefix: 'application' }) }
  const [firstPorts, secondPorts] = [createPorts(), createPorts()]
  const hosts = await Promise.all([
    loopbackHost({ ...ownServices, ...chainmesh({ ...firstPorts, identify: false }) }),
    loopbackHost({ ...chainmesh({ ...secondPorts, identify: false }), ...ownServices })
  ])
  t.teardown(async () => Promise.all(hosts.map(async host => host.stop())))
  for (const host of hosts) {
    t.deepEqual(
      host.getProtocols().filter(protocol => protocol.includes('/id/')),
      ['/application/id/1.0.0']
    )
  }
  await firstPorts.chain.import(makeBranch(firstPorts.chain.network, 3))
  await connect(...hosts)
  await until(secondPorts.chain, 'head', () => secondPorts.chain.status().height === 3)
  t.throws(() => chainmesh({ ...createPorts(), ...ownServices }), { code: 'BAD_OPTION', message: /pass false/ })
})
