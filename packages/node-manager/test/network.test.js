import { once } from 'node:events'
import { mkdtempDisposable, readdir, writeFile } from 'node:fs/promises'
import { createServer, connect as connectSocket } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Channel, requestResponse, toHex } from '@chainmesh/core'
import { fileStorage, nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, makeBranch, makeGenesis, ManualClock, MemoryChain, until } from '@chainmesh/testkit'
import { generateKeyPair } from '@libp2p/crypto/keys'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { Addresses } from '../dist/pb/peers.js'
import { Status } from '../dist/pb/status.js'

const { network } = new MemoryChain()
const otherNetwork = new MemoryChain({ genesis: makeGenesis('other') }).network
const STATUS_PROTOCOL = '/chainmesh/status/1.0.0'

async function startHost(t, services, options) {
  const host = await loopbackHost(services, options)
  t.teardown(async () => host.stop())
  return Object.assign(host, { id: host.peerId.toString(), manager: host.services.nodeManager })
}

const startNode = async (t, init, options, services) =>
  startHost(t, { nodeManager: nodeManager(init), ...services }, options)
const startPassiveNode = async (t, init, ...otherArguments) =>
  startNode(t, { network, minPeers: 0, ...init }, ...otherArguments)
const waitForPeers = async ({ manager }, peerCount) => until(manager, 'join', () => manager.list().length >= peerCount)
const waitForEvent = async ({ manager }, event) => (await once(manager, event))[0]
const echoServices = { echo: requestResponse({ name: 'echo', handler: request => request, timeoutMs: 60_000 }) }
const createManualClock = () => new ManualClock({ realImmediates: true })

/**
 * Connects a host without a node manager, which opens a status channel and sends only what the test passes to
 * `sendMessage`.
 */
async function connectMockPeer(t, target, firstMessage = { hello: { network, run: 1 } }, options) {
  const peer = await startHost(t, {}, options)
  const connection = await peer.dial(target.getMultiaddrs())
  const channel = new Channel(await connection.newStream(STATUS_PROTOCOL), { maxMessageBytes: 1e6 })
  const sendMessage = async message => channel.write(message instanceof Uint8Array ? message : Status.encode(message))
  await sendMessage(firstMessage)
  return { id: peer.id, connection, sendMessage, read: async () => Status.decode(await channel.read()) }
}

test.serial("peers receive each other's heads, including the last of a throttled burst", async t => {
  const chain = new MemoryChain()
  const clock = createManualClock()
  const [nodeA, nodeB] = await Promise.all([startPassiveNode(t, { chain, clock }), startPassiveNode(t)])
  await connect(nodeA, nodeB)
  t.is(nodeA.manager.get(nodeB.id).head, undefined)
  t.is(nodeB.manager.get(nodeA.id).head.height, 0)

  const heights = []
  nodeB.manager.on('head', peer => heights.push(peer.head.height))
  const [firstBlock, ...otherBlocks] = makeBranch(network, 100)
  await Promise.all([waitForEvent(nodeB, 'head'), chain.import([firstBlock])])
  for (const block of otherBlocks) await chain.import([block]).then(async () => new Promise(setImmediate))
  clock.advance(50)
  await until(nodeB.manager, 'head', () => heights.includes(100))
  t.deepEqual(heights, [1, 100])
  t.like(nodeB.manager.describe().peers[0], {
    id: nodeA.id,
    direction: 'inbound',
    height: 100,
    head: toHex(chain.status().hash)
  })
})

test.serial('a node on another network is rejected, and both sides get the reason', async t => {
  const nodeA = await startPassiveNode(t)
  const nodeB = await startNode(t, { network: otherNetwork, bootstrap: nodeA.getMultiaddrs() })
  const [localDrop, remoteDrop] = await Promise.all([
    waitForEvent(nodeA, 'turnedAway'),
    waitForEvent(nodeB, 'turnedAway')
  ])
  t.like(localDrop, { peer: nodeB.id, by: 'us', code: 'OTHER_NETWORK' })
  t.like(remoteDrop, { peer: nodeA.id, by: 'them', code: 'OTHER_NETWORK', reason: localDrop.reason })
  t.true(remoteDrop.reason.includes(toHex(network)) && remoteDrop.reason.includes(toHex(otherNetwork)))
  t.deepEqual([nodeA.manager.list(), nodeB.manager.list()], [[], []])
  t.false(await nodeA.manager.admitted(nodeB.id))
  await t.throwsAsync(nodeA.manager.openStream(nodeB.id, '/any'), { code: 'NOT_CONNECTED' })
})

