import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { connect, createServer } from 'node:net'
import { buffer } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { SharedLink, startProxy } from '@chainmesh/testkit'
import test from 'ava'

const echoSocket = socket => socket.pipe(socket)

async function startProxiedServer(t, serveSocket, shape) {
  const server = createServer({ allowHalfOpen: true }, socket => serveSocket(socket.on('error', () => {}))).listen(
    0,
    '127.0.0.1'
  )
  await once(server, 'listening')
  const proxy = await startProxy({ target: server.address().port, ...shape })
  t.teardown(async () => {
    await proxy.close()
    server.close()
  })
  return { proxy, dialProxy: () => connect(proxy.port, '127.0.0.1').on('error', () => {}) }
}

const waitForClose = async socket => new Promise(resolve => socket.resume().on('close', resolve))

// Load can only make these slower, so only the lower bounds are asserted.
test('bytes arrive complete and counted, no earlier than the delay and the shared rate allow', async t => {
  const { proxy, dialProxy } = await startProxiedServer(t, echoSocket, { delayMs: 50, down: { bytesPerSecond: 2e6 } })
  const sentPayloads = [randomBytes(300_000), randomBytes(300_000)]
  const startedAt = performance.now()
  const receivedPayloads = await Promise.all(sentPayloads.map(async bytes => buffer(dialProxy().end(bytes))))
  t.true(performance.now() - startedAt >= 2 * 50 + 300)
  t.deepEqual(receivedPayloads, sentPayloads)
  t.deepEqual(proxy.bytes, { up: 600_000, down: 600_000 })
})

for (const linkName of ['diallerLink', 'targetLink']) {
  test(`proxies with one ${linkName} share its rate`, async t => {
    const shape = { [linkName]: new SharedLink(2e6) }
    const servers = await Promise.all([1, 2, 3].map(async () => startProxiedServer(t, echoSocket, shape)))
    const sentPayloads = servers.map(() => randomBytes(200_000))
    const startedAt = performance.now()
    const receivedPayloads = await Promise.all(
      servers.map(async ({ dialProxy }, index) => buffer(dialProxy().end(sentPayloads[index])))
    )
    t.true(performance.now() - startedAt >= 300)
    t.deepEqual(receivedPayloads, sentPayloads)
  })
}

test('a receiver that does not read applies backpressure, and then receives everything', async t => {
  const CHUNK_COUNT = 128
  const chunk = Buffer.alloc(1024 * 1024)
  let writtenCount = 0
  const { dialProxy } = await startProxiedServer(t, async socket => {
    for (; writtenCount < CHUNK_COUNT; writtenCount++) await new Promise(resolve => socket.write(chunk, resolve))
    socket.end()
  })
  const socket = dialProxy()
  await once(socket, 'readable')
  for (let previousCount = -1; previousCount !== writtenCount; await sleep(100)) previousCount = writtenCount
  t.true(writtenCount < CHUNK_COUNT / 2)

  let receivedBytes = 0
  for await (const { byteLength } of socket) receivedBytes += byteLength
  t.is(receivedBytes, CHUNK_COUNT * chunk.byteLength)
})

test('cut() closes connections, and freeze() only pauses them, until restore()', async t => {
  const { proxy, dialProxy } = await startProxiedServer(t, echoSocket)
  const openSocket = dialProxy()
  openSocket.write('a')
  await once(openSocket, 'data')
  proxy.cut()
  await Promise.all([waitForClose(openSocket), waitForClose(dialProxy())])

  proxy.freeze()
  const pendingResponse = buffer(dialProxy().end('bc'))
  await sleep(50)
  t.deepEqual(proxy.bytes, { up: 1, down: 1 })
  proxy.restore()
  t.is(String(await pendingResponse), 'bc')
})

test('a reset by the target closes the connection', async t => {
  const { dialProxy } = await startProxiedServer(t, socket => socket.resetAndDestroy(), { delayMs: 5 })
  t.is((await buffer(dialProxy())).byteLength, 0)
})

test('a target is a port or a multiaddr on loopback, whose peer id is kept', async t => {
  const { proxy } = await startProxiedServer(t, echoSocket)
  proxy.retarget(`/ip4/127.0.0.1/tcp/${proxy.targetPort}/p2p/someone`)
  t.is(proxy.address, `/ip4/127.0.0.1/tcp/${proxy.port}/p2p/someone`)
  for (const init of [{ target: 0 }, { target: 'somewhere' }, { delayMs: -1 }, { up: { bytesPerSecond: 0 } }]) {
    await t.throwsAsync(startProxy(init), { code: 'BAD_OPTION' })
  }
  t.throws(() => new SharedLink(0), { code: 'BAD_OPTION' })
})
