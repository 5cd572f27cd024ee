// The invariants of the relay and mempool sync, in the form that invariants.js describes.
import assert from 'node:assert/strict'
import { keyOf } from '@chainmesh/core'
import { proposeBlock, publishTxs } from './events.js'
import { waitForHead } from './nodes.js'
import { hasAllTxs } from './transactions.js'

// A chain of transactions may cross the network once for each, on the slowest links, with three withholding peers at
// each hop.
const DELIVERY_TIMEOUT_MS = 5 * 60_000
const RECONNECT_TIMEOUT_MS = 15 * 60_000

/** Whether the graph of mutually admitted peers is connected. */
export function areConnected(nodes) {
  const hasPeer = ({ host }, { id }) => host.services.nodeManager.get(id) !== undefined
  const visitedNodes = new Set([nodes[0]])
  for (const node of visitedNodes)
    nodes.filter(other => hasPeer(node, other) && hasPeer(other, node)).forEach(other => visitedNodes.add(other))
  return visitedNodes.size === nodes.length
}

/** Excludes a transaction that no pool accepted, such as one that was still early when its node crashed. */
function checkPoolConvergence({ simulation, nodes }) {
  return async () => {
    await simulation.until(() => areConnected(nodes), RECONNECT_TIMEOUT_MS)
    const includesPool = (node, otherNode) => [...otherNode.mempool.ids()].every(id => node.mempool.has(id))
    await simulation.until(
      () =>
        nodes.every(({ mempool }) => mempool.size === nodes[0].mempool.size) &&
        nodes.every(node => includesPool(node, nodes[0])),
      DELIVERY_TIMEOUT_MS
    )
  }
}

function checkRelayDelivery(scenario) {
  const { simulation, nodes } = scenario
  return async () => {
    await simulation.until(() => areConnected(nodes), RECONNECT_TIMEOUT_MS)
    // These services would mask a relay failure.
    await simulation.settle(
      Promise.all(nodes.flatMap(({ host: { services } }) => [services.blockSync.stop(), services.mempoolSync.stop()]))
    )
    const txs = publishTxs(scenario)
    await simulation.until(() => nodes.every(node => hasAllTxs(node, txs.slice(-1))), DELIVERY_TIMEOUT_MS)
    assert.ok(nodes.every(node => hasAllTxs(node, txs)))
    const block = proposeBlock(scenario)
    for (const node of nodes) await waitForHead(simulation, node, [block], DELIVERY_TIMEOUT_MS)
  }
}

function checkSingleAcceptance({ nodes }) {
  return () => {
    for (const { id, relayed, mempool } of nodes) {
      assert.deepEqual(
        relayed.map(arrival => keyOf(arrival.id)),
        [...mempool.ids()].map(keyOf),
        `${id} relayed other transactions than its pool accepted`
      )
    }
  }
}

function checkNoHonestViolations({ nodes }) {
  const honestIds = new Set(nodes.map(({ id }) => id))
  return () => {
    for (const { id, faults } of nodes) {
      const penalty = faults.find(
        ({ peer, type, reason }) =>
          honestIds.has(peer) && type !== 'timeout' && /^(tx-relay|block-relay|mempool-sync)/.test(reason)
      )
      if (penalty !== undefined) assert.fail(`${id} penalised the honest ${penalty.peer}: ${penalty.reason}`)
    }
  }
}

export const RELAY_INVARIANTS = [
  checkPoolConvergence,
  checkRelayDelivery,
  checkSingleAcceptance,
  checkNoHonestViolations
]
