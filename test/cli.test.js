import { once } from 'node:events'
import { existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import test from 'ava'
import { loadAccountKey } from '@chainmesh/ledger/client'
import { assertCommandError, Sandbox } from './support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

test('a first run goes from init to a confirmed transfer in the default data directory', async t => {
  const sandbox = new Sandbox(t)
  const initResult = await sandbox.runJson(['init'], { env })
  t.false('passphrase' in initResult)
  t.is(initResult.genesis, sandbox.resolvePath('.chainmesh', 'genesis.json'))
  const [node, alice] = await Promise.all([
    sandbox.startServer(['node', '--propose', '--rpc-port', '0']),
    sandbox.runJson(['account', 'new', 'Alice'], { env })
  ])
  const clientOptions = { env: { CHAINMESH_RPC: node.rpc } }

  writeFileSync(sandbox.resolvePath('passphrase.txt'), '\uFEFFcorrect horse\r\n')
  const sendResult = await sandbox.runJson(
    ['send', 'alice', '25', '--wait', '--passphrase-file', 'passphrase.txt'],
    clientOptions
  )
  t.like(sendResult, {
    status: 'confirmed',
    transfer: { from: initResult.address, to: alice.address, amount: '25', fee: '1', nonce: '0' }
  })

  const [accounts, balance, tx, block, status, wrongPassphraseResult, overspendResult, badAddressResult] =
    await Promise.all([
      sandbox.runJson(['account', 'list']),
      sandbox.runJson(['account', 'balance', alice.address.toUpperCase()], clientOptions),
      sandbox.run(['tx', `0x${sendResult.id.toUpperCase()}`], clientOptions),
      sandbox.runJson(['block', String(sendResult.height)], clientOptions),
      sandbox.run(['status'], clientOptions),
      sandbox.run(['send', 'alice', '1', '--rpc', node.rpc], { env: { CHAINMESH_PASSPHRASE: 'wrong' } }),
      sandbox.run(['send', 'main', '25', '--from', 'alice', '--rpc', node.rpc], { env }),
      sandbox.run(['send', alice.address.slice(0, -1), '1'], clientOptions)
    ])
  t.deepEqual(accounts, [alice, { name: 'main', address: initResult.address }])
  t.is(balance.confirmed.balance, '25')
  t.regex(tx.stdout, /^status +confirmed$/m)
  t.like(block, { hash: sendResult.block, txs: [sendResult.id], authority: initResult.authority })
  t.regex(status.stdout, new RegExp(`^network +${initResult.network}$`, 'm'))
  assertCommandError(t, wrongPassphraseResult, /passphrase does not unlock/)
  assertCommandError(t, overspendResult, /alice has 25, and this needs 26/)
  assertCommandError(t, badAddressResult, /mistyped or truncated/)
})

test('init stores no secret of the account in the clear, and never overwrites keys', async t => {
  const sandbox = new Sandbox(t)
  const initResult = await sandbox.runJson(['init', '--data-dir', 'a'], { env })
  const files = ['accounts/main.json', 'authority.json', 'genesis.json'].map(name => sandbox.resolvePath('a', name))
  const key = await loadAccountKey(files[0], env.CHAINMESH_PASSPHRASE)
  t.is(key.address, initResult.address)
  const contents = files.map(file => readFileSync(file, 'utf8'))
  for (const secret of [env.CHAINMESH_PASSPHRASE, Buffer.from(key.exportSeed()).toString('hex')])
    t.false(contents.join().includes(secret))
  t.is(statSync(sandbox.resolvePath('a')).mode & 0o077, 0)

  assertCommandError(t, await sandbox.run(['init', '--data-dir', 'a']), /already contains a genesis or a chain/)
  assertCommandError(t, await sandbox.run(['account', 'new', 'MAIN', '--data-dir', 'a']), /already an account "main"/)
  t.deepEqual(
    files.map(file => readFileSync(file, 'utf8')),
    contents
  )
})

test('init funds a main account that was made before it', async t => {
  const sandbox = new Sandbox(t)
  const { address } = await sandbox.runJson(['account', 'new'], { env })
  t.like(await sandbox.runJson(['init']), { address, passphrase: undefined })
})

test('a directory of another program, or with a newer layout, is not modified', async t => {
  const sandbox = new Sandbox(t)
  for (const [name, file, text] of [
    ['photos', 'cat.jpg', ''],
    ['newer', 'chainmesh.json', '{"version":2}'],
    ['damaged', 'chainmesh.json', '{']
  ]) {
    mkdirSync(sandbox.resolvePath(name))
    writeFileSync(sandbox.resolvePath(name, file), text)
  }
  const cases = {
    photos: /not a Chainmesh data directory.*cat\.jpg/,
    'photos/cat.jpg': /not a directory/,
    newer: /layout version 2/,
    damaged: /damaged/
  }
  await Promise.all(
    Object.entries(cases).map(async ([name, pattern]) =>
      assertCommandError(t, await sandbox.run(['account', 'new', '--data-dir', name]), pattern)
    )
  )
  t.deepEqual(readdirSync(sandbox.resolvePath('photos')), ['cat.jpg'])
})

test('an invalid command line prints one error line, and creates no files', async t => {
  const sandbox = new Sandbox(t)
  const cases = [
    [['stats'], /unknown command.*status/],
    [['init', '--data-dir', ''], /empty/],
    [['init', '--data-dir', '--json'], /--data-dir needs a value, and "--json"/],
    [['node', '--rpc-allowed-host', '--propose'], /--rpc-allowed-host needs a value/],
    [['devnet', '--txs', '20,000'], /plain digits/],
    [['node', '--genesis', 'a', '--network', 'b'], /cannot be used with/],
    [['account', 'new', '../escape'], /invalid account name/],
    [['account', 'new', '--passphrase-file', 'missing.txt'], /missing\.txt/],
    [['account', 'new', '--passphrase-file', 'utf16.txt'], /UTF-16/],
    [['init'], /CHAINMESH_PASSPHRASE has a line end/, { env: { CHAINMESH_PASSPHRASE: 'secret\r' } }],
    [['init'], /no terminal.*CHAINMESH_PASSPHRASE.*--passphrase-file/],
    [['account', 'new'], /no terminal.*CHAINMESH_PASSPHRASE/, { env: { CHAINMESH_PASSPHRASE: '' } }],
    [['init', '--passphrase-file', '/dev/zero'], /longer than/],
    [['block', '1.5'], /neither a height/]
  ]
  writeFileSync(sandbox.resolvePath('utf16.txt'), 'secret\r\n', 'utf16le')
  await Promise.all(
    cases.map(async ([args, pattern, options]) => assertCommandError(t, await sandbox.run(args, options), pattern))
  )
  t.false(existsSync(sandbox.resolvePath('.chainmesh')))
})

test('control characters from a node are replaced in text output, and escaped in JSON', async t => {
  const sandbox = new Sandbox(t)
  const result = { network: '\u001b[2J\u009b\u202e\nheight 9', addresses: [] }
  const server = createServer((_, response) => response.end(JSON.stringify([{ jsonrpc: '2.0', id: 0, result }])))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => server.close())
  const statusArgs = ['status', '--rpc', `127.0.0.1:${server.address().port}`]

  const [textResult, jsonResult] = await Promise.all([sandbox.run(statusArgs), sandbox.run([...statusArgs, '--json'])])
  t.regex(textResult.stdout, /^network +\uFFFD\[2J\uFFFD{3}height 9$/m)
  t.regex(jsonResult.stdout, /^[ -~]+\n$/)
  t.deepEqual(JSON.parse(jsonResult.stdout), result)
})

test('a path may start with a ~ that no shell expanded, and a variable may end in a stray CR', async t => {
  const sandbox = new Sandbox(t)
  const account = await sandbox.runJson(['account', 'new', '--data-dir=~/keys'], { env })
  t.deepEqual(readdirSync(sandbox.directory), ['keys'])
  writeFileSync(sandbox.resolvePath('a.toml'), 'data-dir = "keys"')
  await Promise.all(
    [{ CHAINMESH_DATA_DIR: '~/keys' }, { CHAINMESH_DATA_DIR: 'keys\r' }, { CHAINMESH_CONFIG: '~/a.toml \r' }].map(
      async variables => {
        t.deepEqual(await sandbox.runJson(['account', 'list'], { env: variables }), [account])
      }
    )
  )
})

test('spaces after a passphrase change neither a new key nor its unlocking', async t => {
  const sandbox = new Sandbox(t)
  writeFileSync(sandbox.resolvePath('passphrase.txt'), 'correct horse \r\n')
  const { address } = await sandbox.runJson(['account', 'new', '--passphrase-file', 'passphrase.txt'])
  for (const passphrase of ['correct horse', 'correct horse  ']) {
    t.is(
      (await loadAccountKey(sandbox.resolvePath('.chainmesh', 'accounts', 'main.json'), passphrase)).address,
      address
    )
  }
})
