/**
 * Decides when a newly started authority may sign. Its directory may be an old copy, so its own head proves nothing: a
 * branch built on that head could become final, and fork the network permanently.
 */
import { describeLag, getHeadStatus, isHeadStale } from '../head-status.js'
import type { HeadStatus, PeerServices, ScheduledChain } from '../head-status.js'
import type { Peer } from '@chainmesh/core'

// Bounds the delay that a minority's claim or unreachable addresses can cause: two dial timeouts.
const MAX_UNPROVEN_WAIT_MS = 30_000

export class CatchUpDetector {
  readonly #ledger: ScheduledChain
  readonly #services: PeerServices
  readonly #startedAt: number
  /** When the local head last changed, or no peer was ahead of it. */
  #progressAt: number
  #weight: bigint | undefined
  #hasReceivedBlocks = false
  /** The peers that joined with only the genesis. All their later blocks may have come from this node. */
  readonly #emptyPeers = new WeakSet<Peer>()

  constructor(ledger: ScheduledChain, services: PeerServices, now: number) {
    this.#ledger = ledger
    this.#services = services
    this.#startedAt = this.#progressAt = now
  }

  readonly onJoin = (peer: Peer): void => {
    if (peer.head?.height === 0) this.#emptyPeers.add(peer)
  }

  /** Returns the reason why the node has not caught up, or `undefined` once it has. `now` is monotonic. */
  findWaitReason(now: number, wallTime: number): string | undefined {
    const status = getHeadStatus(this.#ledger.chain, this.#services)
    const { head, peerHeads, heavierHeads } = status
    if (head.weight !== this.#weight || heavierHeads.length === 0) this.#progressAt = now
    this.#hasReceivedBlocks ||= head.weight !== (this.#weight ?? head.weight)
    this.#weight = head.weight

    const isClaimCredible = heavierHeads.length > peerHeads.length / 2 || now - this.#progressAt < MAX_UNPROVEN_WAIT_MS
    if (heavierHeads.length > 0 && isClaimCredible && isHeadStale(this.#ledger, wallTime)) return describeLag(status)
    const hasOwnBlocks = (peer: Peer): boolean => {
      return (peer.head?.height ?? 0) > 0 && (this.#hasReceivedBlocks || !this.#emptyPeers.has(peer))
    }
    return this.#services.nodeManager.list().some(hasOwnBlocks) ? undefined : this.#findIsolationReason(status, now)
  }

  #findIsolationReason({ head, peerHeads }: HeadStatus, now: number): string | undefined {
    const { isBootstrapUnreached, isSearching, knownNodeCount } = this.#services.nodeManager.getDiscoveryStatus()
    if (isBootstrapUnreached) {
      return 'no bootstrap address or trusted peer has responded; if no other node has this chain, start without them'
    }
    if (isSearching && now - this.#startedAt < MAX_UNPROVEN_WAIT_MS)
      return 'it is still dialling the nodes that it knows of'
    if (head.height === 0 && peerHeads.length === 0 && knownNodeCount > 0) {
      return `it has only the genesis, and none of the ${knownNodeCount} known nodes of this network has responded`
    }
    return undefined
  }
}
