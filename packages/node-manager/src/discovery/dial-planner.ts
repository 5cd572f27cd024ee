import { getBackoffMs } from '@chainmesh/core/internal'
import { MAX_OUTBOUND_PER_SUBNET } from '../admission/slots-and-eviction.js'
import { sampleAcrossBuckets } from '../bucketed-peer-table.js'
import type { AddressOrigin } from '../address-origin.js'
import type { SessionOutcome } from '../status/status-session.js'
import type { AddressBook } from './address-book.js'
import type { AddressBookEntry, DialTarget } from './address-entry.js'
import type { Random } from '@chainmesh/core'

// Short, because nodes that start together often dial one that is not listening yet.
const INITIAL_BACKOFF_MS = 200

// Bounds the time to reconnect after an outage of any length.
const MAX_BACKOFF_MS = 60_000

// A failure at a previously reachable address is probably an outage, so the cap is lower: with one dial timeout,
// reconnecting still takes under 30 s. After 100 failures, about half an hour, the normal cap applies.
const OUTAGE_BACKOFF_MS = 20_000
const MAX_OUTAGE_FAILURES = 100

// Trusted peers, such as validators, are few and needed, so they reconnect within one dial timeout and this delay. The
// failure count covers a partition of half an hour.
const TRUSTED_BACKOFF_MS = 1000
const MAX_TRUSTED_FAILURES = 300

// A shorter connection counts as a failed dial, so that the back-off also applies to a flapping peer.
const STABLE_CONNECTION_MS = 30_000

// Nearly a minute of retries. Entries in the `met` and `proven` tiers are never deleted for failures.
const MAX_UNVERIFIED_FAILURES = 9

// For a host on another network or without the status protocol, which rarely changes.
const INCOMPATIBLE_BACKOFF_MS = 60 * 60 * 1000

// A node with enough peers still redials a lost bootstrap node, so that a restarted one learns the network again.
const BOOTSTRAP_REDIAL_MS = 5 * 60 * 1000

// For this time, a replaced peer is dialled only if there is no other candidate.
const REPLACED_DEPRIORITIZED_MS = 10 * 60 * 1000

/** The cause of a failed dial or of a closed connection. */
export type DialFailure =
  | { type: 'unreachable' }
  | { type: 'incompatible' }
  | { type: 'replaced' }
  | { type: 'ended'; durationMs: number }

export function toDialFailure({ code, by }: SessionOutcome, isTrusted: boolean, durationMs: number): DialFailure {
  if (code === 'OTHER_NETWORK' || code === 'UNSUPPORTED_PROTOCOL') return { type: 'incompatible' }
  // Either side's fork id may change as it syncs or upgrades, so this gets the shorter back-off of a replaced peer.
  if (code === 'WRONG_FORK' || (code === 'DROPPED' && by === 'them')) return { type: 'replaced' }
  return by === 'us' && !isTrusted && ['STUCK', 'SLOW', 'FAULTY'].includes(code)
    ? { type: 'replaced' }
    : { type: 'ended', durationMs }
}

/** The current peers, excluding trusted peers, which occupy no slot. */
export interface ConnectivityState {
  peerCount: number
  outboundOrigins: AddressOrigin[]
  /** The outbound peers that were selected for their claims, and so fill no outbound slot. */
  claimedOutboundCount?: number
  /** The inbound peers in outbound slots, which an outbound peer displaces. */
  lentSlotCount?: number
  /** When the peer's ban expires, or `Infinity` while it is connected, in a handshake or not allowed. */
  getDiallableAt(peer: string, origins: AddressOrigin[]): number
}

export type ConfiguredAddress = Pick<DialTarget, 'peer' | 'addresses'>

export interface DialPlannerInit {
  addressBook: AddressBook
  localPeerId?: string
  bootstrap: ConfiguredAddress[]
  trusted: ConfiguredAddress[]
  minPeers: number
  maxPeers: number
  outboundPeers: number
  random: Random
}

export function createTarget(address: ConfiguredAddress): DialTarget {
  return { ...address, local: true, failureCount: 0, dueAt: 0 }
}

