import { createHash } from 'node:crypto'
import { deflateSync, inflateSync } from 'node:zlib'
import test from 'ava'
import { ACCEPTED, early, invalid, KNOWN, obsolete, refused, sha256, STORED } from '@chainmesh/core'
import { gossipBridge } from '@chainmesh/gossip-bridge'
import { connect, makeBranch } from '@chainmesh/testkit'
import { FAST_HEARTBEAT, getGossipStreams, startMeshNode, createNumberedTxs, connectGossipsubPeer } from './nodes.js'
import { TOPICS } from './gossipsub-host.js'

const computeMessageId = ({ topic, data }) => createHash('sha1').update(topic).update(data).digest()
const dataTransform = {
  inboundTransform: (_, data) => inflateSync(data),
  outboundTransform: (_, data) => deflateSync(data)
}
const UNSIGNED = {
  bridge: { signaturePolicy: 'StrictNoSign' },
  gossipsubOptions: { globalSignaturePolicy: 'StrictNoSign' }
}
const NETWORKS = {
  "gossipsub's defaults": { bridge: {}, gossipsubOptions: {}, copies: 2 },
  'no signatures': { ...UNSIGNED, copies: 1 },
  'signatures and custom ids': {
    bridge: { messageId: computeMessageId },
    gossipsubOptions: { msgIdFn: computeMessageId },
    copies: 1
  },
  'no signatures, custom ids and compression': {
    bridge: { ...UNSIGNED.bridge, messageId: computeMessageId, gossipsub: { ...FAST_HEARTBEAT, dataTransform } },
    gossipsubOptions: { ...UNSIGNED.gossipsubOptions, msgIdFn: computeMessageId, dataTransform },
    copies: 1
  }
}
const getResults = node => node.events.judged.map(({ result }) => result)
const toSortedStrings = items => items.map(String).sort()

for (const [name, { bridge, gossipsubOptions, copies }] of Object.entries(NETWORKS)) {
  test(`two bridges pass transactions and blocks in both directions without a loop, with ${name}`, async t => {
    const [firstBridge, secondBridge, innerNode] = await Promise.all([
      startMeshNode(t, { bridge }),
      startMeshNode(t, { bridge }),
      startMeshNode(t)
    ])
    await Promise.all([
      connect(firstBridge.host, secondBridge.host),
      connect(innerNode.host, firstBridge.host),
      connect(innerNode.host, secondBridge.host)
    ])
    const gossipsubPeer = await connectGossipsubPeer(t, [firstBridge, secondBridge], gossipsubOptions)
    const txs = createNumberedTxs(40)
    const blocks = makeBranch(innerNode.chain.network, 2, { blockBytes: 300_000 })

    await innerNode.txRelay.publish(txs.slice(0, 20))
    await innerNode.blockRelay.publish([blocks[0]])
    await Promise.all([
      gossipsubPeer.waitForItem('blocks', blocks[0]),
      ...txs.slice(0, 20).map(async tx => gossipsubPeer.waitForItem('txs', tx))
    ])
    for (const tx of txs.slice(20)) await gossipsubPeer.publish('txs', tx)
    await gossipsubPeer.publish('blocks', blocks[1])
    await Promise.all(
      [firstBridge, secondBridge, innerNode].flatMap(node => [node.waitForPoolSize(40), node.waitForHeight(2)])
    )
    t.deepEqual(Buffer.from(innerNode.chain.get(innerNode.chain.status().hash)), blocks[1])

    // Waits longer than gossipsub advertises a message.
    let heartbeatCount = 0
    await gossipsubPeer.waitUntil('gossipsub:heartbeat', () => heartbeatCount++ > 6)
    for (const {
      bridge: { counts }
    } of [firstBridge, secondBridge]) {
      t.is(counts.accepted + counts.published + counts.dropped, 42, 'each item passes each bridge once')
      t.is(counts.rejected, 0)
    }
    for (const tx of txs) t.true(gossipsubPeer.receivedItems.txs.filter(item => item.equals(tx)).length <= copies)

    for (const node of [firstBridge, secondBridge]) {
      t.deepEqual(node.bridge.subscribers(TOPICS.txs), [gossipsubPeer.id])
      t.is(getGossipStreams(node.host, 'outbound').length, 1, 'no gossipsub stream connects two Chainmesh nodes')
    }
  })
}

