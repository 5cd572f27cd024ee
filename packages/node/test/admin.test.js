import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { ChainmeshError } from '@chainmesh/core'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import { parseCookieAddress, RpcClient } from '@chainmesh/node/rpc-client'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'

const PEER_ID = '12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA'
const ADMIN_CALLS = [
  { method: 'peers_add', params: { address: 'not an address' } },
  ...['peers_drop', 'peers_ban', 'peers_unban'].map(method => ({ method, params: { peer: PEER_ID } }))
]

function createCookiePath(t) {
  const directory = mkdtempSync(join(tmpdir(), 'chainmesh-cookie-'))
  t.teardown(() => rmSync(directory, { recursive: true }))
  return join(directory, 'cookie')
}

const createFullNode = async init => createNode({ chain: new MemoryChain(), mempool: new MemoryPool(), ...init })

async function startNode(t, rpc, createAnyNode = createFullNode) {
  const node = await createAnyNode({ rpc })
  t.teardown(node.stop)
  return node
}

const createAdminClient = cookieFile => RpcClient.fromCookie(readFileSync(cookieFile, 'utf8'))
const getErrorCodes = async (client, calls) => (await client.batch(calls)).map(({ error }) => error?.code)

for (const [nodeKind, createAnyNode] of [
  ['node', createFullNode],
  ['bootstrap node', createBootstrapNode]
]) {
  test(`the cookie alone lets a client add, drop, ban and unban a peer of a ${nodeKind}`, async t => {
    const cookieFile = createCookiePath(t)
    const node = await startNode(t, { cookieFile, token: 'sesame' }, createAnyNode)
    const { peerId: peer, addresses } = await startNode(t)
    const client = createAdminClient(cookieFile)
    const listPeerIds = async () => (await client.call('node_peers')).peers.map(({ id }) => id)

    t.deepEqual(await client.call('peers_add', { address: ` ${addresses[0]}\r\n` }), { peer })
    t.deepEqual(await listPeerIds(), [peer])
    t.deepEqual(await client.call('peers_drop', { peer }), { peer, dropped: true })
    t.deepEqual(await listPeerIds(), [])
    t.deepEqual(await client.call('peers_drop', { peer }), { peer, dropped: false })

    const ban = await client.call('peers_ban', { peer: addresses[0], durationMs: 7_200_000, reason: 'spam' })
    const [{ at, until }] = node.services.nodeManager.describe().bans
    t.deepEqual(ban, { peer, until, reason: 'spam' })
    t.is(Math.round((until - at) / 1000), 7200)
    await t.throwsAsync(client.call('peers_add', { address: addresses[0] }), { code: 'BANNED' })
    t.deepEqual(await client.call('peers_unban', { peer }), { peer, unbanned: true })
    t.deepEqual(await client.call('peers_unban', { peer }), { peer, unbanned: false })
    t.deepEqual(await client.call('peers_add', { address: addresses[0] }), { peer })
  })
}

test('neither loopback nor the token permits an admin method, in a call, a batch or a notification', async t => {
  for (const token of [undefined, 'sesame']) {
    const node = await startNode(t, { cookieFile: createCookiePath(t), token })
    t.deepEqual(
      await getErrorCodes(new RpcClient(node.rpcUrl, { token }), [{ method: 'node_status' }, ...ADMIN_CALLS]),
      [undefined, ...ADMIN_CALLS.map(() => 'ADMIN_REQUIRED')]
    )
    const postBan = async id =>
      fetch(node.rpcUrl, {
        method: 'POST',
        headers: { authorization: `Bearer ${token}` },
        body: JSON.stringify({ jsonrpc: '2.0', id, method: 'peers_ban', params: { peer: PEER_ID } })
      })
    t.is((await (await postBan(1)).json()).error.data.code, 'ADMIN_REQUIRED')
    t.is((await postBan(undefined)).status, 204)
    t.false(node.services.nodeManager.isBanned(PEER_ID))
  }
})

test('without a cookie file, the admin methods name the option that enables them', async t => {
  const node = await startNode(t, {})
  for (const { error } of await new RpcClient(node.rpcUrl).batch(ADMIN_CALLS)) {
    t.is(error.code, 'ADMIN_DISABLED')
    t.regex(error.message, /rpc\.cookieFile/)
  }
})

test('the cookie is private, is replaced at each start, and is removed at a stop', async t => {
  const cookieFile = createCookiePath(t)
  writeFileSync(cookieFile, 'left by a crash', { mode: 0o644 })
  const node = await startNode(t, { cookieFile })
  t.is(statSync(cookieFile).mode & 0o777, 0o600)
  const oldClient = createAdminClient(cookieFile)
  await node.stop()
  t.false(existsSync(cookieFile))

  await startNode(t, { cookieFile, port: Number(new URL(node.rpcUrl).port) })
  await t.throwsAsync(oldClient.call('peers_unban', { peer: PEER_ID }), { code: 'ADMIN_REQUIRED' })
  await t.notThrowsAsync(createAdminClient(cookieFile).call('peers_unban', { peer: PEER_ID }))
})

