import { batchCalls } from '@chainmesh/core/internal'
import { BroadcastError } from './errors.js'
import type { Broadcaster, RelayingNode } from './types.js'

/**
 * Several round trips of a slow link, for the announcement, the pull and the delivery query. The next attempt detects a
 * slower peer.
 */
const MAX_DELIVERY_WAIT_MS = 5000

/**
 * `pooled`: it is in the local pool, and no peer is known to have it. `buffered`: it is in the orphan pool, waiting for
 * its parent. `confirmed`: the pool knows it, and does not hold it.
 */
export type SendOutcome = 'delivered' | 'confirmed' | 'pooled' | 'buffered'

const nodesByBroadcaster = new WeakMap<object, RelayingNode>()

/** Broadcasts through a node's local pool and relay. */
export class NodeBroadcaster {
  readonly #node: RelayingNode
  readonly #deliveryWaitMs: number
  readonly #hasNodeLookup: boolean
  /** Calls in the same tick are validated as one batch. */
  readonly #publishTx = batchCalls(async (txs: Uint8Array[]) => this.#node.services.txRelay.publish(txs))

  /** `hasNodeLookup`: the caller checks a rejection in the node's chain. */
  constructor(node: RelayingNode, timeoutMs: number = Infinity, hasNodeLookup: boolean = false) {
    this.#hasNodeLookup = hasNodeLookup
    this.#node = node
    this.#deliveryWaitMs = Math.min(MAX_DELIVERY_WAIT_MS, timeoutMs / 2)
  }

  /** Throws a `BroadcastError` for a rejection. Queries peers for delivery only if `shouldWait`, and until `interrupt` resolves. */
  async send(tx: Uint8Array, shouldWait: boolean = true, interrupt?: Promise<void>): Promise<SendOutcome> {
    let verdict = await this.#publishTx(tx)
    if (verdict.outcome === 'known' && (await this.#node.services.txRelay.isPooled?.(tx)) === false) {
      // A pool also returns `known` for a confirmed transaction. For a just-evicted transaction, a second call would
      // not return `known`.
      verdict = await this.#publishTx(tx)
      if (verdict.outcome === 'known') return 'confirmed'
    }
    if (verdict.outcome === 'accepted' || verdict.outcome === 'known') {
      const delivery = shouldWait ? this.waitForDelivery(tx) : this.isDelivered(tx)
      return (await (interrupt === undefined ? delivery : Promise.race([delivery, interrupt]))) ? 'delivered' : 'pooled'
    }
    // The transaction may have been confirmed and removed from the pool since the last attempt. A lookup is more
    // exact, as the evidence of delivery outlasts a reorganisation.
    if (!this.#hasNodeLookup && (await this.isDelivered(tx))) return 'delivered'
    switch (verdict.outcome) {
      case 'early':
        return 'buffered'
      case 'stored':
        return 'pooled'
      case 'refused':
        throw new BroadcastError('serviceError', verdict.reason)
      case 'obsolete':
        throw new BroadcastError('doubleSpend', verdict.reason, { replacedBy: verdict.replacedBy })
      case 'invalid':
        throw new BroadcastError('invalidTx', verdict.reason)
    }
  }

  /** Queries peers until one has `tx`, which the local pool must have accepted. */
  async waitForDelivery(tx: Uint8Array): Promise<boolean> {
    return (await this.#node.services.txRelay.waitForDelivery?.(tx, this.#deliveryWaitMs)) ?? true
  }

  /** Whether a peer or a block is already known to have `tx`. Sends no request. */
  async isDelivered(tx: Uint8Array): Promise<boolean> {
    return (await this.#node.services.txRelay.waitForDelivery?.(tx, 0)) ?? false
  }

  /** Returns false if the node may still send the transaction. */
  async withdraw(tx: Uint8Array): Promise<boolean> {
    return (await this.#node.services.txRelay.withdraw?.(tx)) ?? true
  }
}

/**
 * Broadcasts through a node's local pool and relay. It resolves with `'unproven'` until a peer or a block has the
 * transaction.
 */
export function relayBroadcaster(node: RelayingNode): Broadcaster {
  const nodeBroadcaster = new NodeBroadcaster(node)
  const broadcastTx: Broadcaster = async ({ tx }) => {
    const outcome = await nodeBroadcaster.send(tx)
    return outcome === 'delivered' || outcome === 'confirmed' ? undefined : 'unproven'
  }
  nodesByBroadcaster.set(broadcastTx, node)
  return broadcastTx
}

/**
 * The node of a broadcaster from `relayBroadcaster`, so that passing it as `broadcast` is equivalent to passing `node`.
 */
export function getBroadcasterNode(broadcast: object): RelayingNode | undefined {
  return nodesByBroadcaster.get(broadcast)
}
