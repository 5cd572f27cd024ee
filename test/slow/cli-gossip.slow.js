// This process runs the stock gossipsub host, and so imports no Chainmesh code.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import test from 'ava'
import { multiaddr } from '@multiformats/multiaddr'
import { startGossipsubHost, TOPICS } from '../../packages/gossip-bridge/test/gossipsub-host.js'
import { assertCommandError, Sandbox } from '../support/command.js'

const sha256 = data => createHash('sha256').update(data).digest()
const env = { CHAINMESH_PASSPHRASE: 'open sesame' }
const NETWORKS = [
  ['signed', [], {}],
  ['unsigned', ['--gossip-unsigned'], { globalSignaturePolicy: 'StrictNoSign' }]
]

for (const [name, flags, options] of NETWORKS) {
  test.serial(`a transfer and its block cross a stock host between two networks of nodes, ${name}`, async t => {
    const sandbox = new Sandbox(t)
    const [gossipsubPeer] = await Promise.all([
      startGossipsubHost(t, options),
      sandbox.runJson(['init', '--data-dir', 'a'], { env })
    ])
    const [bridgeNode, isolatedNode] = await Promise.all(
      ['b', 'c'].map(async dataDir =>
        sandbox.startNode(
          dataDir,
          '--genesis',
          'a/genesis.json',
          ...flags,
          '--gossip-peer',
          gossipsubPeer.address,
          '--gossip-tx-topic',
          TOPICS.txs,
          '--gossip-block-topic',
          TOPICS.blocks
        )
      )
    )
    await Promise.all([bridgeNode, isolatedNode].map(async ({ peerId }) => gossipsubPeer.waitForMeshPeer(peerId)))
    await sandbox.startNode('a', '--propose', '--bootstrap', bridgeNode.addresses[0])

    const sendResult = await sandbox.runJson(
      ['send', 'main', '5', '--wait', '--data-dir', 'a', '--rpc', isolatedNode.rpc],
      { env }
    )
    t.is(sendResult.status, 'confirmed')
    const tx = gossipsubPeer.receivedItems.txs.find(item => sha256(item).toString('hex') === sendResult.id)
    t.true(gossipsubPeer.receivedItems.blocks.some(block => block.includes(tx)))
    t.like(await sandbox.runJson(['status', '--rpc', isolatedNode.rpc]), { peers: 0 })
    t.like(await bridgeNode.stop(), { code: 0 })
  })
}

test.serial('--gossip prints its topics, enforces --allow-peer, and reports an invalid peer address', async t => {
  const sandbox = new Sandbox(t)
  const [allowedPeer, unlistedPeer, { network }] = await Promise.all([
    startGossipsubHost(t),
    startGossipsubHost(t),
    sandbox.runJson(['init', '--data-dir', 'a'], { env })
  ])
  const node = await sandbox.startNode('a', '--gossip', '--gossip-content-ids', '--allow-peer', allowedPeer.id)
  t.like(node, { txTopic: `/chainmesh/${network}/txs`, blockTopic: `/chainmesh/${network}/blocks` })
  allowedPeer.pubsub.subscribe(node.txTopic)
  await Promise.all([
    once(unlistedPeer.host, 'connection:close'),
    ...[allowedPeer, unlistedPeer].map(async ({ host }) => host.dial(multiaddr(node.addresses[0])))
  ])
  await node.waitForOutput('stderr', new RegExp(`${allowedPeer.id}.*gossip peer subscribed`))
  await node.waitForOutput('stderr', new RegExp(`${unlistedPeer.id}.*not listed in peers`))
  assertCommandError(
    t,
    await sandbox.run(['node', '--data-dir', 'b', '--gossip-peer', 'nobody']),
    /gossip peer "nobody"/
  )
})
