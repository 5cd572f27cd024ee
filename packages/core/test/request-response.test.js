import { once } from 'node:events'
import { ChainmeshError, Channel, parseHex, protocolViolation, requestResponse } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { Request, Response } from '../dist/pb/exchange.js'

const PROTOCOL = '/chainmesh/query/1.0.0'
const HELLO = Buffer.from('hello')

/** Starts a host that records its reports about peers. Without `init`, it does not run the service. */
async function startNode(t, init) {
  const query = init && {
    query: requestResponse({ name: 'query', handler: request => request, timeoutMs: 120_000, ...init })
  }
  const host = await loopbackHost({ nodeManager: nodeManager({ chain: new MemoryChain(), minPeers: 0 }), ...query })
  t.teardown(async () => host.stop())
  const manager = host.services.nodeManager
  const report = manager.report.bind(manager)
  const reports = []
  const firstErrorReason = Promise.withResolvers()
  manager.report = (peer, entry) => {
    reports.push(entry)
    if (entry.type === 'error') firstErrorReason.resolve(entry.reason)
    report(peer, entry)
  }
  // The other reports change only the weight, and can never get the peer replaced.
  const getPenalties = () =>
    reports.map(({ type }) => type).filter(type => ['timeout', 'error', 'invalid'].includes(type))
  return {
    host,
    manager,
    id: host.peerId.toString(),
    reports,
    getPenalties,
    firstErrorReason: firstErrorReason.promise
  }
}

async function startPair(t, serverInit, clientInit = {}) {
  const [server, client] = await Promise.all([startNode(t, serverInit), startNode(t, clientInit)])
  await connect(client.host, server.host)
  return {
    server,
    client,
    sendRequest: async (body, options) => client.host.services.query.request(server.id, body, options),
    getPenalties: () => [...server.getPenalties(), ...client.getPenalties()]
  }
}

/** Creates a handler that echoes `HELLO`, and blocks on any other request until it is cancelled. */
function createStallingHandler() {
  const handlerCalled = Promise.withResolvers()
  const handler = async (request, { signal }) => {
    if (!HELLO.equals(request)) {
      const abortPromise = once(signal, 'abort')
      handlerCalled.resolve({ abortPromise })
      await abortPromise
    }
    return request
  }
  return { handler, handlerCalled: handlerCalled.promise }
}

test.serial('requests are pipelined, and responses are matched in any order', async t => {
  const resolvers = []
  const { sendRequest, getPenalties } = await startPair(t, {
    async handler(request) {
      await new Promise(resolve => {
        if (resolvers.unshift(resolve) === 8) resolvers.forEach(resolveHandler => resolveHandler())
      })
      return [request, Buffer.from('!')]
    }
  })
  const words = [...'abcdefgh']
  t.deepEqual(
    (await Promise.all(words.map(async word => sendRequest(Buffer.from(word))))).map(String),
    words.map(word => `${word}!`)
  )
  t.deepEqual(getPenalties(), [])
})

test.serial(
  'a backlog is served within the concurrency limit, and queueing time is excluded from the speed reports',
  async t => {
    let [activeCount, peakCount] = [0, 0]
    const allBusy = Promise.withResolvers()
    const { sendRequest, client } = await startPair(t, {
      concurrency: 3,
      async handler(request) {
        peakCount = Math.max(peakCount, ++activeCount)
        if (activeCount === 3) allBusy.resolve()
        await allBusy.promise
        await new Promise(setImmediate)
        activeCount--
        return request
      }
    })
    const bodies = Array.from({ length: 200 }, (_, index) => Buffer.alloc(20_000, index))
    const startedAt = client.manager.clock.now()
    const responses = await Promise.all(bodies.map(async body => sendRequest(body)))
    const deliveryReports = client.reports.filter(({ type, bytes }) => type === 'delivered' && bytes === 20_000)
    t.true(responses.every((response, index) => bodies[index].equals(response)))
    t.is(peakCount, 3)
    t.is(deliveryReports.length, 200)
    t.true(deliveryReports.reduce((sum, { elapsedMs }) => sum + elapsedMs, 0) <= client.manager.clock.now() - startedAt)
  }
)

test.serial('a timeout is reported and cancels the handler, and the late response is ignored', async t => {
  const { handler, handlerCalled } = createStallingHandler()
  const { sendRequest, client, server } = await startPair(t, { handler })
  await t.throwsAsync(sendRequest(Buffer.from('slow'), { timeoutMs: 1 }), { code: 'TIMEOUT' })
  await (
    await handlerCalled
  ).abortPromise
  t.is(String(await sendRequest(HELLO)), 'hello')
  t.deepEqual([client.getPenalties(), server.getPenalties()], [['timeout'], []])
})

