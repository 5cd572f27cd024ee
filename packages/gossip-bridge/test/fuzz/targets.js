/** Sends a plain gossipsub peer's frames to a real bridge, which must accept a valid message after each input. */
import { setTimeout as delay } from 'node:timers/promises'
import { packItems, sha256 } from '@chainmesh/core'
import { makeBranch } from '@chainmesh/testkit'
import { RPC } from '@libp2p/gossipsub/message'
import { connectGossipsubPeer, getGossipStreams, startMeshNode } from '../nodes.js'
import { TOPICS } from '../gossipsub-host.js'
import { createBytes } from '../../../../test/fuzz/fixtures.js'
import { mutatePackedItems, mutateProtobuf } from '../../../../test/fuzz/mutators.js'

/** After this timeout, the peer's stream is assumed corrupt or its score too low, and the peer is replaced. */
const PROBE_TIMEOUT_MS = 100

export async function createTargets(t) {
  const node = await startMeshNode(t, {
    bridge: {
      signaturePolicy: 'StrictNoSign',
      maxMessageBytes: 65_536,
      gossipsub: { heartbeatInterval: 100, scoreParams: { IPColocationFactorWeight: 0 } }
    }
  })
  let peer
  let pendingProbe
  let probeCount = 0
  node.mempool.on('added', () => {
    if (node.mempool.has(pendingProbe.id)) pendingProbe.resolve(true)
  })
  t.teardown(async () => peer?.host.stop())

  /** Sends `frames` followed by a probe, which is a valid transaction. Resolves when the probe is in the pool. */
  async function sendWithProbe(frames) {
    const data = Buffer.from(`probe message ${probeCount++}`)
    pendingProbe = { id: sha256(data), ...Promise.withResolvers() }
    getGossipStreams(peer.host, 'outbound')[0]?.send(
      Buffer.concat([frames, packItems([RPC.encode({ messages: [{ topic: TOPICS.txs, data }] })])])
    )
    return pendingProbe.promise
  }

  async function tryDeliverFrames(frames, { hasTimeout }) {
    if (peer === undefined) {
      peer = await connectGossipsubPeer({ teardown() {} }, [node], { globalSignaturePolicy: 'StrictNoSign' })
      await sendWithProbe(createBytes(0))
    }
    const delivery = sendWithProbe(frames)
    if (await (hasTimeout ? Promise.race([delivery, delay(PROBE_TIMEOUT_MS, false)]) : delivery)) return true
    await peer.host.stop()
    peer = undefined
    return false
  }

  /**
   * Earlier inputs may have corrupted the peer's state, so a sample that times out is resent by a new peer, with no
   * timeout.
   */
  const runInput = async frames =>
    (await tryDeliverFrames(frames, { hasTimeout: true })) ||
    (isSample(frames) && tryDeliverFrames(frames, { hasTimeout: false }))

  const messageIDs = [createBytes(32)]
  const topicID = TOPICS.txs
  const rpcs = [
    {
      messages: [
        { topic: TOPICS.txs, data: createBytes(40) },
        { topic: TOPICS.blocks, data: makeBranch(node.chain.network, 1)[0] }
      ]
    },
    {
      subscriptions: [{ subscribe: true, topic: topicID }],
      control: {
        ihave: [{ topicID, messageIDs }],
        iwant: [{ messageIDs }],
        graft: [{ topicID }],
        idontwant: [{ messageIDs }]
      }
    },
    { control: { prune: [{ topicID: TOPICS.blocks, backoff: 1, peers: [] }] } }
  ].map(rpc => RPC.encode(rpc))
  const isSample = frames => [rpcs, ...rpcs.map(rpc => [rpc])].some(sample => frames.equals(packItems(sample)))
  return {
    'gossip frames': { samples: [packItems(rpcs)], mutateInput: mutatePackedItems, runInput },
    'gossip messages': { samples: rpcs, mutateInput: mutateProtobuf, runInput: async rpc => runInput(packItems([rpc])) }
  }
}
