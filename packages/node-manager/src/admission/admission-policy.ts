import { toHex } from '@chainmesh/core'
import { getBucketKey } from '../address-origin.js'
import { BucketedPeerTable } from '../bucketed-peer-table.js'
import { BanEvidenceStore } from './ban-evidence.js'
import { BanList } from './ban-list.js'
import { findSlotByClaim, reclaimOutboundSlot } from './displacement.js'
import { isFullPeer, isOtherNetwork } from './network-checks.js'
import { findSlot, rejectAsFull } from './slots-and-eviction.js'
import type { AddressOrigin } from '../address-origin.js'
import type { NodeManagerSettings } from '../settings.js'
import type { BucketedPeer } from '../bucketed-peer-table.js'
import type { Goodbye } from '../status/messages.js'
import type { EvidenceItem } from './ban-evidence.js'
import type { Ban } from './ban-list.js'
import type { DisplacementContext, SlotClaim } from './displacement.js'
import type { AdmissionDecision } from './slots-and-eviction.js'
import type { BanEvidence } from '@chainmesh/core'

// Any node can claim to be a bootstrap node, which takes no peer slot, so their number has a separate limit.
const MAX_BOOTSTRAP_NODES = 8

// Far above `maxPeers`. Becoming proven takes valid blocks or minutes of uptime, so entries cannot be created in bulk.
const MAX_PROVEN_PEERS = 4096

// Long enough for both sides to fill the slot with another peer. A longer exclusion is a ban.
const DROP_DURATION_MS = 5 * 60 * 1000

export interface AdmissionRequest {
  peer: string
  origin: AddressOrigin
  network: Uint8Array | undefined
  isOutbound: boolean
  /** The dial planner's reason for the dial. Undefined for an outbound connection that the application opened. */
  purpose: 'configured' | 'slot' | undefined
  /** False for a probe, and for a peer that is already connected, as after simultaneous dials or its restart. */
  needsSlot: boolean
  /** If set, the node may displace a peer. */
  claim: SlotClaim | undefined
  /** Called only for an allowed peer of the local network that is not banned, before any slot is allocated. */
  validateForkId(): Goodbye | undefined
}

export function createBanGoodbye({ reason, until }: Ban, now: number, reasonPrefix: string = ''): Goodbye {
  return { code: 'BANNED', reason: `${reasonPrefix}banned for ${Math.ceil((until - now) / 1000)} s: ${reason}` }
}

/**
 * Decides which peers are admitted, from the configured lists, the bans and the proven peers. Every `now` is a wall
 * time.
 */
export class AdmissionPolicy {
  readonly bans: BanList = new BanList()
  readonly provenPeers: BucketedPeerTable<BucketedPeer> = new BucketedPeerTable(MAX_PROVEN_PEERS)
  readonly evidence: BanEvidenceStore = new BanEvidenceStore()
  /** The peers that the application dropped. These entries are not stored. */
  readonly #droppedPeers = new BanList()
  readonly #settings: NodeManagerSettings
  readonly #trustedPeerIds: Set<string | undefined>
  readonly #onChange: () => void

  constructor(settings: NodeManagerSettings, onChange: () => void) {
    this.#settings = settings
    this.#trustedPeerIds = new Set(settings.trusted.map(({ peer }) => peer))
    this.#onChange = onChange
  }

  isTrusted(peer: string): boolean {
    return this.#trustedPeerIds.has(peer)
  }

  isProven(peer: string): boolean {
    return this.provenPeers.get(peer) !== undefined
  }

  isAddressHidden(peer: string, now: number): boolean {
    return this.#settings.privatePeers.has(peer) || !this.#isAllowed(peer) || this.bans.get(peer, now) !== undefined
  }

  /**
   * Ignores a peer that was never admitted, which has no `origin`, and a banned one, whose blocks may still be
   * importing.
   */
  markProven(peer: string, origin: AddressOrigin | undefined, now: number): void {
    if (origin === undefined || this.bans.get(peer, now) !== undefined) return
    const isNew = !this.isProven(peer)
    this.provenPeers.put({ peer, group: getBucketKey(peer, origin) })
    if (isNew) this.#onChange()
  }

