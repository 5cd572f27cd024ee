/** The requests and responses of both exchanges. Decoders throw `PROTOCOL_VIOLATION`. */
import { ChainmeshError, protocolViolation, toHex } from '@chainmesh/core'
import { concatBytes } from '@chainmesh/core/internal'
import type { Body, SnapshotInfo } from '@chainmesh/core'

/** The name of the capability, and of the protocol for offers and chunks. */
export const SNAPSHOT_SYNC = 'snapshot-sync'
/** The protocol for manifests and anchors, which need a far higher size limit. */
export const SNAPSHOT_METADATA = 'snapshot-metadata'

/** Several times the number of snapshots that a node retains by default. */
export const MAX_OFFERS = 16

const ID_BYTES = 32
const OFFER_BYTES = ID_BYTES + 4
export const MAX_QUERY_BYTES: number = 1 + OFFER_BYTES
export const STATUS_BYTES = 1

/** The index of each is its first byte on the wire. */
const QUERY_KINDS = ['offers', 'manifest', 'anchor', 'chunk'] as const
const [NOT_HELD, OK] = [0, 1]

/** Ids are in hex. */
export type Query =
  | { kind: 'offers'; id?: string | undefined }
  | { kind: 'manifest' | 'anchor'; id: string }
  | { kind: 'chunk'; id: string; index: number }

/** A peer's unverified claim to have a snapshot. */
export interface Offer {
  id: string
  height: number
}

export function encodeQuery(query: Query): Uint8Array {
  const index = query.kind === 'chunk' ? [encodeUint32(query.index)] : []
  return concatBytes([Uint8Array.of(QUERY_KINDS.indexOf(query.kind)), Uint8Array.fromHex(query.id ?? ''), ...index])
}

/** Throws `UNSUPPORTED` for an unknown kind, which may come from a newer peer. */
export function decodeQuery(request: Uint8Array): Query {
  if (request.byteLength === 0) throw protocolViolation('empty snapshot query')
  const kind = QUERY_KINDS[request[0]!]
  if (kind === undefined) throw new ChainmeshError('UNSUPPORTED', `unknown kind of snapshot query: ${request[0]}`)
  if (kind === 'offers' && request.byteLength === 1) return { kind }
  const expectedBytes = kind === 'chunk' ? MAX_QUERY_BYTES : 1 + ID_BYTES
  if (request.byteLength !== expectedBytes)
    throw protocolViolation(`expected ${expectedBytes} bytes in a ${kind} query, got ${request.byteLength}`)
  const id = toHex(request.subarray(1, 1 + ID_BYTES))
  return kind === 'chunk' ? { kind, id, index: decodeUint32(request, 1 + ID_BYTES) } : { kind, id }
}

export function encodeResponse(payload: Uint8Array | undefined): Body {
  return payload === undefined ? Uint8Array.of(NOT_HELD) : [Uint8Array.of(OK), payload]
}

/** Returns `undefined` if the peer does not have the snapshot. */
export function decodeResponse(response: Uint8Array): Uint8Array | undefined {
  if (response[0] === OK) return response.subarray(STATUS_BYTES)
  if (response[0] === NOT_HELD && response.byteLength === STATUS_BYTES) return undefined
  throw protocolViolation(`invalid snapshot response: status ${response[0]}, ${response.byteLength} bytes`)
}

export function encodeOffers(snapshots: ReadonlyArray<Pick<SnapshotInfo, 'id' | 'height'>>): Uint8Array {
  return concatBytes(snapshots.flatMap(({ id, height }) => [id, encodeUint32(height)]))
}

export function decodeOffers(payload: Uint8Array): Offer[] {
  const offerCount = payload.byteLength / OFFER_BYTES
  if (!Number.isInteger(offerCount) || offerCount > MAX_OFFERS)
    throw protocolViolation(
      `expected up to ${MAX_OFFERS} offers of ${OFFER_BYTES} bytes, got ${payload.byteLength} bytes`
    )
  return Array.from({ length: offerCount }, (_, index) => {
    const offset = index * OFFER_BYTES
    return { id: toHex(payload.subarray(offset, offset + ID_BYTES)), height: decodeUint32(payload, offset + ID_BYTES) }
  })
}

function encodeUint32(value: number): Uint8Array {
  return Uint8Array.of(value >>> 24, value >>> 16, value >>> 8, value)
}

function decodeUint32(bytes: Uint8Array, offset: number): number {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength).getUint32(offset)
}
