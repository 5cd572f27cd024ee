// Block sync over real sockets, with a slow link, malicious peers and a reorganisation.
import { once } from 'node:events'
import { equalBytes, sha256 } from '@chainmesh/core'
import { createNode } from '@chainmesh/node'
import { chainmesh } from '@chainmesh/node/plugins'
import { badPeer, loopbackHost, MemoryChain, MemoryPool, misbehave, startProxy, until } from '@chainmesh/testkit'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import {
  getBannedPeers,
  getPenalizedPeers,
  extendBranch,
  getHeight,
  watchReports
} from '../../../test/simulation/nodes.js'

const BLOCKS = extendBranch([], 600, { blockBytes: 4000 })

// Prevents an honest peer from timing out under CPU load.
const LONG_TIMEOUT = { timeoutMs: 120_000 }

const startDefaultHost = async init => loopbackHost(chainmesh(init), { connectionManager: {} })
const startTunedHost = async init => (await createNode({ ...init, listen: ['/ip4/127.0.0.1/tcp/0'] })).host

function registerHost(t, host) {
  t.teardown(async () => host.stop())
  return { host, id: host.peerId.toString() }
}

async function startNode(t, { blocks, blockSync = LONG_TIMEOUT, startHost = startDefaultHost } = {}) {
  const chain = new MemoryChain({ blocks })
  const node = {
    ...registerHost(t, await startHost({ chain, mempool: new MemoryPool(), blockSync, nodeManager: { minPeers: 0 } })),
    chain,
    faults: [],
    leftPeers: []
  }
  const { promise, resolve } = Promise.withResolvers()
  const { nodeManager } = node.host.services
  nodeManager.on('leave', ({ id }) => node.leftPeers.push(id))
  watchReports(nodeManager, report => {
    if (!('reason' in report)) return
    node.faults.push(report)
    resolve(report)
  })
  return Object.assign(node, { firstFault: promise })
}

const startBadPeer = async (t, script) =>
  registerHost(t, await loopbackHost(badPeer({ chain: new MemoryChain({ blocks: BLOCKS }), script, minPeers: 0 })))

const dialPeer = async (node, peer) => node.host.dial(peer.host.getMultiaddrs())

async function dialViaProxy(t, node, peer, shape) {
  const proxy = await startProxy({ ...shape, target: peer.host.getMultiaddrs()[0] })
  t.teardown(async () => proxy.close())
  await node.host.dial(multiaddr(proxy.address))
  return proxy
}

const waitForHead = async ({ chain }, blocks) =>
  until(chain, 'head', () => equalBytes(chain.status().hash, sha256(blocks.at(-1))))

for (const [hostDescription, startHost] of [
  ['a default libp2p host', startDefaultHost],
  ["createNode's host", startTunedHost]
]) {
  // The download lasts longer than libp2p's first ping, at 10 s, plus that ping's timeout.
  test(`on ${hostDescription}, sync completes and the peer stays connected although each block outlasts the first timeout`, async t => {
    const blocks = extendBranch([], 3, { blockBytes: 350_000 })
    const [node, server] = await Promise.all([
      startNode(t, { startHost, blockSync: {} }),
      startNode(t, { startHost, blocks })
    ])
    await dialViaProxy(t, node, server, { bytesPerSecond: 50_000, delayMs: 20 })
    await Promise.race([waitForHead(node, blocks), once(node.host.services.nodeManager, 'leave')])
    t.deepEqual([...node.leftPeers, ...server.leftPeers], [])
    t.is(getHeight(node), 3)
    t.deepEqual(getPenalizedPeers(node, 'error', 'invalid'), [])
  })
}

for (const [behavior, script, type] of [
  ['sends empty replies', misbehave.emptyAnswers(), 'error'],
  ['sends one byte at a time', misbehave.drip(), 'timeout']
]) {
  test(`the range of a peer that ${behavior} is fetched from another peer, which is not reported`, async t => {
    const blockSync = type === 'timeout' ? {} : LONG_TIMEOUT
    const [node, maliciousPeer, honestPeer] = await Promise.all([
      startNode(t, { blockSync }),
      startBadPeer(t, script),
      startNode(t, { blocks: BLOCKS })
    ])
    await dialPeer(node, maliciousPeer)
    t.like(await node.firstFault, { peer: maliciousPeer.id, type })
    await dialPeer(node, honestPeer)
    await waitForHead(node, BLOCKS)
    t.false(getPenalizedPeers(node, 'error', 'invalid').includes(honestPeer.id))
    t.false(node.leftPeers.includes(honestPeer.id))
  })
}

test('a node on a stale branch converges, though the network reorganises again during the download', async t => {
  const finalBranch = extendBranch(BLOCKS.slice(0, 80), 700, { name: 'last' })
  const node = await startNode(t, { blocks: extendBranch(BLOCKS.slice(0, 20), 50, { name: 'stale' }) })
  const servers = await Promise.all([1, 2].map(async () => startNode(t, { blocks: BLOCKS })))
  const reorganisation = until(node.chain, 'head', () => getHeight(node) > 100).then(async () => {
    t.true(getHeight(node) < BLOCKS.length)
    await Promise.all(servers.map(async ({ chain }) => chain.import(finalBranch)))
  })
  await Promise.all([
    reorganisation,
    ...servers.map(async server => dialViaProxy(t, node, server, { bytesPerSecond: 200_000 }))
  ])
  await waitForHead(node, finalBranch)
  t.deepEqual([...node.faults, ...node.leftPeers], [])
})

test('a corrupt body under the right hash bans its sender alone, and the real block is imported', async t => {
  const [node, forger, honestPeer] = await Promise.all([
    startNode(t),
    startBadPeer(t, misbehave.corruptBodies({ from: 300 })),
    startNode(t, { blocks: BLOCKS.slice(0, 299) })
  ])
  await Promise.all([dialPeer(node, honestPeer), dialPeer(node, forger), node.firstFault])
  await honestPeer.chain.import(BLOCKS)
  await waitForHead(node, BLOCKS)
  t.deepEqual(getPenalizedPeers(node), [forger.id])
  t.deepEqual(getBannedPeers(node), [forger.id])
  t.true(equalBytes(node.chain.get(sha256(BLOCKS[299])), BLOCKS[299]))
})
