import { equalBytes, protocolViolation } from '@chainmesh/core'
import { decodeFromPeer, getWallTime } from '@chainmesh/core/internal'
import { peerIdFromPublicKey } from '@libp2p/peer-id'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import { publicAddressesFirst } from '@libp2p/utils'
import { CODE_P2P, multiaddr } from '@multiformats/multiaddr'
import { getAdvertisedAddresses } from '../host/advertised-addresses.js'
import { Addresses, PeerRecordPayload } from '../pb/peers.js'
import { interleaveTransports } from './transports.js'
import type { NodeManagerComponents } from '../components.js'
import type { Clock } from '@chainmesh/core'
import type { Multiaddr } from '@multiformats/multiaddr'

// Enough for IPv4 and IPv6 on a few interfaces, while bounding the duration of a dial.
const MAX_ADDRESSES_PER_PEER = 8

/** Four times the default `minPeers`, so that one response is enough even if most of its nodes are full or offline. */
export const MAX_RECORDS = 32

// Large enough for a 4096-bit RSA key, its signature and the addresses.
const MAX_RECORD_BYTES = 3072

// An address with two certificate hashes is about 120 bytes.
const MAX_ADDRESS_BYTES = 200

export const MAX_ADDRESSES_BYTES: number = MAX_RECORDS * (MAX_RECORD_BYTES + 3)

/** A peer's signed list of its listen addresses. */
export interface SignedPeerRecord {
  peer: string
  /** Increases with each new record. */
  sequence: bigint
  addresses: string[]
  bytes: Uint8Array
  /** It lists an address that does not parse. Release 0.1.0 would penalise the node that relays it. */
  hasUnknownProtocol?: boolean
}

/**
 * At most `MAX_ADDRESSES_PER_PEER` addresses, each with `/p2p/<peer>` appended so that the dial authenticates the peer.
 */
export function toDialAddresses(peer: string, addresses: readonly Multiaddr[]): string[] {
  return limitAddresses(addresses).map(address => `${address.toString()}/p2p/${peer}`)
}

function limitAddresses(addresses: readonly Multiaddr[]): Multiaddr[] {
  return addresses
    .map(stripPeerId)
    .filter(({ bytes }) => bytes.byteLength > 0 && bytes.byteLength <= MAX_ADDRESS_BYTES)
    .slice(0, MAX_ADDRESSES_PER_PEER)
}

/** The value of the trailing `/p2p` component, if there is one. */
export function getPeerId(address: Multiaddr): string | undefined {
  const lastComponent = address.getComponents().at(-1)
  return lastComponent?.code === CODE_P2P ? lastComponent.value : undefined
}

function stripPeerId(address: Multiaddr): Multiaddr {
  return getPeerId(address) === undefined ? address : address.decapsulateCode(CODE_P2P)
}

/**
 * Parses a record and verifies its signature. Returns undefined, without verifying, if `shouldVerify` returns false.
 * Throws `PROTOCOL_VIOLATION`.
 */
export async function verifyRecord(
  recordBytes: Uint8Array,
  shouldVerify: (record: SignedPeerRecord) => boolean
): Promise<SignedPeerRecord | undefined> {
  if (recordBytes.byteLength > MAX_RECORD_BYTES)
    throw protocolViolation(`peer record has ${recordBytes.byteLength} bytes, above the limit of ${MAX_RECORD_BYTES}`)
  const { envelope, record } = decodeFromPeer('peer record', () => parseRecord(Uint8Array.from(recordBytes)))
  if (!shouldVerify(record)) return undefined
  if (!(await envelope.validate(PeerRecord.DOMAIN).catch(() => false)))
    throw protocolViolation(`peer record of ${record.peer} has an invalid signature`)
  return record
}

function parseRecord(bytes: Uint8Array): { envelope: RecordEnvelope; record: SignedPeerRecord } {
  const envelope = RecordEnvelope.createFromProtobuf(bytes)
  const payload = PeerRecordPayload.decode(envelope.payload.subarray())
  if (!equalBytes(envelope.payloadType, PeerRecord.CODEC))
    throw new Error('payloadType is not the peer record codec 0x0301')
  const signer = peerIdFromPublicKey(envelope.publicKey)
  const peer = signer.toString()
  if (!equalBytes(signer.toMultihash().bytes, payload.peerId))
    throw new Error(`peerId does not match the signer ${peer}`)
  const multiaddrs = payload.addresses.flatMap(address => tryParseAddress(address.multiaddr) ?? [])
  const record: SignedPeerRecord = { peer, sequence: payload.seq, addresses: toDialAddresses(peer, multiaddrs), bytes }
  if (multiaddrs.length < payload.addresses.length) record.hasUnknownProtocol = true
  return { envelope, record }
}

/** A newer node may list a protocol that this one does not know. Addresses are stored as text, so that must parse too. */
function tryParseAddress(bytes: Uint8Array): Multiaddr | undefined {
  try {
    return multiaddr(multiaddr(bytes).toString())
  } catch {
    return undefined
  }
}

/**
 * The records of a response, split by whether their signers connected to the responder from a local or a public
 * address.
 */
export interface Referrals {
  local: Uint8Array[]
  remote: Uint8Array[]
}

export const NO_REFERRALS: Referrals = { local: [], remote: [] }

export function encodeAddresses({ local, remote }: Referrals): Uint8Array {
  return Addresses.encode({ records: [...local, ...remote], remote: remote.length })
}

/** Throws `PROTOCOL_VIOLATION`. */
export function decodeAddresses(bytes: Uint8Array): Referrals {
  const { records, remote } = decodeFromPeer('addresses', () => Addresses.decode(bytes))
  if (records.length > MAX_RECORDS)
    throw protocolViolation(`Addresses has ${records.length} records, above the limit of ${MAX_RECORDS}`)
  if (remote > records.length)
    throw protocolViolation(`Addresses.remote is ${remote}, above the record count of ${records.length}`)
  return { local: records.slice(0, records.length - remote), remote: records.slice(records.length - remote) }
}

/** The local node's record, which is signed again when its addresses change. */
export class LocalPeerRecord {
  readonly #components: NodeManagerComponents
  readonly #clock: Clock
  #signedAddresses: string = ''
  #sequence: number = 0
  #envelope: Promise<Uint8Array> | undefined

  constructor(components: NodeManagerComponents, clock: Clock) {
    this.#components = components
    this.#clock = clock
  }

  /** Returns undefined if the host has never had a listen address. */
  async getEnvelope(): Promise<Uint8Array | undefined> {
    const { addressManager, peerId, privateKey } = this.#components
    const multiaddrs = limitAddresses(
      interleaveTransports(getAdvertisedAddresses(addressManager).toSorted(publicAddressesFirst))
    )
    if (multiaddrs.join() !== this.#signedAddresses) {
      this.#signedAddresses = multiaddrs.join()
      this.#sequence = Math.max(this.#sequence + 1, Math.floor(getWallTime(this.#clock)))
      const record = new PeerRecord({ peerId, multiaddrs, seqNumber: BigInt(this.#sequence) })
      this.#envelope = RecordEnvelope.seal(record, privateKey).then(envelope => envelope.marshal())
    }
    return this.#envelope
  }
}
