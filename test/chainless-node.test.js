// Nodes without a chain, and named message types, on real hosts: options, errors and monitoring.
import test from 'ava'
import {
  blockRelay,
  blockSync,
  chainmesh,
  createNode,
  gossipBridge,
  intake,
  mempoolSync,
  nodeManager,
  txRelay
} from 'chainmesh'
import { connect, loopbackHost, MemoryChain, MemoryPool, until } from 'chainmesh/testkit'

const network = Uint8Array.of(1, 2, 3)
const [chain, mempool] = [new MemoryChain(), new MemoryPool()]
const createPools = count =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`t${index}`, new MemoryPool()]))

test('conflicting or missing options throw BAD_OPTION with the cause', async t => {
  for (const [create, message] of [
    [() => intake({}), /requires a chain or a mempool/],
    [() => intake({ name: 'votes', network }), /"votes" requires a mempool/],
    [() => intake({ mempool, network: 'main' }), /network must be a Uint8Array/],
    [() => intake({ chain, network }), /network is 010203, but chain.network is/],
    [() => intake({ mempool, blockIntervalMs: 1000 }), /blockIntervalMs requires a chain/],
    [() => txRelay({ name: 'a b' }), /name of a message type .* not "a b"/],
    [() => mempoolSync({ name: '' }), /name of a message type/],
    [() => chainmesh({ mempool }), /chain is missing: pass it, or a network id/],
    [() => chainmesh({ network }), /mempool is missing/],
    [() => chainmesh({ network, mempools: {} }), /mempool is missing/],
    [() => chainmesh({ chain, mempool, network }), /network is 010203, but chain.network is/],
    [() => chainmesh({ network, mempool, blockSync: {} }), /blockSync requires a chain/],
    [() => chainmesh({ network, mempools: [mempool] }), /mempools must be an object/],
    [() => chainmesh({ network, mempools: { votes: {} } }), /mempools.votes is missing, or has no method/],
    [() => chainmesh({ network, mempool, mempools: { votes: mempool } }), /must be different pools/],
    [() => createNode({ network, mempools: createPools(33) }), /limit of 32 named message types/]
  ])
    await t.throwsAsync(async () => create(), { code: 'BAD_OPTION', message })
})

test('a host whose services do not match fails to start, with the cause', async t => {
  const name = 'votes'
  for (const [services, message] of [
    [{ nodeManager: nodeManager() }, /requires nodeManager\({ network }\)/],
    [{ intake: intake({ mempool, network: Uint8Array.of(9) }) }, /network is 09, but the node manager's is 010203/],
    [{ a: blockRelay() }, /blockRelay requires a chain/],
    [{ a: blockSync() }, /blockSync requires a chain/],
    [{ a: gossipBridge() }, /gossipBridge requires a chain/],
    [
      { a: txRelay({ name }) },
      /txRelay\({ name: 'votes' }\) requires intake\({ name: 'votes' }\), but the host has intake\(\)/
    ],
    [{ intake: intake({ name, mempool }), a: mempoolSync() }, /mempoolSync\(\) requires intake\(\)/],
    [{ a: intake({ name, mempool }), b: intake({ name, mempool }) }, /two intake\({ name: 'votes' }\)/],
    [{ a: mempoolSync(), b: mempoolSync() }, /two mempoolSync\(\) services/],
    [{ a: txRelay(), b: txRelay() }, /two txRelay\(\) services/]
  ]) {
    const defaults = { nodeManager: nodeManager({ network }), intake: intake({ mempool }) }
    await t.throwsAsync(loopbackHost({ ...defaults, ...services }), { code: 'BAD_OPTION', message })
  }
})

test('hosts with default settings sync the largest number of types', async t => {
  const [sourcePools, pools] = [createPools(32), createPools(32)]
  for (const [name, pool] of Object.entries(sourcePools)) pool.add([Buffer.from(name)])
  const hosts = await Promise.all(
    [sourcePools, pools].map(async mempools => loopbackHost(chainmesh({ network, mempools })))
  )
  t.teardown(async () => Promise.all(hosts.map(async host => host.stop())))
  await connect(...hosts)
  for (const [name, pool] of Object.entries(pools)) {
    await until(pool, 'added', () => pool.size > 0)
    t.true(pool.has(pool.id(Buffer.from(name))))
  }
})

test('a node without a chain reports its pools, and nothing about blocks', async t => {
  const startNode = async init => {
    const node = await createNode({ network, mempool: new MemoryPool(), mempools: { tx: new MemoryPool() }, ...init })
    t.teardown(node.stop)
    return node
  }
  const node = await startNode({ rpc: { minReadyPeers: 1 } })
  const fetchPath = async path => fetch(`${node.rpcUrl}${path}`)
  t.like(await (await fetchPath('/ready')).json(), { ready: false, reason: 'too few peers' })
  const peer = await startNode({ bootstrap: node.addresses })
  await until(peer.services.nodeManager, 'join', () => peer.services.nodeManager.list().length === 1)
  await peer.services.txRelay.publish([Uint8Array.of(1)])
  await peer.services.messageTypes.tx.txRelay.publish([Uint8Array.of(1), Uint8Array.of(2)])
  await until(node.mempool, 'added', () => node.mempool.size === 1)
  await until(node.mempools.tx, 'added', () => node.mempools.tx.size === 2)

  t.is(node.chain, undefined)
  t.false('blockSync' in node.services || 'height' in node.status())
  const expectedStatus = { network: '010203', state: 'in-sync', syncing: false, mempool: 1, mempools: { tx: 2 } }
  t.like(await (await fetchPath('/status.json')).json(), { hasChain: false, status: expectedStatus, blocks: [] })
  for (const path of ['/ready', '/health', '/']) t.is((await fetchPath(path)).status, 200)
  const metrics = await (await fetchPath('/metrics')).text()
  t.regex(metrics, /^chainmesh_mempool_transactions 1$/m)
  t.regex(metrics, /^chainmesh_mempool_messages{name="tx"} 2$/m)
  t.regex(metrics, /^chainmesh_relay_forwarded_total{kind="tx"} 1$/m)
  t.regex(metrics, /^chainmesh_relay_forwarded_total{kind="tx\/tx"} 2$/m)
  t.notRegex(metrics, /chainmesh_head_height|kind="block"/)
})

test('an exception of a named pool reaches onError', async t => {
  const errors = []
  const votes = Object.assign(new MemoryPool(), {
    add() {
      throw new Error('disk full')
    }
  })
  const node = await createNode({
    chain: new MemoryChain(),
    mempools: { votes },
    onError: error => errors.push(error.message)
  })
  t.teardown(node.stop)
  await t.throwsAsync(node.services.messageTypes.votes.txRelay.publish([Uint8Array.of(1)]), { code: 'PORT_FAILURE' })
  t.deepEqual(errors, ['votes message validation failed: disk full'])
})
