import { asBuffer, ChainmeshError, fromKey, keyOf, toHex } from '@chainmesh/core'
import { parseStrictJson } from '@chainmesh/core/internal/json'
import * as z from 'zod/mini'
import en from 'zod/v4/locales/en.js'
import type { EvidenceItem } from '../admission/ban-evidence.js'
import type { Ban } from '../admission/ban-list.js'
import type { StoredAddress } from '../discovery/address-entry.js'
import type { BucketedPeer } from '../bucketed-peer-table.js'

const FORMAT_VERSION = 1

/** Each list is ordered oldest first. */
export interface StoredPeers {
  /** In hex. A bootstrap node has none. */
  network?: string
  addresses: StoredAddress[]
  bans: Ban[]
  proven: BucketedPeer[]
  evidence?: EvidenceItem[]
}

// In memory, `network` is a latin1 string, as `keyOf` returns.
const networkKeyCodec = z.codec(z.hex(), z.string(), {
  decode: hex => keyOf(Uint8Array.fromHex(hex)),
  encode: key => toHex(fromKey(key))
})

const base64Codec = z.codec(z.base64(), z.custom<Uint8Array>(), {
  decode: text => Uint8Array.fromBase64(text),
  encode: bytes => bytes.toBase64()
})

const recordSchema = z.object({
  sequence: z.codec(z.string().check(z.regex(/^\d+$/)), z.bigint(), { decode: BigInt, encode: String }),
  bytes: base64Codec,
  hasUnknownProtocol: z.optional(z.boolean())
})

const schema = z.object({
  network: z.optional(z.hex()),
  addresses: z.array(
    z
      .object({
        peer: z.string(),
        tier: z.enum(['proven', 'met', 'hearsay']),
        group: z.string(),
        addresses: z.array(z.string()),
        local: z.boolean(),
        reachedAt: z.optional(z.string()),
        record: z.optional(recordSchema),
        network: z.optional(networkKeyCodec),
        seenAt: z.number()
      })
      .check(z.refine(entry => entry.network === undefined || entry.record !== undefined, 'network requires record'))
  ),
  bans: z.array(
    z.object({
      peer: z.string(),
      address: z.optional(z.string()),
      reason: z.string(),
      at: z.number(),
      until: z.number(),
      handshakeOnly: z.optional(z.boolean())
    })
  ),
  proven: z.array(z.object({ peer: z.string(), group: z.string() })),
  evidence: z.optional(
    z.array(z.object({ kind: z.enum(['tx', 'block']), bytes: base64Codec, peers: z.array(z.string()) }))
  )
})

export function encodeStoredPeers(storedPeers: StoredPeers): Uint8Array {
  return asBuffer(
    new TextEncoder().encode(`${JSON.stringify({ version: FORMAT_VERSION, ...z.encode(schema, storedPeers) })}\n`)
  )
}

/** Throws `BAD_PEERS_FILE` for an unsupported version, and another error for corrupt contents. */
export function decodeStoredPeers(bytes: Uint8Array): StoredPeers {
  const fields = parseStrictJson(new TextDecoder().decode(bytes))
  const version: unknown = fields?.version
  if (typeof version !== 'number') throw new Error('expected a JSON object with a numeric version')
  if (version !== FORMAT_VERSION) {
    throw new ChainmeshError('BAD_PEERS_FILE', `unsupported version ${version}, expected ${FORMAT_VERSION}`)
  }
  const { data, error } = schema.safeParse(fields, { error: en().localeError })
  if (error !== undefined)
    throw new Error(`invalid field ${error.issues[0]!.path.join('.')}: ${error.issues[0]!.message}`)
  return data
}
