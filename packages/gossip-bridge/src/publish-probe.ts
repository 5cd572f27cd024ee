import { keyOf, sleep } from '@chainmesh/core'
import type { GossipPeerGate } from './gossip-peer-gate.js'
import type { PublishQueue } from './publish-queue.js'
import type { Clock } from '@chainmesh/core'
import type { DeliveryProbe, PooledTx } from '@chainmesh/intake'
import type { PeerId } from '@libp2p/interface'

export interface PublishProbeInit {
  topic: string
  publishQueue: PublishQueue
  peerGate: GossipPeerGate
  clock: Clock
  hasSubscribers(): boolean
}

/**
 * Confirms that a transaction was published to a gossipsub peer, and that the peer has read it. Gossipsub selects the
 * recipients, so the tracker treats all subscribers as one peer, whose id is the topic.
 */
export class PublishProbe implements DeliveryProbe {
  readonly sendsBodies: boolean = true
  readonly #init: PublishProbeInit

  constructor(init: PublishProbeInit) {
    this.#init = init
  }

  listPeers(): string[] {
    return this.#init.hasSubscribers() ? [this.#init.topic] : []
  }

  async probePeer(topic: string, txs: PooledTx[], signal: AbortSignal): Promise<PooledTx[]> {
    const { publishQueue, peerGate, clock } = this.#init
    const recipients = await Promise.all(
      txs.map(async ({ id, item }) => publishQueue.deliverItem(topic, keyOf(id), item))
    )
    // Gossipsub writes to its streams asynchronously.
    await sleep(clock, 0)
    const deliveries = new Map<string, Promise<void>>()
    const waitForDelivery = async (peer: PeerId): Promise<void> =>
      deliveries.getOrInsertComputed(peer.toString(), async () => peerGate.waitForDelivery(peer, signal))
    const results = await Promise.allSettled(recipients.map(async peers => Promise.any(peers.map(waitForDelivery))))
    return txs.filter((_, index) => results[index]!.status === 'fulfilled')
  }
}