test("neither a failed start nor another node's stop changes the cookie of a running node", async t => {
  const cookieFile = createCookiePath(t)
  const earlierNode = await startNode(t, { cookieFile })
  const node = await startNode(t, { cookieFile })
  const cookie = readFileSync(cookieFile, 'utf8')
  await t.throwsAsync(startNode(t, { cookieFile, port: Number(new URL(node.rpcUrl).port) }), { code: 'ADDRESS_IN_USE' })
  await earlierNode.stop()
  t.is(readFileSync(cookieFile, 'utf8'), cookie)
})

test('a cookie file that cannot be written fails the start', async t => {
  const cookieFile = createCookiePath(t)
  mkdirSync(cookieFile)
  await t.throwsAsync(startNode(t, { cookieFile }), { code: 'CANNOT_WRITE_COOKIE' })
  await t.throwsAsync(startNode(t, { cookieFile: '' }), { code: 'BAD_OPTION' })
})

test('an invalid parameter of an admin method is named, and changes nothing', async t => {
  const cookieFile = createCookiePath(t)
  const node = await startNode(t, { cookieFile })
  const client = createAdminClient(cookieFile)
  for (const [method, params, message] of [
    ...[undefined, '', 'nobody', 7, PEER_ID.slice(0, -1), '/ip4/127.0.0.1/tcp/1'].map(peer => [
      'peers_ban',
      { peer },
      /"peer" must be a peer id/
    ]),
    ...[0, -1, '1h', 1e300].map(durationMs => ['peers_ban', { peer: PEER_ID, durationMs }, /"durationMs" must be/]),
    ['peers_ban', { peer: PEER_ID, duration: 5 }, /unknown parameter "duration"/],
    ['peers_ban', { peer: PEER_ID, reason: {} }, /"reason" must be a string/],
    ...[undefined, '', '127.0.0.1:1', `/p2p/${PEER_ID}`].map(address => [
      'peers_add',
      { address },
      /must be a multiaddr/
    ])
  ])
    await t.throwsAsync(client.call(method, params), { code: 'BAD_PARAMS', message })
  t.deepEqual(node.services.nodeManager.describe().bans, [])
})

test("a cookie gives its node's address, and the error for a damaged one does not quote the secret", async t => {
  const secret = 'ab'.repeat(32)
  t.deepEqual(parseCookieAddress(`${secret}@0.0.0.0:8645\r\n`), { url: 'http://127.0.0.1:8645', isWildcard: true })
  t.deepEqual(parseCookieAddress(`${secret}@[::]:8645`), { url: 'http://[::1]:8645', isWildcard: true })
  const property = fc.property(
    fc.ipV4(),
    fc.nat(65_535),
    fc.stringMatching(/^[g-z/@#?]{1,8}$/),
    (host, port, garbage) => {
      fc.pre(host !== '0.0.0.0')
      t.is(parseCookieAddress(`${secret}@${host}:${port}`).url, `http://${host}:${port}`)
      const { message } = t.throws(() => parseCookieAddress(`${secret}@${host}${garbage}:${port}`), {
        code: 'BAD_COOKIE'
      })
      t.false(message.includes(secret))
    }
  )
  await fc.assert(property, { seed: 1 })
})

test('snapshot_create needs the cookie, shares one run among concurrent calls, and runs again after a failure', async t => {
  const cookieFile = createCookiePath(t)
  const snapshot = { id: Uint8Array.of(1), height: 7, hash: Uint8Array.of(2), bytes: 9 }
  const expectedResult = { id: '01', height: 7, hash: '02', bytes: 9 }
  let runCount = 0
  const create = async () => {
    if (++runCount === 1) throw new ChainmeshError('STORE_FAILED', 'the disk is full')
    return snapshot
  }
  const snapshots = { canAuthenticate: false, list: () => [snapshot], create }
  const chain = Object.defineProperty(new MemoryChain(), 'snapshots', { value: snapshots })
  const node = await startNode(t, { cookieFile }, async init => createFullNode({ ...init, chain }))
  const [client, adminClient] = [new RpcClient(node.rpcUrl), createAdminClient(cookieFile)]
  const calls = [{ method: 'snapshot_create' }, { method: 'snapshot_create' }]

  t.deepEqual(await client.call('snapshot_list'), [expectedResult])
  await t.throwsAsync(client.call('snapshot_create'), { code: 'ADMIN_REQUIRED' })
  await t.throwsAsync(adminClient.call('snapshot_create', { height: 3 }), { code: 'BAD_PARAMS' })
  t.deepEqual(await getErrorCodes(adminClient, calls), ['STORE_FAILED', 'STORE_FAILED'])
  t.deepEqual(await adminClient.batch(calls), [{ result: expectedResult }, { result: expectedResult }])
  t.is(runCount, 2)
})