test.serial('cancelling a long backlog aborts its handlers without a penalty', async t => {
  const { handler, handlerCalled } = createStallingHandler()
  const { sendRequest, getPenalties } = await startPair(t, { handler })
  const reason = new ChainmeshError('TIMEOUT', "the caller's own deadline")
  const controllers = Array.from({ length: 1000 }, () => new AbortController())
  const rejections = controllers.map(async ({ signal }) =>
    t.throwsAsync(sendRequest(Buffer.from('slow'), { signal }), { is: reason })
  )
  await handlerCalled
  for (const controller of controllers) controller.abort(reason)
  await Promise.all(rejections)
  t.is(String(await sendRequest(HELLO)), 'hello')
  t.deepEqual(getPenalties(), [])
})

test.serial('handlers are aborted when the client disconnects, even if the queue is full', async t => {
  const { handler, handlerCalled } = createStallingHandler()
  const { server, client } = await startPair(t, { handler, maxRequestBytes: 2 * 1024 * 1024, concurrency: 1 }, null)
  const channel = new Channel(await client.manager.openStream(server.id, PROTOCOL), { maxMessageBytes: 100 })
  // Request 2 fills the queue. Request 4 needs so much credit that request 2 has been read once it is sent.
  for (const id of [1, 2, 3])
    await channel.write(Request.encode({ id, body: Buffer.alloc(id === 2 ? 2 * 1024 * 1024 : 1) }))
  await channel.write(Request.encode({ id: 4, body: Buffer.alloc(1024 * 1024) }))
  await client.host.stop()
  await (
    await handlerCalled
  ).abortPromise
  t.deepEqual(server.getPenalties(), [])
})

test.serial('a request fails when its peer leaves, and later ones are refused', async t => {
  const { handler, handlerCalled } = createStallingHandler()
  const { sendRequest, server, client } = await startPair(t, { handler })
  const rejection = t.throwsAsync(sendRequest(Buffer.from('slow')))
  await handlerCalled
  await Promise.all([once(client.manager, 'leave'), server.host.stop(), rejection])
  await t.throwsAsync(sendRequest(HELLO), { code: 'NOT_CONNECTED' })
  t.deepEqual(client.getPenalties(), [])
})

test.serial('a restarted peer can be sent a request from its join event', async t =>
  simulate(1, async simulation => {
    const addHost = async bootstrap =>
      simulation.addHost({
        services: environment => ({
          nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), minPeers: 0, bootstrap }),
          query: requestResponse({ name: 'query', handler: request => request })
        })
      })
    const client = await addHost([])
    const responses = []
    client.services.nodeManager.on('join', ({ id }) => {
      client.services.query.request(id, HELLO).then(
        body => responses.push(Buffer.from(body).toString()),
        error => responses.push(error.code)
      )
    })
    const server = await addHost([client.address])
    await simulation.until(() => responses.length === 1)
    server.crash({ silently: true })
    await server.start()
    await simulation.until(() => responses.length === 2)
    t.deepEqual(responses, ['hello', 'hello'])
  })
)

test.serial('a peer above its rate limit gets BUSY without a penalty, also after it reconnects', async t => {
  const { sendRequest, getPenalties, server, client } = await startPair(t, { maxRequestsPerSecond: 0.001 })
  await sendRequest(HELLO)
  await t.throwsAsync(sendRequest(HELLO), { code: 'BUSY' })
  await Promise.all([
    once(server.manager, 'leave'),
    once(client.manager, 'leave'),
    client.host.hangUp(server.host.peerId)
  ])
  await connect(client.host, server.host)
  await t.throwsAsync(sendRequest(HELLO), { code: 'BUSY' })
  t.deepEqual(getPenalties(), [])
})

test.serial('a handler can respond with UNSUPPORTED, without a penalty for either side', async t => {
  const handler = request => {
    if (!HELLO.equals(request)) throw new ChainmeshError('UNSUPPORTED', 'unknown request kind')
    return request
  }
  const { sendRequest, getPenalties } = await startPair(t, { handler })
  await t.throwsAsync(sendRequest(Buffer.from('newer')), { code: 'UNSUPPORTED' })
  t.is(String(await sendRequest(HELLO)), 'hello')
  t.deepEqual(getPenalties(), [])
})

for (const status of [4, 1000, -1]) {
  test.serial(`the unknown response status ${status} fails the request without a penalty`, async t => {
    const { sendRequest, getPenalties, server } = await startPair(t, null)
    await server.host.handle(PROTOCOL, async stream => {
      const channel = new Channel(stream, { maxMessageBytes: 100 })
      await channel.write(Response.encode({ id: Request.decode(await channel.read()).id, status }))
    })
    await t.throwsAsync(sendRequest(HELLO), { code: 'REMOTE_FAILURE' })
    t.deepEqual(getPenalties(), [])
  })
}

test('unknown fields of every wire type are skipped', t => {
  const unknownFields = parseHex(
    '78 ffffffffffffffffff01  79 0102030405060708  7a 02 0801  7b 0801 7c  7d 01020304',
    'fields'
  )
  const { id, body } = Request.decode(
    Buffer.concat([unknownFields, Request.encode({ id: 7, body: HELLO }), unknownFields])
  )
  t.deepEqual([id, String(body)], [7, 'hello'])
})