test.serial(
  'nodes started together on default hosts find their own network through a bootstrap node with one slot',
  async t => {
    const defaults = { connectionManager: {} }
    const bootstrapNode = await startNode(t, { maxPeers: 1 }, defaults)
    const bootstrap = [` ${bootstrapNode.getMultiaddrs()[0].decapsulateCode(421)}\r\n`]
    const startNodes = async (nodeCount, init) =>
      Promise.all(Array.from({ length: nodeCount }, async () => startNode(t, { bootstrap, ...init }, defaults)))
    for (const networkNodes of await Promise.all([
      startNodes(4, { network }),
      startNodes(2, { network: otherNetwork })
    ])) {
      await Promise.all(networkNodes.map(async node => waitForPeers(node, networkNodes.length - 1)))
      for (const { id, manager } of networkNodes) {
        t.deepEqual(
          manager
            .list()
            .map(peer => peer.id)
            .toSorted(),
          networkNodes
            .map(peer => peer.id)
            .filter(otherId => otherId !== id)
            .toSorted()
        )
        t.false(manager.describe().drops.some(({ code }) => code === 'OTHER_NETWORK'))
      }
    }
    t.true(bootstrapNode.manager.list().length <= 1)
  }
)

test.serial('a full node refers a new peer to its existing peers', async t => {
  const [fullNode, existingPeer] = await Promise.all([startPassiveNode(t, { maxPeers: 1 }), startPassiveNode(t)])
  await connect(existingPeer, fullNode)
  const newPeer = await startNode(t, { network, minPeers: 1, bootstrap: fullNode.getMultiaddrs() })
  const [drop, peer] = await Promise.all([waitForEvent(newPeer, 'turnedAway'), waitForEvent(newPeer, 'join')])
  t.like(drop, { code: 'FULL', by: 'them' })
  t.is(peer.id, existingPeer.id)
  t.is(fullNode.manager.list().length, 1)
})

test.serial('simultaneous dials emit one join, and the peer survives the loss of either connection', async t => {
  const [nodeA, nodeB] = await Promise.all([startPassiveNode(t), startPassiveNode(t)])
  await nodeB.handle('/probe', async stream => stream.close())
  const events = []
  for (const name of ['join', 'leave']) nodeA.manager.on(name, () => events.push(name))
  const [outboundConnection] = await Promise.all([
    nodeA.dial(nodeB.getMultiaddrs(), { force: true }),
    nodeB.dial(nodeA.getMultiaddrs(), { force: true })
  ])
  const hasStatus = connection => connection.streams.some(({ protocol }) => protocol === STATUS_PROTOCOL)
  while (nodeA.getConnections().filter(hasStatus).length < 2)
    await new Promise(resolve => {
      setTimeout(resolve, 5)
    })
  t.true(await nodeA.manager.admitted(nodeB.id))
  outboundConnection.abort(new Error('cut'))
  t.is((await nodeA.manager.openStream(nodeB.id, '/probe')).protocol, '/probe')
  t.deepEqual(events, ['join'])
})

test.serial(
  'a peer that restarts while its old connection is open leaves and joins, and serves requests immediately',
  async t => {
    const privateKey = await generateKeyPair('Ed25519')
    const nodeA = await startPassiveNode(t, { maxPeers: 1 }, {}, echoServices)
    await (await connectMockPeer(t, nodeA, undefined, { privateKey })).read()
    const events = []
    for (const name of ['join', 'leave', 'turnedAway']) nodeA.manager.on(name, () => events.push(name))
    const nodeB = await startPassiveNode(t, { bootstrap: nodeA.getMultiaddrs() }, { privateKey }, echoServices)
    await waitForPeers(nodeB, 1)
    t.is((await nodeB.services.echo.request(nodeA.id, Uint8Array.of(1)))[0], 1)
    t.is((await nodeA.services.echo.request(nodeB.id, Uint8Array.of(2)))[0], 2)
    t.deepEqual(events, ['leave', 'join'])
  }
)

