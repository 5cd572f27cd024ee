// Simulated networks under a stream of transactions, and a mock peer that a test controls frame by frame.
import { keyOf, packItems, PeerChannels, sha256 } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import {
  decodeDemand,
  decodeOffer,
  Demand,
  RelayItem,
  LABEL_OFFSET,
  LARGE_ANNOUNCEMENT_BYTES,
  Offer,
  RecordWriter,
  SIZE_OFFSET,
  DELAY_OFFSET
} from '@chainmesh/relay/internal'
import { MemoryChain, randomLinks } from '@chainmesh/testkit'
import { addNode, getPenalizedPeers } from '../../../test/simulation/nodes.js'
import { hasAllTxs, createSignedPool, createSignedTx } from '../../../test/simulation/transactions.js'

/** The time for hosts to connect and open their channels. */
export const JOIN_MS = 3000
export const PULL_TIMEOUT_MS = 2000
export const SALT = 7

export const publishTxs = ({ host }, txs) => {
  void host.services.txRelay.publish(txs)
}
export const getAllReportedPeers = (nodes, ...types) => [
  ...new Set(nodes.flatMap(node => getPenalizedPeers(node, ...types)))
]
export const createSignedTxs = (name, txCount, bytes) =>
  Array.from({ length: txCount }, (_, index) => createSignedTx(`${name} ${index}`, 0, bytes))

export async function addMesh(simulation, nodeCount, degree = 4) {
  const links = randomLinks(nodeCount, degree, simulation.random)
  const nodes = []
  for (let index = 0; index < nodeCount; index++) {
    const peers = links.filter(link => Math.max(...link) === index).map(link => nodes[Math.min(...link)])
    nodes.push(await addNode(simulation, { peers, mempool: createSignedPool() }))
  }
  await simulation.run(JOIN_MS)
  return nodes
}

/** Returns the time until all `nodes` have all `txs`. */
export async function measureDeliveryMs(simulation, nodes, txs) {
  const startedAt = simulation.clock.now()
  await simulation.until(() => nodes.every(node => hasAllTxs(node, txs.slice(-1)) && hasAllTxs(node, txs)), 60_000)
  return simulation.clock.now() - startedAt
}

/** Publishes 50 transactions per second, round-robin over `nodes`. Returns the mean cost and latency per delivery. */
export async function streamTxs(simulation, nodes, seconds) {
  const sumCounts = name => nodes.reduce((sum, { host }) => sum + host.services.txRelay.counts[name], 0)
  const initialCounts = { bodies: sumCounts('bodies'), pulls: sumCounts('pulls') }
  const txs = createSignedTxs(simulation.random(), 50 * seconds, 250)
  const publishedAt = new Map()
  const delaysMs = []
  const onAdded = addedTxs => {
    for (const { id } of addedTxs)
      if (publishedAt.has(keyOf(id))) delaysMs.push(simulation.clock.now() - publishedAt.get(keyOf(id)))
  }
  for (const { mempool } of nodes) mempool.on('added', onAdded)
  for (const [index, tx] of txs.entries()) {
    publishedAt.set(keyOf(sha256(tx)), simulation.clock.now())
    publishTxs(nodes[index % nodes.length], [tx])
    await simulation.run(20)
  }
  await simulation.until(() => delaysMs.length === txs.length * nodes.length, 60_000)
  for (const { mempool } of nodes) mempool.off('added', onAdded)
  const deliveryCount = txs.length * (nodes.length - 1)
  return {
    copies: (sumCounts('bodies') - initialCounts.bodies) / deliveryCount,
    pulls: (sumCounts('pulls') - initialCounts.pulls) / deliveryCount,
    meanMs: delaysMs.reduce((sum, delayMs) => sum + delayMs) / deliveryCount
  }
}

/** Returns an `announcedLarge` field for `txs`, so that they are pulled immediately. */
export function encodeLargeAnnouncements(txs, id = sha256) {
  const records = new RecordWriter(LARGE_ANNOUNCEMENT_BYTES, txs.length)
  for (const tx of txs) {
    const item = new RelayItem(id(tx))
    records.add(item.prefix, item.getChecksum(SALT))
    records.setByte(LABEL_OFFSET, 0)
    records.setByte(DELAY_OFFSET, 0)
    records.setWord(SIZE_OFFSET, tx.length)
  }
  return records.bytes
}

/**
 * Adds a peer of `node` that sends only on request. It records the `demands` that it receives, and the `offers` if
 * `isReading`.
 */
export async function addMockPeer(simulation, node, { isReading = true, routes, ...link } = {}) {
  let channels, channel
  const mockPeer = {
    demands: [],
    offers: [],
    /** Replaces the mock peer's channel. */
    async open() {
      channel = await channels.open(node.id, { maxMessageBytes: 1e6 })
      mockPeer.sendOffer({ salt: SALT })
      collectMessages(channel, decodeDemand, mockPeer.demands).catch(() => {})
    },
    sendOffer(offer) {
      channel.write(Offer.encode(offer)).catch(() => {})
    },
    pushTxs(txs) {
      mockPeer.sendOffer({ pushed: packItems(txs), labels: new Uint8Array(txs.length) })
    },
    getPullCount: () => mockPeer.demands.reduce((sum, { pulls }) => sum + pulls.length / 8, 0)
  }
  const serveChannel = async inboundChannel => {
    mockPeer.demandChannel = inboundChannel
    if (routes !== undefined) await inboundChannel.write(Demand.encode({ routes }))
    await (isReading ? collectMessages(inboundChannel, decodeOffer, mockPeer.offers) : inboundChannel.closed)
  }
  mockPeer.host = await simulation.addHost({
    latencyMs: 5,
    ...link,
    services: environment => ({
      nodeManager: nodeManager({ ...environment, chain: new MemoryChain(), bootstrap: [node.address], minPeers: 0 }),
      channels: components =>
        (channels = new PeerChannels(components, {
          name: 'tx-relay',
          inbound: { maxMessageBytes: 2e6 },
          serve: serveChannel
        }))
    })
  })
  await simulation.run(JOIN_MS)
  await simulation.settle(mockPeer.open())
  return Object.assign(mockPeer, { id: mockPeer.host.id })
}

async function collectMessages(channel, decode, messages) {
  for await (const frame of channel) messages.push(decode(frame))
}
