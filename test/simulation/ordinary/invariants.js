// The invariants of ordinary operation, in the form that ../invariants.js describes.
import assert from 'node:assert/strict'
import { equalBytes } from '@chainmesh/core'
import { getHeight, getState } from '../nodes.js'
import { MIN_TX_LIMIT } from './network.js'

const RECOVERY_TIMEOUT_MS = 10 * 60_000

const FAR_BEHIND_BLOCKS = 5
const MAX_FALSE_STATE_MS = 30_000
const SAMPLE_INTERVAL_MS = 5000

function checkOneHead({ simulation, nodes }) {
  const hasOneHead = () => nodes.every(({ chain }) => equalBytes(chain.status().hash, nodes[0].chain.status().hash))
  return async () => {
    await simulation.until(hasOneHead, RECOVERY_TIMEOUT_MS)
    await simulation.until(() => nodes.every(node => getState(node).state === 'in-sync'), RECOVERY_TIMEOUT_MS)
  }
}

/** The honest peers that count are those that the node can hear from: a partition or a pause is noticed only later. */
function checkTrueState({ simulation, nodes }) {
  const falseSince = new Map()
  let violation
  const isFalselyInSync = node => {
    if (!node.host.running || node.host.isPaused) return false
    const claims = nodes.flatMap(({ id }) => node.host.services.nodeManager.get(id)?.head ?? [])
    const farAheadCount = claims.filter(({ height }) => height - getHeight(node) >= FAR_BEHIND_BLOCKS).length
    return 2 * farAheadCount > claims.length && getState(node).state === 'in-sync'
  }
  const sampleStates = () => {
    const now = simulation.clock.now()
    for (const node of nodes) {
      if (!isFalselyInSync(node)) falseSince.delete(node)
      else if (now - falseSince.getOrInsert(node, now) > MAX_FALSE_STATE_MS)
        violation ??= `${node.id} is far behind its peers at height ${getHeight(node)}, and reports in-sync`
    }
    simulation.clock.after(SAMPLE_INTERVAL_MS, sampleStates)
  }
  sampleStates()
  simulation.always(() => {
    if (violation !== undefined) assert.fail(violation)
  })
}

/** Stricter than the absence of bans: only a timeout may be charged to an honest peer. */
export function checkNoHonestPenalties({ nodes }) {
  return () => {
    const honestIds = new Set(nodes.map(({ id }) => id))
    for (const { id, faults, drops } of nodes) {
      const penalty = [
        ...faults.filter(({ type }) => type !== 'timeout'),
        ...drops.filter(({ code }) => code === 'BANNED' || code === 'FAULTY')
      ].find(({ peer }) => honestIds.has(peer))
      if (penalty !== undefined) assert.fail(`${id} penalised the honest ${penalty.peer}: ${penalty.reason}`)
    }
  }
}

function checkPoolsRecover({ simulation, nodes }) {
  const listSmallTxIds = ({ mempool }) => mempool.ids().filter(id => mempool.get([id])[0].length <= MIN_TX_LIMIT)
  return async () => {
    const ids = nodes.flatMap(node => listSmallTxIds(node).toArray())
    let incompleteNodes = nodes
    await simulation.until(() => {
      if (ids.every(id => incompleteNodes[0].mempool.has(id))) incompleteNodes = incompleteNodes.slice(1)
      return incompleteNodes.length === 0
    }, RECOVERY_TIMEOUT_MS)
  }
}

export const ORDINARY_INVARIANTS = [checkOneHead, checkPoolsRecover, checkTrueState, checkNoHonestPenalties]
