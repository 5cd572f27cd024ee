/**
 * Selects the peers to replace. Timeouts and a stuck head count against a peer only while other peers show that the
 * local connection and the chain are working. Periods are counted in evaluations, so a pause of this process penalises
 * no peer.
 */
import type { ConnectedPeer } from './connected-peers.js'
import type { Goodbye } from './status/messages.js'
import type { Head } from '@chainmesh/core'

/** About one request timeout, so that a burst of timeouts counts once. */
export const EVALUATION_INTERVAL_MS = 10_000

// Two minutes: longer than a peer needs to recover from a failed import or a bad sync source.
const MAX_STUCK_EVALUATIONS = 12

// More evaluations than fit in `RESPONSIVE_WINDOW_MS`, so that a local outage cannot reach this score.
const MAX_TIMEOUT_SCORE = 5
const RESPONSIVE_WINDOW_MS = 30_000

// A peer that was slow within this window is no evidence that the local connection works.
const SLOW_WINDOW_MS = 60_000

// The error count decays, so this takes a burst, or a sustained rate of about one per minute. A peer with half as many
// is evicted first.
const MAX_RECENT_ERRORS = 8

// Ten minutes without an error. On an idle chain, or downstream of this node, a good peer has no new blocks to deliver.
const EVALUATIONS_UNTIL_PROVEN = 60

/** A peer's values at the previous evaluation. */
interface EvaluationState {
  weight: bigint
  timeouts: number
  errors: number
  servedAt: number
  /** Evaluations since the local chain first advanced while the peer's head did not. */
  stuckCount: number
  errorFreeCount: number
  timeoutScore: number
  isFailing: boolean
}

/** The progress of the local chain and of all peers since the previous evaluation. */
interface EvaluationContext {
  localWeight: bigint
  /** The local chain's weight increased. */
  hasAdvanced: boolean
  /** The local chain reached a peer's head that also advanced, so the local head is the network's. */
  isAtTip: boolean
  hasResponsivePeer: boolean
}

export interface EvaluationResult {
  drops: Array<{ peer: string; goodbye: Goodbye }>
  provenPeers: ConnectedPeer[]
}

export class PeerEvaluator {
  readonly #states = new WeakMap<ConnectedPeer, EvaluationState>()
  #localWeight: bigint | undefined

  isFailing(connectedPeer: ConnectedPeer): boolean {
    return this.#states.get(connectedPeer)?.isFailing === true
  }

  evaluatePeers(
    connectedPeers: ConnectedPeer[],
    localHead: Head | undefined,
    isTrusted: (peer: string) => boolean,
    now: number
  ): EvaluationResult {
    const context = this.#createContext(connectedPeers, localHead, now)
    const result: EvaluationResult = { drops: [], provenPeers: [] }
    for (const connectedPeer of connectedPeers) {
      const state = this.#getState(connectedPeer)
      const goodbye = evaluatePeer(connectedPeer, state, context, now)
      if (state.errorFreeCount >= EVALUATIONS_UNTIL_PROVEN) result.provenPeers.push(connectedPeer)
      if (goodbye === undefined || isTrusted(connectedPeer.id)) continue
      // A slow or stuck peer may not be at fault, so only one is dropped per evaluation: a false positive cannot drop
      // them all.
      if (goodbye.code === 'FAULTY' || result.drops.length === 0) result.drops.push({ peer: connectedPeer.id, goodbye })
    }
    return result
  }

  #createContext(connectedPeers: ConnectedPeer[], localHead: Head | undefined, now: number): EvaluationContext {
    const localWeight = localHead?.weight ?? this.#localWeight ?? 0n
    const hasAdvanced = localWeight > (this.#localWeight ?? localWeight)
    this.#localWeight = localWeight
    return {
      localWeight,
      hasAdvanced,
      isAtTip:
        hasAdvanced &&
        connectedPeers.some(
          connectedPeer =>
            getClaimedWeight(connectedPeer) === localWeight && localWeight > this.#getState(connectedPeer).weight
        ),
      hasResponsivePeer: connectedPeers.some(
        ({ stats }) => now - stats.servedAt <= RESPONSIVE_WINDOW_MS && now - stats.slowAt > SLOW_WINDOW_MS
      )
    }
  }

  #getState(connectedPeer: ConnectedPeer): EvaluationState {
    const { timeouts, servedAt } = connectedPeer.stats
    const state = this.#states.get(connectedPeer) ?? {
      weight: getClaimedWeight(connectedPeer),
      timeouts,
      errors: 0,
      servedAt,
      stuckCount: 0,
      errorFreeCount: 0,
      timeoutScore: 0,
      isFailing: false
    }
    this.#states.set(connectedPeer, state)
    return state
  }
}

/** Updates `state`, and returns a goodbye if the peer should be replaced. */
function evaluatePeer(
  connectedPeer: ConnectedPeer,
  state: EvaluationState,
  context: EvaluationContext,
  now: number
): Goodbye | undefined {
  const { timeouts, errors, servedAt, changes } = connectedPeer.stats
  const weight = getClaimedWeight(connectedPeer)
  const hasServed = servedAt > state.servedAt
  const hasNewErrors = errors > state.errors
  const isBehind = weight < context.localWeight
  // A claimed weight above the local one may be a sync target, unless other peers confirm that the local head is the
  // tip.
  const isOutpaced = isBehind ? context.hasAdvanced : context.isAtTip && weight > context.localWeight

  // A peer without a chain, such as an indexer or a wallet, has no head that could be stuck.
  if (connectedPeer.peer.head === undefined || weight > state.weight || (hasServed && !isBehind)) state.stuckCount = 0
  else if (isOutpaced || state.stuckCount > 0) state.stuckCount++
  if (timeouts > state.timeouts) state.timeoutScore += Number(context.hasResponsivePeer)
  else if (hasServed) state.timeoutScore = Math.max(state.timeoutScore - 1, 0)
  const isStuck = state.stuckCount > MAX_STUCK_EVALUATIONS
  const recentErrors = connectedPeer.stats.getRecentErrorCount(now)
  Object.assign(state, {
    weight,
    timeouts,
    errors,
    servedAt,
    errorFreeCount: hasNewErrors ? 0 : state.errorFreeCount + 1
  })
  state.isFailing = isStuck || recentErrors >= MAX_RECENT_ERRORS / 2

  const getLastReason = (type: string): string => changes.findLast(change => change.type === type)?.reason ?? 'unknown'
  if (hasNewErrors && Math.round(recentErrors) >= MAX_RECENT_ERRORS)
    return { code: 'FAULTY', reason: `too many errors, most recently: ${getLastReason('error')}` }
  if (state.timeoutScore >= MAX_TIMEOUT_SCORE)
    return {
      code: 'SLOW',
      reason: `too many timeouts while other peers were responsive, most recently: ${getLastReason('timeout')}`
    }
  // An inbound peer may be syncing from this node over a slow connection. It is evicted only when its slot is needed.
  // So is one that was offered a link because it was behind.
  if (!isStuck || !isOutpaced || !connectedPeer.isOutbound || (isBehind && connectedPeer.isAdmittedByClaim))
    return undefined
  return {
    code: 'STUCK',
    reason: `claimed height stayed at ${connectedPeer.peer.head!.height} while the chain advanced`
  }
}

function getClaimedWeight({ peer }: ConnectedPeer): bigint {
  return peer.head?.weight ?? -1n
}
