import { once } from 'node:events'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import test from 'ava'
import { waitUntil, assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

/**
 * A mock RPC server that responds to each call with `getResult(call, request)`. If that throws, the error message is
 * the whole response body.
 */
async function startMockNode(t, getResult) {
  const server = createServer(async (request, response) => {
    const createResponseBody = calls =>
      JSON.stringify(calls.map(call => ({ jsonrpc: '2.0', id: call.id, result: getResult(call, request) })))
    response.end(
      await json(request)
        .then(createResponseBody)
        .catch(error => error.message)
    )
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close())
  return `127.0.0.1:${server.address().port}`
}

test('a flag overrides an environment variable, which overrides the config file', async t => {
  const sandbox = new Sandbox(t)
  const rpc = await startMockNode(t, (_, { headers }) => ({ network: headers.authorization, addresses: [] }))
  mkdirSync(sandbox.resolvePath('etc'))
  writeFileSync(
    sandbox.resolvePath('etc', 'node.toml'),
    `\uFEFFrpc = "${rpc}"\r\nrpc-token-file = "token"\r\njson = true\r\npropose = true\r\n`
  )
  writeFileSync(sandbox.resolvePath('etc', 'token'), '\uFEFFfile \r\n')
  writeFileSync(sandbox.resolvePath('token'), 'flag')
  const runStatus = async (args, variables) =>
    (await sandbox.run(['status', ...args], { env: { CHAINMESH_CONFIG: 'etc/node.toml', ...variables } })).stdout

  const [fileOutput, variableOutput, flagOutput] = await Promise.all([
    runStatus([], { CHAINMESH_JSON: '' }),
    runStatus([], { CHAINMESH_RPC_TOKEN: 'variable', CHAINMESH_JSON: 'False' }),
    runStatus(['--rpc-token-file', 'token', '--no-json'], { CHAINMESH_RPC_TOKEN: 'variable', CHAINMESH_JSON: '1' })
  ])
  t.is(JSON.parse(fileOutput).network, 'Bearer file')
  t.regex(variableOutput, /^network +Bearer variable$/m)
  t.regex(flagOutput, /^network +Bearer flag$/m)
})

test('an error in the config file prints one line with its location, and creates no files', async t => {
  const sandbox = new Sandbox(t)
  const cases = [
    ['rpc_prot = 1', /0\.toml: unknown key "rpc_prot"; the nearest is "rpc-port"/],
    ['rpc-token = "hunter2"', /the nearest is "rpc-token-file"/],
    ['\nhunter2', /2\.toml:2:/],
    ['[node]\npropose = true', /"node" is a table/],
    ['rpc-port = 70000', /rpc-port is invalid.*0 to 65535/],
    ['log-level = "loud"', /log-level is invalid.*debug, info/],
    ['propose = "maybe"', /propose is invalid.*true or false/],
    [`network = 0x${'ab'.repeat(32)}`, /network is invalid.*in quotes/],
    ['rpc-port = 1\r\n  "rpc-port" = 1', /:2:\d+: duplicate key "rpc-port"/],
    ['data-dir = ["a", "b"]', /data-dir is invalid.*not a list/]
  ]
  await Promise.all(
    cases.map(async ([text, pattern], index) => {
      writeFileSync(sandbox.resolvePath(`${index}.toml`), text)
      const result = await sandbox.run(['node', '--config', `${index}.toml`])
      assertCommandError(t, result, pattern)
      t.notRegex(result.stderr, /hunter2/)
    })
  )
  t.false(existsSync(sandbox.resolvePath('.chainmesh')))
})

test('every command rejects an unknown variable, and prints the nearest name but not the value', async t => {
  const sandbox = new Sandbox(t)
  const cases = [
    ['node', 'CHAINMESH_ALLOW_PEERS', 'CHAINMESH_ALLOW_PEER'],
    ['bootstrap', 'chainmesh_allow_peer', 'CHAINMESH_ALLOW_PEER'],
    ['identity', 'CHAINMESH_DATA-DIR', 'CHAINMESH_DATA_DIR'],
    ['init', 'CHAINMESH_PASPHRASE', 'CHAINMESH_PASSPHRASE'],
    ['authority', 'CHAINMESH_TOKEN', 'CHAINMESH_RPC_TOKEN']
  ]
  await Promise.all(
    cases.map(async ([command, name, nearestName]) => {
      const result = await sandbox.run([command], { env: { [name]: 'hunter2' } })
      assertCommandError(t, result, new RegExp(`unknown variable ${name}; the nearest is ${nearestName}\n`))
    })
  )
  t.false(existsSync(sandbox.resolvePath('.chainmesh')))
})

test('variables of the project, of an orchestrator or of another command are ignored', async t => {
  const variables = {
    CHAINMESH_ALLOW_MEMORY_STORE: '1',
    CHAINMESH_REQUIRE_REDIS: '1',
    CHAINMESH_SERVICE_HOST: '127.0.0.1',
    CHAINMESH_NODE_0_SERVICE_PORT_P2P: '4001',
    CHAINMESH_PORT: 'tcp://127.0.0.1:4001',
    CHAINMESH_PORT_4001_TCP_ADDR: '127.0.0.1',
    CHAINMESH_RPC_PORT: 'tcp://127.0.0.1:4001',
    CHAINMESH_NAME: '/explorer/chainmesh',
    CHAINMESH_PROPOSE: 'true',
    CHAINMESH_DATA_DIR: '\r',
    CHAINMESH_EMPTY: ''
  }
  t.deepEqual(await new Sandbox(t).runJson(['account', 'list'], { env: variables }), [])
})

test('a client calls the node that rpc-port and rpc-host configure, unless rpc names another', async t => {
  const sandbox = new Sandbox(t)
  const startNode = async network => startMockNode(t, () => ({ network, addresses: [] }))
  const [firstUrl, secondUrl] = await Promise.all(['first', 'second'].map(startNode))
  const [firstPort, secondPort] = [firstUrl, secondUrl].map(url => url.split(':')[1])
  const cases = [
    [`rpc-port = ${firstPort}`, {}, [], 'first'],
    [`rpc-port = ${firstPort}\nrpc-host = "0.0.0.0"`, {}, [], 'first'],
    [`rpc-port = ${firstPort}`, { CHAINMESH_RPC_PORT: secondPort }, [], 'second'],
    [`rpc-port = ${firstPort}\nrpc = "${secondUrl}"`, {}, [], 'second'],
    [`rpc = "${firstUrl}"`, {}, ['--rpc-port', secondPort], 'second'],
    ['rpc-port = 0', {}, ['--rpc', firstUrl], 'first']
  ]
  await Promise.all(
    cases.map(async ([text, variables, args, network], index) => {
      writeFileSync(sandbox.resolvePath(`${index}.toml`), text)
      t.like(await sandbox.runJson(['status', '--config', `${index}.toml`, ...args], { env: variables }), { network })
    })
  )
  assertCommandError(t, await sandbox.run(['status', '--config', '5.toml']), /rpc-port is 0.*--rpc/)
  const ipv6Result = await sandbox.run(['status', '--config', '0.toml'], { env: { CHAINMESH_RPC_HOST: '::' } })
  assertCommandError(t, ipv6Result, new RegExp(`\\[::1]:${firstPort}`))
})

test('an authority with a locally generated key produces blocks, with RPC protected by a token', async t => {
  const sandbox = new Sandbox(t)
  writeFileSync(sandbox.resolvePath('token'), 'secret\n')
  writeFileSync(
    sandbox.resolvePath('b.toml'),
    'data-dir = "~/b"\ngenesis = "a/genesis.json"\npropose = true\nrpc-port = 0\nrpc-token-file = "token"\nlog-format = "Text"'
  )
  const configArgs = ['--config', 'b.toml']
  const { authority } = await sandbox.runJson(['authority', ...configArgs])
  const [{ peerId }] = await Promise.all([
    sandbox.runJson(['identity', ...configArgs]),
    sandbox.runJson(['init', '--data-dir', 'a', '--authority', authority], { env })
  ])
  const node = await sandbox.startServer(['node', ...configArgs], { env: { CHAINMESH_GOSSIP_TX_TOPIC: 'payments' } })
  t.like(node, { peerId, txTopic: 'payments' })
  await node.waitForOutput('stderr', /^\[[\d:]+\] INFO: started/m)
  t.regex((await fetch(node.statusPage)).headers.get('content-type'), /html/)

  assertCommandError(t, await sandbox.run(['status', '--rpc', node.rpc]), /token/)
  const block = await waitUntil(async () => {
    const head = await sandbox.runJson(['block', '--rpc', node.rpc, ...configArgs])
    return head.height > 0 && head
  }, 500)
  t.is(block.authority, authority)
})

test('send --wait fails with the cause once the transfer can no longer confirm', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['account', 'new'], { env })
  const cases = {
    replaced: /replaced by another/,
    failed: /failed: no funds/,
    needsAttention: /stopped sending.*: no funds; the transfer may still be paid/,
    unknown: /no longer knows/
  }
  await Promise.all(
    Object.entries(cases).map(async ([lastStatus, pattern]) => {
      const statuses = ['queued', 'pending', lastStatus]
      const rpc = await startMockNode(t, ({ method, params }) => {
        if (method === 'tx_status')
          return { id: params.id, status: statuses.shift(), queue: { error: { reason: 'no funds' } } }
        return { network: '00'.repeat(32), pending: { balance: '9', nonce: '0' }, outcome: 'accepted' }
      })
      assertCommandError(t, await sandbox.run(['send', 'main', '1', '--wait', '--rpc', rpc], { env }), pattern)
    })
  )
})

