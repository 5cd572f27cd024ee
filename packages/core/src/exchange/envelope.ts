import { ChainmeshError } from '../errors.js'

/** The number of the `body` field in a request and in a response. */
export const BODY_FIELD = 3

/** An upper bound on the encoded size of the fields other than `body`. */
export const ENVELOPE_BYTES = 32

/**
 * The maximum number of requests that await a response. Cancelled ones count, so that an unresponsive peer cannot grow
 * memory.
 */
export const MAX_PENDING_REQUESTS = 1024

/** A request or response body. Parts are concatenated on the wire, without a copy. */
export type Body = Uint8Array | readonly Uint8Array[]

export function toBodyParts(body: Body): readonly Uint8Array[] {
  if (body instanceof Uint8Array) return [body]
  if (Array.isArray(body) && body.every(part => part instanceof Uint8Array)) return body
  throw new ChainmeshError('BAD_PARAMS', `body must be a Uint8Array or an array of them, got ${typeof body}`)
}
