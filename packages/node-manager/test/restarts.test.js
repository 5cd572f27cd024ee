import { Buffer } from 'node:buffer'
import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import {
  addBootstrapNode,
  addNode,
  addPassiveNode,
  createMemoryStorage,
  MINUTE,
  restartNode,
  repeatAsync
} from './simulated.js'

test('a node that crashed rejoins with the bootstrap node down, and a seed gives the same saved bytes', async t => {
  const runScenario = async () =>
    simulate(1, async simulation => {
      const bootstrapNode = await addBootstrapNode(simulation)
      const peers = await repeatAsync(3, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
      const node = await addNode(simulation, {
        listens: false,
        bootstrap: [bootstrapNode.address],
        storage: createMemoryStorage()
      })
      await simulation.run(10_000)
      bootstrapNode.crash()
      await restartNode(simulation, node)
      await simulation.until(() => peers.every(node.hasPeer), 5000)
      return node.init.storage.bytes
    })
  t.deepEqual(await runScenario(), await runScenario())
})

test('a restarted bootstrap node serves its stored addresses', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation, { storage: createMemoryStorage() })
    const nodes = await repeatAsync(2, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
    await simulation.run(5000)
    for (const node of nodes) await restartNode(simulation, node, { bootstrap: [] })
    await restartNode(simulation, bootstrapNode)
    const newPeer = await addNode(simulation, { bootstrap: [bootstrapNode.address] })
    await simulation.until(() => nodes.every(newPeer.hasPeer), 5000)
    t.is(bootstrapNode.countPeers(), 1)
  }))

test('a banned peer is rejected until the ban expires, also after a crash, and is then admitted', async t =>
  simulate(1, async simulation => {
    const node = await addNode(simulation, { banMs: 10 * MINUTE, storage: createMemoryStorage() })
    const maliciousPeer = await addNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => node.hasPeer(maliciousPeer))
    node.report(maliciousPeer, { type: 'invalid', reason: 'invalid block' })
    const [ban] = node.describe().bans
    simulation.always(() => {
      if (node.hasPeer(maliciousPeer) && simulation.clock.now() < ban.until)
        throw new Error('peer was admitted before ban.until')
    })
    await simulation.run(2000)
    await restartNode(simulation, node)
    await simulation.run(5 * MINUTE)
    t.deepEqual(node.describe().bans, [ban])
    t.like(node.describe().drops, [{ peer: maliciousPeer.id, code: 'BANNED' }, undefined])
    await simulation.until(() => node.hasPeer(maliciousPeer), 6 * MINUTE)
  }))

test('nodes below minPeers reconnect within 30 s of the end of a partition', async t => {
  const reconnectTimesMs = []
  for (const minutes of [1.5, 2, 3, 5, 7, 10]) {
    await simulate(reconnectTimesMs.length, async simulation => {
      const bootstrapNode = await addBootstrapNode(simulation)
      const peers = await repeatAsync(2, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
      const node = await addNode(simulation, { bootstrap: [bootstrapNode.address] })
      await simulation.until(() => peers.every(node.hasPeer))
      simulation.partition([node])
      await simulation.run(minutes * MINUTE)
      t.is(node.countPeers(), 0)
      simulation.heal()
      const healedAt = simulation.clock.now()
      await simulation.until(() => peers.every(node.hasPeer))
      reconnectTimesMs.push(Math.round(simulation.clock.now() - healedAt))
    })
  }
  t.true(Math.max(...reconnectTimesMs) < 30_000, `${reconnectTimesMs.join(', ')} ms`)
})

for (const silently of [false, true]) {
  test(`a node reconnects after every peer has been ${silently ? 'unreachable' : 'stopped'} for hours`, async t =>
    simulate(1, async simulation => {
      const bootstrapNode = await addBootstrapNode(simulation)
      const peers = await repeatAsync(3, async () => addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] }))
      const node = await addNode(simulation, { bootstrap: [bootstrapNode.address] })
      await simulation.until(() => peers.every(node.hasPeer))
      for (const host of [bootstrapNode, ...peers]) host.crash({ silently })
      await simulation.run(180 * MINUTE)
      t.is(node.countPeers(), 0)
      t.true(node.getDialledHosts().length < 4 * 180 * 2, 'failed dials are backed off')
      for (const peer of peers) await peer.start()
      await simulation.until(() => peers.every(node.hasPeer), 1.5 * MINUTE)
    }))
}

test('a failed save is reported and retried, and a clean stop saves pending changes', async t =>
  simulate(1, async simulation => {
    const storage = createMemoryStorage()
    const { save } = storage
    const node = await addPassiveNode(simulation, { storage })
    const failures = []
    const getBannedPeers = () => JSON.parse(storage.bytes).bans.map(({ peer }) => peer)
    node.services.nodeManager.on('saveFailed', error => failures.push(error.message))
    storage.save = () => {
      throw new Error('disk full')
    }
    node.services.nodeManager.ban('first', 'test reason')
    await simulation.run(1000)
    storage.save = save
    await simulation.until(() => storage.bytes !== undefined, MINUTE)
    t.deepEqual([failures, getBannedPeers()], [['disk full'], ['first']])
    node.services.nodeManager.ban('second', 'test reason')
    await simulation.settle(node.stop())
    t.deepEqual(getBannedPeers(), ['first', 'second'])
  }))

test('a start after a stop that could not save keeps the newer bans, and saves them', async t =>
  simulate(1, async simulation => {
    const storage = createMemoryStorage()
    const { save } = storage
    const node = await addPassiveNode(simulation, { storage })
    const peer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    const manager = node.services.nodeManager
    await simulation.until(() => node.hasPeer(peer))
    node.report(peer, { type: 'progress' })
    manager.ban('other', 'briefly', MINUTE)
    await simulation.run(5000)
    storage.save = () => {
      throw new Error('disk full')
    }
    manager.ban('other', 'for long')
    manager.ban(peer.id, 'for long')
    peer.crash()
    const { bans } = manager.describe()
    await manager.stop()
    await manager.afterStop()
    storage.save = save
    await manager.start()
    t.deepEqual(manager.describe().bans, bans)
    await simulation.run(MINUTE)
    const storedPeers = JSON.parse(storage.bytes)
    t.deepEqual([storedPeers.bans.toReversed(), storedPeers.proven], [bans, []])
  }))

test('unreadable saved peers fail the start with the cause, and are not overwritten', async t =>
  simulate(1, async simulation => {
    const storage = createMemoryStorage()
    const node = await addNode(simulation, { storage, bootstrap: [(await addPassiveNode(simulation)).address] })
    await simulation.run(5000)
    const validJson = storage.bytes.toString()
    for (const [text, message] of [
      [validJson.slice(0, 50), /JSON/],
      ['null', /expected a JSON object/],
      [validJson.replace('"version":1', '"version":2'), /unsupported version 2, expected 1/],
      [validJson.replace(/"tier":"\w+"/, '"tier":1'), /invalid field addresses.0.tier/],
      [validJson.replace('/ip4/', '/ip5/'), /ip5/],
      [validJson.replace(/"network":"\w+"/, '"network":"ab"'), /stored network is ab, expected/]
    ]) {
      storage.bytes = Buffer.from(text)
      await t.throwsAsync(restartNode(simulation, node), { code: 'BAD_PEERS_FILE', message })
      node.services.nodeManager.ban('someone', 'test reason')
      await simulation.settle(node.stop())
      t.is(storage.bytes.toString(), text)
    }
    storage.bytes = Buffer.from(`\uFEFF${validJson.trim()}\r\n`)
    await t.notThrowsAsync(node.start())
  }))
