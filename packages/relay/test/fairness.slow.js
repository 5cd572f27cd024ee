import { ACCEPTED, early, obsolete, refused, sha256, sleep } from '@chainmesh/core'
import { ANNOUNCEMENT_CREDIT, MAX_ENTRIES, RelayItem } from '@chainmesh/relay/internal'
import { makeBlock, makeBranch, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { createRng } from '../../../test/simulation/rng.js'
import { addNode, getPenalizedPeers, getHeight, waitForHead } from '../../../test/simulation/nodes.js'
import { hasAllTxs, createSignedTx, createTxChain } from '../../../test/simulation/transactions.js'
import {
  addMesh,
  addMockPeer,
  encodeLargeAnnouncements,
  getAllReportedPeers,
  JOIN_MS,
  createSignedTxs,
  measureDeliveryMs,
  publishTxs,
  SALT,
  streamTxs
} from './simulated-network.js'

const simulationMacro = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))
const getBodyCount = ({ host }) => host.services.txRelay.counts.bodies

/** Adds a node with `init`, and an honest peer at a latency of 20 ms. */
async function addPair(simulation, init, peerInit) {
  const node = await addNode(simulation, { latencyMs: 10, ...init })
  const peer = await addNode(simulation, { latencyMs: 10, peers: [node], ...peerInit })
  await simulation.run(JOIN_MS)
  return [node, peer]
}

/** Models one CPU. Each item passed to a wrapped port method takes `msPerItem`, in call order. */
function createCpuModel({ clock }) {
  let idleAt = 0
  return (port, method, msPerItem) => {
    const callPort = port[method].bind(port)
    port[method] = async (items, ...otherArgs) => {
      idleAt = Math.max(idleAt, clock.now()) + items.length * msPerItem
      await sleep(clock, idleAt - clock.now())
      return callPort(items, ...otherArgs)
    }
  }
}

test(
  'a hundred consecutive nonces that enter shuffled through three nodes reach every pool',
  simulationMacro,
  async (t, simulation) => {
    const nodes = await addMesh(simulation, 6, 3)
    const txs = createTxChain('payer', 100)
    createRng(simulation)
      .shuffleElements(txs)
      .forEach((tx, index) => {
        publishTxs(nodes[index % 3], [tx])
      })
    await measureDeliveryMs(simulation, nodes, txs)
    t.deepEqual(
      nodes.map(({ relayed }) => relayed.length),
      nodes.map(() => 100)
    )
    t.deepEqual(getAllReportedPeers(nodes), [])
  }
)

test('a peer that stops reading delays no other peer', simulationMacro, async (t, simulation) => {
  const nodes = await addMesh(simulation, 3, 2)
  await streamTxs(simulation, nodes, 2)
  const baseline = await streamTxs(simulation, nodes, 2)
  const stalledPeer = await addMockPeer(simulation, nodes[0], {
    isReading: false,
    routes: new Uint8Array(32).fill(0xff)
  })
  const loadTxs = createSignedTxs('load', 600, 10_000)
  publishTxs(nodes[0], loadTxs)
  await measureDeliveryMs(simulation, nodes, loadTxs)
  await streamTxs(simulation, nodes, 2)
  const loadedStats = await streamTxs(simulation, nodes, 2)
  // The receive window accepted 4 MiB, and the remainder was never sent.
  t.true(
    stalledPeer.host.down.bytes > 4e6 && stalledPeer.host.down.bytes < 5e6,
    `it was sent ${stalledPeer.host.down.bytes} bytes`
  )
  t.true(loadedStats.meanMs < 1.05 * baseline.meanMs, `${baseline.meanMs} ms became ${loadedStats.meanMs}`)
  t.deepEqual(getAllReportedPeers(nodes), [])
})