test.serial('a handler failure causes no penalty, and reveals no detail to the client', async t => {
  const responses = [
    () => {
      throw new Error('a secret')
    },
    () => 'text',
    () => ['text'],
    () => Buffer.alloc(101),
    () => Buffer.alloc(100)
  ]
  const { sendRequest, getPenalties } = await startPair(
    t,
    { maxResponseBytes: 100, handler: ([index]) => responses[index]() },
    { maxResponseBytes: 100 }
  )
  for (const index of [0, 1, 2, 3])
    await t.throwsAsync(sendRequest(Uint8Array.of(index)), {
      code: 'REMOTE_FAILURE',
      message: "the peer's request handler failed"
    })
  t.is((await sendRequest(Uint8Array.of(4))).length, 100)
  t.deepEqual(getPenalties(), [])
})

test.serial('invalid arguments are rejected by name, without a penalty', async t => {
  const { sendRequest, getPenalties } = await startPair(t, null, { maxRequestBytes: 5 })
  await t.throwsAsync(sendRequest([HELLO, HELLO]), { code: 'TOO_LARGE', message: /maxRequestBytes/ })
  await t.throwsAsync(sendRequest('hello'), { code: 'BAD_PARAMS' })
  await t.throwsAsync(sendRequest(HELLO, { timeoutMs: NaN }), { code: 'BAD_OPTION' })
  await t.throwsAsync(sendRequest(HELLO), { code: 'UNSUPPORTED_PROTOCOL' })
  t.throws(() => requestResponse({ name: 'query', handler: () => HELLO, concurrency: 0 }), {
    code: 'BAD_OPTION',
    message: /concurrency/
  })
  t.deepEqual(getPenalties(), [])
})

test.serial('a handler can penalise the client, which can send again on a new channel', async t => {
  const { sendRequest, server, client } = await startPair(t, {
    handler: request => {
      if (request.length === 0) throw protocolViolation('empty request')
      return request
    }
  })
  await t.throwsAsync(sendRequest(Buffer.alloc(0)))
  t.is(await server.firstErrorReason, 'query: empty request')
  t.is(String(await sendRequest(HELLO)), 'hello')
  t.deepEqual([server.getPenalties(), client.getPenalties()], [['error'], []])
})

for (const [description, messages, reason] of [
  ['does not decode', [Uint8Array.of(0x1a, 0x7f)], /undecodable request/],
  ['is over the limit', [Request.encode({ id: 1, body: Buffer.alloc(200) })], /over the limit/],
  ['reuses an id', [Request.encode({ id: 1 }), Request.encode({ id: 1 })], /still in use/]
]) {
  test.serial(`a request that ${description} penalises the client`, async t => {
    const { server, client } = await startPair(
      t,
      { handler: createStallingHandler().handler, maxRequestBytes: 100 },
      null
    )
    const channel = new Channel(await client.manager.openStream(server.id, PROTOCOL), { maxMessageBytes: 100 })
    for (const message of messages) await channel.write(message)
    t.regex(await server.firstErrorReason, reason)
  })
}

for (const [description, encodeResponse, reason] of [
  ['does not decode', () => Uint8Array.of(0x1a, 0x7f), /undecodable response/],
  ['is over the limit', id => Response.encode({ id, body: Buffer.alloc(200) }), /over the limit/],
  ['matches no request', id => Response.encode({ id: id + 1 }), /no request/]
]) {
  test.serial(`a response that ${description} penalises the server`, async t => {
    const { sendRequest, server, client } = await startPair(t, null, { maxResponseBytes: 100 })
    await server.host.handle(PROTOCOL, async stream => {
      const channel = new Channel(stream, { maxMessageBytes: 100 })
      await channel.write(encodeResponse(Request.decode(await channel.read()).id))
    })
    await t.throwsAsync(sendRequest(HELLO), { code: 'PROTOCOL_VIOLATION' })
    t.regex(await client.firstErrorReason, reason)
    t.deepEqual(client.getPenalties(), ['error'])
  })
}

test.serial('a peer that responds without reading cannot grow the send queue', async t => {
  const { sendRequest, server } = await startPair(t, null, { timeoutMs: 60_000 })
  const streamOpened = Promise.withResolvers()
  await server.host.handle(PROTOCOL, stream => {
    streamOpened.resolve(new Channel(stream, { maxMessageBytes: 2000, maxWindowBytes: 1 }))
  })
  await t.throwsAsync(
    async () => {
      for (let id = 1; id < 2000; id++) {
        await Promise.all([
          sendRequest(Buffer.alloc(1000)),
          streamOpened.promise.then(async channel => channel.write(Response.encode({ id })))
        ])
      }
    },
    { code: 'BUSY' }
  )
})
