/**
 * Finds a slot for a node on the strength of a claim: that it has a better head, or that it needs this node. A claim
 * may be false, so claims never take more than a part of the peer set, and mostly displace each other.
 */
import { findExceededLimit, findSlot, rejectAsFull } from './slots-and-eviction.js'
import type { ConnectedPeer } from '../connected-peers.js'
import type { AdmissionDecision, SlotLimits, SlotOccupancy, SlotRequest } from './slots-and-eviction.js'

// With two, a false claim that is being tried does not delay a true one.
const MAX_CLAIMED_OUTBOUND = 2

// The time that a claimed slot is safe for, in which its peer starts to deliver or to catch up.
const CLAIM_TENURE_MS = 20_000

// If slots are too few for every node, the nodes rotate through them. A peer that is still catching up has this long.
const CATCH_UP_TENURE_MS = 60_000

// Half of the peers are safe from claims. Surplus links of nodes that cannot be dialled are safe only up to this count.
const MIN_UNCLAIMED_PEERS = 8

/** A peer that delivered blocks within this time counts as a block source. */
const RECENT_PROGRESS_MS = 60_000

export interface SlotClaim {
  /** The node's head differs from the local one. */
  hasOtherHead: boolean
  /** The application added this peer, so it may displace any other. */
  isManual: boolean
}

export interface DisplacementContext extends SlotOccupancy {
  now: number
  localWeight: bigint
  /** The dialler has had time to fill the outbound slots, so a free one may be lent to an inbound peer. */
  canLendSlots: boolean
  isDiallable(peer: string): boolean
}

export function findSlotByClaim(
  request: SlotRequest,
  claim: SlotClaim,
  context: DisplacementContext,
  limits: SlotLimits
): AdmissionDecision {
  const { slotHolders } = context
  const { isOutbound } = request
  const ordinaryDecision = findSlot(request, context, limits)
  // An outbound peer that was selected for its claim must not displace a random one.
  const isAdmittedByClaim = !claim.isManual && slotHolders.length > 0
  if (ordinaryDecision.rejection === undefined && !(isOutbound && isAdmittedByClaim)) return ordinaryDecision

  const claimedOutboundPeers = slotHolders.filter(peer => peer.isOutbound && peer.isAdmittedByClaim)
  let candidates = findExceededLimit(request, slotHolders)?.peers
  if (isOutbound && isAdmittedByClaim && claimedOutboundPeers.length >= MAX_CLAIMED_OUTBOUND)
    candidates = claimedOutboundPeers.filter(peer => candidates?.includes(peer) ?? true)
  const canLendSlot = context.canLendSlots && limits.outboundPeers < limits.maxPeers
  if (candidates === undefined && slotHolders.length < limits.maxPeers && (isOutbound || canLendSlot))
    return { isAdmittedByClaim }

  candidates ??= slotHolders.filter(peer => isOutbound || !peer.isOutbound)
  const victim = selectLeastUseful(
    candidates.filter(peer => claim.isManual || isDisplaceable(peer, claim, context, limits)),
    isOutbound,
    context
  )
  if (victim === undefined)
    return ordinaryDecision.rejection === undefined
      ? rejectAsFull(`${MAX_CLAIMED_OUTBOUND} sampled outbound peers`)
      : ordinaryDecision
  const reason = claim.isManual
    ? 'evicted for a peer that the application added'
    : 'evicted for a node that has no peers or another head'
  return { isAdmittedByClaim, eviction: { peer: victim.id, goodbye: { code: 'EVICTED', reason } } }
}

/** Takes a lent slot back for an outbound peer. Returns undefined if none is lent. */
export function reclaimOutboundSlot(
  request: SlotRequest,
  context: DisplacementContext,
  limits: SlotLimits
): AdmissionDecision | undefined {
  const { slotHolders } = context
  if (countLentSlots(slotHolders, limits) === 0 || findExceededLimit(request, slotHolders) !== undefined)
    return undefined
  const victim = selectLeastUseful(
    slotHolders.filter(peer => !peer.isOutbound),
    false,
    context
  )!
  return {
    eviction: { peer: victim.id, goodbye: { code: 'EVICTED', reason: 'evicted from a slot for outbound peers' } }
  }
}

/** The inbound peers in slots that are reserved for outbound ones. */
export function countLentSlots(slotHolders: ConnectedPeer[], { maxPeers, outboundPeers }: SlotLimits): number {
  return Math.max(slotHolders.filter(peer => !peer.isOutbound).length - (maxPeers - outboundPeers), 0)
}

function isDisplaceable(
  peer: ConnectedPeer,
  { hasOtherHead }: SlotClaim,
  context: DisplacementContext,
  { outboundPeers }: SlotLimits
): boolean {
  const { slotHolders, now, localWeight } = context
  if (context.isFailing(peer)) return true
  if (isBlockSource(peer, now) && (peer.peer.head?.weight ?? 0n) > localWeight) return false
  const tenureMs = now - peer.joinedAt
  const minTenureMs = isCatchingUp(peer, localWeight) ? CATCH_UP_TENURE_MS : CLAIM_TENURE_MS
  if (isLastLink(peer) && !(hasOtherHead && tenureMs >= minTenureMs)) return false
  if (peer.isAdmittedByClaim) return tenureMs >= CLAIM_TENURE_MS

  const unclaimedPeers = slotHolders.filter(({ isAdmittedByClaim }) => !isAdmittedByClaim)
  if (peer.isOutbound && unclaimedPeers.filter(({ isOutbound }) => isOutbound).length <= Math.floor(outboundPeers / 2))
    return false
  const halfCount = Math.floor(slotHolders.length / 2)
  const isSurplusLink = !isLastLink(peer) && !context.isDiallable(peer.id)
  return unclaimedPeers.length > (isSurplusLink ? Math.min(halfCount, MIN_UNCLAIMED_PEERS) : halfCount)
}

function selectLeastUseful(
  candidates: ConnectedPeer[],
  isOutbound: boolean,
  { now, localWeight, isFailing, isDiallable }: DisplacementContext
): ConnectedPeer | undefined {
  // Compared in order, and the highest is displaced.
  const getRanks = (peer: ConnectedPeer): number[] =>
    [
      isFailing(peer),
      !isLastLink(peer),
      // Keeps the numbers of inbound and outbound slots in the network.
      peer.isOutbound === isOutbound,
      peer.isAdmittedByClaim,
      // A node that cannot be dialled is less likely to be the link between two parts of the network.
      !isDiallable(peer.id),
      !isBlockSource(peer, now),
      !isCatchingUp(peer, localWeight),
      peer.session.peerCount ?? 0,
      isLastLink(peer) ? -peer.joinedAt : peer.joinedAt
    ].map(Number)
  const rankedCandidates = candidates.map(peer => ({ peer, ranks: getRanks(peer) }))
  const compareRanks = (a: number[], b: number[]): number =>
    b.map((rank, index) => rank - a[index]!).find(difference => difference !== 0) ?? 0
  return rankedCandidates.sort((a, b) => compareRanks(a.ranks, b.ranks))[0]?.peer
}

export function isBlockSource({ stats }: Pick<ConnectedPeer, 'stats'>, now: number): boolean {
  return now - (stats.progressAt ?? -Infinity) <= RECENT_PROGRESS_MS
}

function isCatchingUp({ peer }: ConnectedPeer, localWeight: bigint): boolean {
  return peer.head !== undefined && peer.head.weight < localWeight
}

/** Release 0.1.0 sends no peer count, and cannot claim another slot. */
function isLastLink({ session }: ConnectedPeer): boolean {
  return (session.peerCount ?? 1) <= 1
}
