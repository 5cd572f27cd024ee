import { toStateFields } from './state-fields.js'
import type { NodeStatus } from '../rpc/messages.js'
import type { Overview, Readiness } from './overview.js'
import type { StateReport } from './state-fields.js'
import type { NodeManager } from '@chainmesh/node-manager'

/** Describes a node that has no chain, and so no `nodeState` service. Its state is always `starting`. */
export class StartupMonitor {
  readonly #network: string
  readonly #startedAt = Date.now()
  #peerId: string
  #nodeManager: NodeManager | undefined
  #lastDialFailure: string | undefined
  /** The reason while no search is in progress. */
  #idleReason = 'waiting for the genesis'

  constructor(network: string, peerId: string) {
    this.#network = network
    this.#peerId = peerId
  }

  /** Set during the search for the genesis. */
  get nodeManager(): NodeManager | undefined {
    return this.#nodeManager
  }

  beginSearch(nodeManager: NodeManager, peerId: string): void {
    this.#nodeManager = nodeManager
    this.#peerId = peerId
    nodeManager.on('unreachable', ({ address, reason }) => {
      this.#lastDialFailure = `cannot reach ${address}: ${reason}`
    })
  }

  endSearch(hasGenesis: boolean): void {
    this.#nodeManager = this.#lastDialFailure = undefined
    if (hasGenesis) this.#idleReason = 'received the genesis, and is opening the chain'
  }

  getReport(): StateReport {
    const message = this.#nodeManager?.getDiscoveryStatus().isBootstrapUnreached ? this.#lastDialFailure : undefined
    return {
      state: 'starting',
      reason: this.#getReason(),
      since: this.#startedAt,
      syncing: true,
      blocksBehind: 0,
      headAgeMs: 0,
      clockOffsetMs: this.#nodeManager?.getClockOffset()?.offsetMs ?? null,
      // The address is not in `reason`, which `/ready` reveals without the token.
      warnings: message === undefined ? [] : [{ code: 'BOOTSTRAP_UNREACHABLE', message }]
    }
  }

  getStatus(): NodeStatus {
    return {
      network: this.#network,
      height: 0,
      head: this.#network,
      weight: '0',
      finalized: 0,
      lowest: 0,
      syncing: true,
      ...toStateFields(this.getReport()),
      peers: this.#nodeManager?.list().length ?? 0,
      mempool: 0,
      peerId: this.#peerId,
      addresses: []
    }
  }

  getReadiness(): Readiness {
    return { ready: false, reason: 'starting', state: 'starting' }
  }

  getOverview(): Overview {
    return {
      now: Date.now(),
      startedAt: this.#startedAt,
      hasChain: false,
      readiness: this.getReadiness(),
      status: this.getStatus(),
      sync: { syncing: true, height: 0, target: 0, blocksPerSecond: 0, bytesPerSecond: 0, peers: 0, bufferedBytes: 0 },
      samples: [],
      blocks: [],
      ...(this.#nodeManager?.describe() ?? { peers: [], bootstrapNodes: [], drops: [], bans: [] })
    }
  }

  #getReason(): string {
    if (this.#nodeManager === undefined) return this.#idleReason
    const peerCount = this.#nodeManager.list().length
    const progress = peerCount === 0 ? 'no peer of this network is connected' : 'no connected peer has sent it yet'
    return `waiting for a peer that has the genesis: ${progress}`
  }
}
