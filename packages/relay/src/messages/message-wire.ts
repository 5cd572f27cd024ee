/** The requests and responses of `<name>/messages`, and the limits that both ends enforce. */
import { protocolViolation, unpackItems } from '@chainmesh/core'
import { decodeFromPeer } from '@chainmesh/core/internal'
import { MessageQuery, MessageReply } from '../pb/messages.js'

/** Each of the node's `relay()` services also runs `<name>/messages`. */
export const MESSAGES_CAPABILITY = 'relay-messages'

/** The most ids or bodies in a request, which bounds the work that one can cause. */
export const MAX_QUERY_ENTRIES = 1024

/** Every node reads this many bytes of bodies in a request, whatever its `maxItemBytes`. */
export const MAX_BATCH_BYTES: number = 1024 * 1024

/** The length prefixes and field tags of a request, or a whole response, with a margin for later fields. */
export const OVERHEAD_BYTES: number = 8 * MAX_QUERY_ENTRIES

// The index is the byte on the wire.
const STATUSES = ['accepted', 'known', 'stored', 'early', 'refused', 'obsolete', 'invalid', 'requested'] as const

/** A verdict's outcome, or a request for an offered message's body. */
export type MessageStatus = (typeof STATUSES)[number]

export interface DecodedQuery {
  offered: Uint8Array[]
  retained: Uint8Array[]
  direct: Uint8Array | undefined
}

export interface DecodedReply {
  statuses: MessageStatus[]
  maxItemBytes: number
}

/** Throws `PROTOCOL_VIOLATION`. */
export function decodeMessageQuery(bytes: Uint8Array): DecodedQuery {
  const { offered, retained, direct } = decodeFromPeer('message query', () => MessageQuery.decode(bytes))
  if (Number(offered.length > 0) + Number(retained.length > 0) + Number(direct !== undefined) > 1)
    throw protocolViolation('MessageQuery must set at most one of offered, retained, direct')
  return {
    offered: unpackItems(offered, MAX_QUERY_ENTRIES),
    retained: unpackItems(retained, MAX_QUERY_ENTRIES),
    direct
  }
}

export function encodeMessageReply({ statuses, maxItemBytes }: DecodedReply): Uint8Array {
  return MessageReply.encode({
    statuses: Uint8Array.from(statuses, status => STATUSES.indexOf(status)),
    maxItemBytes: Math.min(Math.floor(maxItemBytes), 2 ** 32 - 1)
  })
}

/** A status of a later version reads as `refused`. Throws `PROTOCOL_VIOLATION`. */
export function decodeMessageReply(bytes: Uint8Array, expectedCount: number): DecodedReply {
  const { statuses, maxItemBytes } = decodeFromPeer('message reply', () => MessageReply.decode(bytes))
  if (statuses.length !== expectedCount)
    throw protocolViolation(`MessageReply.statuses has ${statuses.length} entries, expected ${expectedCount}`)
  return { statuses: Array.from(statuses, status => STATUSES[status] ?? 'refused'), maxItemBytes }
}