  banPeer(
    peer: string,
    origin: AddressOrigin | undefined,
    reason: string,
    durationMs: number,
    now: number,
    evidence?: BanEvidence
  ): Ban {
    // Evidence that turns out to be valid lifts the ban, so it must be the ban's only cause.
    if (evidence === undefined) this.evidence.delete(peer)
    else if (this.bans.get(peer, now) === undefined) this.evidence.add(peer, evidence)
    const ban = this.bans.add(peer, reason, durationMs, now, origin?.address)
    this.provenPeers.delete(peer)
    this.#onChange()
    return ban
  }

  /** Returns false if `peer` was neither banned nor dropped. */
  unbanPeer(peer: string, now: number): boolean {
    const wasBanned = this.bans.get(peer, now) !== undefined
    const wasDropped = this.#droppedPeers.get(peer, now) !== undefined
    this.bans.delete(peer)
    this.evidence.delete(peer)
    this.cancelDrop(peer)
    if (wasBanned) this.#onChange()
    return wasBanned || wasDropped
  }

  listEvidence(now: number): readonly EvidenceItem[] {
    return this.evidence.retainPeers(peer => this.bans.get(peer, now) !== undefined)
  }

  /** Neither dials nor admits `peer` for `DROP_DURATION_MS`. */
  dropPeer(peer: string, reason: string, now: number): Goodbye {
    return { code: 'DROPPED', reason: this.#droppedPeers.add(peer, reason, DROP_DURATION_MS, now).reason }
  }

  cancelDrop(peer: string): void {
    this.#droppedPeers.delete(peer)
  }

  /** The time until which the allowlist, a drop or a ban blocks `peer` at any of `origins`: 0 if it is not blocked. */
  getBlockedUntil(peer: string, origins: AddressOrigin[], now: number): number {
    if (!this.#isAllowed(peer)) return Infinity
    const addressBans = this.#isKnownGood(peer)
      ? []
      : origins.map(({ address }) => this.bans.getByAddress(address, now))
    return Math.max(
      ...[this.bans.get(peer, now), this.#droppedPeers.get(peer, now), ...addressBans].map(ban => ban?.until ?? 0)
    )
  }

  decideAdmission(
    request: AdmissionRequest,
    occupancy: DisplacementContext & { bootstrapNodeCount: number },
    now: number
  ): AdmissionDecision {
    const { peer, origin, network, isOutbound, purpose } = request
    const localNetwork = this.#settings.network
    if (!this.#isAllowed(peer))
      return { rejection: { code: 'NOT_ALLOWED', reason: `peer ${peer} is not on the allowlist` } }
    const ban = this.bans.get(peer, now)
    if (ban !== undefined) return { rejection: createBanGoodbye(ban, now) }
    const drop = this.#droppedPeers.get(peer, now)
    if (drop !== undefined) return { rejection: { code: 'DROPPED', reason: drop.reason } }
    if (isOtherNetwork(localNetwork, network)) {
      return {
        rejection: {
          code: 'OTHER_NETWORK',
          reason: `network mismatch: expected ${toHex(localNetwork!)}, got ${toHex(network!)}`
        }
      }
    }
    const forkRejection = request.validateForkId()
    if (forkRejection !== undefined) return { rejection: forkRejection }
    if (!request.needsSlot || this.isTrusted(peer)) return {}

    // The outbound subnet limit applies to proven peers too, so that automatic dials stay spread over subnets.
    const isExempt = isOutbound ? purpose !== 'slot' : this.isProven(peer)
    const addressBan = isExempt || this.isProven(peer) ? undefined : this.bans.getByAddress(origin.address, now)
    if (addressBan !== undefined)
      return { rejection: createBanGoodbye(addressBan, now, `address ${addressBan.address} is `) }
    if (isFullPeer(localNetwork, network)) {
      const slotRequest = { origin, isOutbound, isExempt }
      if (request.claim !== undefined) return findSlotByClaim(slotRequest, request.claim, occupancy, this.#settings)
      const decision = findSlot(slotRequest, occupancy, this.#settings)
      if (decision.rejection === undefined || !isOutbound) return decision
      return reclaimOutboundSlot(slotRequest, occupancy, this.#settings) ?? decision
    }
    return purpose === 'configured' || occupancy.bootstrapNodeCount < MAX_BOOTSTRAP_NODES
      ? {}
      : rejectAsFull(`${MAX_BOOTSTRAP_NODES} bootstrap nodes`)
  }

  #isAllowed(peer: string): boolean {
    return this.#settings.allowedPeers?.has(peer) !== false || this.isTrusted(peer)
  }

  #isKnownGood(peer: string): boolean {
    return this.isTrusted(peer) || this.isProven(peer)
  }
}
