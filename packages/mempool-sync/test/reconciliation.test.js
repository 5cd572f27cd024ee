import { ACCEPTED, ChainmeshError, obsolete, refused, sha256 } from '@chainmesh/core'
import { makeBlock, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { getPenalizedPeers } from '../../../test/simulation/nodes.js'
import { hasAllTxs, createSignedTx, createTxChain } from '../../../test/simulation/transactions.js'
import { addMockSyncPeer, addSyncNode, getSyncCounts, runSimulated, waitUntilPooled } from './simulated-network.js'
import { getAllReportedPeers, createSignedTxs, publishTxs } from '../../relay/test/simulated-network.js'

const sumCounts = (nodes, name) => nodes.reduce((sum, node) => sum + getSyncCounts(node)[name], 0)

async function addLineTopology(simulation, nodeCount, init) {
  const nodes = []
  while (nodes.length < nodeCount) nodes.push(await addSyncNode(simulation, { ...init, peers: nodes.slice(-1) }))
  return nodes
}

test('without relay, pools converge, and then no further round runs', runSimulated, async (t, simulation) => {
  const nodes = await addLineTopology(simulation, 5)
  await simulation.run(3000)
  const chains = nodes.map((_, index) => createTxChain(`sender ${index}`, 50))
  nodes.forEach(({ mempool }, index) => mempool.add(chains[index]))
  await waitUntilPooled(simulation, nodes, chains.flat(), 60_000)
  t.is(sumCounts(nodes, 'fetched'), 4 * 250)
  await simulation.run(30_000)
  const rounds = sumCounts(nodes, 'rounds')
  await simulation.run(600_000)
  t.is(sumCounts(nodes, 'rounds'), rounds)
  t.deepEqual(getAllReportedPeers(nodes), [])
})

test(
  'a transaction submitted without peers reaches every node after connecting',
  runSimulated,
  async (t, simulation) => {
    const isolatedNode = await addSyncNode(simulation, { without: [] })
    publishTxs(isolatedNode, [createSignedTx('alone')])
    await simulation.run(120_000)
    const secondNode = await addSyncNode(simulation, { without: [], peers: [isolatedNode] })
    const thirdNode = await addSyncNode(simulation, { without: [], peers: [secondNode] })
    await waitUntilPooled(simulation, [secondNode, thirdNode], [createSignedTx('alone')], 6000)
    t.deepEqual(
      secondNode.relayed.map(({ source }) => source),
      [{ via: 'mempool-sync', peer: isolatedNode.id }]
    )
  }
)

test(
  'the overhead is proportional to the difference, and a list is used if it is smaller',
  runSimulated,
  async (t, simulation) => {
    const sharedTxs = createSignedTxs('shared', 10_000)
    const source = await addSyncNode(simulation, { txs: [...createSignedTxs('new', 20), ...sharedTxs] })
    const [similarNode, emptyNode] = [
      await addSyncNode(simulation, { txs: sharedTxs, peers: [source] }),
      await addSyncNode(simulation, { peers: [source] })
    ]
    await simulation.until(() => [similarNode, emptyNode].every(({ mempool }) => mempool.size === 10_020))
    t.true(getSyncCounts(similarNode).overheadBytes < 2000)
    t.true(getSyncCounts(emptyNode).overheadBytes < 25 * 10_020)
  }
)

for (const [method, sharedCount] of Object.entries({ list: 0, symbols: 10_000 })) {
  test(`parents come before their children, by ${method}`, runSimulated, async (t, simulation) => {
    const [sharedTxs, chain] = [createSignedTxs('shared', sharedCount), createTxChain('sender', 2500, () => 400)]
    const source = await addSyncNode(simulation, { txs: [...sharedTxs, ...chain] })
    const node = await addSyncNode(simulation, { txs: sharedTxs, peers: [source] })
    await waitUntilPooled(simulation, [node], chain, 10_000)
    await simulation.run(100)
    t.like(getSyncCounts(node), { rounds: 1, fetched: 2500, accepted: 2500 })
  })
}

test('a transaction that several slow peers have is fetched once', runSimulated, async (t, simulation) => {
  const txs = createSignedTxs('large', 1500, 1000)
  const peers = [
    await addSyncNode(simulation, { txs, bytesPerSecond: 20_000 }),
    await addSyncNode(simulation, { txs, bytesPerSecond: 20_000 })
  ]
  const node = await addSyncNode(simulation, { peers })
  await waitUntilPooled(simulation, [node], txs, 120_000)
  await simulation.run(60_000)
  t.is(getSyncCounts(node).fetched, 1500)
  t.is(new Set(node.relayed.map(({ source }) => source.peer)).size, 2)
})

test(
  'refused transactions are backed off, block no others, and are accepted once the pool has capacity',
  runSimulated,
  async (t, simulation) => {
    let isFull = true
    const validateTx = tx =>
      Buffer.from(tx).includes('spent')
        ? obsolete('SPENT', 'spent')
        : isFull && Buffer.from(tx).includes('cheap')
          ? refused('FULL', 'full')
          : ACCEPTED
    const source = await addSyncNode(simulation, {
      txs: [...createSignedTxs('cheap', 10), ...createSignedTxs('spent', 10)]
    })
    const node = await addSyncNode(simulation, { mempool: new MemoryPool({ judge: validateTx }), peers: [source] })
    for (const tx of createSignedTxs('fresh', 50)) {
      source.mempool.add([tx])
      await waitUntilPooled(simulation, [node], [tx], 15_000)
    }
    await simulation.run(1800_000 - simulation.clock.elapsedMs)
    t.true(getSyncCounts(node).fetched <= 50 + 10 * 9 + 10 * 2, `${getSyncCounts(node).fetched} were fetched`)
    isFull = false
    await waitUntilPooled(simulation, [node], createSignedTxs('cheap', 10), 3600_000)
    t.deepEqual(getPenalizedPeers(node), [])
  }
)

for (const [owner, method] of Object.entries({ 'the local': 'add', "the peer's": 'get' })) {
  test(`a transaction that makes ${owner} pool throw blocks no other`, runSimulated, async (t, simulation) => {
    const [poisonTx, txs] = [createSignedTx('poison'), createSignedTxs('valid', 100)]
    const source = await addSyncNode(simulation, { txs: [poisonTx, ...txs] })
    const node = await addSyncNode(simulation, { peers: [source] })
    const { mempool } = method === 'add' ? node : source
    const originalMethod = mempool[method].bind(mempool)
    mempool[method] = items => {
      if (items.some(item => poisonTx.equals(item) || sha256(poisonTx).equals(item))) throw new Error('the disk failed')
      return originalMethod(items)
    }
    await waitUntilPooled(simulation, [node], txs, 15_000)
    t.false(hasAllTxs(node, [poisonTx]))
    mempool[method] = originalMethod
    await waitUntilPooled(simulation, [node], [poisonTx], 30_000)
    t.deepEqual(getAllReportedPeers([node, source]), [])
  })
}

test('nothing is fetched while far behind, and everything at once afterwards', runSimulated, async (t, simulation) => {
  const nodes = await addLineTopology(simulation, 2, { without: ['blockSync'] })
  nodes[1].host.services.intake.setBehind(true)
  await simulation.run(3000)
  const txs = createSignedTxs('skipped', 20)
  publishTxs(nodes[0], txs)
  await simulation.run(60_000)
  t.is(nodes[1].mempool.size, 0)
  nodes[1].host.services.intake.setBehind(false)
  await waitUntilPooled(simulation, nodes, txs, 500)
})

test(
  'a peer that stopped reading, and was dropped by the relay, receives missed and catches up',
  runSimulated,
  async (t, simulation) => {
    const source = await addSyncNode(simulation, { without: [], txRelay: { maxRetainedBytes: 500_000 } })
    const mempool = new MemoryPool()
    const resumeReading = Promise.withResolvers()
    const stalledNode = await addSyncNode(simulation, { without: [], mempool, peers: [source] })
    mempool.add = async (...args) => resumeReading.promise.then(() => MemoryPool.prototype.add.apply(mempool, args))
    const missedPeers = new Set()
    source.host.services.intake.on('missed', peer => missedPeers.add(peer))
    await simulation.run(3000)
    const txs = createSignedTxs('load', 1000, 10_000)
    for (let offset = 0; offset < txs.length; offset += 20) {
      publishTxs(source, txs.slice(offset, offset + 20))
      await simulation.run(100)
    }
    await simulation.run(90_000)
    resumeReading.resolve()
    await waitUntilPooled(simulation, [stalledNode], txs, 20_000)
    t.true(getSyncCounts(stalledNode).accepted > 500)
    t.deepEqual([...missedPeers], [stalledNode.id])
    t.deepEqual(getAllReportedPeers([source, stalledNode], 'error', 'invalid'), [])
  }
)

test(
  'a digest is sent only when it changes, or to report that relay missed a transaction',
  runSimulated,
  async (t, simulation) => {
    const node = await addSyncNode(simulation)
    const peer = await addMockSyncPeer(simulation, node)
    await simulation.run(60_000)
    node.mempool.add([createSignedTx('new')])
    await simulation.run(2900)
    t.is(peer.getQueries('digest').length, 1)
    await simulation.run(60_000)
    node.host.services.intake.reportMissed(peer.id)
    await simulation.run(60_000)
    t.deepEqual(
      peer.getQueries('digest').map(({ digest, missed }) => [digest[0], missed]),
      [
        [0, false],
        [1, false],
        [1, true]
      ]
    )
  }
)

test(
  'with a busy relay and blocks, only lost transactions are fetched, in few rounds',
  runSimulated,
  async (t, simulation) => {
    const nodes = await addLineTopology(simulation, 3, { without: [], latencyMs: 40 })
    for (const { chain, mempool } of nodes)
      chain.on('head', ({ connected }) => mempool.remove(connected.flatMap(({ txs }) => txs.map(sha256))))
    await simulation.run(3000)
    const [pendingTxs, lostTx] = [[], createSignedTx('lost')]
    for (let tick = 0; tick < 1200; tick++) {
      const txs = createSignedTxs(`tick ${tick}`, 5)
      pendingTxs.push(...txs)
      publishTxs(nodes[tick % 3], txs)
      if (tick > 200 && tick % 20 === 0)
        void nodes[0].host.services.blockRelay.publish([
          makeBlock(nodes[0].chain.status().hash, { txs: pendingTxs.splice(0, 100) })
        ])
      if (tick === 400) {
        nodes[1].mempool.add = (batch, ids) => {
          if (!batch.some(tx => lostTx.equals(tx))) return MemoryPool.prototype.add.call(nodes[1].mempool, batch, ids)
          delete nodes[1].mempool.add
          throw new Error('the disk failed')
        }
        publishTxs(nodes[0], [lostTx])
      }
      await simulation.run(50)
    }
    t.true(nodes.every(node => hasAllTxs(node, [lostTx])))
    t.true(
      sumCounts(nodes, 'fetched') > 0 && sumCounts(nodes, 'fetched') <= 12,
      `${sumCounts(nodes, 'fetched')} were fetched`
    )
    t.true(sumCounts(nodes, 'rounds') <= 30, `${sumCounts(nodes, 'rounds')} rounds`)
    t.true(sumCounts(nodes, 'overheadBytes') < 30_000, `${sumCounts(nodes, 'overheadBytes')} bytes`)
  }
)

test('peers that stay at different heads still converge', runSimulated, async (t, simulation) => {
  const [txs, without] = [createSignedTxs('forked', 5), ['txRelay', 'blockSync']]
  const source = await addSyncNode(simulation, { txs, without })
  await source.chain.import([makeBlock(source.chain.network)])
  await t.notThrowsAsync(
    waitUntilPooled(simulation, [await addSyncNode(simulation, { without, peers: [source] })], txs, 5000)
  )
})

test(
  'a round interrupted by a disconnect is repeated, even if the peer sends no new digest',
  runSimulated,
  async (t, simulation) => {
    const node = await addSyncNode(simulation)
    const peer = await addMockSyncPeer(simulation, node, { count: 1 })
    await simulation.until(() => peer.getQueries('list').length === 1)
    node.host.services.nodeManager.ban(peer.id, 'to end the connection', 1)
    await simulation.until(() => peer.getQueries('digest').length === 2)
    await simulation.until(() => peer.getQueries('list').length === 2, 5000)
    t.pass()
  }
)

test('a query of an unknown kind gets UNSUPPORTED, without a penalty', runSimulated, async (t, simulation) => {
  const node = await addSyncNode(simulation)
  const peer = await addMockSyncPeer(simulation, node)
  // An empty query, and one that sets only the unknown field 15.
  for (const bytes of [new Uint8Array(0), Uint8Array.of(0x7a, 1, 0)])
    await t.throwsAsync(simulation.settle(peer.sendBytes(bytes)), { code: 'UNSUPPORTED' })
  await t.notThrowsAsync(simulation.settle(peer.sendQuery({ list: 0 })))
  t.deepEqual(getAllReportedPeers([node]), [])
})

test('a round falls back to the list if the peer does not support symbols', runSimulated, async (t, simulation) => {
  const node = await addSyncNode(simulation, { txs: createSignedTxs('local', 2000) })
  const peer = await addMockSyncPeer(simulation, node, {
    count: 2000,
    symbols: () => Promise.reject(new ChainmeshError('UNSUPPORTED', 'symbols are not implemented')),
    list: () => ({})
  })
  await simulation.until(() => peer.getQueries('list').length === 1)
  t.is(peer.getQueries('symbols').length, 1)
  t.deepEqual(getAllReportedPeers([node]), [])
})
