import { requestResponse } from '@chainmesh/core'
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addBootstrapNode, addNode, addPassiveNode, createMockService, MINUTE, repeatAsync } from './simulated.js'

// An encoded exchange `Response` with `id` 999.
const UNSOLICITED_RESPONSE = Uint8Array.of(0x08, 0xe7, 0x07)

const neverRespond = async () => new Promise(() => {})
const createQueryServices = handler => ({ query: requestResponse({ name: 'query', handler, timeoutMs: 5000 }) })

/**
 * Creates a node whose two outbound slots hold `firstPeer` and `secondPeer`. Its bootstrap node also knows `sparePeer`.
 */
async function createFixture(simulation, { node: init, firstPeer: firstInit, otherInit } = {}) {
  const bootstrapNode = await addBootstrapNode(simulation)
  const bootstrap = [bootstrapNode.address]
  const firstPeer = await addPassiveNode(simulation, { bootstrap, ...otherInit, ...firstInit })
  const secondPeer = await addPassiveNode(simulation, { bootstrap, ...otherInit })
  await simulation.run(2000)
  const node = await addNode(simulation, { bootstrap, minPeers: 2, ...init })
  await simulation.until(() => node.countPeers() === 2)
  const sparePeer = await addPassiveNode(simulation, { bootstrap, ...otherInit })
  await simulation.run(2000)
  return { node, firstPeer, secondPeer, sparePeer }
}

async function runPeriodically(simulation, intervalMs, durationMs, scenario) {
  for (let elapsedMs = 0; elapsedMs < durationMs; elapsedMs += intervalMs) {
    await scenario()
    await simulation.run(intervalMs)
  }
}

const createRequestTask = node => () => {
  for (const { id } of node.services.nodeManager.list())
    node.services.query.request(id, Uint8Array.of(1)).catch(() => {})
}
const getReplacedPeers = node =>
  node
    .describe()
    .drops.filter(({ by }) => by === 'us')
    .map(({ peer, code }) => [peer, code])

for (const [claim, blockCount] of [
  ['behind the local one', 0],
  ['far ahead', 200]
]) {
  test(`a peer stuck at a height ${claim} is replaced once the chain moves, and not while it is idle`, async t =>
    simulate(1, async simulation => {
      const { node, firstPeer, secondPeer, sparePeer } = await createFixture(simulation)
      const extendHonestChains = async () =>
        Promise.all([node, secondPeer, sparePeer].map(async host => host.appendBlock()))
      await repeatAsync(blockCount, firstPeer.appendBlock)
      await extendHonestChains()
      await simulation.run(10 * MINUTE)
      t.deepEqual(getReplacedPeers(node), [])
      await runPeriodically(simulation, 10_000, 4 * MINUTE, extendHonestChains)
      t.deepEqual(
        [getReplacedPeers(node), node.hasPeer(sparePeer), node.describe().bans],
        [[[firstPeer.id, 'STUCK']], true, []]
      )
      t.is(firstPeer.findDrop(node).reason, `claimed height stayed at ${blockCount} while the chain advanced`)
    }))
}

test('peers are kept while the node syncs to their idle head, and while they sync to its head', async t =>
  simulate(1, async simulation => {
    const { node, firstPeer, secondPeer } = await createFixture(simulation)
    await repeatAsync(100, firstPeer.appendBlock)
    await repeatAsync(10, node.appendBlock)
    await runPeriodically(simulation, 10_000, 5 * MINUTE, async () =>
      Promise.all([node.appendBlock(), secondPeer.appendBlock()])
    )
    t.deepEqual(getReplacedPeers(node), [])
  }))

test('a stuck inbound peer stays until a new peer needs its slot', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, { maxPeers: 1 })
    const stuckPeer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await runPeriodically(simulation, 10_000, 5 * MINUTE, node.appendBlock)
    t.deepEqual(getReplacedPeers(node), [])
    const newPeer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => node.hasPeer(newPeer), 5000)
    t.deepEqual(getReplacedPeers(node), [[stuckPeer.id, 'EVICTED']])
  }))

