import { requestResponse } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { makeBranch, MemoryChain, MemoryPool, simulate } from '@chainmesh/testkit'
import test from 'ava'

async function addNode(simulation, { bootstrap = [], chain = new MemoryChain(), ...init } = {}) {
  const mempool = new MemoryPool()
  const echo = requestResponse({
    name: 'echo',
    handler: request => new Uint8Array(request[0] * 10_000),
    timeoutMs: 60_000
  })
  const host = await simulation.addHost({
    ...init,
    services: nodeManager => ({ ...chainmesh({ chain, mempool, bootstrap, nodeManager }), echo })
  })
  return Object.assign(host, { chain, mempool, getPeerCount: () => host.services.nodeManager.list().length })
}

async function addPair(simulation, init) {
  const a = await addNode(simulation, init)
  const b = await addNode(simulation, { ...init, bootstrap: [a.address] })
  await simulation.until(() => a.getPeerCount() + b.getPeerCount() === 2)
  return [a, b]
}

test('a seed replays exactly, and another seed does not', async t => {
  const runScenario = async seed =>
    simulate(seed, async simulation => {
      const firstNode = await addNode(simulation, {
        chain: new MemoryChain({ blocks: makeBranch(new MemoryChain().network, 200) })
      })
      const nodes = [firstNode]
      while (nodes.length < 5) nodes.push(await addNode(simulation, { bootstrap: [firstNode.address] }))
      await simulation.until(() => nodes.every(node => node.chain.status().height === 200 && node.getPeerCount() === 4))
      await nodes[3].services.txRelay.publish([Uint8Array.of(1)])
      await simulation.until(() => nodes.every(node => node.mempool.size === 1))
      return [simulation.clock.elapsedMs, nodes.map(node => node.up.bytes)]
    })
  t.deepEqual(await runScenario(1), await runScenario(1))
  t.notDeepEqual(await runScenario(1), await runScenario(2))
})

test('a response takes its round trip plus its transmission time', async t =>
  simulate(1, async simulation => {
    const [a, b] = await addPair(simulation, { latencyMs: 25, bytesPerSecond: 100_000 })
    await simulation.settle(b.services.echo.request(a.id, Uint8Array.of(0)))
    await simulation.run(2000)
    const requestedAt = simulation.clock.now()
    await simulation.settle(b.services.echo.request(a.id, Uint8Array.of(5)))
    t.is(Math.round((simulation.clock.now() - requestedAt) / 10), 60)
  }))

test('a short partition delays bytes and loses none', async t =>
  simulate(1, async simulation => {
    const [a, b] = await addPair(simulation)
    simulation.partition([a], [b])
    await a.services.txRelay.publish([Uint8Array.of(1)])
    await simulation.run(5000)
    t.is(b.mempool.size, 0)
    simulation.heal()
    await simulation.until(() => b.mempool.size === 1, 1000)
  }))

test('peers detect a crash immediately, a silent crash by timeout, and reconnect after a restart', async t =>
  simulate(1, async simulation => {
    const [a, b] = await addPair(simulation)
    for (const silently of [false, true]) {
      a.crash({ silently })
      await simulation.run(1000)
      t.is(b.getPeerCount(), Number(silently))
      await simulation.until(() => b.getPeerCount() === 0)
      await a.start()
      await simulation.until(() => a.getPeerCount() + b.getPeerCount() === 2)
    }
    await simulation.settle(a.stop())
    await simulation.until(() => b.getPeerCount() === 0, 1000)
  }))

test('a broken invariant names the seed', async t => {
  await t.throwsAsync(
    simulate(42, async simulation => {
      simulation.always(() => {
        if (simulation.hosts.some(host => host.up.bytes > 0)) throw new Error('something was sent')
      })
      await addPair(simulation)
    }),
    { message: /^seed 42, after \d+ ms: something was sent$/ }
  )
})
