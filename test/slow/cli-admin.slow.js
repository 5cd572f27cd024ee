import { once } from 'node:events'
import { existsSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import test from 'ava'
import { ANY_PORT_ADDRESS, assertCommandError, Sandbox, waitUntil } from '../support/command.js'

const PEER_ID = '12D3KooWD3eckifWpRn9wQpMG9R9hX3sD158z7EqHWmweQAJU5SA'

async function createNetwork(t) {
  const sandbox = new Sandbox(t)
  const { network } = await sandbox.runJson(['init', '--data-dir', 'a'], { env: { CHAINMESH_PASSPHRASE: 'horse' } })
  const runPeers = async (dataDir, ...args) => sandbox.run(['peers', ...args, '--data-dir', dataDir])
  return { sandbox, network, runPeers }
}

test.serial('the command adds, drops, bans and unbans a peer, given only the data directory', async t => {
  const { sandbox, runPeers } = await createNetwork(t)
  writeFileSync(sandbox.resolvePath('token'), 'sesame')
  writeFileSync(
    sandbox.resolvePath('a.toml'),
    'data-dir = "a"\nrpc-port = 0\nrpc-token-file = "token"\nduration = "2d"'
  )
  const [node, peer] = await Promise.all([
    sandbox.startServer(['node', '--config', 'a.toml', '--log-level', 'debug']),
    sandbox.startNode('b', '--genesis', 'a/genesis.json')
  ])
  const cookie = readFileSync(sandbox.resolvePath('a/.cookie'), 'utf8')
  const getPeers = async () => sandbox.runJson(['peers', '--config', 'a.toml'])

  t.deepEqual(await sandbox.runJson(['peers', '--data-dir', 'a', 'add', peer.addresses[0]]), { peer: peer.peerId })
  t.like(await getPeers(), { peers: [{ id: peer.peerId }] })
  await node.waitForOutput('stderr', /"level":30.*"state in-sync: /)
  t.regex((await sandbox.run(['status', '--data-dir', 'a'])).stdout, /^state +(in-sync|stalled)\nstateReason +\w/)
  t.like(await runPeers('a', 'drop', peer.peerId), { code: 0, stdout: `dropped  ${peer.peerId}\n` })
  await node.waitForOutput('stderr', /"state in-sync: [^]*"level":40.*"state no-peers: /)
  assertCommandError(t, await runPeers('a', 'drop', peer.peerId), /is not connected/)

  await sandbox.runJson(['peers', 'ban', peer.peerId, '--config', 'a.toml', '--reason', 'spam'])
  const [{ at, until }] = (await getPeers()).bans
  t.is(Math.round((until - at) / 1000), 2 * 86_400)
  t.regex((await runPeers('a')).stdout, /banned +\w+ +spam \(until 2\d+-/)
  assertCommandError(t, await runPeers('b', 'add', node.addresses[0]), /spam/)
  t.like(await runPeers('a', 'unban', peer.peerId), { code: 0 })
  await waitUntil(async () => (await getPeers()).peers.length === 1)

  for (const [args, pattern] of [
    [['unban', peer.peerId], /is not banned/],
    [['ban', 'nobody'], /must be a peer id.*"nobody"/],
    [['ban', node.peerId], /this node's own id/],
    [['ban'], /needs a peer id/],
    [['add', '127.0.0.1:4001'], /must be a multiaddr/],
    [['ban', PEER_ID, '--duration', 'soon'], /must be a duration/],
    [['drop', PEER_ID, '--duration', '1h'], /only to peers ban/],
    [['kick', PEER_ID], /add, drop, ban, unban/]
  ])
    assertCommandError(t, await runPeers('a', ...args), pattern)

  const { stdout, stderr } = await node.stop()
  t.false((stdout + stderr).includes(cookie.slice(0, 64)))
})

test.serial('the command names a missing, stale, damaged or unreadable cookie', async t => {
  const { sandbox, runPeers } = await createNetwork(t)
  const cookieFile = sandbox.resolvePath('a/.cookie')
  const assertBanFails = async pattern => assertCommandError(t, await runPeers('a', 'ban', PEER_ID), pattern)
  await assertBanFails(/no node is running in/)

  const node = await sandbox.startNode('a')
  const cookie = readFileSync(cookieFile, 'utf8')
  t.is(statSync(cookieFile).mode & 0o777, 0o600)
  assertCommandError(t, await sandbox.run(['node', '--data-dir', 'a', '--rpc-port', '0']), /in use by another process/)
  t.is(readFileSync(cookieFile, 'utf8'), cookie)

  await node.stop('SIGKILL')
  await assertBanFails(/is stale: no node is running at/)
  const port = new URL(node.rpc).port
  await sandbox.startServer(['node', '--data-dir', 'b', '--genesis', 'a/genesis.json', '--rpc-port', port])
  await assertBanFails(/is stale: the node at .* rejected it/)
  writeFileSync(cookieFile, cookie.slice(0, 20))
  await assertBanFails(/is damaged/)

  await (await sandbox.startNode('a')).stop()
  t.false(existsSync(cookieFile))
  mkdirSync(cookieFile)
  await assertBanFails(/cannot read the cookie file/)
})

test.serial('the command sends the cookie neither to another server nor through a proxy', async t => {
  const { sandbox, runPeers } = await createNetwork(t)
  let connectionCount = 0
  const mockServer = createServer((_request, response) => response.end()).on('connection', () => connectionCount++)
  await once(mockServer.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => mockServer.close())
  const mockUrl = `http://127.0.0.1:${mockServer.address().port}`
  const node = await sandbox.startNode('a')

  assertCommandError(t, await runPeers('a', 'ban', PEER_ID, '--rpc', mockUrl), /so it was not sent to/)
  const env = { NODE_USE_ENV_PROXY: '1', HTTP_PROXY: mockUrl }
  t.like(await sandbox.runJson(['peers', 'ban', PEER_ID, '--data-dir', 'a'], { env }), { peer: PEER_ID })
  t.like(await runPeers('a', 'unban', PEER_ID, '--rpc', node.rpc.replace('127.0.0.1', 'localhost')), { code: 0 })
  t.is(connectionCount, 0)
})

test.serial('a bootstrap node has metrics and the peer commands only with --rpc-port', async t => {
  const sandbox = new Sandbox(t)
  const args = ['bootstrap', '--data-dir', 'hub', '--listen', ANY_PORT_ADDRESS]
  const banArgs = ['peers', 'ban', PEER_ID, '--data-dir', 'hub']
  const defaultNode = await sandbox.startServer(args)
  t.is(defaultNode.rpc, undefined)
  assertCommandError(t, await sandbox.run(banArgs), /only with --rpc-port/)
  await defaultNode.stop()

  const { rpc } = await sandbox.startServer([...args, '--rpc-port', '0'])
  await sandbox.runJson(banArgs)
  t.regex(await (await fetch(`${rpc}/metrics`)).text(), /^chainmesh_bans 1$/m)
  t.regex((await sandbox.run(['status', '--data-dir', 'hub'])).stdout, /^role +bootstrap\npeers +0\n/)
})

test.serial('a node that waits for its genesis reloads its token, and can be given a peer', async t => {
  const { sandbox, network, runPeers } = await createNetwork(t)
  const [source, bootstrapNode] = await Promise.all([
    sandbox.startNode('a'),
    sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS])
  ])
  writeFileSync(sandbox.resolvePath('token'), 'first')
  const joinArgs = ['--network', network, '--bootstrap', bootstrapNode.addresses[0], '--rpc-token-file', 'token']
  const node = sandbox.start(['node', '--data-dir', 'b', '--rpc-port', '0', '--json', ...joinArgs])
  const [, statusPage] = await node.waitForOutput('stderr', /"statusPage":"(.*?)"/)
  t.like(await sandbox.runJson(['status', '--data-dir', 'b']), { state: 'starting', network })

  writeFileSync(sandbox.resolvePath('token'), 'second')
  node.sendSignal('SIGHUP')
  await node.waitForOutput('stderr', /reloaded the RPC token/)
  t.like(await runPeers('b', 'add', source.addresses[0]), { code: 0 })
  t.like(JSON.parse((await node.waitForOutput('stdout', /.*\n/))[0]), { statusPage })
  t.is((await fetch(`${statusPage}metrics`, { headers: { authorization: 'Bearer second' } })).status, 200)
  await waitUntil(async () => (await sandbox.runJson(['status', '--data-dir', 'b'])).peers === 1)
})

test.serial('the log of a node with every service enabled has only JSON lines', async t => {
  const { sandbox } = await createNetwork(t)
  const node = await sandbox.startNode('a', '--propose', '--gossip', '--zmq-pub', 'tcp://127.0.0.1:0')
  await node.waitForOutput('stderr', /"msg":"started"/)
  t.notRegex((await node.stop()).stderr, /^[^{\n]/m)
})

test.serial('a node starts without a cookie if its disk is full, and logs that', async t => {
  const { sandbox } = await createNetwork(t)
  await (await sandbox.startNode('a')).stop()
  const node = await sandbox.startServer(['node', '--data-dir', 'a', '--rpc-port', '0'], { shell: 'ulimit -f 0' })
  await node.waitForOutput('stderr', /cannot write the cookie file/)
  t.is((await fetch(`${node.rpc}/health`)).status, 200)
})
