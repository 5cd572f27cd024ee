/** Selects the node's state from observations, without I/O or timers. The first rule of `#selectState` that applies wins. */
import { formatCount, formatDuration } from './format.js'
import { LagTracker } from './lag-tracker.js'
import type { ImportPause, NodeStateName, NodeWarning, SyncReport } from './types.js'

// Enough to reach a bootstrap node, and then a peer, over slow paths.
const MAX_STARTING_MS = 5000

// With random block times, as under proof of work, one gap in 22,000 is this many intervals long.
const STALL_INTERVALS = 10

// A restart of the only producer is no stall, however short the block interval is.
const MIN_STALL_MS = 10_000

export interface DiscoveryProgress {
  isBootstrapUnreached: boolean
  isSearching: boolean
  knownNodeCount: number
}

export interface Observation {
  /** The local height, or the message of the exception that prevented reading it. Undefined without a chain. */
  height: number | string | undefined
  /** Set while the head is lighter than the chain's `minimumWeight`. */
  weightDeficit?: { weight: bigint; minimumWeight: bigint } | undefined
  headAgeMs: number
  /** Whether the process has just resumed from a pause. */
  isResuming: boolean
  peerCount: number
  /** The number of peers that claim a head. */
  claimCount: number
  /** Only needed without peers. */
  discovery: DiscoveryProgress | undefined
  /** Undefined on a node without block sync. */
  sync: SyncReport | undefined
  importPause?: ImportPause | undefined
  warnings: NodeWarning[]
}

export interface StateDecision {
  state: NodeStateName
  reason: string
  blocksBehind: number
}

export class NodeStateMachine {
  decision: StateDecision = { state: 'starting', reason: 'the services are starting', blocksBehind: 0 }
  /** When `decision.state` last changed. */
  changedAt: number
  readonly #startedAt: number
  readonly #blockIntervalMs: number | undefined
  #lagTracker = new LagTracker()

  constructor(blockIntervalMs: number | undefined, now: number) {
    this.#blockIntervalMs = blockIntervalMs
    this.#startedAt = this.changedAt = now
  }

  /** The head age at which the chain counts as stalled. A chain without a block interval is idle instead. */
  get stallTimeoutMs(): number {
    return Math.max(STALL_INTERVALS * (this.#blockIntervalMs ?? Infinity), MIN_STALL_MS)
  }

  update(observation: Observation, now: number): void {
    const decision = this.#selectState(observation, now)
    if (decision.state !== 'syncing' && decision.state !== 'behind') this.#lagTracker = new LagTracker()
    if (decision.state !== this.decision.state) this.changedAt = now
    this.decision = decision
  }

  #selectState(observation: Observation, now: number): StateDecision {
    const { height, headAgeMs, peerCount, claimCount, sync, weightDeficit } = observation
    if (typeof height === 'string') return createDecision('behind', `the local head cannot be read: ${height}`)
    if (observation.importPause !== undefined) return this.#selectPausedState(observation, now)
    if (peerCount === 0) return this.#selectStateWithoutPeers(observation, now)
    if (height === undefined)
      return createDecision('in-sync', `exchanging messages with ${formatCount(peerCount, 'peer')}`)
    // Until block sync has compared the first peer's claim, it is unknown whether the node is in sync.
    if (claimCount > 0 && sync?.claimCount === 0 && weightDeficit === undefined) return this.decision
    const deficit =
      weightDeficit &&
      `the head's weight ${weightDeficit.weight} is below minimumWeight (${weightDeficit.minimumWeight})`
    if (sync?.networkHeight !== undefined) {
      const blocksBehind = Math.max(sync.networkHeight - height, 0)
      const lag =
        blocksBehind === 0 ? 'on a lighter branch than its peers' : `${formatCount(blocksBehind, 'block')} behind`
      if (this.#lagTracker.recordLag(blocksBehind, now) && !sync.isBlocked)
        return createDecision(
          'syncing',
          `${lag}, and catching up${deficit === undefined ? '' : `; ${deficit}`}`,
          blocksBehind
        )
      const causes = [
        ...observation.warnings.filter(({ code }) => code !== 'CLOCK_AHEAD').map(({ message }) => message),
        sync.bottleneck,
        ...(deficit === undefined ? [] : [deficit])
      ]
      return createDecision('behind', `${lag}, and not catching up: ${causes.join('; ')}`, blocksBehind)
    }
    if (deficit !== undefined) return createDecision('behind', `${deficit}, and no peer has proven that weight`)
    if (headAgeMs < this.stallTimeoutMs)
      return createDecision('in-sync', `following the chain with ${formatCount(peerCount, 'peer')}`)
    // Blocks that arrived during a pause of the process are still unread.
    if (observation.isResuming && this.decision.state === 'in-sync') return this.decision
    const silence = `no block for ${formatDuration(headAgeMs)}, and one is expected every ${formatDuration(this.#blockIntervalMs!)}`
    const rejection = sync === undefined || sync.bottleneck === '' ? '' : `; a peer claims more, but ${sync.bottleneck}`
    return createDecision('stalled', `the chain has stopped at height ${height}: ${silence}${rejection}`)
  }

  #selectPausedState(observation: Observation, now: number): StateDecision {
    const { height, peerCount, sync, importPause } = observation
    const { reason, isBlocked } = importPause!
    if (peerCount === 0) {
      const decision = this.#selectStateWithoutPeers(observation, now)
      return { ...decision, reason: `${decision.reason}; ${reason}` }
    }
    const blocksBehind = Math.max((sync?.networkHeight ?? 0) - Number(height), 0)
    return createDecision(isBlocked ? 'behind' : 'syncing', reason, blocksBehind)
  }

  #selectStateWithoutPeers({ discovery }: Observation, now: number): StateDecision {
    const hasDialTargets =
      discovery !== undefined &&
      (discovery.isSearching || discovery.isBootstrapUnreached || discovery.knownNodeCount > 0)
    if (this.decision.state === 'starting' && hasDialTargets && now - this.#startedAt < MAX_STARTING_MS)
      return createDecision('starting', 'dialling the first peers')
    return createDecision('no-peers', describeIsolation(discovery))
  }
}

function describeIsolation(discovery: DiscoveryProgress | undefined): string {
  if (discovery === undefined) return 'no peer is connected'
  const { isBootstrapUnreached, knownNodeCount } = discovery
  if (isBootstrapUnreached) return 'no bootstrap address or trusted peer can be reached'
  if (knownNodeCount > 0) return `no connection to any of ${formatCount(knownNodeCount, 'known node')}`
  return 'no other node of this network is known'
}

function createDecision(state: NodeStateName, reason: string, blocksBehind: number = 0): StateDecision {
  return { state, reason, blocksBehind }
}
