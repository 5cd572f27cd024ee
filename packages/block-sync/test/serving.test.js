/** Queries and statuses of later releases, and the rate limit for serving. */
import { genesisFetcher } from '@chainmesh/block-sync'
import { ChainmeshError, requestResponse } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, MemoryChain, until } from '@chainmesh/testkit'
import test from 'ava'
import { Query, Reply } from '../dist/pb/block-sync.js'
import { serveQuery } from '../dist/serve.js'
import { decodeQuery, decodeReply } from '../dist/wire.js'
import { extendChain, NETWORK, startHost, startNode, startServer, waitForSync } from './nodes.js'

// Field 15, a varint with the value 1.
const UNKNOWN_QUERY = Uint8Array.of(15 << 3, 1)
const GENESIS_QUERY = Query.encode({ genesis: true })

/** Connects a peer to `host` that sends raw queries, and responds to queries with `handler`. */
async function connectMockPeer(t, host, { chain = new MemoryChain(), handler = () => new Uint8Array() } = {}) {
  const peerHost = await startHost(t, {
    nodeManager: nodeManager({ chain, minPeers: 0 }),
    exchange: requestResponse({ name: 'block-sync', handler })
  })
  await connect(peerHost, host)
  return { peerHost, sendQuery: async query => peerHost.services.exchange.request(host.peerId.toString(), query) }
}

test('a query of an unknown kind gets UNSUPPORTED and no penalty, and later queries are served', async t => {
  const server = await startServer(t, [])
  const { sendQuery } = await connectMockPeer(t, server.host)
  await t.throwsAsync(sendQuery(UNKNOWN_QUERY), { code: 'UNSUPPORTED' })
  t.is(decodeReply(await sendQuery(GENESIS_QUERY)).items.length, 1)
  t.deepEqual(server.faults, [])
})

test('a host without a chain responds to a query of an unknown kind with UNSUPPORTED', async t => {
  const host = await startHost(t, {
    nodeManager: nodeManager({ network: NETWORK, minPeers: 0 }),
    genesis: genesisFetcher()
  })
  const { sendQuery } = await connectMockPeer(t, host)
  await t.throwsAsync(sendQuery(UNKNOWN_QUERY), { code: 'UNSUPPORTED' })
  t.is(decodeReply(await sendQuery(GENESIS_QUERY)).status, Reply.Status.NOT_HELD)
})

test('heights are read in the packed and the unpacked encoding, and sent unpacked', t => {
  const packedQuery = Uint8Array.fromHex('0a05' + '0a03' + '01ac02')
  const unpackedQuery = Uint8Array.fromHex('0a05' + '0801' + '08ac02')
  for (const query of [packedQuery, unpackedQuery]) t.deepEqual(decodeQuery(query).hashes.heights, [1, 300])
  t.is(Query.encode({ hashes: { heights: [1, 300] } }).toHex(), unpackedQuery.toHex())
})

test('a query that sets two known kinds is a protocol violation', async t => {
  const query = Query.encode({ genesis: true, hashes: { heights: [1] } })
  await t.throwsAsync(serveQuery(new MemoryChain(), query), { code: 'PROTOCOL_VIOLATION' })
})

for (const [description, createFailure] of [
  [
    'UNSUPPORTED',
    () => {
      throw new ChainmeshError('UNSUPPORTED', 'injected response')
    }
  ],
  ['an unknown Reply.status', () => Reply.encode({ status: 99 })]
]) {
  test(`a request that gets ${description} is retried, and the peer is not reported`, async t => {
    const blocks = extendChain([], 10)
    const chain = new MemoryChain({ blocks })
    const failedKinds = new Set()
    // Fails the first hashes query and the first blocks query.
    const handleQuery = async request => {
      const queryKind = Query.decode(request).blocks === undefined ? 'hashes' : 'blocks'
      if (failedKinds.has(queryKind)) return serveQuery(chain, request)
      failedKinds.add(queryKind)
      return createFailure()
    }
    const node = await startNode(t, new MemoryChain())
    await connectMockPeer(t, node.host, { chain, handler: handleQuery })
    await waitForSync(node, blocks)
    t.deepEqual([failedKinds.size, node.faults], [2, []])
  })
}

test('an unsupported query counts towards the rate limit, which a reconnect does not reset', async t => {
  const server = await startServer(t, [], { maxServeBytesPerSecond: 1 })
  const { peerHost, sendQuery } = await connectMockPeer(t, server.host)
  await t.throwsAsync(sendQuery(UNKNOWN_QUERY), { code: 'UNSUPPORTED' })
  await t.throwsAsync(sendQuery(GENESIS_QUERY), { code: 'BUSY' })

  await peerHost.hangUp(server.host.peerId)
  for (const manager of [server.manager, peerHost.services.nodeManager]) {
    await until(manager, 'leave', () => manager.list().length === 0)
  }
  await connect(peerHost, server.host)
  await t.throwsAsync(sendQuery(GENESIS_QUERY), { code: 'BUSY' })
})
