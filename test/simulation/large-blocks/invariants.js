// The invariants of the large-block scenario, in the form that ../invariants.js describes.
import assert from 'node:assert/strict'
import { misbehave } from '@chainmesh/testkit'
import { getHeight, getPenalizedPeers, waitForHead } from '../nodes.js'
import { checkNoHonestPenalties } from '../ordinary/invariants.js'
import { areConnected } from '../relay-invariants.js'
import { publishLargeBlock } from './events.js'
import { addChunkAttacker, addChunkNode } from './network.js'

// Several times the maximum dial back-off.
const CONVERGE_MS = 15 * 60_000

// The largest block takes 8 s on the slowest link, and may cross five, with malicious peers at each.
const DELIVERY_TIMEOUT_MS = 3 * 60_000

/** Branches of equal weight persist until a new block breaks the tie. */
function checkConvergence(network) {
  const { simulation, rng, nodes } = network
  const isIdle = ({ chain, host }) => !host.services.blockSync.syncing && chain.status().height === getHeight(nodes[0])
  return async () => {
    // Blocks that are still in transit may extend a branch.
    await simulation.run(30_000)
    await simulation.until(() => areConnected(nodes) && nodes.every(isIdle), CONVERGE_MS)
    const block = await publishLargeBlock(network, rng.pickElement(nodes))
    for (const node of nodes) await waitForHead(simulation, node, [block], CONVERGE_MS)
  }
}

function checkRelayDelivery(network) {
  const { simulation, rng, nodes } = network
  return async () => {
    await simulation.until(() => areConnected(nodes), CONVERGE_MS)
    // Block sync would mask a relay failure.
    await simulation.settle(Promise.all(nodes.map(({ host }) => host.services.blockSync.stop())))
    const block = await publishLargeBlock(network, rng.pickElement(nodes))
    for (const node of nodes) await waitForHead(simulation, node, [block], DELIVERY_TIMEOUT_MS)
  }
}

/** A corrupter among honest peers may never be sent a request, so this gives one a node that has no other peer. */
function checkCorrupterPenalized(network) {
  const { simulation, rng, nodes } = network
  return async () => {
    // The result varies little between seeds, and the two hosts are costly.
    if (!rng.nextBoolean(0.25)) return
    const [publisher] = nodes
    const victim = await addChunkNode(network, {})
    await victim.chain.produce(publisher.chain.read(1, Infinity, Infinity))
    const script = misbehave.corruptChunks()
    const corrupter = await addChunkAttacker(network, { chain: publisher.chain, script, peers: [publisher, victim] })
    await simulation.until(() => [publisher, victim].every(({ host }) => host.services.nodeManager.get(corrupter.id)))
    await simulation.run(2000)
    await publishLargeBlock(network, publisher, { pooledFraction: 0 })
    await simulation.until(() => getPenalizedPeers(victim, 'invalid').length > 0, DELIVERY_TIMEOUT_MS)
    assert.deepEqual(getPenalizedPeers(victim), [corrupter.id])
  }
}

export const LARGE_BLOCK_INVARIANTS = [
  checkConvergence,
  checkRelayDelivery,
  checkCorrupterPenalized,
  checkNoHonestPenalties
]
