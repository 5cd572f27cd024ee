/** Allocates peer slots, and selects the inbound peer to evict when none is free. */
import type { AddressOrigin } from '../address-origin.js'
import type { ConnectedPeer } from '../connected-peers.js'
import type { Goodbye } from '../status/messages.js'

/** An attacker needs addresses in four subnets to occupy the default 8 outbound slots. */
export const MAX_OUTBOUND_PER_SUBNET = 2

// Allows a few nodes behind one NAT, and a few such sites at one provider: under a fifth of the default `maxPeers`.
const MAX_INBOUND_PER_ADDRESS = 4
const MAX_INBOUND_PER_SUBNET = 8

const OUTBOUND_LIMITS = [
  { key: 'subnet', maxCount: MAX_OUTBOUND_PER_SUBNET, unit: 'outbound peers per subnet' }
] as const
const INBOUND_LIMITS = [
  { key: 'address', maxCount: MAX_INBOUND_PER_ADDRESS, unit: 'inbound peers per IP address' },
  { key: 'subnet', maxCount: MAX_INBOUND_PER_SUBNET, unit: 'inbound peers per subnet' }
] as const

export interface SlotRequest {
  origin: AddressOrigin
  isOutbound: boolean
  /** Exempt from the limits per address and per subnet. */
  isExempt: boolean
}

export interface SlotLimits {
  maxPeers: number
  outboundPeers: number
}

export interface SlotOccupancy {
  /** The peers that occupy a slot. */
  slotHolders: ConnectedPeer[]
  /** Whether the peer's head is stuck, or it has many recent errors. */
  isFailing(connectedPeer: ConnectedPeer): boolean
}

/** Without `rejection`, the peer is admitted. Both sides log a reason, so its text must suit either. */
export interface AdmissionDecision {
  rejection?: Goodbye
  eviction?: { peer: string; goodbye: Goodbye }
  isAdmittedByClaim?: boolean
}

export function rejectAsFull(limit: string): AdmissionDecision {
  return { rejection: { code: 'FULL', reason: `no free slot: the limit is ${limit}` } }
}

/** The limit per address or subnet that `request` would exceed, with the peers that count towards it. */
export function findExceededLimit(
  { origin, isOutbound, isExempt }: SlotRequest,
  slotHolders: ConnectedPeer[]
): { description: string; peers: ConnectedPeer[] } | undefined {
  if (isExempt) return undefined
  for (const { key, maxCount, unit } of isOutbound ? OUTBOUND_LIMITS : INBOUND_LIMITS) {
    if (origin[key] === undefined) continue
    const peers = slotHolders.filter(peer => peer.isOutbound === isOutbound && peer.origin[key] === origin[key])
    if (peers.length >= maxCount) return { description: `${maxCount} ${unit}`, peers }
  }
  return undefined
}

export function findSlot(
  request: SlotRequest,
  occupancy: SlotOccupancy,
  { maxPeers, outboundPeers }: SlotLimits
): AdmissionDecision {
  const { origin, isOutbound } = request
  const exceededLimit = findExceededLimit(request, occupancy.slotHolders)
  if (exceededLimit !== undefined) return rejectAsFull(exceededLimit.description)
  if (isOutbound) return occupancy.slotHolders.length < maxPeers ? {} : rejectAsFull(`${maxPeers} peers`)
  const inboundPeers = occupancy.slotHolders.filter(connectedPeer => !connectedPeer.isOutbound)
  if (occupancy.slotHolders.length < maxPeers && inboundPeers.length < maxPeers - outboundPeers) return {}
  const eviction = chooseEviction(origin, inboundPeers, occupancy)
  if (eviction !== undefined) return { eviction }
  return rejectAsFull(
    occupancy.slotHolders.length < maxPeers ? `${maxPeers - outboundPeers} inbound peers` : `${maxPeers} peers`
  )
}

/**
 * Evicts only a failing peer, or to improve subnet diversity. Otherwise the nodes of a full network would evict each
 * other indefinitely.
 */
function chooseEviction(
  origin: AddressOrigin,
  inboundPeers: ConnectedPeer[],
  { isFailing }: SlotOccupancy
): AdmissionDecision['eviction'] {
  const createEviction = ({ id }: ConnectedPeer, reason: string): AdmissionDecision['eviction'] => ({
    peer: id,
    goodbye: { code: 'EVICTED', reason: `evicted for a new inbound peer: ${reason}` }
  })
  // Protects the peers that most recently delivered new blocks, which is hard to fake. At most half are protected, so
  // that no group can occupy every slot.
  const protectedPeers = inboundPeers
    .filter(({ stats }) => stats.progressAt !== undefined)
    .sort((a, b) => b.stats.progressAt! - a.stats.progressAt!)
    .slice(0, Math.ceil(inboundPeers.length / 2))
  const candidates = inboundPeers
    .filter(connectedPeer => !protectedPeers.includes(connectedPeer))
    .sort((a, b) => b.joinedAt - a.joinedAt)

  const failingPeer = candidates.find(isFailing)
  if (failingPeer !== undefined) return createEviction(failingPeer, 'stuck head or too many recent errors')
  const countInSubnet = (connectedPeer: ConnectedPeer): number => countBySubnet(inboundPeers, connectedPeer.origin)
  const [largestSubnetPeer] = candidates.sort((a, b) => countInSubnet(b) - countInSubnet(a))
  if (largestSubnetPeer === undefined || countInSubnet(largestSubnetPeer) <= countBySubnet(inboundPeers, origin) + 1)
    return undefined
  return createEviction(largestSubnetPeer, `${countInSubnet(largestSubnetPeer)} inbound peers share one subnet`)
}

function countBySubnet(connectedPeers: ConnectedPeer[], { subnet }: AddressOrigin): number {
  return subnet === undefined ? 0 : connectedPeers.filter(({ origin }) => origin.subnet === subnet).length
}