test(
  'a peer that is a block behind and relays spent transactions is not penalised',
  simulationMacro,
  async (t, simulation) => {
    const spentTxs = createSignedTxs('spent', 500, 250)
    const mempool = new MemoryPool({
      judge: tx => (Buffer.from(tx).includes('spent') ? obsolete('SPENT', 'input already spent in a block') : ACCEPTED)
    })
    const [node, peer] = await addPair(simulation, { mempool })
    await simulation.settle(peer.host.services.blockSync.stop())
    await node.chain.import([makeBlock(node.chain.network, { txs: spentTxs })])
    const getWeight = () => node.host.services.nodeManager.expectedMs(peer.id, 1000)
    const initialWeight = getWeight()
    publishTxs(peer, spentTxs)
    await simulation.until(() => getBodyCount(node) === spentTxs.length)
    publishTxs(peer, [createSignedTx('fresh')])
    t.true((await measureDeliveryMs(simulation, [node], [createSignedTx('fresh')])) < 50)
    t.deepEqual([getHeight(peer), node.mempool.size, getPenalizedPeers(node), getWeight()], [0, 1, [], initialWeight])
  }
)

for (const [sizeName, bytes] of Object.entries({ large: 10_000, tiny: 1 })) {
  test(
    `${sizeName} unaccepted bodies are read no faster than the peer's rate limit, across channels too`,
    simulationMacro,
    async (t, simulation) => {
      const [node, honestPeer] = await addPair(simulation, { txRelay: { maxWastedBytesPerSecond: 10_000 } })
      const wastefulPeer = await addMockPeer(simulation, node)
      const costBytes = Math.max(bytes, 64)
      const frame = Array(Math.floor(100_000 / costBytes)).fill(Buffer.alloc(bytes))
      for (let round = 0; round < 10; round++) {
        for (let frameIndex = 0; frameIndex < 15; frameIndex++) wastefulPeer.pushTxs(frame)
        await simulation.run(2000)
        if (round > 1) await simulation.settle(wastefulPeer.open())
      }
      // The burst, one largest item, the refill of 25 s, and the frame that makes the token count negative.
      const maxBytes = 160_000 + 2 ** 20 + 250_000 + 100_000
      t.true(
        getBodyCount(node) * costBytes > maxBytes / 2 && getBodyCount(node) * costBytes < maxBytes,
        `${getBodyCount(node)} bodies`
      )
      const validTxs = createSignedTxs('useful', 300, 10_000)
      publishTxs(honestPeer, validTxs)
      t.true((await measureDeliveryMs(simulation, [node], validTxs)) < 5000)
      t.deepEqual(getPenalizedPeers(node), [])
    }
  )
}

test(
  'a peer with many bytes pending validation is not read, even if it reconnects',
  simulationMacro,
  async (t, simulation) => {
    const [node] = await addPair(simulation)
    node.mempool.add = async () => new Promise(() => {})
    const flooder = await addMockPeer(simulation, node)
    for (let round = 0; round < 4; round++) {
      for (let frameIndex = 0; frameIndex < 20; frameIndex++)
        flooder.pushTxs(createSignedTxs(`${round} ${frameIndex}`, 10, 10_000))
      await simulation.run(2000)
      flooder.host.crash({ silently: false })
      await flooder.host.start()
      await simulation.run(JOIN_MS)
      await simulation.settle(flooder.open())
    }
    t.is(getBodyCount(node), 120)
  }
)

test(
  "a peer's pulls are limited by its window, and its announcements by its credit",
  simulationMacro,
  async (t, simulation) => {
    const [node] = await addPair(simulation)
    const flooder = await addMockPeer(simulation, node)
    const announceTxs = txCount => {
      flooder.sendOffer({ announcedLarge: encodeLargeAnnouncements(createSignedTxs(simulation.random(), txCount)) })
    }
    for (let sentCount = 0; sentCount < ANNOUNCEMENT_CREDIT; sentCount += MAX_ENTRIES) announceTxs(MAX_ENTRIES)
    await simulation.run(1500)
    t.deepEqual([flooder.getPullCount(), getPenalizedPeers(node)], [512, []])
    announceTxs(1)
    await simulation.run(100)
    t.deepEqual([getPenalizedPeers(node), getPenalizedPeers(node, 'error')], [[flooder.id], [flooder.id]])
  }
)

