// Honest nodes and malicious peers for simulations, with a record of the penalties.
import { equalBytes, sha256 } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { badPeer, makeBranch, makeGenesis, MemoryChain, MemoryPool } from '@chainmesh/testkit'

/** Returns `blocks` followed by `count` new ones. */
export function extendBranch(blocks, blockCount, options) {
  return [...blocks, ...makeBranch(sha256(blocks.at(-1) ?? makeGenesis()), blockCount, options)]
}

/** Calls `listener` for every report that `manager` receives. */
export function watchReports(manager, listener) {
  const report = manager.report.bind(manager)
  manager.report = (peer, entry) => {
    listener({ peer, ...entry })
    report(peer, entry)
  }
}

/** A service that makes a node offer and use no capability, like release 0.1.0. */
export function disableCapabilities({ nodeManager: manager }) {
  manager.addCapability = () => {}
  manager.prependListener('join', ({ capabilities }) => capabilities.clear())
  return {}
}

/**
 * Adds a full node that dials `peers`, and by default no others. Across its restarts it records its penalty reports,
 * the peers that it dropped, its accepted transactions and its request count. It omits the services named in `without`:
 * by default mempool sync, which would mask relay failures. With `network` it has no chain.
 */
export async function addNode(
  simulation,
  {
    blocks,
    network,
    chain = network === undefined ? new MemoryChain({ blocks }) : undefined,
    mempool = new MemoryPool(),
    mempools,
    peers = [],
    without = ['mempoolSync'],
    blockIntervalMs,
    maxBlockBytes,
    maxTxBytes,
    hasCapabilities = true,
    blockRelay,
    blockSync,
    txRelay,
    mempoolSync,
    snapshotSync,
    nodeManager,
    ...link
  } = {}
) {
  const node = { chain, mempool, mempools, relayed: [], faults: [], drops: [], asked: 0, syncedLinks: new WeakSet() }
  const createRecorder = ({ nodeManager: manager, intake }) => {
    intake.txs.on('accepted', arrivals => {
      for (const arrival of arrivals) node.relayed.push(arrival)
    })
    const { blocks: blockQueue } = intake
    const importRange = blockQueue?.importRange.bind(blockQueue)
    if (blockQueue !== undefined)
      blockQueue.importRange = async (rangeBlocks, links, ...rest) => {
        node.syncedLinks.add(links[0])
        return importRange(rangeBlocks, links, ...rest)
      }
    manager.on('turnedAway', drop => {
      if (drop.by === 'us') node.drops.push(drop)
    })
    watchReports(manager, report => {
      if (report.type === 'asked') node.asked++
      if ('reason' in report && report.type !== 'failure') node.faults.push(report)
    })
    return {}
  }
  const bootstrap = peers.map(({ address }) => address)
  node.host = await simulation.addHost({
    ...link,
    services: environment => {
      const services = chainmesh({
        network,
        chain,
        mempool,
        mempools,
        bootstrap,
        blockIntervalMs,
        maxBlockBytes,
        maxTxBytes,
        blockRelay,
        blockSync,
        txRelay,
        mempoolSync,
        snapshotSync,
        nodeManager: { minPeers: 0, ...nodeManager, ...environment }
      })
      for (const name of without) delete services[name]
      return { ...services, recorder: createRecorder, ...(!hasCapabilities && { disableCapabilities }) }
    }
  })
  return Object.assign(node, { id: node.host.id, address: node.host.address })
}

export async function addBadPeer(
  simulation,
  { blocks, chain = new MemoryChain({ blocks, gullible: true }), script, peers = [], ...link }
) {
  const bootstrap = peers.map(({ address }) => address)
  return simulation.addHost({
    ...link,
    services: environment => badPeer({ ...environment, chain, script, bootstrap, minPeers: 0 })
  })
}

export const getHeight = ({ chain }) => chain.status().height
export const isSyncing = ({ host }) => host.services.blockSync.syncing
export const getState = ({ host }) => host.services.nodeState.get()
export const getBannedPeers = ({ host }) => host.services.nodeManager.describe().bans.map(({ peer }) => peer)

/** The distinct peers that the node has penalised, optionally only with these report `types`. */
export function getPenalizedPeers({ faults }, ...types) {
  return [...new Set(faults.filter(({ type }) => types.length === 0 || types.includes(type)).map(({ peer }) => peer))]
}

/** Runs until the node's head is the last of `blocks`. */
export async function waitForHead(simulation, { chain }, blocks, withinMs) {
  const hash = sha256(blocks.at(-1))
  await simulation.until(() => equalBytes(chain.status().hash, hash), withinMs)
}
