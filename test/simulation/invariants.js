// The invariants of every random scenario. Each receives the scenario before any time passes, throws on a violation,
// and may return a final check to run once the faults have ended.
import assert from 'node:assert/strict'
import { equalBytes, keyOf } from '@chainmesh/core'
import { growChain } from './events.js'
import { getBannedPeers, getHeight } from './nodes.js'
import { RELAY_INVARIANTS } from './relay-invariants.js'

// Several times the maximum dial back-off, and the download time slices of malicious peers.
const CONVERGE_MS = 15 * 60_000

function checkImportOrder({ simulation, nodes, proposedHashes }) {
  // An exception inside a port would count as a port failure, so the violation is thrown from `always`.
  let violation
  simulation.always(() => {
    if (violation !== undefined) assert.fail(violation)
  })
  for (const { id, chain, syncedLinks } of nodes) {
    const bestHashes = new Set(chain.read(1, Infinity, Infinity).map(block => keyOf(chain.link(block).hash)))
    chain.on('head', ({ disconnected, connected }) => {
      for (const { hash } of disconnected) bestHashes.delete(keyOf(hash))
      for (const { hash } of connected) bestHashes.add(keyOf(hash))
    })
    const importBlocks = chain.import.bind(chain)
    let wasPreviousBatchRejected = false
    // Block sync races the relay for a proposed block, and may lose.
    chain.import = async (blocks, links) => {
      if (!syncedLinks.has(links?.[0])) return importBlocks(blocks, links)
      if (links.some(({ hash }) => bestHashes.has(keyOf(hash)) && !proposedHashes.has(keyOf(hash))))
        violation ??= `${id} imported a block of its best branch again`
      const verdicts = await importBlocks(blocks, links)
      const { outcome } = verdicts.at(-1)
      // Imports are pipelined, so the batch after an invalid block is already in flight.
      if (outcome === 'early' && !wasPreviousBatchRejected) violation ??= `${id} imported a block before its parent`
      wasPreviousBatchRejected = outcome === 'invalid' || outcome === 'obsolete'
      return verdicts
    }
  }
}

function checkBufferLimit({ simulation, nodes }) {
  simulation.always(() => {
    for (const { id, host, maxBufferBytes } of nodes) {
      const { bufferedBytes } = host.services.blockSync.progress()
      if (bufferedBytes > maxBufferBytes)
        assert.fail(`${id} buffers ${bufferedBytes} bytes, over its maxBufferBytes of ${maxBufferBytes}`)
    }
  })
}

function checkNoHonestBans({ simulation, nodes }) {
  const honestIds = new Set(nodes.map(({ id }) => id))
  const checkBans = () => {
    for (const node of nodes) {
      const bannedId = getBannedPeers(node).find(peer => honestIds.has(peer))
      if (bannedId !== undefined)
        assert.fail(
          `${node.id} banned the honest ${bannedId}: ${node.faults.findLast(({ peer }) => peer === bannedId)?.reason}`
        )
    }
  }
  let checkedCount = 0
  simulation.always(() => {
    const reportCount = nodes.reduce((sum, { faults, drops }) => sum + faults.length + drops.length, 0)
    if (reportCount > checkedCount) checkBans()
    checkedCount = reportCount
  })
  return checkBans
}

function checkConvergence({ simulation, rng, nodes }) {
  return async () => {
    const maxHeight = Math.max(...nodes.map(getHeight))
    await simulation.until(() => nodes.every(node => getHeight(node) >= maxHeight), CONVERGE_MS)
    // Branches of equal weight persist until a new block breaks the tie.
    await growChain(rng.pickElement(nodes), 1)
    await simulation.until(
      () => nodes.every(({ chain }) => equalBytes(chain.status().hash, nodes[0].chain.status().hash)),
      CONVERGE_MS
    )
    await simulation.until(
      () => nodes.every(({ host: { services } }) => !services.blockSync.syncing && !services.intake.behind),
      60_000
    )
  }
}

export const INVARIANTS = [checkConvergence, ...RELAY_INVARIANTS, checkImportOrder, checkBufferLimit, checkNoHonestBans]
