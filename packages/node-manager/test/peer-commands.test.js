import { MemoryChain, makeGenesis, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode, addPassiveNode, createMemoryStorage, MINUTE, repeatAsync, restartNode } from './simulated.js'

const DAY = 24 * 60 * MINUTE

async function addPair(simulation, localInit, remoteInit) {
  const peer = await addNode(simulation, remoteInit)
  const node = await addNode(simulation, { bootstrap: [peer.address], ...localInit })
  await simulation.until(() => node.hasPeer(peer))
  return { node, peer, manager: node.services.nodeManager }
}

test('addPeer resolves with the peer, displaces another at maxPeers, and rejects with the reason', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, { maxPeers: 1 })
    const addPeer = async address => simulation.settle(node.services.nodeManager.addPeer(address))
    const [firstPeer, secondPeer] = await repeatAsync(2, async () => addPassiveNode(simulation))
    t.is((await addPeer(` ${firstPeer.address.replace(/\/p2p.*/, '')}\r\n`)).id, firstPeer.id)
    t.is((await addPeer(firstPeer.address)).id, firstPeer.id)
    t.is((await addPeer(secondPeer.address)).id, secondPeer.id)
    t.deepEqual([node.countPeers(), node.findDrop(firstPeer).code], [1, 'EVICTED'])

    const otherNetworkNode = await addPassiveNode(simulation, {
      chain: new MemoryChain({ genesis: makeGenesis('other') })
    })
    node.services.nodeManager.ban(firstPeer.peerId, 'test reason')
    for (const [address, code, message] of [
      ['localhost:4001', 'BAD_MULTIADDR', /"localhost:4001" is not a multiaddr/],
      ['/ip4/77.0.0.1/tcp/1', 'DIAL_FAILED', /cannot dial \/ip4\/77.0.0.1/],
      [otherNetworkNode.address, 'OTHER_NETWORK', /was rejected by .* network mismatch/],
      [firstPeer.address, 'BANNED', /test reason/]
    ])
      await t.throwsAsync(addPeer(address), { code, message })
    await simulation.settle(node.stop())
    await t.throwsAsync(addPeer(secondPeer.address), { code: 'STOPPED' })
  }))

test('a dropped peer is neither dialled nor admitted for 5 minutes, unless addPeer names it', async t =>
  simulate(1, async simulation => {
    const { node, peer, manager } = await addPair(simulation)
    t.deepEqual([manager.dropPeer(peer.peerId, 'test reason'), manager.dropPeer(peer.id)], [true, false])
    await simulation.run(5 * MINUTE - 1)
    t.deepEqual([node.hasPeer(peer), node.getDialledHosts().length, manager.isBanned(peer.id)], [false, 1, false])
    t.like(peer.findDrop(node), { code: 'DROPPED', reason: 'test reason', by: 'them' })
    await simulation.until(() => node.hasPeer(peer), 2000)
    manager.dropPeer(peer.id)
    await simulation.settle(manager.addPeer(peer.address))
    t.true(node.hasPeer(peer))
  }))

test('unban lifts the ban on the id and the address, and dials at once', async t =>
  simulate(1, async simulation => {
    const { node, peer, manager } = await addPair(simulation, {}, { minPeers: 0 })
    manager.ban(peer.peerId.toCID().toString(), 'test reason')
    await simulation.run(10 * MINUTE)
    t.deepEqual([manager.isBanned(peer.peerId), manager.unban(peer.id), manager.unban(peer.id)], [true, true, false])
    const sameAddressPeer = await addPassiveNode(simulation, { ip: peer.ip, bootstrap: [node.address] })
    await simulation.run(2000)
    t.deepEqual([peer, sameAddressPeer].map(node.hasPeer), [true, true])
  }))