test('send warns against sending again whenever the node may have the transfer', async t => {
  const sandbox = new Sandbox(t)
  await sandbox.runJson(['account', 'new'], { env })
  const createErrorBody = code => JSON.stringify({ error: { message: 'no', data: { code } } })
  const warningPattern = /may still be paid.*chainmesh tx \w{64}/
  const cases = [
    ['tx_send', 'Bad Gateway', warningPattern],
    ['tx_send', createErrorBody('INTERNAL_ERROR'), warningPattern],
    ['tx_status', createErrorBody('BUSY'), warningPattern],
    ['tx_send', createErrorBody('BUSY'), /^error: no$/m]
  ]
  await Promise.all(
    cases.map(async ([failingMethod, response, pattern]) => {
      const rpc = await startMockNode(t, ({ method }) => {
        if (method === failingMethod) throw new Error(response)
        return { network: '00'.repeat(32), pending: { balance: '9', nonce: '0' }, outcome: 'accepted' }
      })
      assertCommandError(t, await sandbox.run(['send', 'main', '1', '--rpc', rpc], { env }), pattern)
    })
  )
})

test('block prints the generic fields for a chain that is not the ledger', async t => {
  const rpc = await startMockNode(t, () => ({ hash: 'aa', parent: 'bb', height: 1, block: 'cc' }))
  t.like(await new Sandbox(t).run(['block', '1', '--rpc', rpc]), {
    code: 0,
    stdout: 'height  1\nhash    aa\nparent  bb\n'
  })
})