test('the bridge advertises message ids from messageId', async t => {
  const node = await startMeshNode(t, {
    bridge: { messageId: computeMessageId, gossipsub: { ...FAST_HEARTBEAT, D: 1, Dlo: 1, Dhi: 1, Dout: 0, Dscore: 1 } }
  })
  await connectGossipsubPeer(t, [node], { msgIdFn: computeMessageId })
  // This peer joins no mesh, so it discovers messages only through IHAVE.
  const lazyPeer = await connectGossipsubPeer(t, [], {
    msgIdFn: computeMessageId,
    D: 0,
    Dlo: 0,
    Dhi: 0,
    Dout: 0,
    Dscore: 0
  })
  await lazyPeer.host.dial(node.host.getMultiaddrs())
  await lazyPeer.waitUntil('gossipsub:heartbeat', () => node.bridge.subscribers(TOPICS.txs).length === 2)
  const advertisedIds = []
  const handleRpc = lazyPeer.pubsub.handleReceivedRpc.bind(lazyPeer.pubsub)
  lazyPeer.pubsub.handleReceivedRpc = async (senderId, rpc) => {
    advertisedIds.push(...(rpc.control?.ihave.flatMap(({ messageIDs }) => messageIDs) ?? []))
    return handleRpc(senderId, rpc)
  }
  await node.txRelay.publish([Buffer.from('tx')])
  await lazyPeer.waitForItem('txs', 'tx')
  t.deepEqual(Buffer.from(advertisedIds[0]), computeMessageId({ topic: TOPICS.txs, data: 'tx' }))
})

test('only an accepted message is forwarded, and only an invalid one is rejected', async t => {
  const verdicts = {
    known: KNOWN,
    refused: refused('REJECTED', 'rejected by the test rules'),
    obsolete: obsolete('REJECTED', 'rejected by the test rules'),
    stored: STORED,
    early: early(Uint8Array.of(1)),
    accepted: ACCEPTED,
    invalid: invalid('BAD', 'rejected by the test rules')
  }
  const validateTx = tx =>
    verdicts[Buffer.from(tx).toString()] ??
    (() => {
      throw new Error('injected port failure')
    })()
  const node = await startMeshNode(t, { bridge: { holdMs: 20 }, pool: { judge: validateTx } })
  const [sender, receiver] = await Promise.all([connectGossipsubPeer(t, [node]), connectGossipsubPeer(t, [node])])
  for (const [index, tx] of ['throws', ...Object.keys(verdicts)].entries()) {
    t.deepEqual(node.nodeManager.describe().bans, [])
    await sender.publish('txs', tx)
    await node.waitForEvent('judged', index + 1)
  }
  t.deepEqual(getResults(node), [...Array(6).fill('ignore'), 'accept', 'reject'])
  await sender.waitUntil('gossipsub:heartbeat', () => !sender.pubsub.getMeshPeers(TOPICS.txs).includes(node.id))
  await receiver.waitForItem('txs', 'accepted')
  t.deepEqual(toSortedStrings(receiver.receivedItems.txs), ['accepted'])
  t.is(sender.host.getConnections().length, 1)
})

