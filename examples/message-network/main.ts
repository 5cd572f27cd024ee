/** A network with no blocks. Nodes relay and sync orders and price quotes, beside a DHT and a protocol of their own. */
import { isRejection } from 'chainmesh'
import { ManualClock, until } from 'chainmesh/testkit'
import { QUOTE_TTL_MS, startClient, startNode } from './hosts.js'
import { LOOKUP_PROTOCOL, lookUpAtPeer, requestLookup } from './lookup.js'
import type { MarketNode } from './hosts.js'

// The pools' clock, so that the example need not wait for a quote to expire.
const poolClock = new ManualClock()

async function waitForPeers({ host }: MarketNode, peerCount: number): Promise<void> {
  const { nodeManager } = host.services
  await until(nodeManager, 'join', () => nodeManager.list().length >= peerCount)
}

async function waitForMessages({ orders, quotes }: MarketNode): Promise<string> {
  await until(orders, 'added', () => orders.size === 2)
  await until(quotes, 'added', () => quotes.size === 1)
  return `${orders.size} orders and ${quotes.size} quote`
}

const first = await startNode([], poolClock)
const bootstrap = first.host.getMultiaddrs().map(String)
const second = await startNode(bootstrap, poolClock)
await waitForPeers(first, 1)

const { orders, quotes } = first.host.services.messageTypes
const [buyOrder, sellOrder] = [Buffer.from('buy 5'), Buffer.from('sell 3')]
await orders.txRelay.publish([buyOrder, sellOrder])
const verdicts = await quotes.txRelay.publish([Buffer.from('price 42'), buyOrder])
console.log(`an order is no quote: ${verdicts.find(isRejection)?.code}`)
console.log(`the relays delivered ${await waitForMessages(second)}`)

const late = await startNode(bootstrap, poolClock)
console.log(`a late node synced ${await waitForMessages(late)}`)
await waitForPeers(late, 2)

// A client shares the DHT and the lookup protocol, and is no Chainmesh peer.
const client = await startClient()
await client.dial(first.host.getMultiaddrs())
const { multiaddrs } = await client.peerRouting.findPeer(late.host.peerId)
const buyOrderId = late.orders.id(buyOrder)
const order = await requestLookup(await client.dialProtocol(multiaddrs, LOOKUP_PROTOCOL), buyOrderId)
const { nodeManager } = late.host.services
console.log(`a client found the late node in the DHT, and got "${Buffer.from(order)}"`)
console.log(
  `the late node has ${late.host.getPeers().length} libp2p peers, and ${nodeManager.list().length} run Chainmesh`
)

// Each node decides when a message is complete. Sync does not fetch it again from the nodes that still have it.
await second.orders.confirm([buyOrderId])
const [verdict] = await second.host.services.messageTypes.orders.txRelay.publish([buyOrder])
console.log(`the second node confirmed an order: ${second.orders.size} remains, and a copy is ${verdict!.outcome}`)

// The second node now fails this lookup, which raises its weight.
for (const { id } of nodeManager.list()) await lookUpAtPeer(nodeManager, id, buyOrderId)
const bestPeer = nodeManager.pick({ protocol: LOOKUP_PROTOCOL })!
const response = await lookUpAtPeer(nodeManager, bestPeer.id, buyOrderId)
console.log(`the peer with the lowest weight ${response === undefined ? 'failed' : `sent "${Buffer.from(response)}"`}`)

const nodes = [first, second, late]
await poolClock.advance(2 * QUOTE_TTL_MS)
for (const node of nodes) await until(node.quotes, 'removed', () => node.quotes.size === 0)
console.log(`after the quote expired, the nodes have ${nodes.map(node => node.quotes.size).join(', ')} quotes`)

await Promise.all([client, ...nodes.map(({ host }) => host)].map(async host => host.stop()))
