import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { toHex } from '@chainmesh/core'
import { encodeGenesis } from '@chainmesh/ledger'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'
import { assertCommandError, Sandbox, waitUntil } from '../support/command.js'

const OTHER_HASH = 'ab'.repeat(32)

const getStatus = async ({ rpc }) => new RpcClient(rpc).call('node_status')

async function waitForHeight(node, minHeight) {
  return waitUntil(async () => {
    const status = await getStatus(node)
    return status.height >= minHeight && status
  })
}

/** Adds a stopped node with `blockCount` blocks, of which the first three have transfers. */
async function createFixture(t, blockCount, args = []) {
  const network = await createLedgerNetwork(t)
  const blocks = network.createBlocks(encodeGenesis(network.genesis), 3, 4)
  blocks.push(...network.createBlocks(blocks.at(-1), blockCount - 3, 0))
  const source = await network.add('source', { blocks, args })
  return { sandbox: new Sandbox(t), network, networkHash: toHex(network.hash), source, blocks }
}

test.serial('a node waits for its pinned snapshot, starts from it, and restarts with the same options', async t => {
  const { sandbox, network, networkHash, source } = await createFixture(t, 10)
  await source.start()
  const { rpc } = source.ready
  t.deepEqual(await sandbox.runJson(['snapshot', 'list', '--rpc', rpc]), [])
  const snapshot = await sandbox.runJson(['snapshot', 'create', '--rpc', rpc])
  const { head, stateHash } = await network.getStatus(source)
  t.deepEqual(Object.keys(snapshot), ['id', 'height', 'hash', 'bytes'])
  t.like(snapshot, { height: 10, hash: head })
  t.deepEqual(await sandbox.runJson(['snapshot', 'list', '--data-dir', source.dataDir]), [snapshot])
  assertCommandError(t, await sandbox.run(['node', '--snapshot', snapshot.id]), /--snapshot needs --network/)
  assertCommandError(t, await sandbox.run(['node', '--snapshot', 'abcd']), /snapshot id must have 64 hex digits, not 4/)

  const joinArgs = ['--network', networkHash, '--bootstrap', source.address]
  const waitingNode = await sandbox.startNode('joiner', ...joinArgs, '--snapshot', OTHER_HASH)
  await waitingNode.waitForOutput('stderr', /still waiting for the snapshot: .*peer/)
  const { stdout } = await sandbox.run(['status', '--data-dir', 'joiner'])
  t.regex(stdout, new RegExp(`^snapshot +searching\nsnapshotId +${OTHER_HASH}$[^]*^height +0$`, 'm'))
  await waitingNode.stop()

  writeFileSync(sandbox.resolvePath('joiner.toml'), `snapshot = " 0X${snapshot.id.toUpperCase()} "\n`)
  const startJoiner = async () => sandbox.startNode('joiner', ...joinArgs, '--config', 'joiner.toml')
  const joiner = await startJoiner()
  t.like(await waitForHeight(joiner, 10), { head, stateHash, lowest: 10 })
  await joiner.waitForOutput('stderr', new RegExp(`"id":"${snapshot.id}".*snapshot restored`))
  await joiner.stop()

  await source.stop()
  const { snapshot: progress, height } = await getStatus(await startJoiner())
  t.deepEqual([progress, height], [undefined, 10])
})

