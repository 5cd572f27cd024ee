import { readFileSync, writeFileSync } from 'node:fs'
import { genesisHash, loadAuthorityKey, openLedger, parseGenesis, signBlock } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { waitUntil, assertCommandError, Sandbox, setDiskFull } from '../support/command.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }
const testOnLinux = process.platform === 'linux' ? test : test.skip

/** A network in the default data directory, with the accounts `main` and `alice`. */
async function createNetwork(t) {
  const sandbox = new Sandbox(t)
  const { genesis: genesisFile } = await sandbox.runJson(['init'], { env })
  await sandbox.runJson(['account', 'new', 'alice'], { env })
  const genesis = parseGenesis(readFileSync(genesisFile))
  const key = await loadAuthorityKey(sandbox.resolvePath('.chainmesh', 'authority.json'))
  return {
    sandbox,
    genesis,
    genesisFile,
    startNode: async (...args) => sandbox.startNode('.chainmesh', ...args),
    runSend: async (node, ...args) => sandbox.run(['send', ...args, '--rpc', node.rpc], { env }),
    sendAndParse: async (node, ...args) => sandbox.runJson(['send', ...args, '--rpc', node.rpc], { env }),
    getAliceAccount: async node => sandbox.runJson(['account', 'balance', 'alice', '--rpc', node.rpc]),
    /** Creates one block per slot, with `txs` in the first block. */
    createBranch: (parent, slots, txs = []) =>
      slots.map((slot, index) => {
        return (parent = signBlock(key, { network: genesisHash(genesis), parent, slot, txs: index === 0 ? txs : [] }))
      })
  }
}

/** A node in this process, whose chain the test controls. */
async function startLocalNode(t, { sandbox, genesis }, init) {
  const ledger = await openLedger({ path: sandbox.resolvePath('local'), genesis, workers: 1 })
  const node = await createNode({ ...ledger, rpc: {}, ...init })
  t.teardown(async () => node.stop().then(ledger.close))
  return { ...ledger, node, rpc: node.rpcUrl }
}

const waitForPayments = async (getAliceAccount, node) =>
  waitUntil(async () => {
    const { confirmed, pending } = await getAliceAccount(node)
    return confirmed.balance === pending.balance && confirmed.balance
  })

test('concurrent sends are all paid, and only --nonce replaces', async t => {
  const { startNode, sendAndParse, runSend, getAliceAccount } = await createNetwork(t)
  const node = await startNode()
  const payments = [['1'], ['1'], ['10', '--fee', '3'], ['100', '--fee', '9']]
  const sendResults = await Promise.all(payments.map(async args => sendAndParse(node, 'alice', ...args)))
  t.deepEqual(sendResults.map(({ transfer }) => transfer.nonce).sort(), ['0', '1', '2', '3'])
  t.deepEqual(
    sendResults.filter(result => 'replaced' in result),
    []
  )

  const { nonce } = sendResults[2].transfer
  const [underpricedResult, nonceGapResult] = await Promise.all([
    runSend(node, 'main', '0', '--nonce', nonce, '--fee', '3'),
    runSend(node, 'alice', '1', '--nonce', '9')
  ])
  assertCommandError(t, underpricedResult, /a replacement needs a fee of at least 4, not 3/)
  assertCommandError(t, nonceGapResult, /the next nonce of main is 4/)
  const cancelResult = await runSend(node, 'main', '0', '--nonce', nonce, '--fee', '4')
  t.regex(cancelResult.stdout, new RegExp(`^replaced +${sendResults[2].id}$`, 'm'))

  await node.stop('SIGKILL')
  const authority = await startNode('--propose')
  t.is(await waitForPayments(getAliceAccount, authority), '102')
  assertCommandError(t, await runSend(authority, 'main', '0', '--nonce', nonce, '--fee', '9'), /nonce \d is used/)
})