/** Selects the addresses to dial, and schedules retries. */
export class DialPlanner {
  readonly #init: DialPlannerInit
  #bootstrapTargets: DialTarget[]
  readonly #trustedTargets: DialTarget[]
  /** For each bootstrap name that stands for several hosts, their targets, which are in `#bootstrapTargets` too. */
  readonly #seedHosts = new Map<DialTarget, DialTarget[]>()
  readonly #reachedTargets = new WeakSet<DialTarget>()
  readonly #pendingDials = new Set<DialTarget>()
  /**
   * The pending dials that reserve a slot. Configured addresses reserve none, so unreachable ones cannot block other
   * dials.
   */
  readonly #pendingSlotDials = new Map<DialTarget, AddressBookEntry>()

  constructor(init: DialPlannerInit) {
    // The nodes of a network often share one list, which may include this node.
    const isRemote = ({ peer }: ConfiguredAddress): boolean => peer === undefined || peer !== init.localPeerId
    this.#init = { ...init, trusted: init.trusted.filter(isRemote) }
    this.#bootstrapTargets = init.bootstrap.filter(isRemote).map(createTarget)
    this.#trustedTargets = this.#init.trusted.filter(({ addresses }) => addresses.length > 0).map(createTarget)
  }

  /** Whether `target` is a bootstrap address or a trusted peer. */
  isConfigured(target: DialTarget): boolean {
    return this.#bootstrapTargets.includes(target) || this.#trustedTargets.includes(target)
  }

  /** The id of each bootstrap address and trusted peer, where it is known. */
  getConfiguredPeerIds(): Array<string | undefined> {
    return [...this.#bootstrapTargets, ...this.#init.trusted].map(({ peer }) => peer)
  }

  /** Whether a first dial of some address is in progress or due. */
  hasUntriedTargets(connectivity: ConnectivityState, now: number): boolean {
    if (this.#pendingDials.values().some(({ failureCount }) => failureCount === 0)) return true
    return (
      this.countOpenSlots(connectivity) > 0 &&
      this.#init.addressBook.listDialTargets().some(entry => {
        return (
          entry.failureCount === 0 &&
          connectivity.getDiallableAt(entry.peer, entry.origins) <= now &&
          !this.#exceedsSubnetLimit(entry, connectivity)
        )
      })
    )
  }

