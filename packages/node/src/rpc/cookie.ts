/**
 * The cookie is the secret of the admin methods: `<64 hex digits>@<host>:<port>`. It includes the server's bound
 * address, so that a client needs nothing else, and sends it nowhere else.
 */
import { ChainmeshError } from '@chainmesh/core/internal/errors'

// Too many to guess, as failed attempts are not rate-limited.
const SECRET_BYTES = 32

const COOKIE_PATTERN = /^[0-9a-f]{64}@([\d.]+|\[[0-9a-f:.]+\]):(\d{1,5})$/

const LOOPBACK_BY_WILDCARD = new Map([
  ['0.0.0.0', '127.0.0.1'],
  ['[::]', '[::1]']
])

export interface CookieAddress {
  /** The URL at which a client on the node's machine reaches it. */
  url: string
  /** The node listens on every interface. */
  isWildcard: boolean
}

export function createCookie(serverUrl: string): string {
  return `${crypto.getRandomValues(new Uint8Array(SECRET_BYTES)).toHex()}@${serverUrl.replace('http://', '')}`
}

/** Returns the address of the node that wrote `cookie`. Throws `BAD_COOKIE`, whose message never quotes `cookie`. */
export function parseCookieAddress(cookie: string): CookieAddress {
  const [, host = '', port] = COOKIE_PATTERN.exec(cookie.trim()) ?? []
  const url = `http://${LOOPBACK_BY_WILDCARD.get(host) ?? host}:${port}`
  if (!URL.canParse(url))
    throw new ChainmeshError('BAD_COOKIE', 'the cookie does not have the form <64 hex digits>@<IP address>:<port>')
  return { url, isWildcard: LOOPBACK_BY_WILDCARD.has(host) }
}
