/** Selects the records that a node shares, by how likely their signers are to be online. */
import { sampleAcrossBuckets } from '../bucketed-peer-table.js'
import { MAX_RECORDS } from './peer-records.js'
import type { AddressBookEntry } from './address-entry.js'
import type { Referrals } from './peer-records.js'
import type { TransportName } from './transports.js'
import type { Random } from '@chainmesh/core'

// A node that has not been seen for a day is probably offline permanently.
const MAX_SHARED_AGE_MS = 24 * 60 * 60 * 1000

// Twice the interval at which a node redials a bootstrap node that had no slot for it.
const RECENT_MS = 10 * 60 * 1000

// A node that has been in contact over a longer span did not just connect once and vanish.
const ESTABLISHED_MS = 60_000

// The nodes that were seen last are the most likely to have free slots, and include those that were just rejected.
const NEWEST_COUNT = MAX_RECORDS / 4

// Each dead address costs the requester a dial timeout. A few still let it escape a responder whose peers are all full.
const DOUBTFUL_COUNT = 2

export interface AddressRequester {
  isLocal: boolean
  /** It runs release 0.1.0, which rejects a record with an address that it cannot parse. */
  isLegacy?: boolean
  /** It cannot dial these, as a browser cannot dial TCP. */
  excludedTransports?: readonly TransportName[] | undefined
  isConnected(peer: string): boolean
  /** It is connected, and this node or another has dialled it. */
  isDiallable?(peer: string): boolean
  isHidden(peer: string): boolean
}

export function selectReferrals(
  allEntries: AddressBookEntry[],
  now: number,
  random: Random,
  {
    isLocal,
    isLegacy = false,
    excludedTransports = [],
    isConnected,
    isDiallable = () => false,
    isHidden
  }: AddressRequester
): Referrals {
  // A time in the future was recorded before the local clock was set back.
  for (const entry of allEntries) entry.seenAt = Math.min(entry.seenAt, now)
  const entries = allEntries.filter(
    entry =>
      entry.isReachable &&
      (isLocal ? entry.transports : entry.publicTransports).some(name => !excludedTransports.includes(name)) &&
      !(isLegacy && entry.record!.hasUnknownProtocol === true) &&
      !isHidden(entry.peer) &&
      (now - entry.seenAt < MAX_SHARED_AGE_MS || isConnected(entry.peer))
  )
  const recentEntries = entries.filter(({ peer, seenAt }) => now - seenAt < RECENT_MS && !isConnected(peer))
  const connectedEntries = entries.filter(({ peer }) => isConnected(peer))
  const establishedEntries = recentEntries.filter(
    ({ tier, seenAt, firstSeenAt = seenAt }) => tier === 'proven' || seenAt - firstSeenAt >= ESTABLISHED_MS
  )
  const newestByGroup = new Map<string, AddressBookEntry>()
  for (const entry of recentEntries.sort((a, b) => b.seenAt - a.seenAt))
    if (newestByGroup.size < NEWEST_COUNT) newestByGroup.getOrInsert(entry.group, entry)

  const selectedEntries = new Set(newestByGroup.values())
  const addSample = (candidates: AddressBookEntry[], maxCount: number): void => {
    const remainingCount = Math.min(maxCount, MAX_RECORDS - selectedEntries.size)
    const unselectedEntries = candidates.filter(entry => !selectedEntries.has(entry))
    for (const entry of sampleAcrossBuckets(unselectedEntries, random).take(remainingCount)) selectedEntries.add(entry)
  }
  // Connected nodes get half first, so that a full bootstrap node also spreads load over the nodes that it rejected. Most
  // of them may be behind firewalls, so those that have been dialled go first.
  const diallableEntries = connectedEntries.filter(({ peer }) => isDiallable(peer))
  addSample(diallableEntries, MAX_RECORDS / 4)
  addSample(connectedEntries, MAX_RECORDS / 2 - Math.min(diallableEntries.length, MAX_RECORDS / 4))
  addSample([...connectedEntries, ...establishedEntries], MAX_RECORDS)
  addSample(entries, connectedEntries.length + establishedEntries.length === 0 ? MAX_RECORDS : DOUBTFUL_COUNT)

  const getRecords = (isLocalRecord: boolean): Uint8Array[] =>
    [...selectedEntries].filter(entry => entry.local === isLocalRecord).map(entry => entry.record!.bytes)
  return { local: getRecords(true), remote: getRecords(false) }
}
