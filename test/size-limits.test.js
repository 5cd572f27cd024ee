/** `maxTxBytes` and `maxBlockBytes` are enforced exactly, on every inbound and outbound path. */
import { once } from 'node:events'
import { blockSync, genesisFetcher } from '@chainmesh/block-sync'
import { sha256 } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { nodeManager } from '@chainmesh/node-manager'
import { connect, makeBlock, makeBranch, makeGenesis, MemoryChain, until } from '@chainmesh/testkit'
import { gossipsub } from '@libp2p/gossipsub'
import test from 'ava'
import { waitUntil } from './support/command.js'
import { startHost, startPluginHost } from './support/plugin-hosts.js'

const LIMIT_BYTES = 1000

/** Returns consecutive blocks on the default genesis, with exactly these lengths. */
function createBlocks(...byteLengths) {
  let parent = new MemoryChain().network
  return byteLengths.map(blockBytes => {
    const [block] = makeBranch(parent, 1, { blockBytes })
    parent = sha256(block)
    return block
  })
}

test('an oversized transaction that the pool adds itself is not relayed, and no peer is reported', async t => {
  const [node, peer] = await Promise.all([0, 1].map(async () => startPluginHost(t, { maxTxBytes: LIMIT_BYTES })))
  await connect(peer, node)
  const acceptedEvent = once(node.services.txRelay, 'accepted')
  // The pool adds transactions itself after a reorganisation.
  node.mempool.add([new Uint8Array(LIMIT_BYTES + 1), new Uint8Array(LIMIT_BYTES)])
  t.deepEqual(
    (await acceptedEvent)[0].map(({ item }) => item.length),
    [LIMIT_BYTES]
  )
  await until(peer.mempool, 'added', () => peer.mempool.size === 1)
  t.like(peer.services.nodeManager.describe().peers, [{ errors: 0 }])
})

for (const [name, services] of [
  ['chainmesh()', {}],
  ['a default blockSync()', { blockSync: blockSync() }]
]) {
  test(`with ${name}, block sync imports a block at the limit and not one byte more`, async t => {
    const blocks = createBlocks(LIMIT_BYTES, LIMIT_BYTES + 1, 500)
    t.deepEqual(
      blocks.map(({ length }) => length),
      [LIMIT_BYTES, LIMIT_BYTES + 1, 500]
    )
    const source = await startPluginHost(t, { chain: new MemoryChain({ blocks }) })
    const node = await startPluginHost(t, { maxBlockBytes: LIMIT_BYTES }, services)
    await connect(node, source)
    await until(node.chain, 'head', () => node.chain.status().height > 0)
    await node.stop()
    t.is(node.chain.status().height, 1)
  })
}

test('importRange refuses the first block over the limit, and imports those before it', async t => {
  const { chain, services } = await startPluginHost(t, { maxBlockBytes: LIMIT_BYTES })
  const blocks = createBlocks(LIMIT_BYTES, LIMIT_BYTES + 1, 500)
  const verdicts = await services.intake.blocks.importRange(
    blocks,
    blocks.map(block => chain.link(block)),
    []
  )
  t.deepEqual(
    verdicts.map(({ outcome, code }) => code ?? outcome),
    ['accepted', 'TOO_LARGE']
  )
})

test('block sync does not serve a block over the limit', async t => {
  const chain = new MemoryChain({ blocks: createBlocks(LIMIT_BYTES, LIMIT_BYTES + 1) })
  const [source, node] = await Promise.all([
    startPluginHost(t, { chain, maxBlockBytes: LIMIT_BYTES }),
    startPluginHost(t)
  ])
  await connect(node, source)
  await until(node.chain, 'head', () => node.chain.status().height > 0)
  await node.stop()
  t.is(node.chain.status().height, 1)
})

test("block sync imports a block above 16 MiB if intake's maxBlockBytes allows it", async t => {
  const maxBlockBytes = 17 * 2 ** 20
  const chain = new MemoryChain({ blocks: createBlocks(maxBlockBytes - 10) })
  const services = { blockSync: blockSync({ relayGraceMs: 1 }) }
  const startLimitedHost = async init => startPluginHost(t, { ...init, maxBlockBytes }, services)
  const [source, node] = await Promise.all([startLimitedHost({ chain }), startLimitedHost({})])
  await connect(node, source)
  await once(node.chain, 'head')
  t.is(node.chain.status().height, 1)
})

test('the genesis fetcher accepts a genesis at maxBlockBytes, and rejects a larger one', async t => {
  const genesis = makeGenesis('x'.repeat(LIMIT_BYTES))
  const source = await startPluginHost(t, { chain: new MemoryChain({ genesis }) })
  const fetchGenesis = async maxBlockBytes => {
    const { network } = source.chain
    const host = await startHost(t, {
      nodeManager: nodeManager({ network }),
      genesis: genesisFetcher({ maxBlockBytes })
    })
    await connect(host, source)
    return host.services.genesis.fetch(() => true)
  }
  t.is((await fetchGenesis(genesis.length)).length, genesis.length)
  await t.throwsAsync(fetchGenesis(genesis.length - 1), { code: 'TOO_LARGE', message: /maxBlockBytes/ })
})

test('the gossip bridge does not publish a block over the limit that the chain has imported', async t => {
  const node = await startPluginHost(t, { maxBlockBytes: LIMIT_BYTES }, { bridge: gossipBridge() })
  const peer = await startHost(t, { pubsub: gossipsub() })
  const { bridge } = node.services
  peer.services.pubsub.subscribe(bridge.topics.blocks)
  await peer.dial(node.getMultiaddrs())
  await waitUntil(() => peer.services.pubsub.getSubscribers(bridge.topics.blocks).length > 0, 5)
  await waitUntil(() => bridge.subscribers(bridge.topics.blocks).length > 0, 5)
  const messageEvent = once(peer.services.pubsub, 'message')
  const [oversizedBlock] = createBlocks(LIMIT_BYTES + 1)
  const nextBlock = makeBlock(sha256(oversizedBlock))
  await node.chain.import([oversizedBlock, nextBlock])
  t.is((await messageEvent)[0].detail.data.length, nextBlock.length)
})
