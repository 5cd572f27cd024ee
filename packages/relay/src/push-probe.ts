import { packItems } from '@chainmesh/core'
import { waitForRoundTrip } from '@chainmesh/core/internal'
import { encodeOffer, MAX_ENTRIES, OFFER_BODY_BYTES } from './wire.js'
import type { Channel, Peers } from '@chainmesh/core'
import type { DeliveryProbe, PooledTx } from '@chainmesh/intake'

export interface OfferChannels {
  /** The peers that support the relay protocol, or have not yet rejected it. */
  listPeers(): Iterable<string>
  /** The outbound channel to `peer`, once its first offer has been sent. */
  getChannel(peer: string): Channel | undefined
  getMaxItemBytes(peer: string): number
}

/** A probe for peers without mempool sync: it pushes the transactions, and waits until the peer has read them. */
export function createPushProbe(channels: OfferChannels, peers: Peers): DeliveryProbe {
  return {
    sendsBodies: true,
    listPeers: () => channels.listPeers(),

    async probePeer(peer, txs, signal) {
      const channel = channels.getChannel(peer)
      if (channel?.isFlushed !== true) return []
      const batch = selectOfferBatch(txs.filter(({ item }) => item.length <= channels.getMaxItemBytes(peer)))
      if (batch.length === 0) return []
      const packedItems = [packItems(batch.map(({ item }) => item))]
      await channel.write(encodeOffer({ pushed: packedItems, labels: new Uint8Array(batch.length) }))
      // The first round trip can complete before bytes that are still blocked by the stream's flow-control window are
      // sent.
      for (let isFlushed = false; !isFlushed && channels.getChannel(peer) === channel;) {
        isFlushed = channel.isFlushed
        await waitForRoundTrip(async (protocol, options) => peers.openStream(peer, protocol, options), signal)
      }
      return channels.getChannel(peer) === channel ? batch : []
    }
  }
}

function selectOfferBatch(txs: PooledTx[]): PooledTx[] {
  let txCount = 0
  for (let totalBytes = 0; txCount < Math.min(txs.length, MAX_ENTRIES) && totalBytes < OFFER_BODY_BYTES; txCount++) {
    totalBytes += txs[txCount]!.item.byteLength
  }
  return txs.slice(0, txCount)
}
