/** The bearer token of the RPC server. It is hashed as a string, so that it never enters Node's buffer pool. */
import { hash, timingSafeEqual } from 'node:crypto'
import { ChainmeshError, printable } from '@chainmesh/core'
import { isLoopback } from '../addresses.js'

// Failed attempts are not rate-limited. Even as hex digits, 16 random characters are 64 bits, too many to guess online.
const MIN_PUBLIC_TOKEN_LENGTH = 16

/** Returns `token` without surrounding white space. Throws `BAD_OPTION` if it cannot protect a server on `host`. */
export function parseToken(token: string | undefined, host: string): string | undefined {
  const trimmedToken = typeof token === 'string' ? token.trim() : undefined
  if (trimmedToken === '') throw new ChainmeshError('BAD_OPTION', 'the RPC token is empty')
  // The token must be a valid HTTP header value.
  if (token !== undefined && !/^[ -~]+$/.test(trimmedToken ?? '')) {
    throw new ChainmeshError('BAD_OPTION', 'the RPC token must be a string of printable ASCII characters')
  }
  if (isLoopback(host) || (trimmedToken ?? '').length >= MIN_PUBLIC_TOKEN_LENGTH) return trimmedToken
  throw new ChainmeshError(
    'BAD_OPTION',
    `RPC on "${printable(host)}" could be reached from other machines, so it ` +
      `needs a token of at least ${MIN_PUBLIC_TOKEN_LENGTH} characters, such as the output of: openssl rand -hex 32`
  )
}

/** Compares in constant time. */
export function hasToken(authorization: string, token: string): boolean {
  const presentedToken = authorization.replace(/^bearer +/i, '')
  return timingSafeEqual(hash('sha256', presentedToken, 'buffer'), hash('sha256', token, 'buffer'))
}
