// Nodes without a chain, and several message types on one host, in the simulator.
import test from 'ava'
import { createMempool } from 'chainmesh'
import {
  ACCEPTED,
  chainmesh,
  early,
  intake,
  invalid,
  mempoolSync,
  nodeManager,
  refused,
  sha256,
  txRelay
} from 'chainmesh/plugins'
import { makeBranch, MemoryChain, MemoryPool, simulate } from 'chainmesh/testkit'
import { watchReports } from './simulation/nodes.js'

const { network } = new MemoryChain()
const HOUR_MS = 3_600_000

const runSimulated = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))
const createMessages = (prefix, count, byteLength = 32) =>
  Array.from({ length: count }, (_, index) => new Uint8Array(Buffer.from(`${prefix} ${index}`.padEnd(byteLength))))
const createPool = (messages = [], init = {}) => {
  const pool = new MemoryPool(init)
  pool.add(messages)
  return pool
}

/** Records the node's reports about its peers, and the protocols of the streams that it opens. */
async function addNode(simulation, { peers = [], link, createServices, ...init }) {
  const node = { reports: [], openedProtocols: [] }
  const bootstrap = peers.map(({ host }) => host.address)
  const createRecorder = ({ nodeManager: manager }) => {
    watchReports(manager, report => {
      if ('reason' in report) node.reports.push(report)
    })
    const openStream = manager.openStream.bind(manager)
    manager.openStream = async (peer, protocol, options) => {
      node.openedProtocols.push(protocol)
      return openStream(peer, protocol, options)
    }
    return {}
  }
  node.host = await simulation.addHost({
    latencyMs: 10,
    ...link,
    services: environment => ({
      ...(createServices?.({ ...environment, network, bootstrap, minPeers: 0 }) ??
        chainmesh({ network, bootstrap, ...init, nodeManager: { minPeers: 0, ...environment } })),
      recorder: createRecorder
    })
  })
  node.services = node.host.services
  await simulation.until(() => node.services.nodeManager.list().length >= peers.length)
  return node
}

function assertNoPenalty(t, ...nodes) {
  for (const { reports, services } of nodes) {
    t.deepEqual(reports, [])
    t.like(services.nodeManager.describe(), { bans: [], drops: [] })
  }
}

test('nodes with and without a chain relay and sync each other’s transactions', runSimulated, async (t, simulation) => {
  const chain = new MemoryChain()
  const [chainPool, chainlessPool] = [createPool(createMessages('a', 50)), createPool(createMessages('b', 50))]
  const withChain = await addNode(simulation, { chain, mempool: chainPool })
  const chainless = await addNode(simulation, { mempool: chainlessPool, peers: [withChain] })
  await simulation.until(() => chainPool.size === 100 && chainlessPool.size === 100, 1000)
  for (const [index, block] of makeBranch(network, 40).entries()) {
    await simulation.settle(withChain.services.blockRelay.publish([block]))
    await simulation.settle([withChain, chainless][index % 2].services.txRelay.publish(createMessages(index, 1)))
    await simulation.until(() => chainPool.size === chainlessPool.size, 500)
    await simulation.run(10_000)
  }
  t.is(chainlessPool.size, 140)
  assertNoPenalty(t, withChain, chainless)
  t.like(chainless.services.nodeState.get(), {
    state: 'in-sync',
    reason: 'exchanging messages with 1 peer',
    headAgeMs: 0
  })
})

test('plugins find their message type under any key and in any order', runSimulated, async (t, simulation) => {
  const addPluginNode = async (pools, peers) =>
    addNode(simulation, {
      peers,
      createServices: managerInit => ({
        syncB: mempoolSync({ name: 'b' }),
        relayA: txRelay({ name: 'a' }),
        intake: intake({ name: 'b', mempool: pools.b }),
        first: intake({ name: 'a', mempool: pools.a, network }),
        nodeManager: nodeManager(managerInit),
        txRelay: txRelay({ name: 'b' }),
        syncA: mempoolSync({ name: 'a' }),
        unnamedSync: mempoolSync(),
        unnamed: intake({ mempool: pools.unnamed })
      })
    })
  const [a, b, unnamed] = [1, 2, 3].map(count => createPool(createMessages(count, count)))
  const source = await addPluginNode({ a, b, unnamed }, [])
  const pools = { a: createPool(), b: createPool(), unnamed: createPool() }
  const node = await addPluginNode(pools, [source])
  await simulation.run(5000)
  await simulation.settle(source.services.relayA.publish(createMessages('new', 10)))
  await simulation.run(500)
  t.deepEqual([pools.a.size, pools.b.size, pools.unnamed.size], [11, 2, 3])
  t.is(node.services.first.nodeState, node.services.unnamed.nodeState)
  t.deepEqual(node.openedProtocols.filter(protocol => /relay|sync/.test(protocol)).toSorted(), [
    '/chainmesh/mempool-sync/1.0.0',
    '/chainmesh/mempool-sync/a/1.0.0',
    '/chainmesh/mempool-sync/b/1.0.0',
    '/chainmesh/tx-relay/a/1.0.0',
    '/chainmesh/tx-relay/b/1.0.0'
  ])
  await simulation.settle(node.host.stop())
  for (const pool of Object.values(pools)) t.deepEqual(pool.eventNames(), [])
})

