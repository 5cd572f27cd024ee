import { equalBytes, printable, protocolViolation, toHex } from '@chainmesh/core'
import { decodeFromPeer } from '@chainmesh/core/internal'
import { Status } from '../pb/status.js'
import { checkByteLength, checkHash, MAX_HASH_BYTES } from './field-checks.js'
import { fromWireHello, toWireHello } from './hello.js'
import type { Hello } from './hello.js'
import type { WireHead } from '../pb/status.js'
import type { Head } from '@chainmesh/core'

/** A longer goodbye reason or code is truncated. */
export const MAX_REASON_LENGTH = 400
const MAX_CODE_LENGTH = 32

// Several times a typical host's list. A host that exceeds either bound is known by its identify response instead.
const MAX_PROTOCOLS = 64
const MAX_PROTOCOL_LENGTH = 128

// The range of a `Date`.
const MAX_TIME_MS = 8.64e15

/** The reason for which one side ends a session. */
export interface Goodbye {
  code: string
  reason: string
  /** An encoded `Addresses` message with other nodes to dial. */
  referrals?: Uint8Array
}

export interface StatusMessage {
  hello?: Hello
  head?: Head
  record?: Uint8Array
  ping?: number
  pong?: number
  goodbye?: Goodbye
  /** The sender's wall time. */
  time?: number
  peerCount?: number
  wasDialled?: boolean
  protocols?: readonly string[]
}

export function encodeStatus({ hello, head, goodbye, protocols, ...otherFields }: StatusMessage): Uint8Array {
  return Status.encode({
    ...otherFields,
    hello: hello && toWireHello(hello),
    head: head && toWireHead(head),
    protocols: protocols && isProtocolListBounded(protocols) ? { ids: [...protocols] } : undefined,
    goodbye: goodbye && sanitizeGoodbye(goodbye)
  })
}

/** Throws `PROTOCOL_VIOLATION`. Returned text is safe to print. */
export function decodeStatus(bytes: Uint8Array): StatusMessage {
  const { hello, head, record, ping, pong, goodbye, time, peerCount, wasDialled, protocols } = decodeFromPeer(
    'status',
    () => Status.decode(bytes)
  )
  return {
    hello: hello && fromWireHello(hello),
    head: head && fromWireHead(head),
    record,
    ping,
    pong,
    goodbye: goodbye && sanitizeGoodbye(goodbye),
    time: time !== undefined && Math.abs(time) <= MAX_TIME_MS ? time : undefined,
    peerCount,
    wasDialled,
    protocols: protocols && isProtocolListBounded(protocols.ids) ? protocols.ids : undefined
  }
}

function isProtocolListBounded(ids: readonly string[]): boolean {
  return ids.length <= MAX_PROTOCOLS && ids.every(({ length }) => length <= MAX_PROTOCOL_LENGTH)
}

/** Bounds the text, and makes it well-formed: a reason from the application may be long, or have a lone surrogate. */
function sanitizeGoodbye({ code, reason, referrals }: Goodbye): Goodbye {
  return { code: printable(code, MAX_CODE_LENGTH), reason: printable(reason, MAX_REASON_LENGTH), referrals }
}

export function isSameHead(a: Head | undefined, b: Head | undefined): boolean {
  if (a === undefined || b === undefined) return a === b
  return (
    a.height === b.height &&
    a.weight === b.weight &&
    a.finalized === b.finalized &&
    a.lowest === b.lowest &&
    equalBytes(a.hash, b.hash)
  )
}

function toWireHead({ height, hash, weight, finalized, lowest }: Head): WireHead {
  const digits = weight.toString(16)
  return {
    height: BigInt(height),
    hash: Uint8Array.from(hash),
    weight: Uint8Array.fromHex(digits.length % 2 === 0 ? digits : `0${digits}`),
    finalized: BigInt(finalized),
    lowest: BigInt(lowest)
  }
}

function fromWireHead({ height, hash, weight, finalized, lowest }: WireHead): Head {
  checkHash('Head.hash', hash)
  checkByteLength('Head.weight', weight.byteLength, MAX_HASH_BYTES)
  return {
    height: toSafeHeight('Head.height', height),
    hash: Uint8Array.from(hash),
    weight: BigInt(`0x0${toHex(weight)}`),
    finalized: toSafeHeight('Head.finalized', finalized),
    lowest: toSafeHeight('Head.lowest', lowest)
  }
}

function toSafeHeight(fieldName: string, height: bigint): number {
  if (height > Number.MAX_SAFE_INTEGER)
    throw protocolViolation(`${fieldName} is ${height}, above the limit of 2^53 - 1`)
  return Number(height)
}