test('an early message is deferred, and forwarded unchanged once its dependency arrives', async t => {
  const node = await startMeshNode(t, { bridge: { ...UNSIGNED.bridge, holdMs: 60_000 } })
  const [sender, receiver] = await Promise.all([
    connectGossipsubPeer(t, [node], UNSIGNED.gossipsubOptions),
    connectGossipsubPeer(t, [node], UNSIGNED.gossipsubOptions)
  ])
  const [parent, child] = makeBranch(node.chain.network, 2)
  await Promise.all([
    new Promise(resolve => node.intake.blocks.once('early', resolve)),
    sender.publish('blocks', child)
  ])
  await sender.publish('blocks', parent)
  await Promise.all([receiver.waitForItem('blocks', parent), receiver.waitForItem('blocks', child)])
  t.like(node.bridge.counts, { accepted: 2, ignored: 0, published: 0 })
})

for (const [ids, { bridge, gossipsubOptions }, outcome] of [
  ['signed', NETWORKS["gossipsub's defaults"], 'published'],
  ['content', UNSIGNED, 'dropped']
]) {
  test(`with ${ids} ids, an item that is accepted after holdMs is ${outcome}`, async t => {
    const validateTx = (tx, pool) => (tx.length === 1 || pool.size > 0 ? ACCEPTED : early(sha256(Buffer.from('1'))))
    const node = await startMeshNode(t, { bridge: { ...bridge, holdMs: 20 }, pool: { judge: validateTx } })
    const [sender, receiver] = await Promise.all([
      connectGossipsubPeer(t, [node], gossipsubOptions),
      connectGossipsubPeer(t, [node], gossipsubOptions)
    ])
    await sender.publish('txs', 'late')
    await node.waitForEvent('judged')
    await sender.publish('txs', '1')
    await (outcome === 'published' ? receiver.waitForItem('txs', 'late') : node.waitForEvent('dropped'))
    t.deepEqual(getResults(node), ['ignore', 'accept'])
    t.is(node.mempool.size, 2)
  })
}

test('an item that arrives by gossipsub while it is queued for publishing is still forwarded', async t => {
  const node = await startMeshNode(t, { bridge: { ...UNSIGNED.bridge, maxMessagesPerSecond: 5 } })
  const [sender, receiver] = await Promise.all([
    connectGossipsubPeer(t, [node], UNSIGNED.gossipsubOptions),
    connectGossipsubPeer(t, [node], UNSIGNED.gossipsubOptions)
  ])
  const txs = createNumberedTxs(500)
  await node.txRelay.publish(txs)
  await sender.publish('txs', txs.at(-1))
  await receiver.waitForItem('txs', txs.at(-1))
  t.deepEqual(getResults(node), ['accept'])
})

test('synced blocks are published, and transactions are ignored while the node is far behind', async t => {
  const [node, aheadNode] = await Promise.all([startMeshNode(t, { bridge: {} }), startMeshNode(t)])
  const gossipsubPeer = await connectGossipsubPeer(t, [node])
  const blocks = makeBranch(node.chain.network, 3)
  await aheadNode.chain.import(blocks)
  await connect(node.host, aheadNode.host)
  await gossipsubPeer.waitForItem('blocks', blocks[2])
  t.deepEqual(gossipsubPeer.receivedItems.blocks, blocks)

  // Block sync would reset the flag at its next tick.
  await node.blockSync.stop()
  node.intake.setBehind(true)
  await gossipsubPeer.publish('txs', 'tx')
  await node.waitForEvent('judged')
  t.deepEqual([getResults(node), node.mempool.size], [['ignore'], 0])
})

test('the error for an invalid option names it', t => {
  const invalidOptions = [
    [{ signaturePolicy: 'none' }, /StrictSign or StrictNoSign/],
    [{ topics: { txs: 'a', blocks: 'a' } }, /different topics/],
    [{ topics: { txs: ' ' } }, /topics.txs/],
    [{ topics: ['a'] }, /txs, blocks or both/],
    [{ peers: ['/ip4/127.0.0.1/tcp/1'] }, /ends in \/p2p/],
    [{ maxPeers: -1 }, /maxPeers/],
    [{ holdMs: 0 }, /holdMs/],
    [{ messageId: 'sha256' }, /messageId/]
  ]
  for (const [init, message] of invalidOptions) t.throws(() => gossipBridge(init), { message })
})