test.serial('a stopped node exports a snapshot, which a new directory imports whole or not at all', async t => {
  const { sandbox, networkHash, source } = await createFixture(t, 10)
  const runOnSource = async (...args) => sandbox.run(['snapshot', ...args, '--data-dir', source.dataDir])
  const runImport = async (...args) => sandbox.run(['snapshot', 'import', '--data-dir', 'new/node', ...args])
  assertCommandError(t, await runOnSource('export', 'state.bin'), /has no snapshot: take one/)
  const snapshot = JSON.parse((await runOnSource('create', '--json')).stdout)
  t.regex((await runOnSource('list')).stdout, new RegExp(`^id +height +hash +bytes\n${snapshot.id} +10 `))
  t.like(JSON.parse((await runOnSource('export', `0x${snapshot.id}`, 'state.bin', '--json')).stdout), snapshot)
  const contents = readFileSync(sandbox.resolvePath('state.bin'))
  assertCommandError(t, await runOnSource('export', 'state.bin'), /already exists/)
  assertCommandError(t, await runOnSource('export', snapshot.id), /the output file is missing/)
  assertCommandError(t, await runOnSource('export', OTHER_HASH, 'other.bin'), /has no snapshot abab/)
  assertCommandError(t, await runOnSource('import', 'state.bin'), /is at height 10, which is not below/)
  assertCommandError(t, await sandbox.run(['snapshot', 'list', '--data-dir', 'absent']), /contains no chain database/)

  writeFileSync(sandbox.resolvePath('truncated.bin'), contents.subarray(0, -1))
  writeFileSync(sandbox.resolvePath('damaged.bin'), contents.with(-1, contents.at(-1) ^ 1))
  for (const [args, pattern] of [
    [['absent.bin'], /there is no such file/],
    [['truncated.bin'], /truncated\.bin/],
    [['damaged.bin'], /damaged\.bin/],
    [['state.bin', '--network', OTHER_HASH], /is a snapshot of the network \w+, not of abab/],
    [['state.bin', '--snapshot', OTHER_HASH], /is the snapshot \w+, not abab/]
  ]) {
    assertCommandError(t, await runImport(...args), pattern)
    t.false(existsSync(sandbox.resolvePath('new')))
  }
  mkdirSync(sandbox.resolvePath('new/node'), { recursive: true })
  assertCommandError(t, await runImport('damaged.bin'), /damaged\.bin/)
  t.deepEqual(readdirSync(sandbox.resolvePath('new/node')), [])

  const { stdout } = await runImport('state.bin', '--network', networkHash, '--snapshot', snapshot.id, '--json')
  t.deepEqual(JSON.parse(stdout), { ...snapshot, network: networkHash })
  t.like(await sandbox.runJson(['verify', '--data-dir', 'new/node']), { ok: true, head: snapshot.hash, lowest: 10 })
})

test.serial('a node logs its periodic snapshots and prunes below them, and verify reports what it checked', async t => {
  const { sandbox, network, networkHash, source } = await createFixture(t, 1500)
  await source.start()
  const env = { CHAINMESH_SNAPSHOT_INTERVAL: '400', CHAINMESH_RETAIN_BLOCKS: '10' }
  const args = ['--data-dir', 'pruned', '--rpc-port', '0', '--network', networkHash, '--bootstrap', source.address]
  const node = await sandbox.startServer(['node', ...args], { env })
  const [, id] = await node.waitForOutput('stderr', /"id":"(\w+)","height":400,.*snapshot taken/)
  await waitUntil(async () => (await getStatus(node)).lowest > 0)
  t.is((await waitForHeight(node, 1500)).stateHash, (await network.getStatus(source)).stateHash)
  t.regex((await sandbox.run(['status', '--data-dir', 'pruned'])).stdout, /^lowest +\d+;/m)
  const [prunedTxId] = network.workload.ids
  t.regex((await sandbox.run(['tx', prunedTxId, '--rpc', node.rpc])).stdout, /^searched +from height \d+;/m)
  assertCommandError(t, await sandbox.run(['block', '1', '--rpc', node.rpc]), /pruned/)

  await source.stop()
  const newNode = await sandbox.startNode('new', '--network', networkHash, '--bootstrap', node.addresses[0])
  await newNode.waitForOutput('stderr', /behind: .*pruned the block at height 1\b/)
  await node.stop('SIGKILL')

  t.like(await sandbox.runJson(['snapshot', 'list', '--data-dir', 'pruned']), [{ id, height: 400 }])
  const { stdout } = await sandbox.run(['verify', '--data-dir', 'pruned'])
  t.regex(stdout, /^blocks +checked from height \d+ to 1500;.*\nstate +replayed from the snapshot at height 400,/m)
})

test.serial("the devnet's late joiner starts from a snapshot", async t => {
  const args = ['devnet', '--snapshot', '--nodes', '2', '--txs', '100']
  const { converged, nodes, snapshot } = await new Sandbox(t).runJson(args)
  t.true(converged)
  t.true(snapshot.lowest > 0 && nodes.at(-1).height > snapshot.height)
  t.is(new Set(nodes.map(({ stateHash }) => stateHash)).size, 1)
})
