import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { ANY_PORT_ADDRESS, assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

test('SIGHUP reloads the token file, and a node keeps its token if the file is unusable', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['init', '--data-dir', 'data'], { env })
  writeFileSync(sandbox.resolvePath('token'), 'old')
  const node = await sandbox.startNode('data', '--rpc-token-file', 'token')
  const callWithToken = async token => new RpcClient(node.rpc, { token }).call('node_status')

  writeFileSync(sandbox.resolvePath('token'), '\uFEFFnew\r\n')
  node.sendSignal('SIGHUP')
  await node.waitForOutput('stderr', /reloaded the RPC token/)
  await t.throwsAsync(callWithToken('old'), { code: 'BAD_TOKEN' })

  rmSync(sandbox.resolvePath('token'))
  node.sendSignal('SIGHUP')
  await node.waitForOutput('stderr', /ENOENT.*cannot reload the RPC token/)
  await t.throwsAsync(callWithToken(undefined), { code: 'BAD_TOKEN' })
  t.like(await callWithToken('new'), { peerId: node.peerId })
  t.like(await node.stop(), { code: 0 })
})

test('SIGHUP terminates neither a bootstrap node nor a node that waits for its genesis', async t => {
  const sandbox = new Sandbox(t)
  const bootstrap = await sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS])
  bootstrap.sendSignal('SIGHUP')
  await bootstrap.waitForOutput('stderr', /no token file to reload/)
  const joinArgs = ['--network', 'ab'.repeat(32), '--bootstrap', bootstrap.addresses[0]]
  const node = sandbox.start(['node', '--rpc-port', '0', ...joinArgs])
  await node.waitForOutput('stderr', /waiting for a peer/)
  node.sendSignal('SIGHUP')
  for (const server of [node, bootstrap]) t.like(await server.stop(), { code: 0 })
})

test('RPC beyond loopback rejects a short token, and a world-readable token file', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['init'], { env })
  const args = ['node', '--rpc-port', '0', '--rpc-host', '0.0.0.0']
  writeFileSync(sandbox.resolvePath('short'), 'x', { mode: 0o600 })
  writeFileSync(sandbox.resolvePath('public'), crypto.randomUUID())
  chmodSync(sandbox.resolvePath('public'), 0o644)
  assertCommandError(t, await sandbox.run([...args, '--rpc-token-file', 'short']), /at least 16 characters/)
  assertCommandError(
    t,
    await sandbox.run(args, { env: { CHAINMESH_RPC_TOKEN: 'x'.repeat(15) } }),
    /at least 16 characters/
  )
  assertCommandError(t, await sandbox.run([...args, '--rpc-token-file', 'public']), /all users.*chmod 600/)
})

test('a node and a bootstrap node rename a truncated peers file, warn, and start', async t => {
  const sandbox = new Sandbox(t)
  await Promise.all([
    sandbox.runJson(['init', '--data-dir', 'node'], { env }),
    sandbox.runJson(['identity', '--role', 'bootstrap', '--data-dir', 'bootstrap'])
  ])
  const cases = [
    ['node', '', '--rpc-port', '0'],
    ['bootstrap', '{"version":1,"add']
  ]
  await Promise.all(
    cases.map(async ([role, text, ...args]) => {
      writeFileSync(sandbox.resolvePath(role, 'peers.json'), text)
      const server = await sandbox.startServer([role, '--data-dir', role, '--listen', ANY_PORT_ADDRESS, ...args])
      await server.waitForOutput('stderr', /"level":40.*renamed .*peers\.json\.damaged/)
      t.is(readFileSync(sandbox.resolvePath(role, 'peers.json.damaged'), 'utf8'), text)
    })
  )
})

test('a duplicate key in any file of the data directory is an error that names it', async t => {
  const sandbox = new Sandbox(t)
  const cases = [
    ['genesis.json', 'accounts', ['node']],
    ['genesis.json', 'balance', ['node']],
    ['authority.json', 'seed', ['authority']],
    ['identity.json', 'privateKey', ['identity']],
    ['accounts/main.json', 'address', ['account', 'list']],
    ['chainmesh.json', 'role', ['account', 'list']]
  ]
  await sandbox.runJson(['init'], { env })
  await sandbox.runJson(['identity'])
  for (const [name, key, args] of cases) {
    const file = sandbox.resolvePath('.chainmesh', name)
    const text = readFileSync(file, 'utf8')
    writeFileSync(file, text.replace(`"${key}"`, `"${key}": "{\\"", "${key}"`))
    const result = await sandbox.run(args, { env: { CHAINMESH_RPC_PORT: '0' } })
    assertCommandError(t, result, new RegExp(`${name}.*duplicate key "${key}" on line \\d`))
    writeFileSync(file, text)
  }
})

test('a node serves its metrics after its working directory has been removed', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['init'], { env })
  const node = await sandbox.startServer(['node', '--rpc-port', '0'], { shell: 'mkdir work; cd work' })
  rmSync(sandbox.resolvePath('work'), { recursive: true })
  t.regex(await (await fetch(`${node.rpc}/metrics`)).text(), /^nodejs_fs_usage_bytes\{/m)
})

test('--bootstrap takes addresses separated by commas, as its variable does', async t => {
  const sandbox = new Sandbox(t)
  const [{ addresses }] = await Promise.all([
    sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS]),
    sandbox.runJson(['init', '--data-dir', 'data'], { env })
  ])
  t.like(await (await sandbox.startNode('data', '--bootstrap', `${addresses[0]}, ${addresses[0]}`)).stop(), { code: 0 })
})
