import { blockSync } from '@chainmesh/block-sync'
import { equalBytes, sha256 } from '@chainmesh/core'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, loopbackHost, makeBranch, makeGenesis, MemoryChain, until } from '@chainmesh/testkit'

export const GENESIS = makeGenesis()
export const NETWORK = sha256(GENESIS)

/** Returns `blocks` followed by `blockCount` new blocks. */
export function extendChain(blocks, blockCount, options) {
  return [...blocks, ...makeBranch(sha256(blocks.at(-1) ?? GENESIS), blockCount, options)]
}

/** A chain that counts the blocks that it serves, and awaits the `beforeRead` hook before each read. */
export class ServingChain extends MemoryChain {
  servedCount = 0
  beforeRead = async () => {}

  async read(fromHeight, blockCount, maxBytes) {
    await this.beforeRead(fromHeight)
    const blocks = super.read(fromHeight, blockCount, maxBytes)
    this.servedCount += blocks.length
    return blocks
  }
}

export async function startHost(t, services) {
  const host = await loopbackHost(services)
  t.teardown(async () => host.stop())
  return host
}

/** Starts a host that syncs `chain`. `faults` lists its reports against peers, oldest first. */
export async function startNode(t, chain, init = {}) {
  // The long timeout prevents spurious timeouts under CPU load, in tests that expect none.
  const sync = blockSync({ timeoutMs: 120_000, relayGraceMs: 1, ...init })
  const host = await startHost(t, {
    nodeManager: nodeManager({ chain, minPeers: 0 }),
    intake: intake({ chain }),
    blockSync: sync
  })
  const manager = host.services.nodeManager
  const originalReport = manager.report.bind(manager)
  const node = {
    host,
    chain,
    manager,
    id: host.peerId.toString(),
    sync: host.services.blockSync,
    faults: [],
    onFault: () => {}
  }
  manager.report = (peer, peerReport) => {
    originalReport(peer, peerReport)
    if (!('reason' in peerReport) || peerReport.type === 'failure') return
    node.faults.push({ peer, ...peerReport })
    node.onFault(peerReport)
  }
  return node
}

export const startServer = async (t, blocks, init) => startNode(t, new ServingChain({ blocks }), init)

export async function connectPeers(node, ...peers) {
  await Promise.all(peers.map(async peer => connect(node.host, peer.host)))
}

/** Resolves once the node's head is the last of `blocks`, and `syncing` is false. */
export async function waitForSync({ chain, sync }, blocks) {
  const hash = sha256(blocks.at(-1))
  await until(chain, 'head', () => equalBytes(chain.status().hash, hash))
  await until(sync, 'synced', () => !sync.syncing)
}

/** Returns each distinct pair of report type and peer. */
export function getFaultSummary({ faults }) {
  return [...new Set(faults.map(({ peer, type }) => `${type} ${peer}`))]
}