test(
  "validation is time-sliced, so one peer's expensive flood barely delays another peer",
  simulationMacro,
  async (t, simulation) => {
    const [node, honestPeer] = await addPair(simulation)
    createCpuModel(simulation)(node.mempool, 'add', 5)
    const flooder = await addMockPeer(simulation, node)
    flooder.pushTxs(createSignedTxs('costly', 2000))
    await simulation.run(500)
    publishTxs(honestPeer, [createSignedTx('urgent')])
    t.true((await measureDeliveryMs(simulation, [node], [createSignedTx('urgent')])) < 100)
    t.true(node.mempool.size < 200)
    t.deepEqual(getPenalizedPeers(node), [])
  }
)

test(
  'a block is validated promptly while many expensive orphan transactions are retried',
  simulationMacro,
  async (t, simulation) => {
    const [firstBlock, secondBlock] = makeBranch((await addNode(simulation)).chain.network, 2)
    const mempool = new MemoryPool({ judge: () => (getHeight(node) === 0 ? early(sha256(firstBlock)) : ACCEPTED) })
    const [node, proposer] = await addPair(simulation, { mempool })
    const flooder = await addMockPeer(simulation, node)
    flooder.pushTxs(createSignedTxs('costly', 2000))
    await simulation.until(() => node.host.services.intake.txs.waiting === 2000)
    const addCpuCost = createCpuModel(simulation)
    addCpuCost(mempool, 'add', 5)
    addCpuCost(node.chain, 'import', 10)
    void proposer.host.services.blockRelay.publish([firstBlock])
    await simulation.until(() => mempool.size > 0)
    void proposer.host.services.blockRelay.publish([secondBlock])
    await waitForHead(simulation, node, [secondBlock], 100)
    await simulation.until(() => mempool.size === 2000, 15_000)
    t.deepEqual(getAllReportedPeers([node, proposer]), [])
  }
)

for (const [importMs, expectedOrder] of [
  [100, ['block', 'tx']],
  [1000, ['tx', 'block']]
]) {
  test(
    `with a block import of ${importMs} ms, a peer's transaction is validated ${expectedOrder[0] === 'tx' ? 'before it ends' : 'after it'}`,
    simulationMacro,
    async (t, simulation) => {
      const [node, peer] = await addPair(simulation)
      createCpuModel(simulation)(node.chain, 'import', importMs)
      const eventOrder = []
      node.chain.on('head', () => eventOrder.push('block'))
      node.mempool.on('added', () => eventOrder.push('tx'))
      void node.host.services.blockRelay.publish([makeBlock(node.chain.network)])
      // A second submission that completes immediately must not end the wait.
      void node.host.services.blockRelay.publish([makeBlock(node.chain.network)])
      publishTxs(peer, [createSignedTx('meanwhile')])
      await simulation.run(2000)
      t.deepEqual(eventOrder, expectedOrder)
    }
  )
}

/** A pool whose ids share one prefix, as an attacker could achieve by brute force. */
const createSamePrefixPool = () => Object.assign(new MemoryPool(), { id: tx => Buffer.from(sha256(tx)).fill(0, 0, 4) })

test('many transactions whose ids share a prefix are only delayed', simulationMacro, async (t, simulation) => {
  const [node, peer] = await addPair(
    simulation,
    { mempool: createSamePrefixPool() },
    { mempool: createSamePrefixPool() }
  )
  const txs = createSignedTxs('colliding', 30, 20_000)
  publishTxs(peer, txs)
  await measureDeliveryMs(simulation, [node], txs)
  t.deepEqual([getBodyCount(node), getPenalizedPeers(node)], [30, []])
})

