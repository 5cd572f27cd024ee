import { request } from 'node:http'
import { text } from 'node:stream/consumers'
import { setTimeout } from 'node:timers/promises'
import { setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { toHex } from '@chainmesh/core'
import { chainmesh, createNode } from '@chainmesh/node'
import { connect, loopbackHost, makeBranch, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { prometheusMetrics } from '@libp2p/prometheus-metrics'
import test from 'ava'
import { Counter, register, Registry } from 'prom-client'

const PUBLIC_PATHS = ['/', '/page/main.js', '/page/style.css', '/health', '/ready']
const PRIVATE_PATHS = ['/status.json', '/metrics']

const createPorts = () => ({ chain: new MemoryChain(), mempool: new MemoryPool() })

async function startNode(t, init = {}) {
  const node = await createNode({ ...createPorts(), rpc: {}, ...init })
  t.teardown(node.stop)
  return node
}

function startRequest(node, path, options) {
  const { promise, resolve, reject } = Promise.withResolvers()
  const httpRequest = request(node.rpcUrl + path, options, resolve).on('error', reject)
  return {
    httpRequest,
    responsePromise: promise.then(async response => ({ status: response.statusCode, body: await text(response) }))
  }
}

async function fetchPath(node, path, headers) {
  const { httpRequest, responsePromise } = startRequest(node, path, { headers })
  httpRequest.end()
  return responsePromise
}

function parseMetrics(metrics) {
  return Object.fromEntries(
    Array.from(metrics.matchAll(/^(\w.*) (\S+)$/gm), ([, name, value]) => [name, Number(value)])
  )
}

const scrapeMetrics = async node => parseMetrics((await fetchPath(node, '/metrics')).body)

test('nodes in one process report separate metrics, and do not modify the global registry', async t => {
  const applicationCounter = new Counter({ name: 'application_total', help: 'An application metric' })
  const outbox = { start() {}, stop() {}, counts: { queued: 4 } }
  const [nodeA, nodeB, isolatedNode] = await Promise.all([
    startNode(t, { outbox, zmq: { bind: 'tcp://127.0.0.1:0' } }),
    startNode(t),
    startNode(t, { listen: ['/ip4/127.0.0.1/tcp/0', '/ip4/127.0.0.1/tcp/0'] })
  ])
  await nodeA.chain.import(makeBranch(nodeA.chain.network, 3))
  await connect(nodeB.host, nodeA.host)
  await until(nodeB.chain, 'head', () => nodeB.chain.status().height === 3)
  await nodeA.services.txRelay.publish([Uint8Array.of(1), Uint8Array.of(2)])
  await until(nodeB.mempool, 'added', () => nodeB.mempool.size === 2)

  for (let round = 0; round < 2; round++) {
    t.like(await scrapeMetrics(nodeA), {
      chainmesh_head_height: 3,
      chainmesh_mempool_transactions: 2,
      'chainmesh_peers{direction="inbound"}': 1,
      'chainmesh_relay_forwarded_total{kind="tx"}': 2,
      'chainmesh_queue_entries{status="queued"}': 4,
      'chainmesh_zmq_notifications_total{outcome="dropped"}': 0,
      libp2p_noise_xxhandshake_successes_total: 1
    })
  }
  const metricsOfB = await scrapeMetrics(nodeB)
  t.like(metricsOfB, { 'chainmesh_peers{direction="inbound"}': 0, 'chainmesh_peers{direction="outbound"}': 1 })
  t.true(metricsOfB['libp2p_data_transfer_bytes_total{protocol="global received"}'] > 0)
  t.true(metricsOfB.process_cpu_seconds_total > 0)
  t.like(await scrapeMetrics(isolatedNode), { chainmesh_head_height: 0, libp2p_noise_xxhandshake_successes_total: 0 })
  t.deepEqual(register.getMetricsAsArray(), [applicationCounter])
})

test('a stopped node that was scraped can be collected', async t => {
  setFlagsFromString('--expose-gc')
  const collectGarbage = runInNewContext('gc')
  const chain = await (async () => {
    const node = await createNode({ ...createPorts(), rpc: {} })
    await fetchPath(node, '/metrics', { connection: 'close' })
    await node.stop()
    return new WeakRef(node.chain)
  })()
  // A timer retains a stopped host for about a second, and no event signals its expiry.
  for (let attempt = 0; attempt < 100 && chain.deref() !== undefined; attempt++) {
    await setTimeout(200)
    collectGarbage()
  }
  t.is(chain.deref(), undefined)
})

test('a custom host gets the metrics through its metrics component', async t => {
  const registry = new Registry()
  const { chain, mempool } = createPorts()
  const metrics = prometheusMetrics({ registry, collectDefaultMetrics: false, preserveExistingMetrics: true })
  const host = await loopbackHost(chainmesh({ chain, mempool }), { metrics })
  t.teardown(async () => host.stop())
  await chain.import(makeBranch(chain.network, 2))
  t.like(parseMetrics(await registry.metrics()), { chainmesh_head_height: 2, chainmesh_syncing: 0 })
})

test('a node is ready once it has its peers and is not syncing, and healthy while its chain can be read', async t => {
  const errors = []
  const [node, peer] = await Promise.all([
    startNode(t, { rpc: { minReadyPeers: 1 }, onError: error => errors.push(error.message) }),
    startNode(t)
  ])
  const assertUnready = async (reason, state) => {
    const { status, body } = await fetchPath(node, '/ready')
    t.deepEqual([status, JSON.parse(body)], [503, { ready: false, reason, state }])
  }
  await assertUnready('too few peers', 'no-peers')
  t.deepEqual(await fetchPath(node, '/health'), { status: 200, body: '{"healthy":true}' })

  const resumeImports = Promise.withResolvers()
  const importBlocks = node.chain.import.bind(node.chain)
  node.chain.import = async blocks => resumeImports.promise.then(async () => importBlocks(blocks))
  await peer.chain.import(makeBranch(peer.chain.network, 200))
  await connect(node.host, peer.host)
  const { blockSync } = node.services
  await until(blockSync, 'syncing', () => blockSync.syncing)
  await assertUnready('syncing', 'syncing')
  resumeImports.resolve()
  await until(blockSync, 'synced', () => !blockSync.syncing)
  t.deepEqual(await fetchPath(node, '/ready'), { status: 200, body: '{"ready":true}' })

  await node.host.stop()
  node.chain.status = () => {
    throw new Error('secret')
  }
  const { status, body } = await fetchPath(node, '/health')
  t.is(status, 500)
  t.false(body.includes('secret'))
  t.deepEqual(errors, ['secret'])
})

test('recent blocks follow a reorganisation, and include those from before the start', async t => {
  const chain = new MemoryChain()
  await chain.import(makeBranch(chain.network, 1))
  const node = await startNode(t, { chain })
  const fork = chain.status().hash
  await chain.import(makeBranch(fork, 2))
  await chain.import(makeBranch(fork, 3, { name: 'other' }))
  const { blocks } = JSON.parse((await fetchPath(node, '/status.json')).body)
  t.deepEqual(
    blocks.map(({ hash, at }) => [hash, at !== undefined]),
    [4, 3, 2, 1, 0].map(height => [toHex(chain.hashAt(height)), height > 1])
  )
})

test('every route rejects a foreign Host or Origin, unless the name is allowed', async t => {
  const node = await startNode(t, { rpc: { allowedHosts: [' Node.Example'] } })
  for (const path of [...PUBLIC_PATHS, ...PRIVATE_PATHS, '/nothing']) {
    for (const headers of [{ host: 'page.example' }, { origin: 'http://page.example' }, { origin: 'null' }]) {
      t.is((await fetchPath(node, path, headers)).status, 403, path)
    }
    t.is(
      (await fetchPath(node, path, { host: 'node.example', origin: 'https://node.example' })).status,
      path === '/nothing' ? 404 : 200,
      path
    )
  }
  await t.throwsAsync(startNode(t, { rpc: { allowedHosts: ['http://node.example'] } }), { code: 'BAD_OPTION' })
})

test("with a token, only the page's files and the probes are public, and not to a foreign Host", async t => {
  const node = await startNode(t, { rpc: { token: 'sesame' } })
  const authorization = 'Bearer sesame'
  for (const path of PUBLIC_PATHS) {
    t.is((await fetchPath(node, path)).status, 200, path)
    t.is((await fetchPath(node, path, { host: 'page.example' })).status, 403, path)
  }
  for (const path of PRIVATE_PATHS) {
    t.is((await fetchPath(node, path)).status, 401, path)
    t.is((await fetchPath(node, path, { authorization })).status, 200, path)
    t.is((await fetchPath(node, path, { authorization, origin: 'http://page.example' })).status, 403, path)
  }
})

test('a body is bounded with or without a stated length, and unfinished ones count against the budget', async t => {
  const node = await startNode(t, { rpc: { maxBodyBytes: 1000 } })
  const startUpload = bytes => {
    const upload = startRequest(node, '/', { method: 'POST' })
    upload.httpRequest.write('{"jsonrpc":"2.0","id":1,"method":"node_status"}'.padEnd(bytes))
    return upload
  }
  const finishUploads = async uploads =>
    Promise.all(
      uploads.map(async ({ httpRequest, responsePromise }) => {
        httpRequest.end()
        return (await responsePromise).status
      })
    )
  t.deepEqual(await finishUploads([startUpload(1000), startUpload(1001)]), [200, 413])

  const unfinishedUploads = Array.from({ length: 5 }, () => startUpload(1000))
  t.is((await Promise.race(unfinishedUploads.map(({ responsePromise }) => responsePromise))).status, 503)
  t.deepEqual((await finishUploads(unfinishedUploads)).sort(), [200, 200, 200, 200, 503])
  t.deepEqual(await finishUploads(Array.from({ length: 4 }, () => startUpload(1000))), [200, 200, 200, 200])
})