test('a peer that times out while another is responsive is replaced, not banned, and redialled if no other is left', async t =>
  simulate(1, async simulation => {
    const services = createQueryServices(request => request)
    const { node, firstPeer, secondPeer, sparePeer } = await createFixture(simulation, {
      node: { services },
      firstPeer: { services: createQueryServices(neverRespond) },
      otherInit: { services }
    })
    await runPeriodically(simulation, 2000, 3 * MINUTE, createRequestTask(node))
    t.deepEqual(
      [getReplacedPeers(node), node.hasPeer(sparePeer), node.describe().bans],
      [[[firstPeer.id, 'SLOW']], true, []]
    )
    t.regex(node.findDrop(firstPeer).reason, /query: no response within 5000 ms/)
    for (const host of [secondPeer, sparePeer]) host.crash()
    await simulation.until(() => node.hasPeer(firstPeer), MINUTE)
  }))

test('peers are kept when all are slow, or the local connection is', async t => {
  const largeResponseServices = createQueryServices(() => new Uint8Array(12_000))
  for (const [services, bytesPerSecond] of [
    [createQueryServices(neverRespond), undefined],
    [largeResponseServices, 4000]
  ]) {
    await simulate(1, async simulation => {
      const { node, firstPeer, secondPeer } = await createFixture(simulation, {
        node: { services, bytesPerSecond },
        otherInit: { services }
      })
      await runPeriodically(simulation, 8000, 5 * MINUTE, createRequestTask(node))
      t.true(node.describe().peers.some(({ timeouts }) => timeouts > 20))
      t.deepEqual(
        [getReplacedPeers(node), node.findDrop(firstPeer), node.findDrop(secondPeer)],
        [[], undefined, undefined]
      )
    })
  }
})

for (const [description, response, reason] of [
  ['undecodable data', Uint8Array.of(0xff), /undecodable response/],
  ['data that was never requested', UNSOLICITED_RESPONSE, /response id 999 matches no request/]
]) {
  test(`${description} is an error, and a peer that keeps sending it is replaced`, async t =>
    simulate(1, async simulation => {
      const services = createQueryServices(request => request)
      const maliciousService = createMockService('query', async channel => {
        await channel.read()
        await channel.write(response)
      })
      const { node, firstPeer, sparePeer } = await createFixture(simulation, {
        node: { services },
        firstPeer: { services: { liar: maliciousService } },
        otherInit: { services }
      })
      await runPeriodically(simulation, 5000, 5000, createRequestTask(node))
      t.like(
        node.describe().peers.find(({ id }) => id === firstPeer.id),
        { errors: 1, changes: [{ type: 'error' }] }
      )
      await runPeriodically(simulation, 5000, 2 * MINUTE, createRequestTask(node))
      t.deepEqual(
        [getReplacedPeers(node), node.hasPeer(sparePeer), node.describe().bans],
        [[[firstPeer.id, 'FAULTY']], true, []]
      )
      t.regex(node.findDrop(firstPeer).reason, reason)
    }))
}

test('a late response is a timeout, not an error', async t =>
  simulate(1, async simulation => {
    const slowPeer = await addPassiveNode(simulation, {
      services: createQueryServices(
        async request =>
          new Promise(resolve => {
            slowPeer.clock.after(8000, () => resolve(request))
          })
      )
    })
    const node = await addPassiveNode(simulation, {
      bootstrap: [slowPeer.address],
      services: createQueryServices(neverRespond)
    })
    await simulation.until(() => node.hasPeer(slowPeer))
    await runPeriodically(simulation, 20_000, 20_000, createRequestTask(node))
    t.like(node.describe().peers[0], { timeouts: 1, errors: 0 })
  }))

test('a dead connection is dropped within 25 s', async t =>
  simulate(1, async simulation => {
    const peer = await addPassiveNode(simulation)
    const node = await addPassiveNode(simulation, { bootstrap: [peer.address] })
    await simulation.run(MINUTE)
    peer.crash({ silently: true })
    await simulation.run(25_000)
    t.like(node.findDrop(peer), { code: 'TIMEOUT', reason: 'no data received for 20 s' })
  }))
