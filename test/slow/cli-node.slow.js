import { once } from 'node:events'
import { existsSync, readdirSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { fileURLToPath } from 'node:url'
import test from 'ava'
import { toHex } from '@chainmesh/core'
import { createGenesis, formatGenesis, generateKey, genesisHash, signTransfer } from '@chainmesh/ledger'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { ANY_PORT_ADDRESS, waitUntil, assertCommandError, Sandbox } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

const BOOTSTRAP_SCRIPT = fileURLToPath(new URL('../../scripts/bootstrap-node', import.meta.url))

/** Writes a genesis whose authority never runs, and returns the genesis hash. */
function writeGenesis(sandbox, file, fundedKeys = []) {
  const genesis = createGenesis({
    authorities: [generateKey().address],
    accounts: fundedKeys.map(({ address }) => ({ address, balance: 1000n }))
  })
  writeFileSync(sandbox.resolvePath(file), formatGenesis(genesis))
  return genesisHash(genesis)
}

test.serial(
  'with no proposer, valid and invalid transfers sent to one node leave the same pending balances on all',
  async t => {
    const sandbox = new Sandbox(t)
    const [alice, bob, carol] = [generateKey(), generateKey(), generateKey()]
    const network = writeGenesis(sandbox, 'genesis.json', [alice, bob])
    const {
      addresses: [bootstrap]
    } = await sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS])
    const nodes = await Promise.all([
      sandbox.startNode('a', '--bootstrap', bootstrap, '--genesis', 'genesis.json'),
      sandbox.startNode('b', '--bootstrap', bootstrap, '--genesis', 'genesis.json'),
      sandbox.startNode('c', '--bootstrap', bootstrap, '--network', toHex(network))
    ])
    const clients = nodes.map(node => new RpcClient(node.rpc))
    await Promise.all(
      clients.map(async client =>
        waitUntil(async () => {
          const peers = JSON.stringify(await client.call('node_peers'))
          return nodes.filter(node => peers.includes(node.peerId)).length === 2
        })
      )
    )

    const createTransfer = (from, fields) =>
      signTransfer(from, { network, to: carol.publicKey, amount: 100n, fee: 1n, nonce: 0n, ...fields })
    const forgedTx = createTransfer(bob, { amount: 900n }).map((byte, index, bytes) =>
      index === bytes.length - 1 ? byte ^ 1 : byte
    )
    const validTxs = [createTransfer(alice), createTransfer(alice, { nonce: 1n }), createTransfer(bob, { amount: 7n })]
    const invalidTxs = [
      forgedTx,
      createTransfer(bob, { network: new Uint8Array(32) }),
      Uint8Array.of(1, 2, 3),
      createTransfer(alice, { nonce: 2n, amount: 5000n })
    ]
    const sendTxs = async txs => clients[0].batch(txs.map(tx => ({ method: 'tx_send', params: { tx: toHex(tx) } })))
    const rejections = await sendTxs(invalidTxs.slice(0, 3))
    t.deepEqual(
      rejections.map(({ error }) => error?.code),
      ['BAD_SIGNATURE', 'BAD_SIGNATURE', 'BAD_ENCODING']
    )
    const outcomes = await sendTxs([...validTxs.slice(0, 2), invalidTxs[3], validTxs[2]])
    t.deepEqual(
      outcomes.map(({ result }) => result?.outcome === 'accepted'),
      [true, true, false, true]
    )

    for (const client of clients) {
      await waitUntil(async () => (await client.call('node_status')).mempool >= validTxs.length)
      const accounts = await Promise.all(
        [alice, bob, carol].map(async ({ address }) => client.call('account_get', { address }))
      )
      t.deepEqual(
        accounts.map(({ pending }) => pending.balance),
        ['798', '992', '207']
      )
      t.deepEqual(
        accounts.map(({ confirmed }) => confirmed.balance),
        ['1000', '1000', '0']
      )
      t.like(await client.call('node_status'), { height: 0, mempool: validTxs.length })
    }
    t.regex((await sandbox.run(['peers', '--rpc', nodes[0].rpc])).stdout, new RegExp(`^${nodes[2].peerId} `, 'm'))
  }
)

test.serial('a node locks its directory until it exits, and restarts with its identity and its chain', async t => {
  const sandbox = new Sandbox(t)
  const { network } = await sandbox.runJson(['init', '--data-dir', 'a'], { env })
  const firstRun = await sandbox.startNode('a', '--propose')
  const block = await waitUntil(async () =>
    new RpcClient(firstRun.rpc).call('block_get', { height: 1 }).catch(() => {})
  )
  assertCommandError(t, await sandbox.run(['node', '--data-dir', 'a', '--rpc-port', '0']), /in use by another process/)
  await firstRun.stop('SIGKILL')

  const otherNetwork = toHex(writeGenesis(sandbox, 'other.json'))
  assertCommandError(
    t,
    await sandbox.run(['node', '--data-dir', 'a', '--genesis', 'other.json']),
    new RegExp(`network ${network}, not to ${otherNetwork}`)
  )
  const secondRun = await sandbox.startNode('a')
  t.like(secondRun, { peerId: firstRun.peerId, network })
  t.deepEqual(await new RpcClient(secondRun.rpc).call('block_get', { height: 1 }), block)

  const foreignNode = await sandbox.startNode('b', '--genesis', 'other.json', '--bootstrap', secondRun.addresses[0])
  await foreignNode.waitForOutput('stderr', /"reason":"[^"]*network/)
  t.like(await secondRun.stop('SIGINT'), { code: 0 })
  t.like(await foreignNode.stop('SIGTERM'), { code: 0 })
})

