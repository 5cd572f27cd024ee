/** A data directory that the released program wrote opens completely, and the two versions interoperate. */
import { join } from 'node:path'
import { RpcClient } from '@chainmesh/node/rpc-client'
import test from 'ava'
import { waitUntil, Sandbox } from '../support/command.js'
import { buildRelease } from './release.js'

const env = { CHAINMESH_PASSPHRASE: 'correct horse' }

test('the keys, identity, chain and acknowledged transfers of the release survive an upgrade', async t => {
  const sandbox = new Sandbox(t)
  const release = { env, program: join(buildRelease(), 'bin/chainmesh.js') }
  const startRelease = async (...args) => sandbox.startServer(['node', '--rpc-port', '0', ...args], release)
  const sendTransfer = async (node, options, ...args) =>
    sandbox.runJson(['send', 'alice', ...args, '--data-dir', 'node', '--rpc', node.rpc], options)

  await sandbox.runJson(['init', '--data-dir', 'node'], release)
  const alice = await sandbox.runJson(['account', 'new', 'alice', '--data-dir', 'node'], release)
  const proposerNode = await startRelease('--data-dir', 'node', '--propose')
  const confirmedTransfer = await sendTransfer(proposerNode, release, '100', '--wait')
  await proposerNode.stop()
  // The release acknowledged transfers with no fee, which the default minimum now refuses.
  const idleNode = await startRelease('--data-dir', 'node')
  const pendingTransfers = [
    await sendTransfer(idleNode, release, '20'),
    await sendTransfer(idleNode, release, '3', '--fee', '0')
  ]
  await idleNode.stop('SIGKILL')

  t.like(await sandbox.runJson(['verify', '--data-dir', 'node']), { ok: true, transfers: 1, queued: 3 })
  const upgradedNode = await sandbox.startNode('node', '--propose')
  t.like(upgradedNode, { peerId: idleNode.peerId, network: idleNode.network })
  const lastTransfer = await sendTransfer(upgradedNode, { env }, '4000', '--wait')
  t.is(lastTransfer.transfer.nonce, '3')

  const follower = await startRelease(
    '--data-dir',
    'follower',
    '--network',
    upgradedNode.network,
    '--bootstrap',
    upgradedNode.addresses[0]
  )
  for (const rpc of [upgradedNode, follower].map(node => new RpcClient(node.rpc))) {
    for (const { id } of [confirmedTransfer, ...pendingTransfers, lastTransfer]) {
      await waitUntil(async () => (await rpc.call('tx_status', { id })).status === 'confirmed')
    }
    t.like(await rpc.call('account_get', { address: alice.address }), { confirmed: { balance: '4123' } })
  }
  await upgradedNode.stop()
  t.like(await sandbox.runJson(['verify', '--data-dir', 'node']), { ok: true, transfers: 4 })
})
