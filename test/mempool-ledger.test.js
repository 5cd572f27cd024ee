import { toHex } from '@chainmesh/core'
import { createGenesis, openLedger, signTransfer, getTransferId } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { connect, until } from '@chainmesh/testkit'
import test from 'ava'
import { alice, authorities, bob, createTempDirectory } from '../packages/ledger/test/fixtures.js'

const genesis = createGenesis({
  blockIntervalMs: 1000,
  authorities: [authorities[0].address],
  accounts: [{ address: alice.address, balance: 1000n }]
})

async function startNode(t) {
  const ledger = await openLedger({ path: await createTempDirectory(t), genesis, workers: 1 })
  t.teardown(ledger.close)
  const node = await createNode({
    ...ledger,
    nodeManager: { minPeers: 0 },
    mempoolSync: { intervalMs: 50, settleMs: 50 }
  })
  t.teardown(node.stop)
  node.removed = []
  node.mempool.on('removed', removed => node.removed.push(...removed.map(({ id, cause }) => [toHex(id), cause])))
  return node
}

const waitUntilPooled = async (nodes, tx) =>
  Promise.all(nodes.map(({ mempool }) => until(mempool, 'added', () => mempool.has(getTransferId(tx)))))

test('a fee replacement made during a partition reaches every node after the partition ends', async t => {
  const nodes = await Promise.all([1, 2, 3, 4].map(async () => startNode(t)))
  const [nodeA, nodeB, nodeC, nodeD] = nodes
  const createTransfer = (nonce, fee) =>
    signTransfer(alice, { network: nodeA.chain.network, to: bob.publicKey, amount: 1n, fee, nonce })
  const [originalTx, replacementTx, nextTx] = [createTransfer(0n, 1n), createTransfer(0n, 5n), createTransfer(1n, 1n)]
  await Promise.all([connect(nodeA.host, nodeB.host), connect(nodeB.host, nodeC.host), connect(nodeC.host, nodeD.host)])
  await nodeA.services.txRelay.publish([originalTx])
  await waitUntilPooled(nodes, originalTx)

  await nodeB.host.hangUp(nodeC.host.peerId)
  await Promise.all(
    [nodeB, nodeC].map(({ services: { nodeManager } }) =>
      until(nodeManager, 'leave', () => nodeManager.list().length === 1)
    )
  )
  await Promise.all([nodeA.services.txRelay.publish([nextTx]), nodeD.services.txRelay.publish([replacementTx])])
  await Promise.all([waitUntilPooled([nodeA, nodeB], nextTx), waitUntilPooled([nodeC, nodeD], replacementTx)])
  t.false(nodeB.mempool.has(getTransferId(replacementTx)))

  await connect(nodeB.host, nodeC.host)
  await Promise.all([waitUntilPooled(nodes, nextTx), waitUntilPooled(nodes, replacementTx)])
  for (const { mempool, removed, services } of nodes) {
    t.deepEqual(mempool.select().map(toHex), [replacementTx, nextTx].map(toHex))
    t.deepEqual(removed, [[toHex(getTransferId(originalTx)), 'replaced']])
    t.deepEqual(services.nodeManager.describe().bans, [])
  }
})
