// A simulated network that is offered more items than its links can carry, while it relays blocks.
import { ACCEPTED, keyOf, sha256 } from '@chainmesh/core'
import { chainmesh } from '@chainmesh/node/plugins'
import { relay } from '@chainmesh/relay'
import { makeBlock, makeGenesis, MemoryChain, MemoryPool, randomLinks } from '@chainmesh/testkit'
import { watchReports } from '../simulation/nodes.js'

const JOIN_MS = 3000
const TICK_MS = 100
const BLOCK_INTERVAL_MS = 5000

/** Each kind of competing traffic: how items enter at a node, and the service that would otherwise carry them. */
const TRAFFIC_KINDS = {
  txRelay: { without: 'mempoolSync', submit: ({ host }, items) => host.services.txRelay.publish(items) },
  mempoolSync: { without: 'txRelay', submit: ({ mempool }, items) => mempool.add(items) },
  relay: { without: 'mempoolSync', submit: ({ host }, items) => host.services.messages.publish(items) },
  all: { submit: ({ host }, items) => host.services.txRelay.publish(items) }
}

/**
 * Publishes a block every 5 s, each at another node, while `offeredBytesPerSecond` of items enter at `entryNodeCount` nodes. Returns
 * the time until the last node had each block, the item bytes per second that a node received meanwhile, and all
 * penalty reports.
 */
export async function measureBlockDelays(
  simulation,
  {
    nodeCount = 12,
    peerCount = 6,
    bytesPerSecond = 500_000,
    offeredBytesPerSecond = 2 * bytesPerSecond,
    blockBytes = 100_000,
    blockCount = 6,
    itemBytes = 2000,
    entryNodeCount = nodeCount,
    isPooled = false,
    traffic = 'txRelay'
  } = {}
) {
  const { clock } = simulation
  const { without, submit } = TRAFFIC_KINDS[traffic]
  const penalties = []
  const nodes = []
  let itemCount = 0
  let acceptedCount = 0
  const createItems = bytes =>
    Array.from({ length: Math.round(bytes / itemBytes) }, () => Buffer.alloc(itemBytes, `${itemCount++} `))
  const acceptItem = () => {
    acceptedCount++
    return ACCEPTED
  }

  const links = randomLinks(nodeCount, peerCount, simulation.random)
  for (let index = 0; index < nodeCount; index++) {
    const bootstrap = links
      .filter(link => Math.max(...link) === index)
      .map(link => nodes[Math.min(...link)].host.address)
    const chain = new MemoryChain()
    const mempool = new MemoryPool({ chain, judge: acceptItem })
    const host = await simulation.addHost({
      bytesPerSecond,
      services: environment => {
        const services = chainmesh({ chain, mempool, bootstrap, nodeManager: { ...environment, minPeers: 0 } })
        delete services[without]
        return { ...services, messages: relay({ name: 'messages', validate: items => items.map(acceptItem) }) }
      }
    })
    watchReports(host.services.nodeManager, report => {
      if ('reason' in report && report.type !== 'failure') penalties.push(report)
    })
    nodes.push({ host, chain, mempool })
  }

  const blockTxs = Array.from({ length: blockCount }, () => createItems(blockBytes))
  if (isPooled) for (const { mempool } of nodes) mempool.add(blockTxs.flat())
  const spreads = new Map()
  for (const { chain } of nodes) {
    chain.on('head', ({ connected }) => {
      for (const spread of connected.map(({ hash }) => spreads.get(keyOf(hash))))
        if (++spread.nodeCount === nodeCount) spread.delayMs = clock.now() - spread.publishedAt
    })
  }
  await simulation.run(JOIN_MS)

  const startedAt = clock.now()
  const initialCounts = { itemCount, acceptedCount }
  let tickCount = 0
  let cancelTick
  const offerItems = () => {
    void submit(nodes[tickCount++ % entryNodeCount], createItems((offeredBytesPerSecond * TICK_MS) / 1000))
    cancelTick = clock.after(TICK_MS, offerItems)
  }
  offerItems()

  let parent = sha256(makeGenesis())
  for (const [index, txs] of blockTxs.entries()) {
    await simulation.run(BLOCK_INTERVAL_MS)
    const origin = nodes[(5 * index) % nodeCount]
    await simulation.until(() => origin.chain.status().height === index)
    const block = makeBlock(parent, { txs })
    parent = sha256(block)
    spreads.set(keyOf(parent), { publishedAt: clock.now(), nodeCount: 0 })
    void origin.host.services.blockRelay.publish([block])
  }
  await simulation.until(() => spreads.get(keyOf(parent)).nodeCount === nodeCount)
  cancelTick()

  const receivedCount = acceptedCount - initialCounts.acceptedCount - (itemCount - initialCounts.itemCount)
  return {
    delaysMs: [...spreads.values()].map(({ delayMs }) => Math.round(delayMs)),
    itemBytesPerSecond: Math.round((receivedCount * itemBytes * 1000) / (clock.now() - startedAt) / nodeCount),
    penalties
  }
}
