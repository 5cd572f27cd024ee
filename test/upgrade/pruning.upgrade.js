/** A data directory that the released program wrote can be pruned, and serves snapshots. */
import { cp, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { pathToFileURL } from 'node:url'
import { toHex } from '@chainmesh/core'
import { getTransferId, openLedger } from '@chainmesh/ledger'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { Sandbox, waitUntil } from '../support/command.js'
import { buildRelease } from './release.js'

// Far beyond the ledger's finality depth of 1,000, so that there is much to prune.
const BLOCK_COUNT = 6000
const PRUNING_OPTIONS = ['--retain-blocks', '100', '--snapshot-interval', '500']
const KILL_COUNT = 12
const PRUNE_PROGRAM = join(import.meta.dirname, 'prune-process.js')

/** Writes a chain with the release's ledger, one transfer to a block. `nextBlock` is not imported. */
async function writeReleaseDirectory(sandbox, name) {
  const directory = buildRelease()
  const release = await import(pathToFileURL(join(directory, 'packages/ledger/dist/index.js')))
  const [authority, alice, bob] = Array.from({ length: 3 }, () => release.generateKey())
  const accounts = [{ address: alice.address, balance: 1_000_000n }]
  const genesis = release.createGenesis({ authorities: [authority.address], accounts })
  const network = release.genesisHash(genesis)
  let parent = release.encodeGenesis(genesis)
  const txs = Array.from({ length: BLOCK_COUNT }, (_, index) =>
    release.signTransfer(alice, { network, to: bob.publicKey, amount: 2n, fee: 1n, nonce: BigInt(index) })
  )
  const blocks = txs.map(
    (tx, index) => (parent = release.signBlock(authority, { network, parent, slot: index + 1, txs: [tx] }))
  )
  await writeFile(sandbox.resolvePath('genesis.json'), release.formatGenesis(genesis))
  const nodeArgs = ['node', '--data-dir', name, '--genesis', 'genesis.json', '--rpc-port', '0']
  await (await sandbox.startServer(nodeArgs, { program: join(directory, 'bin/chainmesh.js') })).stop()
  const ledger = await release.openLedger({ path: sandbox.resolvePath(name, 'chain'), genesis })
  while (blocks.length > 0) await ledger.chain.import(blocks.splice(0, 100))
  const { stateHash } = ledger.statusFields()
  await ledger.close()
  const nextBlock = release.signBlock(authority, { network, parent, slot: BLOCK_COUNT + 1, txs: [] })
  return { txs, stateHash, recipient: bob.address, nextBlock: toHex(nextBlock) }
}

test.serial('a directory of the release is pruned, and serves a snapshot to a new node', async t => {
  const sandbox = new Sandbox(t)
  const { txs, stateHash, recipient, nextBlock } = await writeReleaseDirectory(sandbox, 'node')
  t.like(await sandbox.run(['node/chain', nextBlock], { program: PRUNE_PROGRAM }), { code: 0 })
  const node = await sandbox.startNode('node', ...PRUNING_OPTIONS)
  const rpc = new RpcClient(node.rpc)
  const { lowest } = await rpc.call('node_status')
  t.true(lowest > BLOCK_COUNT / 2)
  await t.throwsAsync(rpc.call('block_get', { height: 1 }), { code: 'PRUNED' })
  t.like(await rpc.call('tx_status', { id: toHex(getTransferId(txs[0])) }), { status: 'unknown', lowest })

  const { id } = await sandbox.runJson(['snapshot', 'create', '--rpc', node.rpc])
  const joinOptions = ['--network', node.network, '--snapshot', id, '--bootstrap', node.addresses[0]]
  const joiner = await sandbox.startNode('joiner', ...joinOptions)
  const joinerRpc = new RpcClient(joiner.rpc)
  await waitUntil(async () => (await joinerRpc.call('node_status')).height === BLOCK_COUNT + 1)
  t.like(await joinerRpc.call('node_status'), { stateHash, lowest: BLOCK_COUNT + 1 })
  t.like(await joinerRpc.call('account_get', { address: recipient }), { confirmed: { balance: `${2 * BLOCK_COUNT}` } })

  await Promise.all([node.stop(), joiner.stop()])
  for (const name of ['node', 'joiner']) t.like(await sandbox.runJson(['verify', '--data-dir', name]), { ok: true })
})

test.serial('SIGKILL in the first pruning of a directory of the release loses nothing', async t => {
  const sandbox = new Sandbox(t)
  const { txs, stateHash, nextBlock } = await writeReleaseDirectory(sandbox, 'original')
  const startPruning = async name => {
    await cp(sandbox.resolvePath('original'), sandbox.resolvePath(name), { recursive: true })
    const command = sandbox.start([join(name, 'chain'), nextBlock], { program: PRUNE_PROGRAM })
    await command.waitForOutput('stdout', /opened/)
    return command
  }
  const uninterrupted = await startPruning('uninterrupted')
  const startedAt = performance.now()
  await uninterrupted.ended
  const durationMs = performance.now() - startedAt

  for (let index = 0; index < KILL_COUNT; index++) {
    const name = `killed-${index}`
    const command = await startPruning(name)
    await sleep((durationMs * index) / KILL_COUNT)
    await command.stop('SIGKILL')
    t.like(await sandbox.runJson(['verify', '--data-dir', name]), { ok: true })

    const { chain, statusFields, close } = await openLedger({ path: sandbox.resolvePath(name, 'chain'), workers: 1 })
    const { height, lowest } = chain.status()
    t.log(`killed at lowest ${lowest}`)
    t.true(height >= BLOCK_COUNT)
    t.is(statusFields().stateHash, stateHash)
    t.is(chain.read(lowest, BLOCK_COUNT + 2, Infinity).length, height - lowest + 1)
    t.true(txs.every((tx, txIndex) => txIndex + 1 < lowest || chain.findTx(getTransferId(tx)).height === txIndex + 1))
    await close()
  }
})