test.serial(
  'if another service fails to start while the saved peers load, no listener leaks and the start can be retried',
  async t => {
    const chain = new MemoryChain()
    const failures = [new Error('start failed')]
    const createFailingService = () => ({
      async start() {
        if (failures.length > 0) throw failures.pop()
      },
      stop() {}
    })
    const nodeA = await startPassiveNode(
      t,
      {
        network: undefined,
        chain,
        storage: {
          async load() {
            await new Promise(setImmediate)
          },
          save() {}
        }
      },
      { start: false },
      { other: createFailingService }
    )
    await t.throwsAsync(nodeA.start(), { message: 'start failed' })
    await new Promise(setImmediate)
    t.is(chain.listenerCount('head'), 0)
    await nodeA.start()
    await connect(await startPassiveNode(t), nodeA)
    await waitForPeers(nodeA, 1)
  }
)

test.serial('a bootstrap address that is down is reported, and dialled until it is up', async t => {
  const nodeB = await startPassiveNode(t)
  let isUp = false
  const proxy = createServer(socket => {
    if (!isUp) return socket.destroy()
    const upstream = connectSocket(Number(nodeB.getMultiaddrs()[0].getComponents()[1].value), '127.0.0.1')
    for (const [from, to] of [
      [socket, upstream],
      [upstream, socket]
    ])
      from.on('error', () => to.destroy()).pipe(to)
  }).listen(0, '127.0.0.1')
  t.teardown(() => proxy.close())
  await once(proxy, 'listening')
  const address = `/ip4/127.0.0.1/tcp/${proxy.address().port}`
  const nodeA = await startPassiveNode(t, { bootstrap: [address] })
  t.is((await waitForEvent(nodeA, 'unreachable')).address, address)
  isUp = true
  t.is((await waitForEvent(nodeA, 'join')).id, nodeB.id)
})

test.serial(
  'peers in the peer store join, and are dialled again when lost; other hosts keep their connection',
  async t => {
    const [nodeA, nodeB, plainHost] = await Promise.all([
      startNode(t, { network }),
      startPassiveNode(t),
      startHost(t, {})
    ])
    const connection = await nodeA.dial(plainHost.getMultiaddrs())
    await Promise.all([
      waitForEvent(nodeA, 'join'),
      nodeA.peerStore.merge(nodeB.peerId, { multiaddrs: nodeB.getMultiaddrs() })
    ])
    await Promise.all([waitForEvent(nodeA, 'leave'), waitForEvent(nodeA, 'join'), nodeB.hangUp(nodeA.peerId)])
    t.deepEqual(
      nodeA.manager.list().map(({ id }) => id),
      [nodeB.id]
    )

    const nodeC = await startPassiveNode(t, { bootstrap: [...plainHost.getMultiaddrs(), ...nodeB.getMultiaddrs()] })
    await waitForPeers(nodeC, 1)
    const secondConnection = await nodeC.dial(plainHost.getMultiaddrs())
    t.false(await nodeC.manager.admitted(plainHost.id))
    t.deepEqual([connection.status, secondConnection.status], ['open', 'open'])
  }
)

test.serial('invalid data causes a temporary ban; timeouts and errors never do', async t => {
  const clock = createManualClock()
  const [nodeA, nodeB, nodeC] = await Promise.all([
    startPassiveNode(t, { clock, banMs: 5000 }),
    startPassiveNode(t),
    startPassiveNode(t)
  ])
  await Promise.all([connect(nodeB, nodeA), connect(nodeC, nodeA)])
  for (let index = 0; index < 100; index++)
    nodeA.manager.report(nodeB.id, { type: index % 2 ? 'error' : 'timeout', reason: 'slow' })
  t.is(nodeA.manager.pick().id, nodeC.id)
  t.is(nodeA.manager.pick({ filter: ({ id }) => id !== nodeC.id }).id, nodeB.id)

  const rejection = Promise.all([waitForEvent(nodeB, 'turnedAway'), once(nodeB, 'peer:disconnect')])
  nodeA.manager.report(nodeB.id, { type: 'invalid', reason: 'bad \u001b[2J block' })
  t.is(nodeA.manager.get(nodeB.id), undefined)
  t.like((await rejection)[0], { code: 'BANNED', reason: 'banned for 5 s: bad \uFFFD[2J block' })
  const [secondDrop] = await Promise.all([
    waitForEvent(nodeB, 'turnedAway'),
    once(nodeB, 'peer:disconnect'),
    nodeB.dial(nodeA.getMultiaddrs())
  ])
  t.is(secondDrop.code, 'BANNED')
  t.like(nodeA.manager.describe().bans[0], { peer: nodeB.id, until: clock.now() + 5000 })

  clock.advance(5000)
  await connect(nodeB, nodeA)
  const description = nodeA.manager.describe()
  t.deepEqual(JSON.parse(JSON.stringify(description)), description)
  t.deepEqual(description.bans, [])
  t.like(
    description.peers.find(({ id }) => id === nodeB.id),
    { timeouts: 50, errors: 50 }
  )
})