test(
  "any number of fake ids with a transaction's prefix delay it by only one timeout",
  simulationMacro,
  async (t, simulation) => {
    const node = await addNode(simulation, { mempool: createSamePrefixPool(), latencyMs: 10 })
    const maliciousPeer = await addMockPeer(simulation, node)
    const honestPeer = await addNode(simulation, { mempool: createSamePrefixPool(), latencyMs: 10, peers: [node] })
    await simulation.run(JOIN_MS)
    maliciousPeer.sendOffer({
      announcedLarge: encodeLargeAnnouncements(createSignedTxs('fake', 1000), node.mempool.id)
    })
    await simulation.until(() => maliciousPeer.getPullCount() > 0)
    const tx = createSignedTx('target', 0, 20_000)
    publishTxs(honestPeer, [tx])
    t.true((await measureDeliveryMs(simulation, [node], [tx])) < 2500)
    t.false(getPenalizedPeers(node).includes(honestPeer.id))
  }
)

test(
  'two transactions whose short ids collide on one link are distinguished on another',
  simulationMacro,
  async (t, simulation) => {
    // Searches for two ids with equal checksums under the mock peer's salt.
    const txByChecksum = new Map()
    const { id } = createSamePrefixPool()
    let collidingTxs
    for (let index = 0; collidingTxs === undefined; index++) {
      const tx = createSignedTx(index)
      const checksum = new RelayItem(id(tx)).getChecksum(SALT)
      if (txByChecksum.has(checksum)) collidingTxs = [txByChecksum.get(checksum), tx]
      txByChecksum.set(checksum, tx)
    }
    const [node, honestPeer] = await addPair(
      simulation,
      { mempool: createSamePrefixPool() },
      { mempool: createSamePrefixPool(), txRelay: { maxPushBytes: 0 } }
    )
    const mockPeer = await addMockPeer(simulation, node)
    mockPeer.pushTxs([collidingTxs[0]])
    mockPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements([collidingTxs[1]], id) })
    await simulation.run(500)
    t.is(mockPeer.getPullCount(), 0)
    publishTxs(honestPeer, [collidingTxs[1]])
    t.true((await measureDeliveryMs(simulation, [node], collidingTxs)) < 100)
  }
)

test('a refused transaction is pulled again only after the retry delay', simulationMacro, async (t, simulation) => {
  let isFull = true
  const [node, peer] = await addPair(simulation, {
    mempool: new MemoryPool({ judge: () => (isFull ? refused('FULL', 'the pool is full') : ACCEPTED) })
  })
  const [mockPeer, tx] = [await addMockPeer(simulation, node), createSignedTx('refused', 0, 20_000)]
  mockPeer.pushTxs([tx])
  await simulation.until(() => getBodyCount(node) === 1)
  mockPeer.sendOffer({ announcedLarge: encodeLargeAnnouncements([tx]) })
  await simulation.run(2100)
  t.deepEqual([mockPeer.getPullCount(), node.mempool.size], [0, 0])
  isFull = false
  publishTxs(peer, [tx])
  t.true((await measureDeliveryMs(simulation, [node], [tx])) < 200)
  t.deepEqual(getPenalizedPeers(node), [])
})

test(
  'a node that is far behind receives no transactions until it has caught up',
  simulationMacro,
  async (t, simulation) => {
    const peer = await addNode(simulation)
    await peer.chain.import(makeBranch(peer.chain.network, 3000, { blockBytes: 1000 }))
    const node = await addNode(simulation, { peers: [peer], bytesPerSecond: 300_000 })
    const { intake } = node.host.services
    await simulation.until(() => intake.behind)
    publishTxs(peer, createSignedTxs('at once', 5, 250))
    await simulation.run(3000)
    const initialBodyCount = getBodyCount(node)
    publishTxs(peer, [...createSignedTxs('small', 50, 250), createSignedTx('large', 0, 20_000)])
    await simulation.run(3000)
    t.deepEqual([intake.behind, getBodyCount(node) - initialBodyCount, node.mempool.size], [true, 0, 0])
    await simulation.until(() => !intake.behind && getHeight(node) === 3000)
    await simulation.run(1000)
    const laterTxs = [createSignedTx('later'), createSignedTx('later and large', 0, 20_000)]
    publishTxs(peer, laterTxs)
    await simulation.run(2000)
    t.true(hasAllTxs(node, laterTxs))
    t.deepEqual(getAllReportedPeers([node, peer]), [])
  }
)
