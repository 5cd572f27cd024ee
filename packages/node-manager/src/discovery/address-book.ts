import { multiaddr } from '@multiformats/multiaddr'
import { getBucketKey, getOrigin } from '../address-origin.js'
import { BucketedPeerTable } from '../bucketed-peer-table.js'
import { isVerifiablyPublic } from './dns.js'
import { MAX_RECORDS } from './peer-records.js'
import { selectReferrals } from './referral-selection.js'
import { getTransportName } from './transports.js'
import type { AddressOrigin } from '../address-origin.js'
import type { AddressBookEntry, AddressTier, StoredAddress } from './address-entry.js'
import type { Referrals, SignedPeerRecord } from './peer-records.js'
import type { AddressRequester } from './referral-selection.js'
import type { TransportName } from './transports.js'
import type { Random } from '@chainmesh/core'

// Enough for years of outbound peers. The subnet limit is low because few outbound connections share a subnet.
const MAX_PROVEN_ADDRESSES = 4096
const MAX_PROVEN_PER_SUBNET = 32

// Limits how many nodes one bootstrap node can serve: a few megabytes of typical records.
const MAX_MET = 16_384
const MAX_MET_PER_SUBNET = 64

// Far above `maxPeers`, and still fast to scan. One source can fill two full responses.
const MAX_UNVERIFIED = 1024
const MAX_UNVERIFIED_PER_SOURCE = 2 * MAX_RECORDS

// A sequence number is its signer's wall time. One that is further ahead than this came from a wrong clock.
const MAX_SEQUENCE_LEAD_MS = 10 * 60 * 1000

/** The node that supplied an address. */
export interface AddressSource {
  peer: string
  origin: AddressOrigin
}

