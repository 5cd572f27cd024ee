// Simulated nodes that run mempool sync, and a mock peer that implements its protocol.
import { Exchange } from '@chainmesh/core'
import { decodeQuery, getExchangeLimits, Query, Reply } from '../dist/internal.js'
import { nodeManager } from '@chainmesh/node-manager'
import { MemoryChain, simulate } from '@chainmesh/testkit'
import test from 'ava'
import { addNode } from '../../../test/simulation/nodes.js'
import { hasAllTxs, createSignedPool } from '../../../test/simulation/transactions.js'

export const runSimulated = test.macro(async (t, scenario) => simulate(1, async simulation => scenario(t, simulation)))
export const getSyncCounts = ({ host }) => host.services.mempoolSync.counts

/** Adds a node that, by default, has no transaction relay. */
export async function addSyncNode(simulation, { txs = [], mempool = createSignedPool(), ...init } = {}) {
  mempool.add(txs)
  return addNode(simulation, { latencyMs: 10, without: ['txRelay'], mempool, ...init })
}

export async function waitUntilPooled(simulation, nodes, txs, timeoutMs) {
  await simulation.until(() => nodes.every(node => hasAllTxs(node, txs.slice(-1)) && hasAllTxs(node, txs)), timeoutMs)
}

export function createDigest(txCount) {
  const digest = Buffer.alloc(16, 1)
  digest.writeUInt32LE(txCount)
  return digest
}

/**
 * Adds a peer of `node` that claims `count` transactions. `handlers` has a function for each kind of query; other kinds
 * get no response.
 */
export async function addMockSyncPeer(simulation, node, { count = 0, link, ...handlers } = {}) {
  let exchange
  const queryHandlers = { digest: () => ({}), open: () => ({ data: createDigest(count) }), ...handlers }
  const peer = {
    queries: [],
    sendBytes: async bytes => exchange.request(node.id, bytes),
    sendQuery: async query => Reply.decode(await exchange.request(node.id, Query.encode(query)))
  }
  const handleRequest = async (request, { signal }) => {
    const query = decodeQuery(request)
    const kind = ['digest', 'open', 'symbols', 'list', 'order', 'fetch'].find(field => query[field] !== undefined)
    peer.queries.push({ kind, ...query })
    return Reply.encode(
      await (queryHandlers[kind]?.(query[kind]) ??
        new Promise(resolve => signal.addEventListener('abort', () => resolve({}))))
    )
  }
  peer.host = await simulation.addHost({
    latencyMs: 5,
    ...link,
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap: [node.address], minPeers: 0 }),
      exchange: components =>
        (exchange = new Exchange(components, { ...getExchangeLimits(2 ** 20), handler: handleRequest }))
    })
  })
  await simulation.until(() => peer.queries.length > 0)
  await simulation.settle(peer.sendQuery({ digest: createDigest(count) }))
  return Object.assign(peer, {
    id: peer.host.id,
    getQueries: queryKind => peer.queries.filter(query => query.kind === queryKind)
  })
}