test(
  'a peer that lacks a type gets one request for each protocol, and is not penalised',
  runSimulated,
  async (t, simulation) => {
    const [votes, orders] = [createPool(), createPool()]
    const peer = await addNode(simulation, { mempools: { orders } })
    const node = await addNode(simulation, { mempools: { votes, orders: createPool() }, peers: [peer] })
    const { messageTypes } = node.services
    for (let round = 0; round < 20; round++) {
      const messages = createMessages(round, 5)
      await simulation.settle(messageTypes.votes.txRelay.publish(messages))
      await simulation.settle(messageTypes.orders.txRelay.publish(messages))
      await simulation.run(30_000)
      votes.remove(
        messages.slice(1).map(message => votes.id(message)),
        'evicted'
      )
      await simulation.run(1000)
    }
    t.is(orders.size, 100)
    t.is(node.openedProtocols.filter(protocol => protocol.includes('/votes/')).length, 2)
    assertNoPenalty(t, node, peer)
  }
)

test('size limits are per type, in relay and in sync', runSimulated, async (t, simulation) => {
  const createMixed = prefix => [100, 5000, 2_000_000].flatMap(size => createMessages(`${prefix} ${size}`, 2, size))
  const source = await addNode(simulation, {
    maxTxBytes: 3_000_000,
    mempools: { small: createPool(createMixed('old')), large: createPool(createMixed('old')) }
  })
  const [small, large] = [createPool(), createPool()]
  const node = await addNode(simulation, {
    mempool: createPool(),
    maxTxBytes: 10,
    mempools: { small: { mempool: small, maxTxBytes: 100 }, large: { mempool: large, maxTxBytes: 2_000_000 } },
    peers: [source]
  })
  const { txRelay: relay, mempoolSync: sync } = node.services.messageTypes.small
  const publishMixed = async prefix => {
    const bodyCount = relay.counts.bodies
    for (const type of Object.values(source.services.messageTypes))
      await simulation.settle(type.txRelay.publish(createMixed(prefix)))
    await simulation.run(60_000)
    return relay.counts.bodies - bodyCount
  }
  await publishMixed('before the limit is known')
  t.is(await publishMixed('after'), 2)
  t.is(sync.counts.fetched, sync.counts.accepted)
  t.deepEqual([small.size, large.size], [6, 18])
  assertNoPenalty(t, node, source)
})

test('a flood of one type into a full pool does not delay another', runSimulated, async (t, simulation) => {
  const link = { bytesPerSecond: 500_000 }
  const source = await addNode(simulation, { mempools: { bulk: createPool(), votes: createPool() }, link })
  const bulk = createPool([], { judge: (_, pool) => (pool.size < 500 ? ACCEPTED : refused('POOL_FULL', 'full')) })
  const votes = createPool()
  const node = await addNode(simulation, { mempools: { bulk, votes }, peers: [source], link })
  const { messageTypes } = source.services
  await simulation.settle(messageTypes.bulk.txRelay.publish(createMessages('bulk', 5000, 2000)))
  for (const [index, vote] of createMessages('vote', 10).entries()) {
    await simulation.run(500)
    await simulation.settle(messageTypes.votes.txRelay.publish([vote]))
    await simulation.until(() => votes.size > index, 1000)
  }
  t.is(bulk.size, 500)
  t.true(node.services.messageTypes.bulk.txRelay.counts.bodies < 5000, 'the flood is still in progress')
  assertNoPenalty(t, node, source)
})

test('a named pool that never returns a verdict does not block another', runSimulated, async (t, simulation) => {
  const source = await addNode(simulation, { mempools: { stuck: createPool(), votes: createPool() } })
  const [stuck, votes] = [Object.assign(createPool(), { add: async () => new Promise(() => {}) }), createPool()]
  const node = await addNode(simulation, { mempools: { stuck, votes }, peers: [source] })
  for (const type of Object.values(source.services.messageTypes))
    await simulation.settle(type.txRelay.publish(createMessages('message', 100)))
  await simulation.run(1000)
  t.is(votes.size, 100)
  await simulation.settle(node.host.stop())
})

