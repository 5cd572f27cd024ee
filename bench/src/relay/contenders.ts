import { EventEmitter, once } from 'node:events'
import { ACCEPTED, invalid, KNOWN, packItems, sha256, unpackItems } from '@chainmesh/core'
import { intake } from '@chainmesh/intake'
import { nodeManager } from '@chainmesh/node-manager'
import { txRelay } from '@chainmesh/relay'
import { loopbackHost, MemoryChain, until } from '@chainmesh/testkit'
import { gossipsub, StrictNoSign, TopicValidatorResult } from '@libp2p/gossipsub'
import { isValid, getSerial } from './traffic.ts'
import type { Mempool, MempoolEvents } from '@chainmesh/core'
import type { GossipSub } from '@libp2p/gossipsub'
import type { Libp2p } from '@libp2p/interface'

const TOPIC = 'txs'
const MALFORMED = invalid('MALFORMED', 'transaction has the wrong length')

export interface BenchNode {
  host: Libp2p
  publish(txs: Uint8Array[]): Promise<unknown>
  /** Resolves once the node has that many usable peers. */
  waitForPeers(peers: number): Promise<void>
}

/** Starts one node. `deliver` receives each valid transaction, including local ones, and returns whether it was new. */
export type Contender = (deliver: (tx: Uint8Array) => boolean) => Promise<BenchNode>

/** `txRelay` with its defaults. The pool stores nothing, as the gossipsub contender has no pool. */
export const startChainmeshNode: Contender = async deliver => {
  const chain = new MemoryChain()
  const mempool: Mempool = Object.assign(new EventEmitter<MempoolEvents>(), {
    id: sha256,
    add: (txs: Uint8Array[]) => txs.map(tx => (!isValid(tx) ? MALFORMED : deliver(tx) ? ACCEPTED : KNOWN)),
    get: (ids: Uint8Array[]) => ids.map(() => undefined),
    ids: () => [],
    size: 0
  })
  const host = await loopbackHost({
    nodeManager: nodeManager({ chain, minPeers: 0 }),
    intake: intake({ chain, mempool }),
    txRelay: txRelay()
  })
  const { services } = host
  return {
    host,
    publish: async txs => services.txRelay.publish(txs),
    waitForPeers: async peers => until(services.nodeManager, 'join', () => services.nodeManager.list().length >= peers)
  }
}

/** Gossipsub at its fastest, with up to `txsPerMessage` transactions in each message. */
export function createGossipsubContender(txsPerMessage: number): Contender {
  const packTxs = (txs: Uint8Array[]): Uint8Array => (txsPerMessage === 1 ? txs[0]! : packItems(txs))
  const unpackTxs = (data: Uint8Array): Uint8Array[] =>
    txsPerMessage === 1 ? [data] : unpackItems(data, txsPerMessage)
  // Skips the length prefix of a packed transaction.
  const serialOffset = txsPerMessage === 1 ? 0 : 2
  return async deliver => {
    const host = await loopbackHost({
      pubsub: gossipsub({
        globalSignaturePolicy: StrictNoSign,
        msgIdFn: ({ data }) => sha256(data),
        fastMsgIdFn: ({ data }) => getSerial(data!.subarray(serialOffset)),
        batchPublish: true,
        floodPublish: false,
        // All the hosts share one address.
        scoreParams: { IPColocationFactorWeight: 0 }
      })
    })
    const { pubsub } = host.services
    pubsub.topicValidators.set(TOPIC, (_, { data }) =>
      unpackTxs(data).every(isValid) ? TopicValidatorResult.Accept : TopicValidatorResult.Reject
    )
    pubsub.addEventListener('message', ({ detail }) => {
      unpackTxs(detail.data).forEach(deliver)
    })
    pubsub.subscribe(TOPIC)
    return {
      host,
      async publish(txs) {
        txs.filter(isValid).forEach(deliver)
        for (let offset = 0; offset < txs.length; offset += txsPerMessage)
          await pubsub.publish(TOPIC, packTxs(txs.slice(offset, offset + txsPerMessage)))
      },
      waitForPeers: async peers => waitForMesh(pubsub, TOPIC, peers)
    }
  }
}

export async function waitForMesh(pubsub: GossipSub, topic: string, peerCount: number): Promise<void> {
  while (pubsub.getSubscribers(topic).length < peerCount) await once(pubsub, 'subscription-change')
  // One heartbeat grafts the mesh, and by the next the grafts have arrived.
  for (let heartbeatCount = 0; heartbeatCount < 2; heartbeatCount++) await once(pubsub, 'gossipsub:heartbeat')
}
