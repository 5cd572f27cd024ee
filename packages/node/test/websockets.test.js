import { execFileSync, spawnSync } from 'node:child_process'
import { X509Certificate } from 'node:crypto'
import { once } from 'node:events'
import { copyFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { connect as connectTcp, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { connect as connectTls, setDefaultCACertificates } from 'node:tls'
import { chainmesh, createBootstrapNode, createNode } from '@chainmesh/node'
import { makeBranch, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { noise } from '@libp2p/noise'
import { tcp } from '@libp2p/tcp'
import { webSockets } from '@libp2p/websockets'
import { yamux } from '@libp2p/yamux'
import test from 'ava'
import { createLibp2p } from 'libp2p'

const [TCP, WEB_SOCKET, SECURE_WEB_SOCKET] = ['', '/ws', '/tls/ws'].map(suffix => `/ip4/127.0.0.1/tcp/0${suffix}`)
const testWithOpenssl = spawnSync('openssl', ['version']).status === 0 ? test : test.skip

const createPorts = () => ({ chain: new MemoryChain(), mempool: new MemoryPool() })
const getPort = address => Number(/\/tcp\/(\d+)/.exec(address)[1])

async function startNode(t, init) {
  const node = await createNode({ ...createPorts(), ...init })
  t.teardown(node.stop)
  return node
}

async function waitForPeers({ services: { nodeManager } }, peerCount) {
  await until(nodeManager, 'join', () => nodeManager.list().length >= peerCount)
  return nodeManager.describe().peers
}

/** A host that dials only WebSockets, as a page does. */
async function startWebSocketHost(t, bootstrap) {
  const services = chainmesh({ ...createPorts(), bootstrap })
  const host = await createLibp2p({
    transports: [webSockets()],
    connectionEncrypters: [noise()],
    streamMuxers: [yamux()],
    services
  })
  t.teardown(async () => host.stop())
  return host
}

/** Returns the address of a proxy to `address` that adds `headerLine` to each request. */
async function startProxy(t, address, headerLine) {
  const server = createServer(client => {
    client.once('data', request => {
      const upstream = connectTcp(getPort(address), '127.0.0.1')
      upstream.write(String(request).replace('\r\n', `\r\n${headerLine}\r\n`))
      for (const [source, target] of [
        [client, upstream],
        [upstream, client]
      ])
        source.on('error', () => target.destroy()).pipe(target)
    })
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => void server.close())
  return `/ip4/127.0.0.1/tcp/${server.address().port}/ws`
}

function createCertificate(t) {
  const directory = mkdtempSync(join(tmpdir(), 'chainmesh-tls-'))
  t.teardown(() => rmSync(directory, { recursive: true }))
  const [certFile, keyFile] = ['cert.pem', 'key.pem'].map(name => join(directory, name))
  const options =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1'
  execFileSync('openssl', [...options.split(' '), '-out', certFile, '-keyout', keyFile], { stdio: 'ignore' })
  return { certFile, keyFile }
}

test('a node syncs from a WebSocket address that a bootstrap node passed on', async t => {
  const bootstrapNode = await createBootstrapNode({ listen: [TCP, WEB_SOCKET, WEB_SOCKET], rpc: {} })
  t.teardown(bootstrapNode.stop)
  const [bootstrap, chain] = [[bootstrapNode.addresses[0]], new MemoryChain()]
  await chain.import(makeBranch(chain.network, 20, { blockBytes: 200_000 }))
  await startNode(t, { chain, bootstrap, listen: [WEB_SOCKET] })
  const node = await startNode(t, { bootstrap, listen: [] })
  await until(node.chain, 'head', () => node.chain.status().height === 20)
  t.regex((await waitForPeers(node, 1))[0].address, /\/ws\b/)
})

testWithOpenssl('TLS uses the given files, and a renewal replaces them unless it is invalid', async t => {
  const [tls, renewedTls] = [createCertificate(t), createCertificate(t)]
  setDefaultCACertificates([tls, renewedTls].map(({ certFile }) => readFileSync(certFile, 'utf8')))
  writeFileSync(tls.certFile, `\uFEFF${readFileSync(tls.certFile, 'utf8').replaceAll('\n', '\r\n')}`)
  const warning = Promise.withResolvers()
  const node = await startNode(t, { listen: [SECURE_WEB_SOCKET], tls, onWarning: warning.resolve })
  const readSerialNumber = async () => {
    const socket = connectTls(getPort(node.addresses[0]), '127.0.0.1')
    await once(socket, 'secureConnect')
    const { serialNumber } = socket.getPeerCertificate()
    socket.destroy()
    return serialNumber
  }
  t.regex((await waitForPeers(await startNode(t, { bootstrap: node.addresses }), 1))[0].address, /\/tls\/ws\b/)
  const firstSerialNumber = await readSerialNumber()

  copyFileSync(renewedTls.certFile, tls.certFile)
  t.regex((await warning.promise).message, /mismatch.*previous certificate stays/)
  t.is(await readSerialNumber(), firstSerialNumber)
  await t.throwsAsync(startNode(t, { listen: [SECURE_WEB_SOCKET], tls }), { code: 'BAD_CERTIFICATE' })
  copyFileSync(renewedTls.keyFile, tls.keyFile)
  // A renewal has no event.
  while ((await readSerialNumber()) === firstSerialNumber) await sleep(100)
  t.is(await readSerialNumber(), new X509Certificate(readFileSync(renewedTls.certFile)).serialNumber)
})

test('invalid WebSocket and libp2p options fail the start, and name the cause', async t => {
  const tls = { certFile: 'missing.pem', keyFile: 'missing.key' }
  for (const [init, code, message] of [
    [{ listen: [SECURE_WEB_SOCKET] }, 'BAD_OPTION', /needs a certificate/],
    [{ listen: [WEB_SOCKET], tls }, 'BAD_OPTION', /needs a listen address/],
    [{ listen: [SECURE_WEB_SOCKET], tls }, 'BAD_CERTIFICATE', /missing\.pem.*ENOENT/],
    [{ listen: [SECURE_WEB_SOCKET], tls: { cert: 'text' } }, 'BAD_OPTION', /certFile and keyFile/],
    [{ bootstrap: ['wss://127.0.0.1'] }, 'BAD_MULTIADDR', /tcp\/443\/tls\/ws/],
    [{ libp2p: { services: {} } }, 'BAD_OPTION', /use the option services/],
    [{ listen: (await startNode(t, { listen: [WEB_SOCKET] })).listening }, 'ADDRESS_IN_USE', /already in use/]
  ])
    await t.throwsAsync(startNode(t, init), { code, message })
})

test("libp2p's options are passed on, and a transport of the caller's replaces the node's", async t => {
  const listener = await startNode(t, { listen: [TCP, WEB_SOCKET] })
  const dialledAddresses = []
  const createTransport = components => {
    const transport = tcp()(components)
    const dial = transport.dial.bind(transport)
    return Object.assign(transport, {
      dial: async (address, options) => dial(address, options).finally(() => dialledAddresses.push(address))
    })
  }
  await waitForPeers(
    await startNode(t, { bootstrap: [listener.addresses[0]], libp2p: { transports: [createTransport] } }),
    1
  )
  t.deepEqual(dialledAddresses.map(String), [listener.addresses[0]])
  const libp2p = { connectionGater: { denyDialMultiaddr: () => true } }
  const gatedNode = await startNode(t, { bootstrap: listener.addresses, libp2p })
  t.regex((await once(gatedNode.services.nodeManager, 'unreachable'))[0].reason, /gater/)
})

test("a proxy's client is limited and banned by its own address, which it cannot choose", async t => {
  const node = await startNode(t, { listen: [WEB_SOCKET] })
  const dialThroughProxy = async forwardedFor =>
    startWebSocketHost(t, [await startProxy(t, node.addresses[0], `X-Forwarded-For: ${forwardedFor}`)])
  await dialThroughProxy('198.51.100.1, 203.0.113.7:5000, 10.0.0.1')
  const [{ id, address }] = await waitForPeers(node, 1)
  t.regex(address, /^\/ip4\/203\.0\.113\.7\//)
  node.services.nodeManager.ban(id, 'a test')
  const rejection = once(node.services.nodeManager, 'turnedAway')
  await dialThroughProxy('203.0.113.7')
  t.like((await rejection)[0], { code: 'BANNED' })
  await dialThroughProxy('not an address')
  t.regex((await waitForPeers(node, 1))[0].address, /^\/ip4\/127\.0\.0\.1\//)
})

test('a WebSocket message above 1 MiB closes the connection before it is buffered', async t => {
  const node = await startNode(t, { listen: [WEB_SOCKET] })
  const socket = connectTcp(getPort(node.addresses[0]), '127.0.0.1')
  t.teardown(() => void socket.destroy())
  const headers = [
    'Upgrade: websocket',
    'Connection: upgrade',
    'Sec-WebSocket-Version: 13',
    `Sec-WebSocket-Key: ${'A'.repeat(22)}==`
  ]
  socket.write(`GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n${headers.join('\r\n')}\r\n\r\n`)
  await once(socket, 'data')
  // An empty ping gets a pong. Then comes the header of a binary frame of 1 MiB and a byte, which gets the close code 1009.
  socket.write(Buffer.from('898000000000', 'hex'))
  t.is((await once(socket, 'data'))[0].toString('hex'), '8a00')
  socket.write(Buffer.from('82ff000000000010000100000000', 'hex'))
  t.is((await once(socket, 'data'))[0].toString('hex'), '880203f1')
})
