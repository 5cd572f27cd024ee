import { simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addBootstrapNode, addNode, addPassiveNode, MINUTE, restartNode, repeatAsync } from './simulated.js'

test('a trusted peer takes no slot, is never replaced or banned, and is always redialled', async t =>
  simulate(1, async simulation => {
    const trustedPeer = await addPassiveNode(simulation)
    const inboundTrustedPeer = await addPassiveNode(simulation, { listens: false })
    const node = await addPassiveNode(simulation, {
      maxPeers: 1,
      trustedPeers: [trustedPeer.address, ` ${inboundTrustedPeer.id}\r\n`]
    })
    const otherPeer = await addPassiveNode(simulation, { bootstrap: [node.address] })
    await simulation.until(() => node.hasPeer(otherPeer))
    await restartNode(simulation, inboundTrustedPeer, { bootstrap: [node.address] })
    await simulation.until(() => node.countPeers() === 3, 5000)

    for (let round = 0; round < 30; round++) {
      node.report(trustedPeer, { type: 'error', reason: 'nonsense' })
      await node.appendBlock()
      await simulation.run(10_000)
    }
    t.is(node.findDrop(trustedPeer), undefined)
    node.report(trustedPeer, { type: 'invalid', reason: 'invalid block' })
    t.deepEqual([node.findDrop(trustedPeer).reason, node.describe().bans], ['invalid block', []])
    await simulation.until(() => node.hasPeer(trustedPeer), 5000)

    trustedPeer.crash()
    await simulation.run(30 * MINUTE)
    await trustedPeer.start()
    await simulation.until(() => node.hasPeer(trustedPeer), 1.5 * MINUTE)
    t.like(node.describe().peers.at(-1), { id: trustedPeer.id, trusted: true })
  }))

test("a private peer's address is in no response and no referral", async t => {
  for (const maxPeers of [2, 50]) {
    await simulate(1, async simulation => {
      const [privatePeer, publicPeer] = await repeatAsync(2, async () => addPassiveNode(simulation))
      const sentry = await addPassiveNode(simulation, {
        maxPeers,
        privatePeers: [privatePeer.id],
        bootstrap: [privatePeer.address, publicPeer.address]
      })
      await simulation.until(() => sentry.countPeers() === 2)
      const node = await addNode(simulation, { bootstrap: [sentry.address] })
      await simulation.run(2 * MINUTE)
      t.deepEqual([node.hasPeer(publicPeer), node.getDialledHosts().includes(privatePeer.ip)], [true, false])
    })
  }
})

test('nodes that are not on the allowlist are not admitted, dialled, sent addresses or shared', async t =>
  simulate(1, async simulation => {
    const bootstrapNode = await addBootstrapNode(simulation)
    const [allowedPeer, unlistedPeer] = await repeatAsync(2, async () =>
      addPassiveNode(simulation, { bootstrap: [bootstrapNode.address] })
    )
    const node = await addNode(simulation, {
      bootstrap: [bootstrapNode.address],
      allowedPeers: [bootstrapNode.id, allowedPeer.address]
    })
    const unlistedDialler = await addNode(simulation, { bootstrap: [node.address] })
    await simulation.run(MINUTE)
    await restartNode(simulation, allowedPeer, { minPeers: 8, bootstrap: [node.address] })
    await simulation.run(2 * MINUTE)
    t.deepEqual(
      node.describe().peers.map(({ id }) => id),
      [allowedPeer.id]
    )
    t.like(unlistedDialler.findDrop(node), { code: 'NOT_ALLOWED', by: 'them' })
    t.deepEqual(
      [
        node.getDialledHosts().includes(unlistedPeer.ip),
        allowedPeer.hasPeer(unlistedDialler),
        [...new Set(unlistedDialler.getDialledHosts())]
      ],
      [false, false, [node.ip]]
    )
  }))
