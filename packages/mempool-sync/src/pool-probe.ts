import { hasCode } from '@chainmesh/core'
import { joinNames, getTxName, splitNames } from './tx-names.js'
import { Query } from './pb/mempool-sync.js'
import { checkNames, decodeReply } from './wire.js'
import type { Exchange, Peer, Peers } from '@chainmesh/core'
import type { DeliveryProbe, PooledTx } from '@chainmesh/intake'

/** Finds which transactions a peer's pool contains, with the `order` query, which includes unsettled ones. */
export class PoolProbe implements DeliveryProbe {
  readonly sendsBodies: boolean = false
  readonly #peers: Peers
  readonly #exchange: Exchange
  readonly #isReconciling: (peer: string) => boolean
  /** The peers that do not support mempool sync. A peer that reconnects is a new object, and is probed again. */
  readonly #unsupportedPeers = new WeakSet<Peer>()

  constructor(peers: Peers, exchange: Exchange, isReconciling: (peer: string) => boolean) {
    this.#peers = peers
    this.#exchange = exchange
    this.#isReconciling = isReconciling
  }

  listPeers(): string[] {
    return this.#peers
      .list()
      .filter(peer => !this.#unsupportedPeers.has(peer))
      .map(({ id }) => id)
  }

  async probePeer(peerId: string, txs: PooledTx[], signal: AbortSignal): Promise<PooledTx[]> {
    // The query would make the peer delete the snapshot from which it is sending symbols.
    if (this.#isReconciling(peerId)) return []
    const peer = this.#peers.get(peerId)
    const names = txs.map(({ id }) => getTxName(id))
    try {
      const reply = await this.#exchange.request(peerId, Query.encode({ order: joinNames(names) }), { signal })
      const pooledNames = new Set(splitNames(checkNames(decodeReply(reply).data, names.length)))
      return txs.filter((_, index) => pooledNames.has(names[index]!))
    } catch (error) {
      if (peer !== undefined && hasCode(error, 'UNSUPPORTED_PROTOCOL')) this.#unsupportedPeers.add(peer)
      throw error
    }
  }
}
