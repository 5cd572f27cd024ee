import { Buffer } from 'node:buffer'
import { execFile } from 'node:child_process'
import { mkdtempDisposable, readdir, readFile, stat, writeFile } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { requestResponse, sha256 } from '@chainmesh/core'
import { chainmesh, createBootstrapNode, createNode, fetchGenesis, loadIdentity } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { relay } from '@chainmesh/relay'
import { connect, loopbackHost, makeBranch, makeGenesis, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import test from 'ava'

const createPorts = () => ({ chain: new MemoryChain(), mempool: new MemoryPool() })

async function stopOnTeardown(t, startPromise) {
  const instance = await startPromise
  t.teardown(async () => instance.stop())
  return instance
}

const startNode = async (t, init) => stopOnTeardown(t, createNode({ ...createPorts(), ...init }))
const waitForHeight = async (chain, height) => until(chain, 'head', () => chain.status().height === height)

async function createIdentityPath(t) {
  const directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-identity-'))
  t.teardown(directory.remove)
  return join(directory.path, 'data', 'identity.json')
}

test('nodes connect through a bootstrap node, sync, and relay a transaction from RPC', async t => {
  const { addresses: bootstrap } = await stopOnTeardown(t, createBootstrapNode())
  const sourceNode = await startNode(t, { bootstrap, rpc: {} })
  await sourceNode.chain.import(makeBranch(sourceNode.chain.network, 120))
  const syncingNode = await startNode(t, { bootstrap })
  await waitForHeight(syncingNode.chain, 120)

  const client = new RpcClient(sourceNode.rpcUrl)
  const { id } = await client.call('tx_send', { tx: 'c0ffee' })
  await until(syncingNode.mempool, 'added', () => syncingNode.mempool.size === 1)
  t.true(syncingNode.mempool.has(Buffer.from(id, 'hex')))
  t.true((await client.call('node_peers')).peers.some(peer => peer.id === syncingNode.peerId))
  t.is(syncingNode.rpcUrl, undefined)
})

test('a node and a default libp2p host exchange messages of every size', async t => {
  const createEchoService = () =>
    requestResponse({ name: 'echo', handler: request => request, maxRequestBytes: 4_000_000 })
  const node = await startNode(t, { services: { echo: createEchoService() } })
  const defaultHost = await stopOnTeardown(t, loopbackHost({ ...chainmesh(createPorts()), echo: createEchoService() }))
  await connect(defaultHost, node.host)
  for (const payloadBytes of [1, 1199, 8100, 8200, 70_000, 4_000_000]) {
    const body = Buffer.alloc(payloadBytes, `${payloadBytes}`)
    t.true(body.equals(await node.services.echo.request(defaultHost.peerId.toString(), body)))
  }
})

test('maxBlockBytes applies to both relay and sync', async t => {
  const maxBlockBytes = 18 * 1024 * 1024
  const [nodeA, nodeB] = await Promise.all([startNode(t, { maxBlockBytes }), startNode(t, { maxBlockBytes })])
  const [syncedBlock, relayedBlock] = makeBranch(nodeA.chain.network, 2, { blockBytes: 17 * 1024 * 1024 })
  await nodeA.chain.import([syncedBlock])
  await connect(nodeB.host, nodeA.host)
  await waitForHeight(nodeB.chain, 1)
  t.like(await nodeB.services.blockRelay.publish([relayedBlock]), [{ outcome: 'accepted' }])
  await waitForHeight(nodeA.chain, 2)
})

test('node_peers shows the agent and capabilities, and a failing checkForkId goes to onError', async t => {
  const nodeA = await startNode(t, { rpc: {} })
  const nodeB = await startNode(t, { nodeManager: { agent: 'test/1', capabilities: ['test/votes'] } })
  await connect(nodeA.host, nodeB.host)
  t.like(await new RpcClient(nodeA.rpcUrl).call('node_peers'), {
    peers: [{ agent: 'test/1', capabilities: ['test/votes'] }]
  })

  const { promise, resolve } = Promise.withResolvers()
  await startNode(t, { bootstrap: nodeA.addresses, nodeManager: { checkForkId: () => 1 }, onError: resolve })
  t.is((await promise).code, 'FORK_ID_FAILURE')
})

test('stopping delivers what was published just before', async t => {
  const [nodeA, nodeB] = await Promise.all([startNode(t), startNode(t)])
  await connect(nodeA.host, nodeB.host)
  await nodeA.services.txRelay.publish([Buffer.from('first')])
  await until(nodeB.mempool, 'added', () => nodeB.mempool.size === 1)
  await nodeA.services.txRelay.publish(Array.from({ length: 2000 }, (_, index) => Buffer.alloc(200, `${index} `)))
  await Promise.all([nodeA.stop(), nodeA.stop()])
  await until(nodeB.mempool, 'added', () => nodeB.mempool.size === 2001)
  t.is(nodeA.host.status, 'stopped')
})

test.serial('a node on loopback accepts many concurrent connections from one address', async t => {
  const node = await startNode(t)
  const hosts = await Promise.all(Array.from({ length: 15 }, async () => stopOnTeardown(t, loopbackHost({}))))
  await t.notThrowsAsync(Promise.all(hosts.map(async host => host.dial(node.host.getMultiaddrs()))))
})

test('the genesis is fetched knowing only its hash and a bootstrap address', async t => {
  const { addresses: bootstrap } = await stopOnTeardown(t, createBootstrapNode())
  const genesis = makeGenesis('fetched')
  await startNode(t, { chain: new MemoryChain({ genesis }), bootstrap })
  t.true(genesis.equals(await fetchGenesis({ network: sha256(genesis), bootstrap, hashOf: sha256 })))
  await t.throwsAsync(fetchGenesis({ network: sha256(genesis), bootstrap: [], hashOf: sha256 }), { code: 'BAD_OPTION' })
})

test('a genesis with another hash is rejected, and the fetch ends when it is aborted', async t => {
  const { chain, addresses: bootstrap } = await startNode(t)
  const abortController = new AbortController()
  const getWrongHash = () => {
    setImmediate(() => abortController.abort(new Error('fetch aborted')))
    return new Uint8Array(32)
  }
  await t.throwsAsync(
    fetchGenesis({ network: chain.network, bootstrap, hashOf: getWrongHash, signal: abortController.signal }),
    { message: 'fetch aborted' }
  )
})

test('a port in use, a bad address or a bad option fails with a code and one line', async t => {
  const runningNode = await startNode(t, { rpc: {} })
  const usedAddress = runningNode.addresses[0].replace(/\/p2p\/.*/, '')
  for (const [init, code, expectedText] of [
    [{ listen: ['/ip4/127.0.0.1/tcp/0', usedAddress] }, 'ADDRESS_IN_USE', usedAddress],
    [{ rpc: { port: Number(new URL(runningNode.rpcUrl).port) } }, 'ADDRESS_IN_USE', 'RPC'],
    [{ listen: ['127.0.0.1:4001'] }, 'BAD_MULTIADDR', '127.0.0.1:4001'],
    [{ listen: ['/ip4/127.0.0.1/udp/4001'] }, 'BAD_MULTIADDR', 'TCP'],
    [{ listen: ['/ip4/127.0.0.1/tcp/70000'] }, 'BAD_MULTIADDR', '70000'],
    [{ announce: ['/ip4/127.0.0.1\n/tcp/1'] }, 'BAD_MULTIADDR', 'announce'],
    [{ bootstrap: [''] }, 'BAD_MULTIADDR', 'bootstrap'],
    [{ bootstrap: usedAddress }, 'BAD_OPTION', 'array'],
    [{ rpc: { port: NaN } }, 'BAD_OPTION', 'port'],
    [{ mempool: undefined }, 'BAD_OPTION', 'mempool']
  ]) {
    await t.throwsAsync(startNode(t, init), {
      code,
      message: message => message.includes(expectedText) && !message.includes('\n')
    })
  }
})

test('the process stays alive during a stop that waits only on an unreferenced timer', async t => {
  const script = fileURLToPath(new URL('fixtures/stop-on-unref-timer.js', import.meta.url))
  t.is((await promisify(execFile)(process.execPath, [script])).stdout, 'stopped\n')
})

test('the process exits after a stop, and after a start that failed at any step', async t => {
  const script = fileURLToPath(new URL('fixtures/start-and-fail.js', import.meta.url))
  const { stdout } = await promisify(execFile)(process.execPath, [script], { timeout: 120_000 })
  t.deepEqual(JSON.parse(stdout), {
    failures: ['ADDRESS_IN_USE', 'ADDRESS_IN_USE', 'service start failed', 'rpcMethods failed'],
    listeners: []
  })
})

test('concurrent callers create one identity file, with mode 0o600', async t => {
  const path = await createIdentityPath(t)
  const keys = await Promise.all([1, 2, 3, 4].map(async () => loadIdentity(path)))
  t.true(keys.every(key => key.equals(keys[0])))
  t.deepEqual(await readdir(join(path, '..')), ['identity.json'])
  if (process.platform !== 'win32') t.is((await stat(path)).mode & 0o777, 0o600)

  await writeFile(path, `\uFEFF${(await readFile(path, 'utf8')).replace('\n', '\r\n')}`)
  const node = await stopOnTeardown(t, createBootstrapNode({ privateKey: await loadIdentity(path) }))
  t.is(node.peerId, keys[0].publicKey.toString())
})

test('a corrupt or newer identity file is rejected, kept, and not quoted', async t => {
  const path = await createIdentityPath(t)
  await loadIdentity(path)
  const { privateKey } = JSON.parse(await readFile(path, 'utf8'))
  for (const [content, expectedText] of [
    ['', 'corrupt'],
    [JSON.stringify({ version: 1, privateKey: `${privateKey}x` }), 'corrupt'],
    [JSON.stringify({ version: 2, privateKey }), 'version 2']
  ]) {
    await writeFile(path, content)
    const { message } = await t.throwsAsync(loadIdentity(path), { code: 'BAD_IDENTITY' })
    t.true(message.includes(expectedText) && !message.includes(privateKey.slice(8, 24)))
    t.is(await readFile(path, 'utf8'), content)
  }
})

test('a ban survives a restart in the peers file, which has mode 0o600', async t => {
  const peersFile = join(await createIdentityPath(t), '..', 'peers.json')
  const firstNode = await startNode(t, { peersFile })
  firstNode.services.nodeManager.ban('someone', 'invalid block')
  await firstNode.stop()
  t.deepEqual([await readdir(join(peersFile, '..')), (await stat(peersFile)).mode & 0o777], [['peers.json'], 0o600])
  t.like((await startNode(t, { peersFile })).services.nodeManager.describe().bans, [
    { peer: 'someone', reason: 'invalid block' }
  ])
  await t.throwsAsync(createBootstrapNode({ peersFile }), {
    code: 'BAD_PEERS_FILE',
    message: /stored network is \w+, expected none/
  })
})

test('the error for an invalid port names the member', async t => {
  const createPortsWith = (chain, mempool) => ({
    chain: Object.assign(new MemoryChain(), chain),
    mempool: Object.assign(new MemoryPool(), mempool)
  })
  await t.throwsAsync(createNode(createPortsWith({ read: undefined })), {
    code: 'BAD_OPTION',
    message: /chain .* "read"/
  })
  await t.throwsAsync(createNode(createPortsWith({ verifyManifest: true })), {
    code: 'BAD_OPTION',
    message: /chain.verifyManifest must be a function/
  })
  await t.throwsAsync(createNode(createPortsWith({ status: () => ({ weight: 0 }) })), {
    code: 'BAD_OPTION',
    message: /bigint/
  })
  await t.throwsAsync(createNode(createPortsWith({}, { id: () => 'text' })), {
    code: 'BAD_OPTION',
    message: /mempool\.id/
  })
})

test('a corrupt peers file is renamed with a warning, and one of a newer version is rejected', async t => {
  const peersFile = join(await createIdentityPath(t), '..', '..', 'peers.json')
  for (const text of ['', '\0\0\0\0', '{"version":1}', '{"version":1,"bans":[],"bans":[]}']) {
    await writeFile(peersFile, text)
    const warnings = []
    await (await startNode(t, { peersFile, onWarning: ({ code }) => warnings.push(code) })).stop()
    t.deepEqual([warnings, await readFile(`${peersFile}.damaged`, 'utf8')], [['PEERS_FILE_DAMAGED'], text])
  }
  await writeFile(peersFile, '{"version":2}')
  await t.throwsAsync(startNode(t, { peersFile }), { code: 'BAD_PEERS_FILE', message: /version 2/ })
})

test("an exception from a relay's validate goes to onError", async t => {
  const { promise: reportedError, resolve } = Promise.withResolvers()
  const validate = () => {
    throw new Error('injected failure')
  }
  const node = await startNode(t, { services: { votes: relay({ name: 'votes', validate }) }, onError: resolve })
  await t.throwsAsync(node.services.votes.publish([Buffer.from('vote')]), { code: 'PORT_FAILURE' })
  t.regex((await reportedError).message, /injected failure/)
})
