import { makeBlock, misbehave, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addBadPeer, addNode, getBannedPeers, getPenalizedPeers, waitForHead } from '../../../test/simulation/nodes.js'
import { forgeTx, hasAllTxs, createSignedPool, createSignedTx } from '../../../test/simulation/transactions.js'
import {
  addMesh,
  addMockPeer,
  encodeLargeAnnouncements,
  getAllReportedPeers,
  JOIN_MS,
  createSignedTxs,
  measureDeliveryMs,
  publishTxs,
  PULL_TIMEOUT_MS
} from './simulated-network.js'

const simulationMacro = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))

// Covers an announcement, a pull and its response on the honest link, and the interval between timeout checks.
const SLACK_MS = 1000

/** The node's first peer announces `tx` and receives a pull for it. Only then does an honest peer publish it. */
async function createWithholdingFixture(simulation, tx) {
  const node = await addNode(simulation, { latencyMs: 10 })
  const maliciousPeer = await addMockPeer(simulation, node)
  const honestPeer = await addNode(simulation, { peers: [node], latencyMs: 10 })
  await simulation.run(JOIN_MS)
  maliciousPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements([tx]) })
  await simulation.until(() => maliciousPeer.getPullCount() === 1)
  publishTxs(honestPeer, [tx])
  return { node, maliciousPeer, honestPeer }
}

function runPeriodically(simulation, periodMs, task) {
  simulation.clock.after(periodMs, () => {
    task()
    runPeriodically(simulation, periodMs, task)
  })
}

for (const [size, bytes] of Object.entries({ small: 250, large: 1_000_000 })) {
  test(
    `a ${size} transaction arrives within one timeout although its first announcer withholds it and floods other ids`,
    simulationMacro,
    async (t, simulation) => {
      const tx = createSignedTx('target', 0, bytes)
      const { node, maliciousPeer, honestPeer } = await createWithholdingFixture(simulation, tx)
      runPeriodically(simulation, 100, () => {
        maliciousPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements(createSignedTxs(simulation.random(), 400)) })
      })
      t.true((await measureDeliveryMs(simulation, [node], [tx])) < PULL_TIMEOUT_MS + SLACK_MS)
      t.is(node.relayed[0].source.peer, honestPeer.id)
      t.deepEqual(
        [getPenalizedPeers(node).filter(peer => peer !== maliciousPeer.id), getPenalizedPeers(honestPeer)],
        [[], []]
      )
    }
  )
}

test('repeated announcements of a transaction delay it only once', simulationMacro, async (t, simulation) => {
  // The size makes the repeated announcements queue behind the first pull.
  const tx = createSignedTx('target', 0, 300_000)
  const { node, maliciousPeer, honestPeer } = await createWithholdingFixture(simulation, tx)
  maliciousPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements(Array(20).fill(tx)) })
  t.true((await measureDeliveryMs(simulation, [node], [tx])) < PULL_TIMEOUT_MS + SLACK_MS)
  t.false(getPenalizedPeers(node).includes(honestPeer.id))
})

test(
  'a large transaction that arrives too slowly is pulled from another peer within one timeout',
  simulationMacro,
  async (t, simulation) => {
    const tx = createSignedTx('target', 0, 1_000_000)
    const { node, maliciousPeer, honestPeer } = await createWithholdingFixture(simulation, tx)
    maliciousPeer.host.up.bytesPerSecond = 2000
    maliciousPeer.pushTxs([createSignedTx('filler', 0, 500_000)])
    t.true((await measureDeliveryMs(simulation, [node], [tx])) < PULL_TIMEOUT_MS + SLACK_MS)
    t.false(getPenalizedPeers(node).includes(honestPeer.id))
  }
)

test(
  'a large transaction that arrives steadily is pulled once, however many timeouts it takes',
  simulationMacro,
  async (t, simulation) => {
    const node = await addNode(simulation, { bytesPerSecond: 50_000 })
    const peers = [await addNode(simulation, { peers: [node] }), await addNode(simulation, { peers: [node] })]
    await simulation.run(JOIN_MS)
    const tx = createSignedTx('target', 0, 500_000)
    for (const peer of peers) publishTxs(peer, [tx])
    t.true((await measureDeliveryMs(simulation, [node], [tx])) > 4 * PULL_TIMEOUT_MS)
    t.is(node.host.services.txRelay.counts.pulls, 1)
    t.deepEqual(getPenalizedPeers(node), [])
  }
)

