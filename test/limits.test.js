/** The limits of the public API that are quick to reach. `npm run limits` also runs them, with a heap limit. */
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { sha256, unpackItems } from '@chainmesh/core'
import { createGenesis, formatAddress, parseGenesis } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { decodeNotification } from '@chainmesh/zmq/messages'
import { peerIdFromMultihash } from '@libp2p/peer-id'
import test from 'ava'
import { MINER_DATA, waitForSubscribers } from '../packages/zmq/test/sockets.js'
import { startBusyPublisher } from '../packages/zmq/test/limits/busy-publisher.js'
import { testRejectionAbove, MIB, createArray } from './support/limits.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const createAddress = index => formatAddress(sha256(Buffer.from(`${index}`)))

const BAD_GENESIS = { code: 'BAD_GENESIS' }
const createTestGenesis = fields => createGenesis({ authorities: [createAddress(0)], accounts: [], ...fields })
testRejectionAbove('authorities', 1000, BAD_GENESIS, count =>
  createTestGenesis({ authorities: createArray(count, createAddress) })
)
testRejectionAbove("characters in a network's name", 100, BAD_GENESIS, length =>
  createTestGenesis({ name: 'n'.repeat(length) })
)
testRejectionAbove('maximum blockIntervalMs', 86_400_000, BAD_GENESIS, blockIntervalMs =>
  createTestGenesis({ blockIntervalMs })
)
testRejectionAbove(
  'minimum blockIntervalMs',
  10,
  BAD_GENESIS,
  blockIntervalMs => createTestGenesis({ blockIntervalMs }),
  -1
)
testRejectionAbove('the sum of balances', 2n ** 64n - 1n, BAD_GENESIS, sum =>
  createTestGenesis({ accounts: [5n, sum - 5n].map((balance, index) => ({ address: createAddress(index), balance })) })
)

testRejectionAbove("digits in a notification's number", 80, { code: 'BAD_NOTIFICATION' }, digits =>
  decodeNotification(`${MINER_DATA}:{"n":${'9'.repeat(digits)}}`)
)

test('a length prefix of any size that exceeds the message is a protocol violation', t => {
  for (let continuationBytes = 0; continuationBytes < 12; continuationBytes++)
    t.throws(() => unpackItems(Uint8Array.of(...createArray(continuationBytes, () => 0xff), 0x7f), 1), VIOLATION)
})

test('a genesis with a very deeply nested field is rejected with BAD_GENESIS', t => {
  const nestedArrays = `${'['.repeat(50_000)}${']'.repeat(50_000)}`
  for (const fieldName of ['version', 'name', 'blockIntervalMs', 'authorities', 'accounts'])
    t.throws(() => parseGenesis(`{"${fieldName}":${nestedArrays}}`), BAD_GENESIS)
})

test("the host's peer store retains the last 1,024 disconnected or never connected peers, and all tagged peers", async t => {
  const { host, stop } = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool() })
  t.teardown(stop)
  const peers = createArray(1026, index => sha256(Buffer.from(`${index}`))).map(digest =>
    peerIdFromMultihash({ code: 0x12, size: 32, digest, bytes: Uint8Array.of(0x12, 32, ...digest) })
  )
  for (const [index, peer] of peers.slice(0, 3).entries())
    await host.peerStore.save(peer, { protocols: ['/a'], tags: index === 0 ? { pinned: {} } : {} })
  for (const peer of peers.slice(3)) host.safeDispatchEvent('peer:disconnect', { detail: peer })
  while (await host.peerStore.has(peers[1])) await yieldToEventLoop()
  t.true(await host.peerStore.has(peers[0]))
  t.true(await host.peerStore.has(peers[2]))
})

test('a ZMQ subscriber that reads promptly may receive any amount, and a stalled one has a bounded backlog', async t => {
  const { publisher, publishUntilOverrun, connectStalledSubscriber } = await startBusyPublisher(t, {
    maxBacklogBytes: 4 * MIB
  })
  const { endpoints } = publisher
  t.is(await publishUntilOverrun(40), 40)
  await connectStalledSubscriber()
  t.true((await publishUntilOverrun(400)) < 400)
  await waitForSubscribers(publisher, MINER_DATA)
  t.deepEqual(publisher.endpoints, endpoints)
})