for (const cause of ['confirmed', 'evicted']) {
  test(
    `a message that is ${cause} is not fetched again from a peer that keeps it`,
    runSimulated,
    async (t, simulation) => {
      const messages = createMessages('vote', 20)
      const holder = await addNode(simulation, { mempools: { votes: createPool(messages) } })
      const votes = createPool()
      const node = await addNode(simulation, { mempools: { votes }, peers: [holder] })
      await simulation.run(30_000)
      t.is(votes.size, 20)
      votes.remove([...votes.ids()], cause)
      for (const message of createMessages('later', 5)) {
        await simulation.settle(holder.services.messageTypes.votes.txRelay.publish([message]))
        await simulation.run(HOUR_MS / 6)
      }
      t.is(votes.size, 5)
      t.is(node.services.messageTypes.votes.mempoolSync.counts.fetched, 20)
    }
  )
}

test(
  'an invalid named message bans its sender, and is no evidence for the unnamed pool',
  runSimulated,
  async (t, simulation) => {
    const votes = createPool([], { judge: () => invalid('BAD_VOTE', 'no signature') })
    const node = await addNode(simulation, { mempool: createPool(), mempools: { votes } })
    await addNode(simulation, { mempools: { votes: createPool(createMessages('vote', 1)) }, peers: [node] })
    await simulation.until(() => node.services.nodeManager.describe().bans.length === 1)
    t.regex(node.reports[0].reason, /invalid votes message: no signature/)
    t.deepEqual(node.services.nodeManager.listBanEvidence(), [], 'the unnamed pool would accept it, and lift the ban')
  }
)

test('an early message is retried when the pool or the chain provides its key', runSimulated, async (t, simulation) => {
  const [block] = makeBranch(network, 1)
  const missingKeys = new Set([Uint8Array.of(7), sha256(block)])
  const keys = [...missingKeys]
  const votes = createPool([], { judge: ([index]) => (missingKeys.has(keys[index]) ? early(keys[index]) : ACCEPTED) })
  votes.subscribeProvided = listener => {
    votes.on('provided', listener)
    return () => votes.off('provided', listener)
  }
  const { services } = await addNode(simulation, {
    chain: new MemoryChain(),
    mempool: createPool(),
    mempools: { votes }
  })
  await simulation.settle(services.messageTypes.votes.txRelay.publish([Uint8Array.of(0), Uint8Array.of(1)]))
  missingKeys.clear()
  await simulation.run(1000)
  t.is(votes.size, 0)
  votes.emit('provided', [keys[0]])
  await simulation.run(10)
  t.is(votes.size, 1)
  await simulation.settle(services.blockRelay.publish([block]))
  await simulation.run(10)
  t.is(votes.size, 2)
})

test(
  'confirmed and expired messages stay out of the store’s pool while nodes keep joining',
  runSimulated,
  async (t, simulation) => {
    const nodes = []
    const addPoolNode = async () => {
      const { clock } = simulation
      const mempools = { orders: createMempool({ clock }), quotes: createMempool({ clock, ttlMs: 60_000 }) }
      nodes.push(Object.assign(await addNode(simulation, { mempools, peers: nodes.slice(-2) }), mempools))
    }
    const countFetched = ({ services }) =>
      Object.values(services.messageTypes).map(type => type.mempoolSync.counts.fetched)
    await addPoolNode()
    const messages = createMessages('message', 10)
    for (const type of Object.values(nodes[0].services.messageTypes))
      await simulation.settle(type.txRelay.publish(messages))
    for (let index = 1; index < 6; index++) {
      await simulation.run(25_000)
      await addPoolNode()
      // Node 1 confirms what it has pooled, and node 3 what it has yet to fetch.
      if (index === 2) await simulation.settle(nodes[1].orders.confirm(messages.map(message => sha256(message))))
      if (index === 3) await simulation.settle(nodes[3].orders.confirm(messages.map(message => sha256(message))))
    }
    await simulation.run(120_000)
    const fetchedCounts = nodes.map(countFetched)
    await simulation.run(HOUR_MS / 2)
    t.deepEqual(
      nodes.map(({ orders }) => orders.size),
      [10, 0, 10, 0, 10, 10]
    )
    t.deepEqual(
      nodes.map(({ quotes }) => quotes.size),
      [0, 0, 0, 0, 0, 0]
    )
    t.deepEqual(nodes.map(countFetched), fetchedCounts)
    assertNoPenalty(t, ...nodes)
  }
)
