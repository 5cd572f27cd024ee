import { protocolViolation } from '@chainmesh/core'
import { decodeFromPeer, DEFAULT_MAX_BLOCK_BYTES, toDataView } from '@chainmesh/core/internal'
import { getProtocolName } from '@chainmesh/intake/internal'
import { NAME_BYTES } from './tx-names.js'
import { Query, Reply } from './pb/mempool-sync.js'
import { KEY_BYTES } from './rateless-iblt.js'
import type { ExchangeInit, Peer } from '@chainmesh/core'

export const DIGEST_BYTES = 16

/** Decodes about 45,000 differences, in 1 MiB. Above that, even a very large pool's list costs little more. */
export const MAX_SYMBOLS = 65_536

/** Each `symbols` query costs a pass over the pool, so the total must grow by a factor of 1.5 each time. */
export const getMinSymbolTotal = (previousTotal: number): number => Math.max(48, Math.ceil(1.5 * previousTotal))

/** A list page and a fetch reply each take a few milliseconds and a few hundred kilobytes. */
export const PAGE_NAMES = 16_384
export const FETCH_NAMES = 1024
/** A round's first fetch is small, in case the local pool is full. Each later one doubles. */
export const FIRST_FETCH_NAMES = 128
export const FETCH_BYTES = 256 * 1024

// Covers a message's other fields, and the length prefixes of its transactions.
const OVERHEAD_BYTES = 8192

/** Whether `peer` implements the fields that release 0.1.0 lacks. Such a peer advertises its limits, or serves a named type. */
export function supportsFilters(peer: Peer | undefined, typeName: string | undefined): boolean {
  return typeName !== undefined || peer?.limits.maxTxBytes !== undefined
}

export function getExchangeLimits(maxTxBytes: number, typeName?: string): Omit<ExchangeInit, 'handler'> {
  return {
    name: getProtocolName('mempool-sync', typeName),
    maxRequestBytes: MAX_SYMBOLS * NAME_BYTES + OVERHEAD_BYTES,
    // Release 0.1.0 ignores `maxTxBytes`, so the limit admits any transaction that fits a block of the default size.
    maxResponseBytes:
      FETCH_BYTES + Math.max(maxTxBytes, DEFAULT_MAX_BLOCK_BYTES) + FETCH_NAMES * NAME_BYTES + OVERHEAD_BYTES,
    maxWindowBytes: 1024 * 1024,
    isBackground: true,
    concurrency: 1
  }
}

export function checkDigest(digest: Uint8Array): Uint8Array {
  if (digest.length !== DIGEST_BYTES)
    throw protocolViolation(`digest has ${digest.length} bytes, expected ${DIGEST_BYTES}`)
  return digest
}

/** The transaction count in a digest. */
export function getDigestCount(digest: Uint8Array): number {
  return toDataView(digest).getUint32(0, true)
}

export function checkNames(names: Uint8Array, maxCount: number): Uint8Array {
  if (names.length % NAME_BYTES !== 0)
    throw protocolViolation(`name list has ${names.length} bytes, expected a multiple of ${NAME_BYTES}`)
  if (names.length > maxCount * NAME_BYTES)
    throw protocolViolation(`name list has ${names.length / NAME_BYTES} names, above the limit of ${maxCount}`)
  return names
}

/** 0 for a query of an unknown kind, from a newer peer. */
export function countQueryKinds({ digest, open, symbols, list, order, fetch }: Query): number {
  return [digest, open, symbols, list, order, fetch].filter(field => field !== undefined).length
}

export function decodeQuery(bytes: Uint8Array): Query {
  const query = decodeFromPeer('query', () => Query.decode(bytes))
  const { digest, open, symbols, order, fetch, expired, maxAges } = query
  if (countQueryKinds(query) > 1)
    throw protocolViolation('Query must set exactly one of digest, open, symbols, list, order, fetch')
  if (digest !== undefined) checkDigest(digest)
  if (open !== undefined) checkDigest(open.digest)
  if (open !== undefined && open.key.length !== KEY_BYTES)
    throw protocolViolation(`Open.key has ${open.key.length} bytes, expected ${KEY_BYTES}`)
  if (symbols !== undefined && symbols > MAX_SYMBOLS)
    throw protocolViolation(`Query.symbols is ${symbols}, above the limit of ${MAX_SYMBOLS}`)
  if (order !== undefined) checkNames(order, MAX_SYMBOLS)
  if (fetch !== undefined) checkNames(fetch, FETCH_NAMES)
  checkNames(expired, MAX_SYMBOLS)
  if (maxAges.length > 0 && maxAges.length * NAME_BYTES !== fetch?.length)
    throw protocolViolation(`Query.max_ages has ${maxAges.length} entries, expected one for each name in Query.fetch`)
  return query
}

export function decodeReply(bytes: Uint8Array): Reply {
  return decodeFromPeer('reply', () => Reply.decode(bytes))
}