for (const [description, jumpMs, maxBanMs] of [
  ['is right', 0, 10 * MINUTE],
  ['is set back a year', -365 * DAY, 11 * MINUTE],
  ['is set forward', DAY, MINUTE]
]) {
  test(`a banned peer that never dials is redialled when its ban ends, if the wall clock ${description}`, async t =>
    simulate(1, async simulation => {
      const { node, peer, manager } = await addPair(simulation, {}, { minPeers: 0 })
      manager.ban(peer.id, 'test reason', 10 * MINUTE)
      await simulation.run(5000)
      node.clockOffsetMs = jumpMs
      await simulation.run(maxBanMs)
      t.true(node.hasPeer(peer))
    }))
}

test('ban evidence is stored once, survives a restart, and is kept only while it is the sole cause of a ban', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation, { storage: createMemoryStorage() })
    const bytes = new Uint8Array(2 * 1024 * 1024).fill(7)
    const evidence = { kind: 'block', bytes }
    node.services.nodeManager.ban('banned earlier', 'test reason')
    for (const id of ['first', 'second', 'banned earlier', 'banned later'])
      node.report({ id }, { type: 'invalid', reason: 'invalid block', evidence })
    node.services.nodeManager.ban('banned later', 'test reason')
    await simulation.run(1000)
    t.true(node.init.storage.bytes.length < 2 * bytes.length)
    await restartNode(simulation, node)
    const manager = node.services.nodeManager
    t.deepEqual(
      manager.listBanEvidence().map(item => [item.peer, item.kind, Buffer.compare(item.bytes, bytes)]),
      [
        ['first', 'block', 0],
        ['second', 'block', 0]
      ]
    )
    manager.unban('first')
    t.is(manager.listBanEvidence().length, 1)
    await simulation.run(60 * MINUTE)
    t.deepEqual(manager.listBanEvidence(), [])
  }))

test('the clock offset is that of a majority, shows a local jump at once, and ignores pauses', async t =>
  simulate(1, async simulation => {
    const node = await addPassiveNode(simulation)
    const manager = node.services.nodeManager
    const getOffsetSeconds = () => Math.round(manager.getClockOffset().offsetMs / 1000)
    t.is(manager.getClockOffset(), undefined)
    const peers = await repeatAsync(3, async index =>
      addPassiveNode(simulation, { clockOffsetMs: [DAY, 0, 0][index], bootstrap: [node.address] })
    )
    await simulation.run(3000)
    t.deepEqual(manager.getClockOffset(), { offsetMs: 0, peerCount: 3, agreeingPeerCount: 2 })
    t.is(Math.round(node.describe().peers.find(({ id }) => id === peers[0].id).clockOffsetMs / MINUTE), -24 * 60)

    const offsets = new Set()
    simulation.always(() => offsets.add(getOffsetSeconds()))
    for (const host of [node, ...peers]) {
      host.pause(14_000)
      await simulation.run(21_000)
    }
    t.deepEqual([[...offsets], node.describe().drops], [[0], []])
    node.clockOffsetMs = -15_000
    t.is(getOffsetSeconds(), -15)
    for (const peer of peers) peer.clockOffsetMs = -15_000
    await simulation.run(6000)
    t.is(getOffsetSeconds(), 0)
  }))

for (const [description, localInit, remoteInit] of [
  ['that has no chain', {}, { chain: undefined, network: new MemoryChain().network }],
  ['whose clock shows that the local one is ahead', { clockOffsetMs: MINUTE }, {}]
]) {
  test(`a peer ${description} is not dropped as stuck`, async t =>
    simulate(1, async simulation => {
      const { node } = await addPair(simulation, localInit, remoteInit)
      await repeatAsync(20, async () => Promise.all([node.appendBlock(), simulation.run(10_000)]))
      t.deepEqual(node.describe().drops, [])
    }))
}

test('a long pause of the local process costs its peers nothing', async t =>
  simulate(1, async simulation => {
    const { node, peer } = await addPair(simulation)
    node.pause(10 * MINUTE)
    await simulation.run(10 * MINUTE + 5000)
    t.like(node.describe(), { peers: [{ id: peer.id, timeouts: 0, errors: 0 }], bans: [] })
    t.false(node.describe().drops.some(({ by }) => by === 'us'))
  }))
