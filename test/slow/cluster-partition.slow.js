import test from 'ava'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'

const TRANSFERS_PER_SIDE = 40

test("two authorities that were partitioned converge, and the losing branch's transfers confirm again", async t => {
  const network = await createLedgerNetwork(t, { authorities: 2 })
  const {
    cluster,
    workload: { wallets }
  } = network
  const leftAuthority = await network.start('left', { key: network.authorities[0] })
  const [rightAuthority, leftFollower, rightFollower] = await Promise.all([
    network.start('right', { key: network.authorities[1], bootstrap: [leftAuthority] }),
    network.start('left-follower', { bootstrap: [leftAuthority] }),
    network.start('right-follower', { bootstrap: [leftAuthority] })
  ])
  const hasPeerCount = async peerCount =>
    (await Promise.all(cluster.nodes.map(async node => network.getStatus(node)))).every(
      ({ peers }) => peers === peerCount
    )
  // Each node was configured with one address, so a full mesh proves that they exchanged addresses.
  await network.waitUntil(async () => hasPeerCount(3))
  await network.waitForCommonHead(cluster.nodes)

  const sides = [
    { nodes: [leftAuthority, leftFollower], senders: wallets.slice(0, 8) },
    { nodes: [rightAuthority, rightFollower], senders: wallets.slice(8) }
  ]
  await cluster.partition(...sides.map(({ nodes }) => nodes))
  await network.waitUntil(async () => hasPeerCount(1))
  await Promise.all(
    sides.map(async side => {
      const [authority, follower] = side.nodes
      side.ids = await network.sendTransfers(follower, TRANSFERS_PER_SIDE, side.senders)
      side.statusesBefore = await network.waitForConfirmation(authority, side.ids)
      await network.waitForCommonHead(side.nodes, side.statusesBefore.at(-1).height + 10)
    })
  )
  t.true(await hasPeerCount(1))
  for (const [index, { ids }] of sides.entries()) {
    const otherSideStatuses = await network.getTxStatuses(sides[1 - index].nodes[0], ids)
    t.deepEqual([...new Set(otherSideStatuses.map(({ status }) => status))], ['unknown'])
  }

  await cluster.heal()
  await network.waitForConvergence()

  const movedCounts = await Promise.all(
    sides.map(async ({ ids, statusesBefore }) => {
      const statusesAfter = await network.waitForConfirmation(leftAuthority, ids)
      return statusesAfter.filter(({ block }, index) => block !== statusesBefore[index].block).length
    })
  )
  t.is(Math.max(...movedCounts), TRANSFERS_PER_SIDE, "one side's transfers are all in new blocks")
  await network.waitUntil(async () => hasPeerCount(3))
})