test('a node of another network, or an implausible fee, is rejected before anything is signed', async t => {
  const [localNetwork, foreignNetwork] = await Promise.all([createNetwork(t), createNetwork(t)])
  const node = await foreignNetwork.startNode('--min-fee', '60')
  const { sandbox, genesis, genesisFile, runSend } = localNetwork
  writeFileSync(
    sandbox.resolvePath('network.toml'),
    `network = "0x${Buffer.from(genesisHash(genesis)).toString('hex')}"`
  )
  writeFileSync(sandbox.resolvePath('genesis.toml'), `genesis = ${JSON.stringify(genesisFile)}`)
  const results = await Promise.all([
    ...[['--config', 'network.toml'], ['--config', 'genesis.toml'], []].map(async args =>
      runSend(node, 'alice', '1', ...args)
    ),
    sandbox.run(['account', 'balance', '--config', 'network.toml', '--rpc', node.rpc])
  ])
  for (const result of results)
    assertCommandError(t, result, new RegExp(`is on the network ${node.network}, and .* names`))

  const [explicitNetworkResult, highFeeResult, lowFeeResult, allowedHighFeeResult] = await Promise.all([
    runSend(node, 'alice', '1', '--network', node.network),
    foreignNetwork.runSend(node, 'alice', '5', '--fee', '5000'),
    foreignNetwork.runSend(node, 'alice', '5'),
    foreignNetwork.sendAndParse(node, 'alice', '5', '--fee', '5000', '--allow-high-fee')
  ])
  assertCommandError(t, explicitNetworkResult, /main has 0/)
  assertCommandError(t, highFeeResult, /the fee 5000 is more than 10 times the amount 5.*--allow-high-fee/)
  assertCommandError(t, lowFeeResult, /the fee is 1, and this node's minimum fee is 60/)
  t.like(allowedHighFeeResult, { transfer: { fee: '5000', nonce: '0' } })
})

test('a node that is behind is rejected before anything is signed', async t => {
  const network = await createNetwork(t)
  const source = await startLocalNode(t, network, { blockSync: { maxServeBytesPerSecond: 1 } })
  await source.chain.import(network.createBranch(source.chain.genesis, [1, 2, 3]))
  source.chain.read = () => new Promise(() => {})
  const node = await network.startNode('--bootstrap', source.node.addresses[0])
  assertCommandError(
    t,
    await network.runSend(node, 'alice', '1'),
    /the node is behind, so nothing was signed: its head/
  )
  t.is((await network.getAliceAccount(node)).pending.balance, '0')
})

test('--wait returns at the first block, and --wait final continues through a reorganisation', async t => {
  const network = await createNetwork(t)
  const { sandbox, createBranch } = network
  const { chain, mempool, rpc } = await startLocalNode(t, network)
  const startSend = args => sandbox.start(['send', ...args, '--json', '--rpc', rpc], { env })
  writeFileSync(sandbox.resolvePath('wait.toml'), 'wait = true')
  const confirmedSends = [startSend(['--wait', 'alice', '1']), startSend(['alice', '2', '--config', 'wait.toml'])]
  const [finalSend, interruptedSend] = [
    startSend(['alice', '3', '--wait', 'final']),
    startSend(['alice', '4', '--wait=final'])
  ]
  await waitUntil(() => mempool.size === 4)
  await chain.import(createBranch(chain.genesis, [1], mempool.select()))
  for (const { ended } of confirmedSends)
    t.like(JSON.parse((await ended).stdout), { status: 'confirmed', final: false })
  assertCommandError(
    t,
    await interruptedSend.stop('SIGINT'),
    /interrupted; the transfer may still be paid.*chainmesh tx [0-9a-f]{64}/
  )

  const fork = createBranch(chain.genesis, [2, 3])
  await chain.import(fork)
  await chain.import(createBranch(fork.at(-1), [4], mempool.select()))
  await chain.finalize(chain.status().hash)
  t.like(JSON.parse((await finalSend.ended).stdout), { status: 'confirmed', height: 3, final: true })
})

test('a deep reorganisation is a warning with its depth, and so is an equivocation', async t => {
  const network = await createNetwork(t)
  const source = await startLocalNode(t, network)
  const createSlots = (count, first) => Array.from({ length: count }, (_, index) => first + index)
  await source.chain.import(network.createBranch(source.chain.genesis, createSlots(7, 1)))
  const node = await network.startNode('--bootstrap', source.node.addresses[0])
  await waitUntil(async () => (await new RpcClient(node.rpc).call('node_status')).height === 7)
  source.equivocations.removeAllListeners('equivocation')
  await source.chain.import(network.createBranch(source.chain.genesis, createSlots(8, 7)))
  t.like(JSON.parse((await node.waitForOutput('stderr', /.*deep reorganisation.*/))[0]), { level: 40, depth: 7 })
  t.like(JSON.parse((await node.waitForOutput('stderr', /.*equivocation.*/))[0]), { level: 40, slot: 7 })
})

testOnLinux('a send through a node whose disk is full gives its id, and is not relayed', async t => {
  const { sandbox, genesisFile, startNode, runSend, sendAndParse, getAliceAccount } = await createNetwork(t)
  const authority = await startNode('--propose')
  const follower = await sandbox.startNode('follower', '--genesis', genesisFile)
  setDiskFull(follower, true)
  for (const amount of ['1', '10']) {
    assertCommandError(
      t,
      await runSend(follower, 'alice', amount),
      /cannot write.*may still be paid.*chainmesh tx [0-9a-f]{64}/
    )
  }
  t.is((await new RpcClient(follower.rpc).call('node_status')).mempool, 0)
  setDiskFull(follower, false)
  t.like(await sendAndParse(follower, 'alice', '100'), { transfer: { nonce: '0' } })
  await follower.stop('SIGKILL')
  const restartedNode = await sandbox.startNode('follower', '--bootstrap', authority.addresses[0])
  t.is(await waitForPayments(getAliceAccount, restartedNode), '100')
})