test(
  'a withholding peer gains nothing by opening a new channel before each timeout',
  simulationMacro,
  async (t, simulation) => {
    const tx = createSignedTx('target', 0, 20_000)
    const { node, maliciousPeer, honestPeer } = await createWithholdingFixture(simulation, tx)
    await simulation.run(PULL_TIMEOUT_MS / 2)
    await simulation.settle(maliciousPeer.open())
    const nextTx = createSignedTx('next', 0, 20_000)
    maliciousPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements([tx, nextTx]) })
    await simulation.run(100)
    publishTxs(honestPeer, [nextTx])
    t.true((await measureDeliveryMs(simulation, [node], [tx, nextTx])) < 200)
    t.is(maliciousPeer.getPullCount(), 1)
    t.false(getPenalizedPeers(node).includes(honestPeer.id))
  }
)

test(
  'a peer that announces and then sends nothing is reported for timeouts, and not banned',
  simulationMacro,
  async (t, simulation) => {
    const { node, maliciousPeer } = await createWithholdingFixture(simulation, createSignedTx('target'))
    maliciousPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements(createSignedTxs('never', 2000)) })
    await simulation.run(5 * PULL_TIMEOUT_MS)
    t.deepEqual(
      [getPenalizedPeers(node), getPenalizedPeers(node, 'timeout'), getBannedPeers(node)],
      [[maliciousPeer.id], [maliciousPeer.id], []]
    )
  }
)

test('a withheld block comes from another peer within one timeout', simulationMacro, async (t, simulation) => {
  const source = await addNode(simulation, { latencyMs: 5 })
  const intermediateNode = await addNode(simulation, { peers: [source], latencyMs: 50 })
  const node = await addNode(simulation, { peers: [intermediateNode], latencyMs: 5, hasCapabilities: false })
  const maliciousPeer = await addBadPeer(simulation, {
    peers: [source, node],
    latencyMs: 1,
    script: misbehave.withhold({ madeUpIds: 100 })
  })
  await simulation.run(JOIN_MS)
  await simulation.settle(node.host.services.blockSync.stop())
  const block = makeBlock(source.chain.network, { txs: [Buffer.alloc(300_000)] })
  void source.host.services.blockRelay.publish([block])
  await simulation.run(PULL_TIMEOUT_MS - 100)
  t.is(node.chain.status().height, 0)
  await waitForHead(simulation, node, [block], SLACK_MS)
  t.deepEqual(
    getAllReportedPeers([source, intermediateNode, node]).filter(peer => peer !== maliciousPeer.id),
    []
  )
})

test(
  'a forged copy that arrives first bans only its sender, and every node accepts the original',
  simulationMacro,
  async (t, simulation) => {
    const nodes = await addMesh(simulation, 5, 2)
    const tx = createSignedTx('payer')
    const forger = await addMockPeer(simulation, nodes[0])
    forger.pushTxs([forgeTx(tx)])
    await simulation.until(() => getBannedPeers(nodes[0]).length > 0)
    const racingForger = await addBadPeer(simulation, {
      peers: nodes,
      latencyMs: 1,
      script: misbehave.forgeTxs({ forge: forgeTx })
    })
    await simulation.run(JOIN_MS)
    nodes.push(await addNode(simulation, { peers: [nodes[0]], mempool: createSignedPool() }))
    await simulation.run(JOIN_MS)
    publishTxs(nodes[2], [tx])
    await simulation.run(3 * PULL_TIMEOUT_MS)
    t.true(nodes.every(node => hasAllTxs(node, [tx]) && node.mempool.size === 1))
    t.deepEqual(
      nodes.map(node => getBannedPeers(node).sort()),
      [
        [forger.id, racingForger.id].sort(),
        [racingForger.id],
        [racingForger.id],
        [racingForger.id],
        [racingForger.id],
        []
      ]
    )
    t.deepEqual(getAllReportedPeers(nodes), [forger.id, racingForger.id])
  }
)