/** The known nodes, in three tiers with separate capacities. Every `now` is a wall time, because `seenAt` is stored. */
export class AddressBook {
  readonly #onChange: () => void
  readonly #getExcludedTransports: () => readonly TransportName[]
  readonly #tiers: Record<AddressTier, BucketedPeerTable<AddressBookEntry>> = {
    proven: new BucketedPeerTable(MAX_PROVEN_ADDRESSES, MAX_PROVEN_PER_SUBNET),
    met: new BucketedPeerTable(MAX_MET, MAX_MET_PER_SUBNET),
    hearsay: new BucketedPeerTable(MAX_UNVERIFIED, MAX_UNVERIFIED_PER_SOURCE)
  }

  constructor(onChange: () => void = () => {}, getExcludedTransports: () => readonly TransportName[] = () => []) {
    this.#onChange = onChange
    this.#getExcludedTransports = getExcludedTransports
  }

  get(peer: string): AddressBookEntry | undefined {
    const { proven, met, hearsay } = this.#tiers
    return proven.get(peer) ?? met.get(peer) ?? hearsay.get(peer)
  }

  /** The entries that have an address that this host can dial. */
  listDialTargets(): AddressBookEntry[] {
    return Object.values(this.#tiers)
      .flatMap(table => table.list())
      .filter(({ origins }) => origins.length > 0)
  }

  restore(storedAddress: StoredAddress): void {
    if (this.get(storedAddress.peer) !== undefined) return
    const entry = { ...createEntry(storedAddress.peer), ...storedAddress }
    this.#updateOrigins(entry)
    this.#tiers[entry.tier].put(entry)
  }

  /**
   * A stored record also counts as new if it now comes from a local source, which makes its private addresses usable.
   */
  isNewRecord({ peer, sequence }: SignedPeerRecord, isLocal: boolean, now: number = Infinity): boolean {
    const existingEntry = this.get(peer)
    const isFutureDated = (value: bigint): boolean => value > now + MAX_SEQUENCE_LEAD_MS
    // Either the signer's clock was wrong or the local one is, so the order is unknown. Keep the one that works.
    if (existingEntry?.record !== undefined && isFutureDated(sequence) !== isFutureDated(existingEntry.record.sequence))
      return !existingEntry.isReachable
    return (
      existingEntry?.record === undefined ||
      sequence > existingEntry.record.sequence ||
      (sequence === existingEntry.record.sequence && isLocal && !existingEntry.local)
    )
  }

  /** Unsigned addresses from the host's peer store. They never replace signed ones. */
  addUnsignedAddresses(peer: string, addresses: string[], origin: AddressOrigin): void {
    if (this.get(peer)?.record === undefined)
      this.#addUnverified(peer, addresses, undefined, { peer, origin }, origin.isLocal)
  }

  /**
   * Adds a record that `source` relayed. `isLocal` is true if the source is local, and reports that the signer is too.
   */
  addRelayedRecord(record: SignedPeerRecord, source: AddressSource, isLocal: boolean, now?: number): void {
    if (this.isNewRecord(record, isLocal, now))
      this.#addUnverified(record.peer, record.addresses, record, source, isLocal)
  }

  /**
   * Adds a record received from its signer. It replaces one with a higher `sequence` too, as the signer's clock may
   * have been set back.
   */
  addDirectRecord(record: SignedPeerRecord, origin: AddressOrigin, network: string, now: number): void {
    this.markReachable(record.peer)
    const entry = Object.assign(this.get(record.peer) ?? createEntry(record.peer), { network, seenAt: now })
    entry.firstSeenAt ??= now
    updateAddresses(entry, record.addresses, record, origin.isLocal)
    this.#updateOrigins(entry)
    if (entry.tier === 'proven') this.#storeEntry(entry, 'proven', entry.group)
    else if (entry.addresses.length > 0) this.#storeEntry(entry, 'met', getBucketKey(entry.peer, origin))
  }

  /** Moves `peer` to the `proven` tier after a successful dial of `address`. */
  recordDialSuccess(peer: string, address: string): void {
    const entry = Object.assign(this.get(peer) ?? createEntry(peer), { reachedAt: address })
    this.#updateOrigins(entry)
    this.#storeEntry(entry, 'proven', getBucketKey(peer, entry.origins[0]!))
  }

  recordSeen(peer: string, now: number): void {
    const entry = this.get(peer)
    if (entry === undefined) return
    entry.seenAt = now
    this.#storeEntry(entry, entry.tier, entry.group)
  }

  /** Ends the back-off of a node that was unreachable or incompatible, and has now responded. */
  markReachable(peer: string): void {
    const entry = this.get(peer)
    if (entry?.isReachable === false) Object.assign(entry, { isReachable: true, dueAt: 0, deprioritizedUntil: 0 })
  }

  /** Stops sharing the peer's record until it responds again. */
  markUnreachable(peer: string): void {
    const entry = this.get(peer)
    if (entry !== undefined) entry.isReachable = false
  }

  deleteUnverified(peer: string): void {
    this.#tiers.hearsay.delete(peer)
  }

  /** Selects the records of one response. */
  selectRecords(network: string, now: number, random: Random, requester: AddressRequester): Referrals {
    const entries = [...this.#tiers.proven.list(), ...this.#tiers.met.list()]
    return selectReferrals(
      entries.filter(entry => entry.network === network),
      now,
      random,
      requester
    )
  }

  #addUnverified(
    peer: string,
    addresses: string[],
    record: SignedPeerRecord | undefined,
    source: AddressSource,
    isLocal: boolean
  ): void {
    if (filterDiallable(addresses, isLocal).length === 0) return
    const existingEntry = this.get(peer)
    const entry = existingEntry ?? createEntry(peer)
    updateAddresses(entry, addresses, record, isLocal)
    this.#updateOrigins(entry)
    // An entry stays in the bucket of its first source. Otherwise an attacker could move it to its own bucket and evict
    // it.
    if (existingEntry === undefined) this.#storeEntry(entry, 'hearsay', getBucketKey(source.peer, source.origin))
    else this.#onChange()
  }

  #updateOrigins(entry: AddressBookEntry): void {
    const addresses = entry.addresses.map(address => multiaddr(address))
    entry.transports = addresses.map(getTransportName)
    entry.publicTransports = entry.transports.filter((_, index) => isVerifiablyPublic(addresses[index]!))
    const diallableAddresses = addresses.filter(
      (_, index) => !this.#getExcludedTransports().includes(entry.transports[index]!)
    )
    entry.origins = (entry.reachedAt === undefined ? diallableAddresses : [multiaddr(entry.reachedAt)]).map(getOrigin)
  }

  #storeEntry(entry: AddressBookEntry, tier: AddressTier, bucketKey: string): void {
    this.#tiers[entry.tier].delete(entry.peer)
    this.#tiers[tier].put(Object.assign(entry, { tier, group: bucketKey }))
    this.#onChange()
  }
}

function createEntry(peer: string): AddressBookEntry {
  const dialState = { failureCount: 0, dueAt: 0, deprioritizedUntil: 0, isReachable: true }
  return {
    peer,
    tier: 'hearsay',
    group: peer,
    addresses: [],
    local: false,
    origins: [],
    transports: [],
    publicTransports: [],
    seenAt: 0,
    ...dialState
  }
}

function filterDiallable(addresses: string[], isLocal: boolean): string[] {
  return isLocal ? addresses : addresses.filter(address => isVerifiablyPublic(multiaddr(address)))
}

function updateAddresses(
  entry: AddressBookEntry,
  candidates: string[],
  record: SignedPeerRecord | undefined,
  isLocal: boolean
): void {
  const addresses = filterDiallable(candidates, isLocal)
  // New addresses reset the back-off.
  if (entry.record !== undefined && entry.addresses.join() !== addresses.join()) entry.failureCount = entry.dueAt = 0
  // An address that the node has withdrawn would cost every dial a timeout.
  if (
    record !== undefined &&
    addresses.length > 0 &&
    entry.addresses.includes(entry.reachedAt!) &&
    !addresses.includes(entry.reachedAt!)
  )
    entry.reachedAt = undefined
  Object.assign(entry, {
    addresses,
    local: isLocal,
    record: record && {
      sequence: record.sequence,
      bytes: record.bytes,
      ...(record.hasUnknownProtocol === true && { hasUnknownProtocol: true })
    }
  })
}