test.serial('a peer that sends no pong stays connected while it sends data, and times out afterwards', async t => {
  const clock = createManualClock()
  const nodeA = await startPassiveNode(t, { clock })
  const arrivals = new EventTarget()
  await nodeA.handle(nodeA.manager.protocol('bulk'), stream => {
    stream.addEventListener('message', () => arrivals.dispatchEvent(new Event('data')))
  })
  const peer = await connectMockPeer(t, nodeA)
  await peer.read()
  const bulkStream = await peer.connection.newStream(nodeA.manager.protocol('bulk'))
  for (let pingCount = 0; pingCount < 20; pingCount++) {
    await Promise.all([once(arrivals, 'data'), bulkStream.send(Uint8Array.of(1))])
    clock.advance(5000)
  }
  clock.advance(3_600_000)
  t.truthy(nodeA.manager.get(peer.id), 'a pause of the local process must not disconnect the peer')
  for (let pingCount = 0; pingCount < 12; pingCount++) clock.advance(5000)
  t.deepEqual(nodeA.manager.list(), [])
  t.like(nodeA.manager.describe().drops[0], { peer: peer.id, code: 'TIMEOUT', reason: 'no data received for 60 s' })
})

test.serial('a peer that violates the status protocol is dropped with the reason', async t => {
  const [nodeA, honestPeer] = await Promise.all([
    startPassiveNode(t, { clock: createManualClock() }),
    startPassiveNode(t)
  ])
  const { record } = await (await connectMockPeer(t, honestPeer)).read()
  const head = { height: 2n ** 60n, hash: network }
  for (const [messages, cause] of [
    [[Uint8Array.of(0xff)], /undecodable status/],
    [[{ head }], /height is \d+, above the limit/],
    [[{ record }], /Status.record is signed by \w+, expected \w+/],
    [[{ record: record.with(-1, record.at(-1) ^ 1) }], /invalid signature/],
    [Array.from({ length: 2001 }, () => ({})), /status message rate is above the limit/]
  ]) {
    const peer = await connectMockPeer(t, nodeA)
    await peer.read()
    await Promise.all([
      waitForEvent(nodeA, 'leave'),
      ...messages.map(async message => peer.sendMessage(message).catch(() => {}))
    ])
    t.like(nodeA.manager.describe().drops[0], { peer: peer.id, code: 'PROTOCOL_VIOLATION' })
    t.regex(nodeA.manager.describe().drops[0].reason, cause)
  }
})

/** Sends `requestCount` address requests, and returns the record count of each response. */
async function requestAddresses({ connection }, requestCount) {
  const recordCounts = []
  while (recordCounts.length < requestCount) {
    const channel = new Channel(await connection.newStream('/chainmesh/peers/1.0.0'), { maxMessageBytes: 1e6 })
    recordCounts.push(Addresses.decode(await channel.read()).records.length)
    await Promise.all([channel.close(), channel.read()])
  }
  return recordCounts
}

test.serial('address requests above the rate limit get empty responses', async t => {
  const [nodeA, nodeB] = await Promise.all([startPassiveNode(t, { clock: createManualClock() }), startPassiveNode(t)])
  await connect(nodeB, nodeA)
  const peer = await connectMockPeer(t, nodeA)
  await peer.read()
  t.deepEqual(await requestAddresses(peer, 10), [1, 1, 1, 1, 1, 1, 1, 1, 0, 0])
})