  /** Undefined if no dial of `peer` is pending. */
  getDialPurpose(peer: string): 'configured' | 'slot' | undefined {
    const target = [...this.#pendingDials].find(pendingDial => pendingDial.peer === peer)
    return target && (this.#pendingSlotDials.has(target) ? 'slot' : 'configured')
  }

  /** Inbound peers never count towards `outboundPeers`. Otherwise the first nodes to connect could eclipse this one. */
  countOpenSlots({
    peerCount,
    outboundOrigins,
    claimedOutboundCount = 0,
    lentSlotCount = 0
  }: ConnectivityState): number {
    const { minPeers, maxPeers, outboundPeers } = this.#init
    const openOutboundCount = outboundPeers - outboundOrigins.length + claimedOutboundCount
    return Math.min(Math.max(minPeers - peerCount, openOutboundCount), maxPeers - peerCount + lentSlotCount)
  }

  /** The targets that a probe may dial. Below `maxPeers`, `planDials` dials the bootstrap addresses itself. */
  listProbeTargets(
    connectivity: ConnectivityState,
    now: number
  ): { entries: AddressBookEntry[]; bootstrapTargets: DialTarget[] } {
    const isFull = connectivity.peerCount >= this.#init.maxPeers
    return {
      entries: this.#init.addressBook
        .listDialTargets()
        .filter(entry => entry.deprioritizedUntil <= now && this.#isIdle(entry, entry.origins, connectivity, now)),
      bootstrapTargets: this.#bootstrapTargets.filter(
        target => isFull && !this.#seedHosts.has(target) && this.#isIdle(target, [], connectivity, now)
      )
    }
  }

  /** Ignores the back-off. Returns undefined if `peer` has no address, or is connected, blocked or being dialled. */
  findIdleTarget(peer: string, connectivity: ConnectivityState, now: number): DialTarget | undefined {
    const entry = this.#init.addressBook.get(peer)
    const target =
      this.#bootstrapTargets.find(other => other.peer === peer) ?? (entry?.origins.length ? entry : undefined)
    return target && this.#isIdle(target, entry?.origins ?? [], connectivity, now) ? target : undefined
  }

  /** Whether `target` is a `bootstrap` entry, as opposed to one of the hosts that an entry resolved to. */
  isSeed(target: DialTarget): boolean {
    return this.#bootstrapTargets.includes(target) && !this.#seedHosts.values().some(hosts => hosts.includes(target))
  }

  /** Sets the hosts of a bootstrap name. The name is resolved again on the schedule of a lost bootstrap node. */
  setSeedHosts(seed: DialTarget, hosts: ConfiguredAddress[], now: number): void {
    const previousTargets = this.#seedHosts.get(seed) ?? []
    const targets = hosts
      .filter(({ peer }) => peer === undefined || peer !== this.#init.localPeerId)
      .map(
        host =>
          previousTargets.find(({ addresses }) => addresses.join() === host.addresses.join()) ?? createTarget(host)
      )
    this.#bootstrapTargets = [...this.#bootstrapTargets.filter(target => !previousTargets.includes(target)), ...targets]
    this.#seedHosts.set(seed, targets)
    this.#reachedTargets.add(seed)
    Object.assign(seed, { peer: undefined, failureCount: 0, dueAt: now + MAX_BACKOFF_MS })
  }

  hasSeedHosts(seed: DialTarget): boolean {
    return this.#seedHosts.has(seed)
  }

  /** Ends the back-off of `peer`, because its cause has ended. */
  resetBackoff(peer: string): void {
    const entry = this.#init.addressBook.get(peer)
    if (entry !== undefined) entry.deprioritizedUntil = 0
    for (const target of [entry, ...this.#bootstrapTargets, ...this.#trustedTargets])
      if (target?.peer === peer) target.failureCount = target.dueAt = 0
  }

  /** Returns the dials to start now, and the time of the next due one. Call `onDialFinished` for each dial. */
  planDials(connectivity: ConnectivityState, now: number): { dials: DialTarget[]; nextAt: number } {
    const dials: DialTarget[] = []
    let nextAt = Infinity
    const isDue = (target: DialTarget, backedOffUntil: number, origins: AddressOrigin[] = []): boolean => {
      if (this.#isDialling(target)) return false
      const dueAt = Math.max(
        backedOffUntil,
        target.peer === undefined ? 0 : connectivity.getDiallableAt(target.peer, origins)
      )
      if (dueAt > now) nextAt = Math.min(nextAt, dueAt)
      return dueAt <= now
    }
    const startDial = (target: DialTarget): void => {
      this.#pendingDials.add(target)
      dials.push(target)
    }

    for (const target of this.#trustedTargets) if (isDue(target, target.dueAt)) startDial(target)
    const openSlotCount = this.countOpenSlots(connectivity)
    if (connectivity.peerCount >= this.#init.maxPeers && openSlotCount <= 0) return { dials, nextAt }
    const hasEnoughPeers = openSlotCount <= 0 && connectivity.peerCount > 0
    for (const target of this.#bootstrapTargets) {
      if (isDue(target, target.dueAt + (hasEnoughPeers && this.#reachedTargets.has(target) ? BOOTSTRAP_REDIAL_MS : 0)))
        startDial(target)
    }

    if (this.#pendingSlotDials.size >= openSlotCount) return { dials, nextAt }
    const dueEntries = this.#init.addressBook
      .listDialTargets()
      .filter(entry => isDue(entry, entry.dueAt, entry.origins))
    for (const entry of this.#orderCandidates(dueEntries, connectivity.peerCount === 0 ? Infinity : now)) {
      if (this.#exceedsSubnetLimit(entry, connectivity)) continue
      startDial(entry)
      if (this.#pendingSlotDials.set(entry, entry).size >= openSlotCount) break
    }
    return { dials, nextAt }
  }

  /** Call when the connection is open, before the handshake. */
  onDialConnected(target: DialTarget, peer: string): void {
    target.peer = peer
    if (this.isConfigured(target)) this.#reachedTargets.add(target)
  }

  /** Removes a bootstrap address without a peer id that resolved to this node, as when all nodes share one list. */
  removeSelfAddress(target: DialTarget): void {
    this.#bootstrapTargets = this.#bootstrapTargets.filter(bootstrapTarget => bootstrapTarget !== target)
  }

  onDialFinished(target: DialTarget): void {
    this.#pendingDials.delete(target)
    this.#pendingSlotDials.delete(target)
  }

  onDialFailed(target: DialTarget, now: number): void {
    this.#applyBackoff(target, { type: 'unreachable' }, now)
  }

  /** Call when a handshake fails or a connection ends, in either direction. */
  onPeerLost(peer: string, failure: DialFailure, now: number): void {
    const targets = [this.#init.addressBook.get(peer), ...this.#bootstrapTargets, ...this.#trustedTargets]
    for (const target of targets) if (target?.peer === peer) this.#applyBackoff(target, failure, now)
  }

  /**
   * Samples uniformly from four categories (proven or not, with or without failures), so that a large one cannot starve
   * the others.
   */
  *#orderCandidates(dueEntries: AddressBookEntry[], now: number): Generator<AddressBookEntry> {
    const { random } = this.#init
    const preferredEntries = dueEntries.filter(({ deprioritizedUntil }) => deprioritizedUntil <= now)
    const getCategory = ({ tier, failureCount }: AddressBookEntry): number =>
      (tier === 'proven' ? 0 : 2) + (failureCount === 0 ? 0 : 1)
    const categories = [0, 1, 2, 3].map(category =>
      sampleAcrossBuckets(
        preferredEntries.filter(entry => getCategory(entry) === category),
        random
      )
    )
    while (categories.length > 0) {
      const index = Math.floor(random() * categories.length)
      const entry = categories[index]!.next().value
      if (entry === undefined) categories.splice(index, 1)
      else yield entry
    }
    yield* sampleAcrossBuckets(
      dueEntries.filter(({ deprioritizedUntil }) => deprioritizedUntil > now),
      random
    )
  }

  #exceedsSubnetLimit({ origins }: AddressBookEntry, { outboundOrigins }: ConnectivityState): boolean {
    const occupiedOrigins = [
      ...outboundOrigins.map(origin => [origin]),
      ...Array.from(this.#pendingSlotDials.values(), entry => entry.origins)
    ]
    return origins.some(
      ({ subnet }) =>
        subnet !== undefined &&
        occupiedOrigins.filter(slotOrigins => slotOrigins.some(slotOrigin => slotOrigin.subnet === subnet)).length >=
          MAX_OUTBOUND_PER_SUBNET
    )
  }

  #applyBackoff(target: DialTarget, failure: DialFailure, now: number): void {
    const { addressBook, random } = this.#init
    const entry =
      target.peer !== undefined && addressBook.get(target.peer) === target ? addressBook.get(target.peer) : undefined
    if (failure.type === 'ended' && failure.durationMs >= STABLE_CONNECTION_MS) target.failureCount = 0
    const wasReached = entry?.tier === 'proven' || this.#reachedTargets.has(target)
    const isOutage = failure.type === 'unreachable' && wasReached && target.failureCount < MAX_OUTAGE_FAILURES
    let policy = { initialMs: INITIAL_BACKOFF_MS, maxMs: isOutage ? OUTAGE_BACKOFF_MS : MAX_BACKOFF_MS }
    const isLost = failure.type === 'unreachable' || failure.type === 'ended'
    if (isLost && target.failureCount < MAX_TRUSTED_FAILURES && this.#trustedTargets.includes(target))
      policy.maxMs = TRUSTED_BACKOFF_MS
    if (failure.type === 'replaced' || failure.type === 'incompatible') {
      // A configured or previously reachable address is retried within `MAX_BACKOFF_MS`.
      const delayMs =
        failure.type === 'incompatible' && entry !== undefined && entry.tier !== 'proven'
          ? INCOMPATIBLE_BACKOFF_MS
          : MAX_BACKOFF_MS
      policy = { initialMs: delayMs, maxMs: delayMs }
      if (entry !== undefined)
        entry.deprioritizedUntil =
          now + (failure.type === 'incompatible' ? INCOMPATIBLE_BACKOFF_MS : REPLACED_DEPRIORITIZED_MS)
    }
    target.dueAt = now + getBackoffMs({ ...policy, random }, ++target.failureCount)

    if (entry === undefined || failure.type === 'ended' || failure.type === 'replaced') return
    addressBook.markUnreachable(entry.peer)
    if (failure.type === 'unreachable' && target.failureCount >= MAX_UNVERIFIED_FAILURES)
      addressBook.deleteUnverified(entry.peer)
  }

  #isIdle(target: DialTarget, origins: AddressOrigin[], connectivity: ConnectivityState, now: number): boolean {
    return (
      !this.#isDialling(target) &&
      (target.peer === undefined || connectivity.getDiallableAt(target.peer, origins) <= now)
    )
  }

  #isDialling(target: DialTarget): boolean {
    for (const pendingDial of this.#pendingDials) {
      if (pendingDial === target || (pendingDial.peer !== undefined && pendingDial.peer === target.peer)) return true
    }
    return false
  }
}
