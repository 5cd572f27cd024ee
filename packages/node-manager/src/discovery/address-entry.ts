import type { AddressOrigin } from '../address-origin.js'
import type { SignedPeerRecord } from './peer-records.js'
import type { TransportName } from './transports.js'

/**
 * `proven`: an outbound dial succeeded. `met`: the node sent its own record. `hearsay`: a third party relayed it. These
 * values are stored.
 */
export type AddressTier = 'proven' | 'met' | 'hearsay'

/** A node's addresses and its dial back-off state. */
export interface DialTarget {
  /** Undefined for a bootstrap address without a peer id, until a dial succeeds. */
  peer: string | undefined
  addresses: string[]
  /** The addresses came from the configuration or from a local node, so private ones are allowed. */
  local: boolean
  /** The address of the last successful dial. With port forwarding, it differs from those that the peer advertises. */
  reachedAt?: string
  /** Failures since the last stable connection. */
  failureCount: number
  dueAt: number
}

/** The fields of an entry that are stored across restarts. */
export interface StoredAddress extends Pick<DialTarget, 'addresses' | 'local' | 'reachedAt'> {
  peer: string
  tier: AddressTier
  group: string
  record?: Pick<SignedPeerRecord, 'sequence' | 'bytes' | 'hasUnknownProtocol'>
  /**
   * The genesis hash, as `keyOf` encodes it. Set only if the node sent its own record; only such entries are shared.
   */
  network?: string
  seenAt: number
}

export interface AddressBookEntry extends StoredAddress, Omit<DialTarget, 'peer'> {
  /** The origins that a dial may connect to. Empty if this host has no transport for any address. */
  origins: AddressOrigin[]
  /** The transport of each address, and of each that is usable from outside the local network. */
  transports: TransportName[]
  publicTransports: TransportName[]
  isReachable: boolean
  /** The wall time of its first record since this node started. */
  firstSeenAt?: number
  /** Until this time, the node is dialled only if there is no other candidate. */
  deprioritizedUntil: number
}