test.serial('reconnecting refills neither the address nor the status rate limit', async t => {
  const privateKey = await generateKeyPair('Ed25519')
  const [nodeA, nodeB] = await Promise.all([startPassiveNode(t, { clock: createManualClock() }), startPassiveNode(t)])
  await connect(nodeB, nodeA)
  const reconnectPeer = async () => {
    const peer = await connectMockPeer(t, nodeA, undefined, { privateKey })
    await peer.read()
    return peer
  }
  const firstPeer = await reconnectPeer()
  t.deepEqual(await requestAddresses(firstPeer, 8), [1, 1, 1, 1, 1, 1, 1, 1])
  for (let index = 0; index < 1500; index++) await firstPeer.sendMessage({})
  await firstPeer.sendMessage({ ping: 7 })
  while ((await firstPeer.read()).pong !== 7);
  await Promise.all([waitForEvent(nodeA, 'leave'), firstPeer.connection.close()])

  const secondPeer = await reconnectPeer()
  t.deepEqual(await requestAddresses(secondPeer, 1), [0])
  const messagesSent = Array.from({ length: 500 }, async () => secondPeer.sendMessage({}).catch(() => {}))
  await Promise.all([waitForEvent(nodeA, 'leave'), ...messagesSent])
  t.regex(nodeA.manager.describe().drops[0].reason, /status message rate is above the limit/)
})

test.serial('a ban is stored in wall time, and expires by it', async t => {
  const manualClock = createManualClock()
  let wallTime = 1_800_000_000_000
  const clock = { now: () => manualClock.now(), after: manualClock.after.bind(manualClock), wallTime: () => wallTime }
  const { manager } = await startPassiveNode(t, { clock })
  manager.ban('peer', 'test reason', 5000)
  t.like(manager.describe().bans, [{ at: wallTime, until: wallTime + 5000 }])
  wallTime += 5000
  t.deepEqual(manager.describe().bans, [])
})

test.serial('fileStorage deletes the temporary files of interrupted saves, and no other file', async t => {
  await using directory = await mkdtempDisposable(join(tmpdir(), 'chainmesh-'))
  const storage = fileStorage(join(directory.path, 'peers.json'))
  await storage.save(Uint8Array.of(1))
  for (const name of [`peers.json.${crypto.randomUUID()}.tmp`, 'peers.json.backup.tmp'])
    await writeFile(join(directory.path, name), '')
  t.deepEqual([...(await storage.load())], [1])
  t.deepEqual((await readdir(directory.path)).toSorted(), ['peers.json', 'peers.json.backup.tmp'])
})

test.serial('peers stay listed through beforeStop, and stopping leaves no timer or listener', async t => {
  const [chain, clock] = [new MemoryChain(), createManualClock()]
  let listedCount
  const createProbe = components => ({
    start() {},
    stop() {},
    beforeStop() {
      listedCount = components.nodeManager.list().length
    }
  })
  const [nodeA, nodeB] = await Promise.all([
    startNode(t, { chain, clock }, {}, { probe: createProbe }),
    startPassiveNode(t)
  ])
  nodeA.manager.on('join', () => {
    throw new Error('listener failure, which must not affect other listeners')
  })
  await connect(nodeA, nodeB)
  await Promise.all([waitForEvent(nodeA, 'leave'), waitForEvent(nodeB, 'leave'), nodeA.stop()])
  t.deepEqual([listedCount, clock.pending, chain.listenerCount('head')], [1, 0, 0])
})

test.serial('the error for an invalid option names it', t => {
  for (const [init, message] of [
    [{ bootstrap: ['localhost:4001'] }, /"localhost:4001" is not a multiaddr/],
    [{ bootstrap: [''] }, /is empty/],
    [{ bootstrap: ['/ip4/127.0.0.1/tcp/1/p2p/nobody'] }, /not a multiaddr/],
    [{ minPeers: 9, maxPeers: 3 }, /minPeers \(9\) is above maxPeers \(3\)/],
    [{ minPeers: -1 }, /minPeers/],
    [{ maxPeers: 0 }, /maxPeers/],
    [{ maxPeers: 4, outboundPeers: 5 }, /outboundPeers/],
    [{ trustedPeers: ['/ip4/127.0.0.1/tcp/1'] }, /trustedPeers entry .* ends in \/p2p/],
    [{ privatePeers: ['nobody'] }, /privatePeers entry "nobody" is neither/],
    [{ allowedPeers: 'everyone' }, /allowedPeers must be an array/],
    [{ storage: 'peers.json' }, /fileStorage/],
    [{ prefix: '/a b' }, /prefix/],
    [{ network: 'abcd' }, /network must be/],
    [{ chain: new MemoryChain(), network: otherNetwork }, /but chain.network is/]
  ])
    t.throws(() => nodeManager(init), { message })
  t.notThrows(() => nodeManager({ network, maxPeers: 2, bootstrap: [multiaddr('/ip4/127.0.0.1/tcp/1')] }))
})