test.serial('the bootstrap node keeps its identity, also as a script, and a node cannot use its directory', async t => {
  const sandbox = new Sandbox(t)
  const args = ['--data-dir', 'boot', '--listen', ANY_PORT_ADDRESS]
  const firstRun = await sandbox.startServer(['bootstrap', ...args])
  t.like(await firstRun.stop('SIGINT'), { code: 0 })

  const secondRun = sandbox.start(args, { program: BOOTSTRAP_SCRIPT })
  const [, address] = await secondRun.waitForOutput('stdout', /^address +(\/ip4\/127\.0\.0\.1\/tcp\/[1-9]\S+)\n/m)
  t.true(address.endsWith(`/p2p/${firstRun.peerId}`))
  assertCommandError(t, await sandbox.run(['node', '--data-dir', 'boot']), /belongs to a bootstrap node/)

  const joiningNode = sandbox.start([
    'node',
    '--data-dir',
    'new/node',
    '--rpc-port',
    '0',
    '--network',
    'ab'.repeat(32),
    '--bootstrap',
    address
  ])
  await joiningNode.waitForOutput('stderr', /waiting for a peer that has the genesis/)
  t.like(await joiningNode.stop('SIGTERM'), { code: 0, stdout: '' })
  t.false(existsSync(sandbox.resolvePath('new')))
  t.like(await secondRun.stop('SIGTERM'), { code: 0 })
})

test.serial('a bootstrap address that stays down is one warning, with or without the genesis', async t => {
  const sandbox = new Sandbox(t)
  const network = toHex(writeGenesis(sandbox, 'genesis.json'))
  const closingServer = createServer(socket => socket.destroy())
  await once(closingServer.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => closingServer.close())
  const commonArgs = [
    '--rpc-port',
    '0',
    '--log-level',
    'debug',
    '--bootstrap',
    `/ip4/127.0.0.1/tcp/${closingServer.address().port}`
  ]

  await Promise.all(
    [
      ['--genesis', 'genesis.json'],
      ['--network', network]
    ].map(async (joinArgs, index) => {
      const node = sandbox.start(['node', '--data-dir', `data-${index}`, ...joinArgs, ...commonArgs])
      await node.waitForOutput('stderr', /(cannot reach[^]*){3}/)
      const { code, stderr } = await node.stop()
      t.is(code, 0)
      t.is(stderr.match(/"level":40.*cannot reach/g).length, 1)
    })
  )
})

test.serial('a node that cannot start prints the cause in one line, and leaves no files', async t => {
  const sandbox = new Sandbox(t)
  writeGenesis(sandbox, 'good.json')
  writeFileSync(sandbox.resolvePath('bad.json'), '{"version":1}')
  const busyServer = createServer()
  await once(busyServer.listen(0, '127.0.0.1'), 'listening')
  t.teardown(() => busyServer.close())
  const { port } = busyServer.address()
  const busyAddress = `/ip4/127.0.0.1/tcp/${port}`
  const joinArgs = ['node', '--network', 'ab'.repeat(32), '--bootstrap', busyAddress]

  const cases = [
    [['node', '--genesis', 'good.json', '--rpc-port', String(port)], /for RPC: the port is already in use/],
    [['node', '--genesis', 'good.json', '--rpc-port', '0', '--listen', busyAddress], /port is already in use/],
    [['bootstrap', '--listen', busyAddress], /port is already in use/],
    [[...joinArgs, '--listen', 'localhost:1'], /"localhost:1" is not a multiaddr/],
    [[...joinArgs, '--rpc-port', '0', '--rpc-host', '0.0.0.0'], /needs a token/],
    [[...joinArgs, '--rpc-port', String(port)], /for RPC: the port is already in use/],
    [[...joinArgs, '--rpc-port', '0', '--zmq-pub', `tcp://127.0.0.1:${port}`], /cannot publish on/],
    [['node', '--genesis', 'bad.json'], /bad\.json: the genesis is not valid/],
    [['node'], /contains no genesis/]
  ]
  await Promise.all(
    cases.map(async ([args, pattern], index) =>
      assertCommandError(t, await sandbox.run([...args, '--data-dir', `data-${index}`]), pattern)
    )
  )
  t.deepEqual(readdirSync(sandbox.directory).sort(), ['bad.json', 'good.json'])
})

test.serial('a printed peer id persists when a node is stopped before it has its genesis', async t => {
  const sandbox = new Sandbox(t)
  const { addresses } = await sandbox.startServer(['bootstrap', '--listen', ANY_PORT_ADDRESS])
  const joiningNode = sandbox.start([
    'node',
    '--rpc-port',
    '0',
    '--network',
    'ab'.repeat(32),
    '--bootstrap',
    addresses[0]
  ])
  await joiningNode.waitForOutput('stderr', /waiting for a peer that has the genesis/)
  const identity = await sandbox.runJson(['identity'])
  await joiningNode.stop()
  t.deepEqual(await sandbox.runJson(['identity']), identity)
})

test.serial('a first write that fails or is interrupted leaves the directory usable', async t => {
  const sandbox = new Sandbox(t)
  assertCommandError(t, await sandbox.run(['account', 'new'], { env, shell: 'ulimit -f 0' }), /EFBIG/)
  writeFileSync(sandbox.resolvePath('.chainmesh', 'chainmesh.json.left-by-a-killed-process.tmp'), '')
  t.like(await sandbox.runJson(['account', 'new'], { env }), { name: 'main' })
})
