import { Buffer } from 'node:buffer'
import { ACCEPTED, Channel, invalid, packItems, sha256 } from '@chainmesh/core'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { blockRelay, txRelay } from '@chainmesh/relay'
import { connect, loopbackHost, MemoryChain, MemoryPool, until } from '@chainmesh/testkit'
import { RelayItem } from '../dist/relay-item.js'
import { Demand, Offer } from '../dist/pb/relay.js'

export const createTx = (name, bytes = 0) => Buffer.from(String(name).padEnd(bytes, '.'))
export const createTxs = (name, txCount, bytes) =>
  Array.from({ length: txCount }, (_, index) => createTx(`${name} ${index}`, bytes))
export const toText = bytes => Buffer.from(bytes).toString()
export const getOutcomes = verdicts => verdicts.map(({ outcome }) => outcome)

const rejectBadPrefix = item =>
  toText(item.subarray(0, 3)) === 'bad' ? invalid('BAD', 'the item starts with "bad"') : ACCEPTED

export async function startNode(
  t,
  {
    pool,
    settings,
    services,
    chain = new MemoryChain(),
    mempool = new MemoryPool({ judge: rejectBadPrefix, ...pool })
  } = {}
) {
  const host = await loopbackHost({
    nodeManager: nodeManager({ chain, minPeers: 0 }),
    intake: intake({ chain, mempool }),
    txRelay: txRelay(settings),
    blockRelay: blockRelay(settings),
    ...services
  })
  t.teardown(async () => host.stop())
  return {
    ...host.services,
    host,
    chain,
    mempool,
    id: host.peerId.toString(),
    waitForPoolSize: async txCount => until(mempool, 'added', () => mempool.size >= txCount),
    waitForHeight: async height => until(chain, 'head', () => chain.status().height >= height),
    getBannedPeers: () => host.services.nodeManager.describe().bans.map(({ peer }) => peer)
  }
}

export async function startLine(t, length, init) {
  const nodes = await Promise.all(Array.from({ length }, async () => startNode(t, init)))
  await Promise.all(nodes.slice(1).map(async (node, index) => connect(node.host, nodes[index].host)))
  return nodes
}

const SALT = 7

/** Returns the record that announces `item` on a scripted peer's channel. */
export function encodeAnnouncement(item, label = 0) {
  const id = new RelayItem(sha256(item))
  const record = Buffer.alloc(10)
  record.writeInt32LE(id.getChecksum(SALT), record.writeInt32LE(id.prefix))
  record[8] = label
  return record
}

/** Starts an admitted peer that sends only the frames that the test writes, and reads only when the test does. */
export async function startScriptedPeer(t, node, name = 'tx-relay', services = {}) {
  const host = await loopbackHost({ nodeManager: nodeManager({ chain: new MemoryChain(), minPeers: 0 }), ...services })
  t.teardown(async () => host.stop())
  const protocol = `/chainmesh/${name}/1.0.0`
  const limits = { maxMessageBytes: 32 * 1024 * 1024 }
  const inboundChannel = Promise.withResolvers()
  await host.handle(protocol, stream => {
    inboundChannel.resolve(new Channel(stream, limits))
  })
  await host.dial(node.addresses ?? node.host.getMultiaddrs())
  await until(host.services.nodeManager, 'join', () => host.services.nodeManager.get(node.id) !== undefined)
  const peer = {
    host,
    id: host.peerId.toString(),
    offers: await inboundChannel.promise,
    async open() {
      peer.channel = new Channel(await host.services.nodeManager.openStream(node.id, protocol), limits)
      await peer.sendOffer({ salt: SALT })
    },
    sendOffer: async offer => peer.channel.write(Offer.encode(offer)),
    pushItems: async items => peer.sendOffer({ pushed: packItems(items), labels: new Uint8Array(items.length) }),
    announceItems: async items =>
      peer.sendOffer({ announced: Buffer.concat(items.map(item => encodeAnnouncement(item))) }),
    sendDemand: async demand => peer.offers.write(Demand.encode(demand)),
    /** Returns the next short ids that the node pulls. */
    async readPulls() {
      for (;;) {
        const { pulls } = Demand.decode(await peer.channel.read())
        if (pulls.length > 0) return pulls
      }
    },
    /** Returns the node's next offer with a non-empty `field`. */
    async readOfferWith(field) {
      for (;;) {
        const offer = Offer.decode(await peer.offers.read())
        if (offer[field].length > 0) return offer
      }
    }
  }
  await peer.open()
  return peer
}
