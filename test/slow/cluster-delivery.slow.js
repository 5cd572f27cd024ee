import { toHex } from '@chainmesh/core'
import { signTransfer } from '@chainmesh/ledger'
import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'

const SEED = 5
const TRANSFER_COUNT = 10_000
const TRANSFERS_PER_REQUEST = 250

const waitForPeerCount = async (network, nodes, peerCount) =>
  network.waitUntil(async () => {
    return (await Promise.all(nodes.map(async node => network.getStatus(node)))).every(
      ({ peers }) => peers >= peerCount
    )
  })

test.serial(
  'transfers given to a node with no peers, which is then killed, reach everyone once it connects',
  async t => {
    const network = await createLedgerNetwork(t)
    const proposer = await network.start('proposer', { key: network.authorities[0] })
    const entryNode = await network.add('entry', { bootstrap: [proposer] })
    await network.cluster.partition([proposer], [entryNode])
    await entryNode.start()
    await network.sendTransfers(entryNode, 20)
    await entryNode.kill()
    await entryNode.start()
    t.is((await network.getStatus(entryNode)).peers, 0)

    await network.cluster.heal()
    await network.waitForConvergence()
    await network.waitUntil(async () => (await network.getStatus(entryNode)).queue.confirmed === 20)
  }
)

test.serial('a transfer that is replaced by fee during a partition ends as replaced', async t => {
  const network = await createLedgerNetwork(t)
  const proposer = await network.start('proposer', { key: network.authorities[0] })
  const [leftNode, rightNode] = await Promise.all(
    ['left', 'right'].map(async name => network.start(name, { bootstrap: [proposer] }))
  )
  await waitForPeerCount(network, [leftNode, rightNode], 2)
  await network.cluster.partition([proposer], [leftNode], [rightNode])

  const [from, to] = network.workload.wallets
  const createTransfer = fee =>
    toHex(signTransfer(from.key, { network: network.hash, to: to.key.publicKey, amount: 5n, fee, nonce: 0n }))
  const [original] = await network.submitTransfers(leftNode, [createTransfer(1n)])
  const [replacement] = await network.submitTransfers(rightNode, [createTransfer(2n)])
  // The proposer reconnects last, because it could otherwise confirm the original before it receives the replacement.
  await network.cluster.partition([proposer], [leftNode, rightNode])
  await network.waitUntil(
    async () => (await network.call(leftNode, 'tx_status', { id: original })).status === 'replaced'
  )
  await network.cluster.heal()

  for (const node of network.cluster.nodes) await network.waitForConfirmation(node, [replacement])
  t.like(await network.call(leftNode, 'tx_status', { id: original }), { status: 'replaced' })
})

test.serial('every acknowledged transfer confirms exactly once, through kills and partitions', async t => {
  const network = await createLedgerNetwork(t, { blockIntervalMs: 200 })
  const { cluster, workload } = network
  const proposer = await network.start('proposer', { key: network.authorities[0] })
  const [entryNode, otherNode] = await Promise.all(
    ['entry', 'other'].map(async name => network.start(name, { bootstrap: [proposer] }))
  )
  await waitForPeerCount(network, cluster.nodes, 2)

  const rng = seededRandom(SEED)
  const pickRandom = items => items[Math.floor(rng() * items.length)]
  const killAndRestart = async node => {
    await node.kill()
    await node.start()
  }
  const isolateNode = async node =>
    cluster.partition(
      [node],
      cluster.nodes.filter(member => member !== node)
    )
  // With the fault appended below, there are ten rounds of four requests.
  const faults = [
    ...[entryNode, entryNode, proposer, proposer, otherNode].map(node => async () => killAndRestart(node)),
    ...cluster.nodes.map(node => async () => isolateNode(node)),
    async () => cluster.heal()
  ]
    .map(injectFault => ({ fault: injectFault, sortKey: rng() }))
    .sort((a, b) => a.sortKey - b.sortKey)
    .map(({ fault: injectFault }) => injectFault)
  // The worst case always runs: only the queue stores what the entry node accepted while it was isolated.
  faults.push(async () => isolateNode(entryNode))

  let acknowledgedCount = 0
  /** Retries only a request that received no response. */
  const deliverTransfers = async transferCount => {
    for (let remainingCount = transferCount; remainingCount > 0; remainingCount -= TRANSFERS_PER_REQUEST) {
      const txs = workload.signTransfers(network.hash, workload.wallets, TRANSFERS_PER_REQUEST)
      const ids = await network.waitUntil(async () =>
        network.submitTransfers(entryNode, txs).catch(error => {
          if (error.code !== 'RPC_UNREACHABLE') throw error
        })
      )
      acknowledgedCount += ids.length
    }
  }
  for (const injectFault of faults) {
    const transfersPerRound = TRANSFER_COUNT / faults.length
    const countBeforeFault = pickRandom([1, 2, 3]) * TRANSFERS_PER_REQUEST
    await deliverTransfers(countBeforeFault)
    await Promise.all([deliverTransfers(transfersPerRound - countBeforeFault), injectFault()])
  }
  await Promise.all([killAndRestart(entryNode), killAndRestart(proposer)])
  await cluster.heal()

  await network.waitForConvergence()
  t.is(acknowledgedCount, TRANSFER_COUNT)
  t.is(workload.ids.size, TRANSFER_COUNT)
  await network.waitUntil(async () => (await network.getStatus(entryNode)).queue.confirmed === TRANSFER_COUNT)
})
